"""The emitter for Pool: a line buffer and a reduction over the taps."""

from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.backends.components.line_buffer import emit_sliding_window
from hapqc.backends.components.reduction import emit_reduction
from hapqc.backends.components.rescale import materialise_bias
from hapqc.backends.components.stream_adapters import ensure_min_lanes
from hapqc.backends.components.tap_reduction import needs_whole_windows, reduce_whole_windows
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.registry import register_emitter
from hapqc.ir.schedule import SINGLE_PIXEL


@register_emitter(ir.Pool)
def emit_pool(builder: Builder, op: ir.Pool, inputs: list[Stream]) -> Stream:
    stream = materialise_bias(builder, inputs[0])
    fill = builder.graph.types[op.inputs[0]].range.lo if op.kind == "max" and any(op.pads) else 0
    fill = stream.interval.lo if builder.is_reloadable and fill else fill
    stream = stream.resize_elements(stream.interval | ir.Interval(fill, fill))
    patch = builder.schedule.get_patch(op.name)
    is_patched = patch != SINGLE_PIXEL or stream.patch != SINGLE_PIXEL
    if (
        not is_patched
        and op.window.taps == stream.pixel_count
        and op.window == ir.Window(op.kernel, op.stride)
    ):
        return reduce_pixels(builder, stream, op.kind)
    for window in [op.window] if is_patched else _separate_window(op.window):
        if needs_whole_windows(builder, stream, window, patch):
            stream = reduce_whole_windows(builder, stream, window, patch, op.kind == "max", fill)
            continue
        stream = widen_for_window(builder, stream, window)
        windows = emit_sliding_window(builder, stream, window, fill=fill)
        interval = stream.interval * ir.Interval(0, window.taps) if op.kind == "sum" else stream.interval
        stream = reduce_taps(builder, windows, stream, op.kind, interval)
    return stream


def _separate_window(window: ir.Window) -> list[ir.Window]:
    """Split `window` into a horizontal and a vertical window, if that reads far fewer words."""
    (row_count, column_count), (row_stride, column_stride) = window.kernel, window.stride
    if window.taps <= 1.5 * (column_count * row_stride + row_count):
        return [window]
    top, left, bottom, right = window.pads
    return [
        ir.Window((1, column_count), (1, column_stride), (0, left, 0, right), (1, window.dilation[1])),
        ir.Window((row_count, 1), (row_stride, 1), (top, 0, bottom, 0), (window.dilation[0], 1)),
    ]


def widen_for_window(builder: Builder, stream: Stream, window: ir.Window) -> Stream:
    """Give `stream` enough lanes to read every tap of `window` within the schedule's interval."""
    row_count, column_count = window.compute_output_size(*stream.shape[1:])
    vector_count = row_count * column_count * stream.step_count * window.taps
    return ensure_min_lanes(builder, stream, builder.select_lane_count(stream.channel_count, vector_count))


def reduce_taps(
    builder: Builder, windows: Stream, source: Stream, operation: str, interval: ir.Interval
) -> Stream:
    """Reduce the taps of `windows` by `operation`, to the channels of `source` with values in `interval`."""
    shape = (source.channel_count, *windows.shape[1:])
    template = replace(windows, shape=shape, beat_count=source.beat_count, interval=interval)
    return emit_reduction(
        builder, windows, operation, source.beat_count, windows.beat_count // source.beat_count, template
    )


def reduce_pixels(builder: Builder, stream: Stream, operation: str) -> Stream:
    """Reduce the map of each step of `stream` to one pixel by `operation`, "sum" or "max"."""
    pixel_count, inner_step_count = stream.pixel_count, stream.inner_step_count
    last_vectors = np.arange(stream.vector_count).reshape(-1, pixel_count, inner_step_count)[:, -1].ravel()
    template = replace(
        stream,
        shape=(stream.channel_count, 1, 1),
        interval=stream.interval * ir.Interval(0, pixel_count) if operation == "sum" else stream.interval,
        timing=stream.timing and stream.timing.apply_dependencies(last_vectors),
    )
    return emit_reduction(
        builder, stream, operation, inner_step_count * stream.beat_count, pixel_count, template
    )
