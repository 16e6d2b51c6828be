"""Lowers Quantise to the integers that the model prescribes."""

import math
from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.ir import Array
from hapqc.ir.ops.quantise import Quantise, RoundingShift
from hapqc.quantisation.emitter import Emitter, QuantisedValue
from hapqc.quantisation.lowering.state import Lowering, lower_op
from hapqc.quantisation.parameters import count_fraction_bits, to_integer_parameter

_RATIO_TOLERANCE = 2.0**-22  # relative; the model's own float32 arithmetic is no more precise
_MAX_PRODUCT_BITS = 59
_MAX_TIE_MULTIPLIER = 1 << 12  # with a longer multiplier, float32 rounding decides the model's ties
_MAX_ZERO_POINT_BITS = 10  # fraction bits of a zero point that is not an integer


@lower_op.register
def _lower_quantise(op: Quantise, lowering: Lowering) -> QuantisedValue:
    emitter, x = lowering.emitter, lowering.get_value(op.inputs[0])
    scale, low, high, zero_point = (parameter.astype(np.float64) for parameter in op.parameters)
    rescale = _build_rounding(emitter, op, x)

    def append_stage(offset: Array, limits: ir.Interval | None) -> ir.Rescale:
        """Return `rescale` with `offset` added to its result, which is then clipped to `limits`."""
        stage = replace(rescale, bias=rescale.bias + (to_integer_parameter(offset) << rescale.shift))
        reachable = stage.infer_type([emitter.types[stage.inputs[0]]], emitter.steps).range
        if limits is None or limits.is_superset(reachable):
            return stage
        lo, hi = (min(max(bound, limits.lo), limits.hi) for bound in (reachable.lo, reachable.hi))
        return replace(stage, limits=ir.Interval(lo, hi))

    def start_stage(previous: ir.Rescale) -> ir.Rescale:
        return _build_identity(
            op, emitter.emit_op(replace(previous, name=emitter.create_name(op.name, "clip")))
        )

    lowest, highest = low - zero_point, high - zero_point
    if not (np.ptp(lowest) or np.ptp(highest) or (zero_point % 1).any()):
        return QuantisedValue(
            emitter.emit_op(append_stage(-zero_point, ir.Interval.from_values(lowest, highest)))
        )
    # A Rescale has one pair of limits, so each channel's limit is moved to zero first.
    max_span, origin = int((high - low).max()), lowest
    rescale = start_stage(append_stage(-low, ir.Interval(0, max_span)))
    if np.ptp(high - low):
        rescale, origin = start_stage(append_stage(low - high, ir.Interval(-max_span, 0))), highest
    fraction_bits = count_fraction_bits(origin, _MAX_ZERO_POINT_BITS)
    factor = 2.0 ** (_MAX_ZERO_POINT_BITS if fraction_bits is None else fraction_bits)
    rescale = replace(rescale, multiplier=to_integer_parameter(factor), scale=scale.ravel() / factor)
    return QuantisedValue(emitter.emit_op(append_stage(origin * factor, None)))


def _build_identity(op: Quantise, source: str) -> ir.Rescale:
    """Return a Rescale, named as `op`, that gives the integers of `source` the scale of `op`."""
    one, zero = to_integer_parameter(1), to_integer_parameter(0)
    return ir.Rescale(op.name, (source,), one, zero, scale=op.scale.astype(np.float64).ravel())


def _build_rounding(emitter: Emitter, op: Quantise, x: QuantisedValue) -> ir.Rescale:
    """Return a Rescale whose result is round(x / scale + zero_point). The ops before it are emitted."""
    unit, x_range = emitter.get_scale(x), emitter.types[x.name].range
    ratio, units = unit / op.scale, x.offset / unit
    max_shift = _MAX_PRODUCT_BITS - math.ceil(
        math.log2(max(((x_range.magnitude + np.abs(units)) * ratio + np.abs(op.zero_point)).max(), 1))
    )
    exact_shift = count_fraction_bits(ratio, max_shift, min_error=_RATIO_TOLERANCE)
    shift = max(max_shift, 0) if exact_shift is None else exact_shift
    multiplier = to_integer_parameter(ratio * 2.0**shift)
    # The bias of a quantised layer is a whole number of units, up to float32 rounding.
    units = np.where(
        np.abs(units - np.rint(units)) <= _RATIO_TOLERANCE * np.abs(units), np.rint(units), units
    )
    bias = units * multiplier + op.zero_point.astype(np.float64) * 2.0**shift
    identity = _build_identity(op, x.name)
    odd_factors = multiplier // np.maximum(multiplier & -multiplier, 1)
    has_ties = ((odd_factors <= _MAX_TIE_MULTIPLIER) & (bias * 2 % 1 == 0)).any()
    is_exact = not shift and not (bias % 1).any()
    if op.rounding == "floor" or is_exact:
        rounded_bias = np.floor(bias)
    elif op.rounding == "ceil":
        rounded_bias = np.ceil(bias) + 2.0**shift - 1
    elif op.rounding.startswith("half") and not has_ties:
        rounded_bias = np.floor(bias + 2.0**shift / 2)
    else:
        # Two more bits hold the half, and whether any lower bit of the bias is set.
        sticky_bias = to_integer_parameter(np.floor(2 * bias) + np.ceil(2 * bias))
        product, rounded = (emitter.create_name(op.name, role) for role in ("product", "rounded"))
        emitter.emit_op(
            ir.Rescale(
                product, (x.name,), multiplier << 2, sticky_bias, scale=op.scale.ravel() / 2.0 ** (shift + 2)
            )
        )
        emitter.emit_op(RoundingShift(rounded, (product,), shift + 2, op.rounding, identity.scale))
        return _build_identity(op, rounded)
    return replace(identity, multiplier=multiplier, bias=to_integer_parameter(rounded_bias), shift=shift)
