"""Batch norm, sums, affine maps and activations. `rerolling.pointwise` imports all but the first."""

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import FlatGraph, Node, UnsupportedOpError
from hapqc.frontends.onnx.registry import Ops, register_exporter, register_importer
from hapqc.frontends.onnx.tracing.layers import read_constant_inputs
from hapqc.frontends.onnx.writer.builder import Builder


@register_importer("BatchNormalization", attributes="epsilon momentum training_mode")
def import_batch_norm(node: Node, flat_graph: FlatGraph) -> Ops:
    if node.attributes.get("training_mode") or any(node.outputs[1:]):
        raise UnsupportedOpError("batch norm in training mode; call model.eval() before the export")
    gamma, beta, mean, variance = (x.astype(np.float64) for x in read_constant_inputs(node, flat_graph, 4))
    gain = gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return (ir.Affine("", (), ir.to_parameter(gain), ir.to_parameter(beta - mean * gain)),)


@register_exporter(ir.Add)
def export_add(builder: Builder, op: ir.Add, inputs: list[str], shape: ir.Shape) -> str:
    return builder("Sum", *inputs)


@register_exporter(ir.Multiply)
def export_multiply(builder: Builder, op: ir.Multiply, inputs: list[str], shape: ir.Shape) -> str:
    return builder("Mul", *inputs)


@register_exporter(ir.Affine)
def export_affine(builder: Builder, op: ir.Affine, inputs: list[str], shape: ir.Shape) -> str:
    return builder("Add", builder("Mul", inputs[0], op.gain), op.offset)


@register_exporter(ir.Activation)
def export_activation(builder: Builder, op: ir.Activation, inputs: list[str], shape: ir.Shape) -> str:
    (x,) = inputs
    if op.kind == "relu":
        y = builder("LeakyRelu", x, alpha=float(op.slope)) if op.slope else builder("Relu", x)
        return y if op.ceiling is None else builder("Min", y, float(op.ceiling))
    if op.kind == "silu":
        return builder("Mul", x, builder("Sigmoid", x))
    return builder(op.kind.title(), x)
