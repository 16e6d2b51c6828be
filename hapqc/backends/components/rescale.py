"""Multiplication by constants, bias and shift, built from adders alone."""

from dataclasses import replace

import numpy as np

from hapqc.backends.components.parameter_lookup import ParameterField, emit_parameter_lookup
from hapqc.backends.components.signed_digits import to_signed_digits
from hapqc.backends.modules.definition import get_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import (
    MemoryRole,
    Parameter,
    Signal,
    concatenate_signals,
    encode_constant,
    pack_constants,
    resize_signal,
    slice_signal,
)
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import ZERO, Array, Interval, to_parameter
from hapqc.support.integers import count_index_bits

ONE_PARAMETER = to_parameter(1, np.int64)
ZERO_PARAMETER = to_parameter(0, np.int64)

_MAX_SUM = 1 << 62


def rescale_stream(
    builder: Builder,
    stream: Stream,
    multiplier: Array = ONE_PARAMETER,
    bias: Array = ZERO_PARAMETER,
    shift: Array | None = None,
    limits: Interval | None = None,
    multiplier_range: Interval | None = None,
    role: MemoryRole = "parameters",
    saturates: str = "none",
) -> Stream:
    """Compute clip((value * multiplier + bias) >> shift, limits), where value includes the bias of `stream`.

    `multipliers` is the range of a multiplier that reloading may replace. A `shift` of None is fixed at 0.
    `saturates` names the `limits` that raise the saturation flag, as in `ir.Rescale`.
    """
    is_shift_reloadable = builder.is_reloadable and shift is not None
    shift = ZERO_PARAMETER if shift is None else shift
    if stream.bias is not None:
        bias = bias + to_parameter(stream.bias, np.int64) * multiplier
    product = stream.interval * (multiplier_range or Interval.from_values(multiplier))
    total = builder.widen_for_reload(
        product + builder.widen_for_reload(Interval.from_values(bias), product.signed_bits)
    )
    # No graph has a wider sum, whatever weights are loaded later.
    total = Interval(max(total.lo, -_MAX_SUM), min(total.hi, _MAX_SUM - 1))
    min_shift, max_shift = (
        (0, total.signed_bits - 1) if is_shift_reloadable else (int(shift.min()), int(shift.max()))
    )
    shift = np.minimum(shift, max_shift)  # any longer shift also leaves only the sign
    result = Interval(
        min(total.lo >> min_shift, total.lo >> max_shift), max(total.hi >> min_shift, total.hi >> max_shift)
    )
    has_clamp = limits is not None and not limits.is_superset(result)
    result = limits or result
    is_shift_static = min_shift == max_shift or (stream.beat_count == 1 and shift.shape[1:] == (1, 1))
    needs_logic = builder.is_reloadable or has_clamp or bias.any() or not is_shift_static
    if not needs_logic and _is_uniform_power_of_two(multiplier):
        left_shifts = int(multiplier.max()).bit_length() - 1 - np.resize(shift, stream.lane_count)
        return _shift_stream(stream, left_shifts.tolist(), result)

    digits = to_signed_digits(multiplier, multiplier_range)
    sign_mask = 1 << stream.element_width - 1 if stream.interval.signed else 0
    inverted_mask = sign_mask ^ ((1 << stream.element_width) - 1)
    xor_masks = [inverted_mask if is_negative else sign_mask for is_negative in digits.is_negative]
    for term, position in enumerate(digits.positions):
        # The sum is modular and at most 64 bits wide, so the correction may wrap around.
        correction = np.uint64((xor_masks[term] << position) % 2**64).view(np.int64)
        bias = bias - (digits.masks >> term & 1) * correction
    sum_width = max((total | result).signed_bits, stream.element_width)
    term_count, shift_count = len(xor_masks), max_shift - min_shift + 1
    shift_width = count_index_bits(shift_count)
    fields = {
        "digits_i": ParameterField(digits.masks, term_count, is_trainable=multiplier_range is not None),
        "bias_i": ParameterField(bias, sum_width),
        "shift_i": ParameterField(shift - min_shift, shift_width, is_trainable=is_shift_reloadable),
    }
    stream, signals, stored_names = emit_parameter_lookup(builder, stream, fields, role)
    bounds = result if has_clamp else ZERO
    parameters: dict[str, Parameter] = {
        "LANE_COUNT": stream.lane_count,
        "INPUT_WIDTH": stream.element_width,
        "TERM_COUNT": term_count,
        "POSITIONS": pack_constants(digits.positions, 8),
        "XOR_MASKS": pack_constants(xor_masks, stream.element_width),
        "SUM_WIDTH": sum_width,
        "SHIFT": min_shift,
        "SHIFT_WIDTH": shift_width,
        "HAS_CLAMP": pack_constants([has_clamp], 1),
        "MIN_VALUE": pack_constants([bounds.lo], sum_width),
        "MAX_VALUE": pack_constants([bounds.hi], sum_width),
        "SATURATING_LIMITS": pack_constants([saturates in (side, "both") for side in ("low", "high")], 1),
        "OUTPUT_WIDTH": result.bits,
    }
    # The module checks this value against its own pipeline at elaboration.
    parameters["LATENCY"] = int(get_module("hapqc_rescale").compute_latency(parameters))
    template = replace(stream, element_width=result.bits, interval=result, bias=None)
    hints = {
        "products": term_count
        if "digits_i" in stored_names
        else float(np.bitwise_count(digits.masks).mean()),
        "varying_bias": "bias_i" in stored_names,
        "shifts": shift_count if "shift_i" in stored_names else 1,
    }
    ports = stream.get_consumer_ports("in") | signals | builder.declare_saturation_port()
    return builder.add_stream_instance("rescale", parameters, ports, template, hints=hints)


def _is_uniform_power_of_two(values: Array) -> bool:
    return values.min() == values.max() > 0 and int(values.max()).bit_count() == 1


def _shift_stream(stream: Stream, left_shifts: list[int], result: Interval) -> Stream:
    """Shift each lane of `stream` by its entry of `left_shifts`, in wiring alone. Negative is rightward."""
    data: Signal = ()
    for index, left_shift in enumerate(left_shifts):
        lane = resize_signal(stream.get_lane(index), result.bits + abs(left_shift), stream.interval.signed)
        data += slice_signal(encode_constant(0, max(left_shift, 0)) + lane, max(-left_shift, 0), result.bits)
    data = concatenate_signals([data])
    return replace(stream, data=data, element_width=result.bits, interval=result, bias=None)


def materialise_bias(builder: Builder, stream: Stream) -> Stream:
    """Add the pending bias of `stream` to its elements."""
    return stream if stream.bias is None else rescale_stream(builder, stream)
