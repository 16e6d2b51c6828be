"""Gives an untrained network the weight sparsity and firing rates that determine hardware cost."""

import math
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from hapqc.ir import BLOCK
from hapqc.train.models.arsnn import ARSNN
from hapqc.train.nn.layers import LIF

_BISECTION_COUNT = 16
_THRESHOLD_OCTAVES = 10  # searched either side of the current's mean magnitude

_MAX_DOUBLING_COUNT = 8


@torch.no_grad()
def make_lively(
    module: nn.Module,
    example: Tensor,
    *,
    rate: float = 0.2,
    keep: float = 1.0,
    weight_bits: int | None = None,
    seed: int = 0,
) -> dict[str, float]:
    """Overwrite the weights, batch-norm statistics and thresholds of `module`; return each LIF's rate.

    Weights are uniform, quantised to `weight_bits` if given, and the fraction `keep` of each layer's blocks
    is non-zero. Thresholds target `rate` on `example`; a layer with little positive current stays below it.
    """
    if not (0 < rate < 1 and 0 <= keep <= 1):
        raise ValueError(f"rate must be in (0, 1) and keep in [0, 1], got rate={rate} and keep={keep}")
    generator = torch.Generator().manual_seed(seed)
    rates: dict[str, float] = {}
    names = {layer: name for name, layer in module.named_modules()}

    def set_threshold(layer: LIF, inputs: tuple[Tensor]) -> None:
        rates[names[layer]] = _set_threshold(layer, inputs[0], rate)

    with ExitStack() as hooks:
        for layer in module.eval().modules():
            if isinstance(layer, nn.Conv1d | nn.Conv2d | nn.Linear):
                _randomise_weights(layer, keep, weight_bits, generator)
            elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_pre_hook(_set_statistics))
            elif isinstance(layer, ARSNN):
                hooks.enter_context(layer.register_forward_pre_hook(partial(_set_input_gain, rate=rate)))
            elif isinstance(layer, LIF) and layer.config.fire != "none":
                hooks.enter_context(layer.register_forward_pre_hook(set_threshold))
        module(example)
    return rates


def _set_input_gain(layer: ARSNN, inputs: tuple[Tensor], rate: float) -> None:
    """Double the input weights of `layer` until the fraction `rate` of its frame is non-zero."""
    for _ in range(_MAX_DOUBLING_COUNT):
        if layer.forward(inputs[0]).ne(0).float().mean() >= rate:
            break
        layer.get_parameter("input.2.weight").mul_(2)


def _randomise_weights(
    layer: nn.Conv1d | nn.Conv2d | nn.Linear, keep: float, bits: int | None, generator: torch.Generator
) -> None:
    shape, fan_in = layer.weight.shape, layer.weight[0].numel()
    if bits is None:
        weight = 2 * torch.rand(shape, generator=generator) - 1
    else:
        half = 2 ** (bits - 1)
        weight = torch.randint(-half, half, shape, generator=generator) / half
    block_count = math.ceil(shape[0] / BLOCK) * fan_in
    is_kept = (torch.randperm(block_count, generator=generator) < round(keep * block_count)).reshape(
        -1, *shape[1:]
    )
    scale = 2.0 ** round(math.log2(3 / fan_in) / 2)  # about unit gain; a power of two scales without rounding
    layer.weight.copy_(weight * is_kept.repeat_interleave(BLOCK, dim=0)[: shape[0]] * scale)
    if layer.bias is not None:
        layer.bias.zero_()


def _set_statistics(layer: nn.Module, inputs: tuple[Tensor]) -> None:
    variance, mean = torch.var_mean(inputs[0].transpose(0, 1).flatten(1), dim=1, correction=0)
    layer.get_buffer("running_mean").copy_(mean)
    layer.get_buffer("running_var").copy_(torch.where(variance > 0, variance, 1))


def _set_threshold(layer: LIF, x: Tensor, rate: float) -> float:
    centre = math.log2(x.abs().mean().item() or 1)
    low, high = centre - _THRESHOLD_OCTAVES, centre + _THRESHOLD_OCTAVES
    for _ in range(_BISECTION_COUNT):
        middle = (low + high) / 2
        layer.threshold.fill_(2**middle)
        measured_rate = layer.run_sequence(x)[0].mean().item()
        low, high = (middle, high) if measured_rate > rate else (low, middle)
    return measured_rate
