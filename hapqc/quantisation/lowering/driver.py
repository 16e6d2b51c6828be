"""Visits the ops of a float graph in execution order, and assembles the integer graph."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from hapqc import ir
from hapqc.ir.loops import find_components
from hapqc.quantisation.lowering import delay, neuron, products, quantise, stateless, time_affine  # noqa: F401  for lower_op
from hapqc.quantisation.lowering.state import Lowering, lower_op


def lower_graph(lowering: Lowering) -> ir.Graph:
    """Return the integer form of `lowering.source`."""
    source = lowering.source
    for index, op in enumerate(op for component in find_components(source) for op in component.ops):
        visit_op(index, op, lowering)
    output_names = finish_lowering(lowering)
    return assemble_graph(source, lowering.emitter.ops.values(), output_names)


def visit_op(index: int, op: ir.Op, lowering: Lowering) -> None:
    """Lower or defer `op`, which has `index` in execution order."""
    if isinstance(op, ir.Conv):
        lowering.narrow_conv_input(op.inputs[0])
    if isinstance(op, ir.Conv) or (lowering.deferred.keys() & op.inputs and _is_deferrable(op)):
        lowering.deferred[op.name] = index
    else:
        lowering.values[op.name] = lower_op(op, lowering)


def finish_lowering(lowering: Lowering) -> tuple[str, ...]:
    """Close the feedback loops of `lowering`, and return the integer value of each output port."""
    delay.connect_feedback(lowering)
    return tuple(lowering.materialise_bias(port.value).name for port in lowering.source.outputs)


def assemble_graph(source: ir.Graph, ops: Iterable[ir.Op], output_names: Sequence[str]) -> ir.Graph:
    """Return the graph of the integer `ops`, with the ports of `source` on `output_names`."""
    outputs = tuple(replace(x, value=name) for x, name in zip(source.outputs, output_names, strict=True))
    metadata = {key: value for key, value in source.metadata.items() if key != "formats"}
    return replace(source, outputs=outputs, metadata=metadata).with_ops(ops)


def _is_deferrable(op: ir.Op) -> bool:
    """Return whether a consumer of `op` can select the scale of a Conv before `op`, channel by channel."""
    return op.is_channelwise and op.preserves_scale and not isinstance(op, ir.Delay)
