"""Exploits zero weights without changing the function of the graph."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hapqc import ir
from hapqc.interpreter import Interpreter
from hapqc.ir import Array
from hapqc.ir.blocks import compute_block_mask, get_block_size, set_block_size
from hapqc.passes.manager.base import Context, Pass

_MAX_BLOCK_RATIO = 0.9  # channels are reordered only if that leaves at most this fraction of the blocks


@dataclass(frozen=True)
class LegaliseBlocks(Pass):
    """Drops dead channels, and reorders or pads the others where that leaves fewer blocks to store."""

    name = "legalise-blocks"

    def apply(self, graph: ir.Graph, context: Context) -> ir.Graph:
        graph = set_block_size(graph, context.target.block_size)
        ops: dict[str, Any] = dict(graph.by_name)
        # Scales that a model stores are in the order of its channels.
        convs = (
            [] if "formats" in graph.metadata else [op.name for op in graph.ops if isinstance(op, ir.Conv)]
        )
        for name in (*convs, *reversed(convs)):  # zero outputs propagate forwards, unused ones backwards
            if region := _find_region(graph, name):
                _reorder_channels(graph, ops, *region)
        for op in ops.values():
            if isinstance(op, ir.Conv):
                findings = context.findings.setdefault(op.name, {})
                findings["blocks_kept"] = float(
                    compute_block_mask(op.weight != 0, get_block_size(graph)).mean()
                )
                if added := len(op.weight) - graph.types[op.name].channels:
                    findings["channels_added" if added > 0 else "channels_dropped"] = abs(added)
        return graph.with_ops(ops.values())


def _find_region(graph: ir.Graph, conv: str) -> tuple[list[str], list[str]] | None:
    """Return `conv` with the channelwise ops after it, and the Convs that consume them.

    The result is None if anything else consumes them, or a Conv is grouped.
    """
    members, consumers = [conv], []
    for name in members:
        for user in graph.users[name]:
            if isinstance(user, ir.Conv):
                consumers.append(user.name)
            elif user.is_channelwise and user.arity == 1 and not isinstance(user, ir.Delay):
                members.append(user.name)
            else:
                return None
    is_grouped = any(getattr(graph.by_name[name], "groups", 1) > 1 for name in (conv, *consumers))
    return (
        None if is_grouped or any(port.value in members for port in graph.outputs) else (members, consumers)
    )


def _reorder_channels(graph: ir.Graph, ops: dict[str, Any], members: list[str], consumers: list[str]) -> None:
    weight = ops[members[0]].weight
    used = weight.reshape(len(weight), -1) != 0
    is_live = np.any([ops[name].weight.any(axis=(0, 2, 3)) for name in consumers], axis=0)
    if not used[is_live].any(axis=1).all() and not graph.stateful:
        is_live &= used.any(axis=1) | ~_find_silent_channels(graph, ops, members, consumers)
    is_live = is_live if is_live.any() else np.arange(len(is_live)) == 0
    order = _select_channel_order(used, is_live, get_block_size(graph))
    if np.array_equal(order, np.arange(len(weight))):
        return
    for name in members:
        ops[name] = _select_channels(ops[name], order, len(weight))
    conv = ops[members[0]]
    ops[conv.name] = replace(conv, weight=conv.weight * (order >= 0)[:, None, None, None])
    for name in consumers:
        op = ops[name]
        rates = {key: vars(op)[key][order] for key in ("activity", "bit_rates") if vars(op)[key] is not None}
        if op.sampled_windows is not None:
            rates["sampled_windows"] = op.sampled_windows[..., order]
        ops[name] = replace(op, weight=op.weight[:, order] * (order >= 0)[:, None, None], **rates)


def _find_silent_channels(
    graph: ir.Graph, ops: dict[str, Any], members: list[str], consumers: list[str]
) -> Array:
    """Mark the channels in which all `consumers` read zeros while the Conv outputs only its bias."""
    conv = ops[members[0]]
    tensor_type = graph.types[conv.name]
    shape = (len(conv.weight), *tensor_type.shape[1:])
    source = ir.Input(
        conv.name, (), shape, tensor_type.timed, interval=tensor_type.interval, scale=conv.scale
    )
    ports = tuple(ir.Port(name, ops[name].inputs[0], "") for name in consumers)
    part = ir.Graph(
        "", graph.steps, (source, *(ops[x] for x in members[1:])), (ir.Port("", conv.name, ""),), ports
    )
    bias = np.broadcast_to(conv.bias[:, None, None], (graph.steps if tensor_type.timed else 1, 1, *shape))
    return ~np.any(
        [x.any(axis=(0, 1, 3, 4)) for x in Interpreter(part).run({conv.name: bias}).values()], axis=0
    )


def _select_channel_order(used: Array, is_live: Array, block_size: int) -> Array:
    """Return the indices of the channels to keep, in order; -1 is padding. `used` marks nonzero weights."""
    kept = np.flatnonzero(is_live)
    if len(used) <= block_size:
        return kept
    if len(is_live) - len(kept) < min(block_size, len(is_live) // 8) and len(is_live) % block_size == 0:
        kept = np.arange(len(is_live))  # a partial block would cost more in repacking than a few channels do
    groups = np.split(kept, np.searchsorted(kept, np.arange(block_size, len(used), block_size)))
    orders = [kept, _pad_groups([group for group in groups if group.size], block_size)]
    if (
        used[kept].mean() < _MAX_BLOCK_RATIO * compute_block_mask(used[kept], block_size).mean()
        and len(kept) <= 4096
    ):
        clusters = _cluster_channels(used[kept], block_size)
        orders += [
            kept[np.concatenate(clusters)],
            _pad_groups([kept[group] for group in clusters], block_size),
        ]
    # A padding channel is an extra neuron, so it counts as a fraction of a block per input.
    costs = [
        compute_block_mask(used[x] & (x >= 0)[:, None], block_size).sum()
        + (x < 0).sum() * used.shape[1] / block_size**2
        for x in orders
    ]
    best = int(np.argmin(costs))
    return orders[best] if costs[best] <= _MAX_BLOCK_RATIO * costs[0] else kept


def _pad_groups(groups: list[Array], block_size: int) -> Array:
    return np.concatenate(
        [*(np.pad(x, (0, block_size - len(x)), constant_values=-1) for x in groups[:-1]), groups[-1]]
    )


def _cluster_channels(used: Array, block_size: int) -> list[Array]:
    """Group the rows of `used` into blocks, each the densest remaining row and its nearest rows."""
    sample = used[:, :: -(-used.shape[1] // 2048)].astype(np.float32)
    sizes = sample.sum(axis=1)
    distance = sizes[:, None] + sizes - 2 * sample @ sample.T
    remaining, groups = np.argsort(-sizes, kind="stable"), []
    while remaining.size:
        nearest = np.argsort(distance[remaining[0], remaining], kind="stable")[:block_size]
        groups.append(np.sort(remaining[nearest]))
        remaining = np.delete(remaining, nearest)
    return groups


def _select_channels(op: ir.Op, order: Array, channel_count: int) -> ir.Op:
    changed: dict[str, Any] = {
        key: value[order]
        for key, value in vars(op).items()
        if isinstance(value, np.ndarray)
        and value.shape[:1] == (channel_count,)
        and (value.ndim == 3 or key == "scale" or (isinstance(op, ir.Conv) and key in ("weight", "bias")))
    }
    return replace(op, **changed)
