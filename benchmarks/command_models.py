"""The torch module that `benchmarks.commands` exports."""

import torch
from torch import Tensor, nn

from hapqc.train import LIF, make_lively
from hapqc.train.models.arsnn import ARSNN
from hapqc.train.nn.export_markers import fold_time, hardware_input, unfold_time

STEP_COUNT = 3


class EmbeddedNetwork(nn.Module):
    """ARSNN, a spiking layer of `channel_count` channels, and a readout."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        self.embedding, self.neuron = ARSNN(), LIF()
        self.first, self.last = nn.Conv2d(2, channel_count, 3, 2, 1), nn.Conv2d(channel_count, 16, 3, 2, 1)

    def forward(self, slices: Tensor) -> Tensor:
        current = self.first(hardware_input(self.embedding(slices), "frame"))
        spikes = self.neuron(torch.stack([current] * STEP_COUNT))
        return unfold_time(self.last(fold_time(spikes)), STEP_COUNT).mean(dim=0)


def build_module(channel_count: int) -> tuple[nn.Module, Tensor]:
    """Return an untrained EmbeddedNetwork of `channel_count` channels, and an example input of two slices."""
    example = torch.randint(3, (1, 2, 2, 16, 16), generator=torch.Generator().manual_seed(0)).float()
    make_lively(module := EmbeddedNetwork(channel_count), example)
    return module, example
