"""Handles sequences that grow: a convolution over time that pads its end has more steps than its input.

The graph then runs the steps of the longest sequence. The host appends zeros to the input, and each shorter
sequence is masked to zero after its last step.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from onnx import ModelProto

from hapqc.frontends.onnx.graph.annotations import ModelAnnotations
from hapqc.frontends.onnx.graph.node_order import list_graphs, replace_nodes
from hapqc.frontends.onnx.graph.unroller import list_data_inputs
from hapqc.frontends.onnx.layouts.candidates import LayoutCandidate
from hapqc.frontends.onnx.tracing.trace import Trace
from hapqc.frontends.onnx.writer.builder import Builder
from hapqc.ir.ops.temporal import DelayLine, TimeAffine


def count_grown_steps(trace: Trace) -> int:
    """Return the length of the longest sequence in `trace` that is longer than its input, or 0."""
    lengths = (
        (symbol.source_step + 1, len(symbol.detail.inputs))
        for symbol in trace.symbol_table.symbols
        if symbol.category == "call" and symbol.source_step
    )
    return max((length for length, input_length in lengths if length > input_length), default=0)


def extend_calls(trace: Trace, step_count: int) -> None:
    """Make the delay lines and neurons of `trace` that have fewer steps run all `step_count`."""
    for call in trace.calls.values():
        length, ops = len(call.inputs), call.layer.ops
        if length >= step_count or isinstance(ops[-1], TimeAffine):
            continue
        if isinstance(ops[0], DelayLine):
            gain = (np.arange(step_count) < length).astype(np.float32)[None, :, None]
            call.layer = trace.symbol_table.intern_layer(TimeAffine("", (), gain, 0 * gain), *ops)
        call.inputs += (None,) * (step_count - length)  # type: ignore[operator]


def pad_input_steps(
    model: ModelProto, annotations: ModelAnnotations, candidate: LayoutCandidate, step_count: int
) -> tuple[ModelProto, ModelAnnotations] | None:
    """Return `model` with a host part that pads the inputs of `candidate` to `step_count` steps.

    The result is None unless time is an axis of its own in every input.
    """
    axes_by_input: Mapping[str, list[str]] = {name: x.split(",") for name, x in candidate.layouts.items()}
    if not all("T" in axes for axes in axes_by_input.values()):
        return None
    padded = ModelProto()
    padded.CopyFrom(model)
    nodes = [node for graph in list_graphs(padded) if graph not in padded.functions for node in graph.node]
    builder, layouts = (
        Builder({name for node in nodes for name in (node.name, *node.input, *node.output)}),
        {},
    )
    for value in list_data_inputs(padded):
        axes = axes_by_input[value.name]
        axis, pads = axes.index("T"), [0] * 2 * len(axes)
        value.type.tensor_type.shape.dim[axis].dim_value = candidate.step_count
        pads[len(axes) + axis] = step_count - candidate.step_count
        port = builder("Pad", value.name, pads, output=builder.create_name(f"{value.name}_padded"))
        layouts[port] = candidate.layouts[value.name]
        original = builder("Slice", port, [0], [candidate.step_count], [axis])
        for node in nodes:
            node.input[:] = [original if name == value.name else name for name in node.input]
    replace_nodes(padded.graph, [*builder.nodes, *padded.graph.node])
    return padded, replace(annotations, inputs=list(layouts), layouts=layouts)
