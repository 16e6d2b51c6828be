"""Estimates the first-order effect of each weight on the loss."""

from collections.abc import Callable

import numpy as np

from hapqc.dataset import Dataset
from hapqc.ir import Array, Graph
from hapqc.options import Training
from hapqc.train.network import Network, to_tensors
from hapqc.train.objectives import build_loss
from hapqc.train.ranks import select_device

_MAX_BATCH_COUNT = 32


def compute_taylor_importance(
    graph: Graph, data: Dataset, training: Training, sum_by_unit: Callable[[Array], Array]
) -> dict[str, Array]:
    """Sum |<dL/dW, W>| per unit over batches of `data`. `sum_by_unit` reduces weights to units."""
    network = Network(graph).to(select_device(training))
    compute_loss = build_loss(network, data)
    order = np.random.default_rng(training.seed).permutation(len(data))[
        : _MAX_BATCH_COUNT * training.batch_size
    ]
    totals = {name: sum_by_unit(np.zeros(layer.weight.shape)) for name, layer in network.layers.items()}
    for start in range(0, len(order), training.batch_size):
        batch = data.select_samples(np.sort(order[start : start + training.batch_size]))
        network.zero_grad()
        compute_loss(network(to_tensors(batch.inputs, network.device)), batch.targets).backward()
        for name, layer in network.layers.items():
            if layer.weight.grad is not None:
                totals[name] += np.abs(sum_by_unit((layer.weight.grad * layer.weight).detach().cpu().numpy()))
    return totals
