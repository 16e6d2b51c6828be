"""Traces convolutions and matrix products along time, as calls that span all steps."""

from collections.abc import Sequence

import numpy as np

from hapqc import ir
from hapqc.frontends.onnx.graph.flat_graph import Node, UnsupportedOpError
from hapqc.frontends.onnx.graph.numpy_ops import ELEMENTWISE, collapse_axes
from hapqc.frontends.onnx.temporal.writer import OP_CLASS
from hapqc.frontends.onnx.tracing.elementwise_rules import simplify_cast
from hapqc.frontends.onnx.tracing.layers import read_constant_inputs, to_row_shape
from hapqc.frontends.onnx.tracing.symbolic_values import Call, SymbolicValue
from hapqc.frontends.onnx.tracing.trace import Trace
from hapqc.frontends.onnx.tracing.views import RowTable, View, find_common_sample, find_distinct_tuples
from hapqc.ir import Array
from hapqc.ir.ops.temporal import DelayLine, TimeAffine


class _MergedView(View):
    """The result of a matrix product along time. One of its axes may merge samples, channels and pixels."""


def try_trace_across_steps(trace: Trace, node: Node) -> bool:
    """Trace `node` if it combines steps, or is elementwise on such a result. Return whether it was traced."""
    if op_class := node.get_metadata(OP_CLASS):
        _trace_saved_op(trace, node, op_class)
        return True
    views = [trace.views[name] for name in node.inputs if name in trace.views]
    constant_count = sum(name in trace.flat_graph.constants for name in node.inputs)
    if not views or len(views) + constant_count < sum(map(bool, node.inputs)):
        return False
    if node.op in ELEMENTWISE and all(isinstance(view, _MergedView) for view in views):
        return _try_trace_elementwise(trace, node, views)
    if node.op == "Conv" and len(views) == 1 and node.inputs[0] in trace.views:
        return _try_trace_conv(trace, node, views[0])
    return node.op in ("Gemm", "MatMul") and len(views) == 1 and _try_trace_matrix(trace, node, views[0])


def _intern_call(
    trace: Trace, node: Node, ops: Sequence[ir.Op], inputs: tuple[SymbolicValue, ...], step_count: int
) -> list[SymbolicValue]:
    """Return the first `step_count` steps of the result of `ops` on the steps `inputs`."""
    tensor_type = ir.TensorType(inputs[0].shape, True)
    for op in ops:
        tensor_type = op.infer_type([tensor_type], len(inputs))
    layer = trace.symbol_table.intern_layer(*ops)
    call = trace.calls.setdefault((layer, inputs), Call(layer, inputs))
    return [
        trace.symbol_table.intern_source("call", call, t, tensor_type.shape, node) for t in range(step_count)
    ]


def _apply_along_axis(trace: Trace, node: Node, ops: Sequence[ir.Op], view: View, time_axis: int) -> None:
    """Define the result of `node` as that of `ops` on `view`, whose first axis is the batch."""
    row_axes = (time_axis, 0)
    feature_axes = tuple(axis for axis in range(view.row.ndim) if axis not in row_axes)
    shape = to_row_shape([view.row.shape[axis] for axis in feature_axes])
    rows = trace.view_factory.split_rows(view, row_axes, feature_axes, shape, node)
    sample = find_common_sample(list(rows.sample), node)
    sequences, sequence_indices = find_distinct_tuples(list(rows.symbol_indices))
    step_count = trace.flat_graph.get_shape(node.outputs[0])[time_axis]
    symbols = [
        symbol
        for sequence in sequences
        for symbol in _intern_call(trace, node, ops, tuple(rows.symbols[n] for n in sequence), step_count)
    ]
    indices = np.add.outer(np.arange(step_count), sequence_indices * step_count)
    result = RowTable(symbols, indices, np.broadcast_to(sample, indices.shape))
    trace.define_tensor(node.outputs[0], result, row_axes, feature_axes)


