"""The emitter of Conv: an engine, or per-lane products for a depthwise convolution."""

from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.backends.components.line_buffer import emit_sliding_window
from hapqc.backends.components.rescale import materialise_bias, rescale_stream
from hapqc.backends.components.tap_reduction import needs_whole_windows, reduce_whole_windows
from hapqc.backends.engines.workload import ConvWorkload, is_depthwise, pad_axis
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.layout import emit_upsample
from hapqc.backends.ops.pool import reduce_taps, widen_for_window
from hapqc.backends.ops.registry import register_emitter
from hapqc.ir.schedule import SINGLE_PIXEL


@register_emitter(ir.Conv)
def emit_conv(builder: Builder, op: ir.Conv, inputs: list[Stream]) -> Stream:
    stream = materialise_bias(builder, inputs[0])
    if is_depthwise(op):
        return _emit_depthwise(builder, op, stream)
    assert op.tiling is not None
    graph, phases = builder.graph, op.tiling.phases
    workload = ConvWorkload(op, graph.types[op.inputs[0]], graph.steps, builder.schedule.patches)
    if phases != SINGLE_PIXEL:
        stream = emit_upsample(builder, ir.Upsample(op.name, op.inputs, phases), [stream])
    mapping = workload.map_to_engine(op.tiling)
    return mapping.engine.emit(builder, mapping, stream)


def _emit_depthwise(builder: Builder, op: ir.Conv, stream: Stream) -> Stream:
    """Multiply each lane's taps by their weights and sum them. Channels are independent."""
    stream, patch = stream.resize_elements(stream.interval | ir.ZERO), builder.schedule.get_patch(op.name)
    weights, bias = op.weight.reshape(len(op.weight), -1).T.astype(np.int64), op.bias.astype(np.int64)
    weight_range = ir.Interval.from_bits(op.weight_bits or 1) if builder.is_reloadable else None

    def multiply_slots(windows: Stream, factors: ir.Array) -> Stream:
        windows = replace(windows, shape=(windows.slot_count, *windows.shape[1:]))
        return rescale_stream(
            builder, windows, factors.reshape(-1, 1, 1), multiplier_range=weight_range, role="weights"
        )

    if needs_whole_windows(builder, stream, op.window, patch):
        sums = reduce_whole_windows(
            builder,
            stream,
            op.window,
            patch,
            scale_taps=lambda taps, *slots: multiply_slots(taps, weights[slots]),
        )
        return replace(sums, bias=bias)
    stream = widen_for_window(builder, stream, op.window)
    products = multiply_slots(
        emit_sliding_window(builder, stream, op.window), pad_axis(weights, 1, stream.slot_count)
    )
    interval = products.interval * ir.Interval(0, op.window.taps)
    return replace(reduce_taps(builder, products, stream, "sum", interval), bias=bias)
