"""Reduces the quantisers of a flat graph to one elementwise op, QUANTISE(x, scale, low, high, zero_point).

They are QuantizeLinear and DequantizeLinear, with or without a Clip between them, and the stock nodes of
`emit_quantiser`, to which QONNX's ops are converted.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from hapqc.frontends.onnx.graph.flat_graph import FlatGraph, Node, Tensor
from hapqc.frontends.onnx.graph.numpy_ops import QUANTISE
from hapqc.frontends.onnx.writer.builder import Builder, Operand
from hapqc.interpreter.quantise import ROUNDING_FUNCTIONS
from hapqc.ir import Array, Interval

# onnxruntime's quantiser uses its own domain for the types that the model's opset lacks.
QUANTIZE_OPS = ("QuantizeLinear", "com.microsoft::QuantizeLinear")
DEQUANTIZE_OPS = ("DequantizeLinear", "com.microsoft::DequantizeLinear")
_ROUNDING = "hapqc.rounding"  # metadata of the last node of `emit_quantiser`
_LEVELS_BY_TYPE = {
    TensorProto.DataType.Value(f"{prefix}INT{bits}"): Interval.from_bits(bits, signed=not prefix)
    for prefix in ("", "U")
    for bits in (2, 4, 8, 16, 32)
}


def emit_quantiser(
    builder: Builder, x: str, parameters: tuple[Operand, ...], rounding: str, output: str = ""
) -> str:
    """Add the stock nodes of a Quantise on `x`. `parameters` are its scale, low, high and zero point."""
    scale, low, high, zero_point = (p if isinstance(p, str) else builder.add_constant(p) for p in parameters)
    y = builder("Add", builder("Div", x, scale), zero_point)
    if op_type := {"half_even": "Round", "floor": "Floor", "ceil": "Ceil"}.get(rounding):
        y = builder(op_type, y)
    else:
        op_type, offset = {
            "half_up": ("Floor", 0.5),
            "half_down": ("Ceil", -0.5),
            "up": ("Ceil", 0.0),
            "down": ("Floor", 0.0),
        }[rounding]
        y = builder("Mul", builder(op_type, builder("Add", builder("Abs", y), offset)), builder("Sign", y))
    y = builder("Min", builder("Max", y, low), high)
    y = builder("Mul", builder("Sub", y, zero_point), scale, output=output)
    builder.nodes[-1].metadata_props.add(key=_ROUNDING, value=rounding)
    return y


def infer_linear_quantiser_type(node: Node, flat_graph: FlatGraph) -> Tensor:
    """Return the result type of the QuantizeLinear or DequantizeLinear `node`."""
    x, scale, *zero_point = (flat_graph.tensors[name] for name in node.inputs if name)
    default = (
        scale.dtype if node.op in DEQUANTIZE_OPS else zero_point[0].dtype if zero_point else TensorProto.UINT8
    )
    return Tensor(x.shape, node.attributes.get("output_dtype") or default)


def is_integer_quantiser(node: Node, flat_graph: FlatGraph) -> bool:
    """Return whether `node` quantises to integers, or dequantises them, with constant parameters."""
    if node.op not in (*QUANTIZE_OPS, *DEQUANTIZE_OPS) or flat_graph.tensors[node.inputs[0]].shape is None:
        return False
    levels = (
        infer_linear_quantiser_type(node, flat_graph)
        if node.op in QUANTIZE_OPS
        else flat_graph.tensors[node.inputs[0]]
    )
    return levels.dtype in _LEVELS_BY_TYPE and all(
        name in flat_graph.constants for name in node.inputs[1:] if name
    )


def evaluate_linear_quantiser(node: Node, flat_graph: FlatGraph) -> Array:
    """Return the result of `node`, for which `is_integer_quantiser` holds, on its constant input."""
    x, (scale, zero_point) = flat_graph.constants[node.inputs[0]], _read_parameters(node, flat_graph)
    dtype = infer_linear_quantiser_type(node, flat_graph).dtype
    if node.op in DEQUANTIZE_OPS:
        y = (x.astype(np.int64) - zero_point.astype(np.int64)).astype(np.float32) * scale
    else:
        levels = _LEVELS_BY_TYPE[dtype]
        y = np.clip(np.rint(x / scale) + zero_point, levels.lo, levels.hi).astype(np.int64)
    return np.asarray(y).astype(helper.tensor_dtype_to_np_dtype(dtype))


def _read_parameters(node: Node, flat_graph: FlatGraph) -> tuple[Array, Array]:
    """Return the scale and zero point of `node` in float32, shaped to broadcast against its input."""
    shape, attributes = flat_graph.get_shape(node.inputs[0]), node.attributes
    scale = flat_graph.constants[node.inputs[1]].astype(np.float32)
    zero_point = flat_graph.constants[node.inputs[2]] if any(node.inputs[2:]) else np.zeros(scale.shape)
    if node.op in QUANTIZE_OPS and not (scale > 0).all():
        raise ValueError(f"the scale must be positive, got {scale.min()}")

    def broadcast_parameter(values: Array) -> Array:
        if values.size == 1:
            return values.reshape(())
        axis = range(len(shape))[attributes.get("axis", 1)]
        if block_size := attributes.get("block_size"):
            return values.take(np.arange(shape[axis]) // block_size, axis)
        return values.reshape(shape[axis], *[1] * (len(shape) - 1 - axis))

    return broadcast_parameter(scale), broadcast_parameter(zero_point.astype(np.float32))


class QuantiserFuser:
    """Replaces the last node of each quantiser in `flat_graph`. The nodes before it may become unused."""

    def __init__(self, flat_graph: FlatGraph) -> None:
        self.flat_graph = flat_graph
        self._producers = {name: node for node in flat_graph.nodes for name in node.outputs}

    def fuse_node(self, node: Node) -> list[Node]:
        """Return the nodes that replace `node`."""
        if rounding := node.get_metadata(_ROUNDING):
            return [self._fuse_stock_nodes(node, rounding)]
        if not is_integer_quantiser(node, self.flat_graph):
            return [node]
        x, (y,) = node.inputs[0], node.outputs
        scale, zero_point = _read_parameters(node, self.flat_graph)
        parameters: tuple[Array | float, ...]
        if node.op in QUANTIZE_OPS:
            levels = _LEVELS_BY_TYPE[self.flat_graph.tensors[y].dtype]
            parameters = (1, levels.lo - zero_point, levels.hi - zero_point, 0)
            return [
                self._build_node(node, "Div", x, f"{y}#scaled", scale),
                self._build_node(
                    node, QUANTISE, f"{y}#scaled", f"{y}#rounded", *parameters, rounding="half_even"
                ),
                self._build_node(node, "Add", f"{y}#rounded", y, zero_point),
            ]
        source, low, high = self._find_quantize_node(x)
        if source and all(
            map(np.array_equal, _read_parameters(source, self.flat_graph), (scale, zero_point), strict=True)
        ):
            parameters = (scale, low - zero_point, high - zero_point, 0)
            return [self._build_node(node, QUANTISE, source.inputs[0], y, *parameters, rounding="half_even")]
        return [
            self._build_node(node, "Sub", x, f"{y}#centred", zero_point),
            self._build_node(node, "Mul", f"{y}#centred", y, scale),
        ]

    def _build_node(
        self, node: Node, op: str, x: str, y: str, *constants: Array | float, **attributes: Any
    ) -> Node:
        names = [f"{y}#{index}" for index in range(len(constants))]
        self.flat_graph.constants |= {
            name: np.asarray(c, np.float32) for name, c in zip(names, constants, strict=True)
        }
        self.flat_graph.tensors |= {
            name: Tensor(np.shape(c), TensorProto.FLOAT) for name, c in zip(names, constants, strict=True)
        }
        self.flat_graph.tensors.setdefault(y, Tensor(self.flat_graph.tensors[x].shape, TensorProto.FLOAT))
        return replace(node, op=op, inputs=[x, *names], outputs=[y], attributes=attributes)

    def _find_quantize_node(self, name: str) -> tuple[Node | None, int, int]:
        """Return the QuantizeLinear that computes the tensor `name`, and its limits after any Clip."""
        tensors, constants = self.flat_graph.tensors, self.flat_graph.constants
        levels, node = _LEVELS_BY_TYPE[tensors[name].dtype], self._producers.get(name)
        if node and node.op in QUANTIZE_OPS and is_integer_quantiser(node, self.flat_graph):
            return node, levels.lo, levels.hi
        if (
            not node
            or node.op not in ("Identity", "Cast", "Clip")
            or tensors[node.inputs[0]].dtype != tensors[name].dtype
        ):
            return None, 0, 0
        bounds: Mapping[int, str] = {index: x for index, x in enumerate(node.inputs[1:]) if x}
        if not all(x in constants for x in bounds.values()):
            return None, 0, 0
        source, low, high = self._find_quantize_node(node.inputs[0])
        limits = [
            int(constants[bounds[n]].item()) if n in bounds else x
            for n, x in enumerate((levels.lo, levels.hi))
        ]
        low, high = np.clip([low, high], limits[0], limits[1]).tolist()
        return source, low, high

    def _fuse_stock_nodes(self, last: Node, rounding: str) -> Node:
        """Return one node for the nodes of `emit_quantiser` that end in `last`."""
        chain = [last]
        while chain[-1].op != "Div":
            chain.append(self._producers[chain[-1].inputs[0]])
        _, subtract, minimum, maximum, *_, divide = chain
        if rounding not in ROUNDING_FUNCTIONS:
            raise ValueError(f'{_ROUNDING} is "{rounding}"; expected one of {", ".join(ROUNDING_FUNCTIONS)}')
        inputs = [*divide.inputs, maximum.inputs[1], minimum.inputs[1], subtract.inputs[1]]
        return replace(last, op=QUANTISE, inputs=inputs, attributes={"rounding": rounding})
