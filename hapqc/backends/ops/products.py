"""The emitter for Multiply."""

from hapqc import ir
from hapqc.backends.components.multiplier import multiply_streams, prepare_factors
from hapqc.backends.components.stream_adapters import align_lanes, repack_stream
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.registry import register_emitter
from hapqc.ir.schedule import SINGLE_PIXEL


@register_emitter(ir.Multiply)
def emit_multiply(builder: Builder, op: ir.Multiply, inputs: list[Stream]) -> Stream:
    factors = prepare_factors(builder, op, inputs)
    lane_count = builder.select_lane_count(inputs[0].channel_count, inputs[0].vector_count)
    # A lane with adders costs more than repacking; a gate does not.
    has_spare_lanes = all(x.element_width > 1 and x.lane_count > lane_count for x in factors)
    if has_spare_lanes and inputs[0].patch == SINGLE_PIXEL:
        factors = [repack_stream(builder, stream, lane_count) for stream in factors]
    return multiply_streams(builder, *align_lanes(builder, factors))
