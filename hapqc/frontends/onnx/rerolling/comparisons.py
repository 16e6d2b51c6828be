"""Finds the symbols that turn a membrane into spikes or a count, with their thresholds."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from hapqc.frontends.onnx.graph.numpy_ops import COMPARISONS
from hapqc.frontends.onnx.tracing.symbolic_values import SymbolicValue
from hapqc.ir import Array, Fire
from hapqc.ir.ops.neuron_modes import MAX_COUNT_LIMIT, PLAIN, NeuronModes

ROUNDINGS = ("Floor", "Trunc", "Round")
_LIMITS = ("Clip", "Min", "Max", "Relu")

Consumers = dict[SymbolicValue, list[SymbolicValue]]  # the symbols that read each symbol


class ThresholdComparison(NamedTuple):
    """A symbol that decides whether `membrane` fires."""

    symbol: SymbolicValue
    membrane: SymbolicValue
    threshold: Array
    fire: Fire
    is_membrane_first: bool = True  # of the operands of `symbol`
    modes: NeuronModes = PLAIN  # those of a count
    shift: float = 0  # in thresholds; it is added to `membrane` before a count is rounded down


def iterate_comparisons(
    symbols: Sequence[SymbolicValue], consumers: Consumers, spike_functions: set[SymbolicValue]
) -> Iterator[ThresholdComparison]:
    counts = {
        symbol: _parse_spike_count(symbol, consumers)
        for symbol in symbols
        if symbol.op in ROUNDINGS and symbol.variables
    }
    counted = {comparison.membrane for comparison in counts.values()}
    for symbol in symbols:
        if symbol in counts:
            yield counts[symbol]
        elif symbol.op in COMPARISONS and symbol.variables:
            yield _parse_comparison(symbol, counted, consumers, spike_functions)


def _parse_spike_count(symbol: SymbolicValue, consumers: Consumers) -> ThresholdComparison:
    """Return the comparison for the rounding `symbol`, with any limit that is applied before or after it."""
    membrane, threshold, limit = symbol.operands[0], np.ones((1, 1, 1)), np.inf
    is_half_up = symbol.op == "Floor" and membrane.op == "Add" and len(membrane.variables) == 1
    if is_half_up := is_half_up and bool((_get_constant_operand(membrane) == 0.5).all()):
        membrane = membrane.variables[0]
    while len(membrane.variables) == 1 and (
        membrane.op in ("Abs", "Trunc", *_LIMITS) or (membrane.op == "Div" and membrane.is_linear)
    ):
        if membrane.op == "Div":
            threshold = threshold * membrane.operands[1].detail
        limit = min(limit, _get_upper_limit(membrane) / threshold.max() + is_half_up / 2)
        membrane = membrane.variables[0]
    result = symbol
    while len(users := consumers.get(result, [])) == 1 and users[0].op in _LIMITS:
        result = users[0]
        limit = min(limit, _get_upper_limit(result))
    is_nearest = symbol.op == "Round"
    count_limit = int(np.rint(limit) if is_nearest else limit + 1e-6) if 1 <= limit <= MAX_COUNT_LIMIT else 0
    modes = NeuronModes("nearest" if is_nearest else "floor", count_limit)
    return ThresholdComparison(symbol, membrane, threshold, "count", modes=modes, shift=is_half_up / 2)


def _get_upper_limit(symbol: SymbolicValue) -> float:
    limits = {"Clip": symbol.operands[2:], "Min": symbol.operands}.get(symbol.op, ())
    return min((float(x.detail.max()) for x in limits if x.category == "constant"), default=np.inf)


def _parse_comparison(
    symbol: SymbolicValue,
    counted: set[SymbolicValue],
    consumers: Consumers,
    spike_functions: set[SymbolicValue],
) -> ThresholdComparison:
    """Return the comparison for `symbol`. An adaptive threshold is given as 0."""
    membrane = min(symbol.variables, key=lambda x: (x in spike_functions, -(x.source_step or 0)))
    is_left = symbol.operands[0] is membrane
    reference = symbol.operands[is_left]
    threshold = reference.detail if reference.category == "constant" else np.zeros((1, 1, 1))
    fire: Fire = "gt" if (symbol.op in ("Greater", "LessOrEqual")) == is_left else "ge"
    margin = membrane
    while (
        margin.op in ("Mul", "Div") and margin.is_linear and (_get_constant_operand(margin) > 0).all()
    ) or (margin.op == "Div" and margin.operands[1] in spike_functions and len(margin.variables) == 2):
        margin = margin.variables[0]
    if reference.is_zero and membrane not in counted:
        if margin.op == "Sub" and margin.operands[1].category == "constant":
            membrane, threshold = margin.variables[0], _get_constant_operand(margin)
        elif margin.op == "Add" and len(margin.variables) == 1 and (_get_constant_operand(margin) < 0).all():
            membrane, threshold = margin.variables[0], -_get_constant_operand(margin)
        elif margin.op == "Sub" and margin.operands[1] in spike_functions and len(margin.variables) == 2:
            minuend = margin.operands[0]
            # After a late subtractive reset, the next step would read the difference too.
            is_only_compared = len(consumers[margin]) == 1 and margin.operands[1].op != "Cast"
            membrane = minuend if is_only_compared and minuend not in spike_functions else membrane
    return ThresholdComparison(symbol, membrane, threshold, fire, is_left)


def _get_constant_operand(symbol: SymbolicValue) -> Array:
    return next(x.detail for x in symbol.operands if x.category == "constant")
