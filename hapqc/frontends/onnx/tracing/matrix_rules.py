"""Traces a MatMul of two signals, whose batch axes are steps, samples and heads."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import Node, UnsupportedOpError
from hapqc.frontends.onnx.tracing.layers import build_affine
from hapqc.frontends.onnx.tracing.symbolic_values import Layer, SymbolicValue
from hapqc.frontends.onnx.tracing.trace import Scores, Trace
from hapqc.frontends.onnx.tracing.views import RowTable, View, broadcast_view, combine_rows
from hapqc.ir.types import Pair

_ProductClass = type[ir.OuterProductSum | ir.MatrixVectorProduct]


class _Operand(NamedTuple):
    view: View
    free_axis: int  # in the operand and in the result
    summed_axis: int
    source: SymbolicValue  # of its first element

    def get_size(self, axis: int) -> int:
        return self.view.row.shape[axis]

    def is_token_axis(self, axis: int) -> bool:
        """Return whether `axis` runs over the pixels of `source`."""
        pixels = self.view.collapsed[1] % prod(self.source.shape[1:])
        return bool(np.diff(pixels, axis=axis).any())

    def get_map_size(self, axis: int) -> Pair:
        """Return the height and width of the tokens along `axis`."""
        size = self.get_size(axis)
        return self.source.shape[1:] if prod(self.source.shape[1:]) == size else (1, size)


def trace_matrix_product(trace: Trace, node: Node) -> None:
    views = [trace.views[name] for name in node.inputs]
    if min(view.row.ndim for view in views) < 2:
        raise UnsupportedOpError("MatMul of two signals, one of which has one axis; give both a batch axis")
    _MatrixProduct(trace, node, views).trace_product()


class _MatrixProduct:
    def __init__(self, trace: Trace, node: Node, views: list[View]) -> None:
        self.trace, self.node = trace, node
        batch_shape = trace.flat_graph.get_shape(node.outputs[0])[:-2]
        axes = range(len(batch_shape))
        a, b = (broadcast_view(view, batch_shape + view.row.shape[-2:]) for view in views)
        self.a = _Operand(a, len(axes), len(axes) + 1, trace.view_factory.get_first_symbol(a))
        self.b = _Operand(b, len(axes) + 1, len(axes), trace.view_factory.get_first_symbol(b))
        self.head_axes = tuple(axis for axis in axes if axis in (*a.feature_axes, *b.feature_axes))
        self.row_axes = tuple(axis for axis in axes if axis not in self.head_axes)
        self.head_count = prod(batch_shape[axis] for axis in self.head_axes)
        samples = a.collapsed[0] % trace.view_factory.batch_size
        if any(np.diff(samples, axis=axis).any() for axis in self.head_axes):
            raise UnsupportedOpError(
                "MatMul whose heads are merged into the batch axis; give the heads an axis of their own"
            )

    def trace_product(self) -> None:
        a, b = self.a, self.b
        orders = ((a, b), (b, a))
        if any(self._try_reassociate(scores, values) for scores, values in orders):
            return
        for x, matrix in orders:
            if x.is_token_axis(x.free_axis) and not x.is_token_axis(x.summed_axis):
                return self._trace_matrix_vector_product(x, matrix)
        if all(x.is_token_axis(x.summed_axis) or x.get_size(x.summed_axis) == 1 for x in (a, b)):
            return self._trace_outer_product_sum()
        for x, matrix in reversed(orders):
            if x.get_size(x.free_axis) == 1 and not x.is_token_axis(x.summed_axis):
                return self._trace_matrix_vector_product(x, matrix)
        raise UnsupportedOpError(
            "MatMul of two signals whose tokens are not pixels; keep the tokens on the spatial axes of a "
            "convolution, or on the axis before the features of a linear layer"
        )

    def _trace_outer_product_sum(self) -> None:
        # Keys^T @ values is stored transposed, which is the order in which the queries read it.
        size = self.a.get_map_size(self.a.summed_axis)
        tables = [self._split_map(x, x.free_axis, x.summed_axis, size) for x in (self.b, self.a)]
        operands, result = combine_rows(tables, self.node)
        symbols = [self._apply_op(ir.OuterProductSum, pair) for pair in operands]
        self._define_result(result, symbols, self.b.free_axis, self.a.free_axis)

    def _trace_matrix_vector_product(self, x: _Operand, matrix: _Operand) -> None:
        free_axis, summed_axis = matrix.free_axis, matrix.summed_axis
        element_count = self.head_count * matrix.get_size(free_axis) * matrix.get_size(summed_axis)
        tables = [
            self._split_map(x, x.summed_axis, x.free_axis),
            self._split_rows(matrix, (free_axis, summed_axis), (element_count, 1, 1)),
        ]
        has_token_rows = matrix.is_token_axis(free_axis)
        tables += [self._split_map(matrix, summed_axis, free_axis)] if has_token_rows else []
        operands, result = combine_rows(tables, self.node)
        symbols = []
        for vectors, matrices, *tokens in operands:
            symbols.append(self._apply_op(ir.MatrixVectorProduct, [vectors, self._fold_transpose(matrices)]))
            if has_token_rows:
                self.trace.scores[symbols[-1]] = Scores(self.head_count, vectors, tokens[0])
        self._define_result(result, symbols, free_axis, x.free_axis)

    def _try_reassociate(self, scores: _Operand, values: _Operand) -> bool:
        """Trace (Q @ K^T) @ V as Q @ (K^T @ V), whose cost is linear in the tokens, if it has that form."""
        if _split_gain(scores.source)[0] not in self.trace.scores or not values.is_token_axis(
            values.summed_axis
        ):
            return False
        is_transposed = scores.is_token_axis(scores.summed_axis)
        channel_axis, token_axis = (scores.summed_axis, scores.free_axis)[:: -1 if is_transposed else 1]
        tables = [
            self._split_map(scores, channel_axis, token_axis),
            self._split_map(values, values.free_axis, values.summed_axis),
        ]
        operands, result = combine_rows(tables, self.node)
        symbols = []
        for scaled, value in operands:
            unscaled, gain = _split_gain(scaled)
            if not (factors := self.trace.scores.get(unscaled)) or factors.head_count != self.head_count:
                return False
            query, key = (factors.along_pixels, factors.along_channels)[:: -1 if is_transposed else 1]
            matrix = self._apply_op(ir.OuterProductSum, [value, key])
            symbols.append(self._apply_op(ir.MatrixVectorProduct, [query, matrix], gain))
        self._define_result(result, symbols, values.free_axis, scores.free_axis)
        return True

    def _fold_transpose(self, matrices: SymbolicValue) -> SymbolicValue:
        """Return `matrices`. If they transpose an OuterProductSum, swap its operands instead."""
        if matrices.category != "layer" or not isinstance(select := matrices.detail.ops[0], ir.Select):
            return matrices
        source, gain = _split_gain(matrices.operands[0])
        if source.category != "layer" or source.detail is not self._intern_layer(ir.OuterProductSum):
            return matrices
        row_count = source.operands[0].shape[0] // self.head_count
        order = np.arange(source.shape[0]).reshape(self.head_count, row_count, -1).swapaxes(1, 2).ravel()
        if not np.array_equal(select.channels, order):
            return matrices
        return self._apply_op(ir.OuterProductSum, source.operands[::-1], gain)

    def _split_map(
        self, x: _Operand, channel_axis: int, token_axis: int, size: Pair | None = None
    ) -> RowTable:
        """Return the rows of `x` as maps with the heads and `channel_axis` as channels."""
        shape = (self.head_count * x.get_size(channel_axis), *(size or x.get_map_size(token_axis)))
        return self._split_rows(x, (channel_axis, token_axis), shape)

    def _split_rows(self, x: _Operand, axes: Pair, shape: ir.Shape) -> RowTable:
        return self.trace.view_factory.split_rows(
            x.view, self.row_axes, self.head_axes + axes, shape, self.node
        )

    def _intern_layer(self, op_class: _ProductClass, gain: float = 1.0) -> Layer:
        scaling = [build_affine(gain)] if gain != 1 else []
        return self.trace.symbol_table.intern_layer(op_class("", (), self.head_count), *scaling)

    def _apply_op(
        self, op_class: _ProductClass, operands: Sequence[SymbolicValue], gain: float = 1.0
    ) -> SymbolicValue:
        return self.trace.symbol_table.apply_layer(self._intern_layer(op_class, gain), operands, self.node)

    def _define_result(self, result: RowTable, symbols: list[SymbolicValue], *axes: int) -> None:
        self.trace.define_tensor(
            self.node.outputs[0], result._replace(symbols=symbols), self.row_axes, self.head_axes + axes
        )


def _split_gain(symbol: SymbolicValue) -> tuple[SymbolicValue, float]:
    """Return the symbol of which `symbol` is a scalar multiple, and the factor."""
    gain = 1.0
    while symbol.op in ("Mul", "Div") and symbol.is_linear and symbol.variables:
        (constant,) = (x.detail for x in symbol.operands if x.category == "constant")
        if constant.size > 1 or not constant.item():
            break
        gain *= constant.item() if symbol.op == "Mul" else 1 / constant.item()
        (symbol,) = symbol.variables
    return symbol, gain
