"""Feeds engines with whole windows, and replicates them for a patch of output pixels."""

from collections.abc import Callable
from dataclasses import replace

from hapqc.backends.components.parallel_join import join_streams
from hapqc.backends.components.sliding_window import emit_sliding_window, is_sliding_window_preferred
from hapqc.backends.components.stream_adapters import emit_downsizer, emit_fork, repack_stream
from hapqc.backends.components.window_buffer import emit_window_buffer
from hapqc.backends.engines.workload import ConvWorkload, EngineMapping
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import concatenate_signals, encode_constant, slice_signal
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import ZERO, Window


def emit_whole_windows(
    builder: Builder, layer: ConvWorkload, stream: Stream, repeat_count: int = 1
) -> Stream:
    """Return the windows of `layer` on `stream`: those of one output patch per word, `repeat_count` times."""
    stream = repack_stream(builder, stream.resize_elements(layer.input_range | ZERO), stream.channel_count)
    window = layer.op.window
    if window == Window((1, 1)) and layer.input_type.pixels == 1:
        # In a feedback loop, the buffer must not wait for the pixel's later steps.
        windows = emit_window_buffer(
            builder, replace(stream, is_time_innermost=False), window, layer.output_patch, repeat_count
        )
        return replace(windows, is_time_innermost=stream.is_time_innermost)
    if layer.replica_count == repeat_count == 1 and is_sliding_window_preferred(stream, window):
        return emit_sliding_window(builder, stream, window)
    return emit_window_buffer(builder, stream, window, layer.output_patch, repeat_count)


def emit_from_whole_windows(
    builder: Builder, mapping: EngineMapping, stream: Stream, emit_replica: Callable[[Stream], Stream]
) -> Stream:
    """Add a window buffer for `stream`, call `emit_replica` on each window of a word, and join the sums."""
    layer = mapping.workload.unflattened
    groups, replica_count = (
        emit_whole_windows(builder, layer, stream, mapping.window_repeat_count),
        layer.replica_count,
    )
    window_width = groups.width // replica_count
    lane_count, elements = (
        mapping.input_beat_count * mapping.input_lane_count,
        mapping.workload.window_elements,
    )
    sums = []
    for index, copy in enumerate(emit_fork(builder, groups, replica_count)):
        window = replace(copy, data=slice_signal(copy.data, index * window_width, window_width))
        parts = (
            [window.data] if isinstance(elements, slice) else list(map(window.get_lane, elements.tolist()))
        )
        padding_width = (lane_count - mapping.workload.original.input_count) * groups.element_width
        data = concatenate_signals([*parts, encode_constant(0, padding_width)])
        sums.append(
            emit_replica(
                emit_downsizer(
                    builder, replace(copy, data=data, lane_count=lane_count), mapping.input_beat_count
                )
            )
        )
    shape = (layer.output_count, *layer.output_size)
    return replace(join_streams(builder, sums), shape=shape, patch=layer.output_patch)
