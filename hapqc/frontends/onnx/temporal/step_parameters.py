"""Finds layers whose parameters differ from step to step, and rewrites each as one call over all steps."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.rerolling.recurrence import Evaluator
from hapqc.frontends.onnx.rerolling.unrolled_neurons import UnrolledNeuron
from hapqc.frontends.onnx.tracing.symbolic_values import Call, SymbolicValue, find_latest_step
from hapqc.frontends.onnx.tracing.trace import Trace
from hapqc.ir import Array
from hapqc.ir.ops.temporal import TimeAffine

_PROPORTION_TOLERANCE = 1e-5  # of a filter's greatest weight: a few roundings in float32


def merge_step_parameters(trace: Trace, neurons: Sequence[UnrolledNeuron], step_count: int) -> bool:
    """Rewrite the affine symbols of `trace` that differ by step. Return whether there were any.

    If so, `neurons` are outdated, and finding them again may reveal more such symbols.
    """
    symbols, has_merged = trace.symbol_table.symbols, False
    for sequence in list(_iterate_sequences(symbols, neurons, step_count)) if step_count > 1 else ():
        if not (ops := _factor_steps(sequence)):
            continue
        inputs = tuple(symbol.variables[0] for symbol in sequence)
        previous = _find_call(inputs)
        if previous and (composed := _try_compose_ops(previous.layer.ops[-1], ops[0])):
            ops, inputs = (*previous.layer.ops[:-1], composed), previous.inputs
        call, has_merged = Call(trace.symbol_table.intern_layer(*ops), inputs), True
        for step, symbol in enumerate(sequence):
            symbol.category, symbol.detail, symbol.operands, symbol.source_step = "call", call, (), step
    for symbol in symbols if has_merged else ():
        symbol.neuron = None
        if symbol.operands and symbol.category != "reduce":
            symbol.source_step = find_latest_step(x.source_step for x in symbol.operands)
    return has_merged


def _iterate_sequences(
    symbols: Sequence[SymbolicValue], neurons: Sequence[UnrolledNeuron], step_count: int
) -> Iterator[tuple[SymbolicValue, ...]]:
    """Yield the sequences of one symbol per step that apply the same kind of layer with other parameters."""
    first_uses, internal = _find_first_uses(symbols, neurons), _find_internal_symbols(neurons)
    groups: dict[Hashable, dict[Hashable, list[tuple[int, SymbolicValue]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for symbol in symbols:
        if symbol in internal or not (signature := _get_signature(symbol)):
            continue
        (x,) = symbol.variables
        if (step := first_uses.get(symbol) if x.step is None else x.step) is not None:
            source = x.value_class if symbol.category == "layer" else x.expression_class
            parameters = (symbol.detail, *(operand for operand in symbol.operands if operand is not x))
            groups[signature, source][parameters].append((step, symbol))
    for group in groups.values():
        by_step: list[list[SymbolicValue]] = [[] for _ in range(step_count)]
        for members in group.values() if len(group) > 1 else ():
            if len({step for step, _ in members}) < step_count:  # otherwise the same layer runs at every step
                for step, symbol in members:
                    by_step[min(step, step_count - 1)].append(symbol)
        if len(set(map(len, by_step))) == 1:  # parallel branches appear in the same order at every step
            yield from zip(*(sorted(row, key=lambda symbol: symbol.index) for row in by_step), strict=True)


def _get_signature(symbol: SymbolicValue) -> Hashable:
    """Return the kind of `symbol` without its parameters if it is affine in one value, else None."""
    if (
        symbol.category not in ("layer", "map")
        or len(symbol.variables) != 1
        or (symbol.node and symbol.node.ir_name)
    ):
        return None
    if symbol.category == "map":
        return symbol.op if symbol.is_linear else None
    match symbol.detail.ops:
        case [ir.Affine()]:
            return ir.Affine
        case [ir.Conv() as conv]:
            return conv.weight.shape, conv.window, conv.groups
    return None


def _find_first_uses(
    symbols: Sequence[SymbolicValue], neurons: Sequence[UnrolledNeuron]
) -> dict[SymbolicValue, int]:
    """Return the earliest step of a neuron or call that depends on each static symbol."""
    uses = [(u, step) for neuron in neurons for step, u in enumerate(neuron.membranes)]
    calls = dict.fromkeys(symbol.detail for symbol in symbols if symbol.category == "call")
    uses += [(x, step) for call in calls for step, x in enumerate(call.inputs) if x]
    first_uses: dict[SymbolicValue, int] = {}
    for root, step in sorted(uses, key=lambda use: use[1]):
        pending = [root]
        while pending:
            if (symbol := pending.pop()) not in first_uses:
                first_uses[symbol] = step
                pending += symbol.variables
    return first_uses


def _find_internal_symbols(neurons: Sequence[UnrolledNeuron]) -> set[SymbolicValue]:
    """Return the symbols that lie between one neuron's own membranes and comparisons."""
    internal = set()
    for neuron in neurons:
        pending, visited = [*neuron.membranes, *(x.symbol for x in neuron.comparisons)], set()
        while pending:
            if (symbol := pending.pop()) not in visited and symbol.category == "map":
                visited.add(symbol)
                pending += symbol.variables
                if any(x.neuron is neuron for x in symbol.variables):
                    internal.add(symbol)
    return internal


