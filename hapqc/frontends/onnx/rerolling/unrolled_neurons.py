"""Finds the neurons in unrolled arithmetic, and assigns a step to every symbol.

A value that is compared with a threshold, or rounded, is a membrane at one step. A membrane that is an
elementwise function of new input and of another membrane, or of its spikes, is that neuron's next step.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from hapqc.frontends.onnx.graph.numpy_ops import COMPARISONS
from hapqc.frontends.onnx.rerolling.comparisons import (
    ROUNDINGS,
    Consumers,
    ThresholdComparison,
    iterate_comparisons,
)
from hapqc.frontends.onnx.tracing.symbolic_values import SymbolicValue, find_latest_step

MAX_SEARCH_SYMBOLS = 48  # symbols after a membrane that are searched for the next step's membrane


@dataclass(eq=False)
class UnrolledNeuron:
    membranes: list[SymbolicValue] = field(default_factory=list)  # one per step, before the reset
    comparisons: list[ThresholdComparison] = field(default_factory=list)
    is_gated: bool = (
        False  # its spikes at different steps are combined nonlinearly, as in a refractory period
    )


def find_unrolled_neurons(symbols: Sequence[SymbolicValue]) -> list[UnrolledNeuron]:
    """Return the neurons of more than one step, and set the steps, neuron and classes of all `symbols`."""
    consumers: Consumers = defaultdict(list)
    spike_functions: set[SymbolicValue] = set()  # the symbols that depend on the input only through spikes
    for symbol in symbols:
        for x in symbol.operands:
            consumers[x].append(symbol)
        if symbol.op in (*COMPARISONS, *ROUNDINGS) or (
            symbol.op and spike_functions.issuperset(symbol.variables)
        ):
            spike_functions.add(symbol)
    comparisons = list(iterate_comparisons(symbols, consumers, spike_functions))
    unrolled_neurons, owners = _chain_membranes(comparisons, spike_functions)
    unrolled_neurons = [unrolled for unrolled in unrolled_neurons if len(unrolled.membranes) > 1]
    _add_uncompared_steps(consumers, unrolled_neurons, owners)
    _classify_symbols(symbols, unrolled_neurons, set())
    for symbol in spike_functions:
        is_product = len(symbol.variables) > 1 and not symbol.is_linear and symbol.op != "Max"
        is_test = symbol.op in (*COMPARISONS, "Equal")
        is_gate = (is_product or is_test) and spike_functions.issuperset(symbol.variables)
        if is_gate and symbol.neuron and symbol.first_step != symbol.step:
            symbol.neuron.is_gated = True
    # A first membrane can be the neuron's input itself, which other consumers must still see as such.
    expression_counts = Counter(symbol.expression_class for symbol in symbols)
    _classify_symbols(
        symbols,
        unrolled_neurons,
        {
            u
            for unrolled in unrolled_neurons
            if expression_counts[(u := unrolled.membranes[0]).expression_class] == 1
            and not is_static_input(u)
        },
    )
    return unrolled_neurons


def is_static_input(first: SymbolicValue) -> bool:
    """Return whether the membrane `first` may also be a static input, as when 0 + x was folded to x."""
    return first.source_step is None and not any(x.is_zero for x in first.operands)


def _classify_symbols(
    symbols: Sequence[SymbolicValue],
    unrolled_neurons: Sequence[UnrolledNeuron],
    first_membranes: set[SymbolicValue],
) -> None:
    locations_by_membrane = {
        u: (unrolled, step) for unrolled in unrolled_neurons for step, u in enumerate(unrolled.membranes)
    }
    locations_by_comparison = {
        comparison.symbol: locations_by_membrane[comparison.membrane]
        for unrolled in unrolled_neurons
        for comparison in unrolled.comparisons
    }
    class_indices: dict[Hashable, int] = {}
    linear_sources: dict[SymbolicValue, frozenset[int]] = {}  # the value classes that a symbol is linear in

    def intern_class(*key: Hashable) -> int:
        return class_indices.setdefault(key, len(class_indices))

    for symbol in symbols:
        variables = symbol.variables
        steps = [symbol.source_step, *(x.step for x in variables)] if symbol.category != "reduce" else []
        symbol.first_step = symbol.step = find_latest_step(steps)
        if symbol.category == "map" and variables:
            symbol.first_step = min(
                (x.first_step for x in variables if x.first_step is not None), default=None
            )
            symbol.neuron = (
                variables[0].neuron if all(x.neuron is variables[0].neuron for x in variables) else None
            )
        detail = symbol.index if symbol.step is None else symbol.detail
        symbol.expression_class = intern_class("form", detail, *(x.expression_class for x in symbol.operands))
        symbol.value_class = intern_class("role", detail, *(x.value_class for x in symbol.operands))
        if symbol.is_linear and symbol.step is not None:
            linear_sources[symbol] = frozenset().union(
                *(linear_sources.get(x, {x.value_class}) for x in variables if x.step is not None)
            )
            symbol.value_class = (
                next(iter(linear_sources[symbol]))
                if len(linear_sources[symbol]) == 1
                else intern_class(linear_sources[symbol])
            )
        if location := locations_by_comparison.get(symbol) or locations_by_membrane.get(symbol):
            symbol.neuron, step = location
            if step or symbol in locations_by_comparison or symbol in first_membranes:
                symbol.first_step = symbol.step = step
                symbol.expression_class = symbol.value_class = intern_class(
                    symbol.neuron, symbol.op if symbol in locations_by_comparison else ""
                )
                linear_sources.pop(symbol, None)
        if (
            symbol.neuron
            and symbol.neuron.is_gated
            and symbol.step is not None
            and symbol not in locations_by_membrane
        ):
            symbol.value_class = intern_class(symbol.neuron, "gated")  # the gate's arithmetic differs by step
            linear_sources.pop(symbol, None)


def _chain_membranes(
    comparisons: Sequence[ThresholdComparison], spike_functions: set[SymbolicValue]
) -> tuple[list[UnrolledNeuron], dict[SymbolicValue, UnrolledNeuron]]:
    unrolled_neurons: list[UnrolledNeuron] = []
    owners: dict[SymbolicValue, UnrolledNeuron] = {}  # of membranes and of the symbols that fire
    decisions = {comparison.symbol for comparison in comparisons}
    # For each neuron, the others whose spikes or membranes it reads elementwise.
    sources: dict[UnrolledNeuron, set[UnrolledNeuron]] = defaultdict(set)
    for comparison in comparisons:
        u = comparison.membrane
        if u in decisions:  # a spike that is compared again is not a membrane
            continue
        if u not in owners:
            leaves = _list_leaves(u, owners)
            is_counter_test = u in spike_functions  # only such a value continues a refractory counter
            eligible = [x for x in leaves if is_counter_test or x not in spike_functions or x in decisions]
            earlier, has_new_input = _find_predecessor(u, eligible, owners)
            earlier = earlier or _find_spike_predecessor(u, leaves, owners)
            if (
                earlier and not has_new_input
            ):  # a second comparison in one step, as in snnTorch's undelayed reset
                owners[comparison.symbol] = earlier
                continue
            if not earlier:
                unrolled_neurons.append(UnrolledNeuron())
            owners[u] = earlier or unrolled_neurons[-1]
            owners[u].membranes.append(u)
            sources[owners[u]] |= {owners[x] for x in leaves if x in owners} - {owners[u]}
        owners[comparison.symbol] = owners[u]
        owners[u].comparisons.append(comparison)
    # A refractory counter looks like a neuron, but it reads only spikes, and their neuron reads it back.
    counters = [
        unrolled
        for unrolled in unrolled_neurons
        if spike_functions.issuperset(unrolled.membranes) and _is_on_cycle(unrolled, sources)
    ]
    return [unrolled for unrolled in unrolled_neurons if unrolled not in counters], owners


def _is_on_cycle(start: UnrolledNeuron, sources: dict[UnrolledNeuron, set[UnrolledNeuron]]) -> bool:
    reached: set[UnrolledNeuron] = set()
    pending = [start]
    while pending:
        others = sources[pending.pop()] - reached
        reached |= others
        pending += others
    return start in reached


def _add_uncompared_steps(
    consumers: Consumers,
    unrolled_neurons: Sequence[UnrolledNeuron],
    owners: dict[SymbolicValue, UnrolledNeuron],
) -> None:
    """Add each neuron's last membrane if it is not compared, identifying it by its signature."""

    def get_signature(symbol: SymbolicValue) -> Hashable:
        return symbol.op, *(x.op or x.category for x in symbol.operands)

    for unrolled in unrolled_neurons:
        tail = unrolled.membranes[-1]
        neighbours = [tail]
        for symbol in neighbours:
            neighbours += [
                x
                for x in consumers[symbol]
                if x.op and x not in neighbours and owners.get(x, unrolled) is unrolled
            ][: MAX_SEARCH_SYMBOLS - len(neighbours)]
        for symbol in sorted(neighbours[1:], key=lambda x: x.index):
            if (
                symbol not in owners
                and get_signature(symbol) == get_signature(tail)
                and _find_predecessor(symbol, _list_leaves(symbol, owners), owners) == (unrolled, True)
            ):
                unrolled.membranes.append(symbol)
                break


