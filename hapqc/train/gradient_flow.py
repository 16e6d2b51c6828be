"""Scores each weight's contribution to gradient flow, as in GraSP (Wang, Zhang and Grosse, 2020)."""

import torch
from torch import Tensor

from hapqc.dataset import Dataset
from hapqc.ir import Array, Graph
from hapqc.options import Training
from hapqc.train.network import Network, to_tensors
from hapqc.train.objectives import build_loss
from hapqc.train.ranks import select_device

_SAMPLE_COUNT = 256
_RELATIVE_STEP = 0.01  # of the weight norm; changes enough spikes that the difference is not noise


def compute_gradient_flow(graph: Graph, data: Dataset, training: Training) -> dict[str, Array]:
    """Return w * Hg on `data` for each weight of `graph`, up to a common factor.

    Spikes have no second derivative, so Hg is the finite difference of the surrogate gradient g along g.
    """
    network = Network(graph).to(select_device(training)).eval()
    compute_loss, sample = build_loss(network, data), data.select_spaced_samples(_SAMPLE_COUNT)
    weights = [layer.weight for layer in network.layers.values()]
    initial = [weight.detach().clone() for weight in weights]

    def compute_gradients(offsets: list[Tensor], distance: float) -> list[Tensor]:
        for weight, value, offset in zip(weights, initial, offsets, strict=True):
            weight.data = value + distance * offset
        network.zero_grad()
        for batch in sample.split_batches(training.batch_size):
            (
                len(batch) * compute_loss(network(to_tensors(batch.inputs, network.device)), batch.targets)
            ).backward()
        return [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights]

    direction = compute_gradients(initial, 0)
    weight_norm, gradient_norm = (
        torch.nn.utils.get_total_norm(tensors).item() for tensors in (initial, direction)
    )
    upper, lower = (
        compute_gradients(direction, sign * _RELATIVE_STEP * weight_norm / (gradient_norm or 1))
        for sign in (1, -1)
    )
    flows = (value * (a - b) for value, a, b in zip(initial, upper, lower, strict=True))
    return {name: flow.cpu().numpy() for name, flow in zip(network.layers, flows, strict=True)}
