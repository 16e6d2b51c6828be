"""The arithmetic of one unrolled neuron, extracted so that it can be evaluated on any input."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hapqc.frontends.onnx.graph.flat_graph import UnsupportedOpError
from hapqc.frontends.onnx.graph.numpy_ops import ELEMENTWISE, NEAREST_LEVEL
from hapqc.frontends.onnx.rerolling.unrolled_neurons import UnrolledNeuron
from hapqc.frontends.onnx.tracing.symbolic_values import Steps, SymbolicValue
from hapqc.frontends.thresholds import INFINITE_THRESHOLD
from hapqc.ir import Array

TOLERANCE = 1e-7  # relative; it allows for float64 rounding


class Evaluator:
    """Evaluates elementwise symbols in float64. A value in `held` replaces its symbol as an operand.

    `skipped_op` is evaluated as the identity.
    """

    def __init__(
        self,
        values: Mapping[SymbolicValue, Array],
        held: Mapping[SymbolicValue, Array] | None = None,
        skipped_op: str = "",
    ) -> None:
        self.values, self.skipped_op = dict(values), skipped_op
        self.held = held or {}

    def __call__(self, symbol: SymbolicValue) -> Array:
        if symbol.category == "constant":
            return symbol.detail
        if symbol not in self.values:
            operands = [self.held[x] if x in self.held else self(x) for x in symbol.operands]
            self.values[symbol] = (
                operands[0]
                if symbol.op == self.skipped_op
                else ELEMENTWISE[symbol.op](dict(symbol.detail[1]), *operands)
            )
        return self.values[symbol]


@dataclass(eq=False)
class NeuronInput:
    """One input of the neuron. A feedback input has no symbol at the first step, or at several."""

    steps: Steps

    @property
    def is_static(self) -> bool:
        return len(self.steps) > 1 and self.steps[0] is self.steps[1] is not None

    @property
    def is_feedback(self) -> bool:
        return self.steps[0] is None


class Recurrence:
    """`roots` are the membrane at each step, or only at the last. `neuron` is None if it never fires."""

    def __init__(self, roots: Steps, unrolled: UnrolledNeuron | None) -> None:
        self.roots = roots
        self.neuron = unrolled
        self._is_internal_by_symbol: dict[SymbolicValue, bool] = (
            dict.fromkeys(unrolled.membranes, True) if unrolled else {}
        )
        self._is_internal_by_symbol |= (
            {comparison.symbol: True for comparison in unrolled.comparisons} if unrolled else {}
        )
        self._other_neurons: set[UnrolledNeuron] = set()
        self._collect_leaves()
        self._collect_leaves()  # again, now that the other neurons whose first membranes are inputs are known
        self.inputs = self._group_inputs()
        self.shape = np.broadcast_shapes((1, 1, 1), *(x.detail.shape for x in self._constants))
        if unrolled:
            self.shape = np.broadcast_shapes(self.shape, *(x.threshold.shape for x in unrolled.comparisons))
        self._finite_constants: dict[SymbolicValue, Array] = {}
        if unrolled and any(
            comparison.threshold.max() > INFINITE_THRESHOLD for comparison in unrolled.comparisons
        ):
            thresholds = [
                x
                for comparison in unrolled.comparisons
                for y in (comparison.symbol, *comparison.symbol.variables)
                for x in y.operands
            ]
            self._finite_constants = {
                x: x.detail.clip(-INFINITE_THRESHOLD, INFINITE_THRESHOLD)
                for x in (*self._constants, *thresholds)
                if x.category == "constant" and x.detail.dtype != bool
            }

    def _is_internal(self, symbol: SymbolicValue) -> bool:
        if symbol not in self._is_internal_by_symbol:
            is_inner = symbol.category == "map" and not self._is_other_membrane(symbol)
            self._is_internal_by_symbol[symbol] = is_inner and any(map(self._is_internal, symbol.variables))
        return self._is_internal_by_symbol[symbol]

    def _is_other_membrane(self, symbol: SymbolicValue) -> bool:
        if symbol.neuron is None or symbol.neuron is self.neuron:
            return False
        if symbol is symbol.neuron.membranes[0]:
            return symbol.neuron in self._other_neurons
        step = symbol.step or 0
        if is_membrane := step < len(symbol.neuron.membranes) and symbol is symbol.neuron.membranes[step]:
            self._other_neurons.add(symbol.neuron)
        return is_membrane

    def _is_leaf(self, symbol: SymbolicValue) -> bool:
        if symbol.category != "map" or self._is_other_membrane(symbol):
            return True
        is_selection = symbol.op == "Where" and symbol.operands[0].category == "constant"
        if (
            symbol.is_linear
            or (self.neuron and is_selection)
            or (symbol.op == NEAREST_LEVEL and symbol.neuron)
        ):
            return False
        if self.neuron is None or (symbol.neuron not in (None, self.neuron)):
            return True
        return not any(map(self._is_internal, symbol.variables))

    def _collect_leaves(self) -> None:
        self._leaves: dict[SymbolicValue, int] = {}  # with the step that first reads each
        self._constants: list[SymbolicValue] = []
        visited: set[SymbolicValue] = set()
        for step, root in enumerate(self.roots):
            pending = [root] if root else []
            while pending:
                if (symbol := pending.pop()) in visited:
                    continue
                visited.add(symbol)
                if symbol.category == "constant":
                    self._constants.append(symbol)
                elif self._is_leaf(symbol):
                    self._leaves[symbol] = step if self.roots[0] or symbol.step is None else symbol.step
                else:
                    pending += symbol.operands

    def _group_inputs(self) -> list[NeuronInput]:
        step_count = len(self.roots)
        groups: dict[object, dict[int, SymbolicValue]] = {}
        for symbol, step in sorted(self._leaves.items(), key=lambda item: item[0].index):
            key = symbol.neuron if self._is_other_membrane(symbol) else symbol.value_class
            if groups.setdefault(key, {}).setdefault(step, symbol) is not symbol:
                raise UnsupportedOpError("reads one layer twice in a step")
        inputs = []
        for group in groups.values():
            first = next(iter(group.values()))
            if first.step is None:
                group = dict.fromkeys(range(step_count), first)
            first_step = min(group) if self.neuron and min(group) < step_count - 1 else 1
            if any(step not in group for step in range(first_step, step_count)):
                raise UnsupportedOpError("does not read the same layers at every step")
            inputs.append(NeuronInput(tuple(group.get(step) for step in range(step_count))))
        if all(neuron_input.is_feedback for neuron_input in inputs):
            raise UnsupportedOpError("has no input at its first step")
        return sorted(inputs, key=lambda neuron_input: (neuron_input.is_feedback, neuron_input.is_static))

    def evaluate_steps(
        self,
        get_input: Callable[[NeuronInput, int], Array | float],
        held: Mapping[SymbolicValue, Array] | None = None,
        step_count: int = 0,
        skipped_op: str = "",
    ) -> Evaluator:
        """Evaluate `step_count` steps, or all for 0, with the inputs `get_input(neuron_input, step)`."""
        values = {
            symbol: np.asarray(get_input(neuron_input, step), np.float64)
            for neuron_input in self.inputs
            for step, symbol in enumerate(neuron_input.steps[: step_count or None])
            if symbol
        }
        evaluator = Evaluator(values, {**self._finite_constants, **(held or {})}, skipped_op)
        for root in list_symbols(self.roots[: step_count or None]):
            evaluator(root)
        return evaluator


def list_symbols(steps: Iterable[SymbolicValue | None]) -> list[SymbolicValue]:
    return [symbol for symbol in steps if symbol]


def is_close(
    first: Sequence[Array] | Array, second: Sequence[Array] | Array, tolerance: float = TOLERANCE
) -> bool:
    """Return whether `first` and `second` are equal at every step, within `tolerance`."""
    return all(
        (np.abs(np.subtract(x, y, dtype=np.float64)) <= tolerance * (1 + np.abs(y))).all()
        for x, y in zip(first, second, strict=True)
    )
