"""Lifts a model under each layout candidate until one is confirmed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from onnx import ModelProto

from hapqc.frontends.errors import UnknownStepCountError
from hapqc.frontends.onnx.graph.annotations import ModelAnnotations
from hapqc.frontends.onnx.graph.flat_graph import LIF, WEIGHTED, FlatGraph, NoBatchAxisError, Node
from hapqc.frontends.onnx.graph.numpy_ops import COMPARISONS
from hapqc.frontends.onnx.graph.reader import MAX_BATCH_SIZE, MAX_STEPS, TensorSizeError, require_size
from hapqc.frontends.onnx.graph.unroller import MalformedModelError, flatten_model
from hapqc.frontends.onnx.layouts.candidates import (
    LayoutCandidate,
    collect_size_hints,
    list_candidates,
    read_input_shapes,
)
from hapqc.frontends.onnx.layouts.lifter import LiftOutcome, lift_graph
from hapqc.frontends.onnx.partition.partitioner import has_weights, list_external_inputs
from hapqc.frontends.onnx.partition.prologues import (
    extend_prologue,
    has_layers,
    has_slice_loop,
    is_network_in_hardware,
    is_spiking,
    iterate_cut_points,
)
from hapqc.frontends.onnx.registry import is_supported_op
from hapqc.frontends.onnx.tracing.rules import describe_unsupported_op
from hapqc.frontends.onnx.tracing.views import BatchAxisError
from hapqc.support.errors import InputError, Problem

MAX_CUT_POINTS = 32  # single-tensor cut points that are tried as the end of a prologue
LAYOUT_EXAMPLES = "such as T,B,C,H,W or B,T,F or B*T,C,H,W"


@dataclass
class LayoutSearch:
    model: ModelProto
    name: str
    annotations: ModelAnnotations
    layouts: Mapping[str, str]  # those that the user or the file states
    requested_steps: int | None
    sample_shape: Sequence[int] | None
    best_failure: LiftOutcome | None = None  # of the failed candidate that got furthest
    _flat_graphs: dict[tuple[object, ...], FlatGraph | MalformedModelError] = field(default_factory=dict)
    _tried: set[tuple[object, ...]] = field(default_factory=set)
    _cross_sample_nodes: list[Node] = field(default_factory=list)

    def find_layout(self) -> tuple[LayoutCandidate, LiftOutcome]:
        """Return the candidate for the model's inputs, and the outcome of lifting after any prologue."""
        inputs, hints = read_input_shapes(self.model), collect_size_hints(self.model)
        candidates = list_candidates(inputs, self.layouts, self.requested_steps, self.sample_shape, hints)
        if not candidates:
            raise self._build_layout_error(inputs)
        # A file may declare a dynamic batch axis and still have a constant batch size in a Reshape.
        fixed_batch_candidates = list_candidates(
            inputs, self.layouts, self.requested_steps, self.sample_shape, hints, [1, *hints]
        )
        failures: list[LiftOutcome] = []
        for group in (candidates, [h for h in fixed_batch_candidates if h.is_batch_dynamic]):
            unconfirmed: list[tuple[LayoutCandidate, LiftOutcome]] = []
            for outer, outcome in self._iterate_outcomes(group):
                if not outcome.graph:
                    failures.append(outcome)
                elif outcome.is_temporal or not outcome.candidate.step_count:
                    return self._accept_outcome(outer, outcome)
                else:
                    unconfirmed.append((outer, outcome))
            is_explained = any(outcome.is_temporal or outcome.diagnosis for outcome in failures)
            if unconfirmed and not is_explained:
                return self._accept_outcome(*self._select_unambiguous(unconfirmed))
            if is_explained:
                break
        raise self._select_error(failures, candidates)

    def _iterate_outcomes(
        self, group: list[LayoutCandidate]
    ) -> Iterator[tuple[LayoutCandidate, LiftOutcome]]:
        """Yield the outcomes for the inputs' candidates in `group`, the smallest prologues first."""
        unrolled: list[tuple[LayoutCandidate, FlatGraph, set[int]]] = []
        outcomes: list[tuple[LayoutCandidate, LiftOutcome]] = []
        for outer in map(self._fit_size_limit, group):
            if flat_graph := self._get_flat_graph(outer.shapes):
                unrolled.append(
                    (outer, flat_graph, prologue_indices := self._find_required_prologue(flat_graph))
                )
                for outcome in self._lift_after_prologue(flat_graph, outer, prologue_indices):
                    outcomes.append((outer, outcome))
                    yield outer, outcome
        if not self.annotations.inputs and not any(
            x.graph or (x.diagnosis and x.is_temporal) for _, x in outcomes
        ):
            for outer, flat_graph, prologue_indices in unrolled:
                for outcome in self._lift_at_cut_points(flat_graph, outer, prologue_indices):
                    if outcome.graph or outer.needs_prologue:
                        outcomes.append((outer, outcome))
                        yield outer, outcome
        for outer, outcome in outcomes:
            yield from ((outer, extended) for extended in self._lift_with_extended_prologue(outer, outcome))

    def _fit_size_limit(self, outer: LayoutCandidate) -> LayoutCandidate:
        """Return `outer`, with one sample if its batch is dynamic and more would exceed the size limit."""
        try:
            self._get_flat_graph(outer.shapes)
        except TensorSizeError as error:
            if outer.is_batch_dynamic and outer.batch_size > 1:
                return self._fit_size_limit(outer.to_single_sample())
            hint = "a smaller batch" if outer.batch_size > 1 else "fewer steps or a smaller input"
            raise TensorSizeError(error.name, error.shape, f"export with {hint}, or check the file") from None
        return outer

    def _get_flat_graph(self, shapes: Mapping[str, tuple[int, ...]]) -> FlatGraph | None:
        if (key := tuple(shapes.values())) not in self._flat_graphs:
            for name, shape in shapes.items():
                require_size(name, shape)
            try:
                self._flat_graphs[key] = flatten_model(self.model, shapes)
            except MalformedModelError as error:
                self._flat_graphs[key] = error
        flat_graph = self._flat_graphs[key]
        return flat_graph if isinstance(flat_graph, FlatGraph) else None

    def _find_required_prologue(self, flat_graph: FlatGraph) -> set[int]:
        """Return the nodes that precede the hardware under every candidate."""
        if not flat_graph.nodes:
            raise InputError(
                f"{self.name} holds no network: its outputs are constants, or its inputs themselves"
            )
        boundary_names = [*self.annotations.inputs, *self.annotations.outputs]
        if missing := [
            name
            for name in boundary_names
            if name not in flat_graph.producers and name not in flat_graph.inputs
        ]:
            problems = [
                Problem(name, "is not a tensor between the model's inputs and outputs") for name in missing
            ]
            raise InputError("hapqc.inputs or hapqc.outputs names an unknown tensor", problems)
        prologue_indices = {node.source_index for node in flat_graph.find_upstream(self.annotations.inputs)}
        unsupported = [node for node in flat_graph.nodes if not is_supported_op(node.op)]
        extended = self._extend_prologue(flat_graph, prologue_indices, unsupported)
        return prologue_indices if has_weights(flat_graph, extended) else extended

    def _extend_prologue(
        self, flat_graph: FlatGraph, prologue_indices: set[int], rejected: Sequence[Node]
    ) -> set[int]:
        return (
            prologue_indices
            if self.annotations.inputs
            else extend_prologue(flat_graph, prologue_indices, rejected)
        )

    def _lift_after_prologue(
        self, flat_graph: FlatGraph, outer: LayoutCandidate, prologue_indices: set[int]
    ) -> Iterator[LiftOutcome]:
        if prologue_indices or not outer.needs_prologue:
            yield from self._lift_candidates(
                flat_graph,
                prologue_indices,
                self._list_boundary_candidates(flat_graph, outer, prologue_indices)
                if prologue_indices
                else [outer],
            )

    def _lift_with_extended_prologue(
        self, outer: LayoutCandidate, outcome: LiftOutcome
    ) -> Iterator[LiftOutcome]:
        """Yield the outcomes with the nodes that `outcome` rejected in the prologue."""
        flat_graph, prologue_indices = outcome.flat_graph, outcome.prologue_indices
        extended = self._extend_prologue(flat_graph, prologue_indices, list(outcome.reasons))
        if extended != prologue_indices and not has_weights(flat_graph, prologue_indices):
            for result in self._lift_after_prologue(flat_graph, outer, extended):
                yield from filter(is_network_in_hardware, [result])
                yield from self._lift_with_extended_prologue(outer, result)

    def _lift_at_cut_points(
        self, flat_graph: FlatGraph, outer: LayoutCandidate, required: set[int]
    ) -> Iterator[LiftOutcome]:
        """Yield the outcomes for prologues that make a static frame, or reduce the rank of the input."""
        for prologue_indices in islice(iterate_cut_points(flat_graph), MAX_CUT_POINTS):
            is_embedding = has_layers(flat_graph, prologue_indices)
            if not required <= prologue_indices or (
                is_embedding and not has_slice_loop(flat_graph, prologue_indices, outer.batch_size)
            ):
                continue
            may_be_timed = outer.needs_prologue and not is_embedding
            candidates = [
                candidate
                for candidate in self._list_boundary_candidates(flat_graph, outer, prologue_indices)
                if candidate.batch_size == outer.batch_size and (may_be_timed or not candidate.step_count)
            ]
            cross_sample_count = len(self._cross_sample_nodes)
            for outcome in self._lift_candidates(flat_graph, prologue_indices, candidates, "cut point"):
                if not is_embedding or (outcome.is_temporal and is_spiking(outcome)):
                    yield outcome
            if not outer.needs_prologue:  # errors are reported for the unpartitioned model
                del self._cross_sample_nodes[cross_sample_count:]

    def _lift_candidates(
        self,
        flat_graph: FlatGraph,
        prologue_indices: set[int],
        candidates: list[LayoutCandidate],
        phase: str = "",
    ) -> Iterator[LiftOutcome]:
        """Yield the outcome of each candidate that keeps samples independent and is new to this `phase`."""
        for candidate in candidates:
            key = (
                phase,
                id(flat_graph),
                frozenset(prologue_indices),
                *candidate.layouts.values(),
                candidate.step_count,
                candidate.batch_size,
            )
            if key in self._tried or not _has_likely_order(flat_graph, candidate, self.layouts):
                continue
            self._tried.add(key)
            try:
                yield lift_graph(
                    flat_graph, candidate, prologue_indices, self.annotations, self.requested_steps
                )
            except BatchAxisError as error:
                self._cross_sample_nodes.append(error.args[0])

    def _list_boundary_candidates(
        self, flat_graph: FlatGraph, outer: LayoutCandidate, prologue_indices: set[int]
    ) -> list[LayoutCandidate]:
        names = self.annotations.inputs or list_external_inputs(
            flat_graph, [node for node in flat_graph.nodes if node.source_index not in prologue_indices]
        )
        shapes = {name: shape for name in names if (shape := flat_graph.tensors[name].shape)}
        if not names or len(shapes) < len(names):
            return []
        candidates = list_candidates(shapes, self.layouts, self.requested_steps, has_host=False)
        candidates += [
            h._replace(step_count=0) for h in candidates if h.step_count == 1
        ]  # a frame that keeps an axis of size 1
        stated = [layout for name, layout in self.layouts.items() if name in flat_graph.inputs]
        candidates.sort(key=lambda h: next(iter(h.layouts.values())) not in stated)
        return [
            h
            for h in candidates
            if h.batch_size == outer.batch_size or not (outer.is_batch_dynamic or stated)
        ]

    def _accept_outcome(
        self, outer: LayoutCandidate, outcome: LiftOutcome
    ) -> tuple[LayoutCandidate, LiftOutcome]:
        assert outcome.graph
        if outer.is_step_count_unknown:
            raise self._build_step_count_error(outer)
        if self.requested_steps and self.requested_steps != outcome.graph.steps:
            problem = Problem(
                "--steps",
                f"is {self.requested_steps}, but the file fixes {outcome.graph.steps}; omit the option",
            )
            raise InputError(f"{self.name} has another number of steps", [problem])
        return outer, outcome

    def _select_unambiguous(
        self, unconfirmed: list[tuple[LayoutCandidate, LiftOutcome]]
    ) -> tuple[LayoutCandidate, LiftOutcome]:
        """Return the only entry of `unconfirmed`. Raise InputError if several layouts are possible."""
        unconfirmed = [
            entry for entry in unconfirmed if entry[0].is_batch_dynamic == unconfirmed[0][0].is_batch_dynamic
        ]
        if len(unconfirmed) > 1:
            layouts = dict.fromkeys(next(iter(outer.layouts.values())) for outer, _ in unconfirmed)
            hint = (
                f"no op works across steps, so it could be {' or '.join(layouts)}; select one with --layout"
            )
            raise InputError(
                f"{self.name} does not show which axis is time",
                [Problem(unconfirmed[0][1].flat_graph.inputs[0], hint)],
            )
        return unconfirmed[0]

    def _build_step_count_error(self, outer: LayoutCandidate) -> InputError:
        name = next(name for name, layout in outer.layouts.items() if "T" in layout)
        hint = f"has the axes {outer.layouts[name]} with a dynamic T; set it with --steps, or pass data"
        return UnknownStepCountError(f"{self.name} does not fix the number of steps", [Problem(name, hint)])

    def _build_layout_error(self, inputs: Mapping[str, Sequence[int | None]]) -> InputError:
        hint = (
            f"export with only T and B dynamic, or pass data; name the axes with --layout, {LAYOUT_EXAMPLES}"
        )
        hint += f"; the limits are {MAX_STEPS:,} steps and an exported batch of {MAX_BATCH_SIZE:,}"
        problems = [
            Problem(name, f"has the shape [{', '.join(str(n or '?') for n in dims)}]; {hint}")
            for name, dims in inputs.items()
        ]
        stated = f" as {', '.join(self.layouts.values())}" if self.layouts else ""
        return InputError(f"the inputs of {self.name} cannot be read{stated}", problems)

    def _select_error(self, failures: list[LiftOutcome], tried: list[LayoutCandidate]) -> InputError:
        """Return the error of the candidate that got furthest."""
        if failures:
            best = min(failures, key=lambda o: (not o.is_temporal, not o.diagnosis, not o.reasons))
            if best.diagnosis:
                return best.diagnosis
            late_nodes = [x for x in self._cross_sample_nodes if _follows_spiking_layers(best.flat_graph, x)]
            if late_nodes and best.candidate.batch_size == 1:  # that layout had no samples to combine
                return self._build_cross_sample_error(late_nodes[0])
            self.best_failure = best
            return self._build_unsupported_error(best.flat_graph, best.reasons)
        for flat_graph in self._flat_graphs.values():
            if isinstance(flat_graph, MalformedModelError) or self._cross_sample_nodes:
                continue
            if unsupported := [node for node in flat_graph.nodes if not is_supported_op(node.op)]:
                return self._build_unsupported_error(
                    flat_graph, {node: describe_unsupported_op(node.op) for node in unsupported}
                )
        if self._cross_sample_nodes:
            return self._build_cross_sample_error(self._cross_sample_nodes[0])
        errors = [error for error in self._flat_graphs.values() if isinstance(error, MalformedModelError)]
        if errors and tried[0].is_step_count_unknown:
            step_count_error = self._build_step_count_error(tried[0])
            return UnknownStepCountError(
                step_count_error.summary, [*step_count_error.problems, *errors[0].problems]
            )
        return errors[0] if errors else self._build_layout_error(tried[0].shapes)

    def _build_cross_sample_error(self, node: Node) -> InputError:
        stated = (
            f"read as {', '.join(self.layouts.values())}" if self.layouts else "however its axes are read"
        )
        hint = f"combines different samples, {stated}; name the axes with --layout, {LAYOUT_EXAMPLES}"
        hint += ", or export with a batch of 1"
        return NoBatchAxisError(f"{self.name} does not work sample by sample", [node.to_problem(hint)])

    def _build_unsupported_error(self, flat_graph: FlatGraph, reasons: Mapping[Node, str]) -> InputError:
        # An unrolled model has each error once per step.
        nodes = sorted(reasons, key=lambda node: node.source_index)
        distinct = {(node.module or node.label, reasons[node]): node for node in reversed(nodes)}
        problems = [
            node.to_problem(reasons[node])
            for node in sorted(distinct.values(), key=lambda node: node.source_index)
        ]
        if not problems:
            hint = "must be computed by the network, from every step in order; remove it from the export"
            return InputError(
                f"an output of {self.name} cannot be built", [Problem(", ".join(flat_graph.outputs), hint)]
            )
        count = f"{len(problems)} op{'s' * (len(problems) > 1)}"
        return InputError(f"{count} in {self.name} cannot be built in hardware", problems)


