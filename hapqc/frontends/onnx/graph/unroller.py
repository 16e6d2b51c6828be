"""Turns a model into a FlatGraph: inlines functions, unrolls loops and folds constants."""

import itertools
from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, TensorProto, helper, numpy_helper

from hapqc.frontends.onnx.graph.constant_folder import ConstantFolder
from hapqc.frontends.onnx.graph.flat_graph import LIF, FlatGraph, Node, Tensor
from hapqc.frontends.onnx.graph.quantisers import QuantiserFuser
from hapqc.frontends.onnx.graph.reader import MAX_NESTING, MAX_NODES, MAX_STEPS
from hapqc.frontends.onnx.neuron_idioms import rewrite_neuron_idioms
from hapqc.frontends.onnx.writer.lif import iterate_nodes
from hapqc.support.errors import InputError, Problem

Scope = MutableMapping[str, str]  # from a name in the file to the tensor's name in the flat graph

# The exceptions of NumPy and onnx for invalid inputs or attributes of a node.
MALFORMED_NODE_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    NotImplementedError,
    TypeError,
    ValueError,
    onnx.checker.ValidationError,
    onnx.shape_inference.InferenceError,
    onnx.defs.SchemaError,
)


class MalformedModelError(InputError):
    """A node does not match its inputs. The cause may be the input sizes that were tried."""


def build_malformed_error(problem: Problem) -> MalformedModelError:
    return MalformedModelError("the model is not valid ONNX; export it again", [problem])


