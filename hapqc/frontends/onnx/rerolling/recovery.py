"""Turns fitted recurrences into neuron ops, connected to the ops of their inputs."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import Node, UnsupportedNodesError, UnsupportedOpError
from hapqc.frontends.onnx.registry import Ops
from hapqc.frontends.onnx.rerolling.feedback import REST, ZERO
from hapqc.frontends.onnx.rerolling.general_fit import fit_general_neuron
from hapqc.frontends.onnx.rerolling.graph_builder import GraphBuilder, PendingOp
from hapqc.frontends.onnx.rerolling.neuron_fit import Dynamics, Fit, fit_integrator, fit_spiking_neuron
from hapqc.frontends.onnx.rerolling.neuron_layer import NeuronLayer
from hapqc.frontends.onnx.rerolling.recurrence import Recurrence, list_symbols
from hapqc.frontends.onnx.rerolling.unrolled_neurons import UnrolledNeuron
from hapqc.frontends.onnx.tracing.layers import build_affine
from hapqc.frontends.onnx.tracing.symbolic_values import Steps, SymbolicValue
from hapqc.ir import Array

NON_UNIFORM_STEPS = (
    "differs from step to step, or mixes steps; every step must run the same layers with the same parameters"
)


def describe_unrecognised_neuron(cause: str) -> str:
    return (
        f"this neuron is not recognised: {cause}; use a leaky integrator with any of a synapse, a linear "
        "adaptation, a refractory period and membrane levels, or use hapqc.train.LIF and hapqc.export"
    )


class _NeuronFit(NamedTuple):
    recurrence: Recurrence
    fit: Fit
    start: SymbolicValue  # the first step of its feedback inputs
    is_stale: bool


class NeuronRecovery:
    """`reroll_all(sequences, reasons)` returns an op per sequence, or raises their errors and `reasons`."""

    def __init__(
        self,
        graph_builder: GraphBuilder,
        step_count: int,
        get_rest_value: Callable[[SymbolicValue], Array],
        reroll_all: Callable[..., list[PendingOp]],
    ) -> None:
        self.graph_builder, self.step_count, self.get_rest_value, self._reroll_all = (
            graph_builder,
            step_count,
            get_rest_value,
            reroll_all,
        )
        self.stale_state_nodes: list[Node] = []  # neuron layers whose initial state differs between neurons
        self._results_by_neuron: dict[UnrolledNeuron, tuple[Fit, NeuronLayer] | UnsupportedNodesError] = {}
        self._fits: dict[UnrolledNeuron, _NeuronFit] = {}

    def recover_integrator(self, steps: Steps, folded_step_count: int = 0) -> PendingOp:
        """Return the op for a leaky sum with the values `steps`, after `folded_step_count` constants."""
        neuron, constant, layer = self._fit_integrator(steps, folded_step_count)
        ops = (build_affine(1, constant),) if constant.any() else ()
        return self.graph_builder.add_chain(
            ops, [layer.build_output(neuron, "membrane")], layer.label, layer.source_order
        )

    def recover_accumulator(self, last: Steps, symbol: SymbolicValue) -> PendingOp:
        """Return the op for `symbol`, a sum over all steps or the last value of a leaky sum."""
        neuron, constant, layer = self._fit_integrator(last, self.step_count - len(last))
        if (neuron.beta == 1).all() and not (
            neuron.alpha.any() or neuron.offset.any() or neuron.v_init.any() or neuron.modes.is_general
        ):
            x, gain = layer.build_current(neuron)
            is_mean = np.allclose(gain, 1 / self.step_count, rtol=2e-7, atol=0)
            reduce = ir.TimeReduce("", (), "mean" if is_mean else "sum")
            gain = np.ones(1) if is_mean else gain
        else:
            x, gain, reduce = (
                layer.build_output(neuron, "membrane"),
                np.ones(1),
                ir.TimeReduce("", (), "last"),
            )
        ops: Ops = (
            (reduce, build_affine(gain, constant)) if (gain != 1).any() or constant.any() else (reduce,)
        )
        return self.graph_builder.add_chain(ops, [x], f"{x.label}.{reduce.kind}", symbol.index)

    def _fit_integrator(self, steps: Steps, folded_step_count: int) -> tuple[Dynamics, Array, NeuronLayer]:
        symbols = list_symbols(steps)
        if len(symbols) == 1:
            roots = steps[: steps.index(symbols[0]) + 1]
        elif None in (roots := steps[: len(symbols)]):
            raise UnsupportedOpError(NON_UNIFORM_STEPS)
        recurrence = Recurrence(roots, None)
        if not folded_step_count:
            neuron, constant = fit_integrator(recurrence, self.get_rest_value)
        else:
            counts = range(folded_step_count, folded_step_count + 1)
            fit = fit_general_neuron(recurrence, self.get_rest_value, counts)
            if not fit or fit.best.has_stale_state:
                raise UnsupportedOpError("does not follow the recurrence")
            neuron, constant = fit.best, ZERO.detail
        self.stale_state_nodes += (
            [find_source_node(steps)]
            if neuron.has_stale_state and not find_source_node(steps).ir_name
            else []
        )
        return (
            neuron,
            constant,
            self._build_layer(recurrence, symbols[-1], symbols[0].index, folded_step_count=folded_step_count),
        )

    def recover_neuron(self, unrolled: UnrolledNeuron) -> tuple[Fit, NeuronLayer]:
        if unrolled not in self._results_by_neuron:
            self._results_by_neuron[unrolled] = UnsupportedNodesError(
                {find_source_node((unrolled.membranes[1],)): "feeds itself within one step"}
            )
            try:
                self._results_by_neuron[unrolled] = self._build_neuron(unrolled)
            except UnsupportedNodesError as error:
                self._results_by_neuron[unrolled] = error
        if isinstance(result := self._results_by_neuron[unrolled], UnsupportedNodesError):
            raise UnsupportedNodesError(result.reasons)
        return result

    def count_folded_steps(self, unrolled: UnrolledNeuron) -> int:
        """Return how many first steps of `unrolled` the exporter folded into constants."""
        try:
            return self._fit_neuron(unrolled).fit.folded_step_count
        except UnsupportedOpError:
            return 0

    def _fit_neuron(self, unrolled: UnrolledNeuron) -> _NeuronFit:
        """Fit `unrolled` directly if it is a plain neuron, and otherwise by least squares."""
        if unrolled in self._fits:
            return self._fits[unrolled]
        recurrence, start = Recurrence(tuple(unrolled.membranes), unrolled), REST
        fit = fit_spiking_neuron(recurrence, unrolled, self.get_rest_value)
        has_late_input = not all(x.steps[1] for x in recurrence.inputs)
        is_plain = not (unrolled.is_gated or unrolled.comparisons[0].shift or has_late_input)
        if not is_plain:
            fit = fit._replace(matches=[])
        is_stale = fit.best.has_stale_state
        if is_plain and (is_stale or not fit.matches) and any(x.is_feedback for x in recurrence.inputs):
            # Sinabs omits the feedback's bias at the first step.
            unbiased = fit_spiking_neuron(recurrence, unrolled, lambda _: ZERO.detail)
            if unbiased.matches and not unbiased.best.has_stale_state:
                fit, start, is_stale = *((fit, REST) if fit.matches else (unbiased, ZERO)), False
        # With two steps, the direct fit may match with decay factors that no neuron has.
        is_valid = bool(fit.matches) and fit.best.has_valid_decays
        if is_stale or not is_valid:
            folded_step_counts = range(is_valid, self.step_count - len(unrolled.membranes) + 1)
            general = fit_general_neuron(recurrence, self.get_rest_value, folded_step_counts)
            fit = general or fit
            is_stale = bool(fit.matches) and fit.best.has_stale_state
        self._fits[unrolled] = _NeuronFit(recurrence, fit, start, is_stale)
        return self._fits[unrolled]

    def _build_neuron(self, unrolled: UnrolledNeuron) -> tuple[Fit, NeuronLayer]:
        node = find_source_node((unrolled.membranes[1],))
        try:
            recurrence, fit, start, is_stale = self._fit_neuron(unrolled)
        except UnsupportedOpError as error:
            raise UnsupportedNodesError({node: describe_unrecognised_neuron(f"it {error}")}) from None
        self.stale_state_nodes += [node] if is_stale and not node.ir_name else []
        reasons = (
            {} if fit.matches else {node: describe_unrecognised_neuron("its arithmetic matches no model")}
        )
        if len(unrolled.membranes) > self.step_count:
            reasons = {
                node: f"this neuron runs {len(unrolled.membranes)} times in {self.step_count} steps, "
                "not once per step"
            }
        return fit, self._build_layer(
            recurrence,
            unrolled.membranes[1],
            unrolled.comparisons[0].symbol.index,
            reasons,
            start,
            fit.folded_step_count,
        )

    def _build_layer(
        self,
        recurrence: Recurrence,
        symbol: SymbolicValue,
        source_order: int,
        reasons: dict[Node, str] | None = None,
        start: SymbolicValue = REST,
        folded_step_count: int = 0,
    ) -> NeuronLayer:
        node = find_source_node((symbol,))
        padding = (None,) * self.step_count
        sequences = [
            (*[REST] * folded_step_count, *(x or start for x in neuron_input.steps), *padding)[
                : self.step_count
            ]
            for neuron_input in recurrence.inputs
        ]
        inputs = self._reroll_all(sequences, reasons)
        # The TorchScript exporter numbers a module's later calls.
        base_module = re.sub(r"_\d+$", "", node.module)
        first_symbols = [
            *list_symbols(recurrence.roots)[:1],
            *([recurrence.neuron.comparisons[0].symbol] if recurrence.neuron else []),
        ]
        is_later_call = any(
            x.node and f"{x.node.module}.".startswith(f"{base_module}.") for x in first_symbols
        )
        module = base_module if is_later_call else node.module
        label = (
            node.ir_name or module or (f"{inputs[0].label}.neuron" if node.has_generated_name else node.label)
        )
        sums = [x for x in _list_linear_ancestors(symbol) if x.op == "Sum" and x.node and x.node.ir_name]
        return NeuronLayer(
            self.graph_builder, inputs, symbol.shape, label, source_order, get_label(sums[0]) if sums else ""
        )


def _list_linear_ancestors(symbol: SymbolicValue) -> list[SymbolicValue]:
    """Return `symbol` and the nearest linear symbols that it depends on."""
    ancestors = [symbol]
    for x in ancestors:
        ancestors += [y for y in x.variables if y.is_linear and len(ancestors) < 24]
    return ancestors


def get_label(symbol: SymbolicValue) -> str:
    return symbol.node.label if symbol.node else str(symbol.detail)


def find_source_node(steps: Steps) -> Node:
    """Return the node that errors name for `steps`. Raise UnsupportedNodesError if there is none."""
    nodes = [symbol.node for symbol in list_symbols(steps) if symbol.node]
    if not nodes:
        raise UnsupportedNodesError({})
    return nodes[0]
