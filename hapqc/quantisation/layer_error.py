"""The error of each layer alone, on the float graph's inputs, since deep spiking networks are chaotic."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.interpreter import Interpreter
from hapqc.interpreter.batching import concatenate_batches, run_dataset
from hapqc.interpreter.ports import to_outputs
from hapqc.ir import Array
from hapqc.ir.formats import InputFormat
from hapqc.quantisation.calibration import (
    RATE_MAC_BUDGET,
    Samples,
    quantise_values,
    select_batches,
    split_steps,
)
from hapqc.support.errors import InputError
from hapqc.support.integers import ceil_div

BOUNDARY_OPS = (ir.Input, ir.Neuron, ir.Activation, ir.Quantise)  # a layer reads the float values of these

_MAX_UNLABELLED_COUNT = 64  # samples in the end-to-end comparison


class LayerError(NamedTuple):
    """The summed absolute error and the summed magnitude of one layer's output."""

    error: float
    magnitude: float
    element_count: float = 0

    @property
    def relative(self) -> float:
        """The relative L1 error: for spikes, the wrong decisions divided by the spikes fired."""
        return self.error / (self.magnitude or self.error or 1)


def list_layers(graph: ir.Graph) -> list[str]:
    """List the ops of a float graph whose error is measured: neurons, activations, quantisers and outputs."""
    outputs = {port.value for port in graph.outputs}
    return [op.name for op in graph.ops if op.inputs and (isinstance(op, BOUNDARY_OPS) or op.name in outputs)]


def measure_layer_errors(
    reference: ir.Graph, changed: ir.Graph, samples: Samples, layers: Collection[str]
) -> dict[str, LayerError]:
    """Measure the error of each of `layers` in `changed`, fed the values of `reference` on `samples`."""
    if not layers:
        return {}
    # An output that has an offset goes by another name in integers.
    renamed = {
        float_port.value: quantised_port.value
        for float_port, quantised_port in zip(reference.outputs, changed.outputs, strict=True)
    }
    sources = {renamed.get(name, name): name for name in layers}
    boundaries = [op.name for op in reference.ops if isinstance(op, BOUNDARY_OPS)]
    subgraph, input_names = _extract_layers(changed, boundaries, sources)
    required = {*layers, *input_names}
    ports = tuple(ir.Port(name, name, "") for name in required)
    exact, approximate = (
        Interpreter(replace(reference, outputs=ports).with_ops(reference.ops)),
        Interpreter(subgraph),
    )
    totals = {name: np.zeros(3) for name in layers}

    def add_errors(batch: Samples) -> None:
        """Add the errors on `batch` to `totals`. Its values are freed on return."""
        reference_values = {
            name: x for name, x in exact.trace(_clip_inputs(changed, batch)) if name in required
        }
        inputs = {
            input_name: quantise_values(reference_values[name], subgraph.types[input_name])
            if subgraph.is_integer
            else reference_values[name]
            for name, input_name in input_names.items()
        }
        for name, x in approximate.trace(inputs):
            if name in sources:
                expected = reference_values[sources[name]]
                totals[sources[name]] += _sum_errors(x, subgraph.types[name], expected)

    for batch in select_batches(reference, samples, RATE_MAC_BUDGET):
        add_errors(batch)
    return {name: LayerError(*total.tolist()) for name, total in totals.items()}


def _sum_errors(x: Array, x_type: ir.TensorType, expected: Array) -> Array:
    """Return the fields of the LayerError of `x`, whose type is `x_type`, against the real `expected`."""
    error = magnitude = 0.0
    for steps in split_steps(x):
        difference = x[steps] * x_type.scales[:, None, None]
        difference -= expected[steps]
        error += np.abs(difference, out=difference).sum()
        magnitude += np.abs(expected[steps]).sum(dtype=np.float64)
    return np.array([error, magnitude, expected.size])


def _clip_inputs(graph: ir.Graph, samples: Samples) -> Samples:
    """Apply --clip-input to `samples`, since what it removes is no error of a layer."""
    clipped = dict(samples)
    for op in graph.ops:
        if isinstance(op, ir.Input) and op.clip and op.format:
            format = InputFormat.from_text(op.format)
            x = np.clip(samples[op.name], format.lo, format.hi)
            clipped[op.name] = x if format.is_real else np.rint(x)
    return clipped


