"""Adds resolution to the default formats of each layer until its measured error is small."""

import math
from collections.abc import Collection, Iterator

from hapqc import ir
from hapqc.quantisation.calibration import Calibrator
from hapqc.quantisation.layer_error import BOUNDARY_OPS, LayerError, list_layers, measure_layer_errors
from hapqc.quantisation.lowering import Lowering, lower_graph
from hapqc.quantisation.quantised_models import has_quantised_source
from hapqc.quantisation.settings import FormatSettings
from hapqc.support.errors import InputError, Problem

TARGET_ERROR = 0.01  # leaves a margin below MAX_ERROR for other data and for the rounded leak
MAX_ERROR = 0.03
_MAX_ROUNDS = 4
_ROUND_BITS = (2, 5)  # the minimum and maximum that one round adds
_MAX_MASKED_BITS = 12
_EXACT_BITS = 12  # added before a quantiser, which brings multipliers to the precision of float32
_MIN_GAIN = 0.8  # extra bits are kept only if they leave at most this fraction of the error
_CHANCE_SPIKES = 4  # wrong spikes that prove nothing on synthetic inputs, where a layer may hardly fire
_TAIL_ERROR = 2.0**-14  # per element, the same for a smooth activation that they drive far below zero


class FormatRefiner:
    """Lowers `graph`. `result` is the integer graph and `choices` its formats, both as last refined."""

    def __init__(
        self, graph: ir.Graph, settings: FormatSettings, calibrator: Calibrator, clip_input: bool
    ) -> None:
        self.graph, self.settings, self._calibrator, self._clip_input = (
            graph,
            settings,
            calibrator,
            clip_input,
        )
        self._errors: dict[str, LayerError] = {}
        # The ops whose formats decide a layer's error, for each layer that has only default formats.
        self._members: dict[str, set[str]] = {}
        self._extra_bits: dict[str, int] = {}
        self._min_bits = dict.fromkeys(_list_exact_ops(graph), _EXACT_BITS)
        try:
            self._lower_graph({})
        except InputError:  # an intermediate value may not fit 64-bit integers with those bits
            self._min_bits = {}
            self._lower_graph({})
        for name in () if settings.has_stored_choices else list_layers(graph):
            members = _find_members(graph, name)
            if not any(map(self._is_fixed, members)):
                self._members[name] = members

    def refine(self) -> None:
        """Widen the layers whose error exceeds TARGET_ERROR, and keep the bits that helped."""
        self._add_masked_bits()
        best = {name: (0, error.relative) for name, error in self._measure_layers(self._members).items()}
        layer_bits = dict.fromkeys(self._members, 0)
        for _ in range(_MAX_ROUNDS):
            if not (pending := self._select_layers(TARGET_ERROR)):
                break
            for name in pending:
                missing_bits = math.ceil(math.log2(self._errors[name].relative / TARGET_ERROR)) + 1
                layer_bits[name] += min(max(missing_bits, _ROUND_BITS[0]), _ROUND_BITS[1])
            try:
                self._lower_graph(layer_bits)
            except InputError:  # an intermediate value no longer fits 64-bit integers
                break
            for name, error in self._measure_layers(self._members).items():
                if error.relative <= max(_MIN_GAIN * best[name][1], TARGET_ERROR) and name in pending:
                    best[name] = layer_bits[name], error.relative
        if (best_bits := {name: bits for name, (bits, _) in best.items()}) != layer_bits:
            self._lower_graph(best_bits)

    def measure_all_layers(self) -> dict[str, LayerError]:
        return self._measure_layers(list_layers(self.graph))

    def find_problems(self) -> Iterator[Problem]:
        """Yield the layers in default formats whose error still exceeds MAX_ERROR."""
        data = "the calibration data" if self._calibrator.calibration else "synthetic inputs"
        for name in self._select_layers(MAX_ERROR):
            yield Problem(
                name,
                f"differs from float by {self._errors[name].relative:.1%} on {data}; "
                f"the limit is {MAX_ERROR:.0%}. "
                "Wider formats do not help: its values span too wide a range, or lie so near its threshold "
                "that float32 rounding decides. Rescale or retrain the layer, or set --weight-bits or "
                "--membrane-bits to accept the error",
            )

    def _is_fixed(self, name: str) -> bool:
        """Return whether the user or the model fixes a width that the op `name` uses."""
        formats, choices = self.settings.get_formats(name), self.choices.get(name, {})
        widths = {"widen": formats.membrane_bits, "grid": formats.activation_bits}
        return bool(formats.weight_bits) or any(bits and key in choices for key, bits in widths.items())

    def _add_masked_bits(self) -> None:
        """Widen the formats that follow the peak of a result, where a few large weights set that peak."""
        initial_bits = dict(self._min_bits)
        for layer, members in self._members.items():
            bits = min(max(self._masked_bits.get(name, 0) for name in members), _MAX_MASKED_BITS)
            for op in map(self.graph.by_name.__getitem__, members):
                if bits and not isinstance(op, ir.Conv):
                    # An operand widens every product, and a spiking membrane follows its threshold already.
                    is_operand = isinstance(op, BOUNDARY_OPS) and op.name != layer
                    op_bits = bits // 2 if is_operand or _is_spiking(op) else bits
                    self._min_bits[op.name] = max(op_bits, self._min_bits.get(op.name, 0))
        if self._min_bits != initial_bits:
            try:
                self._lower_graph({})
            except InputError:  # an intermediate value no longer fits 64-bit integers
                self._min_bits = initial_bits

    def _select_layers(self, max_error: float) -> list[str]:
        errors = self._measure_layers(self._members)
        return [name for name in errors if is_error_above(self._calibrator, name, errors[name], max_error)]

    def _measure_layers(self, layers: Collection[str]) -> dict[str, LayerError]:
        unmeasured = [name for name in layers if name not in self._errors]
        self._errors |= measure_worst_errors(self.result, self._calibrator, unmeasured)
        return {name: self._errors[name] for name in layers}

    def _lower_graph(self, layer_bits: dict[str, int]) -> None:
        """Lower the graph with `layer_bits` extra bits by layer, and forget the errors that this outdates."""
        extra_bits: dict[str, int] = {}
        for layer, bits in layer_bits.items():
            extra_bits |= {name: max(bits, extra_bits.get(name, 0)) for name in self._members[layer]}
        extra_bits |= {name: bits + extra_bits.get(name, 0) for name, bits in self._min_bits.items()}
        lowering = Lowering(self.graph, self.settings, self._calibrator, self._clip_input, extra_bits)
        self.result, self.choices = ir.verify_graph(lower_graph(lowering)), lowering.choices
        self._masked_bits = lowering.masked_bits
        changed = {name for name, bits in extra_bits.items() if bits != self._extra_bits.get(name, 0)}
        self._errors = {
            name: x for name, x in self._errors.items() if changed.isdisjoint(self._members[name])
        }
        self._extra_bits = extra_bits


