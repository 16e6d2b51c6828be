"""Modules that carry a stream without changing its values: registers, width converters, forks and FIFOs."""

import math
from dataclasses import replace

import numpy as np

from hapqc.backends.netlist.builder import CLOCKED, Builder
from hapqc.backends.netlist.instances import (
    Memory,
    MemoryRole,
    Net,
    concatenate_signals,
    encode_constant,
    slice_signal,
)
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Array
from hapqc.support.integers import ceil_div, count_index_bits, list_divisors

_MAX_UNPACKED_FIFO_BITS = 1 << 16
_MAX_RAM_WIDTH = 72  # of block RAM and UltraRAM
_LUT_RAM_DEPTH = 32


def emit_register_slice(builder: Builder, stream: Stream) -> Stream:
    """Register valid and data of `stream`."""
    return builder.add_stream_instance(
        "register_slice", {"WIDTH": stream.width}, stream.get_consumer_ports("in"), stream
    )


def emit_skid_buffer(builder: Builder, stream: Stream) -> Stream:
    """Register valid, data and ready of `stream`."""
    return builder.add_stream_instance(
        "skid_buffer", {"WIDTH": stream.width}, stream.get_consumer_ports("in"), stream
    )


def create_fifo_memory(width: int, depth: int, role: MemoryRole = "buffer") -> Memory | None:
    """Return the memory of a FIFO of `depth` words, or None for one word, which is a register.

    A shallow FIFO must be LUT RAM, since short feedback loops rely on its low latency.
    """
    styles = ("distributed",) if depth <= _LUT_RAM_DEPTH else None
    return Memory(width, depth, role, styles=styles) if depth > 1 else None


def emit_fifo(builder: Builder, stream: Stream, vector_count: int, occupancy: float = 0) -> Stream:
    """Buffer `vector_count` vectors of `stream`, of which `occupancy` are in use at a constant rate."""
    # A large FIFO is widened to the RAM primitive, which would otherwise be mostly unused.
    factor = 1
    if vector_count * stream.beat_count * stream.width > _MAX_UNPACKED_FIFO_BITS:
        factor = max(
            n for n in list_divisors(stream.beat_count) if n == 1 or n * stream.width <= _MAX_RAM_WIDTH
        )
    stream = emit_upsizer(builder, stream, factor)
    word_count = vector_count * stream.beat_count
    if word_count <= 1024:  # a power of two is free in LUT RAM, and its pointers need no wrap logic
        depth = max(1 << count_index_bits(word_count), _LUT_RAM_DEPTH)
    else:
        depth = ceil_div(word_count, 512) * 512
    buffered = builder.add_stream_instance(
        "fifo",
        {"WIDTH": stream.width, "DEPTH": depth, "HAS_SPARE_WORD": encode_constant(0, 1)},
        stream.get_consumer_ports("in"),
        stream,
        slack=(depth / stream.beat_count - occupancy) / stream.vector_count,
        memory=create_fifo_memory(stream.width, depth),
    )
    return emit_downsizer(builder, buffered, factor)


def emit_upsizer(builder: Builder, stream: Stream, beat_count: int) -> Stream:
    """Concatenate every `beat_count` words of `stream` into one."""
    if beat_count == 1:
        return stream
    template = replace(
        stream, lane_count=stream.lane_count * beat_count, beat_count=stream.beat_count // beat_count
    )
    parameters = {"WIDTH": stream.width, "BEAT_COUNT": beat_count}
    return builder.add_stream_instance(
        "upsizer", parameters, stream.get_consumer_ports("in"), template, cycles=stream.word_count
    )


def emit_downsizer(builder: Builder, stream: Stream, beat_count: int) -> Stream:
    """Split each word of `stream` into `beat_count` words."""
    if beat_count == 1:
        return stream
    template = replace(
        stream, lane_count=stream.lane_count // beat_count, beat_count=stream.beat_count * beat_count
    )
    parameters = {"WIDTH": template.width, "BEAT_COUNT": beat_count}
    return builder.add_stream_instance("downsizer", parameters, stream.get_consumer_ports("in"), template)


