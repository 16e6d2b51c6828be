"""Convolution that multiplies every input, for layers too narrow or too active to gain from event lists."""

import math
from typing import Any

import numpy as np

from hapqc.interpreter.compiled.memory import (
    allocate_aligned_array,
    pad_output_channels,
    select_lane_count,
    select_word_dtype,
    to_aligned_array,
    to_frames,
)
from hapqc.ir import Array, Conv, TensorType
from hapqc.jit.kernels import compile_kernel
from hapqc.jit.vectors import Vector, get_lane_count, load_vector, store_vector

TILE_PIXELS = 4  # output pixels that share each load of weights


class DenseConv:
    """The branch-free kernel of an ungrouped Conv with at least TILE_PIXELS output pixels."""

    def __init__(self, op: Conv, x: TensorType, result: TensorType) -> None:
        self.shape, word = result.shape, select_word_dtype(result.range.signed_bits)
        lane_count = select_lane_count(result.channels, word)
        self.vector_type = Vector(word, lane_count)
        weight, bias = pad_output_channels(op, lane_count)
        rows = weight.reshape(-1, lane_count, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
        self.rows, self.bias = to_aligned_array(rows, word).ravel(), bias.astype(word)
        top, left, bottom, right = op.pads
        self.padded_shape = (top + x.shape[1] + bottom, (left + x.shape[2] + right) * x.channels)
        self.settings = np.array([top, left * x.channels, x.shape[2] * x.channels, result.channels])

        def compute_offsets(size: tuple[int, ...], stride: tuple[int, int]) -> Array:
            row, column = np.ogrid[: size[0], : size[1]]
            return (row * stride[0] * self.padded_shape[1] + column * stride[1] * x.channels).ravel()

        taps = compute_offsets(op.window.kernel, op.dilation)[:, None] + np.arange(x.channels)
        self.taps = taps.ravel().astype(np.uint64)
        self.corners = compute_offsets(result.shape[1:], op.stride).astype(np.uint64)

    def __call__(self, x: Array) -> Array:
        shape = (*x.shape[:2], *self.shape[1:], self.shape[0])
        sums = allocate_aligned_array((math.prod(shape) + self.vector_type.lane_count,), self.bias.dtype)
        padded = np.zeros(self.padded_shape, self.bias.dtype)
        _multiply_windows(
            self.vector_type,
            to_frames(x),
            padded,
            self.corners,
            self.taps,
            self.rows,
            self.bias,
            self.settings,
            sums,
        )
        return sums[: math.prod(shape)].reshape(shape).transpose(0, 1, 4, 2, 3)


@compile_kernel
def _multiply_windows(
    vector_type: Any,
    frames: Array,
    padded: Array,
    corners: Array,
    taps: Array,
    rows: Array,
    bias: Array,
    settings: Array,
    sums: Array,
) -> None:
    """Write the channels-last `sums`, which need one vector of padding at the end.

    A pixel's last vector may overlap the next pixel. That is written later, since chunks run in reverse.
    """
    top, left, row_length, output_count = settings
    lane_count, values = get_lane_count(vector_type), padded.reshape(-1)
    for n in range(len(frames)):
        for row in range(frames.shape[1] // row_length):
            source, target = frames[n, row * row_length :], padded[top + row, left:]
            for k in range(row_length):
                target[k] = source[k]
        for chunk in range(len(bias) - lane_count, -1, -lane_count):
            for tile_start in range(0, len(corners), TILE_PIXELS):
                pixel = min(tile_start, len(corners) - TILE_PIXELS)
                corner0, corner1 = corners[pixel], corners[pixel + 1]
                corner2, corner3 = corners[pixel + 2], corners[pixel + 3]
                sum0 = sum1 = sum2 = sum3 = load_vector(vector_type, bias, chunk)
                for k in range(len(taps)):
                    weights = load_vector(vector_type, rows, chunk * len(taps) + k * lane_count)
                    sum0 += weights * values[corner0 + taps[k]]
                    sum1 += weights * values[corner1 + taps[k]]
                    sum2 += weights * values[corner2 + taps[k]]
                    sum3 += weights * values[corner3 + taps[k]]
                address = (n * len(corners) + pixel) * output_count + chunk
                store_vector(sums, address, sum0)
                store_vector(sums, address + output_count, sum1)
                store_vector(sums, address + 2 * output_count, sum2)
                store_vector(sums, address + 3 * output_count, sum3)
