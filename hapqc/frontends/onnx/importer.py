"""Imports an ONNX file as a verified float graph."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto

from hapqc import ir
from hapqc.frontends.errors import UnknownStepCountError
from hapqc.frontends.onnx.graph import state_ports
from hapqc.frontends.onnx.graph.annotations import ModelAnnotations
from hapqc.frontends.onnx.graph.flat_graph import RECURRENT, WEIGHTED, FlatGraph, NoBatchAxisError
from hapqc.frontends.onnx.graph.node_order import sort_nodes
from hapqc.frontends.onnx.graph.opsets import upgrade_opset
from hapqc.frontends.onnx.graph.qonnx import convert_qonnx_nodes, is_quantised
from hapqc.frontends.onnx.graph.reader import MAX_STEPS, read_model
from hapqc.frontends.onnx.graph.unroller import list_data_inputs
from hapqc.frontends.onnx.graph.weight_check import validate_finite_weights
from hapqc.frontends.onnx.layouts.axes import FEATURES, normalise_layout
from hapqc.frontends.onnx.layouts.candidates import LayoutCandidate, read_input_shapes
from hapqc.frontends.onnx.layouts.lifter import LiftOutcome
from hapqc.frontends.onnx.layouts.search import LayoutSearch
from hapqc.frontends.onnx.layouts.unbatched import add_batch_axis, list_batched_layouts, remove_batch_axis
from hapqc.frontends.onnx.partition.host_parts import HostPartBuilder
from hapqc.frontends.onnx.partition.layer_check import (
    list_recurrent_problems,
    validate_hardware_layers,
    validate_model_layers,
)
from hapqc.frontends.onnx.partition.step_stacker import restack_model
from hapqc.frontends.onnx.rerolling.horizon import has_long_dynamics, validate_refractory_periods
from hapqc.frontends.onnx.rerolling.verification import verify_lifted_graph
from hapqc.frontends.onnx.temporal.growth import pad_input_steps
from hapqc.options import ModelOptions
from hapqc.quantisation.quantised_models import assign_input_formats, has_quantised_source
from hapqc.support.errors import InputError, Problem

MAX_DEPTH = 100_000  # Python frames; lifting takes a few for each layer of the deepest path


def load_onnx(
    path: Path,
    options: ModelOptions,
    notes: list[str] | None = None,
    sample_shape: tuple[int, ...] | None = None,
) -> ir.Graph:
    model = read_model(path)
    if options.steps is not None and not 0 < options.steps <= MAX_STEPS:
        raise InputError(
            "the number of steps is not valid",
            [Problem("--steps", f"must be 1 to {MAX_STEPS:,}, got {options.steps}")],
        )
    notes = [] if notes is None else notes
    with _guard_resource_limits(), np.errstate(all="ignore"):
        annotations = ModelAnnotations.from_model(model)
        validate_finite_weights(model, path)
        sort_nodes(model)
        upgrade_opset(model)
        if is_quantised(model):
            annotations.metadata["quantised"] = True
        convert_qonnx_nodes(model)
        step_graph = None if annotations.steps else state_ports.try_flatten_single_step(model)
        graph = step_graph and _lift_single_step(model, step_graph, path, options, notes, sample_shape)
        graph = graph or _lift_with_optional_batch(model, annotations, path, options, notes, sample_shape)
    metadata, stateful = {**annotations.metadata, **graph.metadata}, graph.stateful or options.keep_state
    if options.keep_state and not (annotations.steps or step_graph):
        validate_refractory_periods(graph, path.name)
    graph = replace(graph, stateful=stateful, metadata=metadata)
    return ir.verify_graph(assign_input_formats(graph) if has_quantised_source(graph) else graph)


@contextmanager
def _guard_resource_limits() -> Iterator[None]:
    """Raise the recursion limit, and convert RecursionError and MemoryError to InputError."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(max(limit, MAX_DEPTH))
    try:
        yield
    except RecursionError:
        raise InputError(
            f"the model is too deep; the limit is about {MAX_DEPTH // 10:,} consecutive ops"
        ) from None
    except MemoryError:
        raise InputError("the model's tensors do not fit in memory; export it with a batch of 1") from None
    finally:
        sys.setrecursionlimit(limit)


