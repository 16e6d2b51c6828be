"""Convolution and pooling on [T, B, C, H, W] arrays."""

from collections.abc import Iterator
from functools import reduce
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from hapqc.ir import Array, Conv, ConvTranspose, Pool, TensorType, Window

_CHUNK_ELEMENTS = 1 << 16  # elements of windows in one product
_MIN_CHUNK_PIXELS = 512  # in one product, since each reads all the weights


def iterate_taps(x: Array, window: Window, fill: float) -> Iterator[tuple[int, int, Array]]:
    """Yield each kernel position of `window` with the channels-last pixels of `x` that it reads."""
    windows = _view_windows(x, window, fill)
    for row, column in np.ndindex(window.kernel):
        yield row, column, windows[..., row, column, :]


def _view_windows(x: Array, window: Window, fill: float = 0, dtype: type | None = None) -> Array:
    """Return `x` in `dtype`, padded with `fill`, as [T, B, result H, result W, kernel H, kernel W, C]."""
    top, left, bottom, right = window.pads
    padded = pixels = np.moveaxis(x, 2, -1)
    if any(window.pads) or pixels.strides[-1] != pixels.itemsize:
        *batch_shape, height, width, channel_count = pixels.shape
        shape = (*batch_shape, top + height + bottom, left + width + right, channel_count)
        padded = np.full(shape, fill, dtype or x.dtype)
        padded[:, :, top : top + height, left : left + width] = pixels
    padded = padded.astype(dtype or x.dtype, copy=False)
    spans = tuple(
        (size - 1) * dilation + 1 for size, dilation in zip(window.kernel, window.dilation, strict=True)
    )
    windows = sliding_window_view(padded, spans, (2, 3))[:, :, :: window.stride[0], :: window.stride[1]]
    return np.moveaxis(windows[..., :: window.dilation[0], :: window.dilation[1]], 4, -1)


def _select_exact_dtype(op: Conv, x: TensorType) -> type:
    """Return the fastest dtype in which no partial sum of `op` rounds, for the input type `x`."""
    if not x.is_integer:
        return np.float32
    bound = int(np.abs(op.weight, dtype=np.int64).sum(axis=(1, 2, 3)).max()) * x.range.magnitude
    return np.float32 if bound < 2**24 else np.float64 if bound < 2**53 else np.int64


def compute_conv(op: Conv, x: Array, x_type: TensorType) -> Array:
    """Convolve `x` as matrix products, in chunks whose copy of the windows fits the CPU cache."""
    dtype, groups = _select_exact_dtype(op, x_type), op.groups
    weight: Array = op.weight.astype(dtype, copy=False).reshape(groups, -1, *op.weight.shape[1:])
    filters = np.ascontiguousarray(weight.transpose(0, 3, 4, 2, 1)).reshape(groups, -1, weight.shape[1])
    windows = _view_windows(x.reshape(1, -1, *x.shape[2:]), op.window, dtype=dtype)[0]
    windows = np.moveaxis(windows.reshape(*windows.shape[:-1], groups, -1), -2, 0)
    frame_count, height, width = windows.shape[1:4]
    result = np.empty((frame_count, height, width, groups, weight.shape[1]), x.dtype)
    chunk_rows = max(_CHUNK_ELEMENTS // (groups * filters.shape[1]), _MIN_CHUNK_PIXELS) // width + 1
    chunk_frames = max(chunk_rows // height, 1)
    for n, y in product(range(0, frame_count, chunk_frames), range(0, height, chunk_rows)):
        chunk, target = (
            windows[:, n : n + chunk_frames, y : y + chunk_rows],
            result[n : n + chunk_frames, y : y + chunk_rows],
        )
        target[...] = (
            (chunk.reshape(groups, -1, filters.shape[1]) @ filters).swapaxes(0, 1).reshape(target.shape)
        )
    rows = result.reshape(*x.shape[:2], height, width * len(op.weight))
    rows += np.tile(op.bias.astype(x.dtype), width)  # broadcasting over a few channels is much slower
    return np.moveaxis(rows.reshape(*x.shape[:2], height, width, -1), -1, 2)


def compute_conv_transpose(op: ConvTranspose, x: Array, x_type: TensorType) -> Array:
    height, width = x.shape[3:]
    upsampled = np.zeros(
        (*x.shape[:3], (height - 1) * op.stride[0] + 1, (width - 1) * op.stride[1] + 1), x.dtype
    )
    upsampled[..., :: op.stride[0], :: op.stride[1]] = x
    pad_y, pad_x = ((op.weight.shape[2 + axis] - 1) * op.dilation[axis] for axis in (0, 1))
    pads = (pad_y, pad_x, pad_y + op.output_padding[0], pad_x + op.output_padding[1])
    flipped = Conv(
        op.name, op.inputs, op.weight[..., ::-1, ::-1], op.bias, (1, 1), pads, op.dilation, op.groups
    )
    full = compute_conv(flipped, upsampled, x_type)
    top, left, bottom, right = op.pads
    return full[..., top : full.shape[3] - bottom, left : full.shape[4] - right]


def compute_pool(op: Pool, x: Array, x_type: TensorType) -> Array:
    min_value = x_type.range.lo if x_type.is_integer else -np.inf
    combine, fill = (np.maximum, min_value) if op.kind == "max" else (np.add, 0)
    # Down the columns and then along the rows, so that a window of n x n takes 2n passes.
    top, left, bottom, right = op.pads
    for window in (
        Window((op.kernel[0], 1), (op.stride[0], 1), (top, 0, bottom, 0), op.dilation),
        Window((1, op.kernel[1]), (1, op.stride[1]), (0, left, 0, right), op.dilation),
    ):
        first, *others = (pixels for _, _, pixels in iterate_taps(x, window, fill))
        x = np.moveaxis(reduce(combine, others, first), -1, 2)
    return x
