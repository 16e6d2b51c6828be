"""Rounds the weights of all layers on their own device, to the integers that the compiler gives.

Like `quantise_weights`, it computes weight * input scale / scale in float64. Gradients pass straight through
the rounding and stop at saturation; that of a scale is from learned step size quantisation.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hapqc import ir
from hapqc.ir import Array
from hapqc.ir.ops.windowed import broadcast_input_channels
from hapqc.jit.kernels import compile_kernel
from hapqc.train.buffers import acquire_buffer
from hapqc.train.network.synapses import WeightLayer

_compile = partial(compile_kernel, nogil=True, error_model="numpy", fastmath={"nnan", "nsz"})
_compile_unordered = partial(_compile, fastmath=True)


class WeightRounder:
    """Rounds `layers` in the widths and input scales of their convolutions in the graph `integer`.

    A row is the weights of one output channel. Per-row vectors hold all layers in sequence.
    """

    def __init__(self, integer: ir.Graph, layers: Mapping[str, WeightLayer]) -> None:
        self.weights = {name: layer.weight for name, layer in layers.items()}
        self.max_values = []
        self.input_scales = []  # [1 or rows, weights per row]; 0 for a pruned weight
        for name, layer in layers.items():
            op = integer.by_name[name]
            assert isinstance(op, ir.Conv)
            self.max_values.append(float(ir.Interval.from_bits(op.weight_bits or 0).hi))
            scales = broadcast_input_channels(op, integer.types[op.inputs[0]].scales).astype(np.float64)
            scales = np.repeat(scales[:, :, 0, 0], op.window.taps, axis=1)
            self.input_scales.append(scales if layer.mask is None else scales * _to_rows(layer.mask.cpu()))

    def round_weights(self, scales: Tensor) -> None:
        """Round the current weights for the float64 `scales` of their rows. The other methods follow this."""
        raise NotImplementedError

    def sum_by_sign(self) -> Tensor:
        """Return the sums of each row's positive and negative integers, as [2, rows] of float64."""
        raise NotImplementedError

    def list_integers(self) -> list[Tensor]:
        raise NotImplementedError

    def compute_gradients(self, grads: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Return the gradients of the scales' logarithms and of the weights, from the integers' `grads`."""
        raise NotImplementedError

    def attach_gradients(self, log_scales: Tensor) -> dict[str, Tensor]:
        """Return the integers of each layer, as functions of its weights and of `log_scales`."""
        integers = _RoundingFunction.apply(self, log_scales, *self.weights.values())
        return dict(zip(self.weights, integers, strict=True))


class _RoundingFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rounder: WeightRounder, *_: Tensor) -> tuple[Tensor, ...]:
        ctx.rounder = rounder
        return tuple(rounder.list_integers())

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        log_scale_grad, weight_grads = ctx.rounder.compute_gradients(grads)
        return None, log_scale_grad, *weight_grads


class FlatWeightRounder(WeightRounder):
    """For GPUs: stock ops on one vector of all weights, so the launch count is independent of the depth."""

    def __init__(self, integer: ir.Graph, layers: Mapping[str, WeightLayer]) -> None:
        super().__init__(integer, layers)
        weights = list(self.weights.values())
        device, row_counts = weights[0].device, list(map(len, weights))
        self._row_lengths = torch.tensor(
            np.repeat([x[0].numel() for x in weights], row_counts), device=device
        )
        self._row_indices = torch.repeat_interleave(self._row_lengths).int()
        self._row_max_values = torch.tensor(np.repeat(self.max_values, row_counts), device=device)
        self._flat_input_scales = torch.cat(
            [
                torch.tensor(scales, device=device).expand(row_count, -1).flatten()
                for scales, row_count in zip(self.input_scales, row_counts, strict=True)
            ]
        )
        # The slopes are the derivatives of each integer by its weight and by the logarithm of its scale.
        self._integers, self._weight_slopes, self._scale_slopes = (
            torch.empty_like(self._row_indices, dtype=torch.float32) for _ in range(3)
        )

    def round_weights(self, scales: Tensor) -> None:
        scales, max_values = (x.index_select(0, self._row_indices) for x in (scales, self._row_max_values))
        weights = torch.cat([x.detach().flatten() for x in self.weights.values()])
        unrounded = weights * self._flat_input_scales / scales
        integers = unrounded.round().clamp_(-1 - max_values, max_values)
        is_passed = (unrounded - integers).abs_() <= 0.5
        self._integers.copy_(integers)
        torch.mul(self._flat_input_scales / scales, is_passed, out=self._weight_slopes)
        torch.sub(integers, unrounded * is_passed, out=self._scale_slopes)

    def sum_by_sign(self) -> Tensor:
        return torch.stack([self._sum_rows(x) for x in (self._integers.relu(), self._integers.clamp(max=0))])

    def list_integers(self) -> list[Tensor]:
        return self._split_layers(self._integers.data)

    def compute_gradients(self, grads: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        grad = torch.cat([x.flatten() for x in grads])
        return self._sum_rows(grad * self._scale_slopes), self._split_layers(grad * self._weight_slopes)

    def _sum_rows(self, x: Tensor) -> Tensor:
        return torch.segment_reduce(x.double(), "sum", lengths=self._row_lengths, unsafe=True)

    def _split_layers(self, x: Tensor) -> list[Tensor]:
        weights = self.weights.values()
        parts = x.split([weight.numel() for weight in weights])
        return [part.view(weight.shape) for part, weight in zip(parts, weights, strict=True)]


class CpuWeightRounder(WeightRounder):
    """One pass over each layer's weights per direction."""

    def round_weights(self, scales: Tensor) -> None:
        self._scales = scales.numpy().copy()
        self._integers = [acquire_buffer(*weight.shape) for weight in self.weights.values()]
        for (_, arguments), result in zip(self._list_arguments(), self._integers, strict=True):
            _round_rows(*arguments, _to_rows(result))

    def sum_by_sign(self) -> Tensor:
        sums = np.empty((2, len(self._scales)))
        for (rows, _), integers in zip(self._list_arguments(), self._integers, strict=True):
            _sum_by_sign(_to_rows(integers), sums[0, rows], sums[1, rows])
        return torch.from_numpy(sums)

    def list_integers(self) -> list[Tensor]:
        return list(map(torch.from_numpy, self._integers))

    def compute_gradients(self, grads: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        log_scale_grad, results = np.empty(len(self._scales)), [acquire_buffer(*x.shape) for x in grads]
        for (rows, arguments), grad, result in zip(self._list_arguments(), grads, results, strict=True):
            _fill_gradients(*arguments, _to_rows(grad), _to_rows(result), log_scale_grad[rows])
        return torch.from_numpy(log_scale_grad), list(map(torch.from_numpy, results))

    def _list_arguments(self) -> list[tuple[slice, tuple]]:
        """List each layer's rows in the scales, and the arguments that both kernels take."""
        entries, start = [], 0
        for weight, input_scales, max_value in zip(
            self.weights.values(), self.input_scales, self.max_values, strict=True
        ):
            rows = slice(start, start := start + len(weight))
            entries.append((rows, (_to_rows(weight.detach()), input_scales, self._scales[rows], max_value)))
        return entries


def _to_rows(x: Array | Tensor) -> Array:
    return np.ascontiguousarray(x.numpy() if isinstance(x, Tensor) else x).reshape(len(x), -1)


@_compile
def _round_rows(weights: Array, input_scales: Array, scales: Array, max_value: float, result: Array) -> None:
    for row in range(len(weights)):
        factors, scale = input_scales[row % len(input_scales)], scales[row]
        for n in range(weights.shape[1]):
            result[row, n] = min(
                max(np.rint(weights[row, n] * factors[n] / scale), -1 - max_value), max_value
            )


@_compile_unordered
def _sum_by_sign(integers: Array, positive_sums: Array, negative_sums: Array) -> None:
    for row in range(len(integers)):
        total, magnitude = 0.0, 0.0
        for n in range(integers.shape[1]):
            total += integers[row, n]
            magnitude += abs(integers[row, n])
        positive_sums[row], negative_sums[row] = (total + magnitude) / 2, (total - magnitude) / 2


@_compile_unordered
def _fill_gradients(
    weights: Array,
    input_scales: Array,
    scales: Array,
    max_value: float,
    grad: Array,
    weight_grad: Array,
    log_scale_grad: Array,
) -> None:
    for row in range(len(weights)):
        factors, reciprocal, total = input_scales[row % len(input_scales)], 1 / scales[row], 0.0
        for n in range(weights.shape[1]):
            factor = factors[n] * reciprocal
            unrounded = weights[row, n] * factor
            integer = min(max(np.rint(unrounded), -1 - max_value), max_value)
            passed = grad[row, n] * (abs(unrounded - integer) <= 0.5)
            weight_grad[row, n] = passed * factor
            total += grad[row, n] * integer - passed * unrounded
        log_scale_grad[row] = total