def _follows_spiking_layers(flat_graph: FlatGraph, node: Node) -> bool:
    """Return whether two spiking layers precede `node`. A wrong layout combines samples in the first."""
    preceding = flat_graph.find_upstream(node.inputs)
    for ops in ({LIF, *COMPARISONS}, WEIGHTED) * 2:
        downstream = flat_graph.find_downstream(x for x in preceding if x.op in ops)
        preceding = [x for x in preceding if x in downstream]
    return bool(preceding)


def _has_likely_order(flat_graph: FlatGraph, candidate: LayoutCandidate, stated: Mapping[str, str]) -> bool:
    """Return whether `candidate` has the T*B or B*T order of the Reshape that splits that axis.

    With one sample, the two orders give the same array, so lifting cannot distinguish them.
    """
    folded = [
        layout[:3] for name, layout in candidate.layouts.items() if "*" in layout[:3] and name not in stated
    ]
    if candidate.batch_size > 1 or not folded:
        return True
    orders = {(candidate.step_count, 1): "T*B", (1, candidate.step_count): "B*T"}
    shapes = (
        flat_graph.tensors[node.outputs[0]].shape or () for node in flat_graph.nodes if node.op == "Reshape"
    )
    return folded[0] == next((orders[shape[:2]] for shape in shapes if shape[:2] in orders), "B*T")  # type: ignore[index]
