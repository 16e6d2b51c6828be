"""Handles infinite and unreachable thresholds, which the libraries use to make a readout integrator."""

import math
from dataclasses import replace

import numpy as np

from hapqc import ir

INFINITE_THRESHOLD = 2.0**100  # replaces infinity, so that spikes * threshold is 0 and not NaN
LARGE_THRESHOLD = 1000.0  # a lower threshold is never treated as unreachable
MAX_INPUT_MAGNITUDE = 2.0**16
_HEADROOM = 4.0  # ratio of a lowered threshold to the membrane bound
_MAX_STREAM_STEPS = 2**32


def remove_unreachable_thresholds(graph: ir.Graph) -> ir.Graph:
    """Return `graph` without thresholds that would only widen the hardware's membranes.

    A neuron that emits its membrane and cannot fire becomes an integrator. In other neurons, unreachable
    thresholds are lowered to a value that is still unreachable.
    """
    bounds = compute_membrane_bounds(graph, MAX_INPUT_MAGNITUDE)
    if not bounds:
        return graph
    ops = (
        _limit_threshold(op, bounds[op.name]) if isinstance(op, ir.Neuron) and op.name in bounds else op
        for op in graph.ops
    )
    return ir.verify_graph(replace(graph, ops=tuple(ops)))


def is_silent(op: ir.Neuron, membrane_bound: float) -> bool:
    """Return whether every threshold of `op` is large and above `membrane_bound`."""
    return float(op.threshold.min()) >= min(max(LARGE_THRESHOLD, 1.01 * membrane_bound), INFINITE_THRESHOLD)


def compute_membrane_bounds(graph: ir.Graph, input_magnitude: float) -> dict[str, float]:
    """Bound the membrane before the first spike, by name, for each neuron with a large threshold.

    `input_magnitude` bounds the absolute value of every input. A bound is infinite where none is known.
    """
    names = [
        op.name
        for op in graph.ops
        if isinstance(op, ir.Neuron) and op.fire != "none" and op.threshold.max() >= LARGE_THRESHOLD
    ]
    if not names:
        return {}
    step_count = _MAX_STREAM_STEPS if graph.stateful else graph.steps
    # Binary spikes are bounded in advance, since a Delay may read them before they are defined.
    magnitudes = {
        op.name: 1.0
        for op in graph.ops
        if isinstance(op, ir.Neuron) and op.emit == "spikes" and op.fire != "count"
    } | {port.value: input_magnitude for port in graph.inputs}
    bounds = {}
    for op in graph.ops:
        inputs = [magnitudes.get(name, math.inf) for name in op.inputs]
        if isinstance(op, ir.Neuron):
            bounds[op.name] = _compute_charge_bound(op, inputs[0], step_count)
        if op.name not in magnitudes:
            magnitude = _compute_result_bound(op, inputs, step_count)
            magnitudes[op.name] = math.inf if math.isnan(magnitude) else magnitude
    return {name: bounds[name] for name in names}


def _limit_threshold(op: ir.Neuron, membrane_bound: float) -> ir.Neuron:
    if op.emit == "membrane" and is_silent(op, membrane_bound):
        return replace(
            op, fire="none", reset="none", threshold=ir.to_parameter(1), v_reset=ir.to_parameter(0)
        )
    limit = min(max(LARGE_THRESHOLD, _HEADROOM * membrane_bound), INFINITE_THRESHOLD)
    return replace(op, threshold=ir.to_parameter(np.minimum(op.threshold, limit)))


def _compute_magnitude(array: ir.Array | None) -> float:
    return 0.0 if array is None else float(np.abs(array).max())


def _sum_decay(decay: ir.Array | None, step_count: int) -> float:
    """Bound 1 + decay + decay^2 + ... over `step_count` steps."""
    factor = _compute_magnitude(decay)
    return math.inf if factor > 1 else step_count if factor == 1 else min(step_count, 1 / (1 - factor))


def _compute_charge_bound(op: ir.Neuron, current: float, step_count: int) -> float:
    """Bound the magnitude of a membrane that is never reset."""
    if op.modes.is_adaptive or op.modes.levels:
        return math.inf
    drive = _compute_magnitude(op.gain) * current * _sum_decay(op.alpha, step_count)
    drive += _compute_magnitude(op.offset) + _compute_magnitude(op.v_min)
    bound = drive * _sum_decay(op.beta, step_count) + _compute_magnitude(op.v_init)
    return math.inf if math.isnan(bound) else bound


def _compute_result_bound(op: ir.Op, inputs: list[float], step_count: int) -> float:
    match op:
        case ir.Neuron():
            charge, threshold = _compute_charge_bound(op, inputs[0], step_count), float(op.threshold.min())
            if op.fire == "none" or is_silent(op, charge):
                return charge if op.emit == "membrane" else 0.0
            max_count = (charge + _compute_magnitude(op.v_reset)) / threshold + (
                op.modes.rounding == "nearest"
            )
            return min(max_count, op.modes.count_limit or math.inf) if op.emit == "spikes" else math.inf
        case ir.Conv():
            row_sums = np.abs(op.weight).sum((1, 2, 3))
            return inputs[0] * _compute_magnitude(row_sums) + _compute_magnitude(op.bias)
        case ir.ConvTranspose():
            return inputs[0] * float(np.abs(op.weight).sum()) + _compute_magnitude(op.bias)
        case ir.Affine():
            return inputs[0] * _compute_magnitude(op.gain) + _compute_magnitude(op.offset)
        case ir.TimeAffine():
            return inputs[0] * _compute_magnitude(np.abs(op.gain).sum(2)) + _compute_magnitude(op.offset)
        case ir.Quantise():
            return max(_compute_magnitude((level - op.zero_point) * op.scale) for level in (op.low, op.high))
        case ir.Activation():
            return max(inputs[0], 1.0) * max(abs(op.slope), 1.0)
        case ir.Pool():
            return inputs[0] * (math.prod(op.kernel) if op.kind == "sum" else 1)
        case ir.TimeReduce():
            return inputs[0] * (step_count if op.kind == "sum" else 1)
        case ir.Add():
            return sum(inputs)
        case ir.Multiply():
            return math.prod(inputs)
    return max(inputs) if op.is_data_movement else math.inf
