"""Converts QONNX's quantisers to stock nodes, which onnxruntime runs and constant folding evaluates."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper

from hapqc.frontends.onnx.graph.node_order import list_graphs, replace_nodes
from hapqc.frontends.onnx.graph.quantisers import emit_quantiser
from hapqc.frontends.onnx.graph.unroller import MALFORMED_NODE_ERRORS, build_malformed_error
from hapqc.frontends.onnx.writer.builder import Builder
from hapqc.interpreter.quantise import ROUNDING_FUNCTIONS
from hapqc.ir.ops.quantise import MAX_LEVEL
from hapqc.support.errors import InputError, Problem

_DOMAINS = ("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas")
_INPUT_COUNTS = {"Quant": (4,), "IntQuant": (4,), "BipolarQuant": (2,), "Trunc": (5, 6)}
_UNLIMITED = (-float(MAX_LEVEL), float(MAX_LEVEL))


def is_quantised(model: ModelProto) -> bool:
    """Return whether `model` has a quantiser of ONNX or QONNX."""
    nodes = (node for graph in list_graphs(model) for node in graph.node)
    return any(node.op_type == "DequantizeLinear" or _is_qonnx_quantiser(node) for node in nodes)


def convert_qonnx_nodes(model: ModelProto) -> None:
    """Replace the QONNX quantisers of `model` in place."""
    graphs = list_graphs(model)
    names = {
        name for graph in graphs for node in graph.node for name in (node.name, *node.input, *node.output)
    }
    for graph in graphs:
        if not any(map(_is_qonnx_quantiser, graph.node)):
            continue
        builder = Builder(names)
        for node in graph.node:
            if _is_qonnx_quantiser(node):
                try:
                    _convert_node(builder, node)
                except MALFORMED_NODE_ERRORS as error:
                    message = f"{node.op_type} has an invalid attribute: {error}"
                    raise build_malformed_error(Problem(node.name or node.op_type, message)) from None
                builder.nodes[-1].name, builder.nodes[-1].output[0] = node.name, node.output[0]
            else:
                builder.nodes.append(node)
        replace_nodes(graph, builder.nodes)


def _is_qonnx_quantiser(node: NodeProto) -> bool:
    return node.domain in _DOMAINS and node.op_type in _INPUT_COUNTS


def _convert_node(builder: Builder, node: NodeProto) -> None:
    """Add stock nodes for `node`, the last of which computes its result."""
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    mode = attributes.get("rounding_mode", b"FLOOR" if node.op_type == "Trunc" else b"ROUND")
    mode = mode.decode(errors="replace").lower() if isinstance(mode, bytes) else str(mode)
    rounding = {"round": "half_even", "round_to_zero": "down"}.get(mode, mode)
    problems = []
    if rounding not in ROUNDING_FUNCTIONS:
        problems.append(f'rounding_mode is "{mode}"; use round, {", ".join(ROUNDING_FUNCTIONS)}')
    if len(node.input) not in _INPUT_COUNTS[node.op_type] or not all(node.input) or len(node.output) != 1:
        counts = " or ".join(map(str, _INPUT_COUNTS[node.op_type]))
        problems.append(
            f"has {len(node.input)} inputs and {len(node.output)} outputs; expected {counts}, and 1"
        )
    if problems:
        location = node.name or node.op_type
        raise InputError(
            f"a {node.op_type} node is not valid QONNX", [Problem(location, x) for x in problems]
        )
    x, *parameters = node.input
    scale, *parameters = (builder("Cast", name, to=TensorProto.FLOAT) for name in parameters)
    if node.op_type == "BipolarQuant":  # x >= 0 floors to 0, and any other value to -1
        builder(
            "Add", emit_quantiser(builder, x, (builder("Mul", scale, 2.0), -1.0, 0.0, 0.0), "floor"), scale
        )
    elif node.op_type == "Trunc":
        _convert_trunc(builder, x, scale, parameters, attributes, rounding)
    else:
        zero_point, bits = parameters
        emit_quantiser(builder, x, (scale, *_emit_limits(builder, bits, attributes), zero_point), rounding)


def _emit_limits(builder: Builder, bits: str, attributes: Mapping[str, Any]) -> tuple[str, str]:
    """Add the nodes for the lowest and highest level of a quantiser with the width `bits`."""
    is_narrow = bool(attributes.get("narrow", 0))
    level_count = builder("Round", builder("Pow", 2.0, bits))
    if attributes.get("signed", 1):
        half = builder("Min", builder("Div", level_count, 2.0), float(MAX_LEVEL))
        return builder("Sub", float(is_narrow), half), builder("Sub", half, 1.0)
    return builder.add_constant(0.0), builder(
        "Sub", builder("Min", level_count, float(MAX_LEVEL)), 1.0 + is_narrow
    )


def _convert_trunc(
    builder: Builder, x: str, scale: str, parameters: list[str], attributes: Mapping[str, Any], rounding: str
) -> None:
    """Add the nodes of a Trunc. Version 2 has one more input than version 1: the scale of its result."""
    zero_point, input_bits, *output_scale, output_bits = parameters
    levels = builder("Add", builder("Div", x, scale), zero_point)
    levels = emit_quantiser(builder, levels, (1.0, *_UNLIMITED, 0.0), "half_even")
    if output_scale:
        log_ratio = builder("Log", builder("Div", output_scale[0], scale))
        divisor = builder("Pow", 2.0, builder("Round", builder("Div", log_ratio, float(np.log(2)))))
        parameters = [*_emit_limits(builder, output_bits, attributes)]
        zero_point, scale = builder("Div", zero_point, divisor), output_scale[0]
    else:
        divisor = builder("Pow", 2.0, builder("Sub", input_bits, output_bits))
        parameters = [builder.add_constant(limit) for limit in _UNLIMITED]
    truncated = builder(
        "Div", emit_quantiser(builder, levels, (divisor, *parameters, 0.0), rounding), divisor
    )
    builder("Mul", builder("Sub", truncated, zero_point), scale)
