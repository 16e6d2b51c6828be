"""The emitter of RoundingShift."""

from dataclasses import replace

from hapqc.backends.components.rescale import materialise_bias
from hapqc.backends.estimation.features import Features, ParameterValues
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Parameter, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.registry import register_emitter
from hapqc.ir import Interval
from hapqc.ir.ops.quantise import RoundingShift


def _count_features(parameters: ParameterValues) -> Features:
    lane_count, shift = parameters["LANE_COUNT"], parameters["SHIFT"]
    output_width = parameters["INPUT_WIDTH"] - shift
    return {
        "handshake": 2,
        "wiring": lane_count * (shift + 1),
        "carry_control": lane_count * output_width,
        "ff_data": lane_count * output_width,
    }


_MODULE = register_module(RtlModule(name="hapqc_rounding_shift", latency=1, area_features=_count_features))


@register_emitter(RoundingShift)
def emit_rounding_shift(builder: Builder, op: RoundingShift, inputs: list[Stream]) -> Stream:
    stream = materialise_bias(builder, inputs[0])
    interval = op.compute_range(stream.interval)
    output_width = max(interval.signed_bits, 2)
    stream = stream.resize_elements(Interval.from_bits(output_width + op.shift))
    width, (if_clear, if_set) = stream.element_width, op.increments
    parameters: dict[str, Parameter] = {
        "LANE_COUNT": stream.lane_count,
        "INPUT_WIDTH": width,
        "SHIFT": op.shift,
        "SELECTOR": op.shift if op.rounding == "half_even" else width - 1,
        "INCREMENT_IF_CLEAR": pack_constants([if_clear], width),
        "INCREMENT_IF_SET": pack_constants([if_set], width),
    }
    template = replace(stream, element_width=output_width, interval=Interval.from_bits(output_width))
    output = builder.add_stream_instance(
        _MODULE.short_name, parameters, stream.get_consumer_ports("in"), template
    )
    return output.resize_elements(interval)
