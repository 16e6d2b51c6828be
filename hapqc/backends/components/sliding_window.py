"""The line buffer for large windows of stride 1, which stores each pixel once per kernel row."""

from dataclasses import replace

import numpy as np

from hapqc.backends.components.stream_adapters import emit_skid_buffer
from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    count_counter_features,
    count_terminal_counter_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import CLOCK, Builder
from hapqc.backends.netlist.instances import Memory, Net, Parameter
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Window
from hapqc.ir.schedule import SINGLE_PIXEL
from hapqc.support.integers import count_index_bits

_MIN_TAP_COUNT = 16  # below it, a ring per tap is affordable, and it absorbs bursts
_MAX_LAG_FRACTION = 1 / 24  # of a frame; the input waits for that long after each frame


def _count_features(parameters: ParameterValues) -> Features:
    row_count, column_count = parameters["ROW_COUNT"], parameters["COLUMN_COUNT"]
    tap_count = parameters["KERNEL_Y"] * parameters["KERNEL_X"]
    features = {
        "window_buffer": 14 + tap_count,
        "ff_control": tap_count + count_index_bits(column_count),
        "ff_data": (2 * tap_count + 1) * parameters["PIXEL_WIDTH"],
    }
    return sum_features(
        features,
        count_counter_features(row_count, column_count, column_count),
        count_terminal_counter_features(row_count * column_count, column_count),
    )


_MODULE = register_module(RtlModule(name="hapqc_sliding_window", latency=2, area_features=_count_features))


def _count_lag_pixels(stream: Stream, window: Window) -> int:
    """Return LAG of hapqc_sliding_window."""
    return (window.kernel[0] - 1 - window.pads[0]) * stream.shape[2] + window.kernel[1] - window.pads[1]


def is_sliding_window_preferred(stream: Stream, window: Window) -> bool:
    """Return whether the module supports `window` on `stream`, and saves enough memory for its lag."""
    return (
        (*window.stride, *window.dilation, *stream.patch, stream.inner_step_count) == (1,) * 7
        and tuple(window.compute_output_size(*stream.shape[1:])) == stream.shape[1:]
        and min(window.kernel) > 1
        and window.taps >= _MIN_TAP_COUNT
        and 2 <= _count_lag_pixels(stream, window) <= _MAX_LAG_FRACTION * stream.pixel_count
    )


def emit_sliding_window(builder: Builder, stream: Stream, window: Window) -> Stream:
    """Return a stream whose words hold all taps of one window. `stream` has one beat per vector."""
    stream = emit_skid_buffer(builder, stream)
    (channel_count, row_count, column_count), pixel_count = stream.shape, stream.pixel_count
    name, address_width = builder.allocate_name("lines"), count_index_bits(column_count)
    line_width, lag = (window.kernel[0] - 1) * stream.width, _count_lag_pixels(stream, window)
    shift = Net(f"{name}_shift").signal
    read_address, write_address = (
        Net(f"{name}_{x}_address", address_width).signal for x in ("read", "write")
    )
    lines, write_data = (Net(f"{name}_{x}_data", line_width).signal for x in ("read", "write"))
    ram_ports = {
        "clk_i": CLOCK.signal,
        "write_i": shift,
        "write_address_i": write_address,
        "write_data_i": write_data,
        "read_i": shift,
        "address_i": read_address,
        "data_o": lines,
    }
    ram_parameters = {"WIDTH": line_width, "DEPTH": column_count}
    builder.add_instance("ram", ram_parameters, ram_ports, name, memory=Memory(line_width, column_count))
    parameters: dict[str, Parameter] = {
        "PIXEL_WIDTH": stream.width,
        "ROW_COUNT": row_count,
        "COLUMN_COUNT": column_count,
        "KERNEL_Y": int(window.kernel[0]),
        "KERNEL_X": int(window.kernel[1]),
        "PAD_TOP": window.pads[0],
        "PAD_LEFT": window.pads[1],
    }
    ports = {
        **stream.get_consumer_ports("in"),
        "shift_o": shift,
        "read_address_o": read_address,
        "write_address_o": write_address,
        "write_data_o": write_data,
        "lines_i": lines,
    }
    frame_starts = np.arange(stream.step_count)[:, None] * pixel_count
    dependencies = (frame_starts + np.minimum(np.arange(pixel_count) + lag, pixel_count - 1)).ravel()
    lane_count = window.taps * channel_count
    template = replace(
        stream,
        shape=(lane_count, row_count, column_count),
        patch=SINGLE_PIXEL,
        lane_count=lane_count,
        timing=stream.timing and stream.timing.apply_dependencies(dependencies),
    )
    cycles = stream.step_count * (pixel_count + lag)
    windows = builder.add_stream_instance(_MODULE.short_name, parameters, ports, template, cycles=cycles)
    builder.instances[-1].lookahead = lag / stream.vector_count
    return windows
