"""Line buffers, for sliding windows and for repeating sequences of vectors."""

from dataclasses import replace

import numpy as np

from hapqc.backends.components.ring import RingCapacity, RingGeometry
from hapqc.backends.modules.definition import get_module
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.instances import Memory, Parameter, pack_constants
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Window


def emit_sliding_window(
    builder: Builder, stream: Stream, window: Window, pass_count: int = 1, fill: int = 0
) -> Stream:
    """Return one vector per position of `window`: the vectors of all its taps, `pass_count` times.

    Taps in the padding have the value `fill`.
    """
    if window == Window((1, 1)):
        return emit_replay(
            builder, stream, 1, pass_count, replace(stream, beat_count=stream.beat_count * pass_count)
        )
    row_count, column_count = stream.shape[1:]
    output_row_count, output_column_count = window.compute_output_size(row_count, column_count)
    step_count = stream.inner_step_count
    span = (window.kernel[0] - 1) * window.dilation[0] * column_count
    span += (window.kernel[1] - 1) * window.dilation[1]
    # The raster index of each window's first pixel. Padding aliases the neighbouring rows.
    first_rows = np.arange(output_row_count) * window.stride[0] - window.pads[0]
    first_columns = np.arange(output_column_count) * window.stride[1] - window.pads[1]
    first_pixels = (first_rows[:, None] * column_count + first_columns).ravel()
    ring = RingGeometry(stream, first_pixels, span)
    parameters: dict[str, Parameter] = {
        "ROW_COUNT": row_count,
        "COLUMN_COUNT": column_count,
        "STEP_COUNT": step_count,
        "BEAT_COUNT": stream.beat_count,
        "OUTPUT_ROW_COUNT": output_row_count,
        "OUTPUT_COLUMN_COUNT": output_column_count,
        "PAD_TOP": window.pads[0],
        "PAD_LEFT": window.pads[1],
    }
    for name, pair in (("KERNEL", window.kernel), ("STRIDE", window.stride), ("DILATION", window.dilation)):
        parameters |= {f"{name}_Y": int(pair[0]), f"{name}_X": int(pair[1])}
    parameters |= {
        "PASS_COUNT": pass_count,
        "FILL_WORD": pack_constants([fill] * stream.lane_count, stream.element_width),
    }
    beat_count = stream.beat_count * window.taps * pass_count
    template = replace(
        stream,
        shape=(beat_count * stream.lane_count, output_row_count, output_column_count),
        beat_count=beat_count,
        timing=stream.timing and stream.timing.apply_dependencies(ring.list_dependencies()),
    )
    output = _emit_line_buffer(builder, stream, parameters, template, ring.capacity)
    builder.instances[-1].lookahead = ring.lookahead
    return output


def emit_replay(
    builder: Builder,
    stream: Stream,
    vector_count: int,
    pass_count: int,
    template: Stream,
    is_zero_filled: bool = False,
) -> Stream:
    """Output each sequence of `vector_count` vectors of `stream` `pass_count` times, laid out as `template`.

    If `is_zero_filled`, every pass but the first is zero.
    """
    if pass_count == 1:
        return replace(template, timing=stream.timing)
    timing = stream.timing
    if timing:
        last_vectors = np.arange(vector_count - 1, stream.vector_count, vector_count)
        repeat_count = vector_count * (template.vector_count // stream.vector_count)
        timing = timing.apply_dependencies(np.repeat(last_vectors, repeat_count))
    template = replace(template, timing=timing)
    return emit_word_replay(
        builder, stream, vector_count * stream.beat_count, pass_count, template, is_zero_filled
    )


def emit_word_replay(
    builder: Builder,
    stream: Stream,
    word_count: int,
    pass_count: int,
    template: Stream,
    is_zero_filled: bool = False,
) -> Stream:
    """As `emit_replay` for sequences of `word_count` words. `template` also gives the timing."""
    if pass_count == 1:
        return template
    parameters: dict[str, Parameter] = {
        **dict.fromkeys(["ROW_COUNT", "COLUMN_COUNT", "OUTPUT_ROW_COUNT", "OUTPUT_COLUMN_COUNT"], 1),
        **dict.fromkeys(["KERNEL_Y", "KERNEL_X", "STEP_COUNT"], 1),
        "PAD_TOP": 0,
        "PAD_LEFT": 0,
        "BEAT_COUNT": word_count,
        "PASS_COUNT": pass_count,
        "FILL_REPEATS": pack_constants([is_zero_filled], 1),
    }
    return _emit_line_buffer(builder, stream, parameters, template, RingCapacity(word_count, 2, 0))


def _emit_line_buffer(
    builder: Builder,
    stream: Stream,
    geometry: dict[str, Parameter],
    template: Stream,
    capacity: RingCapacity,
) -> Stream:
    depth = capacity.min_depth
    parameters = {
        "WIDTH": stream.width,
        "DEPTH": depth,
        "MAX_BUFFERED_PIXELS": capacity.count_buffered_pixels(depth),
        **geometry,
    }
    return builder.add_stream_instance(
        "line_buffer",
        parameters,
        stream.get_consumer_ports("in"),
        template,
        latency=get_module("hapqc_line_buffer").compute_latency(parameters) + stream.beat_count,
        cycles=max(stream.word_count, template.word_count),
        worst_cycles=stream.word_count + template.word_count,
        slack=(depth - capacity.resident_word_count) / stream.word_count,
        memory=Memory(stream.width, depth),
    )
