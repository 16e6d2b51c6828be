"""The stateless ops in torch, on [T, B, C, H, W]. Integers are stored in float tensors."""

from collections.abc import Callable
from functools import singledispatch

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from hapqc import ir
from hapqc.ir import Array
from hapqc.train.device_constants import to_constant
from hapqc.train.nn.dynamics import apply_straight_through
from hapqc.train.sparse import convolve_events, is_event_kernel_faster

_TABLE_SEGMENT_COUNT = 64  # a table's gradient is its mean slope over one segment on either side


def apply_per_step(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    return function(x.flatten(0, 1)).unflatten(0, x.shape[:2])


def _to_channels_last(images: Tensor) -> Tensor:
    """Convert `images` to the memory layout that torch's fast kernels require."""
    return images.contiguous(memory_format=torch.channels_last)


def apply_convolution(
    op: ir.Conv | ir.ConvTranspose, x: Tensor, weight: Tensor, bias: Tensor | None
) -> Tensor:
    """Apply `op` with `weight` and `bias` to `x` of [N, C, H, W]."""
    top, left, bottom, right = op.pads
    is_linear = x.shape[2:] == weight.shape[2:] and op.groups == 1 and not any(op.pads)
    if isinstance(op, ir.Conv) and not is_linear and is_event_kernel_faster(op, x):
        return convolve_events(op, x, weight, bias)
    # With channels last, oneDNN overruns a buffer in the weights' gradient of a strided 1x1 layer.
    is_unsafe = weight.shape[2:] == (1, 1) and op.stride != (1, 1)
    x = x.clone(memory_format=torch.contiguous_format) if is_unsafe else _to_channels_last(x)
    if isinstance(op, ir.ConvTranspose):
        by_input = weight.unflatten(0, (op.groups, -1)).transpose(1, 2).flatten(0, 1)
        y = functional.conv_transpose2d(x, by_input, None, op.stride, groups=op.groups, dilation=op.dilation)
        y = functional.pad(y, (0, op.output_padding[1], 0, op.output_padding[0]))
        y = y[..., top : y.shape[2] - bottom, left : y.shape[3] - right]
        return y if bias is None else y + bias[:, None, None]
    if is_linear:
        vectors, rows = (y.movedim(1, 3).flatten(1) for y in (x, weight))
        return functional.linear(vectors, rows, bias)[..., None, None]
    if (top, left) != (bottom, right):
        x, top, left = functional.pad(x, (left, right, top, bottom)), 0, 0
    return functional.conv2d(x, weight, bias, op.stride, (top, left), op.dilation, op.groups)


@singledispatch
def evaluate_op(op: ir.Op, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    """Compute the stateless `op` of `graph` on `inputs`. Add an op with `@evaluate_op.register`."""
    raise NotImplementedError(f"{type(op).__name__} has no torch form; add one with @evaluate_op.register")


@evaluate_op.register
def _evaluate_pool(op: ir.Pool, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    return apply_per_step(lambda images: _apply_pool(op, _to_channels_last(images)), inputs[0])


@evaluate_op.register
def _evaluate_add(op: ir.Add, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    return sum(inputs[1:], inputs[0])


@evaluate_op.register
def _evaluate_multiply(op: ir.Multiply, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    return inputs[0] * inputs[1]


@evaluate_op.register
def _evaluate_outer_product_sum(op: ir.OuterProductSum, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    a, b = (x.flatten(3).unflatten(2, (op.head_count, -1)) for x in inputs)
    return (a @ b.mT).flatten(2)[..., None, None]


@evaluate_op.register
def _evaluate_matrix_vector_product(
    op: ir.MatrixVectorProduct, inputs: list[Tensor], graph: ir.Graph
) -> Tensor:
    x = inputs[0].flatten(3).unflatten(2, (op.head_count, -1))
    matrix = inputs[1].reshape(*x.shape[:3], -1, x.shape[3])
    return (matrix @ x).reshape(*x.shape[:2], *graph.types[op.name].shape)


@evaluate_op.register
def _evaluate_affine(op: ir.Affine, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    (x,) = inputs
    return torch.addcmul(to_constant(op.offset, x), x, to_constant(op.gain, x))


@evaluate_op.register
def _evaluate_activation(op: ir.Activation, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    (x,) = inputs
    if op.kind != "relu":
        return functional.silu(x) if op.kind == "silu" else x.sigmoid() if op.kind == "sigmoid" else x.tanh()
    y = functional.leaky_relu(x, op.slope) if op.slope else x.relu()
    return y if op.ceiling is None else y.clamp(max=op.ceiling)


@evaluate_op.register
def _evaluate_rescale(op: ir.Rescale, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    (x,) = inputs
    gain, bias = (to_constant(array, x) for array in translate_rescale(op))
    return apply_rescale(op, gain, bias, x)


def translate_rescale(op: ir.Rescale) -> tuple[Array, Array]:
    """Return the real gain and bias of `op`."""
    return op.multiplier * 2.0**-op.shift, op.bias * 2.0**-op.shift


def apply_rescale(op: ir.Rescale, gain: Tensor, bias: Tensor, x: Tensor) -> Tensor:
    y = torch.addcmul(bias, x, gain)
    if op.shift:
        y.data.floor_()  # not recorded by autograd, so the gradient passes straight through
    return y.clamp(op.limits.lo, op.limits.hi) if op.limits else y


@evaluate_op.register
def _evaluate_table(op: ir.Table, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    (x,) = inputs
    entries, index = to_constant(op.entries, x), x.detach().long() - op.first
    if not x.requires_grad:
        return entries[index]
    indices, radius = np.arange(len(entries)), max(len(entries) // _TABLE_SEGMENT_COUNT, 1)
    below, above = np.maximum(indices - radius, 0), np.minimum(indices + radius, len(entries) - 1)
    slopes = to_constant(
        (op.entries[above].astype(float) - op.entries[below]) / np.maximum(above - below, 1), x
    )
    return apply_straight_through(lambda _: entries[index], x * slopes[index])


@evaluate_op.register
def _evaluate_concat(op: ir.Concat, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    return torch.cat([x.flatten(0, 1) for x in inputs], dim=1).unflatten(0, inputs[0].shape[:2])


@evaluate_op.register
def _evaluate_select(op: ir.Select, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    return inputs[0].index_select(2, to_constant(op.channels, inputs[0]).long())


@evaluate_op.register
def _evaluate_flatten(op: ir.Flatten, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    return inputs[0].reshape(*inputs[0].shape[:2], -1, 1, 1)


@evaluate_op.register
def _evaluate_space_to_depth(op: ir.SpaceToDepth, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    blocks = inputs[0].unflatten(4, (-1, op.block)).unflatten(3, (-1, op.block))
    return blocks.permute(0, 1, 4, 6, 2, 3, 5).flatten(2, 4)


@evaluate_op.register
def _evaluate_upsample(op: ir.Upsample, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    (x,), (row_factor, column_factor) = inputs, op.factor
    if op.fill == "nearest":
        return apply_per_step(
            lambda y: functional.interpolate(_to_channels_last(y), scale_factor=op.factor), x
        )
    y = x.new_zeros(*x.shape[:3], x.shape[3] * row_factor, x.shape[4] * column_factor)
    y[..., ::row_factor, ::column_factor] = x
    return y


@evaluate_op.register
def _evaluate_repeat(op: ir.Repeat, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    return inputs[0].expand(graph.steps, *inputs[0].shape[1:])


@evaluate_op.register
def _evaluate_time_reduce(op: ir.TimeReduce, inputs: list[Tensor], graph: ir.Graph) -> Tensor:
    (x,) = inputs
    if op.kind == "last":
        return x[-1:]
    if op.kind == "max":
        return x.amax(dim=0, keepdim=True)
    total = x.sum(dim=0, keepdim=True)
    return total / len(x) if op.kind == "mean" and not graph.types[op.name].is_integer else total


def _apply_pool(op: ir.Pool, x: Tensor) -> Tensor:
    top, left, bottom, right = op.pads
    if any(op.pads):
        x = functional.pad(x, (left, right, top, bottom), value=-torch.inf if op.kind == "max" else 0)
    if op.kind == "max":
        return functional.max_pool2d(x, op.kernel, op.stride, dilation=op.dilation)
    if op.dilation == (1, 1):
        return functional.avg_pool2d(x, op.kernel, op.stride, divisor_override=1)
    ones = x.new_ones(x.shape[1], 1, *op.kernel)
    return functional.conv2d(x, ones, None, op.stride, 0, op.dilation, x.shape[1])
