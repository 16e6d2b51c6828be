"""Traces nodes that work along an axis: reductions, LIF nodes and delays."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import Node, UnsupportedOpError
from hapqc.frontends.onnx.graph.numpy_ops import collapse_axes, get_axes
from hapqc.frontends.onnx.graph.reader import MAX_STEPS
from hapqc.frontends.onnx.tracing.layers import build_affine, import_lif, read_constant_inputs
from hapqc.frontends.onnx.tracing.symbolic_values import Call, SymbolicValue
from hapqc.frontends.onnx.tracing.trace import Trace
from hapqc.frontends.onnx.tracing.views import (
    Axes,
    BatchAxisError,
    RowTable,
    View,
    find_common_sample,
    find_distinct_tuples,
)
from hapqc.ir import Array, Shape

ParameterConverter = Callable[[Array], Array]


def trace_reduce(trace: Trace, node: Node, reduction: str) -> None:
    view, name = trace.views[node.inputs[0]], node.outputs[0]
    tensor_shape, (axes_input,) = view.row.shape, read_constant_inputs(node, trace.flat_graph, 1)
    all_axes = () if node.attributes.get("noop_with_empty_axes") else range(len(tensor_shape))
    axes = {axis % len(tensor_shape) for axis in get_axes(node.attributes, axes_input) or all_axes}
    row_axes, feature_axes = trace.split_axes([view], [])
    dims = tuple(tensor_shape[axis] for axis in feature_axes)
    row_table = trace.view_factory.split_rows(
        view, row_axes, feature_axes, trace.view_factory.infer_row_shape(view, dims), node
    )
    if reduced_rows := [
        n for n, axis in enumerate(row_axes) if axis in axes and (tensor_shape[axis] > 1 or node.ir_name)
    ]:
        sequences, row_table = _collect_sequences(trace, node, row_table, reduced_rows)
        row_table = row_table._replace(
            symbols=[
                trace.symbol_table.intern_symbol("reduce", reduction, sequence, sequence[0].shape, node)
                for sequence in sequences
            ]
        )
    if reduced_features := [n for n, axis in enumerate(feature_axes) if axis in axes]:
        layer = trace.symbol_table.intern_layer(
            *_build_reduction_ops(reduction, row_table.symbols[0].shape, dims, reduced_features)
        )
        row_table = row_table._replace(
            symbols=[trace.symbol_table.apply_layer(layer, [symbol], node) for symbol in row_table.symbols]
        )
    kept = [
        axis for axis in range(len(tensor_shape)) if axis not in axes or node.attributes.get("keepdims", 1)
    ]
    row_axes, feature_axes = (
        tuple(kept.index(axis) for axis in part if axis in kept) for part in (row_axes, feature_axes)
    )
    grid = [trace.flat_graph.get_shape(name)[axis] for axis in row_axes]
    trace.define_tensor(
        name,
        RowTable(row_table.symbols, row_table.symbol_indices.reshape(grid), row_table.sample.reshape(grid)),
        row_axes,
        feature_axes,
    )


def trace_lif(trace: Trace, node: Node) -> None:
    def create_op_factory(emit: Any) -> Callable[[ParameterConverter, Shape], ir.Op]:
        return lambda to_parameter, _: replace(import_lif(node, trace.flat_graph, to_parameter), emit=emit)

    for name, emit in zip(node.outputs, ("spikes", "membrane"), strict=False):
        if name:
            _trace_temporal_op(trace, node, trace.get_operand(node.inputs[0]), name, create_op_factory(emit))


def trace_delay(trace: Trace, node: Node) -> None:
    """Trace a delay as `write_onnx` saves it: a Pad along time, and the Slice `node`."""
    view = trace.views[trace.flat_graph.producers[node.inputs[0]].inputs[0]]
    _trace_temporal_op(trace, node, view, node.outputs[0], lambda _, shape: ir.Delay("", (), shape))


def _trace_temporal_op(
    trace: Trace, node: Node, view: View, name: str, build_op: Callable[[ParameterConverter, Shape], ir.Op]
) -> None:
    """Trace the op from `build_op`, which runs along the first axis of `view`."""
    tensor_shape = view.row.shape
    if 0 in view.feature_axes or len(tensor_shape) < 2:
        raise BatchAxisError(node)
    if tensor_shape[0] > MAX_STEPS:
        raise UnsupportedOpError(f"runs {tensor_shape[0]:,} steps; the limit is {MAX_STEPS:,}")
    row_axes, feature_axes = trace.split_axes([view], [])
    if view.collapsed[0].shape[2:] != (1,) * len(tensor_shape[2:]):  # maps of one channel, joined
        row_axes, feature_axes = (0, 1), tuple(range(2, len(tensor_shape)))
    dims = tuple(tensor_shape[axis] for axis in feature_axes)
    shape = trace.view_factory.infer_row_shape(view, dims)
    sequences, remaining = _collect_sequences(
        trace, node, trace.view_factory.split_rows(view, row_axes, feature_axes, shape, node), [0]
    )

    def to_parameter(value: Array) -> Array:
        collapsed = collapse_axes(np.broadcast_to(value, tensor_shape)).transpose(row_axes + feature_axes)
        return collapse_axes(
            np.broadcast_to(collapsed.reshape(collapsed.shape[len(row_axes) :]), dims).reshape(shape)
        )

    layer = trace.symbol_table.intern_layer(build_op(to_parameter, shape))
    calls = [trace.calls.setdefault((layer, sequence), Call(layer, sequence)) for sequence in sequences]
    symbols = [
        trace.symbol_table.intern_source("call", call, t, shape, node)
        for call in calls
        for t in range(tensor_shape[0])
    ]
    symbol_indices = np.add.outer(np.arange(tensor_shape[0]), remaining.symbol_indices * tensor_shape[0])
    trace.define_tensor(
        name,
        RowTable(symbols, symbol_indices, np.broadcast_to(remaining.sample, symbol_indices.shape)),
        row_axes,
        feature_axes,
    )


def _collect_sequences(
    trace: Trace, node: Node, row_table: RowTable, axes: Sequence[int]
) -> tuple[list[tuple[SymbolicValue, ...]], RowTable]:
    """Return the distinct sequences of symbols along the row `axes`, and the remaining rows."""
    symbol_indices, sample = (
        np.moveaxis(x, axes, range(len(axes))) for x in (row_table.symbol_indices, row_table.sample)
    )
    remaining_shape = symbol_indices.shape[len(axes) :]
    owner = find_common_sample(list(sample.reshape(-1, *remaining_shape, 1)), node).reshape(remaining_shape)
    sequences, sequence_indices = find_distinct_tuples(list(symbol_indices.reshape(-1, *remaining_shape, 1)))
    return [tuple(row_table.symbols[n] for n in sequence) for sequence in sequences], RowTable(
        [], sequence_indices.reshape(remaining_shape), owner
    )


def _build_reduction_ops(
    reduction: str, shape: Shape, dims: Axes, reduced_features: Sequence[int]
) -> tuple[ir.Op, ...]:
    """Return the ops that reduce over the pixels, rows, columns or channels of a symbol of `shape`."""
    axes = [axis for axis, tensor_shape in enumerate(shape) if tensor_shape > 1]
    element_count = prod(dims[n] for n in reduced_features)
    groups = tuple(size for n, size in enumerate(dims) if prod(dims[: n + 1]) <= shape[0])  # channel axes
    ops: tuple[ir.Op, ...]
    if dims == tuple(shape[axis] for axis in axes) and 0 not in (
        reduced_axes := [axes[n] for n in reduced_features]
    ):
        kernel = (shape[1] if 1 in reduced_axes else 1, shape[2] if 2 in reduced_axes else 1)
        ops = (ir.Pool("", (), "max" if reduction == "max" else "sum", kernel),)
    elif prod(groups) == shape[0] and list(reduced_features) == list(range(len(groups), len(dims))):
        ops = (ir.Pool("", (), "max" if reduction == "max" else "sum", shape[1:]),)
    elif reduction != "max" and prod(groups) == shape[0] and max(reduced_features) < len(groups):
        kept = [1 if n in reduced_features else tensor_shape for n, tensor_shape in enumerate(groups)]
        target = np.broadcast_to(np.arange(prod(kept)).reshape(kept), groups).ravel()
        weight = (np.arange(prod(kept))[:, None] == target).astype(np.float32)
        ops = (ir.Conv("", (), weight[..., None, None], np.zeros(len(weight), np.float32)),)
    else:
        raise UnsupportedOpError(
            f"a {reduction} over channels and pixels; reduce over time, or over entire rows and columns"
        )
    return (*ops, build_affine(1 / element_count)) if reduction == "mean" else ops
