"""The matrix products of two signals. Pixels are tokens, and each head is a run of consecutive channels.

Attention without softmax is MatrixVectorProduct(queries, OuterProductSum(values, keys)).
"""

from dataclasses import dataclass

import numpy as np

from hapqc.ir.ops.base import Op, require_condition
from hapqc.ir.types import Array, Interval, TensorType


@dataclass(frozen=True, eq=False)
class OuterProductSum(Op):
    """y[head, i, j] = the sum over all pixels of a[head, i] * b[head, j], as the channels of one pixel."""

    head_count: int = 1

    arity = 2

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        a, b = inputs
        require_condition((a.shape[1:], a.timed) == (b.shape[1:], b.timed), f"cannot multiply {a} and {b}")
        _require_heads(self.head_count, a, b)
        shape = (a.channels * b.channels // self.head_count, 1, 1)
        if not a.is_integer:
            return TensorType(shape, a.timed)
        scale = a.scales.reshape(self.head_count, -1, 1) * b.scales.reshape(self.head_count, 1, -1)
        return TensorType(shape, a.timed, a.range * b.range * Interval(a.pixels, a.pixels), scale.ravel())

    def map_channels(self, values: list[Array], inputs: list[TensorType]) -> list[Array]:
        a, b = values
        outer = np.broadcast_arrays(a.reshape(self.head_count, -1, 1), b.reshape(self.head_count, 1, -1))
        return [x.ravel() for x in outer]


@dataclass(frozen=True, eq=False)
class MatrixVectorProduct(Op):
    """y[head, i] = the sum over j of matrix[head, i, j] * x[head, j], at each pixel of x.

    The inputs are x and the matrices, which are the channels of one pixel.
    """

    head_count: int = 1

    arity = 2

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        x, matrix = inputs
        require_condition(
            matrix.pixels == 1 and matrix.channels % x.channels == 0 and matrix.timed == x.timed,
            f"the matrix must be one pixel with a multiple of the channels of {x}, got {matrix}",
        )
        _require_heads(self.head_count, x)
        column_count = x.channels // self.head_count
        shape = (matrix.channels // column_count, *x.shape[1:])
        if not x.is_integer:
            return TensorType(shape, x.timed)
        scales = matrix.scales.reshape(self.head_count, -1, column_count)
        scales = scales * x.scales.reshape(self.head_count, 1, column_count)
        require_condition(
            np.allclose(scales, scales[..., :1], rtol=1e-6, atol=0),
            "the products of a row differ in scale; rescale each input to one scale",
        )
        interval = x.range * matrix.range * Interval(column_count, column_count)
        return TensorType(shape, x.timed, interval, scales[..., 0].ravel())

    def map_channels(self, values: list[Array], inputs: list[TensorType]) -> list[Array]:
        x = values[0].reshape(self.head_count, 1, -1)
        x, matrix = np.broadcast_arrays(x, values[1].reshape(self.head_count, -1, x.shape[2]))
        return [operand[..., column].ravel() for operand in (x, matrix) for column in range(x.shape[2])]


def _require_heads(head_count: int, *inputs: TensorType) -> None:
    channel_counts = [x.channels for x in inputs]
    require_condition(
        head_count > 0 and not any(count % head_count for count in channel_counts),
        f"head_count must divide the channel counts {channel_counts}, got {head_count}",
    )
