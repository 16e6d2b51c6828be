"""Repeats the elements of a stream across channels or pixels."""

from dataclasses import replace

import numpy as np

from hapqc.backends.components.line_buffer import emit_replay, emit_word_replay
from hapqc.backends.components.stream_adapters import repack_stream
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import concatenate_signals
from hapqc.backends.netlist.stream import Stream
from hapqc.ir.types import Pair


def broadcast_pixel(builder: Builder, stream: Stream, size: Pair, is_zero_filled: bool = False) -> Stream:
    """Copy the only pixel of `stream` to a map of `size`; if `is_zero_filled`, only to its first pixel."""
    template = replace(stream, shape=(stream.channel_count, *size))
    return emit_replay(builder, stream, stream.inner_step_count, size[0] * size[1], template, is_zero_filled)


def repeat_channels(
    builder: Builder, stream: Stream, run_length: int, repeat_count: int, lane_count: int
) -> Stream:
    """Repeat each run of `run_length` channels of `stream` `repeat_count` times, on `lane_count` lanes.

    A word must be an equal part of one run, whole copies of one run, or all the copies of whole runs.
    """
    copy_count = min(max(lane_count // run_length, 1), repeat_count)  # within a word
    source = repack_stream(builder, stream, lane_count // copy_count)
    pass_count, run_lane_count = repeat_count // copy_count, min(run_length, lane_count)
    template = replace(source, beat_count=source.beat_count * pass_count)
    replayed = emit_word_replay(builder, source, run_length // run_lane_count, pass_count, template)
    lanes = np.arange(source.lane_count).reshape(-1, run_lane_count).repeat(copy_count, axis=0).ravel()
    return replace(
        replayed,
        data=concatenate_signals(map(replayed.get_lane, lanes.tolist())),
        shape=(stream.channel_count * repeat_count, *stream.shape[1:]),
        lane_count=lane_count,
    )
