"""Reorders a stream by transposing consecutive matrices of vectors."""

from dataclasses import replace

import numpy as np

from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    count_counter_features,
    count_terminal_counter_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Memory
from hapqc.backends.netlist.stream import Stream
from hapqc.support.integers import count_index_bits


def _count_features(parameters: ParameterValues) -> Features:
    sizes = [parameters[name] for name in ("ROW_COUNT", "COLUMN_COUNT", "BEAT_COUNT")]
    word_count = sizes[0] * sizes[1] * sizes[2]
    offset_width = count_index_bits(word_count)
    features = {
        "wiring": 18,
        "carry_control": offset_width / 2,
        "ff_data": parameters["WIDTH"] + offset_width + 6,
    }
    return sum_features(features, count_counter_features(word_count), count_terminal_counter_features(*sizes))


_MODULE = register_module(RtlModule(name="hapqc_transpose", latency=3, area_features=_count_features))


def emit_transpose(builder: Builder, stream: Stream, row_count: int, column_count: int) -> Stream:
    """Return `stream` with each run of `row_count` x `column_count` vectors in column-major order."""
    vector_count = row_count * column_count
    timing = stream.timing and stream.timing.apply_dependencies(
        (np.arange(stream.vector_count) // vector_count + 1) * vector_count - 1
    )
    parameters = {
        "WIDTH": stream.width,
        "ROW_COUNT": row_count,
        "COLUMN_COUNT": column_count,
        "BEAT_COUNT": stream.beat_count,
    }
    return builder.add_stream_instance(
        _MODULE.short_name,
        parameters,
        stream.get_consumer_ports("in"),
        replace(stream, timing=timing),
        worst_cycles=2 * stream.word_count,
        slack=vector_count / stream.vector_count,
        memory=Memory(stream.width, 2 * vector_count * stream.beat_count),
    )


def convert_time_order(builder: Builder, stream: Stream, is_time_innermost: bool) -> Stream:
    """Return `stream` in the order `is_time_innermost`. On a timed feature map, that buffers two samples."""
    if stream.is_time_innermost == is_time_innermost:
        return stream
    sizes = (stream.pixel_count, stream.step_count)
    if min(sizes) > 1:
        stream = emit_transpose(builder, stream, *(sizes if stream.is_time_innermost else sizes[::-1]))
    return replace(stream, is_time_innermost=is_time_innermost)
