"""Rerolls the time loop: converts the symbols of a value at each step to one IR op."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import Node, UnsupportedNodesError, UnsupportedOpError
from hapqc.frontends.onnx.registry import Ops
from hapqc.frontends.onnx.rerolling.feedback import REST, ZERO, Feedback
from hapqc.frontends.onnx.rerolling.graph_builder import GraphBuilder, PendingOp
from hapqc.frontends.onnx.rerolling.pointwise import build_channel_padding, decompose_sum, is_product
from hapqc.frontends.onnx.rerolling.recovery import (
    NON_UNIFORM_STEPS,
    NeuronRecovery,
    find_source_node,
    get_label,
)
from hapqc.frontends.onnx.rerolling.recurrence import list_symbols
from hapqc.frontends.onnx.tracing.symbolic_values import Steps, SymbolicValue, compute_fingerprint
from hapqc.frontends.onnx.tracing.trace import Trace


class LoopReroller:
    def __init__(self, trace: Trace, step_count: int) -> None:
        self.trace = trace
        self.step_count = step_count
        self.graph_builder = GraphBuilder()
        self.inputs: dict[str, PendingOp] = {}
        self.feedback = Feedback(trace.names)
        self.recovery = NeuronRecovery(
            self.graph_builder, step_count, self.feedback.compute_rest_value, self._reroll_all
        )
        self._results: dict[Hashable, PendingOp | UnsupportedNodesError] = {}
        self._delays: list[tuple[PendingOp, Steps]] = []
        self._symbols_by_expression: dict[int, list[SymbolicValue]] = {}
        for symbol in trace.symbol_table.symbols:
            self._symbols_by_expression.setdefault(symbol.expression_class, []).append(symbol)
            if symbol.category == "input":
                op = ir.Input("", (), symbol.shape, symbol.source_step is not None)
                self.inputs.setdefault(symbol.detail, PendingOp(op, [], symbol.detail, symbol.index))

    @cached_property
    def has_folded_steps(self) -> bool:
        """Whether a neuron runs fewer steps than the model, as one with a late input does once exported."""
        neurons = {symbol.neuron for symbol in self.trace.symbol_table.symbols} - {None}
        return any(len(unrolled.membranes) < self.step_count for unrolled in neurons)

    def reroll_timed(self, steps: Steps) -> PendingOp:
        """Return the op whose result at each step is that entry of `steps`."""
        return self._build_cached(steps, steps, self._build_timed)

    def reroll_static(self, symbol: SymbolicValue) -> PendingOp:
        return self._build_cached(symbol, (symbol,), lambda steps: self._build_static(symbol))

    def close_loops(self) -> None:
        """Connect each Delay to its input, which may be the op that reads it."""
        while self._delays:
            delay, steps = self._delays.pop()
            delay.inputs = [self.reroll_timed(steps)]

    def _build_cached(self, key: Hashable, steps: Steps, build: Callable[[Steps], PendingOp]) -> PendingOp:
        if key not in self._results:
            try:
                pending_op = self._results[key] = build(steps)
                if (
                    pending_op.inputs
                    and len(list_symbols(pending_op.steps)) < len(list_symbols(steps))
                    and REST not in steps
                ):
                    pending_op.steps = steps
            except UnsupportedOpError as error:
                self._results[key] = UnsupportedNodesError({find_source_node(steps): str(error)})
            except UnsupportedNodesError as error:
                self._results[key] = error
        if isinstance(result := self._results[key], UnsupportedNodesError):
            raise UnsupportedNodesError(result.reasons)
        return result

    def _build_all(
        self, builds: Iterable[Callable[[], PendingOp]], own_reasons: dict[Node, str] | None = None
    ) -> list[PendingOp]:
        """Call all `builds`, continuing after a failure so that every error is reported."""
        pending_ops, reasons, has_failed = [], dict(own_reasons or {}), False
        for build in builds:
            try:
                pending_ops.append(build())
            except UnsupportedNodesError as error:
                reasons, has_failed = error.reasons | reasons, True  # an input or a constant has no node
        if reasons or has_failed:
            raise UnsupportedNodesError(reasons)
        return pending_ops

    def _reroll_all(
        self, sequences: Iterable[Steps], own_reasons: dict[Node, str] | None = None
    ) -> list[PendingOp]:
        return self._build_all(
            [lambda steps=steps: self.reroll_timed(steps) for steps in sequences], own_reasons
        )

    def _build_timed(self, steps: Steps) -> PendingOp:
        symbols = list_symbols(steps)
        first = symbols[0]
        constant_count = next((n for n, x in enumerate(steps) if not x or x.category != "constant"), 0)
        if constant_count and len(symbols) > constant_count:
            if pending_op := self._build_after_constants(steps, constant_count):
                return pending_op
            symbols = symbols[constant_count:]
            first = symbols[0]
        if first.category == "constant":
            raise UnsupportedOpError("works on constants alone; remove it from the model")
        if first.step is None and all(symbol is first for symbol in symbols) and steps[0] is not REST:
            source = self.reroll_static(first)
            label = self.trace.names.get(("repeat", first), f"{source.label}.repeat")
            return self.graph_builder.add_op(ir.Repeat("", ()), [source], label, first.index)
        if first.category in ("input", "call"):
            return self._build_source(steps)
        if first.neuron and all(symbol.neuron is first.neuron for symbol in symbols) and steps[0] is not REST:
            fit, layer = self.recovery.recover_neuron(first.neuron)
            if pending_op := None if fit.folded_step_count else layer.match_output(fit, steps):
                return pending_op
        if symbols[-1].is_accumulating and steps[0] is not REST:
            with suppress(UnsupportedOpError):
                return self.recovery.recover_integrator(steps)
        return self._build_stateless(steps, symbols, self.reroll_timed)

    def _build_after_constants(self, steps: Steps, constant_count: int) -> PendingOp | None:
        """Return the op for `steps`, whose first `constant_count` are constants, as after a delay.

        Return None if they are REST, and the delay belongs before the op of the other steps.
        """
        constants, later = list_symbols(steps[:constant_count]), steps[constant_count:]
        first, last = list_symbols(later)[0], list_symbols(later)[-1]
        if self.feedback.is_stateless_path(first):
            if all(x is REST for x in constants):
                return None
            if all(x is REST or (x is not ZERO and self.feedback.is_rest_value(x, first)) for x in constants):
                return self.reroll_timed((*[REST] * constant_count, *later))
        # A neuron behind a delay starts with constant steps, which an exporter folds.
        is_shortened = first.neuron and len(first.neuron.membranes) + constant_count <= self.step_count
        if is_shortened and self.recovery.count_folded_steps(first.neuron) == constant_count:
            fit, layer = self.recovery.recover_neuron(first.neuron)
            if pending_op := layer.match_output(fit, steps):
                return pending_op
        if not constants[0].is_zero and last.is_accumulating and first.step == 0:
            with suppress(UnsupportedOpError):
                return self.recovery.recover_integrator(later, constant_count)
        if not constants[0].is_zero:
            raise UnsupportedOpError(
                "is a nonzero constant at the first step and depends on the input later; "
                "start every state and delay from zero, or use hapqc.export"
            )
        label = self.trace.names.get(("delay", first), f"{get_label(first)}.previous")
        return self._build_delay((*steps[1:], None), first, label)

    def _build_delay(self, source: Steps, first: SymbolicValue, label: str) -> PendingOp:
        """Return the Delay of `source`, whose first symbol that is not a constant is `first`."""
        key = ("delay", first, source.index(first))
        if isinstance(delay := self._results.get(key), PendingOp):
            return delay
        delay = self._results[key] = PendingOp(ir.Delay("", (), first.shape), [], label, first.index)
        self._delays.append((delay, source))
        return delay

    def _build_source(self, steps: Steps) -> PendingOp:
        first = list_symbols(steps)[0]
        if any(
            symbol and (symbol.detail, symbol.source_step) != (first.detail, step)
            for step, symbol in enumerate(steps)
        ):
            raise UnsupportedOpError(
                "takes the steps out of order, or only some of them; run every step once, in order"
            )
        if first.category == "input":
            return self.inputs[first.detail]
        if len(first.detail.inputs) != self.step_count:
            raise UnsupportedOpError(
                f"runs {len(first.detail.inputs)} steps, and the rest of the model {self.step_count}"
            )
        return self.graph_builder.add_chain(
            first.detail.layer.ops, [self.reroll_timed(first.detail.inputs)], get_label(first), first.index
        )

    def _build_stateless(
        self, steps: Steps, symbols: Sequence[SymbolicValue], reroll: Callable[[Steps], PendingOp]
    ) -> PendingOp:
        first = symbols[0]

        def to_steps(operands: Iterable[SymbolicValue]) -> Steps:
            operands_by_symbol = dict(zip(symbols, operands, strict=True))
            return tuple(operands_by_symbol.get(symbol, symbol) if symbol else None for symbol in steps)

        def reroll_columns(
            columns: Iterable[Iterable[SymbolicValue]], own_reasons: dict[Node, str] | None = None
        ) -> list[PendingOp]:
            return self._build_all([lambda x=x: reroll(to_steps(x)) for x in columns], own_reasons)

        if first.category == "reduce" or any(
            (symbol.category, symbol.detail) != (first.category, first.detail) for symbol in symbols
        ):
            raise UnsupportedOpError(NON_UNIFORM_STEPS)
        if first.category == "unsupported":
            reroll_columns(
                [[symbol.operands[0] for symbol in symbols]],
                {find_source_node(steps): self.trace.unsupported[find_source_node(steps)]},
            )
        if first.category == "layer":
            columns = list(zip(*(symbol.operands for symbol in symbols), strict=True))
            is_constant = [x[0].category == "constant" and len(set(x)) == 1 for x in columns]
            if isinstance(first.detail.ops[0], ir.Concat) and any(is_constant) and not all(is_constant):
                inputs = reroll_columns(x for x, flag in zip(columns, is_constant, strict=True) if not flag)
                ops = first.detail.ops[: len(inputs) > 1] + build_channel_padding(first, is_constant)
                return self.graph_builder.add_chain(ops, inputs, get_label(first), first.index)
            return self.graph_builder.add_chain(
                first.detail.ops, reroll_columns(columns), get_label(first), first.index
            )
        if is_product(symbols[-1]):
            factors = reroll_columns(zip(*(symbol.operands for symbol in symbols), strict=True))
            return self.graph_builder.add_op(ir.Multiply("", ()), factors, get_label(first), first.index)
        try:
            decompositions = [decompose_sum(symbol, symbols[-1]) for symbol in symbols]
        except UnsupportedOpError as error:
            has_same_arity = (
                all(len(symbol.variables) == len(first.variables) for symbol in symbols) and not first.neuron
            )
            reroll_columns(
                zip(*(symbol.variables for symbol in symbols), strict=True) if has_same_arity else (),
                {find_source_node(steps): str(error)},
            )
            raise
        if len({_compute_signature(ops for _, ops in decomposition) for decomposition in decompositions}) > 1:
            raise UnsupportedOpError(NON_UNIFORM_STEPS)
        label = get_label(first)
        inputs = reroll_columns(
            zip(*([x for x, _ in decomposition] for decomposition in decompositions), strict=True)
        )
        if (
            first.op == "Add"
            and (source := first.variables[0].node)
            and source.op == "MatMul"
            and len(inputs) == 1
        ):
            label = source.label  # the bias of a fully connected layer
        if reroll != self.reroll_timed and any(isinstance(op, ir.Neuron) for op in decompositions[0][0][1]):
            if self.step_count > 1:
                raise UnsupportedOpError(
                    "a threshold on a value that does not vary over time; put it on the host"
                )
            ops = (ir.Repeat("", ()), *decompositions[0][0][1], ir.TimeReduce("", (), "last"))
            return self.graph_builder.add_chain(ops, inputs, label, first.index)
        parts = [
            self.graph_builder.add_chain(ops, [x], label, first.index)
            for x, (_, ops) in zip(inputs, decompositions[0], strict=True)
        ]
        return (
            parts[0]
            if len(parts) == 1
            else self.graph_builder.add_op(ir.Add("", ()), parts, label, first.index)
        )

    def _build_static(self, symbol: SymbolicValue) -> PendingOp:
        if symbol.category == "input" and symbol.step is None:
            return self.inputs[symbol.detail]
        if symbol.category == "constant":
            raise UnsupportedOpError("joins constant channels to the data; remove them from the model")
        if symbol.category == "reduce":
            return self._build_reduction(symbol.detail, symbol.operands, symbol)
        if symbol.step is None:
            return self._build_stateless(
                (symbol,), [symbol], lambda steps: self.reroll_static(list_symbols(steps)[0])
            )
        if symbol.op == "Max" and symbol.first_step != symbol.step:
            return self._build_reduction("max", _collect_max_operands(symbol), symbol)
        if symbol.step < self.step_count - 1 and symbol.is_accumulating and self.has_folded_steps:
            with suppress(UnsupportedOpError):
                return self.recovery.recover_accumulator((*[None] * symbol.step, symbol), symbol)
        if symbol.step != self.step_count - 1:
            raise UnsupportedOpError(
                "uses one step that is not the last; use every step, the last, or a sum, mean or max"
            )
        last: Steps = (*[None] * symbol.step, symbol)
        is_accumulated = symbol.category == "map" and symbol.first_step != symbol.step
        if symbol.is_accumulating:
            with suppress(UnsupportedOpError):
                return self.recovery.recover_accumulator(last, symbol)
        siblings = self._symbols_by_expression[symbol.expression_class]
        if [x.step for x in siblings] == list(range(self.step_count)):
            with suppress(UnsupportedNodesError):
                return self._build_last_step(self.reroll_timed(tuple(siblings)), symbol)
        if symbol.neuron or symbol.category in ("call", "input"):
            with suppress(*([UnsupportedNodesError] if is_accumulated else [])):
                return self._build_last_step(self.reroll_timed(last), symbol)
        return self._build_stateless(
            (symbol,), [symbol], lambda steps: self.reroll_static(list_symbols(steps)[0])
        )

    def _build_last_step(self, source: PendingOp, symbol: SymbolicValue) -> PendingOp:
        return self.graph_builder.add_op(
            ir.TimeReduce("", (), "last"), [source], f"{source.label}.last", symbol.index
        )

    def _build_reduction(
        self, reduction: str, sequence: Sequence[SymbolicValue], symbol: SymbolicValue
    ) -> PendingOp:
        if len(sequence) != self.step_count:
            raise UnsupportedOpError(
                f"a {reduction} of {len(sequence)} values, not of the {self.step_count} steps; "
                "reduce over all steps"
            )
        op = ir.TimeReduce("", (), reduction)  # type: ignore[arg-type]
        return self.graph_builder.add_op(
            op, [self.reroll_timed(tuple(sequence))], get_label(symbol), symbol.index
        )


def _compute_signature(chains: Iterable[Ops]) -> Hashable:
    return tuple(tuple(map(compute_fingerprint, ops)) for ops in chains)


def _collect_max_operands(symbol: SymbolicValue) -> list[SymbolicValue]:
    operands, pending = [], [symbol]
    while pending:
        x = pending.pop()
        if x.op == "Max" and x.first_step != x.step:
            pending += x.operands
        else:
            operands.append(x)
    return sorted(operands, key=lambda x: x.step or 0)
