"""Emitters for Add, Rescale and Table."""

from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.backends.components.rescale import ZERO_PARAMETER, materialise_bias, rescale_stream
from hapqc.backends.components.stream_adapters import align_lanes
from hapqc.backends.netlist.builder import Builder, to_bit_rows
from hapqc.backends.netlist.instances import Memory
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.registry import register_emitter

_MIN_RELOADABLE_MULTIPLIER_BITS = 14


@register_emitter(ir.Add)
def emit_add(builder: Builder, op: ir.Add, inputs: list[Stream]) -> Stream:
    inputs = align_lanes(builder, inputs)
    total = inputs[0]
    for addend in inputs[1:]:
        interval = total.interval + addend.interval
        biases = [stream.bias for stream in (total, addend) if stream.bias is not None]
        left, right = total.resize_elements(interval), addend.resize_elements(interval)
        template = replace(left, bias=np.sum(biases, axis=0) if biases else None)
        parameters = {"LANE_COUNT": left.lane_count, "ELEMENT_WIDTH": left.element_width}
        total = builder.add_stream_instance(
            "add", parameters, left.get_consumer_ports("a") | right.get_consumer_ports("b"), template
        )
    return total


@register_emitter(ir.Rescale)
def emit_rescale(builder: Builder, op: ir.Rescale, inputs: list[Stream]) -> Stream:
    reload_range = None
    if builder.is_reloadable:
        reload_range = builder.widen_for_reload(
            ir.Interval.from_values(op.multiplier), _MIN_RELOADABLE_MULTIPLIER_BITS
        )
    shift = ZERO_PARAMETER + op.shift
    return rescale_stream(
        builder, inputs[0], op.multiplier, op.bias, shift, op.limits, reload_range, saturates=op.saturates
    )


@register_emitter(ir.Table)
def emit_table(builder: Builder, op: ir.Table, inputs: list[Stream]) -> Stream:
    stream = materialise_bias(builder, inputs[0]).resize_elements(builder.graph.types[op.inputs[0]].range)
    interval, depth = builder.widen_for_reload(ir.Interval.from_values(op.entries)), 1 << stream.element_width

    def build_contents() -> ir.Array:
        values = (np.arange(depth) - stream.interval.lo) % depth + stream.interval.lo
        return to_bit_rows(op.entries.take(values - op.first, mode="clip")[:, None], interval.bits)

    memories = [Memory(interval.bits, depth, "parameters", build_contents) for _ in range(stream.lane_count)]
    ports = stream.get_consumer_ports("in") | builder.add_memories(
        "memory", stream.element_width, memories, base_name="entries"
    )
    parameters = {
        "LANE_COUNT": stream.lane_count,
        "INPUT_WIDTH": stream.element_width,
        "OUTPUT_WIDTH": interval.bits,
    }
    return builder.add_stream_instance(
        "table", parameters, ports, replace(stream, element_width=interval.bits, interval=interval)
    )
