"""Concatenation of channels. NumPy is slow on narrow values, since it copies one pixel at a time."""

from collections.abc import Callable, Sequence
from typing import Any

from hapqc.interpreter.compiled.memory import allocate_aligned_array, to_frames
from hapqc.interpreter.stateless import select_min_dtype
from hapqc.ir import Array, TensorType
from hapqc.jit.kernels import compile_kernel
from hapqc.jit.vectors import Vector, get_lane_count, load_vector, store_vector

_LANE_COUNT = 8


def compile_concat(input_types: Sequence[TensorType], result: TensorType) -> Callable[..., Array] | None:
    """Compile the concatenation of values of `input_types`, or return None to use NumPy."""
    if any(x.channels % _LANE_COUNT for x in input_types):
        return None
    dtype = select_min_dtype(result.range)
    vector_type = Vector(dtype, _LANE_COUNT)

    def concatenate_values(*inputs: Array) -> Array:
        y = allocate_aligned_array((*inputs[0].shape[:2], *result.shape[1:], result.channels), dtype)
        first_channel = 0
        for x in inputs:
            _copy_channels(vector_type, to_frames(x), x.shape[2], first_channel, y)
            first_channel += x.shape[2]
        return y.transpose(0, 1, 4, 2, 3)

    return concatenate_values


@compile_kernel
def _copy_channels(
    vector_type: Any, frames: Array, channel_count: int, first_channel: int, result: Array
) -> None:
    for pixel in range(frames.size // channel_count):
        source, target = pixel * channel_count, pixel * result.shape[-1] + first_channel
        for channel in range(0, channel_count, get_lane_count(vector_type)):
            store_vector(result, target + channel, load_vector(vector_type, frames, source + channel))
