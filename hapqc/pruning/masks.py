"""Converts scores to masks. A unit is the smallest removable item: a block, a group of filters or a weight.

A one-shot method needs only `prune_lowest(graph, {name: a score for each weight}, options)`.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hapqc import ir
from hapqc.ir import Array
from hapqc.ir.blocks import expand_block_mask, get_block_size
from hapqc.options import Granularity, Pruning, Scope
from hapqc.support.errors import InputError

WeightOp = ir.Conv | ir.ConvTranspose
ArraysByLayer = Mapping[str, Array]


class NonZeroCounts(NamedTuple):
    """The non-zero and total counts of weights and of blocks. The field names are JSON keys."""

    weights: int
    of_weights: int
    blocks: int
    of_blocks: int


def find_weight_layers(graph: ir.Graph) -> dict[str, WeightOp]:
    return {op.name: op for op in graph.ops if isinstance(op, WeightOp)}


def has_single_input_groups(op: WeightOp) -> bool:
    """Return whether `op` is depthwise with any channel multiplier, so each output follows one input."""
    return op.groups > 1 and op.weight.shape[1] == 1


def find_prunable_layers(graph: ir.Graph, granularity: Granularity) -> dict[str, WeightOp]:
    """Find the layers prunable at `granularity`: depthwise layers have no blocks, and outputs must stay."""
    layers = find_weight_layers(graph)
    if granularity != "weight":
        layers = {name: op for name, op in layers.items() if not has_single_input_groups(op)}
    if granularity == "filters":
        output_names = set(find_output_layers(graph))
        layers = {name: op for name, op in layers.items() if name not in output_names}
    if not layers:
        raise InputError(f'"{graph.name}" has no layer to prune by {granularity}; try another --granularity')
    return layers


def find_output_layers(graph: ir.Graph) -> list[str]:
    """Find the weight layers that reach an output of `graph` through no other weight layer."""
    visited, pending = set(), [port.value for port in graph.outputs]
    while pending:
        op = graph.by_name[pending.pop()]
        if op.name not in visited:
            visited.add(op.name)
            pending += () if isinstance(op, WeightOp) else op.inputs
    return [name for name in find_weight_layers(graph) if name in visited]


def sum_by_unit(values: Array, granularity: Granularity, block_size: int) -> Array:
    """Sum `values` of [out, in, rows, columns] per unit of `granularity`, keeping four axes."""
    if granularity == "weight":
        return values.astype(np.float64)
    blocks = np.add.reduceat(values, np.arange(0, len(values), block_size), axis=0, dtype=np.float64)
    return blocks if granularity == "block" else blocks.sum(axis=(1, 2, 3), keepdims=True)


def select_top_k(scores: Array, count: int) -> Array:
    """Return a mask of exactly `count` highest `scores`. Ties at the threshold are taken evenly spaced."""
    if count <= 0:
        return np.zeros(scores.shape, bool)
    threshold = np.partition(scores, -count, axis=None)[-count]
    is_kept, tied = scores > threshold, np.flatnonzero(scores == threshold)
    missing_count = count - np.count_nonzero(is_kept)
    is_kept.flat[tied[np.arange(missing_count) * len(tied) // missing_count]] = True
    return is_kept


def select_units(scores: ArraysByLayer, sparsity: float, scope: Scope) -> dict[str, Array]:
    """Return masks that remove the lowest `sparsity` of the units by `scores`, but never a layer's best."""

    def count_retained(total: int, min_count: int) -> int:
        return max(total - math.ceil(sparsity * total - 1e-9), min_count)

    if scope == "layer":
        return {name: select_top_k(units, count_retained(units.size, 1)) for name, units in scores.items()}
    joined = np.concatenate([units.ravel() for units in scores.values()]).astype(np.float64)
    starts = np.cumsum([0, *(units.size for units in scores.values())])
    joined[starts[:-1] + [units.argmax() for units in scores.values()]] = np.inf
    parts = np.split(select_top_k(joined, count_retained(len(joined), len(scores))), starts[1:-1])
    return {
        name: part.reshape(units.shape) for (name, units), part in zip(scores.items(), parts, strict=True)
    }


def demote_pruned_units(graph: ir.Graph, scores: ArraysByLayer, granularity: Granularity) -> dict[str, Array]:
    """Return `scores` with -inf for the units of `graph` that are already pruned."""
    layers, block_size = find_weight_layers(graph), get_block_size(graph)
    return {
        name: np.where(sum_by_unit(layers[name].weight != 0, granularity, block_size) > 0, units, -np.inf)
        for name, units in scores.items()
    }


def apply_masks(graph: ir.Graph, masks: ArraysByLayer, granularity: Granularity) -> ir.Graph:
    """Zero the units that are False in `masks`. A removed filter's bias is zeroed too."""
    ops = dict(graph.by_name)
    for name, op in find_weight_layers(graph).items():
        if name in masks:
            mask = (
                masks[name]
                if granularity == "weight"
                else expand_block_mask(masks[name], get_block_size(graph), len(op.weight))
            )
            bias = np.where(mask.ravel(), op.bias, 0) if granularity == "filters" else op.bias
            ops[name] = replace(op, weight=np.where(mask, op.weight, 0), bias=bias)
    metadata = {**graph.metadata, "pruning": {"granularity": granularity}}
    return replace(graph, ops=tuple(ops.values()), metadata=metadata)


def prune_lowest(
    graph: ir.Graph, scores: ArraysByLayer, options: Pruning, default_scope: Scope = "global"
) -> ir.Graph:
    """Remove the units with the lowest mean of `scores`, which broadcast against the weights."""
    granularity, block_size, means = options.granularity, get_block_size(graph), {}
    for name, op in find_prunable_layers(graph, granularity).items():
        sums = sum_by_unit(np.broadcast_to(scores[name], op.weight.shape), granularity, block_size)
        means[name] = sums / sum_by_unit(np.ones(op.weight.shape, bool), granularity, block_size)
    masks = select_units(
        demote_pruned_units(graph, means, granularity), options.sparsity, options.scope or default_scope
    )
    return apply_masks(graph, masks, granularity)


def count_non_zero_by_layer(graph: ir.Graph) -> dict[str, NonZeroCounts]:
    counts = {}
    for name, op in find_weight_layers(graph).items():
        blocks = sum_by_unit(op.weight != 0, "block", get_block_size(graph))
        counts[name] = NonZeroCounts(
            int(blocks.sum()), op.weight.size, int(np.count_nonzero(blocks)), blocks.size
        )
    return counts


def count_non_zero(graph: ir.Graph) -> NonZeroCounts:
    return NonZeroCounts(*map(sum, zip(*count_non_zero_by_layer(graph).values(), strict=True)))
