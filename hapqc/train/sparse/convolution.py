"""The autograd node. The forward pass and the weight gradient take time proportional to the spike count."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from hapqc import ir
from hapqc.ir import Array
from hapqc.jit.float_vectors import LANES
from hapqc.train.buffers import acquire_buffer
from hapqc.train.sparse import winograd
from hapqc.train.sparse.kernels import (
    estimate_density,
    fill_input_gradient,
    gather_values,
    get_scatter_kernel,
)
from hapqc.train.sparse.layout import PaddedOutputLayout

_BREAK_EVEN_DENSITY = 0.25  # at this input density, torch's dense kernels on one thread are as fast
_MIN_MAC_COUNT = 1e7  # below this, JIT compilation does not pay off
_MAX_GRADIENT_CHANNELS = 32  # with more, torch's input gradient is near peak throughput
_get_layout = lru_cache(128)(PaddedOutputLayout)


def is_event_kernel_faster(op: ir.Conv, x: Tensor) -> bool:
    if not x.is_cpu or x.dtype != torch.float32 or op.groups > 1 or op.dilation != (1, 1):
        return False
    if x.shape[0] * math.prod(op.window.compute_output_size(*x.shape[2:])) * op.weight.size < _MIN_MAC_COUNT:
        return False
    return estimate_density(x.detach().numpy().ravel("K")) * torch.get_num_threads() < _BREAK_EVEN_DENSITY


def convolve_events(op: ir.Conv, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply `op` to `x` of [N, C, H, W] in either memory layout. The result is channels-last."""
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    if not (padding := -len(weight) % LANES):
        return _EventConvolutionFunction.apply(x, weight, bias, op.window)
    y = _EventConvolutionFunction.apply(
        x, pad(weight, (0,) * 7 + (padding,)), pad(bias, (0, padding)), op.window
    )
    return y.permute(0, 2, 3, 1)[..., :-padding].contiguous().permute(0, 3, 1, 2)


class _EventConvolutionFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, window: ir.Window) -> Tensor:
        layout = ctx.layout = _get_layout(window, tuple(x.shape[1:]), weight.shape[0])
        ctx.save_for_backward(x, weight)
        y = acquire_buffer(x.shape[0], *layout.output_size, layout.output_channels)
        _scatter_events(
            layout,
            x,
            _gather_into_buffer(_to_flat_array(weight), layout.patch_order),
            y,
            _to_flat_array(bias),
            is_backward=False,
        )
        return torch.from_numpy(y.transpose(0, 3, 1, 2))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        layout, (x, weight) = ctx.layout, ctx.saved_tensors
        output_grad = np.ascontiguousarray(grad.numpy().transpose(0, 2, 3, 1))
        patches_grad = _acquire_zeros(len(layout.patch_order))
        bias_grad = _acquire_zeros(layout.output_channels)
        _scatter_events(layout, x, patches_grad, output_grad, bias_grad, is_backward=True)
        weight_grad = _gather_into_buffer(patches_grad, layout.weight_order).reshape(weight.shape)
        x_grad = _compute_input_gradient(layout, x, weight, output_grad) if ctx.needs_input_grad[0] else None
        return x_grad, torch.from_numpy(weight_grad), torch.from_numpy(bias_grad), None


def _scatter_events(
    layout: PaddedOutputLayout, x: Tensor, patches: Array, y: Array, bias: Array, is_backward: bool
) -> None:
    images = x.detach().numpy()
    if images.flags.c_contiguous:
        offsets = layout.channels_first
    else:
        images, offsets = images.transpose(0, 2, 3, 1), layout.channels_last
    kernel = get_scatter_kernel(layout.patch[0], layout.patch[1] * layout.output_channels)
    padded = _acquire_zeros(layout.float_count)
    kernel(
        images.ravel(), offsets, patches, padded, layout.geometry, layout.patch, y.ravel(), bias, is_backward
    )


def _compute_input_gradient(layout: PaddedOutputLayout, x: Tensor, weight: Tensor, grad: Array) -> Tensor:
    image_count, channels, height, width = x.shape
    if winograd.is_winograd_faster(layout.window, x.shape):
        return winograd.compute_input_gradient(layout.window, x.shape, weight, grad)
    if channels <= _MAX_GRADIENT_CHANNELS and channels % LANES == 0 and torch.get_num_threads() == 1:
        x_grad = acquire_buffer(image_count, height * width, channels)
        padded = _acquire_zeros(layout.float_count)
        weights = _gather_into_buffer(_to_flat_array(weight), layout.lane_order)
        fill_input_gradient(
            grad.ravel(), weights, layout.pixel_groups, padded, layout.geometry, layout.patch, x_grad
        )
        return torch.from_numpy(x_grad.reshape(image_count, height, width, channels).transpose(0, 3, 1, 2))
    top, left, bottom, right = layout.window.pads
    if (top, left) != (bottom, right):  # torch supports only symmetric padding
        x = pad(x, (left, right, top, bottom))
    symmetric_pads = (0, 0) if x.shape[2:] != (height, width) else (top, left)
    geometry = layout.window.stride, symmetric_pads, (1, 1), False, (0, 0), 1
    result, *_ = torch.ops.aten.convolution_backward(
        torch.from_numpy(grad).permute(0, 3, 1, 2), x, weight, None, *geometry, (True, False, False)
    )
    return result[:, :, top - symmetric_pads[0] :, left - symmetric_pads[1] :][:, :, :height, :width]


def _gather_into_buffer(values: Array, order: Array) -> Array:
    gather_values(values, order, result := acquire_buffer(len(order)))
    return result


def _acquire_zeros(count: int) -> Array:
    (result := acquire_buffer(count)).fill(0)
    return result


def _to_flat_array(tensor: Tensor) -> Array:
    return tensor.detach().numpy().ravel()
