"""Type inference, which doubles as the verifier: it reports every invalid op at once."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from hapqc.ir.ops.base import InvalidOpError, Op, require_condition
from hapqc.ir.ops.layout import Input
from hapqc.ir.ops.temporal import Delay, DelayLine, TimeAffine
from hapqc.ir.types import ZERO, TensorType
from hapqc.support.errors import InputError, Problem

if TYPE_CHECKING:
    from hapqc.ir.graph import Graph

MAX_BITS = 62  # the interpreter computes in 64-bit integers
MAX_ELEMENTS = 1 << 27  # of one value at one step
MAX_STEPS = 100_000
MAX_CHANNELS = 1 << 24


class InvalidGraphError(InputError):
    """A graph fails verification. `problems` lists every invalid op."""

    pass


def verify_graph(graph: Graph) -> Graph:
    """Return `graph`, or raise InvalidGraphError."""
    _ = graph.types
    return graph


def infer_types(graph: Graph) -> dict[str, TensorType]:
    types: dict[str, TensorType] = {}
    defined_names: set[str] = set()
    problems = []
    if not 0 < graph.steps <= MAX_STEPS:
        hint = f"there must be at least one, and the limit is {MAX_STEPS:,}; --keep-state runs longer streams"
        problems.append(Problem("steps", f"is {graph.steps:,}; {hint}"))
    for op in graph.ops:
        try:
            require_condition(op.name not in defined_names, "two ops have this name")
            require_condition(
                len(op.inputs) == op.arity or (op.arity is None and op.inputs),
                f"takes {'1 or more' if op.arity is None else op.arity} inputs, got {len(op.inputs)}",
            )
            names = () if isinstance(op, Delay) else op.inputs
            for name in names:
                require_condition(
                    name in defined_names, f'reads "{name}" before it is defined; a cycle needs a Delay'
                )
            # An op downstream of an invalid one is skipped, so that one error gives one message.
            if all(name in types for name in names):
                types[op.name] = _infer_op_type(op, [types[name] for name in names], graph.steps)
        except InvalidOpError as error:
            problems.append(Problem(op.name, str(error)))
        defined_names.add(op.name)
    problems += [*_find_delay_problems(graph, types), *_find_port_problems(graph)]
    problems = problems or list(_find_loop_problems(graph))
    if problems:
        raise InvalidGraphError(f'the graph "{graph.name}" is not valid', problems)
    return types


def _infer_op_type(op: Op, inputs: list[TensorType], steps: int) -> TensorType:
    domains = {"integer" if x.is_integer else "float" for x in inputs}
    require_condition(
        len(domains | {op.domain} - {"any"}) <= 1, f"{type(op).__name__} cannot take {sorted(domains)} values"
    )
    result = op.infer_type(inputs, steps)
    require_condition(min(result.shape) > 0, f"its result has the empty shape {result.shape}")
    is_small = result.channels * result.pixels <= MAX_ELEMENTS
    require_condition(is_small, f"has the shape {result.shape}; the limit is {MAX_ELEMENTS:,} elements")
    require_condition(
        result.channels <= MAX_CHANNELS, f"has {result.channels:,} channels; the limit is {MAX_CHANNELS:,}"
    )
    if result.is_integer:
        require_condition(result.range.lo <= result.range.hi, f"the interval {result.range} is empty")
        require_condition(
            result.range.signed_bits <= MAX_BITS, f"needs over {MAX_BITS} bits; use narrower formats"
        )
    if result.scale is not None:
        require_condition(
            result.scale.shape in ((), (1,), (result.channels,)),
            f"scale needs 1 or {result.channels} entries, got the shape {result.scale.shape}",
        )
    return result


def _find_delay_problems(graph: Graph, types: dict[str, TensorType]) -> Iterator[Problem]:
    for op in graph.ops:
        if not isinstance(op, Delay) or op.name not in types:
            continue
        if op.inputs[0] not in graph.by_name:
            yield Problem(op.name, f'reads "{op.inputs[0]}", which is not defined')
        elif (source := types.get(op.inputs[0])) and not _is_assignable(types[op.name], source):
            yield Problem(op.name, f"is declared as {types[op.name]} but is given {source}, or another scale")


def _find_loop_problems(graph: Graph) -> Iterator[Problem]:
    """Yield the ops that need all steps of their input, and are in a loop, which runs one step at a time."""
    for op in graph.ops:
        if isinstance(op, DelayLine | TimeAffine):
            upstream, pending = set(), list(op.inputs)
            while pending:
                if (name := pending.pop()) not in upstream:
                    upstream.add(name)
                    pending += graph.by_name[name].inputs
            if op.name in upstream:
                hint = "apply delays and per-step parameters to the loop's input or output instead"
                yield Problem(op.name, f"a {type(op).__name__} cannot be inside a feedback loop; {hint}")


def _is_assignable(declared: TensorType, source: TensorType) -> bool:
    """Return whether a Delay of the type `declared` can hold every value of the type `source`."""
    if (source.shape, source.timed, source.is_integer) != (declared.shape, True, declared.is_integer):
        return False
    same_scale = np.allclose(source.scales, declared.scales, rtol=1e-6, atol=0)
    return not source.is_integer or (declared.range.is_superset(source.range | ZERO) and same_scale)


def _find_port_problems(graph: Graph) -> Iterator[Problem]:
    if sorted(port.value for port in graph.inputs) != sorted(
        op.name for op in graph.ops if isinstance(op, Input)
    ):
        yield Problem("inputs", "every Input op needs exactly one port")
    if not graph.inputs or not graph.outputs:
        yield Problem("ports", "a graph needs an input and an output")
    for ports in (graph.inputs, graph.outputs):
        if len({port.name for port in ports}) < len(ports):
            yield Problem("ports", "two ports have the same name")
    for port in graph.outputs:
        if port.value not in graph.by_name:
            yield Problem(port.name, f'the output reads "{port.value}", which is not defined')
