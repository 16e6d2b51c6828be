"""The neuron's recurrence. `fire_and_reset` defines the reset modes, for arrays and for ONNX graphs."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from hapqc.ir import Array, FixedNeuron, Interval, Neuron
from hapqc.ir.verify import MAX_BITS


class NeuronStep[T](NamedTuple):
    """The values of one step, named as in `hapqc.ir.ops.neuron`."""

    u: T  # the membrane that is compared with the threshold
    s: T  # the spikes
    v: T  # the stored membrane


class NeuronArithmetic[T](Protocol):
    """The operations that `fire_and_reset` needs, on values of type T."""

    def compute_spikes(self, u: T) -> T:
        """Return the spikes, or spike counts, that the membrane `u` fires."""

    def round_to_level(self, u: T) -> T:
        """Return the level nearest to `u`, or `u` if the neuron has no levels."""

    def subtract_spikes(self, s: T, other: T) -> T:
        """Return `s - other`."""

    def subtract_threshold(self, u: T, s: T) -> T:
        """Return `u - threshold * s`."""

    def reset_to_zero(self, u: T, s: T) -> T:
        """Return 0 where `s` is nonzero, else `u`."""

    def reset_to_value(self, u: T, s: T) -> T:
        """Return `v_reset` where `s` is nonzero, else `u`."""


def fire_and_reset[T](
    arithmetic: NeuronArithmetic[T], reset: str, u: T, previous_v: T, previous_s: T
) -> NeuronStep[T]:
    """Fire the charged membrane `u`, and apply the mode `reset`. The caller applies `v_min`."""
    if reset == "subtract_snntorch":
        previous_s = arithmetic.compute_spikes(previous_v)
    if reset in ("subtract_next", "subtract_snntorch"):
        u = arithmetic.subtract_threshold(u, previous_s)
    elif reset == "zero_next":
        u = arithmetic.reset_to_zero(u, previous_s)
    u = arithmetic.round_to_level(u)
    s, v = arithmetic.compute_spikes(u), u
    if reset == "subtract":
        v = arithmetic.subtract_threshold(u, s)
    elif reset == "subtract_snntorch":
        v = arithmetic.subtract_threshold(u, arithmetic.subtract_spikes(s, previous_s))
    elif reset == "value":
        v = arithmetic.reset_to_value(u, s)
    return NeuronStep(u, s, v)


@dataclass
class NeuronState:
    """What a neuron keeps between steps. `v` is None before the first step."""

    v: Array | None = None
    i: Array | int = 0
    s: Array | int = 0
    w: Array | int = 0
    refractory_count: Array | int = 0  # the remaining refractory steps
    saturation_count: int = 0


def run_neuron(op: Neuron | FixedNeuron, x: Array, state: NeuronState) -> Array:
    """Return the result of `op` for the currents `x`, whose first axis is time, and update `state`."""
    result = np.empty_like(x)
    for step, current in enumerate(x):
        step_neuron(op, current, state)
        result[step] = state.s if op.emit == "spikes" else state.v
    return result


def step_neuron(
    op: Neuron | FixedNeuron, x: Array, state: NeuronState, forced_spikes: Array | None = None
) -> NeuronStep[Array]:
    """Advance `state` by one step of `op` with the current `x`, in the dtype of the operands.

    `forced_spikes` replace the neuron's own, which makes the step affine for parameter fitting.
    """
    modes, previous_v = op.modes, op.v_init if state.v is None else state.v
    adaptation = _update_adaptation(op, previous_v, state) if modes.is_adaptive else 0
    u = _charge_membrane(op, previous_v, x, state)
    u = u - adaptation if modes.adapts == "current" else u
    threshold = op.threshold + adaptation if modes.adapts in ("threshold", "comparison") else op.threshold
    arithmetic = _ArrayArithmetic(op, state, threshold, forced_spikes)
    u, s, v = fire_and_reset(arithmetic, op.reset, u, previous_v, np.asarray(state.s, u.dtype))
    if op.v_min is not None:
        v = np.maximum(v, op.v_min)
    if modes.holds_membrane:
        v = np.where(state.refractory_count, previous_v, v)
    if modes.refractory_steps:
        state.refractory_count = np.where(
            s, modes.refractory_steps, np.maximum(state.refractory_count - 1, 0)
        )
    if isinstance(op, FixedNeuron):
        v = _saturate_value(v, Interval.from_bits(op.bits), state)
    state.v, state.s = v, s
    return NeuronStep(u, s, v)


def compute_adaptive_threshold(op: Neuron, state: NeuronState) -> Array:
    """Return the threshold that `op` compared with in the step that gave `state`."""
    return op.threshold + state.w if op.modes.adapts in ("threshold", "comparison") else op.threshold


def round_to_levels(x: Array, levels: Array) -> Array:
    """Return the nearest of the ascending `levels` for each element of `x`, and the lower in a tie."""
    index = np.searchsorted(levels, x).clip(1, len(levels) - 1)
    lower, upper = levels[index - 1], levels[index]
    return np.where(upper - x < x - lower, upper, lower)


class _ArrayArithmetic(NamedTuple):
    op: Neuron | FixedNeuron
    state: NeuronState
    threshold: Array  # with the adaptation
    forced_spikes: Array | None

    def compute_spikes(self, u: Array) -> Array:
        op = self.op
        if self.forced_spikes is not None:
            return self.forced_spikes
        if op.fire == "none":
            return np.zeros_like(u)
        if op.fire == "count":
            s = self._count_thresholds(u)
        else:
            s = (u >= self.threshold if op.fire == "ge" else u > self.threshold).astype(u.dtype)
        if op.modes.refractory_steps:
            s = np.where(self.state.refractory_count, 0, s)
        if op.fire == "count" and isinstance(op, FixedNeuron):
            return _saturate_value(s, Interval(0, op.max_count), self.state)
        return s

    def _count_thresholds(self, u: Array) -> Array:
        threshold, is_nearest = self.threshold, self.op.modes.rounding == "nearest"
        if isinstance(self.op, Neuron):
            count = (np.rint if is_nearest else np.floor)(u / threshold)
        else:
            count = u // threshold
            count = count + (2 * (u % threshold) + (count & 1) > threshold) if is_nearest else count
        return np.clip(count, 0, self.op.modes.count_limit or None)

    def round_to_level(self, u: Array) -> Array:
        levels = self.op.modes.levels
        return round_to_levels(u, np.array(levels, u.dtype)) if levels else u

    def subtract_spikes(self, s: Array, other: Array) -> Array:
        return s - other

    def subtract_threshold(self, u: Array, s: Array) -> Array:
        return u - (self.threshold if self.op.modes.adapts == "threshold" else self.op.threshold) * s

    def reset_to_zero(self, u: Array, s: Array) -> Array:
        return np.where(s, 0, u)

    def reset_to_value(self, u: Array, s: Array) -> Array:
        return np.where(s, self.op.v_reset, u)


def _update_adaptation(op: Neuron | FixedNeuron, v: Array, state: NeuronState) -> Array:
    """Advance `state.w` from the previous membrane `v`, and return it on the membrane's scale."""
    w = op.adaptation_init if state.v is None else state.w
    jump = op.adaptation_jump * state.s
    if isinstance(op, Neuron):
        state.w = op.adaptation_decay * w + op.coupling * v + jump
        return state.w
    w = (
        w
        - ((w * op.adaptation_leak) >> op.adaptation_shift)
        + ((v * op.coupling) >> op.coupling_shift)
        + jump
    )
    state.w = _saturate_value(w, Interval.from_bits(min(op.bits + op.adaptation_bits, MAX_BITS)), state)
    return state.w >> op.adaptation_bits


