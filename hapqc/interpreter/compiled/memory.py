"""Array layouts for the kernels: channels last, and padded to full vectors."""

import ctypes
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from hapqc.ir import Array, Conv, Shape

LANE_COUNT = 32  # of the kernels that work element by element


def select_word_dtype(bits: int) -> np.dtype:
    """Return the dtype for arithmetic on `bits` bits. CPUs cannot shift or multiply byte vectors."""
    return np.dtype(np.int16 if bits <= 16 else np.int32 if bits <= 32 else np.int64)


def select_lane_count(channel_count: int, word: np.dtype) -> int:
    """Return the vector length for `channel_count` sums of dtype `word`."""
    return next((n for n in (8, 16) if channel_count <= n), 64 // word.itemsize)


def allocate_aligned_array(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Allocate an array that starts on a cache line, since a vector across two costs two loads."""
    memory = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory))  # `memory.ctypes` is slower
    return np.ndarray(shape, dtype, memory, -address % 64)


def to_aligned_array(x: Array, dtype: DTypeLike) -> Array:
    copy = allocate_aligned_array(x.shape, dtype)
    copy[...] = x
    return copy


def pad_output_channels(op: Conv, lane_count: int) -> tuple[Array, Array]:
    """Return the weight and bias of `op`, with zeros up to a multiple of `lane_count` output channels."""
    padding = -len(op.bias) % lane_count
    return np.pad(op.weight, ((0, padding), (0, 0), (0, 0), (0, 0))), np.pad(op.bias, (0, padding))


def to_frames(x: Array) -> Array:
    """Convert `x` from [T, B, C, H, W] to one channels-last row per step and sample."""
    return np.ascontiguousarray(x.transpose(0, 1, 3, 4, 2)).reshape(x.shape[0] * x.shape[1], -1)


def to_rows(x: Array) -> Array:
    """Convert `x` from [T, B, C, H, W] to one channels-last row per step, padded to full vectors."""
    rows = to_frames(x).reshape(len(x), -1)
    padding = -rows.shape[1] % LANE_COUNT
    return np.pad(rows, ((0, 0), (0, padding)), "edge") if padding else rows


def from_rows(rows: Array, shape: tuple[int, ...]) -> Array:
    step_count, batch_size, channel_count, height, width = shape
    used = rows[:, : math.prod(shape[1:])]
    return used.reshape(step_count, batch_size, height, width, channel_count).transpose(0, 1, 4, 2, 3)


def build_parameter_rows(parameters: Sequence[Array], shape: Shape, dtype: DTypeLike) -> Array:
    """Build one periodic row for each of `parameters`, for values of `shape`.

    The vector for element k of `to_rows` starts at index k % (row length - LANE_COUNT).
    """
    is_per_position = any(x.shape[1:] != (1, 1) for x in parameters)
    period_shape = (*shape[1:], shape[0]) if is_per_position else (1, -(-LANE_COUNT // shape[0]), shape[0])
    rows = [np.broadcast_to(x.transpose(1, 2, 0), period_shape).ravel() for x in parameters]
    period = math.prod(period_shape) * -(-LANE_COUNT // math.prod(period_shape))
    return to_aligned_array(np.array([np.resize(row, period + LANE_COUNT) for row in rows]), dtype)