def _extract_layers(
    graph: ir.Graph, names: list[str], results: Collection[str]
) -> tuple[ir.Graph, dict[str, str]]:
    """Extract the subgraph of `graph` that computes `results`, with new inputs replacing `names`.

    Return it with the name of the input that replaces each of `names`.
    """
    used_names = set(graph.by_name)
    input_names = {name: ir.create_unique_name(f"{name}/feed", used_names) for name in names}
    ops: list[ir.Op] = []
    for name, input_name in input_names.items():
        x = graph.types[name]
        ops.append(ir.Input(input_name, (), x.shape, x.timed, interval=x.interval, scale=x.scale))
    for op in graph.ops:
        if not isinstance(op, ir.Input):
            ops.append(replace(op, inputs=tuple(input_names.get(name, name) for name in op.inputs)))
    subgraph = replace(graph, inputs=(), outputs=tuple(ir.Port(name, name, "") for name in results)).with_ops(
        ops
    )
    input_names = {
        name: input_name for name, input_name in input_names.items() if input_name in subgraph.by_name
    }
    return replace(
        subgraph, inputs=tuple(ir.Port(input_name, input_name, "") for input_name in input_names.values())
    ), input_names


def compare_end_to_end(
    reference: ir.Graph, changed: ir.Graph, samples: Samples, labels: Array | None
) -> Iterator[str]:
    """Yield notes on how the outputs differ between the graphs, and the task metric if `labels` exist."""
    from hapqc import metrics

    if labels is None:  # the error needs fewer samples than a task metric
        step = (
            1
            if reference.stateful
            else ceil_div(next(iter(samples.values())).shape[1], _MAX_UNLABELLED_COUNT)
        )
        columns = {name: x[:, ::step] for name, x in samples.items()}
    else:
        columns = {**samples, "": labels[None]}
    graphs, totals = (reference, changed), {port.name: np.zeros(3) for port in reference.outputs}
    interpreters, sample_count = [Interpreter(graph) for graph in graphs], 0
    labelled_batches = []  # only the task metric needs all outputs at once
    for batch in select_batches(reference, columns, RATE_MAC_BUDGET):
        data = Dataset({name: batch[name] for name in samples})
        sample_count += len(data)
        expected, actual = (run_dataset(x.graph, data, x.run) for x in interpreters)
        for port, quantised_port in zip(reference.outputs, changed.outputs, strict=True):
            name = quantised_port.value
            totals[port.name] += _sum_errors(actual[name], changed.types[name], expected[port.value])
        if labels is not None:
            labelled_batches.append((expected, actual, {"label": batch[""]}))
        del expected, actual  # before the next batch is computed
    subject = f"On {sample_count:,} calibration samples,"
    errors = {name: LayerError(*total).relative for name, total in totals.items()}
    worst = max(errors, key=errors.__getitem__)
    qualifier = ", the most of any output" if len(errors) > 1 else ""
    yield f'{subject} the output "{worst}" differs from float by {errors[worst]:.1%} end to end{qualifier}.'
    if labels is None:
        return
    *results, label_rows = map(concatenate_batches, zip(*labelled_batches, strict=True))
    targets = {"label": label_rows["label"][0]}
    try:
        before, after = (
            metrics.score_outputs(graph, to_outputs(graph, values), targets)
            for graph, values in zip(graphs, results, strict=True)
        )
    except InputError as error:
        yield f"The calibration labels were not used: {error.summary}."
        return
    scores = ", ".join(
        f"{key} is {before[key]:.1%} in float and {after[key]:.1%} in integers" for key in after
    )
    yield f"{subject} {scores}."


def record_errors(findings: dict[str, dict[str, float]], key: str, errors: dict[str, float]) -> str:
    """Store `errors` in `findings` under `key`, and return a phrase that summarises them."""
    for name, error in errors.items():
        findings.setdefault(name, {})[key] = error
    worst = max(errors, key=errors.__getitem__)
    mean = np.mean(list(errors.values()))
    return f'a layer\'s output by {mean:.1%} on average and at most {errors[worst]:.1%}, in "{worst}"'
