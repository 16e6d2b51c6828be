"""Lowers TimeAffine."""

from dataclasses import replace

import numpy as np

from hapqc.ir import Array
from hapqc.ir.ops.temporal import TimeAffine
from hapqc.quantisation.emitter import QuantisedValue
from hapqc.quantisation.lowering.state import Lowering, lower_op
from hapqc.quantisation.parameters import MULTIPLIER_ERROR, count_fraction_bits

_GAIN_BITS = 8  # of the greatest gain of each step
_MAX_SPREAD_BITS = 8  # added for the steps whose gains are smaller than those of the others
_MAX_OFFSET_BITS = 10
_MAX_NARROW_GAIN = 16


@lower_op.register
def _lower_time_affine(op: TimeAffine, lowering: Lowering) -> QuantisedValue:
    (source,), emitter = op.inputs, lowering.emitter
    x = lowering.get_value(source)
    x = x if x.offset.shape[1:] == (1, 1) else lowering.materialise_bias(source)
    peak = np.abs(op.gain.astype(np.float64)).max(axis=(1, 2), keepdims=True)
    peak = np.where(peak > 0, peak, peak.max() or 1)
    ratios, unit = op.gain / peak, emitter.get_scale(x) * peak
    offsets = (op.offset + x.offset * op.gain.sum(axis=2, keepdims=True)) / unit
    # A stored shift keeps the scale that the stored format of the next neuron refers to.
    stored = lowering.settings.get_stored_choices(op.name).get("shift")
    shift = stored[0] if stored else _select_shift(ratios, offsets, lowering.select_extra_bits(op.name))
    lowering.choices[op.name]["shift"] = [shift]
    gain, offset = (_to_integers(values * 2.0**shift) for values in (ratios, offsets))
    if source in lowering.rounded or count_fraction_bits(ratios, shift) is None:
        lowering.rounded.add(op.name)
    emitter.emit_op(replace(op, inputs=(x.name,), gain=gain, offset=offset, scale=unit.ravel() / 2.0**shift))
    return QuantisedValue(op.name, is_wide=x.is_wide or bool(np.abs(gain).max() > _MAX_NARROW_GAIN))


def _select_shift(ratios: Array, offsets: Array, extra_bits: int) -> int:
    """Return the fraction bits for the gains `ratios`, which are at most 1, and for `offsets`."""
    step_peaks = np.abs(ratios).max(axis=2)
    spread_bits = np.ceil(-np.log2(step_peaks.min(initial=1, where=step_peaks > 0)))
    max_gain_bits = _GAIN_BITS + extra_bits + min(int(spread_bits), _MAX_SPREAD_BITS)
    gain_bits = count_fraction_bits(ratios, max_gain_bits)
    max_offset_bits = _MAX_OFFSET_BITS + extra_bits
    error = max(np.abs(offsets).max(), 1) * MULTIPLIER_ERROR / 2**extra_bits
    offset_bits = count_fraction_bits(offsets, max_offset_bits, error)
    return max(
        max_gain_bits if gain_bits is None else gain_bits,
        max_offset_bits if offset_bits is None else offset_bits,
    )


def _to_integers(values: Array) -> Array:
    """Round `values`, and keep one channel if all are equal."""
    integers = np.rint(np.clip(values, -(2.0**62), 2.0**62)).astype(np.int64)
    return integers[:1] if (integers == integers[:1]).all() else integers
