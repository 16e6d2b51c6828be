"""Lowers Neuron to FixedNeuron."""

from dataclasses import replace
from typing import Literal

import numpy as np

from hapqc import ir
from hapqc.ir import Array
from hapqc.quantisation import neurons
from hapqc.quantisation.emitter import NO_OFFSET, Emitter, QuantisedValue, build_lowering_error
from hapqc.quantisation.lowering.state import Lowering, lower_op
from hapqc.quantisation.parameters import collapse_constant_axes, compute_multipliers
from hapqc.quantisation.settings import FormatSettings, has_fixed_width
from hapqc.quantisation.weights import Threshold

_THRESHOLD_MANTISSA_BITS = 4
_TIE_MULTIPLIER_BITS = 15  # extra bits of a multiplier that must not move a count across a tie
_MAX_OPERAND_BITS = 44  # of a membrane that later ops multiply


@lower_op.register
def _lower_neuron(op: ir.Neuron, lowering: Lowering) -> QuantisedValue:
    emitter, reference = lowering.emitter, _compute_reference_magnitude(op, lowering)
    gain = np.abs(op.gain.astype(np.float64)).max(axis=(1, 2), keepdims=True)
    gain = np.where(gain > 0, gain, 1)
    steps = neurons.count_max_steps(lowering.source)
    error_gain = neurons.compute_error_gain(op, steps) if op.emit == "spikes" else None
    mantissa_bits = 1 if neurons.has_uniform_grid(op) else _THRESHOLD_MANTISSA_BITS
    x = lowering.get_value(op.inputs[0], Threshold((reference / gain).ravel(), mantissa_bits, error_gain))
    is_exact, is_rescaled = op.inputs[0] not in lowering.rounded, False
    if not (op.gain == gain).all():
        x = emitter.apply_gain(x, op.gain / gain, extra_bits=lowering.select_extra_bits(op.name))
    scale, offset = emitter.get_scale(x) * gain, x.offset * gain
    if neurons.has_uniform_grid(op):
        exponents = np.log2((reference if op.modes.levels else op.threshold) / scale)
        is_power_of_two = np.allclose(exponents, np.rint(exponents), 0, 1e-6)
        is_rescaled = not (is_power_of_two or has_fixed_width(lowering.settings.get_formats(op.name)))
        # After a rounded multiplier, only the ties of a floor can be kept, since they all go one way.
        is_exact &= is_power_of_two or not (op.modes.rounding == "nearest" or op.modes.levels)
        extra_bits = lowering.select_extra_bits(op.name, _TIE_MULTIPLIER_BITS * (is_exact and is_rescaled))
        op, x, scale, offset = _equalise_thresholds(emitter, op, x, scale, offset, reference, extra_bits)
    current = neurons.Current(emitter.types[x.name].range, scale, offset, is_exact, is_rescaled)
    neuron_format = _select_neuron_format(op, lowering, current, reference)
    lowering.choices[op.name] |= neuron_format.to_choices()
    quantised_op = neurons.quantise_neuron(replace(op, inputs=(x.name,)), current, neuron_format)
    emitter.emit_op(replace(quantised_op, checked_limits=_find_checked_limits(op, lowering)))
    return QuantisedValue(op.name, NO_OFFSET, op.emit == "membrane")


def select_max_count(op: ir.Neuron, lowering: Lowering) -> int:
    """Return the maximum number of spikes that `op` may fire per step."""
    if op.fire != "count":
        return 1
    if stored_count := lowering.settings.get_stored_choices(op.name).get("max_count"):
        return stored_count
    if 0 < op.modes.count_limit <= neurons.STATIC_COUNT:
        return op.modes.count_limit
    if op.emit == "membrane":
        return neurons.UNMEASURED_COUNT
    return neurons.compute_count_limit(lowering.calibrator.get_observed_range(op.name))


def _find_checked_limits(op: ir.Neuron, lowering: Lowering) -> Literal["none", "count", "all"]:
    if lowering.settings.get_formats(op.name).membrane_bits is None:
        return "all"
    is_stored = "max_count" in lowering.settings.get_stored_choices(op.name)
    return "count" if op.fire == "count" and not is_stored else "none"


def _get_max_membrane_bits(op: ir.Neuron, graph: ir.Graph) -> int:
    """Return the maximum membrane width of `op` at which its consumers in `graph` fit 64-bit integers."""
    users = graph.users[op.name]
    if op.emit == "spikes" or not users:
        return neurons.MAX_MEMBRANE_BITS
    if all(isinstance(user, ir.TimeReduce) and not graph.users[user.name] for user in users):
        return neurons.MAX_MEMBRANE_BITS - graph.steps.bit_length()
    return _MAX_OPERAND_BITS


