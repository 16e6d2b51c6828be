"""Converts a tiled graph to a netlist."""

from dataclasses import replace

from hapqc import ir
from hapqc.backends.components.axi_ports import emit_input_port, emit_output_port
from hapqc.backends.components.join_buffers import buffer_join_inputs
from hapqc.backends.components.stream_adapters import emit_fork
from hapqc.backends.components.transpose import convert_time_order
from hapqc.backends.engines.polyphase import is_skipped_upsample
from hapqc.backends.engines.workload import ConvWorkload, is_depthwise
from hapqc.backends.netlist.builder import Builder
from hapqc.backends.netlist.model import Netlist, to_identifier
from hapqc.backends.netlist.patches import fold_shape
from hapqc.backends.netlist.stream import Stream
from hapqc.backends.ops import EMITTERS
from hapqc.backends.ops.compacted_layer import emit_compacted_layer, skips_silence
from hapqc.backends.ops.temporal import connect_delay
from hapqc.backends.tiling.patches import find_patch_problems
from hapqc.backends.tiling.time_order import find_time_order_problems
from hapqc.support.errors import InputError, Problem


def elaborate_graph(graph: ir.Graph, family_name: str) -> Netlist:
    """Emit every op of `graph` for the FPGA family `family_name`. Memories are not allocated yet."""
    _validate_graph(graph)
    assert graph.schedule is not None
    builder = Builder(graph, graph.schedule, family_name)
    heads_by_op = _assign_layers(graph)
    heads = [op.name for op in graph.ops if heads_by_op[op.name] == op.name]
    layers_by_head = {head: f"l{index}_{to_identifier(head)}".rstrip("_") for index, head in enumerate(heads)}
    reconvergent_edges = _find_reconvergent_edges(graph)
    netlist = Netlist(builder.instances, {layer: head for head, layer in layers_by_head.items()})
    copies_by_op: dict[str, list[Stream]] = {}

    def select_op(name: str) -> None:
        builder.layer, builder.op = layers_by_head[heads_by_op[name]], name

    def take_stream(name: str, is_time_innermost: bool) -> Stream:
        return convert_time_order(builder, copies_by_op[name].pop(), is_time_innermost)

    for op in graph.ops:
        select_op(op.name)
        if is_skipped_upsample(graph, op) or skips_silence(op):  # the next op emits it
            copies_by_op[op.name] = [copies_by_op[op.inputs[0]].pop()]
            continue
        if isinstance(op, ir.Input):
            index = [port.value for port in graph.inputs].index(op.name)
            interface = emit_input_port(builder, index, _select_source_lanes(builder, op))
            netlist.interfaces.append(interface)
            stream = interface.stream
        elif isinstance(op, ir.Delay):
            stream = builder.declare_stream(
                "delayed", graph.types[op.name], _select_source_lanes(builder, op)
            )
            if op.inputs[0] in netlist.streams_by_op:
                stream = replace(stream, timing=netlist.streams_by_op[op.inputs[0]].timing)
        else:
            inputs = [take_stream(name, graph.schedule.is_time_innermost(op.name)) for name in op.inputs]
            if len(inputs) > 1:
                is_reconvergent = [(name, op.name) in reconvergent_edges for name in op.inputs]
                inputs = buffer_join_inputs(builder, inputs, is_reconvergent)
            emit = emit_compacted_layer if skips_silence(graph.by_name[op.inputs[0]]) else EMITTERS[type(op)]
            stream = emit(builder, op, inputs)
        netlist.streams_by_op[op.name] = stream
        consumer_count = len(graph.users[op.name]) + sum(port.value == op.name for port in graph.outputs)
        copies_by_op[op.name] = emit_fork(builder, stream, consumer_count)
    for op in graph.ops:
        if isinstance(op, ir.Delay):
            select_op(op.name)
            connect_delay(builder, copies_by_op[op.inputs[0]].pop(), netlist.streams_by_op[op.name])
    for index, port in enumerate(graph.outputs):
        select_op(port.value)
        stream = take_stream(port.value, graph.schedule.time_innermost)
        netlist.interfaces.append(emit_output_port(builder, index, stream))
    return netlist


def _validate_graph(graph: ir.Graph) -> None:
    problems = [] if graph.schedule else [Problem("graph", "has no schedule; run the pass tile")]
    for op in graph.ops:
        if not graph.types[op.name].is_integer:
            problems.append(Problem(op.name, "is still in floating point; run the lowering passes"))
        elif isinstance(op, ir.Conv) and op.tiling is None and not is_depthwise(op):
            problems.append(Problem(op.name, "has no tiling; run the pass tile"))
        elif type(op) not in EMITTERS and not isinstance(op, ir.Input | ir.Delay):
            problems.append(Problem(op.name, f"{type(op).__name__} has no hardware; lower it to other ops"))
        elif not graph.users[op.name] and all(port.value != op.name for port in graph.outputs):
            problems.append(Problem(op.name, "no output depends on it; remove it from the model"))
    if graph.schedule and not problems:
        problems = find_patch_problems(graph, graph.schedule.patches)
        problems += find_time_order_problems(graph, graph.schedule)
    if problems:
        raise InputError(f'the graph "{graph.name}" cannot be built in hardware', problems)


def _assign_layers(graph: ir.Graph) -> dict[str, str]:
    """Map each op to the head of its layer: the nearest preceding Conv, or else the first Conv of `graph`."""
    first_head = next((op for op in graph.ops if isinstance(op, ir.Conv)), graph.ops[-1]).name
    heads_by_op: dict[str, str] = {}
    for op in graph.ops:
        input_heads = (heads_by_op[name] for name in op.inputs if name in heads_by_op)
        heads_by_op[op.name] = op.name if isinstance(op, ir.Conv) else next(input_heads, first_head)
    return heads_by_op


def _find_reconvergent_edges(graph: ir.Graph) -> set[tuple[str, str]]:
    """Return the forward edges of `graph` that lie on an undirected cycle. Only those can deadlock."""
    if all(len(op.inputs) < 2 for op in graph.ops):
        return set()
    import networkx as nx

    indices = {op.name: index for index, op in enumerate(graph.ops)}
    edges = [(name, op.name) for op in graph.ops for name in op.inputs if indices[name] < indices[op.name]]
    bridges = {frozenset(edge) for edge in nx.bridges(nx.MultiGraph(edges))}
    return {edge for edge in edges if frozenset(edge) not in bridges}


def _select_source_lanes(builder: Builder, op: ir.Op) -> int:
    """Return a lane count for the source `op` that its first consumer accepts without repacking."""
    graph = builder.graph
    tensor_type, consumer = graph.types[op.name], next(iter(graph.users[op.name]), None)
    if op.name in builder.schedule.patches:
        return fold_shape(tensor_type.shape, builder.schedule.patches[op.name])[0]
    vector_count = tensor_type.pixels * (graph.steps if tensor_type.timed else 1)
    min_count = builder.select_lane_count(tensor_type.channels, vector_count)
    if isinstance(consumer, ir.Conv) and consumer.tiling:
        mapping = ConvWorkload(consumer, tensor_type, graph.steps).map_to_engine(consumer.tiling)
        return max(mapping.source_lane_count, min_count)
    return min_count
