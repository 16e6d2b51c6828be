"""Traces elementwise nodes."""

from collections.abc import Mapping

import numpy as np
from onnx import TensorProto, helper

from hapqc.frontends.onnx.graph.flat_graph import FlatGraph, Node
from hapqc.frontends.onnx.graph.numpy_ops import collapse_axes
from hapqc.frontends.onnx.tracing.trace import Trace
from hapqc.frontends.onnx.tracing.views import (
    Axes,
    RowTable,
    broadcast_view,
    find_common_sample,
    find_distinct_tuples,
)
from hapqc.ir import Array, Shape

_INFINITIES = (np.array(np.inf), np.array(-np.inf))  # for the bounds that a Clip omits


def trace_elementwise(trace: Trace, node: Node) -> None:
    flat_graph, output_shape = trace.flat_graph, trace.flat_graph.get_shape(node.outputs[0])
    op, attributes = simplify_cast(node, flat_graph) if node.op == "Cast" else (node.op, node.attributes)
    if op == "Identity":
        trace.views[node.outputs[0]] = trace.views[node.inputs[0]]
        return
    names = [*node.inputs, "", ""][:3] if op == "Clip" else node.inputs
    views = {name: broadcast_view(trace.views[name], output_shape) for name in names if name in trace.views}
    constants = [
        None if name in views else flat_graph.constants.get(name, _INFINITIES[n % 2])
        for n, name in enumerate(names)
    ]
    row_axes, feature_axes = trace.split_axes(
        list(views.values()), [x for x in constants if x is not None and x.size > 1]
    )
    dims = tuple(output_shape[axis] for axis in feature_axes)
    complete_views = [view for view in views.values() if set(view.feature_axes) == set(feature_axes)]
    shape = max(  # a broadcast operand does not show how the axes divide into channels and pixels
        (trace.view_factory.infer_row_shape(view, dims) for view in complete_views or views.values()),
        key=lambda s: s[0],
    )
    row_tables = {
        name: trace.view_factory.split_rows(view, row_axes, feature_axes, shape, node)
        for name, view in views.items()
    }
    sample = find_common_sample([row_table.sample for row_table in row_tables.values()], node)
    operands = [
        row_tables[name]
        if constant is None
        else _split_constant(trace, node, constant, output_shape, row_axes, feature_axes, shape, sample)
        for name, constant in zip(names, constants, strict=True)
    ]
    choices, symbol_indices = [(0,) * len(operands)], next(iter(row_tables.values())).symbol_indices
    if any(len(row_table.symbols) > 1 for row_table in operands):
        choices, symbol_indices = find_distinct_tuples([row_table.symbol_indices for row_table in operands])
    detail = (op, tuple(attributes.items()))
    symbols = [
        trace.symbol_table.intern_symbol(
            "map",
            detail,
            [row_table.symbols[n] for row_table, n in zip(operands, choice, strict=True)],
            shape,
            node,
        )
        for choice in choices
    ]
    trace.define_tensor(node.outputs[0], RowTable(symbols, symbol_indices, sample), row_axes, feature_axes)


def _split_constant(
    trace: Trace,
    node: Node,
    constant: Array,
    output_shape: Axes,
    row_axes: Axes,
    feature_axes: Axes,
    shape: Shape,
    sample: Array,
) -> RowTable:
    """Return the rows of the operand `constant`, split like the other operands."""
    if symbol := trace.constants.get(key := (id(constant), output_shape, feature_axes, shape)):
        return RowTable([symbol], np.broadcast_to(0, sample.shape), sample)
    collapsed = collapse_axes(np.broadcast_to(constant, output_shape)).transpose(row_axes + feature_axes)
    grid, dims = collapsed.shape[: len(row_axes)], tuple(output_shape[axis] for axis in feature_axes)
    if sample.max() > 0 and any(n > 1 and np.diff(sample, axis=a).any() for a, n in enumerate(grid)):
        trace.stale_state_nodes.append(node)
        collapsed, grid = collapsed[(slice(1),) * len(row_axes)], (1,) * len(row_axes)
    values = (
        collapse_axes(np.broadcast_to(collapsed[index], dims).reshape(shape)) for index in np.ndindex(grid)
    )
    symbols = [trace.symbol_table.intern_constant(value, shape) for value in values]
    if len(symbols) == 1:
        trace.constants[key] = symbols[0]
    return RowTable(symbols, np.broadcast_to(np.arange(len(symbols)).reshape(grid), sample.shape), sample)


def simplify_cast(node: Node, flat_graph: FlatGraph) -> tuple[str, Mapping[str, int]]:
    """Return the op and attributes for the Cast `node`.

    A cast changes values only to or from booleans, or from floats to integers.
    """
    types = (flat_graph.tensors[node.inputs[0]].dtype, node.attributes["to"])
    source, target = (helper.tensor_dtype_to_np_dtype(dtype).kind for dtype in types)
    if (source == "b") != (target == "b") and node.inputs[0] not in flat_graph.inputs:
        return "Cast", {"to": TensorProto.BOOL if target == "b" else TensorProto.DOUBLE}
    if source == "f" and target in "iub":
        return ("Cast", {"to": TensorProto.BOOL}) if target == "b" else ("Trunc", {})
    return "Identity", {}
