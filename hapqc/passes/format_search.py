"""Selects the narrowest formats that lose at most a given amount of the task metric, without training."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.gates import Check
from hapqc.interpreter.batching import run_dataset
from hapqc.interpreter.ports import to_outputs
from hapqc.ir.formats import InputFormat
from hapqc.metrics.tasks import score_outputs
from hapqc.options import Formats, LayerFormat
from hapqc.passes.default import CANONICAL
from hapqc.passes.manager.base import Context
from hapqc.passes.stored_formats import CALIBRATION_SAMPLES, to_canonical, to_integers
from hapqc.quantisation.settings import FormatSettings
from hapqc.support.errors import InputError

MIN_SAMPLE_COUNT = 64
_VALUES_BY_KEY: dict[str, tuple[Any, ...]] = {  # from the most to the least expensive
    "weight_bits": (8, 6, 5, 4, 3, 2),
    "membrane_bits": (16, 12, 10, 8, 6, 5, 4),
    "activation_bits": (8, 6, 5, 4),
    "leak": ("pow2",),
}
_FOLD_COUNT = 8
_STANDARD_ERROR_COUNT = 2  # of margin, since selection favours formats that are lucky on its samples
_UNIFORM_LOSS_FRACTION = 0.5  # of the permitted loss; the rest is spent on the most expensive layers
_MAX_SINGLE_VARIABLES = 24


class _Variable(NamedTuple):
    op_name: str
    key: str


_Assignment = Mapping[_Variable, int]  # indices into _VALUES_BY_KEY; a missing variable has its default


class _Evaluator:
    """Measures the loss of integer graphs against the float `graph` on `data`."""

    def __init__(self, graph: ir.Graph, data: Dataset) -> None:
        self.data = data
        self._folds = np.array_split(np.arange(len(data)), _FOLD_COUNT)
        self.metric_name, self.float_score, self._float_fold_scores = self._score_graph(graph)

    def measure_loss(self, graph: ir.Graph) -> tuple[float, float]:
        """Return the loss of `graph`, and its standard error over the folds."""
        _, score, fold_scores = self._score_graph(graph)
        deviation = np.std(self._float_fold_scores - fold_scores, ddof=1)
        return self.float_score - score, float(deviation / np.sqrt(_FOLD_COUNT))

    def _score_graph(self, graph: ir.Graph) -> tuple[str, float, ir.Array]:
        results = run_dataset(graph, self.data)

        def score_samples(samples: ir.Array | slice) -> tuple[str, float]:
            outputs = to_outputs(graph, {name: y[:, samples] for name, y in results.items()})
            targets = {key: values[samples] for key, values in self.data.targets.items()}
            return next(iter(score_outputs(graph, outputs, targets).items()))

        return *score_samples(slice(None)), np.array([score_samples(fold)[1] for fold in self._folds])


def select_formats(graph: ir.Graph, context: Context, data: Dataset, max_loss: float) -> Check:
    """Set the formats and calibration samples of `context`, so that `graph` loses at most `max_loss`.

    One half of the labelled `data` selects them. The returned check has their loss on the other half.
    """
    order = np.arange(len(data)) if graph.stateful else np.random.default_rng(0).permutation(len(data))
    selection_data, confirmation_data = (_copy_samples(data, half) for half in np.array_split(order, 2))
    calibration = selection_data.select_samples(slice(CALIBRATION_SAMPLES))
    context.formats = _fix_input_format(graph, context.formats, data)
    context.calibration, context.labels = calibration.to_float_inputs(), calibration.targets.get("label")
    search = _FormatSearch(graph, context, _Evaluator(graph, selection_data), max_loss)
    assignments, confirmation = search.narrow_formats(), _Evaluator(graph, confirmation_data)
    index, stride = len(assignments) - 1, 1
    while (loss := confirmation.measure_loss(search.lower_graph(assignments[index]))[0]) > max_loss and index:
        index, stride = max(index - stride, 0), 2 * stride
    context.formats = search.build_formats(assignments[index])
    message = (
        f"{confirmation.metric_name} goes from {confirmation.float_score:.4f} in float to "
        f"{confirmation.float_score - loss:.4f} on {len(confirmation_data):,} confirmation samples"
    )
    if loss <= max_loss:
        context.notes.append(
            f"--max-loss selected the formats on {len(selection_data):,} samples; {message}."
        )
        return Check("max_loss", True, message)
    hint = "even with the default widths; raise --max-loss, or remove the widths that you fixed"
    return Check("max_loss", False, f"{message}, {hint}")


def _copy_samples(data: Dataset, indices: ir.Array) -> Dataset:
    """Return the samples of `data` at `indices`, with inputs as bytes where that changes no value."""
    inputs = {}
    for name, x in data.inputs.items():
        with np.errstate(invalid="ignore"):
            is_byte = all(np.array_equal(step, step.astype(np.uint8)) for step in x)
        inputs[name] = np.empty((len(x), len(indices), *x.shape[2:]), np.uint8 if is_byte else x.dtype)
        for copy, step in zip(inputs[name], x, strict=True):
            copy[...] = step[indices]
    return replace(data, inputs=inputs, targets={key: array[indices] for key, array in data.targets.items()})


def _fix_input_format(graph: ir.Graph, formats: Formats, data: Dataset) -> Formats:
    """Return `formats` with an input format for all of `data`, of which calibration sees only a part."""
    if formats.input_format or any(op.format for op in graph.ops if isinstance(op, ir.Input)):
        return formats
    batches = (x for batch in data.split_batches(CALIBRATION_SAMPLES) for x in batch.inputs.values())
    return replace(formats, input_format=str(InputFormat.from_batches(batches)))


class _FormatSearch:
    def __init__(self, graph: ir.Graph, context: Context, evaluator: _Evaluator, max_loss: float) -> None:
        self._graph, self._formats, self._calibration = graph, context.formats, context.calibration
        self._evaluator, self._max_loss = evaluator, max_loss
        costs = dict(_estimate_variable_costs(to_canonical(graph), self._formats))
        self._variables = sorted(costs, key=costs.__getitem__, reverse=True)

    def narrow_formats(self) -> list[_Assignment]:
        """Return ever narrower assignments within the loss, starting with the default formats.

        All layers narrow together first, then the most expensive ones singly.
        """
        assignments: list[_Assignment] = [{}]
        uniform = [[x for x in self._variables if x.key == key] for key in _VALUES_BY_KEY]
        single = [[x] for x in self._variables[:_MAX_SINGLE_VARIABLES]]
        for groups, fraction in ((list(filter(None, uniform)), _UNIFORM_LOSS_FRACTION), (single, 1)):
            while groups:
                groups = [x for x in groups if self._try_narrowing(assignments, x, fraction * self._max_loss)]
        return assignments

    def _try_narrowing(self, assignments: list[_Assignment], group: list[_Variable], max_loss: float) -> bool:
        """Append the last of `assignments` with `group` one step narrower, if that is within `max_loss`."""
        index = assignments[-1].get(group[0], -1) + 1
        if index == len(_VALUES_BY_KEY[group[0].key]):
            return False
        candidate = {**assignments[-1], **dict.fromkeys(group, index)}
        try:
            graph = self.lower_graph(candidate)
        except InputError:  # these widths cannot represent the layer
            return False
        loss, standard_error = self._evaluator.measure_loss(graph)
        if is_accepted := loss + _STANDARD_ERROR_COUNT * standard_error <= max_loss:
            assignments.append(candidate)
        return is_accepted

    def build_formats(self, assignment: _Assignment) -> Formats:
        layers = dict(self._formats.layers)
        for (name, key), index in assignment.items():
            layers[name] = replace(layers.get(name, LayerFormat()), **{key: _VALUES_BY_KEY[key][index]})
        return replace(self._formats, layers=layers)

    def lower_graph(self, assignment: _Assignment) -> ir.Graph:
        graph, context = self._graph, Context(self.build_formats(assignment), calibration=self._calibration)
        for step in CANONICAL:
            graph = step.apply(graph, context)
        return to_integers(graph, context)


def _estimate_variable_costs(graph: ir.Graph, formats: Formats) -> Iterator[tuple[_Variable, int]]:
    """Yield each variable that neither `formats` nor `graph` fixes, with its operations per sample."""
    settings = FormatSettings(graph, formats)
    for op in graph.ops:
        result = graph.types[op.name]
        position_count = result.pixels * (graph.steps if result.timed else 1)
        costs = {}
        if isinstance(op, ir.Conv):
            costs["weight_bits"] = int(np.count_nonzero(op.weight)) * position_count
        elif isinstance(op, ir.Activation):
            costs["activation_bits"] = result.channels * position_count
        elif isinstance(op, ir.Neuron):
            costs["membrane_bits"] = result.channels * position_count
            if any(decay is not None and (decay < 1).any() for decay in (op.beta, op.alpha)):
                costs["leak"] = result.channels * position_count
        for key, cost in costs.items():
            if getattr(settings.get_formats(op.name), key) is None:
                yield _Variable(op.name, key), cost
