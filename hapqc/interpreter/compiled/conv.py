"""Event-driven convolution: each input that is not zero adds its weights, and the others cost nothing.

With many input channels, each output pixel gathers its events into registers. With few, the lists are so
short that mispredicted branches would dominate the time, so each event is scattered to its outputs instead.
Partial sums may wrap around, since the total is known to fit.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from hapqc.interpreter.compiled.dense_conv import TILE_PIXELS, DenseConv
from hapqc.interpreter.compiled.memory import (
    allocate_aligned_array,
    pad_output_channels,
    select_lane_count,
    select_word_dtype,
    to_aligned_array,
    to_frames,
)
from hapqc.interpreter.stateless import select_min_dtype
from hapqc.ir import SPIKE, Array, Conv, Interval, TensorType
from hapqc.jit.kernels import compile_kernel
from hapqc.jit.vectors import (
    Vector,
    compute_nonzero_mask,
    count_ones,
    get_lane_count,
    load_vector,
    store_vector,
    to_vector,
)
from hapqc.support.integers import ceil_div

_MAX_SCATTER_CHANNELS = 64
_MAX_SCATTER_BYTES = 1024  # bytes of weights that one row of a window adds
_MIN_BURST = 8  # spikes whose weights are summed in their own width before the sum is widened
_SCAN_WIDTH = 16
_SCAN_VECTOR, _INDEX_VECTOR = Vector(np.int32, _SCAN_WIDTH), Vector(np.int32, 8)
# For each byte, the indices of its set bits come first. Only AVX-512 can compress a vector without branches.
_SET_BITS = np.argsort(~np.arange(256)[:, None] >> np.arange(8) & 1, kind="stable").astype(np.int32)


def compile_conv(
    op: Conv, x: TensorType, result: TensorType, density: float
) -> Callable[[Array], Array] | None:
    """Compile `op` for inputs of which the fraction `density` is nonzero, or return None to use NumPy."""
    if op.groups > 1 or x.range.signed_bits > 32 or result.range.signed_bits > 32:
        return None
    row_bytes = max(result.channels * select_word_dtype(result.range.signed_bits).itemsize, 64)
    is_short = density * x.channels * op.window.kernel[1] * row_bytes < _MAX_SCATTER_BYTES
    is_sliding = (
        op.dilation == (1, 1) and 1 < op.window.taps <= result.pixels and x.channels <= _MAX_SCATTER_CHANNELS
    )
    is_scattered = is_short and is_sliding
    if result.pixels >= TILE_PIXELS and _is_dense_faster(op, result, density, is_scattered):
        return DenseConv(op, x, result)
    return (_ScatterConv if is_scattered else _GatherConv)(op, x, result)


def _is_dense_faster(op: Conv, result: TensorType, density: float, is_scattered: bool) -> bool:
    """Compare the kernels' nanoseconds per output pixel, as fitted on a processor with 32-byte vectors."""
    vector_count = ceil_div(result.channels * select_word_dtype(result.range.signed_bits).itemsize, 32)
    fan_in = op.weight[0].size
    if is_scattered:
        event_count = density * op.weight.shape[1] * math.prod(op.stride)
        tap_count = math.prod(map(ceil_div, op.window.kernel, op.stride, strict=True))
        event_time = event_count * (2 + tap_count * vector_count)
    else:
        event_time = 14 * op.window.kernel[0] + density * fan_in * (0.6 + 0.3 * vector_count)
    return fan_in * (0.1 + 0.2 * vector_count) < event_time


def _to_value_layout(sums: Array, x: Array, channel_count: int) -> Array:
    return sums.reshape(*x.shape[:2], *sums.shape[1:])[..., :channel_count].transpose(0, 1, 4, 2, 3)