def _list_leaves(u: SymbolicValue, owners: dict[SymbolicValue, UnrolledNeuron]) -> list[SymbolicValue]:
    """Return the membranes, comparisons and layers that `u` is an elementwise function of."""
    pending, visited, leaves = list(u.variables) if u.category == "map" else [], set(), []
    while pending:
        if (symbol := pending.pop()) not in visited:
            visited.add(symbol)
            if symbol in owners or symbol.category != "map":
                leaves.append(symbol)
            else:
                pending += symbol.variables
    return leaves


def _find_spike_predecessor(
    u: SymbolicValue, leaves: Sequence[SymbolicValue], owners: dict[SymbolicValue, UnrolledNeuron]
) -> UnrolledNeuron | None:
    """Return the neuron whose spikes of the step before are among `leaves`, those of the membrane `u`.

    That finds a membrane which is computed from other states, and is not stored itself.
    """
    for symbol in leaves:
        if symbol in owners and symbol.source_step is not None and u.source_step == symbol.source_step + 1:
            comparisons = owners[symbol].comparisons
            if comparisons[-1].symbol is symbol and any(x not in owners for x in leaves):
                return owners[symbol]
    return None


def _find_predecessor(
    u: SymbolicValue, leaves: Sequence[SymbolicValue], owners: dict[SymbolicValue, UnrolledNeuron]
) -> tuple[UnrolledNeuron | None, bool]:
    """Return the neuron whose last membrane is one of the `leaves` of `u`, and if `u` has another input."""
    tails = [symbol for symbol in leaves if symbol in owners and owners[symbol].membranes[-1] is symbol]
    if not tails:
        return None, True
    tail = max(tails, key=lambda symbol: symbol.index)
    unrolled = owners[tail]
    first = unrolled.membranes[0]
    is_own_input = is_static_input(first) and first in leaves
    has_new_input = is_own_input or any(owners.get(symbol) is not unrolled for symbol in leaves)
    if (
        has_new_input
        and u.source_step is not None
        and tail.source_step is not None
        and u.source_step <= tail.source_step
    ):
        return None, True  # a later layer at the same step, after a shortcut
    others = [symbol for symbol in leaves if symbol is not tail]
    if u.source_step is None and others and all(x not in owners and _is_downstream(x, tail) for x in others):
        return None, True  # the same in a model of one step: it has neither a reset nor an input of its own
    return unrolled, has_new_input


def _is_downstream(symbol: SymbolicValue, source: SymbolicValue) -> bool:
    pending, visited = [symbol], set()
    while pending:
        if (x := pending.pop()) is source:
            return True
        if x.index > source.index and x not in visited:
            visited.add(x)
            pending += x.operands
    return False
