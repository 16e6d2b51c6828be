"""Lists the ARSNN variants that the weights and constants of an ONNX graph allow."""

from collections.abc import Iterator
from itertools import permutations, product

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from hapqc.frontends.embedding.arsnn import Arsnn, Layer
from hapqc.ir import Array

_MAX_SCALAR_COUNT = 8


def iterate_candidates(graph: GraphProto, slice_count: int, channel_count: int) -> Iterator[Arsnn]:
    """Yield each ARSNN with the layers of `graph`, for `slice_count` slices of `channel_count` channels."""
    constants = _read_constants(graph)
    branches = _find_branches(graph, constants)
    scalars = [float(x.item()) for x in constants.values() if x.size == 1 and x.dtype.kind == "f"]
    scalars = list(dict.fromkeys([1.0, 0.0, *scalars]))[:_MAX_SCALAR_COUNT]
    orders = tuple(range(slice_count)), tuple(reversed(range(slice_count)))
    for inputs, recurrence in permutations(branches) if len(branches) == 2 else ():
        if _are_compatible(inputs, recurrence, channel_count):
            thresholds = [x for x in scalars if x > 0]
            for options in product(orders, thresholds, [*scalars, None], (True, False), (False, True)):
                yield Arsnn(inputs, recurrence, *options)


def _are_compatible(inputs: tuple[Layer, ...], recurrence: tuple[Layer, ...], channel_count: int) -> bool:
    input_shape, recurrent_shape = inputs[-1].weight.shape, recurrence[-1].weight.shape
    return (
        len(inputs) == len(recurrence)
        and inputs[0].weight.shape[1] == channel_count
        and input_shape[0] == recurrent_shape[0] == 2 * recurrence[0].weight.shape[1]
        and input_shape[2:] == recurrent_shape[2:]
        and all(size % 2 for layer in (*inputs, *recurrence) for size in layer.weight.shape[2:])
    )


def _read_constants(graph: GraphProto) -> dict[str, Array]:
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
            constants[node.output[0]] = (
                numpy_helper.to_array(value) if node.attribute[0].name == "value" else np.asarray(value)
            )
        elif node.op_type in ("Identity", "Cast", "CastLike") and node.input[0] in constants:
            value = constants[node.input[0]]
            constants[node.output[0]] = value if node.op_type == "Identity" else value.astype(np.float32)
    return constants


def _find_branches(graph: GraphProto, constants: dict[str, Array]) -> list[tuple[Layer, ...]]:
    """Return each distinct Conv, or Conv, Relu and Conv, whose result no Relu reads."""
    producers = {name: node for node in graph.node for name in node.output}
    relu_inputs = {node.input[0] for node in graph.node if node.op_type == "Relu"}

    def is_layer(node: NodeProto | None) -> bool:
        return (
            node is not None
            and node.op_type == "Conv"
            and all(name in constants for name in node.input[1:] if name)
            and constants[node.input[1]].ndim == 4
        )

    def read_layer(node: NodeProto) -> Layer:
        weight, *bias = (constants[name] for name in node.input[1:] if name)
        return Layer(weight, bias[0] if bias else np.zeros(len(weight), np.float32))

    branches: dict[bytes, tuple[Layer, ...]] = {}
    for node in filter(is_layer, graph.node):
        if node.output[0] not in relu_inputs:
            relu = producers.get(node.input[0])
            first = producers.get(relu.input[0]) if relu and relu.op_type == "Relu" else None
            layers = tuple(map(read_layer, [first, node] if first and is_layer(first) else [node]))
            # An exporter may fold the first layer of the first step, which leaves a shorter branch.
            key = layers[-1].weight.tobytes()
            branches[key] = max(branches.get(key, ()), layers, key=len)
    return list(branches.values())