class _GatherConv:
    def __init__(self, op: Conv, x: TensorType, result: TensorType) -> None:
        self.shape, output_count = result.shape, result.channels
        lane_count = next(
            (n for n in (16, 32, 64) if output_count <= n), 64 if -output_count % 128 >= 64 else 128
        )
        weight, bias = pad_output_channels(op, lane_count)
        weight_range = Interval.from_values(op.weight)
        weight_dtype = select_min_dtype(
            weight_range * Interval(0, _MIN_BURST) if x.range == SPIKE else weight_range
        )
        rows = weight.astype(weight_dtype).reshape(-1, lane_count, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
        self.rows = to_aligned_array(rows, weight_dtype).reshape(len(rows), -1, lane_count)
        self.bias = bias.astype(select_word_dtype(result.range.signed_bits))
        self.vector_types = Vector(self.bias.dtype, lane_count), Vector(weight_dtype, lane_count)
        burst = (
            -np.iinfo(weight_dtype).min // max(-weight_range.lo, weight_range.hi + 1)
            if x.range == SPIKE
            else 0
        )
        self.settings = np.array([*x.shape, *op.window.kernel, *op.stride, *op.pads[:2], *op.dilation, burst])

    def __call__(self, x: Array) -> Array:
        frames = to_frames(x)
        sums = allocate_aligned_array((len(frames), *self.shape[1:], len(self.bias)), self.bias.dtype)
        _gather_events(*self.vector_types, frames, self.rows, self.bias, self.settings, sums)
        return _to_value_layout(sums, x, self.shape[0])


class _ScatterConv:
    """The sums are padded, so that no event needs a bounds check."""

    def __init__(self, op: Conv, x: TensorType, result: TensorType) -> None:
        self.shape, word = result.shape, select_word_dtype(result.range.signed_bits)
        self.vector_type = Vector(word, select_lane_count(result.channels, word))
        weight, bias = pad_output_channels(op, self.vector_type.lane_count)
        self.bias, output_count = bias.astype(word), len(bias)
        (stride_y, stride_x), (top, left) = op.stride, op.pads[:2]
        # An input meets only every stride-th tap, and its offset within the stride selects them.
        weight = np.pad(
            weight, ((0, 0), (0, 0), (0, -weight.shape[2] % stride_y), (0, -weight.shape[3] % stride_x))
        )
        phase_height, phase_width = weight.shape[2] // stride_y, weight.shape[3] // stride_x
        taps = weight.reshape(output_count, x.channels, phase_height, stride_y, phase_width, stride_x)[
            :, :, ::-1, :, ::-1
        ]
        self.weights = to_aligned_array(taps.transpose(1, 3, 5, 2, 4, 0), word)
        channel, row, column = np.ogrid[: x.channels, top : top + x.shape[1], left : left + x.shape[2]]
        height = max((top + x.shape[1] - 1) // stride_y + 1, result.shape[1]) + phase_height - 1
        width = max((left + x.shape[2] - 1) // stride_x + 1, result.shape[2]) + phase_width - 1
        self.padded = (height, width, output_count)
        self.corner = ((phase_height - 1) * width + phase_width - 1) * output_count
        block = (channel * stride_y + row % stride_y) * stride_x + column % stride_x
        pixel = row // stride_y * width + column // stride_x
        self.indices = np.stack(np.broadcast_arrays(block * phase_height * phase_width, pixel), -1).astype(
            np.int32
        )
        self.indices_by_pixel = np.ascontiguousarray(self.indices.transpose(1, 2, 0, 3))
        self.offsets = (
            np.arange(phase_height)[:, None] * width * output_count
            + np.arange(0, phase_width * output_count, self.vector_type.lane_count)
        ).ravel()

    def __call__(self, x: Array) -> Array:
        is_planar = x.strides[4] < x.strides[2]  # read in memory order, to avoid a copy
        frames = np.ascontiguousarray(x if is_planar else x.transpose(0, 1, 3, 4, 2))
        frames = frames.reshape(x.shape[0] * x.shape[1], -1)
        indices = (self.indices if is_planar else self.indices_by_pixel).reshape(-1, 2)
        padded = allocate_aligned_array(self.padded, self.bias.dtype)
        sums = allocate_aligned_array((len(frames), *self.shape[1:], len(self.bias)), self.bias.dtype)
        _scatter_events(
            self.vector_type,
            frames,
            indices,
            self.weights,
            self.offsets,
            self.bias,
            padded,
            self.corner,
            sums,
        )
        return _to_value_layout(sums, x, self.shape[0])


@compile_kernel
def _list_events(frame: Array, group_size: int, events: Array, starts: Array) -> None:
    """Write the nonzero indices of `frame` to `events`, and each group's first event to `starts`."""
    count = group_index = 0
    vectorised_length = len(frame) // _SCAN_WIDTH * _SCAN_WIDTH
    for position in range(0, vectorised_length, _SCAN_WIDTH):
        mask = compute_nonzero_mask(load_vector(_SCAN_VECTOR, frame, position))
        low, phase_height = mask & 255, mask >> 8
        store_vector(events, count, load_vector(_INDEX_VECTOR, _SET_BITS, 8 * low) + position)
        store_vector(
            events,
            count + count_ones(low),
            load_vector(_INDEX_VECTOR, _SET_BITS, 8 * phase_height) + (position + 8),
        )
        while group_index * group_size < position + _SCAN_WIDTH:
            starts[np.uint64(group_index)] = count + count_ones(
                mask & ((1 << group_index * group_size - position) - 1)
            )
            group_index += 1
        count += count_ones(mask)
    for position in range(vectorised_length, len(frame)):
        if group_index * group_size == position:
            starts[group_index] = count
            group_index += 1
        events[count] = position
        count += frame[position] != 0
    starts[group_index] = count


@compile_kernel
def _scatter_events(
    vector_type: Any,
    frames: Array,
    indices: Array,
    weights: Array,
    offsets: Array,
    bias: Array,
    padded: Array,
    corner: int,
    sums: Array,
) -> None:
    _, height, width, output_count = sums.shape
    lane_count = get_lane_count(vector_type)
    events, starts = np.empty(frames.shape[1], np.int32), np.empty(2, np.int64)
    for n in range(len(frames)):
        frame = frames[n]
        _list_events(frame, len(frame), events, starts)
        for chunk in range(0, output_count, lane_count):
            bias_vector = load_vector(vector_type, bias, chunk)
            for pixel in range(padded.size // output_count):
                store_vector(padded, pixel * output_count + chunk, bias_vector)
        for event in events[: starts[1]]:
            index = np.uint64(event)
            value, source, target = (
                to_vector(vector_type, frame[index]),
                indices[index, 0] * output_count,
                indices[index, 1] * output_count,
            )
            for offset in offsets:
                address = target + offset
                store_vector(
                    padded,
                    address,
                    load_vector(vector_type, padded, address)
                    + load_vector(vector_type, weights, source) * value,
                )
                source += lane_count
        for y in range(height):
            source, target = (
                corner + y * padded.shape[1] * output_count,
                (n * height + y) * width * output_count,
            )
            for k in range(width * output_count // lane_count):
                store_vector(
                    sums, target + k * lane_count, load_vector(vector_type, padded, source + k * lane_count)
                )


@compile_kernel
def _gather_events(
    vector_type: Any, burst_type: Any, frames: Array, rows: Array, bias: Array, settings: Array, sums: Array
) -> None:
    (
        channel_count,
        height,
        width,
        kernel_y,
        kernel_x,
        stride_y,
        stride_x,
        top,
        left,
        dilation_y,
        dilation_x,
        burst,
    ) = settings
    _, result_height, result_width, output_count = sums.shape
    (chunk_count, depth, _), lane_count = rows.shape, get_lane_count(vector_type)
    events, starts = np.empty(frames.shape[1], np.int32), np.empty(height * width + 1, np.int64)
    run_length = kernel_x if dilation_x == 1 else 1  # adjacent taps share one range of the list
    for n in range(len(frames)):
        frame = frames[n]
        _list_events(frame, channel_count, events, starts)
        for chunk in range(chunk_count):
            for y in range(result_height):
                line = (n * result_height + y) * result_width * output_count + chunk * lane_count
                bias_vector = load_vector(vector_type, bias, chunk * lane_count)
                for x in range(result_width):
                    store_vector(sums, line + x * output_count, bias_vector)
                for tap_y in range(kernel_y):
                    row = y * stride_y - top + tap_y * dilation_y
                    if not 0 <= row < height:
                        continue
                    for tap_x in range(0, kernel_x, run_length):
                        for x in range(result_width):
                            column = x * stride_x - left + tap_x * dilation_x
                            start = starts[np.uint64(row * width + min(max(column, 0), width))]
                            stop = starts[np.uint64(row * width + min(max(column + run_length, 0), width))]
                            first = (
                                chunk * depth
                                + (tap_y * kernel_x + tap_x - row * width - column) * channel_count
                            )
                            total = load_vector(vector_type, sums, line + x * output_count)
                            while burst and start < stop:
                                part = to_vector(burst_type, 0)
                                for k in range(start, min(start + burst, stop)):
                                    part += load_vector(
                                        burst_type, rows, (first + events[np.uint64(k)]) * lane_count
                                    )
                                total += to_vector(vector_type, part)
                                start += burst
                            for k in range(start, stop):
                                event = events[np.uint64(k)]
                                total += (
                                    load_vector(vector_type, rows, (first + event) * lane_count)
                                    * frame[np.uint64(event)]
                                )
                            store_vector(sums, line + x * output_count, total)
