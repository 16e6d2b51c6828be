"""Selects a neuron's widths and shifts, and quantises its parameters."""

import math
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple

import numpy as np

from hapqc.interpreter.neuron import NeuronState, run_neuron
from hapqc.ir import Array, FixedNeuron, Graph, Interval, Neuron, to_parameter
from hapqc.quantisation import adaptation
from hapqc.quantisation.parameters import (
    ObservedRange,
    collapse_constant_axes,
    count_fraction_bits,
    to_integer_parameter,
)

RESOLUTION_BITS = 8  # by default, rounding moves a membrane by less than 2^-(this + 1) of its threshold
EXACT_EXTRA_BITS = 11  # where the weights add no error, ties are many and the neuron should add next to none
TIE_BITS = 20  # a membrane within 2^-this of its threshold is then taken for a tie
LEAK_BITS = 20
COUNT_TIE_BITS = 16  # the same for a count, whose current may have passed a rounded multiplier
KEPT_STATE_STEPS = 2**32
MAX_DRIFT_STEPS = 4096  # rounding errors are taken to add up for at most this many steps
MAX_MEMBRANE_BITS = 60  # together with the fraction bits of its leak
_MIN_DRIFT_BITS = 5
MAX_TRIM = 6  # any nearer to a half, and a membrane at rest would drift down
MAX_COUNT = 2**24 - 1  # float32 holds no greater count exactly
UNMEASURED_COUNT = 2**16 - 1
MAX_EVENT_COUNT = 15  # the event-driven engine takes counts up to this, so a lower limit saves nothing
STATIC_COUNT = 2**12 - 1  # a static bound up to this is no wider than an activation, and is always taken


@dataclass(frozen=True)
class Current:
    """The real value of a neuron's integer input `n` after its gain: `n * scale + offset`."""

    interval: Interval
    scale: Array  # [C, 1, 1]
    offset: Array
    is_exact: bool = False  # no weight was rounded upstream
    is_rescaled: bool = False  # a multiplier that is not a power of two lies upstream


class PotentialFormat(NamedTuple):
    """The part of a `NeuronFormat` that its potentials depend on. Each field may differ by channel."""

    widen: Array | int
    shift: Array
    trim: Array | int
    tie_slack: Array | int
    min_value: Array | int
    max_value: Array | int


class Potentials(NamedTuple):
    """Fields of a FixedNeuron that follow from the scale and the offset of its current."""

    threshold: Array
    bias: Array
    offset: Array
    v_init: Array
    scale: Array


@dataclass(frozen=True)
class NeuronFormat:
    """The membrane's scale is the current's times 2^(shift - widen)."""

    membrane_bits: int
    widen: int
    shift: list[int]
    leak_shift: int
    synapse_shift: int = 0
    current_bits: int = 0
    max_count: int = 1
    tie_slack: int = 0  # moves the threshold, so that rounding cannot carry a tie to the wrong side
    trim: int = 0  # sixteenths of a unit by which the current rounds low, to offset a leak that rounds high
    adaptation_bits: int = 0

    def to_choices(self) -> dict[str, Any]:
        """Return the fields that a model stores. A neuron without adaptation has no key for it."""
        return {key: value for key, value in vars(self).items() if value or key != "adaptation_bits"}

    def to_potential_format(self) -> PotentialFormat:
        shift, limits = to_integer_parameter(np.array(self.shift)), Interval.from_bits(self.membrane_bits)
        return PotentialFormat(self.widen, shift, self.trim, self.tie_slack, limits.lo, limits.hi)


FORMAT_KEYS = tuple(field.name for field in fields(NeuronFormat))