def list_data_inputs(model: ModelProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs of `model` without the weights, which old exporters list among them."""
    weights = {tensor.name for tensor in model.graph.initializer}
    return [value for value in model.graph.input if value.name not in weights]


def flatten_model(model: ModelProto, shapes: Mapping[str, tuple[int, ...]]) -> FlatGraph:
    """Return the flat graph of `model` for the input `shapes`, without unused nodes."""
    flat_graph = FlatGraph(list(shapes), [value.name for value in model.graph.output])
    for value in list_data_inputs(model):
        flat_graph.tensors[value.name] = Tensor(shapes[value.name], value.type.tensor_type.elem_type)
    _Unroller(model, flat_graph).unroll_graph(model.graph)
    for name in flat_graph.outputs:
        if name not in flat_graph.tensors:
            raise build_malformed_error(Problem(name, "no node computes this output"))
    _fuse_quantisers(flat_graph)
    rewrite_neuron_idioms(flat_graph)
    flat_graph.nodes = flat_graph.find_upstream(flat_graph.outputs)
    return flat_graph


def _fuse_quantisers(flat_graph: FlatGraph) -> None:
    fuser, nodes = QuantiserFuser(flat_graph), []
    for node in flat_graph.nodes:
        try:
            nodes += fuser.fuse_node(node)
        except MALFORMED_NODE_ERRORS as error:
            raise build_malformed_error(node.to_problem(f"is not a valid quantiser: {error}")) from None
    flat_graph.nodes = nodes


class _Unroller:
    def __init__(self, model: ModelProto, flat_graph: FlatGraph) -> None:
        self.flat_graph = flat_graph
        self.constant_folder = ConstantFolder(model, flat_graph)
        self.functions = {(f.domain, f.name, f.overload): f for f in model.functions}
        self.sequences: dict[str, list[str]] = {}
        self.counter = itertools.count()
        self.remaining_nodes = MAX_NODES
        self.source_index = 0

    def unroll_graph(self, graph: GraphProto) -> None:
        scope = {name: name for name in self.flat_graph.inputs}
        self._define_initializers(graph, scope, 0)
        for self.source_index, proto in enumerate(graph.node):
            self._unroll_node(proto, scope, 0, {})

    def _create_name(self, name: str, depth: int = 1) -> str:
        return f"{name}#{next(self.counter)}" if depth and name else name

    def _define_initializers(self, graph: GraphProto, scope: Scope, depth: int) -> None:
        for tensor in graph.initializer:
            scope[tensor.name] = self._create_name(tensor.name, depth)
            try:
                self.constant_folder.define_constant(scope[tensor.name], numpy_helper.to_array(tensor))
            except MALFORMED_NODE_ERRORS as error:
                raise build_malformed_error(
                    Problem(tensor.name, f"its data does not match its type and shape: {error}")
                ) from None

    def _unroll_node(
        self, proto: NodeProto, scope: Scope, depth: int, bound_attributes: Mapping[str, Any]
    ) -> None:
        op = proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}::{proto.op_type}"
        node = Node(
            op, [], [self._create_name(name, depth) for name in proto.output], {}, proto, self.source_index
        )
        if not any(node.outputs):
            raise build_malformed_error(Problem(proto.name or op, "has no output"))
        self.remaining_nodes -= 1
        if self.remaining_nodes < 0 or depth > MAX_NESTING:
            limits = f"the limits are {MAX_NODES:,} unrolled nodes and {MAX_NESTING} levels of nesting"
            raise InputError(
                "the model is too large", [node.to_problem(f"{limits}; keep time inside hapqc::LIF")]
            )
        if missing := [name for name in proto.input if name and name not in scope]:
            raise build_malformed_error(
                node.to_problem(f'reads "{missing[0]}", which no earlier node computes')
            )
        if redefined := [name for name in node.outputs if name and name in self.flat_graph.tensors]:
            raise build_malformed_error(
                node.to_problem(f'computes "{redefined[0]}", which is already defined')
            )
        node.inputs = [name and scope[name] for name in proto.input]
        try:
            node.attributes = _read_attributes(proto.attribute, bound_attributes)
            results = self._expand_node(node, scope, depth + 1, bound_attributes)
            for name, result in zip(node.outputs, results or (), strict=False):
                if result in self.sequences:
                    self.sequences[name] = self.sequences[result]
                elif name:
                    self.constant_folder.add_node(
                        Node("Identity", [result], [name], {}, NodeProto(output=[name]), self.source_index)
                    )
        except MALFORMED_NODE_ERRORS as error:
            raise build_malformed_error(
                node.to_problem(f"{op} does not match its inputs: {' '.join(str(error).split())}")
            ) from None
        scope.update(zip(proto.output, node.outputs, strict=True))

    def _expand_node(
        self, node: Node, scope: Scope, depth: int, bound_attributes: Mapping[str, Any]
    ) -> list[str] | None:
        """Return the tensors that replace the outputs of `node`, or None if it defines them itself."""
        proto, constants = node.source, self.flat_graph.constants

        def inline_body(body: GraphProto, arguments: Sequence[str]) -> list[str]:
            inner = ChainMap(dict(zip((value.name for value in body.input), arguments, strict=True)), scope)
            self._define_initializers(body, inner, depth)
            self.remaining_nodes -= 1
            for child in body.node:
                self._unroll_node(child, inner, depth, bound_attributes)
            return [inner[value.name] for value in body.output]

        if node.op == "Constant":
            ((attribute_name, value),) = node.attributes.items()
            dtype = np.float32 if "float" in attribute_name else np.int64 if "int" in attribute_name else None
            self.constant_folder.define_constant(node.outputs[0], np.asarray(value, dtype))
            return None
        if node.op != LIF and (function := self.functions.get((proto.domain, proto.op_type, proto.overload))):
            local = dict(
                zip(function.input, itertools.chain(node.inputs, itertools.repeat("")), strict=False)
            )
            attributes = _read_attributes(function.attribute_proto, {}) | node.attributes
            for child in function.node:
                self._unroll_node(child, local, depth, attributes)
            return [local[name] for name in function.output]
        if node.op == "If" and node.inputs[0] in constants:
            return inline_body(
                node.attributes["then_branch" if constants[node.inputs[0]].item() else "else_branch"], []
            )
        if node.op == "Scan" and all(self.flat_graph.tensors[name].shape is not None for name in node.inputs):
            return self._unroll_scan(node, inline_body)
        if (
            node.op == "Loop"
            and node.inputs[0] in constants
            and (results := self._unroll_loop(node, inline_body))
        ):
            return results
        if "Sequence" in node.op or (node.op == "Identity" and node.inputs[0] in self.sequences):
            return self._evaluate_sequence_op(node)
        for body in (value for value in node.attributes.values() if isinstance(value, GraphProto)):
            node.inputs += [
                scope[name] for child in iterate_nodes(body) for name in child.input if name in scope
            ]
        if node.op == "Split":
            node.attributes["outputs"] = len(node.outputs)
        self.constant_folder.add_node(node)
        return None

    def _add_constant(self, value: Any) -> str:
        self.constant_folder.define_constant(name := self._create_name("constant"), np.asarray(value))
        return name

    def _emit_node(self, parent: Node, op: str, *inputs: str, **attributes: Any) -> str:
        node = Node(op, list(inputs), [self._create_name(op)], attributes, parent.source, self.source_index)
        self.constant_folder.add_node(node)
        return node.outputs[0]

    def _stack_tensors(self, parent: Node, names: Sequence[str], axis: int) -> str:
        if self.constant_folder.opset < 13:
            slices = [self._emit_node(parent, "Unsqueeze", name, axes=[axis]) for name in names]
        else:
            axes = self._add_constant([axis])
            slices = [self._emit_node(parent, "Unsqueeze", name, axes) for name in names]
        return self._emit_node(parent, "Concat", *slices, axis=axis)

    def _get_step_range(self, node: Node, step_count: int) -> range:
        if step_count > MAX_STEPS or self.remaining_nodes < step_count * len(node.attributes["body"].node):
            limit = f"the limits are {MAX_STEPS:,} steps and {MAX_NODES:,} nodes, with loops unrolled"
            raise InputError(
                "the model is too large", [node.to_problem(f"runs {step_count:,} steps; {limit}")]
            )
        return range(step_count)

    def _unroll_scan(self, node: Node, inline_body: Any) -> list[str]:
        scanned_count = node.attributes["num_scan_inputs"]
        state, scanned = node.inputs[:-scanned_count], node.inputs[-scanned_count:]

        def get_attribute(name: str, index: int) -> int:
            return node.attributes[name][index] if name in node.attributes else 0

        steps = self._get_step_range(
            node, self.flat_graph.get_shape(scanned[0])[get_attribute("scan_input_axes", 0)]
        )
        step_outputs = []
        for step in steps:
            step_inputs = []
            for n, name in enumerate(scanned):
                index = self._add_constant(
                    steps[~step] if get_attribute("scan_input_directions", n) else step
                )
                step_inputs.append(
                    self._emit_node(node, "Gather", name, index, axis=get_attribute("scan_input_axes", n))
                )
            results = inline_body(node.attributes["body"], [*state, *step_inputs])
            state = results[: len(state)]
            step_outputs.append(results[len(state) :])
        return state + [
            self._stack_tensors(
                node,
                column[:: -1 if get_attribute("scan_output_directions", n) else 1],
                get_attribute("scan_output_axes", n),
            )
            for n, column in enumerate(zip(*step_outputs, strict=True))
        ]

    def _unroll_loop(self, node: Node, inline_body: Any) -> list[str] | None:
        """Return the outputs of the Loop `node`, or None if its trip count depends on the data."""
        condition, state, step_outputs = node.inputs[1] or self._add_constant(True), node.inputs[2:], []
        for step in self._get_step_range(node, int(self.flat_graph.constants[node.inputs[0]].item())):
            if condition not in self.flat_graph.constants:
                return None
            if not self.flat_graph.constants[condition].item():
                break
            next_condition, *results = inline_body(
                node.attributes["body"], [self._add_constant(step), condition, *state]
            )
            condition, state = next_condition if node.inputs[1] else condition, results[: len(state)]
            step_outputs.append(results[len(state) :])
        return state + [self._stack_tensors(node, column, 0) for column in zip(*step_outputs, strict=True)]

    def _evaluate_sequence_op(self, node: Node) -> list[str]:
        """Evaluate the sequence op `node` on a list of tensor names, so that no sequence op remains."""
        constants, axis = self.flat_graph.constants, node.attributes.get("axis", 0)
        items = list(self.sequences.get(node.inputs[0], ())) if node.inputs else []
        match node.op, node.inputs:
            case "SequenceAt", [_, index]:
                return [items[constants[index].item()]]
            case "SequenceLength", _:
                return [self._add_constant(len(items))]
            case "ConcatFromSequence", _ if node.attributes.get("new_axis"):
                return [self._stack_tensors(node, items, axis)]
            case "ConcatFromSequence", _:
                return [self._emit_node(node, "Concat", *items, axis=axis)]
            case "SequenceConstruct", _:
                items = node.inputs
            case "SequenceInsert", [_, item, *index_input]:
                items.insert(constants[index_input[0]].item() if any(index_input) else len(items), item)
            case "SplitToSequence", [x, *split]:
                length = min(self.flat_graph.get_shape(x)[axis], MAX_STEPS + 1)
                sizes = constants[split[0]] if any(split) else np.array(1)
                split_indices = (
                    np.cumsum(sizes)[:-1] if sizes.ndim else np.arange(int(sizes), length, int(sizes))
                )
                parts: Iterable[Any] = np.split(np.arange(self.flat_graph.get_shape(x)[axis]), split_indices)
                if not any(split) and not node.attributes.get("keepdims", 1):
                    parts = range(length)
                items = [
                    self._emit_node(node, "Gather", x, self._add_constant(part), axis=axis) for part in parts
                ]
            case "SequenceEmpty" | "Identity", _:
                pass
            case _:
                raise ValueError("only sequences that are built and read in order are supported")
        self.sequences[name := self._create_name("sequence")] = items
        return [name]


def _read_attributes(
    attributes: Iterable[AttributeProto], bound_attributes: Mapping[str, Any]
) -> dict[str, Any]:
    values = {}
    for attribute in attributes:
        if attribute.ref_attr_name:
            if attribute.ref_attr_name in bound_attributes:
                values[attribute.name] = bound_attributes[attribute.ref_attr_name]
            continue
        value = helper.get_attribute_value(attribute)
        if isinstance(value, TensorProto):
            value = numpy_helper.to_array(value)
        values[attribute.name] = value.decode() if isinstance(value, bytes) else value
    return values
