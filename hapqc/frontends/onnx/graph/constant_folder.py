"""Computes a node's result if its inputs are constant, and otherwise its shape."""

import re
from collections.abc import Hashable
from math import prod

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from hapqc.frontends.onnx.graph.flat_graph import LIF, FlatGraph, Node, Tensor
from hapqc.frontends.onnx.graph.numpy_ops import COMPARISONS, ELEMENTWISE, MOVES, remove_broadcast
from hapqc.frontends.onnx.graph.quantisers import (
    evaluate_linear_quantiser,
    infer_linear_quantiser_type,
    is_integer_quantiser,
)
from hapqc.frontends.onnx.graph.reader import MAX_FILE_BYTES, require_size
from hapqc.frontends.onnx.writer.builder import get_opset
from hapqc.interpreter.host import Session
from hapqc.ir import Array
from hapqc.support.errors import InputError

UNKNOWN = Tensor(None, TensorProto.FLOAT)
RANDOM_OP_PREFIXES = ("Random", "Bernoulli", "Multinomial")
# Earlier shape inference counts a window that starts in the end padding; torch and onnxruntime omit it.
_CEIL_MODE_OPSET = 22
_PRODUCT = re.compile(r"([\w.]*)(\w),(\w\w)->\1(\w)")


class ConstantFolder:
    """Caches types and values, since an unrolled model repeats the same nodes at every step."""

    def __init__(self, model: ModelProto, flat_graph: FlatGraph) -> None:
        self.flat_graph = flat_graph
        self.opset = get_opset(model)
        self._types: dict[Hashable, list[Tensor]] = {}
        self._values: dict[Hashable, list[Array]] = {}
        self._remaining_bytes = MAX_FILE_BYTES

    def define_constant(self, name: str, value: Array) -> None:
        self.flat_graph.constants[name] = value = np.asarray(value)
        self.flat_graph.tensors[name] = Tensor(value.shape, helper.np_dtype_to_tensor_dtype(value.dtype))

    def add_node(self, node: Node) -> None:
        """Fold `node` to constants, or append it to the flat graph."""
        flat_graph = self.flat_graph
        first = flat_graph.tensors[node.inputs[0]] if node.inputs and node.inputs[0] else UNKNOWN
        if node.op in ("Shape", "Size") and first.shape is not None:
            sizes = np.array(first.shape[node.attributes.get("start") : node.attributes.get("end")], np.int64)
            return self.define_constant(
                node.outputs[0], sizes if node.op == "Shape" else np.array(sizes.prod())
            )
        if node.op == "CastLike":
            node.op, node.attributes = "Cast", {"to": flat_graph.tensors[node.inputs.pop()].dtype}
        if node.op == "Einsum":
            self._rewrite_einsum(node)
        key = (
            node.op,
            repr(node.attributes),
            *map(bool, node.outputs),
            *map(self._get_cache_key, node.inputs),
        )
        if key not in self._types:
            self._types[key] = self._infer_types(node)
        types = self._types[key]
        is_constant = all(name in flat_graph.constants for name in node.inputs if name)
        if (
            is_constant
            and node.op != LIF
            and all(t.shape is not None for t in types)
            and not node.op.startswith(RANDOM_OP_PREFIXES)
        ):
            key = (key, *(id(flat_graph.constants[name]) for name in node.inputs if name))
            if key not in self._values:
                self._values[key] = self._evaluate_node(node, types)
            for name, value in zip(node.outputs, self._values[key], strict=True):
                self.define_constant(name, value)
        else:
            flat_graph.tensors.update(zip(node.outputs, types, strict=True))
            flat_graph.nodes.append(node)

    def _rewrite_einsum(self, node: Node) -> None:
        """Turn the Einsum `node` into a MatMul if it multiplies the last axis by a constant matrix."""
        match = _PRODUCT.fullmatch(node.attributes["equation"].replace(" ", ""))
        if not match or node.inputs[1] not in self.flat_graph.constants:
            return
        leading_axes, summed, matrix, kept = match.groups()
        if summed == kept or {summed, kept} & set(leading_axes) or sorted(matrix) != sorted(summed + kept):
            return
        if matrix[0] == kept:
            weight, node.inputs[1] = node.inputs[1], f"{node.inputs[1]}#transposed"
            if node.inputs[1] not in self.flat_graph.constants:
                self.define_constant(node.inputs[1], self.flat_graph.constants[weight].T)
        node.op, node.attributes = "MatMul", {}

    def _get_shape_operand(self, name: str) -> Array | None:
        """Return the constant `name` if it is small enough to determine a shape, else None."""
        value = self.flat_graph.constants.get(name)
        return (
            value
            if value is not None
            and value.ndim <= 1
            and value.size <= (8 if value.dtype.kind == "f" else 32_768)
            else None
        )

    def _get_cache_key(self, name: str) -> Hashable:
        value = self._get_shape_operand(name)
        return name and (self.flat_graph.tensors[name], None if value is None else value.tobytes())

    def _to_proto(self, node: Node) -> NodeProto:
        inputs = [name and f"x{n}" for n, name in enumerate(node.inputs)]
        proto = helper.make_node(node.op, inputs, [f"y{n}" if y else "" for n, y in enumerate(node.outputs)])
        attributes = {k: v for k, v in node.attributes.items() if k != "outputs"}
        proto.attribute.extend(
            helper.make_attribute(k, numpy_helper.from_array(v) if isinstance(v, np.ndarray) else v)
            for k, v in attributes.items()
            if not (isinstance(v, list) and not v)
        )
        return proto

    def _infer_types(self, node: Node) -> list[Tensor]:
        names_by_formal = {f"x{n}": name for n, name in enumerate(node.inputs) if name}
        tensors = {formal: self.flat_graph.tensors[name] for formal, name in names_by_formal.items()}
        if node.op == LIF:
            return [Tensor(tensors["x0"].shape, TensorProto.FLOAT)] * len(node.outputs)
        if is_integer_quantiser(node, self.flat_graph):
            return [infer_linear_quantiser_type(node, self.flat_graph)]
        if node.op in ("ScatterND", "ScatterElements") and any(t.shape is None for t in tensors.values()):
            return [tensors["x0"]]  # the number of indices may depend on the data
        has_schema = onnx.defs.has(node.op, self.opset) and node.op not in ("If", "Loop", "Scan")
        if not has_schema or any(tensor.shape is None for tensor in tensors.values()):
            return [UNKNOWN] * len(node.outputs)
        if node.op in COMPARISONS:  # onnx cannot infer all of these in old opsets
            if len(node.inputs) != 2 or len(tensors) != 2:
                raise ValueError(f"expected 2 inputs, got {len(tensors)}")
            require_size(node.label, shape := np.broadcast_shapes(*(t.shape or () for t in tensors.values())))
            return [Tensor(shape, TensorProto.BOOL)]
        _validate_geometry(node)
        types = {k: helper.make_tensor_type_proto(t.dtype, t.shape) for k, t in tensors.items()}
        data = {
            k: numpy_helper.from_array(v)
            for k, n in names_by_formal.items()
            if (v := self._get_shape_operand(n)) is not None
        }
        opset = max(self.opset, _CEIL_MODE_OPSET) if node.attributes.get("ceil_mode") else self.opset
        schema, imports = onnx.defs.get_schema(node.op, opset), [helper.make_opsetid("", opset)]
        inferred = onnx.shape_inference.infer_node_outputs(
            schema, self._to_proto(node), types | {"": TypeProto()}, data, opset_imports=imports
        )
        results = [_to_tensor(inferred.get(f"y{n}")) for n in range(len(node.outputs))]
        for result in results:
            require_size(node.label, result.shape or ())
        input_shape, output_shape = tensors["x0"].shape if "x0" in tensors else None, results[0].shape
        if node.op == "Reshape" and input_shape and output_shape and prod(input_shape) != prod(output_shape):
            raise ValueError(f"{list(input_shape)} cannot become {list(output_shape)}")
        return results

    def _evaluate_node(self, node: Node, types: list[Tensor]) -> list[Array]:
        inputs = [self.flat_graph.constants[name] if name else None for name in node.inputs]
        shape = types[0].shape or ()
        if node.op == "ConstantOfShape":
            results = [
                np.broadcast_to(node.attributes.get("value", np.zeros(1, np.float32)).reshape(()), shape)
            ]
        elif is_integer_quantiser(node, self.flat_graph):
            results = [evaluate_linear_quantiser(node, self.flat_graph)]
        elif node.op in ELEMENTWISE:
            with np.errstate(all="ignore"):
                value = ELEMENTWISE[node.op](
                    node.attributes, *(x if x is None else remove_broadcast(x) for x in inputs)
                )
            results = [
                np.broadcast_to(np.asarray(value, helper.tensor_dtype_to_np_dtype(types[0].dtype)), shape)
            ]
        elif (
            node.op in MOVES
            and (node.op == "Split" or len(types) == 1)
            and "reduction" not in node.attributes
        ):
            value = MOVES[node.op](node.attributes, *inputs)
            results = value if node.op == "Split" else [value]
        else:
            results = self._run_onnxruntime(node, inputs)
        if not any(x is not None and np.may_share_memory(x, results[0]) for x in inputs):
            self._remaining_bytes -= sum(remove_broadcast(np.asarray(result)).nbytes for result in results)
        if self._remaining_bytes < 0:
            limit = f"with this node they exceed the limit of {MAX_FILE_BYTES >> 20} MiB; check the file"
            raise InputError("the model's constants are too large", [node.to_problem(limit)])
        return results

    def _run_onnxruntime(self, node: Node, inputs: list[Array | None]) -> list[Array]:
        proto = self._to_proto(node)
        constants = [numpy_helper.from_array(x, f"x{n}") for n, x in enumerate(inputs) if x is not None]
        names = list(filter(None, proto.output))
        graph = helper.make_graph(
            [proto], "fold", [], [onnx.ValueInfoProto(name=n) for n in names], constants
        )
        model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", self.opset)])
        results = Session(model.SerializeToString(), optimise=False).run({}, names)
        return [results.get(name, np.zeros(0)) for name in proto.output]


def _validate_geometry(node: Node) -> None:
    """Raise ValueError unless the attributes of `node` that shape inference divides by are positive."""
    for name in ("strides", "dilations", "kernel_shape", "group", "blocksize", "num_outputs"):
        if np.min(node.attributes.get(name, 1)) < 1:
            raise ValueError(f"{name} must be positive, got {node.attributes[name]}")


def _to_tensor(proto: TypeProto | None) -> Tensor:
    if proto is None or not proto.HasField("tensor_type"):
        return UNKNOWN
    dims = proto.tensor_type.shape.dim
    is_fixed = proto.tensor_type.HasField("shape") and all(dim.HasField("dim_value") for dim in dims)
    return Tensor(tuple(dim.dim_value for dim in dims) if is_fixed else None, proto.tensor_type.elem_type)
