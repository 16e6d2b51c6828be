"""Compares a lifted graph with onnxruntime's results for the file.

In a deep spiking network, one spike that a rounding error flips changes all later values. So each op receives
onnxruntime's values as inputs, and a neuron is exempt from the first step at which its membrane is within
rounding error of the threshold.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from itertools import product

import numpy as np
from onnx import ModelProto

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import FlatGraph
from hapqc.frontends.onnx.rerolling.expected_values import SAMPLE_COUNT, ExpectedValues
from hapqc.frontends.onnx.tracing.symbolic_values import Steps
from hapqc.interpreter import Interpreter
from hapqc.interpreter.batching import split_samples
from hapqc.ir import Array
from hapqc.ir.ops.quantise import Quantise
from hapqc.quantisation.calibration import split_steps
from hapqc.support.errors import InputError, Problem

RELATIVE_TOLERANCE = 1e-3  # as a fraction of the largest magnitude in a layer
TIE_TOLERANCE = 2e-5  # relative distance from the threshold within which rounding may decide a spike


def verify_lifted_graph(
    model: ModelProto,
    flat_graph: FlatGraph,
    graph: ir.Graph,
    symbols_by_op: Mapping[str, Steps],
    batch_size: int,
) -> None:
    """Raise InputError unless `graph` matches `model`. `symbols_by_op` holds each op's symbols per step."""
    expected_values = ExpectedValues(model, flat_graph, graph, symbols_by_op, batch_size)
    values: dict[str, Array] = {}
    may_diverge: dict[str, bool] = {}  # for values that onnxruntime does not expose: whether a tie may differ
    remaining_uses = Counter(name for op in graph.ops for name in op.inputs)
    has_feedback = any(isinstance(op, ir.Delay) for op in graph.ops)
    batches = split_samples(graph, min(batch_size, SAMPLE_COUNT))
    problems = []
    for op in graph.ops:
        expected = expected_values.list_arrays(op.name)
        if isinstance(op, ir.Input):
            values[op.name], may_diverge[op.name] = expected[0], False
            if not has_feedback:  # which may have to be computed from the inputs
                expected_values.release_ports(op.name)
            continue
        if op.inputs[0] not in values:  # feedback
            source = expected_values.list_arrays(op.inputs[0])
            values[op.inputs[0]] = (
                source[0] if source else _compute_value(graph, op.inputs[0], expected_values)
            )
            may_diverge[op.inputs[0]] = not source
        inputs = [values[name] for name in op.inputs]
        is_uncertain = any(may_diverge[name] for name in op.inputs)
        is_mismatch = (
            _find_mismatches(graph, op, inputs, expected, batches) if expected else np.zeros(1, bool)
        )
        is_tied = np.zeros(1, bool)
        if isinstance(op, ir.Neuron) and op.fire != "none" and (is_mismatch.any() or not expected):
            is_tied = _find_ties(graph, op, inputs[0])
        if isinstance(op, Quantise) and (is_mismatch.any() or not expected):
            epsilon = np.float32(TIE_TOLERANCE) * np.abs(inputs[0]).max()
            is_tied = np.not_equal(*(_run_op(graph, op, [inputs[0] + d]) for d in (-epsilon, epsilon)))
        if (fraction := (is_mismatch & ~is_tied).mean()) > (0.25 if is_uncertain else 0):
            problems.append(Problem(op.name, f"{fraction:.2%} of its values differ"))
        values[op.name] = expected[0] if expected else _run_op(graph, op, inputs)
        may_diverge[op.name] = not expected and (is_uncertain or bool(is_tied.any()))
        del expected, inputs, is_mismatch  # before the next op's are computed
        remaining_uses.subtract(op.inputs)
        for name in op.inputs:
            if not remaining_uses[name]:
                values.pop(name, None)
    if problems:
        hint = "export the model with hapqc.export, and report this file as a bug"
        raise InputError(f"the network that was read disagrees with onnxruntime; {hint}", problems)


def _run_op(graph: ir.Graph, op: ir.Op, inputs: list[Array]) -> Array:
    """Return the result of `op` of `graph` for `inputs`."""
    types = [graph.types[name] for name in op.inputs]
    sources = [ir.Input(f"x{n}", (), x.shape, x.timed) for n, x in enumerate(types)]
    names = [source.name for source in sources]
    ports = tuple(ir.Port(name, name, "T,B,C,H,W") for name in names)
    ops = (*sources, replace(op, name="y", inputs=tuple(names)))
    single = ir.Graph(op.name, graph.steps, ops, ports, (ir.Port("y", "y", "T,B,C,H,W"),))
    with np.errstate(all="ignore"):
        return dict(Interpreter(single).trace(dict(zip(names, inputs, strict=True))))["y"]


def _compute_value(graph: ir.Graph, name: str, expected_values: ExpectedValues) -> Array:
    feeds = {port.value: expected_values.list_arrays(port.value)[0] for port in graph.inputs}
    return next(
        value
        for op_name, value in Interpreter(replace(graph, stateful=False)).trace(feeds)
        if op_name == name
    )


def _find_mismatches(
    graph: ir.Graph, op: ir.Op, inputs: list[Array], expected: list[Array], batches: list[slice]
) -> Array:
    """Return a mask of where `op` of `inputs` differs from a finite element of any array in `expected`."""
    tolerances = [RELATIVE_TOLERANCE * _compute_max_magnitude(x) for x in expected]
    is_mismatch = np.zeros(expected[0].shape, bool)
    for samples in batches:
        result = _run_op(graph, op, [x[:, samples] for x in inputs])
        for (x, tolerance), steps in product(zip(expected, tolerances, strict=True), split_steps(result)):
            is_close = np.abs(result[steps] - x[steps, samples]) <= tolerance
            is_mismatch[steps, samples] |= ~is_close & np.isfinite(x[steps, samples])
        del result  # before the next samples' is computed
    return is_mismatch


def _compute_max_magnitude(x: Array) -> float:
    is_finite = np.isfinite(x)
    return max(x.max(initial=1e-3, where=is_finite), -x.min(initial=0, where=is_finite))


def _find_ties(graph: ir.Graph, op: ir.Neuron, x: Array) -> Array:
    """Return a mask, true from the first step at which a small threshold shift changes a spike of `op`."""
    epsilon = np.float32(TIE_TOLERANCE) * np.where(op.threshold, np.abs(op.threshold), 1)
    if op.modes.levels:  # the ties are between levels
        variants = [replace(op, emit="membrane", offset=op.offset + d) for d in (-epsilon, epsilon)]
    else:
        variants = [replace(op, emit="spikes", threshold=op.threshold + d) for d in (-epsilon, epsilon)]
    low, high = (_run_op(graph, variant, [x]) for variant in variants)
    return np.logical_or.accumulate(low != high, axis=0)
