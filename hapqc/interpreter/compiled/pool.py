"""Pools with few inputs per window. NumPy is slow on these, since it takes one pixel's channels at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from hapqc.interpreter.compiled.memory import allocate_aligned_array, to_frames
from hapqc.interpreter.stateless import select_min_dtype
from hapqc.ir import Array, Pool, TensorType
from hapqc.jit.kernels import compile_kernel
from hapqc.jit.vectors import Vector, get_lane_count, load_vector, store_vector, to_vector

_MAX_TAPS = 25  # of one window, outside the padding


def compile_pool(op: Pool, x: TensorType, result: TensorType) -> Callable[[Array], Array] | None:
    """Compile `op` for the input type `x`, or return None to use NumPy."""
    if x.channels % 8 or np.minimum(op.kernel, x.shape[1:]).prod() > _MAX_TAPS:
        return None
    dtype, is_max = select_min_dtype(result.range), op.kind == "max"
    vector_type = Vector(dtype, 8 if x.channels % 16 else 16)
    offsets, stops = _list_window_offsets(op, x, result)
    identity = x.range.lo if is_max else 0

    def pool_values(values: Array) -> Array:
        y = allocate_aligned_array((*values.shape[:2], *result.shape[1:], x.channels), dtype)
        _pool_frames(vector_type, to_frames(values), offsets, stops, is_max, identity, y)
        return y.transpose(0, 1, 4, 2, 3)

    return pool_values


def _list_window_offsets(op: Pool, x: TensorType, result: TensorType) -> tuple[Array, Array]:
    """Return the offsets in a frame of each window's pixels, and the index at which each window ends."""
    rows, columns = (
        np.arange(result.shape[1 + axis])[:, None] * op.stride[axis]
        + np.arange(op.kernel[axis]) * op.dilation[axis]
        - op.pads[axis]
        for axis in (0, 1)
    )
    row, column = rows[:, None, :, None], columns[None, :, None, :]
    is_inside = (row >= 0) & (row < x.shape[1]) & (column >= 0) & (column < x.shape[2])
    offsets = (row * x.shape[2] + column)[is_inside] * x.channels
    return offsets, is_inside.sum(axis=(2, 3)).cumsum().astype(np.uint64)


@compile_kernel
def _pool_frames(
    vector_type: Any, frames: Array, offsets: Array, stops: Array, is_max: bool, identity: int, result: Array
) -> None:
    channel_count, result_index = result.shape[-1], 0
    for frame_start in range(0, frames.size, frames.shape[1]):
        for channel in range(0, channel_count, get_lane_count(vector_type)):
            k, address = np.uint64(0), result_index + channel
            for stop in stops:
                y = to_vector(vector_type, identity)
                while k < stop:
                    x = load_vector(vector_type, frames, frame_start + channel + offsets[k])
                    y = max(y, x) if is_max else y + x
                    k += np.uint64(1)
                store_vector(result, address, y)
                address += channel_count
        result_index += len(stops) * channel_count
