"""Models of one step, whose state is passed through extra inputs and outputs."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import islice, product

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from hapqc.frontends.onnx.graph.flat_graph import FlatGraph
from hapqc.frontends.onnx.graph.reader import require_size
from hapqc.frontends.onnx.graph.unroller import flatten_model, list_data_inputs
from hapqc.frontends.onnx.layouts.candidates import TRIAL_BATCH_SIZE, read_input_shapes
from hapqc.frontends.onnx.writer.lif import is_lif, iterate_nodes

UNROLL_STEP_COUNT = 4  # enough to measure a plain neuron; the graph then holds for any step count
LONG_UNROLL_STEP_COUNT = 32  # the same for adaptation, a late input and a refractory period
MAX_PAIRINGS = 24

Pairs = dict[str, str]  # from each state input to the output that feeds it at the next step


def try_flatten_single_step(model: ModelProto) -> FlatGraph | None:
    """Return the flat graph of `model` if it can be one step with state ports, else None."""
    inputs = read_input_shapes(model)
    nodes = list(iterate_nodes(model.graph))
    is_flat = len(nodes) == len(model.graph.node) and not any(map(is_lif, nodes))
    has_comparison = any(node.op_type.startswith(("Greater", "Less", "Floor")) for node in nodes)
    if (
        len(inputs) < 2
        or not is_flat
        or not has_comparison
        or any(None in dims[1:] for dims in inputs.values())
    ):
        return None
    shapes = {name: tuple(n or TRIAL_BATCH_SIZE for n in dims) for name, dims in inputs.items()}
    for name, shape in shapes.items():
        require_size(name, shape)
    return flatten_model(model, shapes)


def iterate_pairings(flat_graph: FlatGraph) -> Iterator[Pairs]:
    """Yield the pairings of state inputs with outputs of the same shape, the most likely first."""
    sources = {name: _find_source_inputs(flat_graph, name) for name in flat_graph.outputs}
    for data in sorted(flat_graph.inputs, key=lambda name: len(_list_successors(flat_graph, name, sources)))[
        :2
    ]:
        states = [name for name in flat_graph.inputs if name != data]
        options = [_list_successors(flat_graph, name, sources) for name in states]
        # An input that nothing can feed is data as well.
        states, options = (
            [name for name, x in zip(states, options, strict=True) if x],
            list(filter(None, options)),
        )
        choices = (choice for choice in product(*options) if len(set(choice)) == len(choice))
        ranked = sorted(
            islice(choices, 5000), key=lambda choice: _compute_pairing_cost(flat_graph, states, choice)
        )
        yield from (dict(zip(states, choice, strict=True)) for choice in ranked[:MAX_PAIRINGS] if choice)


def _find_source_inputs(flat_graph: FlatGraph, output: str) -> set[str]:
    return {
        name
        for node in flat_graph.find_upstream([output])
        for name in node.inputs
        if name in flat_graph.inputs
    }


def _list_successors(flat_graph: FlatGraph, state: str, sources: dict[str, set[str]]) -> list[str]:
    shape = flat_graph.tensors[state].shape
    return [
        name
        for name in flat_graph.outputs
        if flat_graph.tensors[name].shape == shape and state in sources[name]
    ]


def _compute_pairing_cost(
    flat_graph: FlatGraph, states: Sequence[str], outputs: Sequence[str]
) -> tuple[float, int, int]:
    """Return the sort key for pairing `states` with `outputs`.

    State is usually returned under a similar name, in the order of the inputs, and after the results.
    """
    similarities = [SequenceMatcher(None, a, b).ratio() for a, b in zip(states, outputs, strict=True)]
    output_indices = [flat_graph.outputs.index(name) for name in outputs]
    inversion_count = sum(a > b for n, a in enumerate(output_indices) for b in output_indices[n:])
    return -sum(ratio for ratio in similarities if ratio > 0.5), inversion_count, -sum(output_indices)


def unroll_over_time(model: ModelProto, flat_graph: FlatGraph, pairs: Pairs, step_count: int) -> ModelProto:
    """Return `model` unrolled for `step_count` steps from zero state. Other ports gain a time axis."""
    source = model.graph
    data = [value for value in list_data_inputs(model) if value.name not in pairs]
    results = [name for name in flat_graph.outputs if name not in pairs.values()] or flat_graph.outputs
    weights, nodes = list(source.initializer), []

    def add_constant(name: str, value: np.ndarray) -> str:
        weights.append(numpy_helper.from_array(value, name))
        return name

    state = {}
    for name in pairs:
        dtype = helper.tensor_dtype_to_np_dtype(flat_graph.tensors[name].dtype or TensorProto.FLOAT)
        state[name] = add_constant(f"{name}@start", np.zeros(flat_graph.get_shape(name), dtype))
    for step in range(step_count):
        index = add_constant(f"step@{step}", np.array(step))
        names = state | {name: f"{name}@{step}" for node in source.node for name in node.output if name}
        for value in data:
            names[value.name] = f"{value.name}@{step}"
            nodes.append(helper.make_node("Gather", [value.name, index], [names[value.name]]))
        for node in source.node:
            nodes.append(copy := NodeProto())
            copy.CopyFrom(node)
            copy.name = f"{node.name}@{step}" if step and node.name else node.name
            copy.input[:], copy.output[:] = (
                [names.get(x, x) for x in part] for part in (node.input, node.output)
            )
        state = {name: names[output] for name, output in pairs.items()}
    for name in results:
        require_size(name, shape := (step_count, *flat_graph.get_shape(name)))
        nodes.append(
            helper.make_node("Concat", [f"{name}@{n}" for n in range(step_count)], [f"{name}@all"], axis=0)
        )
        nodes.append(
            helper.make_node(
                "Reshape", [f"{name}@all", add_constant(f"{name}@shape", np.array(shape))], [name]
            )
        )
    inputs = [
        helper.make_tensor_value_info(
            x.name, x.type.tensor_type.elem_type, (step_count, *flat_graph.get_shape(x.name))
        )
        for x in data
    ]
    graph = helper.make_graph(
        nodes, source.name, inputs, [ValueInfoProto(name=name) for name in results], weights
    )
    return helper.make_model(
        graph, ir_version=model.ir_version, opset_imports=model.opset_import, functions=model.functions
    )