def quantise_neuron(op: Neuron, current: Current, neuron_format: NeuronFormat) -> FixedNeuron:
    """Quantise `op` to `neuron_format`. `current` must already include the gain of `op`."""
    potential_format = neuron_format.to_potential_format()
    scale = _compute_membrane_scale(current.scale, potential_format)
    limits = Interval.from_bits(neuron_format.membrane_bits)
    if op.fire == "count" and neuron_format.tie_slack:
        op = _raise_membrane(op, neuron_format.tie_slack * scale)
    potentials = quantise_potentials(op, current.scale, current.offset, potential_format)
    levels = _quantise_levels(op, float(scale.flat[0]), potentials.threshold, limits)
    quantised_op = FixedNeuron(
        op.name,
        op.inputs,
        bits=neuron_format.membrane_bits,
        shift=potential_format.shift,
        leak=_quantise_leak(op.beta, neuron_format.leak_shift),
        leak_shift=neuron_format.leak_shift,
        widen=neuron_format.widen,
        fire=op.fire,
        reset=op.reset,
        emit=op.emit,
        max_count=neuron_format.max_count,
        synapse_leak=None if op.alpha is None else _quantise_leak(op.alpha, neuron_format.synapse_shift),
        synapse_shift=neuron_format.synapse_shift,
        current_bits=neuron_format.current_bits,
        v_reset=_clip_to_membrane(op.v_reset * (op.reset == "value") / scale, potential_format),
        v_min=None if op.v_min is None else _clip_to_membrane(op.v_min / scale, potential_format),
        modes=replace(op.modes, levels=levels),
        **potentials._asdict(),
    )
    if not op.modes.is_adaptive:
        return quantised_op
    leak_shift = _count_leak_bits(op.adaptation_decay)
    quantised_op = replace(
        quantised_op,
        adaptation_bits=neuron_format.adaptation_bits,
        adaptation_leak=_quantise_leak(op.adaptation_decay, leak_shift),
        adaptation_shift=leak_shift,
    )
    return adaptation.quantise_adaptation(op, quantised_op, scale)


def quantise_potentials(
    op: Neuron, current_scale: Array, current_offset: Array, potential_format: PotentialFormat
) -> Potentials:
    """Quantise the potentials of `op`, for a `Current` with `current_scale` and `current_offset`."""
    widen, shift, trim, tie_slack, *_ = potential_format
    scale = _compute_membrane_scale(current_scale, potential_format)
    bias, offset = _compute_bias_and_offset(op, current_offset)
    integer_bias = to_integer_parameter(bias / np.ldexp(current_scale, -widen))
    threshold = _quantise_threshold(op, scale) + tie_slack * (op.fire != "count")
    return Potentials(
        _clip_to_membrane(threshold, potential_format),
        collapse_constant_axes(integer_bias + (((8 - trim << shift) + 7) >> 4)),
        _clip_to_membrane(offset / scale, potential_format),
        _clip_to_membrane(op.v_init / scale, potential_format),
        scale.ravel(),
    )


def _compute_membrane_scale(current_scale: Array, potential_format: PotentialFormat) -> Array:
    return np.ldexp(current_scale, potential_format.shift - potential_format.widen)


def _clip_to_membrane(x: Array, potential_format: PotentialFormat) -> Array:
    clipped = np.minimum(np.maximum(x, potential_format.min_value), potential_format.max_value)
    return to_integer_parameter(clipped)


def _quantise_levels(op: Neuron, scale: float, threshold: Array, limits: Interval) -> tuple[float, ...]:
    """Return the levels of `op` on `scale`, each on its original side of a uniform integer `threshold`."""
    exact = np.array(op.modes.levels, np.float32)
    levels = np.rint(exact.astype(np.float64) / scale)
    if op.fire != "none" and threshold.size == op.threshold.size == 1:
        fires = exact > op.threshold.item() if op.fire == "gt" else exact >= op.threshold.item()
        min_firing = threshold.item() + (op.fire == "gt")
        levels = np.where(fires, np.maximum(levels, min_firing), np.minimum(levels, min_firing - 1))
    return tuple((np.clip(levels, limits.lo, limits.hi) + 0.0).tolist())


def has_uniform_grid(op: Neuron) -> bool:
    """Return whether all channels of `op` must have one power of two as their integer reference."""
    return op.fire == "count" or bool(op.modes.levels)


def _raise_membrane(op: Neuron, amount: Array) -> Neuron:
    """Return `op` with its membrane higher by `amount` at every step.

    A count's threshold is a power of two and cannot move, so this keeps its ties instead.
    """
    decay = 0 if op.reset == "zero_next" else op.beta
    return replace(
        op,
        offset=op.offset + amount * (1 - decay),
        v_init=op.v_init + amount,
        v_reset=op.v_reset + amount,
        v_min=None if op.v_min is None else op.v_min + amount,
    )


