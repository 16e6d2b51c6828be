"""Exports the matrix products of two signals. `tracing.matrix_rules` imports them.

The matrices have five axes, because the importer reads a Reshape to four axes as an op of its own.
"""

from hapqc import ir
from hapqc.frontends.onnx.registry import register_exporter
from hapqc.frontends.onnx.writer.builder import Builder

_SWAP_MATRIX_AXES = [0, 1, 2, 4, 3]


@register_exporter(ir.OuterProductSum)
def export_outer_product_sum(
    builder: Builder, op: ir.OuterProductSum, inputs: list[str], shape: ir.Shape
) -> str:
    a, b = (builder("Reshape", x, [0, 1, op.head_count, -1, shape[1] * shape[2]]) for x in inputs)
    transposed = builder("MatMul", b, builder("Transpose", a, perm=_SWAP_MATRIX_AXES))
    return builder("Reshape", builder("Transpose", transposed, perm=_SWAP_MATRIX_AXES), [0, -1, 1, 1])


@register_exporter(ir.MatrixVectorProduct)
def export_matrix_vector_product(
    builder: Builder, op: ir.MatrixVectorProduct, inputs: list[str], shape: ir.Shape
) -> str:
    column_count = shape[0] // op.head_count
    x = builder("Reshape", inputs[0], [0, 1, op.head_count, column_count, -1])
    matrix = builder("Reshape", inputs[1], [0, 1, op.head_count, -1, column_count])
    return builder("Reshape", builder("MatMul", matrix, x), [0, -1, *shape[1:]])
