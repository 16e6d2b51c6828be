"""Operations across the ranks of a torchrun job, which make N ranks compute the loss and gradient of one."""

import io
from collections.abc import Mapping
from typing import Any

import cloudpickle
import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor, nn

from hapqc.ir import Array


def broadcast_value[T](value: T, device: torch.device | str, group: Any) -> T:
    """Return rank 0's `value`. On other ranks, its tensors are on `device`."""
    contents: list[Any] = [None]
    if is_source := dist.get_rank() == 0:
        torch.save(
            value, buffer := io.BytesIO(), cloudpickle, pickle_protocol=5
        )  # streamed data holds closures
        contents = [buffer.getvalue()]
    dist.broadcast_object_list(contents, 0, group)
    return value if is_source else torch.load(io.BytesIO(contents[0]), device, weights_only=False)


def gather_batch(
    values: list[dict[str, Tensor]], targets: Mapping[str, Array], group: Any
) -> tuple[list[dict[str, Tensor]], dict[str, Array]]:
    """Concatenate the [T, B, ...] `values` and the `targets` of all ranks. Only local samples have gradients.

    Every rank then computes the loss of the whole batch, whatever that loss is normalised by.
    """
    shards: list[Any] = [None] * dist.get_world_size()
    arrays = [{name: x.detach().cpu().numpy() for name, x in entry.items()} for entry in values]
    dist.all_gather_object(shards, (arrays, dict(targets)), group)

    def concatenate_shards(index: int, name: str) -> Tensor:
        local = values[index][name]
        parts = [torch.from_numpy(shard[index][name]).to(local.device) for shard, _ in shards]
        parts[dist.get_rank()] = local
        return torch.cat(parts, dim=1)

    return (
        [{name: concatenate_shards(index, name) for name in entry} for index, entry in enumerate(values)],
        {key: np.concatenate([shard[key] for _, shard in shards]) for key in targets},
    )


def apply_shared_batch_norm(norm: nn.BatchNorm2d, x: Tensor) -> Tensor:
    """Apply `norm` in training mode with the statistics of all ranks. torch's SyncBatchNorm needs GPUs."""
    variance, mean = (value.double() for value in torch.var_mean(x.float(), dim=(0, 2, 3), correction=0))
    local_sums = x[:, 0].numel() * torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
    count, total, square_total = _SumOverRanks.apply(local_sums)
    mean = total / count
    variance = square_total / count - mean.square()
    with torch.no_grad():
        momentum = norm.momentum or 0
        norm.get_buffer("running_mean").lerp_(mean.float(), momentum)
        norm.get_buffer("running_var").lerp_((variance * count / (count - 1)).float(), momentum)
    gain = norm.weight * (variance + norm.eps).rsqrt()
    return torch.addcmul((norm.bias - mean * gain).float()[:, None, None], x, gain.float()[:, None, None])


class _SumOverRanks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        dist.all_reduce(total := x.clone(memory_format=torch.contiguous_format))
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _SumOverRanks.forward(ctx, grad)
