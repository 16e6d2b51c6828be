"""Dispatches each node to its tracing rule, and traces the ops that have a registered importer."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from math import prod

from hapqc.frontends.onnx.graph.flat_graph import RECURRENT, Node, UnsupportedNodesError, UnsupportedOpError
from hapqc.frontends.onnx.graph.numpy_ops import ELEMENTWISE, MOVES
from hapqc.frontends.onnx.graph.unroller import MALFORMED_NODE_ERRORS, build_malformed_error
from hapqc.frontends.onnx.registry import IMPORTERS, REDUCTIONS, is_supported_op
from hapqc.frontends.onnx.temporal.rules import try_trace_across_steps
from hapqc.frontends.onnx.tracing.attributes import validate_attributes
from hapqc.frontends.onnx.tracing.axis_rules import trace_delay, trace_lif, trace_reduce
from hapqc.frontends.onnx.tracing.elementwise_rules import trace_elementwise
from hapqc.frontends.onnx.tracing.layers import to_row_shape
from hapqc.frontends.onnx.tracing.matrix_rules import trace_matrix_product
from hapqc.frontends.onnx.tracing.move_rules import trace_move
from hapqc.frontends.onnx.tracing.planar import is_pointwise, list_row_axes, reduce_to_planar
from hapqc.frontends.onnx.tracing.symbolic_values import Layer
from hapqc.frontends.onnx.tracing.trace import Trace
from hapqc.frontends.onnx.tracing.views import (
    Axes,
    BatchAxisError,
    View,
)
from hapqc.ir import Shape
from hapqc.ir.ops.base import InvalidOpError


def describe_unsupported_op(op: str) -> str:
    if op.startswith(("Random", "Bernoulli")):
        hint = "call model.eval() before the export, and encode spikes outside the model"
    elif op in ("Gelu", "Erf", "HardSwish", "HardSigmoid", "Elu", "Selu", "Celu", "Mish", "Softplus"):
        hint = "use ReLU, SiLU, sigmoid or tanh"
    elif op.endswith("Normalization"):
        hint = "use batch norm, which folds into the weights"
    elif op in RECURRENT:
        hint = "write the loop over time in forward; LeakyParallel needs a beta, and weight_hh_enable off"
    elif any(word in op for word in ("Quant", "QLinear", "QGemm", "Integer", "MultiThreshold")):
        hint = "quantise statically to integers, in the QDQ, QCDQ or QONNX format"
    else:
        hint = "it can only run on the host, so move it before the first layer or after the last"
    return f"{op} has no form in hardware; {hint}"


def trace_nodes(trace: Trace, nodes: Iterable[Node]) -> None:
    for node in nodes:
        try:
            _trace_node(trace, node)
        except (UnsupportedOpError, InvalidOpError) as error:
            trace.unsupported[node] = str(error)
            with suppress(UnsupportedOpError, UnsupportedNodesError, BatchAxisError):
                _define_placeholder(trace, node)
        except UnsupportedNodesError as error:
            trace.unsupported |= error.reasons
        except MALFORMED_NODE_ERRORS as error:
            raise build_malformed_error(
                node.to_problem(f"{node.op} does not match its inputs: {error}")
            ) from None


def _trace_node(trace: Trace, node: Node) -> None:
    flat_graph = trace.flat_graph
    if not is_supported_op(node.op):
        raise UnsupportedOpError(describe_unsupported_op(node.op))
    validate_attributes(node)
    if try_trace_across_steps(trace, node):
        return
    if any(name and name not in trace.views and name not in flat_graph.constants for name in node.inputs):
        shape = flat_graph.tensors[node.outputs[0]].shape
        is_product = node.op == "MatMul" and flat_graph.constants.keys().isdisjoint(node.inputs)
        if node.op in IMPORTERS and not is_product and shape is not None and len(shape) <= 4:
            _import_layer(trace, node)
    elif node.op == "Gather" and node.ir_name and not flat_graph.get_shape(node.inputs[1]):
        trace_reduce(
            trace, replace(node, inputs=node.inputs[:1], attributes={"axes": [0], "keepdims": 0}), "last"
        )
    elif node.op == "Slice" and node.ir_name:
        trace_delay(trace, node)
    elif node.op in MOVES:
        trace_move(trace, node)
    elif 0 in flat_graph.get_shape(node.outputs[0]):
        raise UnsupportedOpError("its result is empty; check the sizes of the layers before it")
    elif node.op in ELEMENTWISE:
        trace_elementwise(trace, node)
    elif node.op == "MatMul" and all(name in trace.views for name in node.inputs):
        trace_matrix_product(trace, node)
    elif node.op in IMPORTERS:
        _trace_layer(trace, node)
    elif node.op in REDUCTIONS:
        trace_reduce(trace, node, REDUCTIONS[node.op])
    else:
        trace_lif(trace, node)


def _define_placeholder(trace: Trace, node: Node) -> None:
    """Define placeholder symbols for the unsupported `node`, if its result has the rows of its input."""
    views = [trace.views[name] for name in node.inputs if name in trace.views]
    output_shape = trace.flat_graph.get_shape(node.outputs[0])
    if len(views) != 1 or len(output_shape) != views[0].row.ndim or 0 in output_shape or node.op in MOVES:
        return
    (view,) = views
    row_axes, feature_axes = trace.split_axes(views, [])
    input_dims, output_dims = (
        tuple(sizes[axis] for axis in feature_axes) for sizes in (view.row.shape, output_shape)
    )
    if prod(output_shape) // prod(output_dims) == view.row.size // prod(input_dims):
        row_table = trace.view_factory.split_rows(
            view, row_axes, feature_axes, trace.view_factory.infer_row_shape(view, input_dims), node
        )
        shape = trace.view_factory.infer_row_shape(view, output_dims)
        symbols = [
            trace.symbol_table.intern_symbol("unsupported", node.op, [symbol], shape, node)
            for symbol in row_table.symbols
        ]
        trace.define_tensor(node.outputs[0], row_table._replace(symbols=symbols), row_axes, feature_axes)


def _import_layer(trace: Trace, node: Node) -> Layer:
    weights = (name and id(trace.flat_graph.constants.get(name)) for name in node.inputs[1:])
    key = (node.op, repr(node.attributes), trace.flat_graph.get_shape(node.inputs[0]), *weights)
    if key not in trace.layers:
        trace.layers[key] = trace.symbol_table.intern_layer(
            *IMPORTERS[node.op].build_ops(node, trace.flat_graph)
        )
    return trace.layers[key]


def _trace_layer(trace: Trace, node: Node) -> None:
    bias = node.inputs[2] if node.op == "Gemm" and node.inputs[2:] and node.inputs[2] in trace.views else ""
    if bias:  # an optimiser has fused an Add into it
        product = f"{node.outputs[0]}#product"
        trace.flat_graph.tensors[product] = trace.flat_graph.tensors[node.outputs[0]]
        _trace_layer(trace, replace(node, inputs=node.inputs[:2], outputs=[product]))
        if node.attributes.get("beta", 1.0) != 1:
            raise UnsupportedOpError("Gemm that scales a bias which depends on the data; use Mul and Add")
        return trace_elementwise(trace, replace(node, op="Add", inputs=[product, bias], attributes={}))
    if (view := trace.views.get(node.inputs[0])) is None:
        raise UnsupportedOpError(f"{node.op} has a constant first input; only its first input may vary")
    axes = tuple(range(view.row.ndim))
    if IMPORTERS[node.op].is_elementwise:
        row_axes, feature_axes = trace.split_axes([view], [])
        shape = trace.view_factory.infer_row_shape(view, tuple(view.row.shape[axis] for axis in feature_axes))
        return _apply_layer(trace, node, _import_layer(trace, node), view, row_axes, feature_axes, shape)
    if node.op.startswith("Global") and (len(axes) > 4 or list_row_axes(view)):
        reduction = replace(node, attributes={"axes": axes[2:]})
        return trace_reduce(trace, reduction, "max" if node.op == "GlobalMaxPool" else "mean")
    if planar := reduce_to_planar(trace, node):
        shape = to_row_shape(trace.flat_graph.get_shape(planar.node.inputs[0])[1:])
        return _apply_layer(
            trace, node, _import_layer(trace, planar.node), view, planar.row_axes, planar.feature_axes, shape
        )
    layer = _import_layer(trace, node)
    row_axis_count = len(axes) - 1 if node.op in ("Gemm", "MatMul") else 1
    if row_axis_count > 1 and set(view.feature_axes) - {row_axis_count}:
        return _trace_channels_last(trace, node, layer, view)
    shape, source_shape = (
        to_row_shape(view.row.shape[row_axis_count:]),
        trace.view_factory.get_first_symbol(view).shape,
    )
    has_flat_pixels = len(axes) == 3 and shape == (source_shape[0], 1, prod(source_shape[1:]))
    if has_flat_pixels and is_pointwise(trace.flat_graph, node):  # as after Flatten(2)
        shape = source_shape
    _apply_layer(trace, node, layer, view, axes[:row_axis_count], axes[row_axis_count:], shape)


def _trace_channels_last(trace: Trace, node: Node, layer: Layer, view: View) -> None:
    """Trace the linear `layer` on the channels of a feature map whose channel axis is last."""
    last = view.row.ndim - 1
    feature_axes = (last, *sorted(set(view.feature_axes) - {last}))
    row_axes = tuple(axis for axis in range(last) if axis not in feature_axes)
    shape = trace.view_factory.get_first_symbol(view).shape
    if (shape[0], prod(shape)) != (view.row.shape[last], prod(view.row.shape[axis] for axis in feature_axes)):
        raise UnsupportedOpError(
            f"{node.op} along an axis that is not the channels; flatten first, or use a convolution"
        )
    _apply_layer(trace, node, layer, view, row_axes, feature_axes, shape)


def _apply_layer(
    trace: Trace, node: Node, layer: Layer, view: View, row_axes: Axes, feature_axes: Axes, shape: Shape
) -> None:
    row_table = trace.view_factory.split_rows(view, row_axes, feature_axes, shape, node)
    symbols = [trace.symbol_table.apply_layer(layer, [symbol], node) for symbol in row_table.symbols]
    trace.define_tensor(node.outputs[0], row_table._replace(symbols=symbols), row_axes, feature_axes)
