"""The semantics of each op without state."""

import math
from functools import singledispatch

import numpy as np

from hapqc import ir
from hapqc.interpreter.windows import compute_conv, compute_conv_transpose, compute_pool
from hapqc.ir import Array
from hapqc.support.errors import InputError


def select_min_dtype(interval: ir.Interval) -> np.dtype:
    """Return the smallest signed dtype that holds `interval`."""
    return np.min_scalar_type(-(1 << interval.signed_bits - 1))


@singledispatch
def interpret_op(op: ir.Op, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    """Compute `op` on the [T, B, C, H, W] arrays `inputs`. `x_type` is the type of the first input.

    Each op class adds its implementation with the `register` decorator, for floats and integers alike.
    Integers are int64, but if `op.preserves_scale` their dtype may only just hold the inputs and the result.
    """
    hint = "register one as in hapqc/interpreter/stateless.py"
    raise InputError(f'{type(op).__name__} "{op.name}" has no interpreter function; {hint}')


@interpret_op.register
def _evaluate_conv(op: ir.Conv, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return compute_conv(op, inputs[0], x_type)


@interpret_op.register
def _evaluate_conv_transpose(
    op: ir.ConvTranspose, inputs: list[Array], x_type: ir.TensorType, steps: int
) -> Array:
    return compute_conv_transpose(op, inputs[0], x_type)


@interpret_op.register
def _evaluate_pool(op: ir.Pool, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return compute_pool(op, inputs[0], x_type)


@interpret_op.register
def _evaluate_add(op: ir.Add, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return sum(inputs[1:], inputs[0])


@interpret_op.register
def _evaluate_multiply(op: ir.Multiply, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return inputs[0] * inputs[1]


@interpret_op.register
def _evaluate_outer_product_sum(
    op: ir.OuterProductSum, inputs: list[Array], x_type: ir.TensorType, steps: int
) -> Array:
    a, b = (
        x.reshape(*x.shape[:2], op.head_count, x.shape[2] // op.head_count, x_type.pixels) for x in inputs
    )
    y = _multiply_matrices(a, b.swapaxes(3, 4))
    return y.reshape(*y.shape[:2], math.prod(y.shape[2:]), 1, 1)


@interpret_op.register
def _evaluate_matrix_vector_product(
    op: ir.MatrixVectorProduct, inputs: list[Array], x_type: ir.TensorType, steps: int
) -> Array:
    x, matrix = inputs
    heads = (*x.shape[:2], op.head_count)
    row_count, column_count = matrix.shape[2] // x_type.channels, x_type.channels // op.head_count
    y = _multiply_matrices(
        matrix.reshape(*heads, row_count, column_count), x.reshape(*heads, column_count, x_type.pixels)
    )
    return y.reshape(*x.shape[:2], op.head_count * row_count, *x_type.shape[1:])


def _multiply_matrices(a: Array, b: Array) -> Array:
    """Return `a @ b`. Integers go through float64, which has fast kernels, where that is exact."""
    if a.dtype.kind == "i" and a.shape[-1] * math.prod(int(np.abs(x).max(initial=0)) for x in (a, b)) < 2**53:
        return (a.astype(np.float64) @ b.astype(np.float64)).astype(a.dtype)
    return a @ b


@interpret_op.register
def _evaluate_affine(op: ir.Affine, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return inputs[0] * op.gain + op.offset


@interpret_op.register
def _evaluate_activation(op: ir.Activation, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return apply_activation(op, inputs[0])


@interpret_op.register
def _evaluate_rescale(op: ir.Rescale, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    y = (inputs[0] * op.multiplier + op.bias) >> op.shift
    return np.clip(y, op.limits.lo, op.limits.hi) if op.limits else y


@interpret_op.register
def _evaluate_table(op: ir.Table, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return op.entries.astype(inputs[0].dtype)[inputs[0] - op.first]


@interpret_op.register
def _evaluate_concat(op: ir.Concat, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return np.concatenate(inputs, axis=2)


@interpret_op.register
def _evaluate_select(op: ir.Select, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return inputs[0][:, :, op.channels]


@interpret_op.register
def _evaluate_flatten(op: ir.Flatten, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return inputs[0].reshape(*inputs[0].shape[:2], -1, 1, 1)


@interpret_op.register
def _evaluate_space_to_depth(
    op: ir.SpaceToDepth, inputs: list[Array], x_type: ir.TensorType, steps: int
) -> Array:
    x, size = inputs[0], op.block
    height, width = x.shape[3] // size, x.shape[4] // size
    blocks = x.reshape(*x.shape[:3], height, size, width, size).transpose(0, 1, 4, 6, 2, 3, 5)
    return blocks.reshape(*x.shape[:2], -1, height, width)


@interpret_op.register
def _evaluate_upsample(op: ir.Upsample, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    x, (factor_y, factor_x) = inputs[0], op.factor
    if op.fill == "nearest":
        return np.moveaxis(np.moveaxis(x, 2, -1).repeat(factor_x, axis=3).repeat(factor_y, axis=2), -1, 2)
    y = np.zeros((*x.shape[:3], x.shape[3] * factor_y, x.shape[4] * factor_x), x.dtype)
    y[..., ::factor_y, ::factor_x] = x
    return y


@interpret_op.register
def _evaluate_repeat(op: ir.Repeat, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    return np.broadcast_to(inputs[0], (steps, *inputs[0].shape[1:]))


@interpret_op.register
def _evaluate_time_reduce(op: ir.TimeReduce, inputs: list[Array], x_type: ir.TensorType, steps: int) -> Array:
    (x,) = inputs
    if op.kind == "last":
        return x[-1:]
    if op.kind == "max":
        return x.max(axis=0, keepdims=True)
    total = x.sum(axis=0, keepdims=True)
    return total / len(x) if op.kind == "mean" and not x_type.is_integer else total


def count_saturations(op: ir.Rescale, x: Array, result: Array) -> int:
    """Count the elements of `x` that `op` clipped at the limits that `op.saturates` names."""
    if op.limits is None or op.saturates == "none" or not result.size:
        return 0
    count = 0
    for side, limit, find_extreme in (("low", op.limits.lo, np.min), ("high", op.limits.hi, np.max)):
        if op.saturates in (side, "both") and find_extreme(result) == limit:
            at_limit = result == limit
            multiplier, bias = (np.broadcast_to(p, x.shape)[at_limit] for p in (op.multiplier, op.bias))
            exact = (x[at_limit].astype(np.int64) * multiplier + bias) >> op.shift
            count += int(np.count_nonzero(exact < limit if side == "low" else exact > limit))
    return count


def apply_activation(op: ir.Activation, x: Array) -> Array:
    if op.kind == "relu":
        y = np.where(x < 0, x * op.slope, x)
        return y if op.ceiling is None else np.minimum(y, op.ceiling)
    if op.kind == "tanh":
        return np.tanh(x)
    sigmoid = 0.5 + 0.5 * np.tanh(0.5 * x)  # this form cannot overflow
    return sigmoid if op.kind == "sigmoid" else x * sigmoid
