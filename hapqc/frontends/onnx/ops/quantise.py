"""Quantise. `graph.quantisers` finds it in a model."""

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import UnsupportedOpError
from hapqc.frontends.onnx.graph.quantisers import emit_quantiser
from hapqc.frontends.onnx.registry import register_exporter
from hapqc.frontends.onnx.tracing.symbolic_values import SymbolicValue
from hapqc.frontends.onnx.writer.builder import Builder
from hapqc.ir.ops.quantise import Quantise


def import_quantiser(symbol: SymbolicValue) -> Quantise:
    """Return the op for the QUANTISE `symbol`, which has one operand that is not constant."""
    if symbol.operands[0].category == "constant":
        raise UnsupportedOpError(
            "a quantiser has parameters that depend on the data; use static quantisation"
        )
    scale, low, high, zero_point = (np.array(x.detail, np.float32) for x in symbol.operands[1:])
    op = Quantise("", (), scale, low, high, zero_point, dict(symbol.detail[1])["rounding"])
    if any(x.shape[1:] != (1, 1) for x in op.parameters):
        raise UnsupportedOpError(
            "a quantiser has parameters that differ between pixels; quantise per tensor or per channel"
        )
    return op


@register_exporter(Quantise)
def export_quantise(builder: Builder, op: Quantise, inputs: list[str], shape: ir.Shape) -> str:
    return emit_quantiser(builder, inputs[0], op.parameters, op.rounding)
