"""Removes channels from a graph. Channels tied by a residual, depthwise layer or feedback go together."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from hapqc import ir
from hapqc.ir import Array
from hapqc.pruning.masks import WeightOp, has_single_input_groups

Tie = tuple[Array, Array | int]


@dataclass(frozen=True, eq=False)
class TiedLayers:
    """Layers whose output channels can only be removed together, and the ids of those channels."""

    layers: tuple[str, ...]
    channels: Array


class ChannelGraph:
    """`ids_by_value[op name]` holds each channel's id, below `count`. Tied channels have the same id.

    The model's inputs and outputs are fixed, and are in no stage.
    """

    def __init__(self, graph: ir.Graph) -> None:
        self.graph = graph
        sizes = [value.channels for value in graph.types.values()]
        nodes = dict(
            zip(graph.types, np.split(1 + np.arange(sum(sizes)), np.cumsum(sizes)[:-1]), strict=True)
        )
        # Node 0 represents the channels that cannot be removed.
        ties: list[Tie] = [(nodes[port.value], 0) for port in (*graph.inputs, *graph.outputs)]
        for op in graph.ops:
            if isinstance(op, WeightOp) and op.groups > 1 and op.weight.shape[1] > 1:
                for group_nodes in (nodes[op.name], nodes[op.inputs[0]]):  # groups must stay equal in size
                    first_group = group_nodes[: len(group_nodes) // op.groups]
                    ties.append((group_nodes, np.tile(first_group, op.groups)))
            else:
                input_types = [graph.types[name] for name in op.inputs]
                sources = op.map_channels([nodes[name] for name in op.inputs], input_types)
                ties += [(nodes[op.name], source) for source in sources]
        labels = _label_components(ties, 1 + sum(sizes))
        self.count = int(labels.max()) + 1
        self.ids_by_value = {name: labels[indices] for name, indices in nodes.items()}
        self._fixed = labels[0]
        self.stages = self._find_stages()

    def _find_stages(self) -> list[TiedLayers]:
        removable_ids = {
            op.name: ids
            for op in self.graph.ops
            if isinstance(op, WeightOp) and not has_single_input_groups(op)
            if (ids := np.setdiff1d(self.ids_by_value[op.name], self._fixed)).size
        }
        labels = _label_components([(ids, ids[0]) for ids in removable_ids.values()], self.count)
        members: dict[int, list[str]] = {}
        for name, ids in removable_ids.items():
            members.setdefault(labels[ids[0]], []).append(name)
        return [TiedLayers(tuple(names), np.flatnonzero(labels == label)) for label, names in members.items()]

    def sum_by_channel(self, scores: Mapping[str, Array]) -> Array:
        """Sum per-channel `scores`, given by value name, for each channel id."""
        parts = (np.bincount(self.ids_by_value[name], score, self.count) for name, score in scores.items())
        return sum(parts, np.zeros(self.count))

    def build_value_masks(self, is_kept: Array) -> dict[str, Array]:
        """Convert the per-id mask `is_kept` to a mask per value. Every value keeps at least one channel."""
        is_kept = is_kept.copy()
        is_kept[self._fixed] = True
        for ids in self.ids_by_value.values():
            is_kept[ids[0]] |= not is_kept[ids].any()
        return {name: is_kept[ids] for name, ids in self.ids_by_value.items()}

    def remove_channels(self, is_kept: Array, means: Mapping[str, Array] | None = None) -> ir.Graph:
        """Return the graph with only the channels whose ids are set in `is_kept`.

        With per-channel `means`, the mean contribution of a removed input is added to the bias.
        """
        masks = self.build_value_masks(is_kept)
        return ir.verify_graph(
            self.graph.with_ops(_remove_op_channels(op, masks, means or {}) for op in self.graph.ops)
        )


def _label_components(ties: list[Tie], size: int) -> Array:
    pairs = np.concatenate([np.zeros((2, 0), int), *(np.broadcast_arrays(a, b) for a, b in ties)], axis=1)
    return connected_components(coo_array((np.ones(pairs.shape[1]), pairs), (size, size)), directed=False)[1]


def _remove_op_channels(op: ir.Op, masks: Mapping[str, Array], means: Mapping[str, Array]) -> ir.Op:
    output_mask = masks[op.name]
    match op:
        case ir.Conv() | ir.ConvTranspose():
            input_mask, bias = masks[op.inputs[0]], op.bias
            if has_single_input_groups(op):
                return replace(
                    op, weight=op.weight[output_mask], bias=bias[output_mask], groups=int(input_mask.sum())
                )
            input_mask = input_mask[: op.weight.shape[1]]
            if op.inputs[0] in means:
                overlap = np.prod(op.stride) if isinstance(op, ir.ConvTranspose) else 1
                input_means = (
                    means[op.inputs[0]].reshape(op.groups, -1).repeat(len(bias) // op.groups, axis=0)
                )
                contributions = op.weight.sum(axis=(2, 3)) * input_means
                removed_mean = contributions[:, ~input_mask].sum(axis=1) / overlap
                bias = (bias + removed_mean).astype(np.float32)
            return replace(op, weight=op.weight[output_mask][:, input_mask], bias=bias[output_mask])
        case ir.Select():
            return replace(op, channels=(np.cumsum(masks[op.inputs[0]]) - 1)[op.channels[output_mask]])
        case ir.OuterProductSum() | ir.MatrixVectorProduct():  # the channels of a head are tied
            return replace(op, head_count=int(output_mask.reshape(op.head_count, -1).any(axis=1).sum()))
        case ir.Delay():
            return replace(op, shape=(int(output_mask.sum()), *op.shape[1:]))
    per_channel: dict[str, Any] = {
        key: x[output_mask] for key, x in vars(op).items() if isinstance(x, np.ndarray) and len(x) > 1
    }
    return replace(op, **per_channel)
