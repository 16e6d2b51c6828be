"""Lifts a flat graph to the IR under one layout candidate."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hapqc import ir
from hapqc.frontends.onnx.graph.annotations import ModelAnnotations
from hapqc.frontends.onnx.graph.flat_graph import LIF, WEIGHTED, FlatGraph, Node, UnsupportedNodesError
from hapqc.frontends.onnx.graph.numpy_ops import COMPARISONS
from hapqc.frontends.onnx.layouts.candidates import LayoutCandidate
from hapqc.frontends.onnx.partition.decoding import is_softmax_expectation
from hapqc.frontends.onnx.partition.partitioner import Partitioner
from hapqc.frontends.onnx.rerolling.graph_builder import finalise_ops
from hapqc.frontends.onnx.rerolling.reroller import LoopReroller
from hapqc.frontends.onnx.rerolling.unrolled_neurons import UnrolledNeuron, find_unrolled_neurons
from hapqc.frontends.onnx.temporal.growth import count_grown_steps, extend_calls
from hapqc.frontends.onnx.temporal.step_parameters import merge_step_parameters
from hapqc.frontends.onnx.tracing.rules import trace_nodes
from hapqc.frontends.onnx.tracing.symbolic_values import Steps
from hapqc.frontends.onnx.tracing.trace import Trace
from hapqc.support.errors import InputError, Problem

STALE_STATE_SUMMARY = (
    "the file stores a membrane for each neuron: either the model was not reset before the export, "
    "or it has an initial state of its own"
)
STALE_STATE_HINT = (
    "starts from stored values; reset the network (snntorch.utils.reset, functional.reset_net or "
    "sinabs.reset_states) inside forward or just before the export, or use hapqc.export, "
    "which also keeps the v_init of a hapqc.train.LIF"
)
SINGLE_STEP_SUMMARY = (
    "the file holds a single step of a spiking network, and the exporter has dropped its state and leak"
)
SINGLE_STEP_HINT = (
    "fires once and keeps no membrane; export a module whose forward loops over all steps, or give the state "
    "as inputs and outputs, or use hapqc.export. If it really has no state, pass --steps 1"
)


@dataclass
class LiftOutcome:
    """A graph without its host parts, or the reasons why lifting failed."""

    candidate: LayoutCandidate
    flat_graph: FlatGraph
    prologue_indices: set[int]  # the model's nodes that run on the host before the hardware
    is_temporal: bool = False  # whether an op of the model confirms the candidate's step count
    graph: ir.Graph | None = None
    symbols_by_op: dict[str, Steps] = field(default_factory=dict)
    epilogue_indices: set[int] = field(default_factory=set)
    reasons: dict[Node, str] = field(default_factory=dict)
    diagnosis: InputError | None = None
    grown_step_count: int = 0  # of the longest sequence, if a convolution pads the end of the time axis


def lift_graph(
    flat_graph: FlatGraph,
    candidate: LayoutCandidate,
    prologue_indices: set[int],
    annotations: ModelAnnotations,
    requested_steps: int | None,
) -> LiftOutcome:
    """Lift the nodes of `flat_graph` after `prologue_indices`. Raise BatchAxisError if `candidate` is wrong.

    `requested_steps` is the step count that the user or the file states.
    """
    outcome = LiftOutcome(candidate, flat_graph, prologue_indices)
    trace = Trace(flat_graph, candidate.batch_size)
    for name, layout in candidate.layouts.items():
        trace.define_input(
            name, layout, candidate.get_extent(name), "T" in layout and candidate.step_count > 0
        )
    nodes = [
        node
        for node in flat_graph.find_upstream(annotations.outputs or flat_graph.outputs)
        if node.source_index not in prologue_indices
    ]
    trace_nodes(trace, nodes)
    unrolled_neurons = find_unrolled_neurons(trace.symbol_table.symbols)
    lengths = _collect_step_counts(trace, unrolled_neurons)
    step_count = candidate.step_count or annotations.steps or max(lengths, default=1)
    outcome.is_temporal = step_count in lengths
    outcome.grown_step_count = count_grown_steps(trace)
    if outcome.grown_step_count == step_count:
        extend_calls(trace, step_count)
    while merge_step_parameters(trace, unrolled_neurons, step_count):
        unrolled_neurons = find_unrolled_neurons(trace.symbol_table.symbols)
    if trace.stale_state_nodes:
        outcome.diagnosis = InputError(
            STALE_STATE_SUMMARY, _list_distinct_problems(trace.stale_state_nodes, STALE_STATE_HINT)
        )
    is_stateless = not lengths and not _has_feedback(trace)
    if (
        is_stateless
        and not annotations.steps
        and requested_steps != 1
        and (comparisons := _find_spike_comparisons(trace, nodes))
    ):
        outcome.diagnosis = InputError(
            SINGLE_STEP_SUMMARY, _list_distinct_problems(comparisons, SINGLE_STEP_HINT)
        )
    if outcome.diagnosis:
        return outcome

    reroller = LoopReroller(trace, step_count)
    hardware_nodes = {
        node for node in nodes if node.op == LIF or (node.op in WEIGHTED and _has_weights(node, flat_graph))
    }
    hardware_nodes -= {node for node in hardware_nodes if is_softmax_expectation(node, flat_graph)}
    hardware_nodes |= {
        u.node
        for unrolled in unrolled_neurons
        for u in (*unrolled.membranes, *(s.symbol for s in unrolled.comparisons))
        if u.node
    }
    timed_layouts = [layout for layout in candidate.layouts.values() if "T" in layout]
    partitioner = Partitioner(
        reroller,
        ",".join(a for a in (*timed_layouts, "B")[0].split(",") if "T" in a or "B" in a),
        hardware_nodes,
    )
    if annotations.outputs:
        are_exits = [
            partitioner.try_add_exit(name, True, annotations.layouts.get(name))
            for name in annotations.outputs
        ]
        partitioner.has_failed = not all(are_exits)
        partitioner.epilogue_indices = {
            node.source_index for node in flat_graph.find_upstream(flat_graph.outputs, annotations.outputs)
        }
    else:
        partitioner.find_exits()
    try:
        reroller.close_loops()
    except UnsupportedNodesError as error:
        partitioner.has_failed, partitioner.reasons = True, partitioner.reasons | error.reasons
    if reroller.recovery.stale_state_nodes:
        outcome.diagnosis = InputError(
            STALE_STATE_SUMMARY,
            _list_distinct_problems(reroller.recovery.stale_state_nodes, STALE_STATE_HINT),
        )
    elif partitioner.has_failed:
        outcome.is_temporal |= _has_feedback(trace)  # these reasons outrank another candidate's diagnosis
        reasons = partitioner.reasons | trace.unsupported
        needed = set(nodes) if annotations.outputs else partitioner.needed
        outcome.reasons = {node: reason for node, reason in reasons.items() if node in needed} or reasons
    else:
        outcome.epilogue_indices = partitioner.epilogue_indices
        _assemble_graph(outcome, reroller, partitioner, annotations)
    return outcome


def _assemble_graph(
    outcome: LiftOutcome, reroller: LoopReroller, partitioner: Partitioner, annotations: ModelAnnotations
) -> None:
    for name, pending_op in reroller.inputs.items():
        assert isinstance(pending_op.op, ir.Input)
        input_format = annotations.formats.get(name) or annotations.input_format or None
        pending_op.op = ir.Input("", (), pending_op.op.shape, pending_op.op.timed, input_format)
        pending_op.label = annotations.input_ops.get(name, name)
    output_ops = [exit_tensor.pending_op for exit_tensor in partitioner.exits.values()]
    ops = finalise_ops(list(reroller.inputs.values()), output_ops)
    layouts: Mapping[str, str] = outcome.candidate.layouts
    inputs = tuple(
        ir.Port(name, ops[pending_op].name, layouts[name]) for name, pending_op in reroller.inputs.items()
    )
    outputs = tuple(
        ir.Port(name, ops[pending_op].name, exit_tensor.layout)
        for (name, exit_tensor), pending_op in zip(partitioner.exits.items(), output_ops, strict=True)
    )
    outcome.graph = ir.Graph(
        "", reroller.step_count, tuple(ops.values()), inputs, outputs, metadata=annotations.metadata
    )
    outcome.symbols_by_op = {op.name: pending_op.steps for pending_op, op in ops.items()}
    outcome.is_temporal |= (
        any(isinstance(op, ir.Delay | ir.TimeReduce) or _has_memory(op) for op in ops.values())
        and reroller.step_count > 1
    )


def _has_memory(op: ir.Op) -> bool:
    return isinstance(op, ir.Neuron) and bool(op.beta.any())


def _has_weights(node: Node, flat_graph: FlatGraph) -> bool:
    return not all(name in flat_graph.producers for name in node.inputs[:2])


def _collect_step_counts(trace: Trace, unrolled_neurons: list[UnrolledNeuron]) -> set[int]:
    """Return the step counts of the neurons and reductions in `trace`."""
    step_counts = {len(unrolled.membranes) for unrolled in unrolled_neurons}
    for symbol in trace.symbol_table.symbols:
        if symbol.category in ("call", "reduce"):
            step_counts.add(len(symbol.detail.inputs if symbol.category == "call" else symbol.operands))
    return step_counts


def _has_feedback(trace: Trace) -> bool:
    """Return whether an elementwise symbol combines different steps, as in an unrolled RNN."""
    maps = (symbol for symbol in trace.symbol_table.symbols if symbol.category == "map")
    return any(len({x.source_step for x in symbol.variables} - {None}) > 1 for symbol in maps)


def _find_spike_comparisons(trace: Trace, nodes: list[Node]) -> list[Node]:
    """Return the comparisons among `nodes` that convert a layer's result to spikes."""
    downstream = trace.flat_graph.find_downstream(node for node in nodes if node.op in WEIGHTED)
    comparisons = [
        x
        for symbol in trace.symbol_table.symbols
        if symbol.op == "Cast"
        for x in symbol.variables
        if x.op in (*COMPARISONS, "Not")
    ]
    return [symbol.node for symbol in comparisons if symbol.node in downstream and symbol.node]


def _list_distinct_problems(nodes: list[Node], message: str) -> list[Problem]:
    return list({node.label: node.to_problem(message) for node in nodes}.values())
