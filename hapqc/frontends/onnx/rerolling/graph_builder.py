"""Collects IR ops during rerolling, and then fuses, sorts and names them."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.graph.numpy_ops import collapse_axes
from hapqc.frontends.onnx.tracing.moves import is_padding
from hapqc.frontends.onnx.tracing.symbolic_values import Steps, compute_fingerprint


@dataclass(eq=False)
class PendingOp:
    """An op whose name and input names are not yet assigned."""

    op: ir.Op
    inputs: list[PendingOp]
    label: str
    source_order: int  # ops are listed in the source's order where they can be
    steps: Steps = ()  # the symbols that it computes, if any


@dataclass
class GraphBuilder:
    _ops_by_key: dict[Hashable, PendingOp] = field(default_factory=dict)

    def add_op(self, op: ir.Op, inputs: Sequence[PendingOp], label: str, source_order: int) -> PendingOp:
        key = (compute_fingerprint(op), *inputs)
        return self._ops_by_key.setdefault(key, PendingOp(op, list(inputs), label, source_order))

    def add_chain(
        self, ops: Sequence[ir.Op], inputs: Sequence[PendingOp], label: str, source_order: int
    ) -> PendingOp:
        for op in ops:
            inputs = [self.add_op(op, inputs, label, source_order)]
        return inputs[0]


def finalise_ops(inputs: Sequence[PendingOp], outputs: list[PendingOp]) -> dict[PendingOp, ir.Op]:
    """Return the ops that `outputs` need, in order. An entry of `outputs` may be replaced by an equal one."""
    pending_ops = _sort_ops([*inputs, *outputs])
    use_counts = Counter([*outputs, *(x for pending_op in pending_ops for x in pending_op.inputs)])
    replaced: dict[PendingOp, PendingOp] = {}
    for pending_op in pending_ops:
        pending_op.inputs = [replaced.get(x, x) for x in pending_op.inputs]
        _fuse_comparison(pending_op, use_counts)
        if len(pending_op.inputs) == 1 and use_counts[first := pending_op.inputs[0]] == 1:
            if op := _try_fuse_ops(first, pending_op):
                label = pending_op.label if isinstance(first.op, ir.Pool) else first.label
                pending_op.op, pending_op.inputs, pending_op.label, pending_op.source_order = (
                    op,
                    first.inputs,
                    label,
                    first.source_order,
                )
            if _is_identity(pending_op.op) and isinstance((source := pending_op.inputs[0]).op, ir.Pool):
                replaced[pending_op], use_counts[source] = (
                    source,
                    use_counts[source] + use_counts[pending_op] - 1,
                )
    for pending_op in pending_ops:
        pending_op.inputs = [replaced.get(x, x) for x in pending_op.inputs]
    outputs[:] = [replaced.get(x, x) for x in outputs]
    pending_ops = _sort_ops([*inputs, *outputs])
    names = _assign_names(pending_ops)
    return {s: replace(s.op, name=names[s], inputs=tuple(names[x] for x in s.inputs)) for s in pending_ops}


def _sort_ops(roots: Sequence[PendingOp]) -> list[PendingOp]:
    visit_order: dict[PendingOp, int] = {}
    consumers = defaultdict(list)
    pending = list(roots)
    while pending:
        if (pending_op := pending.pop()) not in visit_order:
            visit_order[pending_op] = len(visit_order)
            pending += pending_op.inputs
            for x in () if isinstance(pending_op.op, ir.Delay) else pending_op.inputs:
                consumers[x].append(pending_op)
    pending_input_counts = Counter(consumer for group in consumers.values() for consumer in group)
    ready = [(s.source_order, -visit_order[s], s) for s in visit_order if not pending_input_counts[s]]
    heapq.heapify(ready)
    order = []
    while ready:
        order.append(heapq.heappop(ready)[2])
        for consumer in consumers[order[-1]]:
            pending_input_counts[consumer] -= 1
            if not pending_input_counts[consumer]:
                heapq.heappush(ready, (consumer.source_order, -visit_order[consumer], consumer))
    return order


def _is_identity(op: ir.Op) -> bool:
    return isinstance(op, ir.Affine) and np.allclose(op.gain, 1, rtol=2e-7, atol=0) and not op.offset.any()


def _try_fuse_ops(first: PendingOp, second: PendingOp) -> ir.Op | None:
    """Return one op for `first` and `second` where ONNX needs two nodes for it, else None."""
    first_op, second_op = first.op, second.op
    if is_padding(first_op) and (
        isinstance(second_op, ir.Conv) or (isinstance(second_op, ir.Pool) and second_op.kind == "sum")
    ):
        top, left, bottom, right = np.add(first_op.pads, second_op.pads).tolist()
        return replace(second_op, pads=(top, left, bottom, right))
    if not isinstance(second_op, ir.Affine):
        return None
    is_shift = bool((second_op.gain == 1).all())
    is_same_layer = (
        is_shift or first.label == second.label or any(isinstance(x.op, ir.Pool) for x in first.inputs)
    )
    if isinstance(first_op, ir.Affine) and not first_op.offset.any() and is_same_layer:
        return replace(first_op, gain=collapse_axes(first_op.gain * second_op.gain), offset=second_op.offset)
    is_bias = is_shift and second_op.offset.shape[1:] == (1, 1) and second.label == first.label
    if isinstance(first_op, ir.Conv) and not first_op.bias.any() and is_bias:
        return replace(first_op, bias=first_op.bias + second_op.offset.ravel())
    return None


def _fuse_comparison(pending_op: PendingOp, use_counts: Counter[PendingOp]) -> None:
    """Make `pending_op` one neuron without a reset if it only thresholds an integrator with a floor."""
    op = pending_op.op
    if not isinstance(op, ir.Neuron) or op.fire not in ("ge", "gt"):
        return
    threshold, (source,) = op.threshold, pending_op.inputs
    if compute_fingerprint(op) != compute_fingerprint(
        ir.Neuron("", (), ir.to_parameter(0), threshold, op.fire, "none")
    ):
        return
    if isinstance(source.op, ir.Affine) and (source.op.gain == 1).all() and use_counts[source] == 1:
        threshold, (source,) = threshold - source.op.offset, source.inputs
    integrator = source.op
    if not isinstance(integrator, ir.Neuron) or integrator.fire != "none" or use_counts[source] > 1:
        return
    if integrator.v_min is not None and (threshold > integrator.v_min).all():  # the floor decides no spike
        pending_op.op = replace(integrator, threshold=threshold, fire=op.fire, reset="none", emit="spikes")
        pending_op.inputs = source.inputs


def _assign_names(pending_ops: Sequence[PendingOp]) -> dict[PendingOp, str]:
    """Name `pending_ops`. Of several ops from one node, the highest-ranked gets the node's label."""
    ranks = (
        ir.Input,
        ir.Neuron,
        ir.Conv,
        ir.ConvTranspose,
        ir.Pool,
        ir.TimeReduce,
        ir.Concat,
        ir.Activation,
        ir.Add,
    )
    ranked = sorted(
        pending_ops,
        key=lambda s: ((*ranks, type(s.op)).index(type(s.op)), getattr(s.op, "emit", "") == "membrane"),
    )
    owners: dict[str, PendingOp] = {}
    for pending_op in ranked:
        owners.setdefault(pending_op.label, pending_op)
    used_names, names = set(owners), {pending_op: label for label, pending_op in owners.items()}
    for pending_op in ranked:
        if pending_op not in names:
            is_same_class = type(owners[pending_op.label].op) is type(pending_op.op)
            requested = (
                pending_op.label
                if is_same_class
                else f"{pending_op.label}.{type(pending_op.op).__name__.lower()}"
            )
            if is_same_class and isinstance(pending_op.op, ir.Neuron) and pending_op.op.emit == "membrane":
                requested = f"{pending_op.label}.membrane"
            names[pending_op] = ir.create_unique_name(requested, used_names)
    return names
