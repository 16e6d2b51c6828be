"""The state of one lowering, and the registry of lowering functions by op class."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import singledispatch
from typing import Any

from hapqc import ir
from hapqc.quantisation.calibration import Calibrator
from hapqc.quantisation.emitter import Emitter, QuantisedValue, build_lowering_error
from hapqc.quantisation.lowering.conv import lower_convs
from hapqc.quantisation.parameters import QuantisationParameters, Saturation, select_activation_grid
from hapqc.quantisation.settings import FormatSettings
from hapqc.quantisation.weights import Threshold


class Lowering:
    """The values and formats of a float graph, `source`, that have been lowered so far.

    A Conv, and the ops that add or pool its result, are deferred until their first consumer, which selects
    their scale. `extra_bits` holds, by op name, the bits of resolution to add to the op's default formats.
    """

    def __init__(
        self,
        source: ir.Graph,
        settings: FormatSettings,
        calibrator: Calibrator,
        clip_input: bool,
        extra_bits: Mapping[str, int],
    ) -> None:
        self.source, self.settings, self.calibrator = source, settings, calibrator
        self.clip_input, self.extra_bits = clip_input, extra_bits
        self.emitter = Emitter(source)
        self.values: dict[str, QuantisedValue] = {}
        self.choices: dict[str, dict[str, Any]] = defaultdict(dict)
        self.masked_bits: dict[str, int] = {}  # by Conv, as in `Resolution`
        self.deferred: dict[str, int] = {}  # the index of each deferred op in execution order
        self.conv_inputs: dict[str, QuantisedValue] = {}
        self.rounded: set[str] = set()  # the values that depend on a rounded weight since the last neuron
        self.feedback_grids: dict[str, QuantisationParameters | None] = {}  # by Delay that reads a later op
        self.declared_counts: set[str] = set()  # neurons whose count limit is part of a Delay's type

    def get_value(self, name: str, threshold: Threshold | None = None) -> QuantisedValue:
        """Return the value of the op `name`. If deferred, it is lowered now, on a scale for `threshold`."""
        group: dict[str, int] = {}
        pending = [name]
        while pending:
            op = self.source.by_name[pending.pop()]
            if op.name in self.deferred:
                group[op.name] = self.deferred.pop(op.name)
                pending += op.inputs
        ops = [self.source.by_name[member] for member in sorted(group, key=group.__getitem__)]
        if convs := [op for op in ops if isinstance(op, ir.Conv)]:
            self.emit_convs(convs, threshold)
        if self.rounded & group.keys():
            self.rounded |= group.keys()
        for op in ops:
            if op.name not in self.values:
                self.values[op.name] = lower_op(op, self)
        return self.values[name]

    def emit_convs(self, ops: list[ir.Conv], threshold: Threshold | None) -> None:
        """Emit `ops`, whose results are added, and enter them in `values`."""
        lower_convs(ops, self, threshold)

    def materialise_bias(self, name: str) -> QuantisedValue:
        """Return the value of the op `name` with its pending offset added."""
        return self.emitter.materialise_bias(self.get_value(name), self.select_extra_bits(name))

    def select_extra_bits(self, name: str, min_bits: int = 0) -> int:
        """Return the extra resolution of the op `name`, at least `min_bits` unless stored, and record it."""
        stored = self.settings.get_stored_choices(name)
        is_stored = stored.keys() & {"extra_bits", "widen"}
        bits = stored.get("extra_bits", 0) if is_stored else max(self.extra_bits.get(name, 0), min_bits)
        if bits:
            self.choices[name]["extra_bits"] = max(bits, self.choices[name].get("extra_bits", 0))
        return bits

    def narrow_conv_input(self, name: str) -> None:
        """Enter the value of the op `name` in `conv_inputs`, narrowed if it is wide or has an offset."""
        if name in self.conv_inputs:
            return
        x = self.get_value(name)
        if x.is_wide or x.offset.any():
            x = self.narrow_value(x, self.select_activation_grid(name, *self.emitter.compute_bounds(x)), name)
        self.conv_inputs[name] = x

    def narrow_value(self, x: QuantisedValue, grid: QuantisationParameters, name: str) -> QuantisedValue:
        """Round `x` to `grid`, which was selected for the op `name`."""
        saturation = self.find_saturation(name, grid, *self.emitter.compute_bounds(x))
        result_name = self.emitter.create_name(name, "narrowed")
        return self.emitter.requantise_value(
            x, grid, result_name, 1, saturation, self.select_extra_bits(name)
        )

    def find_saturation(self, name: str, grid: QuantisationParameters, lo: float, hi: float) -> Saturation:
        """Return the limits of `grid` that a value of the op `name` within `lo`..`hi` can exceed."""
        is_fixed = self.settings.get_formats(
            name
        ).activation_bits or "grid" in self.settings.get_stored_choices(name)
        return Saturation(round(lo / grid.scale) < grid.lo, round(hi / grid.scale) > grid.hi, not is_fixed)

    def select_activation_grid(
        self, name: str, lo: float, hi: float, min_range: float = 0
    ) -> QuantisationParameters:
        """Select the grid of the op `name`, whose values lie in `lo`..`hi`. It covers `min_range`."""
        formats, extra_bits = self.settings.get_formats(name), self.select_extra_bits(name)

        def compute_grid() -> QuantisationParameters:
            observed_range = self.calibrator.get_observed_range(name)
            return select_activation_grid(lo, hi, observed_range, formats, extra_bits, min_range)

        return self.select_grid(name, "grid", compute_grid)

    def select_grid(
        self, name: str, key: str, compute_grid: Callable[[], QuantisationParameters]
    ) -> QuantisationParameters:
        """Return and record the grid stored under `key` for the op `name`, or else `compute_grid()`."""
        stored = self.settings.get_stored_choices(name).get(key)
        grid = QuantisationParameters(*stored) if stored else compute_grid()
        self.choices[name][key] = list(grid)
        return grid


@singledispatch
def lower_op(op: ir.Op, lowering: Lowering) -> QuantisedValue:
    """Emit the integer form of `op` into `lowering.emitter`, and return its value.

    An op class registers a function with `@lower_op.register`. None is needed for an op that preserves scale,
    unless it computes on several inputs, whose scales may differ: the op itself is applied to the integers.
    """
    if not (op.preserves_scale and (op.is_data_movement or len(op.inputs) == 1)):
        hint = "run expand-conv-transpose, or your own pass, first"
        raise build_lowering_error(op.name, f"{type(op).__name__} has no integer form; {hint}")
    inputs = [lowering.materialise_bias(name) for name in op.inputs]
    lowering.emitter.emit_op(replace(op, inputs=tuple(x.name for x in inputs)))
    return QuantisedValue(op.name, is_wide=any(x.is_wide for x in inputs))
