"""The FIFOs at the inputs of an op that joins streams."""

import math
from dataclasses import replace

import numpy as np

from hapqc.backends.components.stream_adapters import emit_fifo
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.netlist.timing import Timing
from hapqc.support.integers import ceil_div


def buffer_join_inputs(builder: Builder, streams: list[Stream], is_reconvergent: list[bool]) -> list[Stream]:
    """Add a FIFO to each of `streams` that `is_reconvergent` marks, and give all the timing of the join.

    While the join waits for the other inputs, the FIFO must accept all that its own branch can produce.
    Then no stall pattern blocks a fork on data that the join needs. The steady-state schedule gives the
    further depth that sustains the rate.
    """
    pixel_count = max(stream.pixel_count for stream in streams)
    timings = [_broadcast_timing(stream, pixel_count) for stream in streams]
    start = max(timing.start for timing in timings)
    buffered = []
    for index, (stream, timing) in enumerate(zip(streams, timings, strict=True)):
        if is_reconvergent[index] and len(streams) > 1:
            deadlock_free_count = timing.compute_max_lead(timings[:index] + timings[index + 1 :])
            lead = (start - timing.start) * timing.vector_count
            full_rate_count = math.ceil(lead + _estimate_jitter(lead)) if lead > 0 else 0
            vector_count = max(deadlock_free_count, full_rate_count)
            if stream.pixel_count < pixel_count:  # the op itself holds the vectors of the current map
                map_count = ceil_div(
                    max(vector_count - stream.inner_step_count, 0), pixel_count * stream.inner_step_count
                )
                vector_count, lead = map_count * stream.inner_step_count, lead / pixel_count
            if vector_count > 0:
                stream = emit_fifo(builder, stream, vector_count, occupancy=lead)
        buffered.append(stream)
    joined = replace(Timing.from_join([_broadcast_timing(x, pixel_count) for x in buffered]), start=start)
    return [
        replace(stream, timing=joined if stream.pixel_count == pixel_count else None) for stream in buffered
    ]


def _broadcast_timing(stream: Stream, pixel_count: int) -> Timing:
    """Return the timing of `stream` as a map of `pixel_count` pixels, if it has only one pixel."""
    assert stream.timing
    if stream.pixel_count == pixel_count:
        return stream.timing
    steps = np.arange(stream.step_count).reshape(-1, stream.inner_step_count)
    return stream.timing.apply_dependencies(steps[:, -1].repeat(pixel_count * stream.inner_step_count))


def _estimate_jitter(lead: float) -> float:
    """Return the vectors beyond `lead` that queue in the slower branch while its engines' rates vary."""
    return 16 + min(0.3 * lead, 96)
