"""The emitter of TimeAffine: constant multipliers whose digits are looked up by step."""

from dataclasses import replace

import numpy as np

from hapqc.backends.components.line_buffer import emit_replay
from hapqc.backends.components.reduction import emit_reduction
from hapqc.backends.components.rescale import ONE_PARAMETER, ZERO_PARAMETER, rescale_stream
from hapqc.backends.components.stream_adapters import ensure_min_lanes
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.registry import register_emitter
from hapqc.ir import Array, to_parameter
from hapqc.ir.ops.temporal import TimeAffine


@register_emitter(TimeAffine)
def emit_time_affine(builder: Builder, op: TimeAffine, inputs: list[Stream]) -> Stream:
    stream, gain, offset = inputs[0], op.gain, op.offset
    if stream.bias is not None:
        offset = offset + gain.sum(axis=2, keepdims=True) * to_parameter(stream.bias, np.int64)
        stream = replace(stream, bias=None)
    if op.is_matrix:
        stream, gain = _emit_matrix_product(builder, op, stream), ONE_PARAMETER
    stream = _rescale_by_step(builder, stream, gain, offset)
    return stream if builder.is_reloadable else stream.resize_elements(builder.graph.types[op.name].range)


def _emit_matrix_product(builder: Builder, op: TimeAffine, stream: Stream) -> Stream:
    """Replay all steps of `stream` once per row of the gain of `op`, and sum their products with that row."""
    step_count, pixel_count = stream.step_count, stream.pixel_count
    lane_count = builder.select_lane_count(stream.channel_count, stream.vector_count * step_count)
    stream = ensure_min_lanes(builder, stream, lane_count)
    vectors_per_step = 1 if stream.is_time_innermost else pixel_count
    replayed = emit_replay(
        builder, stream, step_count * vectors_per_step, step_count, replace(stream, step_count=step_count**2)
    )
    products = _rescale_by_step(builder, replayed, op.gain.reshape(1, -1, 1), ZERO_PARAMETER)
    last_vectors = np.arange(products.vector_count).reshape(-1, step_count, vectors_per_step)[:, -1].ravel()
    template = replace(
        products,
        step_count=step_count,
        interval=op.compute_sum_range(stream.interval),
        timing=products.timing and products.timing.apply_dependencies(last_vectors),
    )
    return emit_reduction(builder, products, "sum", products.step_stride, step_count, template)


def _rescale_by_step(builder: Builder, stream: Stream, gain: Array, offset: Array) -> Stream:
    """Compute `stream * gain + offset` for parameters of [channel, step, 1].

    A parameter lookup has one entry per pixel and repeats it for all steps, so the two swap their roles here.
    """
    repeat_count = 1 if stream.is_time_innermost else stream.pixel_count
    swapped = replace(
        stream,
        shape=(stream.channel_count, stream.step_count, 1),
        step_count=repeat_count,
        is_time_innermost=True,
    )
    if len(gain) == len(offset) == 1:  # the beats of a vector share one entry
        shape = (stream.lane_count, stream.step_count, 1)
        swapped = replace(swapped, shape=shape, beat_count=1, step_count=repeat_count * stream.beat_count)
    first_index = len(builder.instances)
    result = rescale_stream(builder, swapped, gain, offset)
    for instance in builder.instances[first_index:]:
        if instance.cycles:
            instance.cycles = instance.worst_cycles = stream.word_count
    return replace(
        result,
        shape=stream.shape,
        step_count=stream.step_count,
        beat_count=stream.beat_count,
        is_time_innermost=stream.is_time_innermost,
    )