def _lift_single_step(
    model: ModelProto,
    step_graph: FlatGraph,
    path: Path,
    options: ModelOptions,
    notes: list[str],
    sample_shape: tuple[int, ...] | None,
) -> ir.Graph | None:
    """Lift the one-step `model` with its state ports connected. Return None if no pairing gives neurons."""
    annotations = ModelAnnotations.from_model(model)
    for pairs in state_ports.iterate_pairings(step_graph):
        ranks = {name: len(step_graph.get_shape(name)) for name in step_graph.inputs if name not in pairs}
        layouts = {name: f"T,B,{FEATURES.get(rank - 1, [''])[0]}".rstrip(",") for name, rank in ranks.items()}
        step_annotations = ModelAnnotations(
            input_format=annotations.input_format, metadata=annotations.metadata, layouts=layouts
        )
        try:
            for unrolled_count in (state_ports.UNROLL_STEP_COUNT, state_ports.LONG_UNROLL_STEP_COUNT):
                unrolled = state_ports.unroll_over_time(model, step_graph, pairs, unrolled_count)
                graph = _lift_model(unrolled, step_annotations, path, ModelOptions(), [], None)
                if not has_long_dynamics(graph):
                    break
        except InputError:
            continue
        validate_refractory_periods(graph, path.name)
        neurons = [op for op in graph.ops if isinstance(op, ir.Neuron)]
        if graph.prologue or graph.epilogue or not neurons or not all(op.beta.any() for op in neurons):
            continue
        has_time = sample_shape is not None and len(sample_shape) - 1 in ranks.values()
        step_count = options.steps or (
            sample_shape[0] if sample_shape and has_time else int(options.keep_state)
        )
        ports = ", ".join(f"{output} -> {name}" for name, output in pairs.items())
        if not step_count:
            hint = "set the steps per sample with --steps, pass [T, B, ...] data, or use --keep-state"
            raise UnknownStepCountError(
                f"{path.name} holds one step, with state ports", [Problem(ports, hint)]
            )
        notes.append(
            f"the state ({ports}) is kept inside and starts at zero; arrays gain a time axis in front"
        )
        return replace(graph, steps=step_count)
    return None


def _lift_model(
    model: ModelProto,
    annotations: ModelAnnotations,
    path: Path,
    options: ModelOptions,
    notes: list[str],
    sample_shape: tuple[int, ...] | None,
) -> ir.Graph:
    layouts = {name: x if "X" in x else normalise_layout(x) for name, x in annotations.layouts.items()}
    if options.layout:
        layout = normalise_layout(options.layout)
        inputs = list_data_inputs(model)
        same_rank_inputs = [x for x in inputs if len(x.type.tensor_type.shape.dim) == layout.count(",") + 1]
        layouts |= {value.name: layout for value in same_rank_inputs or inputs[:1]}
    port_layouts = {name: layout for name, layout in layouts.items() if "X" not in layout}
    search = LayoutSearch(
        model, path.name, annotations, port_layouts, options.steps or annotations.steps or None, sample_shape
    )
    try:
        model, outer, outcome = _run_search(search)
    except InputError:
        if not (padded := _try_pad_steps(search)):
            raise
        return _lift_model(*padded, path, replace(options, layout=None, steps=None), notes, sample_shape)
    assert outcome.graph
    if not annotations.steps:
        validate_hardware_layers(outcome, path.name)
    flat_graph, batch_size = outcome.flat_graph, outcome.candidate.batch_size
    graph = ir.verify_graph(replace(outcome.graph, name=path.stem))
    verify_lifted_graph(model, flat_graph, graph, outcome.symbols_by_op, batch_size)

    host = HostPartBuilder(model, flat_graph, graph.steps, batch_size, outer.is_batch_dynamic)
    if outcome.prologue_indices:
        graph = replace(
            graph, prologue=host.build_prologue({port.name: port.layout for port in graph.inputs}, layouts)
        )
        notes.append(_describe_host_part("before", flat_graph, outcome.prologue_indices, graph.inputs))
    if outcome.epilogue_indices:
        graph = replace(
            graph, epilogue=host.build_epilogue({port.name: port.layout for port in graph.outputs}, layouts)
        )
        notes.append(_describe_host_part("after", flat_graph, outcome.epilogue_indices, graph.outputs))
    return replace(graph, stateful=annotations.stateful)