def _factor_steps(sequence: Sequence[SymbolicValue]) -> tuple[ir.Op, ...]:
    """Return the ops that compute `sequence` from its operands, or () if it has no such form."""
    first = sequence[0]
    if first.category == "layer" and isinstance(first.detail.ops[0], ir.Conv):
        return _factor_convs([symbol.detail.ops[0] for symbol in sequence])
    gains, offsets = (
        np.stack(np.broadcast_arrays(*x), 1) for x in zip(*map(_measure_affine, sequence), strict=True)
    )
    if gains.shape[2:] != (1, 1) or offsets.shape[2:] != (1, 1) or not np.isfinite(gains + offsets).all():
        return ()
    return (TimeAffine("", (), gains[..., 0].astype(np.float32), offsets[..., 0].astype(np.float32)),)


def _measure_affine(symbol: SymbolicValue) -> tuple[Array, Array]:
    """Return the gain and offset of `symbol`, each with three axes."""
    if symbol.category == "layer":
        return symbol.detail.ops[0].gain, symbol.detail.ops[0].offset
    at_zero, at_one = (Evaluator({symbol.variables[0]: np.full((1, 1, 1), x)})(symbol) for x in (0.0, 1.0))
    return at_one - at_zero, at_zero


def _factor_convs(convs: Sequence[ir.Conv]) -> tuple[ir.Op, ...]:
    """Undo an exporter's folding of each step's batch norm into its own copy of the weights."""
    filters = np.stack([conv.weight.reshape(len(conv.weight), -1) for conv in convs], axis=1)
    peaks = np.abs(filters).max(axis=2)
    shared = filters[np.arange(len(filters)), peaks.argmax(axis=1)]
    squares = np.einsum("ck,ck->c", shared, shared, dtype=np.float64)
    gains = (
        np.einsum("ctk,ck->ct", filters, shared, dtype=np.float64) / np.where(squares, squares, 1)[:, None]
    )
    gain = gains[..., None].astype(np.float32)
    if (np.abs(filters - gain * shared[:, None]).max(axis=2) > _PROPORTION_TOLERANCE * peaks).any():
        return ()
    conv = replace(convs[0], weight=shared.reshape(convs[0].weight.shape), bias=np.zeros_like(convs[0].bias))
    return conv, TimeAffine("", (), gain, np.stack([conv.bias for conv in convs], axis=1)[..., None])


def _find_call(steps: Sequence[SymbolicValue]) -> Call | None:
    """Return the call whose result is `steps`, if there is one."""
    call = steps[0].detail
    is_result = isinstance(call, Call) and all(
        x.detail is call and x.source_step == t for t, x in enumerate(steps)
    )
    return call if is_result else None


def _try_compose_ops(first: ir.Op, second: ir.Op) -> TimeAffine | None:
    """Return one op for `first` followed by `second`, which has one gain per step, or None."""
    if not (isinstance(first, TimeAffine) and isinstance(second, TimeAffine)):
        return None
    if first.is_matrix and len(second.gain) > 1:
        return None
    return replace(first, gain=first.gain * second.gain, offset=first.offset * second.gain + second.offset)
