"""Rounds the parameters of a quantisation-aware network for one training pass, to the compiler's integers.

The weights are rounded on their device, while the host computes the per-channel constants.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hapqc import ir
from hapqc.passes.stored_formats import to_integers
from hapqc.quantisation.lowering.constants import ConstantLowering
from hapqc.train.network.step_constants import StepConstants
from hapqc.train.network.synapses import WeightLayer
from hapqc.train.network.weight_rounding import CpuWeightRounder, FlatWeightRounder

_MAX_LOG_SCALE = 0.3  # within this range, a threshold still fits its membrane format


class IntegerParameters(NamedTuple):
    """An integer graph, and by name the tensors that its ops use instead of their own arrays."""

    graph: ir.Graph
    weights: Mapping[str, Tensor]
    biases: Mapping[str, Tensor]  # zeros that carry gradients; the later ops hold their values
    translations: Mapping[str, Any]  # of neurons and rescales
    output_scales: Sequence[Tensor]


class ParameterRounder:
    """Rounds the `layers` of the float `graph`, some of which have `log_scales`."""

    def __init__(
        self, graph: ir.Graph, layers: Mapping[str, WeightLayer], log_scales: Mapping[str, Tensor]
    ) -> None:
        integer = to_integers(graph)
        self.graph, self._lowering = graph, ConstantLowering(graph, integer)
        groups = self._lowering.summed_convs, self._lowering.batched_convs
        self._layers = {name: layers[name] for names in groups for name in names}
        self._log_scales = log_scales
        self._row_counts = [len(layer.weight) for layer in self._layers.values()]
        self._group_row_counts = [sum(len(layers[name].weight) for name in names) for names in groups]
        self.device = next(iter(layers.values())).weight.device
        rounder_class = CpuWeightRounder if self.device.type == "cpu" else FlatWeightRounder
        self._rounders = [
            rounder_class(integer, {name: layers[name] for name in names}) if names else None
            for names in groups
        ]
        scales = np.concatenate([integer.types[name].scales for name in self._layers])
        self._initial_scales = torch.tensor(scales, dtype=torch.float64, device=self.device)
        self._scales = torch.empty_like(self._initial_scales)

    @torch.no_grad()
    def compute_constants(self) -> StepConstants:
        """Round the current parameters."""
        summary = self._summarise_layers().cpu().numpy()
        self._round_group(1)  # a GPU does this while the host continues
        scales, biases, sums = np.split(summary, [len(self._scales), 2 * len(self._scales)])
        lowered = self._lowering.lower_constants(scales, biases, sums.reshape(2, -1))
        return StepConstants(lowered, self._lowering.batches)

    def _summarise_layers(self) -> Tensor:
        """Return the arguments of `lower_constants` as one vector."""
        if log_scales := [x.data for x in self._log_scales.values()]:
            torch._foreach_clamp_min_(log_scales, -_MAX_LOG_SCALE)
            torch._foreach_clamp_max_(log_scales, _MAX_LOG_SCALE)
        torch.mul(self._initial_scales, to_scale_factor(self._concatenate_log_scales()), out=self._scales)
        parts = [self._scales, self._concatenate_biases().double()]
        if rounder := self._rounders[0]:
            self._round_group(0)
            parts.append(rounder.sum_by_sign().flatten())
        return torch.cat(parts)

    def _round_group(self, index: int) -> None:
        if rounder := self._rounders[index]:
            rounder.round_weights(self._scales.split(self._group_row_counts)[index])

    def build_parameters(self, constants: StepConstants, vector: Tensor) -> IntegerParameters:
        """Return the integers of the last `constants`, with gradients. `vector` is theirs, on the device."""
        weights: dict[str, Tensor] = {}
        log_scales = self._concatenate_log_scales().split(self._group_row_counts)
        for rounder, log_scale in zip(self._rounders, log_scales, strict=True):
            weights |= rounder.attach_gradients(log_scale) if rounder else {}
        biases = self._concatenate_biases()
        terms = ((biases - biases.detach()) / self._scales.float()).split(self._row_counts)
        bias_terms = {
            name: term
            for (name, layer), term in zip(self._layers.items(), terms, strict=True)
            if layer.bias.requires_grad
        }
        graph = constants.lowered.build_graph()
        return IntegerParameters(graph, weights, bias_terms, *constants.unpack_vector(vector))

    def _concatenate_log_scales(self) -> Tensor:
        zeros = self._scales.new_zeros(max(self._row_counts), dtype=torch.float32)
        pairs = zip(self._layers, self._row_counts, strict=True)
        return torch.cat([self._log_scales.get(name, zeros[:row_count]) for name, row_count in pairs])

    def _concatenate_biases(self) -> Tensor:
        return torch.cat([layer.bias for layer in self._layers.values()])


def to_scale_factor(log_scale: Tensor) -> Tensor:
    return log_scale.clamp(-_MAX_LOG_SCALE, _MAX_LOG_SCALE).double().exp()