def _compute_bias_and_offset(op: Neuron, current_offset: Array) -> tuple[Array, Array]:
    """Return the constants added before and after the synapse. Without one they share an adder."""
    return (current_offset + op.offset, 0 * op.offset) if op.alpha is None else (current_offset, op.offset)


def _quantise_threshold(op: Neuron, scale: Array) -> Array:
    exact = op.threshold / scale * (op.fire != "none")
    if op.fire == "count" or op.reset.startswith("subtract"):
        return np.where(exact > 0, np.maximum(np.rint(exact), op.fire != "gt"), np.rint(exact))
    slack = np.minimum(np.abs(exact) * 1e-6, 0.25)
    return np.ceil(exact - slack) if op.fire == "ge" else np.floor(exact + slack)


def _quantise_leak(decay: Array, shift: int) -> Array:
    return to_integer_parameter((1 - decay.astype(np.float64)) * 2.0**shift)


def _count_leak_bits(decay: Array | None) -> int:
    if decay is None:
        return 0
    leak = _quantise_leak(decay, LEAK_BITS)
    set_bits = int(np.bitwise_or.reduce(leak, axis=None)) | 1 << LEAK_BITS
    return LEAK_BITS + 1 - (set_bits & -set_bits).bit_length()


def count_max_steps(graph: Graph) -> int:
    """Return the number of steps over which the state of `graph` accumulates."""
    return KEPT_STATE_STEPS if graph.stateful else graph.steps


def compute_integration_gain(decay: Array | None, steps: int) -> Array:
    """Return the sum of `decay ** k` over `steps` steps: the gain for a constant input."""
    if decay is None:
        return np.ones((1, 1, 1))
    leak = np.clip(1 - decay.astype(np.float64), 1e-9, 1)
    return np.where(decay >= 1, steps, np.minimum((1 - (1 - leak) ** steps) / leak * (1 + 1e-6), steps))


def compute_error_gain(op: Neuron, steps: int) -> float:
    """Return by how much a constant error in the current moves the membrane of `op` within `steps`."""
    steps = MAX_DRIFT_STEPS if steps == KEPT_STATE_STEPS else steps
    gain = compute_integration_gain(op.beta, steps)
    if op.modes.is_adaptive:
        gain = adaptation.limit_error_gain(adaptation.compute_gains(op, steps).membrane_from_current, gain)
    return float((gain * compute_integration_gain(op.alpha, steps)).max())


def select_default_format(
    op: Neuron,
    current: Current,
    steps: int,
    reference: Array,
    max_count: int,
    extra_bits: int = 0,
    max_bits: int = MAX_MEMBRANE_BITS,
) -> NeuronFormat:
    """Select a format that resolves `reference` finely and holds any input, up to `max_bits`.

    `reference` is each channel's threshold, or the size of its membrane if that is what is read.
    """
    max_bits = min(max_bits, MAX_MEMBRANE_BITS - _count_leak_bits(op.beta))
    if op.modes.is_adaptive:
        extra_width = _count_adaptation_bits(op, steps) + _count_leak_bits(op.adaptation_decay)
        coupling_width = adaptation.count_coupling_width(op, _count_adaptation_bits(op, steps))
        jump_width = _count_adaptation_bits(op, steps) + (op.fire == "count") * max_count.bit_length()
        max_bits = min(max_bits, MAX_MEMBRANE_BITS - max(extra_width, coupling_width, jump_width))
    integration_gain = compute_error_gain(op, steps)
    unit_bits = math.log2((reference / current.scale).min())
    fraction_bits = math.ceil(RESOLUTION_BITS + math.log2(integration_gain) - unit_bits) + extra_bits
    # Range comes before the bits that only ties and very long sums need.
    min_fraction_bits = fraction_bits - max(math.ceil(math.log2(integration_gain)) - _MIN_DRIFT_BITS, 0)
    fraction_bits += EXACT_EXTRA_BITS * current.is_exact
    exact_bits = _count_exact_fraction_bits(op, current, steps)
    if exact_bits is not None and exact_bits <= max(fraction_bits + 4, 0):
        fraction_bits = min_fraction_bits = exact_bits
    neuron_format = _build_format(op, current, steps, reference, max_count, fraction_bits, exact_bits)
    if neuron_format.membrane_bits > max_bits and fraction_bits > min_fraction_bits:
        fraction_bits = max(fraction_bits - (neuron_format.membrane_bits - max_bits), min_fraction_bits)
        neuron_format = _build_format(op, current, steps, reference, max_count, fraction_bits, exact_bits)
    return replace(neuron_format, membrane_bits=min(neuron_format.membrane_bits, max_bits))


