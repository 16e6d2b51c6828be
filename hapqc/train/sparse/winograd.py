"""The input gradient of a 3x3 convolution by Winograd's F(4x4, 3x3), with a quarter of the multiplications.

The transforms round, so the forward pass, which must be exact on integers, does not use them.
Numba invalidates its cache only when this file changes, so edit it whenever `jit/float_vectors.py` changes.
"""

import numpy as np
import torch
from torch import Tensor

from hapqc import ir
from hapqc.ir import Array
from hapqc.jit.float_vectors import LANES, PIXEL_GROUP_SIZE, copy_vector, define_linear_map, sum_products
from hapqc.jit.kernels import compile_kernel
from hapqc.support.integers import ceil_div
from hapqc.train.buffers import acquire_buffer

_MIN_CHANNELS = 32  # with fewer, the transforms cost more than they save
_MIN_TILE_COUNT = 16  # the same for the transform of the weights
_MIN_TILE_OCCUPANCY = 0.5
_CHUNK_TILE_COUNT = 24  # a multiple of PIXEL_GROUP_SIZE whose transformed tiles stay in the cache

# The matrices for the interpolation points 0, 1, -1, 2, -2 and infinity.
_transform_input = define_linear_map(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_transform_output = define_linear_map(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)
_TAP_MATRIX = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_FLIPPED_KERNEL_MATRIX = torch.from_numpy(np.kron(_TAP_MATRIX, _TAP_MATRIX)[:, ::-1].astype(np.float32))


def is_winograd_faster(window: ir.Window, shape: torch.Size) -> bool:
    """Return whether `compute_input_gradient` supports `window` on inputs of `shape`, and pays off."""
    image_count, channels, height, width = shape
    tile_count = ceil_div(height, 4) * ceil_div(width, 4)
    return (
        (window.kernel, window.stride) == ((3, 3), (1, 1))
        and torch.get_num_threads() == 1
        and max(window.pads) <= 2
        and channels >= _MIN_CHANNELS
        and channels % LANES == 0
        and image_count * tile_count >= _MIN_TILE_COUNT
        and height * width >= _MIN_TILE_OCCUPANCY * 16 * tile_count
    )


def compute_input_gradient(window: ir.Window, shape: torch.Size, weight: Tensor, grad: Array) -> Tensor:
    """Return the gradient of the input of `shape`. `grad` is [N, H, W, C], with C a multiple of 16."""
    image_count, channels, height, width = shape
    taps = weight.detach().unflatten(1, (-1, LANES)).transpose(0, 1).reshape(-1, 9)
    weights = acquire_buffer(36, len(taps))  # [36, group of 16 inputs, output, input of the group]
    torch.mm(_FLIPPED_KERNEL_MATRIX, taps.T, out=torch.from_numpy(weights))
    result = acquire_buffer(image_count, height + -height % 4, width + -width % 4, channels)
    # The extra vector keeps the tiles out of one another's cache sets.
    tiles, products = (acquire_buffer(_CHUNK_TILE_COUNT, 36 * n + LANES) for n in weight.shape[:2])
    tiles.fill(0)
    _fill_gradient(grad, 2 - window.pads[0], 2 - window.pads[1], weights, tiles, products, result)
    return torch.from_numpy(result[:, :height, :width].transpose(0, 3, 1, 2))


@compile_kernel
def _fill_gradient(
    grad: Array, top: int, left: int, weights: Array, tiles: Array, products: Array, result: Array
) -> None:
    """Fill `result` from `grad`, which is padded by `top` and `left`. `tiles` and `products` are scratch."""
    image_count, height, width, channels = result.shape
    _, grad_height, grad_width, outputs = grad.shape
    padded, scratch = np.zeros((height + 2, width + 2, outputs), np.float32), np.empty(36 * LANES, np.float32)
    pitch, column_count, image_tile_count = padded[0].size, width // 4, height * width // 16
    for first in range(0, image_count * image_tile_count, len(tiles)):
        count = min(len(tiles), image_count * image_tile_count - first)
        for tile in range(count):
            image, index = divmod(first + tile, image_tile_count)
            for row in range(0 if index else grad_height):
                source = (image * grad_height + row) * grad_width * outputs
                for n in range(0, grad_width * outputs, LANES):
                    copy_vector(padded, (top + row) * pitch + left * outputs + n, grad, source + n)
            corner = 4 * (index // column_count * pitch + index % column_count * outputs)
            for lane in range(0, outputs, LANES):
                for n in range(6):
                    _transform_input(
                        scratch, n * LANES, 6 * LANES, padded, corner + n * outputs + lane, pitch
                    )
                for n in range(6):
                    target = tile * tiles.shape[1] + 6 * n * outputs + lane
                    _transform_input(tiles, target, outputs, scratch, 6 * n * LANES, LANES)
        _multiply_tiles(tiles, weights, products, count)
        for tile in range(count):
            tile_row, tile_column = divmod(first + tile, column_count)
            for lane in range(0, channels, LANES):
                for n in range(6):
                    source = tile * products.shape[1] + n * channels + lane
                    _transform_output(scratch, n * LANES, 6 * LANES, products, source, 6 * channels)
                for n in range(4):
                    target = ((4 * tile_row + n) * width + 4 * tile_column) * channels + lane
                    _transform_output(result, target, channels, scratch, 6 * n * LANES, LANES)


@compile_kernel
def _multiply_tiles(tiles: Array, weights: Array, products: Array, tile_count: int) -> None:
    """Multiply each of the 36 vectors of the first `tile_count` of `tiles` by its matrix in `weights`."""
    outputs, channels = tiles.shape[1] // 36, products.shape[1] // 36
    offsets = np.empty(2 * PIXEL_GROUP_SIZE, np.int64)
    for n in range(PIXEL_GROUP_SIZE):
        offsets[n], offsets[PIXEL_GROUP_SIZE + n] = n * products.shape[1], n * tiles.shape[1]
    for point in range(36):
        for lane in range(point * channels, (point + 1) * channels, LANES):
            for tile in range(0, tile_count, PIXEL_GROUP_SIZE):
                target, source = tile * products.shape[1] + lane, tile * tiles.shape[1] + point * outputs
                first = lane // LANES * outputs
                sum_products(products, target, tiles, source, offsets, weights, first, (1, outputs, 0, 0))
