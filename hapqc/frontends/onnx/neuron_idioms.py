"""Rewrites the flat graph where a library writes part of a neuron with ops that are not elementwise."""

from dataclasses import replace
from math import prod

import numpy as np
from onnx import TensorProto

from hapqc.frontends.onnx.graph.flat_graph import LIF, FlatGraph, Node, Tensor
from hapqc.frontends.onnx.graph.numpy_ops import NEAREST_LEVEL
from hapqc.ir import Array
from hapqc.ir.ops.neuron_modes import MAX_LEVEL_COUNT

_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")


def rewrite_neuron_idioms(flat_graph: FlatGraph) -> None:
    """Replace diagonal ReLU RNNs and nearest-level searches in `flat_graph`. Unused nodes remain."""
    rewriter = _Rewriter(flat_graph)
    for node in flat_graph.nodes:
        is_replaced = node.op == "RNN" and rewriter.try_replace_rnn(node)
        is_replaced |= node.op in ("Gather", "GatherND") and rewriter.try_replace_level_search(node)
        if not is_replaced:
            rewriter.append_node(node)
    flat_graph.nodes = rewriter.nodes


class _Rewriter:
    def __init__(self, flat_graph: FlatGraph) -> None:
        self.flat_graph, self.constants, self.tensors = flat_graph, flat_graph.constants, flat_graph.tensors
        self.used_names = {*flat_graph.outputs, *(name for node in flat_graph.nodes for name in node.inputs)}
        self.nodes: list[Node] = []
        self.producers: dict[str, Node] = {}

    def append_node(self, node: Node) -> None:
        self.nodes.append(node)
        self.producers |= dict.fromkeys(node.outputs, node)

    def try_replace_rnn(self, node: Node) -> bool:
        """Replace `node` if it is a linear layer and a leaky sum with a floor at 0, as in LeakyParallel."""
        x, *parameter_names = [*node.inputs, "", "", ""][:6]
        weight, recurrence, bias, lengths, start = (self.constants.get(name) for name in parameter_names)
        attributes = {"direction": "forward", "layout": 0} | node.attributes
        attributes.pop("hidden_size", None)
        shape = self.tensors[node.outputs[0]].shape if node.outputs[0] else None
        if (
            attributes != {"direction": "forward", "layout": 0, "activations": [b"Relu"]}
            or weight is None
            or recurrence is None
            or shape is None
            or any(name and name not in self.constants for name in parameter_names)
            or any(name and name in self.used_names for name in node.outputs[1:])
            or lengths is not None
            or (start is not None and start.any())
        ):
            return False
        beta = np.diagonal(recurrence[0])
        if not np.array_equal(np.diag(beta.clip(0, 1)), recurrence[0]):
            return False
        sequence_shape = (shape[0], *shape[2:])
        x = self._add_node(
            node, "MatMul", [x, self._add_constant(node, "weight", weight[0].T)], sequence_shape
        )
        if bias is not None:
            total_bias = self._add_constant(node, "bias", bias.reshape(2, -1).sum(0))
            x = self._add_node(node, "Add", [x, total_bias], sequence_shape)
        inputs = [
            x,
            self._add_constant(node, "beta", beta),
            self._add_constant(node, "threshold", np.ones(())),
        ]
        outputs = [f"{node.outputs[0]}#{name}" for name in ("spikes", "membrane")]
        self.tensors |= dict.fromkeys(outputs, Tensor(sequence_shape, TensorProto.FLOAT))
        modes = {"fire": "none", "reset": "none", "v_min": 0.0}
        self.append_node(replace(node, op=LIF, inputs=inputs, outputs=outputs, attributes=modes))
        self._define_as_reshape(node, outputs[1], shape)
        return True

    def try_replace_level_search(self, node: Node) -> bool:
        """Replace `node` if it is levels[argmin(abs(levels - x))], as in snnTorch's state_quant."""
        levels, shape = self.constants.get(node.inputs[0]), self.tensors[node.outputs[0]].shape
        if levels is None or shape is None or levels.ndim != 1 or not 1 < levels.size <= MAX_LEVEL_COUNT:
            return False
        search = self.producers.get(self._skip_ops(node.inputs[1], _RESHAPES)[-1])
        if not search or search.op != "ArgMin" or search.attributes.get("select_last_index"):
            return False
        distance = self.producers.get(search.inputs[0])
        difference = self.producers.get(distance.inputs[0]) if distance and distance.op == "Abs" else None
        if not difference or difference.op != "Sub" or (np.diff(levels) < 0).any():
            return False
        operands = [x for x in difference.inputs if not np.array_equal(self.constants.get(x, ()), levels)]
        rank = len(self.tensors[search.inputs[0]].shape or ())
        if len(operands) != 1 or search.attributes.get("axis", 0) not in (-1, rank - 1):
            return False
        sources = [
            (name, source_shape)
            for name in self._skip_ops(operands[0], (*_RESHAPES, "Tile", "Expand"))
            if (source_shape := self.tensors[name].shape) and prod(source_shape) == prod(shape)
        ]
        if not sources:
            return False
        (x, source_shape), attributes = sources[-1], {"levels": tuple(levels.tolist())}
        producer = self.producers.get(x)
        if not producer or (producer.op, producer.attributes) != (NEAREST_LEVEL, attributes):
            x = self._add_node(node, NEAREST_LEVEL, [x], source_shape)
            self.nodes[-1].attributes = attributes
        self._define_as_reshape(node, x, shape)
        return True

    def _skip_ops(self, name: str, ops: tuple[str, ...]) -> list[str]:
        """Return `name` and the tensors that it comes from through the first inputs of `ops`."""
        names = [name]
        while (producer := self.producers.get(names[-1])) and producer.op in ops:
            names.append(producer.inputs[0])
        return names

    def _add_constant(self, parent: Node, role: str, value: Array) -> str:
        name = f"{parent.outputs[0]}#{role}"
        self.constants[name] = value
        self.tensors[name] = Tensor(value.shape, TensorProto.INT64 if role == "shape" else TensorProto.FLOAT)
        return name

    def _add_node(self, parent: Node, op: str, inputs: list[str], shape: tuple[int, ...]) -> str:
        name = f"{parent.outputs[0]}#{op}"
        self.tensors[name] = Tensor(shape, TensorProto.FLOAT)
        self.append_node(replace(parent, op=op, inputs=inputs, outputs=[name], attributes={}))
        return name

    def _define_as_reshape(self, node: Node, x: str, shape: tuple[int, ...]) -> None:
        inputs = [x, self._add_constant(node, "shape", np.array(shape))]
        self.append_node(replace(node, op="Reshape", inputs=inputs, outputs=node.outputs[:1], attributes={}))
