"""Pooling and depthwise sums that read whole windows, for rates above one tap per cycle."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from hapqc.backends.components.stream_adapters import emit_downsizer, repack_stream
from hapqc.backends.components.window_buffer import MAX_WORD_BITS, emit_window_buffer
from hapqc.backends.estimation.features import Features, ParameterValues
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Parameter, concatenate_signals, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Array, Interval, Window
from hapqc.ir.schedule import SINGLE_PIXEL
from hapqc.ir.types import Pair
from hapqc.support.integers import list_divisors


def _count_features(parameters: ParameterValues) -> Features:
    node_count = parameters["LANE_COUNT"] * (parameters["TAP_COUNT"] - 1)
    width = parameters["ELEMENT_WIDTH"]
    if not parameters["IS_MAXIMUM"] and not parameters["IS_SIGNED"]:  # the sums grow by one bit per level
        width = max(width - math.log2(parameters["TAP_COUNT"]) + 1, 1)
    luts_per_bit = 1.7 if parameters["IS_MAXIMUM"] and width > 3 else 1
    return {
        "tap_reducer": node_count * width * luts_per_bit,
        "handshake": 2,
        "ff_data": node_count * (width + 1),
    }


_MODULE = register_module(
    RtlModule(
        name="hapqc_tap_reducer",
        latency=lambda parameters: (parameters["TAP_COUNT"] - 1).bit_length(),
        area_features=_count_features,
    )
)


def needs_whole_windows(builder: Builder, stream: Stream, window: Window, output_patch: Pair) -> bool:
    """Return whether a line buffer with one tap per cycle cannot serve `window` on `stream`."""
    tap_cycles = math.prod(window.compute_output_size(*stream.shape[1:])) * stream.step_count * window.taps
    is_patched = stream.patch != SINGLE_PIXEL or output_patch != SINGLE_PIXEL
    window_bits = window.taps * stream.shape[0] * stream.element_width
    return is_patched or (
        tap_cycles > builder.schedule.cycles and window.taps > 1 and window_bits <= MAX_WORD_BITS
    )


def reduce_whole_windows(
    builder: Builder,
    stream: Stream,
    window: Window,
    output_patch: Pair,
    is_maximum: bool = False,
    fill: int = 0,
    scale_taps: Callable[[Stream, Array, Array], Stream] | None = None,
) -> Stream:
    """Return the sum or maximum of each channel over each `window` of `stream`, which is padded with `fill`.

    `scale_taps` multiplies the stream of taps first. It also receives the tap and channel of every slot.
    """
    channel_count, tap_count, pixel_count = stream.shape[0], window.taps, math.prod(output_patch)
    stream = repack_stream(builder, stream, stream.channel_count)
    windows = emit_window_buffer(builder, stream, window, output_patch, fill=fill)
    min_lane_count = (
        builder.select_lane_count(channel_count, windows.vector_count) if pixel_count == 1 else channel_count
    )
    beat_count = channel_count // next(
        size for size in list_divisors(channel_count) if size >= min_lane_count
    )
    # From [pixel, tap, beat, lane] to [beat, tap, pixel, lane].
    slots = (
        np.arange(windows.lane_count).reshape(pixel_count, tap_count, beat_count, -1).swapaxes(0, 2).ravel()
    )
    taps = emit_downsizer(
        builder, replace(windows, data=concatenate_signals(map(windows.get_lane, slots.tolist()))), beat_count
    )
    if scale_taps:
        taps = scale_taps(taps, slots // channel_count % tap_count, slots % channel_count)
    shape = (channel_count, *window.compute_output_size(*stream.shape[1:]))
    return emit_tap_reducer(builder, replace(taps, shape=shape, patch=output_patch), tap_count, is_maximum)


def emit_tap_reducer(builder: Builder, taps: Stream, tap_count: int, is_maximum: bool = False) -> Stream:
    """Return the sum or maximum of the `tap_count` equal parts of each word of `taps`, lane by lane."""
    taps = taps if is_maximum else taps.resize_elements(taps.interval * Interval(0, tap_count))
    template = replace(taps, lane_count=taps.lane_count // tap_count)
    if tap_count == 1:
        return template
    parameters: dict[str, Parameter] = {
        "TAP_COUNT": tap_count,
        "LANE_COUNT": template.lane_count,
        "ELEMENT_WIDTH": taps.element_width,
        "IS_SIGNED": pack_constants([taps.interval.signed], 1),
        "IS_MAXIMUM": pack_constants([is_maximum], 1),
    }
    return builder.add_stream_instance(
        _MODULE.short_name, parameters, taps.get_consumer_ports("in"), template
    )