def _charge_membrane(op: Neuron | FixedNeuron, v: Array, x: Array, state: NeuronState) -> Array:
    if isinstance(op, Neuron):
        if op.alpha is not None:
            x = _update_synapse(op, op.alpha * state.i + x, state)
        return op.beta * v + op.gain * x + op.offset
    x = ((x << op.widen) + op.bias) >> op.shift
    if op.synapse_leak is not None:
        x = _update_synapse(op, state.i - ((state.i * op.synapse_leak) >> op.synapse_shift) + x, state)
    return v - ((v * op.leak) >> op.leak_shift) + x + op.offset


def _update_synapse(op: Neuron | FixedNeuron, i: Array, state: NeuronState) -> Array:
    """Store the synaptic current `i` in `state`, and return the current that reaches the membrane."""
    if isinstance(op, FixedNeuron):
        i = _saturate_value(i, Interval.from_bits(op.current_bits), state)
    previous, state.i = state.i, np.where(state.s, 0, i) if op.modes.resets_synapse else i
    return np.zeros_like(i) + previous if op.modes.delays_input else i


def _saturate_value(x: Array, limits: Interval, state: NeuronState) -> Array:
    clipped = np.clip(x, limits.lo, limits.hi)
    state.saturation_count += int(np.count_nonzero(clipped != x))
    return clipped