def repack_stream(builder: Builder, stream: Stream, lane_count: int) -> Stream:
    """Convert `stream` to `lane_count` lanes, with the minimum number of beats per vector."""
    if stream.slot_count != ceil_div(stream.channel_count, lane_count) * lane_count:
        return select_slots(builder, stream, np.arange(stream.channel_count), lane_count)
    common_count = math.lcm(stream.lane_count, lane_count)
    wide = emit_upsizer(builder, stream, common_count // stream.lane_count)
    if common_count not in (stream.lane_count, lane_count):
        wide = emit_register_slice(
            builder, wide
        )  # a downsizer does not buffer its input, so it would stall the upsizer
    return emit_downsizer(builder, wide, common_count // lane_count)


def align_lanes(builder: Builder, streams: list[Stream]) -> list[Stream]:
    """Return `streams`, which have equal channel counts, with equal lanes and beats."""
    if len({(stream.lane_count, stream.beat_count) for stream in streams}) == 1:
        return streams
    lane_count = min(stream.lane_count for stream in streams)
    return [repack_stream(builder, stream, lane_count) for stream in streams]


def select_slots(builder: Builder, stream: Stream, slots: Array, lane_count: int) -> Stream:
    """Return a stream of the `slots` of each vector, in that order, zero-padded to `lane_count` lanes."""
    beat_count, element_width = ceil_div(len(slots), lane_count), stream.element_width
    vector = emit_upsizer(builder, stream, stream.beat_count)
    runs = np.split(slots, np.flatnonzero(np.diff(slots) != 1) + 1)
    signals = (
        slice_signal(vector.data, int(run[0]) * element_width, len(run) * element_width) for run in runs
    )
    selected = replace(
        vector,
        data=concatenate_signals(
            [*signals, encode_constant(0, (beat_count * lane_count - len(slots)) * element_width)]
        ),
        shape=(len(slots), *stream.shape[1:]),
        lane_count=beat_count * lane_count,
        bias=None if stream.bias is None else stream.bias[slots],
    )
    if min(stream.beat_count, beat_count) > 1:
        selected = emit_register_slice(builder, selected)
    return emit_downsizer(builder, selected, beat_count)


def ensure_min_lanes(builder: Builder, stream: Stream, min_lane_count: int) -> Stream:
    """Repack `stream` to at least `min_lane_count` lanes, without beats of padding."""
    if stream.lane_count >= min_lane_count:
        return repack_stream(builder, stream, stream.lane_count)
    multiples = range(stream.lane_count, 2 * min_lane_count, stream.lane_count)
    lane_counts = (count for count in multiples if count >= min_lane_count and stream.slot_count % count == 0)
    return repack_stream(builder, stream, next(lane_counts, min_lane_count))


def emit_fork(builder: Builder, stream: Stream, output_count: int) -> list[Stream]:
    """Return `output_count` copies of `stream`, each with its own handshake."""
    if output_count == 1:
        return [stream]
    name = builder.allocate_name("fork")
    stream = replace(stream, timing=stream.timing and stream.timing.add_origin(name))
    outputs = [
        replace(stream, valid=Net(f"{name}_{index}_valid"), ready=Net(f"{name}_{index}_ready"))
        for index in range(output_count)
    ]
    ports = {
        **CLOCKED,
        "in_valid_i": stream.valid.signal,
        "in_ready_o": stream.ready.signal,
        "out_valid_o": concatenate_signals(output.valid.signal for output in outputs),
        "out_ready_i": concatenate_signals(output.ready.signal for output in outputs),
    }
    builder.add_instance("fork", {"OUTPUT_COUNT": output_count}, ports, name)
    return outputs
