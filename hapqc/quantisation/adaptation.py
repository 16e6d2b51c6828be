"""Bounds and quantises a neuron's adaptation, which forms a linear system of two states with the membrane."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hapqc.ir import Array, FixedNeuron, Interval, Neuron
from hapqc.quantisation.parameters import count_fraction_bits, to_integer_parameter

COUPLING_BITS = 22
_MAX_RESPONSE_STEPS = 4096
_MAX_GAIN = 2.0**60  # stands for the gain of an unstable system
_MAX_ERROR_AMPLIFICATION = 16
_UNLIMITED_COUNT = 255  # the count that the bounds assume where no limit is set; a saturation is reported


class Gains(NamedTuple):
    """The sums of the absolute impulse responses between spikes, per neuron."""

    membrane_from_current: Array
    adaptation_from_current: Array
    membrane_from_jump: Array
    adaptation_from_jump: Array


def compute_gains(op: Neuron, steps: int) -> Gains:
    """Return the gains of the adaptive `op` over `steps` steps."""
    shape = np.broadcast_shapes(op.beta.shape, op.adaptation_decay.shape, op.coupling.shape)
    is_current = float(op.modes.adapts == "current")
    v, w = (np.multiply.outer(start, np.ones(shape)) for start in ([1.0, -is_current], [0.0, 1.0]))
    v_total, w_total = np.zeros_like(v), np.zeros_like(w)
    for _ in range(min(steps, _MAX_RESPONSE_STEPS)):
        v_total, w_total = v_total + np.abs(v), w_total + np.abs(w)
        w = np.clip(op.adaptation_decay * w + op.coupling * v, -_MAX_GAIN, _MAX_GAIN)
        v = np.clip(op.beta * v - is_current * w, -_MAX_GAIN, _MAX_GAIN)
        if max(np.abs(v).max(), np.abs(w).max()) < 1e-9:
            break
    else:  # what has not decayed is taken to persist
        remaining_steps = max(steps - _MAX_RESPONSE_STEPS, 0)
        v_total, w_total = v_total + np.abs(v) * remaining_steps, w_total + np.abs(w) * remaining_steps
    return Gains(v_total[0], w_total[0], v_total[1], w_total[1])


def limit_error_gain(gain: Array, uncoupled_gain: Array | float) -> Array:
    """Limit `gain` for an unstable neuron, whose membrane diverges faster than any resolution can follow."""
    return np.minimum(gain, _MAX_ERROR_AMPLIFICATION * uncoupled_gain)


def compute_state_bounds(op: Neuron, max_current: Array, steps: int) -> tuple[Array, Array, Array]:
    """Return a lower and an upper bound on both states of `op`, and the peak charge.

    Resets and the initial state are treated as further inputs of the linear system.
    """
    gains = compute_gains(op, steps)
    max_count = {"none": 0, "count": op.modes.count_limit or _UNLIMITED_COUNT}.get(op.fire, 1)
    jump = np.abs(op.adaptation_jump) * max(max_count, 1) + np.abs(op.adaptation_init)
    jump = jump + np.abs(op.coupling * op.v_init)
    threshold = np.abs(op.threshold) + jump * gains.adaptation_from_jump * (op.modes.adapts == "threshold")
    current = max_current + np.abs(op.v_init) + np.abs(op.v_reset) + threshold * max_count
    current = current + (0 if op.v_min is None else np.maximum(op.v_min, 0))
    current = current + max(map(abs, op.modes.levels), default=0)
    membrane = current * gains.membrane_from_current + jump * gains.membrane_from_jump
    bound = np.maximum(membrane, current * gains.adaptation_from_current + jump * gains.adaptation_from_jump)
    bound = np.minimum(bound, _MAX_GAIN)
    return -bound, bound, membrane


def round_coupling(op: Neuron, tolerance: float, steps: int) -> Array:
    """Round the coupling of `op` to the fewest bits that change a state by at most `tolerance` of it."""
    gains = compute_gains(op, steps)
    gain = gains.membrane_from_jump if op.modes.adapts == "current" else gains.adaptation_from_jump
    bits = count_fraction_bits(op.coupling, COUPLING_BITS, tolerance / limit_error_gain(gain, steps))
    return _round_to_bits(op.coupling, COUPLING_BITS if bits is None else bits).astype(np.float32)


def _round_to_bits(x: Array, bits: int) -> Array:
    return np.rint(x.astype(np.float64) * 2.0**bits) / 2.0**bits


def count_coupling_bits(op: Neuron) -> int:
    """Return the fraction bits that hold the coupling of `op`, at most COUPLING_BITS."""
    return count_fraction_bits(_round_to_bits(op.coupling, COUPLING_BITS), COUPLING_BITS, 0, 0) or 0


def count_coupling_width(op: Neuron, adaptation_bits: int) -> int:
    """Return the width of the magnitude of the integer coupling of `op`."""
    fraction_bits = max(count_coupling_bits(op), adaptation_bits)
    return Interval.from_values(to_integer_parameter(op.coupling * 2.0**fraction_bits)).magnitude.bit_length()


def quantise_adaptation(op: Neuron, quantised_op: FixedNeuron, scale: Array) -> FixedNeuron:
    """Return `quantised_op` with the coupling, jump and initial adaptation of `op` on `scale`."""
    extra_bits = quantised_op.adaptation_bits
    limits = Interval.from_bits(quantised_op.bits + extra_bits)
    jump, initial = (
        to_integer_parameter(np.clip(x / scale * 2.0**extra_bits, limits.lo, limits.hi))
        for x in (op.adaptation_jump, op.adaptation_init)
    )
    fraction_bits = max(count_coupling_bits(op), extra_bits)
    return replace(
        quantised_op,
        coupling=to_integer_parameter(op.coupling.astype(np.float64) * 2.0**fraction_bits),
        coupling_shift=fraction_bits - extra_bits,
        adaptation_jump=jump,
        adaptation_init=initial,
    )
