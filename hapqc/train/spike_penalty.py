"""A differentiable count of synaptic operations, which determine the cycles of event-driven engines."""

from collections.abc import Mapping

import torch
from torch import Tensor

from hapqc import ir
from hapqc.options import Training
from hapqc.train.network import Network
from hapqc.train.network.spike_sources import has_spike_source


def is_penalised(graph: ir.Graph, training: Training) -> bool:
    """Return whether `training` has a spike or silence penalty and a layer of `graph` consumes spikes."""
    sources = (op.inputs[0] for op in graph.ops if isinstance(op, ir.Conv | ir.ConvTranspose))
    return bool(training.spike_penalty or training.silence_penalty) and any(
        has_spike_source(graph, source) for source in sources
    )


class SynapticOperationCounter:
    """Counts the pairs of a spike and an unpruned weight, ignoring border effects and counts."""

    def __init__(self, network: Network) -> None:
        self.fan_outs: dict[str, Tensor] = {}  # by value name: operations per spike in each channel
        types = network.graph.types
        for name, layer in network.layers.items():
            op, source = layer.op, layer.op.inputs[0]
            if has_spike_source(network.graph, source):
                mask = torch.ones_like(layer.weight) if layer.mask is None else layer.mask
                fan_out = mask.unflatten(0, (op.groups, -1)).sum(dim=(1, 3, 4)).flatten()
                fan_out = fan_out * (
                    types[name].pixels / types[source].pixels if isinstance(op, ir.Conv) else 1
                )
                self.fan_outs[source] = fan_out + self.fan_outs.get(source, 0)

    def count_operations(self, values: Mapping[str, Tensor]) -> Tensor:
        """Count the operations of each sample in `values`, which must hold every key of `fan_outs`."""
        counts = [
            values[name].sum(dim=(0, 3, 4), dtype=torch.float32) @ fan_out
            for name, fan_out in self.fan_outs.items()
        ]
        return torch.stack(counts).sum(dim=0)
