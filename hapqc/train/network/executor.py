"""Runs a float or integer graph in torch. Every sample starts from the initial state."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from hapqc import ir
from hapqc.ir.loops import find_components
from hapqc.train.network import quantise, temporal  # noqa: F401  they register with evaluate_op
from hapqc.train.network.neurons import AnyNeuron, NeuronLayer, Translation, get_translation
from hapqc.train.network.precision import is_exact_in_bfloat16, to_full_precision
from hapqc.train.network.stateless import apply_per_step, evaluate_op

LayerFunctions = Mapping[str, Callable[[Tensor], Tensor]]


def trace_graph(
    graph: ir.Graph,
    inputs: Mapping[str, Tensor],
    layers: LayerFunctions,
    translations: Mapping[str, Translation],
) -> Iterator[tuple[str, Tensor]]:
    """Yield each op's name and result.

    `layers` computes each Conv and ConvTranspose on [N, C, H, W], and may replace other ops of one input.
    `translations` replaces the parameters of some neurons.
    """
    values = dict(inputs)
    template = next(iter(inputs.values()))
    neurons = {
        op.name: NeuronLayer(op, translations.get(op.name) or get_translation(op, template))
        for op in graph.ops
        if isinstance(op, AnyNeuron)
    }
    remaining_uses = Counter(name for op in graph.ops for name in op.inputs)
    for ops, is_loop in find_components(graph):
        op = ops[0]
        if is_loop:
            values |= _run_loop(graph, ops, values, layers, neurons, template)
        elif op.name in neurons:
            values[op.name] = neurons[op.name].run_sequence(values[op.inputs[0]])
        elif isinstance(op, ir.Delay):
            x = values[op.inputs[0]]
            values[op.name] = torch.cat([torch.zeros_like(x[:1]), x[:-1]])
        elif not isinstance(op, ir.Input):
            values[op.name] = _evaluate_stateless(graph, op, values, layers)
        for op in ops:
            yield op.name, values[op.name]
            remaining_uses.subtract(op.inputs)
        values = {name: value for name, value in values.items() if remaining_uses[name] or name in inputs}


def _evaluate_stateless(
    graph: ir.Graph, op: ir.Op, values: Mapping[str, Tensor], layers: LayerFunctions
) -> Tensor:
    inputs = [values[name] for name in op.inputs]
    if op.name in layers:
        return apply_per_step(layers[op.name], inputs[0])
    return evaluate_op(
        op, inputs if is_exact_in_bfloat16(op) else list(map(to_full_precision, inputs)), graph
    )


def _run_loop(
    graph: ir.Graph,
    ops: tuple[ir.Op, ...],
    values: Mapping[str, Tensor],
    layers: LayerFunctions,
    neurons: Mapping[str, NeuronLayer],
    template: Tensor,
) -> dict[str, Tensor]:
    history: dict[str, list[Tensor]] = {op.name: [] for op in ops}
    external_inputs = {name: values[name].split(1) for op in ops for name in op.inputs if name not in history}
    delays = [op for op in ops if isinstance(op, ir.Delay)]
    delayed = {op.name: template.new_zeros(1, template.shape[1], *op.shape) for op in delays}
    for step in range(graph.steps):
        step_values = {name: slices[step] for name, slices in external_inputs.items()} | delayed
        for op in ops:
            if op.name in neurons:
                step_values[op.name] = neurons[op.name].run_next_step(step_values[op.inputs[0]])
            elif op.name not in step_values:
                step_values[op.name] = _evaluate_stateless(graph, op, step_values, layers)
            history[op.name].append(step_values[op.name])
        delayed = {op.name: step_values[op.inputs[0]] for op in delays}
    return {name: torch.cat(results) for name, results in history.items()}
