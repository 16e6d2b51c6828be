"""Emitters for the ops that only rearrange elements."""

import operator
from dataclasses import replace
from functools import reduce

import numpy as np

from hapqc import ir
from hapqc.backends.components.broadcast import broadcast_pixel
from hapqc.backends.components.line_buffer import emit_replay, emit_sliding_window
from hapqc.backends.components.parallel_join import concatenate_vectors
from hapqc.backends.components.rescale import materialise_bias
from hapqc.backends.components.stream_adapters import emit_fifo, ensure_min_lanes, repack_stream, select_slots
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.registry import register_emitter
from hapqc.ir.schedule import SINGLE_PIXEL


@register_emitter(ir.Concat)
def emit_concat(builder: Builder, op: ir.Concat, inputs: list[Stream]) -> Stream:
    inputs = [materialise_bias(builder, stream) for stream in inputs]
    interval = reduce(operator.or_, (stream.interval for stream in inputs))
    if inputs[0].patch != SINGLE_PIXEL or len(inputs) * inputs[0].vector_count > builder.schedule.cycles:
        return concatenate_vectors(builder, inputs, interval)
    channel_counts = [stream.channel_count for stream in inputs]
    min_lane_count = builder.select_lane_count(sum(channel_counts), inputs[0].vector_count)
    # An input's own lane count needs no repacking, and a common divisor of the channels leaves no padding.
    candidates = sorted({stream.lane_count for stream in inputs if stream.lane_count >= min_lane_count})
    candidates += range(min_lane_count, 2 * min_lane_count)
    divisors = (n for n in candidates if all(count % n == 0 for count in channel_counts))
    lane_count = next(divisors, min(2 * min_lane_count, max(channel_counts)))
    # The inputs are read alternately, so each fills a FIFO while another is read.
    buffered = [
        emit_fifo(builder, repack_stream(builder, stream, lane_count), vector_count=2).resize_elements(
            interval
        )
        for stream in inputs
    ]
    output = buffered[0]
    for stream in buffered[1:]:
        shape = (output.slot_count + stream.channel_count, *stream.shape[1:])
        template = replace(output, shape=shape, beat_count=output.beat_count + stream.beat_count)
        parameters = {
            "WIDTH": stream.width,
            "A_BEAT_COUNT": output.beat_count,
            "B_BEAT_COUNT": stream.beat_count,
        }
        output = builder.add_stream_instance(
            "concat", parameters, output.get_consumer_ports("a") | stream.get_consumer_ports("b"), template
        )
    if output.channel_count == sum(channel_counts):
        return output
    offsets = np.cumsum([0] + [stream.slot_count for stream in buffered])
    slots = np.concatenate([offsets[index] + np.arange(count) for index, count in enumerate(channel_counts)])
    return select_slots(builder, output, slots, min_lane_count)


@register_emitter(ir.Select)
def emit_select(builder: Builder, op: ir.Select, inputs: list[Stream]) -> Stream:
    lane_count = builder.select_lane_count(len(op.channels), inputs[0].vector_count)
    return select_slots(builder, inputs[0], op.channels, lane_count)


@register_emitter(ir.Flatten)
def emit_flatten(builder: Builder, op: ir.Flatten, inputs: list[Stream]) -> Stream:
    stream = inputs[0]
    if stream.pixel_count == 1:
        return stream
    return _stack_windows(builder, stream, ir.Window(stream.shape[1:]), is_channel_major=True)


@register_emitter(ir.SpaceToDepth)
def emit_space_to_depth(builder: Builder, op: ir.SpaceToDepth, inputs: list[Stream]) -> Stream:
    block = (op.block, op.block)
    return _stack_windows(builder, inputs[0], ir.Window(block, stride=block), is_channel_major=False)


def _stack_windows(builder: Builder, stream: Stream, window: ir.Window, is_channel_major: bool) -> Stream:
    """Turn the pixels of each `window` of `stream` into the channels of one pixel."""
    stream = materialise_bias(builder, stream)
    windows = emit_sliding_window(builder, stream, window)
    slots = np.arange(window.taps)[:, None] * stream.slot_count + np.arange(stream.channel_count)
    order = (slots.T if is_channel_major else slots).ravel()
    if np.array_equal(order, np.arange(windows.slot_count)):
        return windows
    return select_slots(builder, windows, order, builder.select_lane_count(len(order), windows.vector_count))


@register_emitter(ir.Upsample)
def emit_upsample(builder: Builder, op: ir.Upsample, inputs: list[Stream]) -> Stream:
    row_factor, column_factor = op.factor
    is_zero_filled = op.fill == "zeros"
    stream = materialise_bias(builder, inputs[0])
    channel_count, row_count, column_count = stream.shape
    lane_count = builder.select_lane_count(channel_count, stream.vector_count * row_factor * column_factor)
    stream = ensure_min_lanes(builder, stream, lane_count)
    if is_zero_filled:
        stream = stream.resize_elements(stream.interval | ir.ZERO)
    step_count, output_column_count = stream.inner_step_count, column_count * column_factor
    if stream.pixel_count == 1:  # a broadcast, which needs no buffer for a row
        return broadcast_pixel(builder, stream, op.factor, is_zero_filled)
    template = replace(stream, shape=(channel_count, row_count, output_column_count))
    rows = emit_replay(builder, stream, step_count, column_factor, template, is_zero_filled)
    template = replace(rows, shape=(channel_count, row_count * row_factor, output_column_count))
    return emit_replay(builder, rows, step_count * output_column_count, row_factor, template, is_zero_filled)
