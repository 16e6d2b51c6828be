"""The emitter of DelayLine."""

from dataclasses import replace

from hapqc.backends.components.rescale import materialise_bias
from hapqc.backends.components.stream_adapters import create_fifo_memory
from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    count_counter_features,
    count_fifo_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Parameter, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops.registry import register_emitter
from hapqc.ir import ZERO
from hapqc.ir.ops.temporal import DelayLine

_DELAY_WIDTH = 16  # of each entry of DELAYS


def _count_features(parameters: ParameterValues) -> Features:
    width = parameters["LANE_COUNT"] * parameters["ELEMENT_WIDTH"]
    history_width = width * parameters["MAX_DELAY"]
    return sum_features(
        {"handshake": 6, "wiring": history_width, "ff_data": width * parameters["TAP_COUNT"]},
        count_counter_features(parameters["WORD_COUNT"], parameters["STEP_COUNT"]),
        count_fifo_features(history_width, parameters["WORD_COUNT"]),
    )


_MODULE = register_module(RtlModule(name="hapqc_delay_line", latency=1, area_features=_count_features))


@register_emitter(DelayLine)
def emit_delay_line(builder: Builder, op: DelayLine, inputs: list[Stream]) -> Stream:
    """Keep the recent steps of each input word in one memory word, and output all taps at once."""
    stream = materialise_bias(builder, inputs[0])
    stream = stream.resize_elements(stream.interval | ZERO)
    tap_count, max_delay = len(op.delays), max(op.delays)
    parameters: dict[str, Parameter] = {
        "LANE_COUNT": stream.lane_count,
        "ELEMENT_WIDTH": stream.element_width,
        "WORD_COUNT": stream.step_stride,
        "STEP_COUNT": stream.step_count,
        "IS_STATEFUL": pack_constants([builder.graph.stateful], 1),
        "TAP_COUNT": tap_count,
        "DELAYS": pack_constants(op.delays, _DELAY_WIDTH),
        "MAX_DELAY": max_delay,
    }
    shape = (stream.shape[0] * tap_count, *stream.shape[1:])
    return builder.add_stream_instance(
        _MODULE.short_name,
        parameters,
        stream.get_consumer_ports("in"),
        replace(stream, shape=shape, lane_count=stream.lane_count * tap_count),
        memory=create_fifo_memory(stream.width * max_delay, stream.step_stride),
    )
