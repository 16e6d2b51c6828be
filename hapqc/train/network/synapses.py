"""The parameters of one Conv or ConvTranspose."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from hapqc import ir
from hapqc.ir import Array
from hapqc.train.collectives import apply_shared_batch_norm
from hapqc.train.network.stateless import apply_convolution


class WeightLayer(nn.Module):
    """Weights outside `mask` are zero and get no gradient. A zero bias stays zero."""

    mask: Tensor | None

    def __init__(self, op: ir.Conv | ir.ConvTranspose, mask: Array | None) -> None:
        super().__init__()
        self.op = op
        self.weight = nn.Parameter(torch.tensor(op.weight, dtype=torch.float32))
        self.bias = nn.Parameter(torch.tensor(op.bias, dtype=torch.float32), bool(op.bias.any()))
        self.norm: nn.BatchNorm2d | None = None
        self.uses_bfloat16 = self.shares_statistics = False  # both apply only in training mode
        mask_tensor = None if mask is None or mask.all() else torch.tensor(mask, dtype=torch.float32)
        self.register_buffer("mask", mask_tensor, persistent=False)

    def get_masked_weight(self) -> Tensor:
        return self.weight if self.mask is None else self.weight * self.mask

    def build_forward(self) -> Callable[[Tensor], Tensor]:
        """Build the layer's function for one forward pass."""
        norm = self.norm if self.training else None
        weight, bias = (self.get_masked_weight(), None) if norm else self.fold_batch_norm()
        bias = bias if self.bias.requires_grad or self.norm else None
        if self.training and self.uses_bfloat16:
            weight, bias = weight.bfloat16(), None if bias is None else bias.bfloat16()

        def run_layer(x: Tensor) -> Tensor:
            y = apply_convolution(self.op, x.to(weight.dtype), weight, bias)
            if norm is None:
                return y
            return apply_shared_batch_norm(norm, y) if self.shares_statistics else norm(y)

        return run_layer

    def fold_batch_norm(self) -> tuple[Tensor, Tensor]:
        if self.norm is None:
            return self.get_masked_weight(), self.bias
        mean, variance = map(self.norm.get_buffer, ("running_mean", "running_var"))
        gain = self.norm.weight / (variance + self.norm.eps).sqrt()
        return self.get_masked_weight() * gain[:, None, None, None], self.norm.bias - mean * gain

    def to_op(self) -> ir.Op:
        weight, bias = (
            tensor.detach().cpu().numpy() + 0 for tensor in self.fold_batch_norm()
        )  # a copy, without -0
        return replace(self.op, weight=weight, bias=bias)

    @torch.no_grad()
    def add_norm(self, result: Tensor) -> None:
        """Add batch norm that is an identity for the statistics of the layer's [T, B, C, H, W] `result`."""
        mean = result.mean(dim=(0, 1, 3, 4))
        variance = (result - mean[:, None, None]).square_().mean(dim=(0, 1, 3, 4))
        self.norm = nn.BatchNorm2d(len(mean), eps=1e-4 * (variance.mean().item() or 1), device=mean.device)
        self.norm.get_buffer("running_mean").copy_(mean - self.bias)
        self.norm.get_buffer("running_var").copy_(variance)
        self.norm.weight.copy_((variance + self.norm.eps).sqrt())
        self.norm.bias.copy_(mean)
        self.bias.requires_grad_(False)

    @torch.no_grad()
    def randomise_weights(self, generator: torch.Generator) -> None:
        """Draw uniform weights of about unit gain from `generator`."""
        bound = math.sqrt(3 / self.weight[0].numel())
        self.weight.copy_(bound * (2 * torch.rand(self.weight.shape, generator=generator) - 1))