def measure_worst_errors(
    changed: ir.Graph, calibrator: Calibrator, layers: Collection[str]
) -> dict[str, LayerError]:
    """Measure `layers` of `changed` on each sample set of `calibrator`; return each one's worst error."""
    if not layers:
        return {}
    runs = [
        measure_layer_errors(calibrator.graph, changed, samples, layers) for samples in calibrator.sample_sets
    ]
    return {
        name: max(
            (run[name] for run in runs), key=lambda error: _compute_significant_error(calibrator, name, error)
        )
        for name in layers
    }


def is_error_above(calibrator: Calibrator, name: str, error: LayerError, max_error: float) -> bool:
    return _compute_significant_error(calibrator, name, error) > max_error


def _compute_significant_error(calibrator: Calibrator, name: str, error: LayerError) -> float:
    """Return the relative `error` of the layer `name`, less what synthetic inputs give by chance."""
    op = calibrator.graph.by_name[name]
    if calibrator.calibration:
        return error.relative
    is_smooth = isinstance(op, ir.Activation) and op.kind in ("sigmoid", "silu")
    allowance = _CHANCE_SPIKES * _is_spiking(op) + _TAIL_ERROR * error.element_count * is_smooth
    return error._replace(error=max(error.error - allowance, 0)).relative


def _list_exact_ops(graph: ir.Graph) -> list[str]:
    """List the ops of a quantised model that must be almost exact: sums, and those before a quantiser."""
    names = {
        name
        for op in graph.ops
        if isinstance(op, ir.Quantise) and not op.is_comparison  # which needs only a neuron's precision
        for name in _find_members(graph, op.name)
    }
    return [
        op.name
        for op in graph.ops
        if (op.name in names and not isinstance(op, ir.Conv | ir.Neuron | ir.Quantise))
        or (isinstance(op, ir.Add) and has_quantised_source(graph))
    ]


def _is_spiking(op: ir.Op) -> bool:
    return isinstance(op, ir.Neuron) and op.emit == "spikes"


def _find_members(graph: ir.Graph, layer: str) -> set[str]:
    """Return `layer` and its upstream ops in `graph`, back to and including its non-spiking inputs."""
    members, pending = {layer}, list(graph.by_name[layer].inputs)
    while pending:
        op = graph.by_name[pending.pop()]
        if op.name not in members and not _is_spiking(op):
            members.add(op.name)
            pending += () if isinstance(op, BOUNDARY_OPS) else op.inputs
    return members