def _build_format(
    op: Neuron,
    current: Current,
    steps: int,
    reference: Array,
    max_count: int,
    fraction_bits: int,
    exact_bits: int | None,
) -> NeuronFormat:
    """Build the format with `fraction_bits` below the current's unit. `exact_bits` round nothing."""
    units = reference / current.scale
    exponents = np.full(units.shape, -fraction_bits)
    if has_uniform_grid(op):
        # All channels get one integer threshold. To stay exact, that of the finest channel sets it.
        powers = np.rint(np.log2(units))
        exponents = powers - max(
            (powers.max() if fraction_bits == exact_bits else powers.min()) + fraction_bits, 0
        )
    neuron_format = _build_bounded_format(op, current, steps, exponents, max_count)
    is_rounded = exact_bits is not None and fraction_bits < exact_bits
    # Half of the ties of a rounded count go down, and levels are moved off the threshold instead.
    has_directed_ties = op.modes.rounding == "floor" and not op.modes.levels
    if not (current.is_exact and has_directed_ties and (is_rounded or current.is_rescaled)):
        return neuron_format
    integration_gain, threshold = compute_error_gain(op, steps), float((units / 2.0**exponents).min())
    if op.fire == "count":
        slack = math.ceil(threshold * 2.0**-COUNT_TIE_BITS) * current.is_rescaled
    else:
        slack = {"ge": -1, "gt": 1}.get(op.fire, 0) * math.ceil(integration_gain + threshold * 2.0**-TIE_BITS)
    return replace(neuron_format, tie_slack=slack, membrane_bits=neuron_format.membrane_bits + 1)


def _count_exact_fraction_bits(op: Neuron, current: Current, steps: int) -> int | None:
    """Return the fraction bits with which `op` never rounds, or None if its parameters need over 8."""
    potentials = [
        *_compute_bias_and_offset(op, current.offset),
        op.v_init,
        op.v_reset * (op.reset == "value"),
    ]
    potentials += [op.threshold * (op.fire != "none"), *([] if op.v_min is None else [op.v_min])]
    potentials += [op.adaptation_jump, op.adaptation_init, *map(to_parameter, op.modes.levels)]
    required_bits = [count_fraction_bits(x / current.scale, 8) for x in potentials]
    if None in required_bits:
        return None
    decay_count = steps - (not (op.v_init.any() or op.adaptation_init.any()))
    decay_bits = [_count_leak_bits(decay) for decay in (op.beta, op.alpha, op.adaptation_decay)]
    return (
        max(n or 0 for n in required_bits)
        + max(*decay_bits, adaptation.count_coupling_bits(op)) * decay_count
    )


def _count_adaptation_bits(op: Neuron, steps: int) -> int:
    """Return the extra fraction bits with which the adaptation's rounding stays near one membrane unit."""
    if not op.modes.is_adaptive:
        return 0
    gain = compute_integration_gain(op.adaptation_decay, min(steps, MAX_DRIFT_STEPS))
    return math.ceil(math.log2(gain.max()))


def build_narrow_format(
    op: Neuron,
    current: Current,
    steps: int,
    reference: Array,
    max_count: int,
    bits: int,
    threshold_bits: float,
) -> NeuronFormat:
    """Build a format of `bits` bits with `reference` near 2^`threshold_bits` and few distinct shifts."""
    units = np.log2(reference / current.scale) - threshold_bits
    exact_bits = _count_exact_fraction_bits(op, current, steps)
    if has_uniform_grid(op):
        powers = np.rint(np.log2(reference / current.scale))
        exponents = powers - (
            threshold_bits if exact_bits is None else np.clip(powers.max() + exact_bits, 0, threshold_bits)
        )
    else:
        common = round(float(np.median(units)) + 0.3)
        if bits <= 8 and threshold_bits >= 3 and common == -1:
            common = 0  # one bit of resolution is not worth a wider adder
        common = common if exact_bits is None else max(common, -exact_bits)
        finest, coarsest = np.ceil(units - math.log2(1.45)), np.floor(units - math.log2(0.45))
        exponents = np.maximum(np.clip(common, finest, coarsest), min(common, 0))
    neuron_format = _build_bounded_format(op, current, steps, exponents, max_count)
    return replace(neuron_format, membrane_bits=bits, trim=_estimate_trim(op, steps))