def _run_search(search: LayoutSearch) -> tuple[ModelProto, LayoutCandidate, LiftOutcome]:
    """Return the result of `search`, with its model, which is restacked if host ops are in its time loop."""
    try:
        outer, outcome = search.find_layout()
    except InputError:
        if search.best_failure and (restacked := _search_restacked(search, search.best_failure.flat_graph)):
            return restacked
        validate_model_layers(search.model, search.name)
        raise
    # A host op on each step's membrane pulls the recurrence onto the host too, unless the steps are stacked.
    has_timed_epilogue = outcome.epilogue_indices and outcome.graph and outcome.graph.steps > 1
    if has_timed_epilogue and (
        restacked := _search_restacked(search, outcome.flat_graph, outcome.prologue_indices)
    ):
        return restacked
    return search.model, outer, outcome


def _try_pad_steps(search: LayoutSearch) -> tuple[ModelProto, ModelAnnotations] | None:
    """Return the model of the failed `search` with longer inputs, if its sequences outgrow them."""
    failure = search.best_failure
    if not failure or failure.prologue_indices or failure.grown_step_count <= failure.candidate.step_count:
        return None
    return pad_input_steps(search.model, search.annotations, failure.candidate, failure.grown_step_count)


def _search_restacked(
    search: LayoutSearch, flat_graph: FlatGraph, prologue_indices: set[int] | None = None
) -> tuple[ModelProto, LayoutCandidate, LiftOutcome] | None:
    """Repeat `search` on the restacked model. Return None if there is none, or if it cannot be lifted."""
    if stacked := restack_model(search.model, flat_graph, search.annotations, prologue_indices):
        model, annotations = stacked
        with suppress(InputError):
            return model, *LayoutSearch(
                model, search.name, annotations, search.layouts, search.requested_steps, search.sample_shape
            ).find_layout()
    return None


def _lift_with_optional_batch(
    model: ModelProto,
    annotations: ModelAnnotations,
    path: Path,
    options: ModelOptions,
    notes: list[str],
    sample_shape: tuple[int, ...] | None,
) -> ir.Graph:
    """Lift `model`, as one sample if none of its axes is a batch axis."""

    def lift_unbatched(layouts: dict[str, str]) -> ir.Graph | None:
        with suppress(InputError):
            batched_marks = replace(annotations, layouts=layouts)
            return remove_batch_axis(
                _lift_model(add_batch_axis(model), batched_marks, path, options, [], None)
            )
        return None

    is_saved_unbatched = annotations.layouts and not any(
        "B" in layout for layout in annotations.layouts.values()
    )
    if is_saved_unbatched and (
        graph := lift_unbatched({k: f"B,{x}" for k, x in annotations.layouts.items()})
    ):
        return graph
    try:
        return _lift_model(model, annotations, path, options, notes, sample_shape)
    except InputError as error:
        if isinstance(error, NoBatchAxisError) and (problems := list_recurrent_problems(model)):
            raise InputError(f"{path.name} cannot be built in hardware", problems) from None
        inputs = read_input_shapes(model)
        is_vector = all(len(shape) == 1 for shape in inputs.values())
        if annotations.layouts or options.layout or not (is_vector or isinstance(error, NoBatchAxisError)):
            raise
        if graph := next(filter(None, map(lift_unbatched, list_batched_layouts(inputs))), None):
            return graph
        if not is_vector:
            raise
        hint = "has no batch axis; export the model with input.unsqueeze(0)"
        raise InputError(f"{path.name} cannot be built", [Problem(name, hint) for name in inputs]) from None


def _describe_host_part(
    side: str, flat_graph: FlatGraph, source_indices: set[int], ports: tuple[ir.Port, ...]
) -> str:
    nodes = [node for node in flat_graph.nodes if node.source_index in source_indices]
    ops = ", ".join(op if n == 1 else f"{n} {op}" for op, n in Counter(node.op for node in nodes).items())
    layers = dict.fromkeys(node.label for node in nodes if node.op in WEIGHTED | RECURRENT)
    weights = f", with the layers {', '.join(list(layers)[:8])}" if layers else ""
    verb = "begins" if side == "before" else "ends"
    names = ", ".join(port.name for port in ports)
    return f"on the host, {side} the hardware: {ops}{weights}; the hardware {verb} at {names}"
