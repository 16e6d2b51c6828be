"""The line buffer that outputs whole windows, one group of neighbouring windows per word."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hapqc.backends.components.ring import RingGeometry
from hapqc.backends.estimation.features import (
    Features,
    ParameterValues,
    count_counter_features,
    count_terminal_counter_features,
    sum_features,
)
from hapqc.backends.modules.definition import RtlModule, register_module
from hapqc.backends.netlist.builder import CLOCK, Builder
from hapqc.backends.netlist.instances import (
    Memory,
    Net,
    Parameter,
    Signal,
    concatenate_signals,
    pack_constants,
    slice_signal,
)
from hapqc.backends.netlist.stream import Stream
from hapqc.ir import Window
from hapqc.ir.schedule import SINGLE_PIXEL
from hapqc.ir.types import Pair
from hapqc.support.integers import ceil_div, count_index_bits

MAX_WORD_BITS = 8192  # of the windows in one output word
_MIN_BLOCK_DEPTH = 512  # a block RAM has at least this many rows, and the spare ones absorb bursts
_MAX_SHALLOW_WORD_COUNT = 32  # per sample; so small a map stays in LUT RAM

Tap = tuple[Pair, int]  # the ring copy that holds a pixel, and the index of the pixel in its patch


class _Axis(NamedTuple):
    """One axis of a group of windows on a map of patches."""

    offsets: list[int]  # of the patches that the group covers, from the first
    taps: list[list[Pair]]  # [window][tap]: an index into `offsets`, and a pixel of that patch
    starts: range  # the first patch of each group; negative in the padding
    input_size: int  # in patches


def _count_features(parameters: ParameterValues) -> Features:
    address_width, step_count = count_index_bits(parameters["DEPTH"]), parameters["STEP_COUNT"]
    read_count, write_count = parameters["PORT_COUNT_Y"], parameters["PORT_COUNT_X"]
    features = {
        "window_buffer": 14 + 2 * (read_count + write_count),
        "carry_control": address_width * (read_count + write_count + 1) * 0.85,
        "ff_control": address_width * (read_count + write_count + 1) + read_count * write_count,
        "ff_data": parameters["register_count"],
    }
    return sum_features(
        features,
        count_counter_features(parameters["OUTPUT_ROW_COUNT"], parameters["OUTPUT_COLUMN_COUNT"]),
        count_terminal_counter_features(
            parameters["PASS_COUNT"], parameters["patch_count"], step_count, step_count
        ),
    )


_MODULE = register_module(RtlModule(name="hapqc_window_buffer", latency=4, area_features=_count_features))


def emit_window_buffer(
    builder: Builder, stream: Stream, window: Window, group: Pair, pass_count: int = 1, fill: int = 0
) -> Stream:
    """Return a stream whose words hold all taps of `group` windows, each word `pass_count` times.

    `stream` has one beat per vector. Its elements outside the map are `fill`.
    """
    vertical, horizontal = axes = [_map_axis(stream, window, group, axis) for axis in (0, 1)]
    ring = RingGeometry(
        stream,
        starts=(np.array(vertical.starts)[:, None] * horizontal.input_size + horizontal.starts).ravel(),
        span=vertical.offsets[-1] * horizontal.input_size + horizontal.offsets[-1],
    )
    depth = max(ring.capacity.min_depth, _MIN_BLOCK_DEPTH * (stream.word_count > _MAX_SHALLOW_WORD_COUNT))
    taps = [
        ((copy_y, copy_x), pixel_y * stream.patch[1] + pixel_x)
        for taps_y in vertical.taps
        for taps_x in horizontal.taps
        for copy_y, pixel_y in taps_y
        for copy_x, pixel_x in taps_x
    ]
    channel_count, row_count, column_count = stream.shape
    parameters: dict[str, Parameter] = {
        "PIXEL_WIDTH": channel_count * stream.element_width,
        "ROW_COUNT": row_count,
        "COLUMN_COUNT": column_count,
        "STEP_COUNT": stream.inner_step_count,
        "PASS_COUNT": pass_count,
        "OUTPUT_ROW_COUNT": len(vertical.starts),
        "OUTPUT_COLUMN_COUNT": len(horizontal.starts),
        "PAD_TOP": window.pads[0],
        "PAD_LEFT": window.pads[1],
        "FILL_PIXEL": pack_constants([fill] * channel_count, stream.element_width),
        "DEPTH": depth,
        "MAX_BUFFERED_PIXELS": ring.capacity.count_buffered_pixels(depth),
    }
    for index, (suffix, axis) in enumerate(zip("YX", axes, strict=True)):
        parameters |= {
            f"KERNEL_{suffix}": int(window.kernel[index]),
            f"STRIDE_{suffix}": int(window.stride[index]),
            f"DILATION_{suffix}": int(window.dilation[index]),
            f"GROUP_{suffix}": group[index],
            f"PATCH_{suffix}": stream.patch[index],
            f"PORT_COUNT_{suffix}": len(axis.offsets),
            f"PORT_OFFSETS_{suffix}": pack_constants(axis.offsets, 32),
        }
    lane_count = len(taps) * channel_count
    template = replace(
        stream,
        shape=(lane_count * pass_count, len(vertical.starts), len(horizontal.starts)),
        patch=SINGLE_PIXEL,
        lane_count=lane_count,
        beat_count=pass_count,
        timing=stream.timing and stream.timing.apply_dependencies(ring.list_dependencies()),
    )
    handshake = {"in_valid_i": stream.valid.signal, "in_ready_o": stream.ready.signal}
    windows = builder.add_stream_instance(
        _MODULE.short_name,
        parameters,
        handshake | _emit_ring_copies(builder, stream, taps, depth),
        template,
        cycles=max(stream.word_count, template.word_count),
        worst_cycles=stream.word_count + template.word_count,
        slack=(depth - ring.capacity.resident_word_count) / stream.word_count,
        hints={
            "register_count": len(set(taps)) * channel_count * stream.element_width,
            "patch_count": stream.pixel_count,
        },
    )
    builder.instances[-1].lookahead = ring.lookahead
    return windows


def _map_axis(stream: Stream, window: Window, group: Pair, axis: int) -> _Axis:
    patch_size, stride, dilation = stream.patch[axis], window.stride[axis], window.dilation[axis]
    first_patch, first_pixel = divmod(-window.pads[axis], patch_size)
    taps = [
        [
            divmod(first_pixel + index * stride + tap * dilation, patch_size)
            for tap in range(window.kernel[axis])
        ]
        for index in range(group[axis])
    ]
    offsets = sorted({offset for window_taps in taps for offset, _ in window_taps})
    group_count = ceil_div(window.compute_output_size(*stream.shape[1:])[axis], group[axis])
    advance = group[axis] * stride // patch_size
    return _Axis(
        offsets,
        [[(offsets.index(offset), pixel) for offset, pixel in window_taps] for window_taps in taps],
        range(first_patch, first_patch + group_count * advance, advance),
        ceil_div(stream.shape[1 + axis], patch_size),
    )


def _emit_ring_copies(builder: Builder, stream: Stream, taps: list[Tap], depth: int) -> dict[str, Signal]:
    """Add one RAM per patch that `taps` cover, with only the pixels in use. Return the memory ports."""
    pixels_by_copy: dict[Pair, list[int]] = {}
    for copy, pixel in sorted(set(taps)):
        pixels_by_copy.setdefault(copy, []).append(pixel)
    name, address_width, pixel_width = (
        builder.allocate_name("ring"),
        count_index_bits(depth),
        stream.shape[0] * stream.element_width,
    )
    last_row, last_column = max(pixels_by_copy)
    write, read = Net(f"{name}_write").signal, Net(f"{name}_read").signal
    read_addresses = Net(f"{name}_read_addresses", (last_row + 1) * address_width).signal
    write_addresses = Net(f"{name}_write_addresses", (last_column + 1) * address_width).signal
    signals_by_tap: dict[Tap, Signal] = {}
    for (row, column), pixels in pixels_by_copy.items():
        data = Net(f"{name}_{row}_{column}_data", len(pixels) * pixel_width)
        ports = {
            "clk_i": CLOCK.signal,
            "write_i": write,
            "write_address_i": slice_signal(write_addresses, column * address_width, address_width),
            "write_data_i": concatenate_signals(
                slice_signal(stream.data, pixel * pixel_width, pixel_width) for pixel in pixels
            ),
            "read_i": read,
            "address_i": slice_signal(read_addresses, row * address_width, address_width),
            "data_o": data.signal,
        }
        parameters = {"WIDTH": data.width, "DEPTH": depth}
        builder.add_instance(
            "ram", parameters, ports, f"{name}_{row}_{column}", memory=Memory(data.width, depth)
        )
        for index, pixel in enumerate(pixels):
            signals_by_tap[(row, column), pixel] = slice_signal(data.signal, index * pixel_width, pixel_width)
    return {
        "write_o": write,
        "write_addresses_o": write_addresses,
        "read_o": read,
        "read_addresses_o": read_addresses,
        "taps_i": concatenate_signals(signals_by_tap[tap] for tap in taps),
    }