def _estimate_trim(op: Neuron, steps: int) -> int:
    """Estimate the trim that cancels the floored leak and the half-unit error at the threshold."""
    leak_bias = (1 - 2.0 ** -_count_leak_bits(op.beta)) / 2
    is_centred = op.modes.rounding == "nearest" or op.modes.levels
    threshold_bias = (0 if is_centred else {"gt": -0.5, "none": 0}.get(op.fire, 0.5)) / float(
        compute_integration_gain(op.beta, min(steps, 4)).mean()
    )
    return int(
        np.clip(
            round(16 * (leak_bias + threshold_bias) / compute_integration_gain(op.alpha, steps).mean()),
            0,
            MAX_TRIM,
        )
    )


def list_threshold_bits(op: Neuron, bits: int) -> list[float]:
    """List how many of `bits` membrane bits may lie below the threshold, the default first."""
    if op.fire == "none":
        return [bits - 2]
    if op.modes.levels:  # the reference is the largest level; a subtractive reset may need one more bit
        return [bits - 2, *([bits - 3] if bits > 2 else [])]
    default_bits = min(bits - 2, round(0.62 * bits))
    if op.fire == "count":
        return [
            n
            for n in (default_bits, default_bits + 1, default_bits - 1, default_bits - 2, default_bits - 3)
            if 0 <= n <= bits - 2
        ]
    # Unless the reset comes at once, the stored membrane goes well past the threshold.
    first = default_bits - 0.5 * (bits > 4 and op.reset not in ("value", "subtract"))
    return [first + n for n in (0, -0.5, 0.5, -1, 1, -1.5, -2, -3, 2) if 0 <= first + n <= bits - 2]