def _equalise_thresholds(
    emitter: Emitter,
    op: ir.Neuron,
    x: QuantisedValue,
    scale: Array,
    offset: Array,
    threshold: Array,
    extra_bits: int,
) -> tuple[ir.Neuron, QuantisedValue, Array, Array]:
    """Rescale the input `x` of a counting neuron so that all its thresholds are `threshold`, a power of two.

    For a neuron with levels, only the scale changes. Return the new `op`, `x`, `scale` and `offset`.
    """
    factor = np.ones((1, 1, 1)) if op.modes.levels else threshold / op.threshold
    if op.emit == "membrane" and (factor != 1).any():
        message = "the membrane of a counting neuron can be read only with one threshold per channel"
        raise build_lowering_error(op.name, f"threshold has the shape {op.threshold.shape}; {message}")
    unit = threshold / 2 ** np.rint(np.log2(threshold / scale))
    multiplier, shift = compute_multipliers(scale / unit * factor, extra_bits)
    if shift or (multiplier != 1).any():
        x = emitter.multiply_integers(x, multiplier, emitter.get_scale(x) * unit / scale / 2**shift)
    keys = ("offset", "v_init", "v_reset", "v_min", "adaptation_jump", "adaptation_init")
    potentials = {key: value * factor for key in keys if (value := vars(op)[key]) is not None}
    scaled_op = replace(
        op, threshold=op.threshold if op.modes.levels else threshold, gain=op.gain * factor, **potentials
    )
    return scaled_op, x, unit / 2**shift, offset * factor


def _compute_reference_magnitude(op: ir.Neuron, lowering: Lowering) -> Array:
    """Return, per channel of `op`, the magnitude that rounding errors are relative to.

    That is the threshold, unless it is zero or the membrane is read. With levels, it is the largest.
    """
    channel_shape = (lowering.source.types[op.name].channels, 1, 1)
    if op.modes.levels:
        return np.full(channel_shape, max(map(abs, op.modes.levels)) or 1.0)
    reference = np.abs(op.threshold.astype(np.float64)).max(axis=(1, 2), keepdims=True) * (op.fire != "none")
    if op.fire != "count" and (op.emit == "membrane" or not reference.all()):
        observed = lowering.calibrator.get_observed_range(op.name if op.emit == "membrane" else op.inputs[0])
        is_fixed = lowering.settings.get_formats(op.name).membrane_bits is not None
        magnitude = (observed.max_peak if is_fixed else observed.min_peak / 4 or observed.max_peak / 4) or 1.0
        reference = np.where((reference > 0) & (is_fixed or reference < 64 * magnitude), reference, magnitude)
    return np.broadcast_to(collapse_constant_axes(reference), channel_shape)


def get_stored_format(op: ir.Neuron, settings: FormatSettings) -> neurons.NeuronFormat | None:
    stored = settings.get_stored_choices(op.name)
    if not stored.keys() >= {"membrane_bits", "widen", "shift", "leak_shift"}:
        return None
    return neurons.NeuronFormat(**{key: x for key, x in stored.items() if key in neurons.FORMAT_KEYS})


def _select_neuron_format(
    op: ir.Neuron, lowering: Lowering, current: neurons.Current, reference: Array
) -> neurons.NeuronFormat:
    if stored_format := get_stored_format(op, lowering.settings):
        return stored_format
    stored, formats = lowering.settings.get_stored_choices(op.name), lowering.settings.get_formats(op.name)
    steps, max_count = neurons.count_max_steps(lowering.source), select_max_count(op, lowering)
    if (bits := formats.membrane_bits) is None:
        widths = lowering.extra_bits.get(op.name, 0), _get_max_membrane_bits(op, lowering.source)
        default = neurons.select_default_format(op, current, steps, reference, neurons.MAX_COUNT, *widths)
        is_constrained = (
            has_fixed_width(formats) or op.name in lowering.declared_counts or "max_count" in stored
        )
        is_static = not is_constrained and default.max_count <= neurons.STATIC_COUNT
        return default if is_static else replace(default, max_count=min(default.max_count, max_count))
    candidates = [
        neurons.build_narrow_format(op, current, steps, reference, max_count, bits, threshold_bits)
        for threshold_bits in neurons.list_threshold_bits(op, bits)
    ]
    x = lowering.calibrator.get_currents(op)
    return candidates[0] if x is None else neurons.select_best_format(op, current, candidates, x * op.gain)