def _trace_saved_op(trace: Trace, node: Node, op_class: str) -> None:
    """Trace `node`, which `temporal.writer` wrote for an op of `op_class`, with time as its last axis."""
    flat_graph = trace.flat_graph
    op: ir.Op | None = None
    if op_class == DelayLine.__name__:
        weight = flat_graph.constants[node.inputs[1]]
        taps = weight[: len(weight) // node.attributes["group"]].reshape(-1, weight.shape[-1])
        op = DelayLine("", (), tuple((weight.shape[-1] - 1 - taps.argmax(axis=1)).tolist()))
        source = node.inputs[0]
    elif node.op == "Add":  # the Mul or MatMul before it needs no view of its own
        product = flat_graph.producers[node.inputs[0]]
        gain, offset = (flat_graph.constants[x.inputs[1]] for x in (product, node))
        gain = gain.T[None] if product.op == "MatMul" else gain[:, 0, 0, :, None]
        op, source = TimeAffine("", (), gain.copy(), offset[:, 0, 0, :, None].copy()), product.inputs[0]
    if op and source in trace.views:
        _apply_along_axis(trace, node, [op], trace.views[source], 4)


def _list_symbols_along(trace: Trace, view: View, axis: int) -> list[SymbolicValue]:
    """Return the symbols along `axis` of `view`, through its first element that is not a constant."""
    _, element = view.collapsed
    index: list[int | slice] = [int(n) for n in np.unravel_index(np.argmax(element >= 0), element.shape)]
    index[axis] = slice(None)
    rows = view.row[tuple(index)]
    return [trace.symbol_table.symbols[n] for n in rows // trace.view_factory.batch_size]


def _is_in_step_order(symbols: Sequence[SymbolicValue]) -> bool:
    return [symbol.source_step for symbol in symbols] == list(range(len(symbols)))


def _is_static(symbols: Sequence[SymbolicValue]) -> bool:
    """Return whether `symbols` derive from a static input alone, so that their steps are not yet known."""
    return all(symbol.source_step is None for symbol in symbols)


def _is_rearranged(trace: Trace, name: str) -> bool:
    """Return whether the tensor `name` is transposed or stacked, apart from its padding."""
    node = trace.flat_graph.producers.get(name)
    if node and node.op == "Pad":
        return _is_rearranged(trace, node.inputs[0])
    return node is not None and node.op in ("Transpose", "Concat")


def _try_trace_conv(trace: Trace, node: Node, view: View) -> bool:
    weight, bias = read_constant_inputs(node, trace.flat_graph, 2)
    rank = weight.ndim - 2
    axes = [
        axis for axis in range(2, weight.ndim) if weight.shape[axis] > 1 and axis not in view.feature_axes
    ]
    if len(axes) != 1 or 0 in view.feature_axes or node.attributes.get("auto_pad", "NOTSET") != "NOTSET":
        return False
    (axis,) = axes
    symbols = _list_symbols_along(trace, view, axis)
    data_indices = np.flatnonzero([not symbol.is_zero for symbol in symbols])
    if len(data_indices) < 2:
        return False
    start, stop = int(data_indices[0]), int(data_indices[-1]) + 1
    symbols = symbols[start:stop]
    strides, dilations = (list(node.attributes.get(name, [1] * rank)) for name in ("strides", "dilations"))
    pads = list(node.attributes.get("pads", [0] * 2 * rank))
    begins, ends = pads[:rank], pads[rank:]
    stride, dilation, padding, _ = (values.pop(axis - 2) for values in (strides, dilations, begins, ends))
    taps = np.moveaxis(weight, axis, 2)
    is_used = taps.any(axis=(0, 1, *range(3, taps.ndim)))
    is_used[0] |= not is_used.any()
    delays = (start + padding - dilation * np.flatnonzero(is_used)).tolist()
    is_causal = stride == 1 and min(delays) >= 0
    if not (_is_in_step_order(symbols) or (is_causal and _is_static(symbols))):
        return False
    if not is_causal:
        if _is_rearranged(trace, node.inputs[0]):  # a call confirms the layout, so this error is reported
            _intern_call(trace, node, [DelayLine("", (), (1,))], tuple(symbols), 1)
        cause = f"has the stride {stride}" if stride > 1 else f"reads step t + {-min(delays)} at step t"
        raise UnsupportedOpError(
            f"a convolution over time that {cause}; use stride 1, and pad the start of the time axis by "
            f"{dilation * (len(is_used) - 1)}"
        )
    if rank > 3:
        return False
    ones, zeros = [1] * (3 - rank), [0] * (3 - rank)
    conv = ir.Conv(
        "",
        (),
        np.array(taps[:, :, is_used].reshape(len(taps), -1, *ones, *taps.shape[3:]), np.float32, order="C"),
        np.zeros(len(taps), np.float32) if bias is None else np.array(bias, np.float32),
        (*ones, *strides),  # type: ignore[arg-type]
        (*zeros, *begins, *zeros, *ends),  # type: ignore[arg-type]
        (*ones, *dilations),  # type: ignore[arg-type]
        node.attributes.get("group", 1),
    )
    index = (*[slice(None)] * axis, slice(start, stop))
    ops = [DelayLine("", (), tuple(delays)), conv] if max(delays) else [conv]
    _apply_along_axis(trace, node, ops, View(view.row[index], view.element[index], view.mover), axis)
    return True


def _try_trace_matrix(trace: Trace, node: Node, view: View) -> bool:
    """Trace W @ x or x @ W if the summed axis of x is time."""
    constants, attributes = trace.flat_graph.constants, node.attributes
    is_left = node.inputs[0] in constants
    matrix = constants.get(node.inputs[not is_left])
    if matrix is None or matrix.ndim != 2 or view.row.ndim < 2 or node.inputs[is_left] not in trace.views:
        return False
    transposes = attributes.get("transA", 0), attributes.get("transB", 0)
    if transposes[is_left]:
        view = View(view.row.T, view.element.T, view.mover)
    matrix = matrix.T if transposes[not is_left] == is_left else matrix  # as [result step, input step]
    axis, (row, element) = view.row.ndim - 1 - is_left, view.collapsed
    if element.shape[axis] > 1 or element.min() < 0:
        return False
    source, sample = (collapse_axes(x) for x in np.divmod(row, trace.view_factory.batch_size))
    symbols = _list_symbols_along(trace, view, axis)
    # x @ W on the model's input, or on one value, is a linear layer under another layout.
    is_time = (
        _is_in_step_order(symbols) or _is_static(symbols)
        if is_left
        else len(symbols) > 1 and _is_in_step_order(symbols) and symbols[0].category != "input"
    )
    if sample.shape[axis] > 1 or not is_time:
        return False
    step_count = len(symbols)
    if len(matrix) != step_count:
        if _is_static(symbols):
            return False
        raise UnsupportedOpError(
            f"maps {step_count} steps to {len(matrix)}; a matrix over time must be square, so use a sum or "
            "mean of weighted steps instead"
        )
    bias = constants.get(node.inputs[2] if node.inputs[2:] else "", np.zeros(()))
    offset = collapse_axes(np.moveaxis(np.broadcast_to(bias, view.row.shape), axis, 0))
    if offset.size > len(offset):
        raise UnsupportedOpError(
            "a matrix over time has a bias that differs within a step; use a separate Add"
        )
    op = TimeAffine(
        "",
        (),
        np.array(matrix[None] * attributes.get("alpha", 1.0), np.float32, order="C"),
        np.resize(offset * attributes.get("beta", 1.0), (1, step_count, 1)).astype(np.float32),
    )
    by_step = np.moveaxis(source, axis, 0)
    sequences, sequence_indices = find_distinct_tuples(
        list(np.broadcast_to(by_step, (step_count, *by_step.shape[1:])))
    )
    results = [
        _intern_call(trace, node, [op], tuple(trace.symbol_table.symbols[n] for n in sequence), step_count)
        for sequence in sequences
    ]
    indices = np.array([[symbol.index for symbol in result] for result in results])[sequence_indices]
    _define_merged_view(trace, node, np.moveaxis(indices, -1, axis), sample, view)
    return True


def _try_trace_elementwise(trace: Trace, node: Node, views: Sequence[View]) -> bool:
    """Apply the elementwise `node` to whole symbols, if its constants vary only from step to step."""
    view, factory, flat_graph = views[0], trace.view_factory, trace.flat_graph
    if not all(node.inputs) or flat_graph.get_shape(node.outputs[0]) != view.row.shape:
        return False
    sources, sample = (collapse_axes(x) for x in np.divmod(view.collapsed[0], factory.batch_size))
    is_within_step = np.maximum(sample.shape, view.collapsed[1].shape) > 1
    operands = []
    for name in node.inputs:
        if name in flat_graph.constants:
            constant = collapse_axes(np.broadcast_to(flat_graph.constants[name], view.row.shape))
            if (is_within_step & (np.array(constant.shape) > 1)).any():
                return False
            operands.append(factory.from_constant(constant).row // factory.batch_size)
            continue
        other = trace.views[name]
        if other is not view and not (
            np.array_equal(other.element, view.element) and (other.row % factory.batch_size == sample).all()
        ):
            return False
        operands.append(sources if other is view else other.collapsed[0] // factory.batch_size)
    op, attributes = simplify_cast(node, flat_graph) if node.op == "Cast" else (node.op, node.attributes)
    if op == "Identity":
        trace.views[node.outputs[0]] = view
        return True
    choices, choice_indices = find_distinct_tuples(np.broadcast_arrays(*operands))
    indices = []
    for choice in choices:
        symbols = [trace.symbol_table.symbols[n] for n in choice]
        shape = next(symbol.shape for symbol in symbols if symbol.category != "constant")
        indices.append(
            trace.symbol_table.intern_symbol(
                "map", (op, tuple(attributes.items())), symbols, shape, node
            ).index
        )
    _define_merged_view(trace, node, np.array(indices)[choice_indices], sample, view)
    return True


def _define_merged_view(
    trace: Trace, node: Node, symbol_indices: Array, sample: Array, template: View
) -> None:
    """Define the result of `node` as the elements of `template`, taken from the symbols `symbol_indices`."""
    row = np.broadcast_to(symbol_indices * trace.view_factory.batch_size + sample, template.row.shape)
    trace.views[node.outputs[0]] = _MergedView(row, template.element, template.mover)