def select_best_format(op: Neuron, current: Current, formats: list[NeuronFormat], x: Array) -> NeuronFormat:
    """Select the one of `formats` nearest to `op` on the real currents `x`; earlier ones win near ties."""
    expected = run_neuron(replace(op, gain=to_parameter(1)), x, NeuronState())
    quantised_x = np.rint((x - current.offset) / current.scale).astype(np.int64)
    best, min_error = formats[0], np.inf

    def try_format(neuron_format: NeuronFormat, margin: float) -> None:
        nonlocal best, min_error
        quantised_op = quantise_neuron(op, current, neuron_format)
        scale = to_parameter(
            quantised_op.scale if op.emit == "membrane" and quantised_op.scale is not None else 1
        )
        error = np.abs(run_neuron(quantised_op, quantised_x, NeuronState()) * scale - expected).sum()
        if error < min_error * margin:
            best, min_error = neuron_format, error

    for neuron_format in formats:
        try_format(neuron_format, 0.7 if neuron_format.widen > best.widen else 0.9)
    # What is left of the rounding's bias goes into the current, or else into the threshold.
    selected = best
    for slack in (0, 1) if op.fire in ("ge", "gt") else (0,):
        for trim in (0, MAX_TRIM // 2, MAX_TRIM) if any(selected.shift) else (selected.trim,):
            if (candidate := replace(selected, tie_slack=slack, trim=trim)) != selected:
                try_format(candidate, 0.95)
    return best


def _build_bounded_format(
    op: Neuron, current: Current, steps: int, exponents: Array, max_count: int
) -> NeuronFormat:
    """Build the format whose scale is the current's times 2^`exponents`, with static bounds as widths."""
    widen = max(-int(exponents.min()), 0)
    scale = current.scale * 2.0**exponents
    bias, offset = _compute_bias_and_offset(op, current.offset)
    # Each rounding is off by less than one unit.
    lo = np.minimum(current.interval.lo * current.scale + bias - scale * (exponents > 0), 0)
    hi = np.maximum(current.interval.hi * current.scale + bias + scale * (exponents > 0), 0)
    current_bits = 0
    if op.alpha is not None:
        lo, hi = (
            (lo - scale) * compute_integration_gain(op.alpha, steps),
            (hi + 2 * scale) * compute_integration_gain(op.alpha, steps),
        )
        current_bits = min(_count_bits(scale, lo, hi), MAX_MEMBRANE_BITS - _count_leak_bits(op.alpha))
    lo, hi = lo + offset - scale / 2, hi + offset + 1.5 * scale
    if op.modes.is_adaptive:
        lo, hi, peak = adaptation.compute_state_bounds(op, np.maximum(-lo, hi) + 2 * scale, steps)
    else:
        lo, hi, peak = _compute_membrane_bounds(op, lo, hi, steps)
    count = 1
    if op.fire == "count":
        peak_count = (peak / op.threshold).max() + (op.modes.rounding == "nearest") / 2
        count = max(int(min(peak_count, max_count, op.modes.count_limit or max_count)), 1)
    threshold = op.threshold * (op.fire != "none")
    level_bounds = [
        level + side * scale for level in op.modes.levels[:1] + op.modes.levels[-1:] for side in (-1, 1)
    ]
    return NeuronFormat(
        membrane_bits=_count_bits(scale, lo, hi, threshold, threshold + scale, offset, *level_bounds),
        widen=widen,
        shift=to_integer_parameter(exponents + widen).ravel().tolist(),
        leak_shift=_count_leak_bits(op.beta),
        synapse_shift=_count_leak_bits(op.alpha),
        current_bits=current_bits,
        max_count=count,
        adaptation_bits=_count_adaptation_bits(op, steps),
    )


def _compute_membrane_bounds(op: Neuron, lo: Array, hi: Array, steps: int) -> tuple[Array, Array, Array]:
    """Return the minimum and maximum stored membrane and the peak charge, for currents in `lo`..`hi`."""
    fires = op.fire != "none"
    start_lo, start_hi = np.minimum(op.v_init, 0), np.maximum(op.v_init, 0)
    if op.reset == "value":
        start_lo, start_hi = np.minimum(start_lo, op.v_reset), np.maximum(start_hi, op.v_reset)
    subtracted = op.threshold * (fires and op.reset.startswith("subtract"))
    integration_gain = compute_integration_gain(op.beta, steps)
    peak = max_stored = start_hi + np.maximum(hi - np.minimum(subtracted, 0), 0) * integration_gain
    is_fully_subtracted = (op.fire, op.reset, op.modes.count_limit) == ("count", "subtract", 0)
    always_resets = not op.modes.refractory_steps or op.modes.holds_membrane
    if fires and always_resets and (op.reset == "value" or is_fully_subtracted):
        max_stored = np.minimum(
            max_stored, np.maximum(start_hi, op.threshold * (1 + (op.reset == "subtract")))
        )
        peak = np.minimum(peak, max_stored + np.maximum(hi, 0))
    # A late reset takes what was fired from a membrane that has leaked since.
    delayed_reset = (
        np.maximum(peak if op.fire == "count" else subtracted, 0)
        * (subtracted != 0)
        * (op.reset != "subtract")
    )
    min_stored = start_lo + np.minimum(lo, 0) * integration_gain - delayed_reset
    if op.modes.rounding == "nearest":  # a count may exceed the membrane by half a threshold
        min_stored = min_stored - subtracted / 2
    if levels := op.modes.levels:
        min_stored = np.minimum(start_lo, levels[0] - np.maximum(subtracted, 0) * (op.reset == "subtract"))
        max_stored = np.maximum(start_hi, levels[-1] - np.minimum(subtracted, 0))
    if op.v_min is not None:
        min_stored, max_stored = (
            np.maximum(min_stored, np.minimum(op.v_min, start_lo)),
            np.maximum(max_stored, op.v_min),
        )
        peak = peak + np.maximum(op.v_min, 0) * integration_gain
    return min_stored, max_stored, peak


def _count_bits(scale: Array, *potentials: Array) -> int:
    """Return the signed width, at least 2, that holds all `potentials` on `scale`."""
    return max(Interval.from_values(*(np.rint(x / scale) for x in potentials)).signed_bits, 2)


def compute_count_limit(observed_range: ObservedRange) -> int:
    """Return four times the peak of `observed_range`, rounded up to fill its bits.

    Without a measured peak, the result is at least UNMEASURED_COUNT.
    """
    min_count = (
        MAX_EVENT_COUNT if observed_range.is_measured and observed_range.max_peak else UNMEASURED_COUNT
    )
    return max((1 << int(min(4 * observed_range.max_peak, MAX_COUNT)).bit_length()) - 1, min_count)
