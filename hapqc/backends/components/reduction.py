"""Element-wise reduction of consecutive word sequences."""

from dataclasses import replace

from hapqc.backends.components.stream_adapters import create_fifo_memory
from hapqc.backends.modules.definition import get_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Parameter, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.support.integers import ceil_div


def emit_reduction(
    builder: Builder, stream: Stream, operation: str, word_count: int, iteration_count: int, template: Stream
) -> Stream:
    """Reduce every `iteration_count` sequences of `word_count` words of `stream` to one.

    `operation` is "sum", "max" or "last". `template` has the layout and the interval of the result.
    """
    stream = stream.resize_elements(template.interval)
    template = replace(
        template, data=stream.data, element_width=stream.element_width, valid=stream.valid, ready=stream.ready
    )
    if iteration_count == 1:
        return template
    parameters: dict[str, Parameter] = {
        "LANE_COUNT": stream.lane_count,
        "ELEMENT_WIDTH": stream.element_width,
        "IS_SIGNED": pack_constants([stream.interval.signed], 1),
        "WORD_COUNT": word_count,
        "ITERATION_COUNT": iteration_count,
        "OPERATION": operation,
    }
    # The first output word follows the first word of the last sequence.
    waited_word_count = ceil_div(stream.word_count, template.vector_count) - template.beat_count + 1
    return builder.add_stream_instance(
        "reduce",
        parameters,
        stream.get_consumer_ports("in"),
        template,
        latency=get_module("hapqc_reduce").compute_latency(parameters) + waited_word_count,
        cycles=stream.word_count,
        is_reduction=True,
        memory=None if operation == "last" else create_fifo_memory(stream.width, word_count),
    )
