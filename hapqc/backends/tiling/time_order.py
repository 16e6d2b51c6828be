"""The time orders that a graph allows, for the whole design or by region."""

from typing import NamedTuple

from hapqc import ir
from hapqc.ir.loops import find_components
from hapqc.support.errors import Problem

_MAX_REORDERED_BITS = 4  # a region begins before a wider value, since a buffer would hold two samples of it


class TimeOrder(NamedTuple):
    """The fields of `ir.Schedule` with the same names."""

    time_innermost: bool
    outermost_ops: tuple[str, ...] = ()


def is_time_innermost_allowed(graph: ir.Graph) -> bool:
    """Return whether `graph` keeps no state between samples, and has feedback only on single pixels."""
    return not graph.stateful and not _find_sequential_ops(graph)


def list_time_orders(graph: ir.Graph, option: str) -> list[TimeOrder]:
    """Return the orders to compare for the value `option` of `--time-order`, the preferred one first."""
    if option == "outer" or graph.stateful:
        return [TimeOrder(False)]
    if not (sequential_names := _find_sequential_ops(graph)):
        has_feature_maps = any(x.timed and x.pixels > 1 for x in graph.types.values())
        return [TimeOrder(True)] + [TimeOrder(False)] * (option == "auto" and has_feature_maps)
    regions = dict.fromkeys(
        _grow_region(graph, sequential_names, includes_users) for includes_users in (True, False)
    )
    return [
        TimeOrder(False),
        *(TimeOrder(True, names) for names in regions if _saves_membranes(graph, names)),
    ]


def find_time_order_problems(graph: ir.Graph, schedule: ir.Schedule) -> list[Problem]:
    """Return a problem for each op whose time order in `schedule`, as read from IR text, cannot be built."""
    hint = "run the pass tile"
    problems = [
        Problem(name, f"is in outermost_ops, but is an input or no op; {hint}")
        for name in schedule.outermost_ops
        if name not in graph.by_name or isinstance(graph.by_name[name], ir.Input)
    ]
    if schedule.time_innermost:
        problems += [
            Problem(name, f"has feedback or a delay on a feature map, so needs time outermost; {hint}")
            for name in _find_sequential_ops(graph)
            if schedule.is_time_innermost(name)
        ]
    return problems


def _find_sequential_ops(graph: ir.Graph) -> list[str]:
    """Return the ops that take one step at a time: loops, and each Delay with its source.

    Those on a single pixel are omitted, since there the two orders are the same.
    """
    names: list[str] = []
    for component in find_components(graph):
        first = component.ops[0]
        if (component.is_loop or isinstance(first, ir.Delay)) and not all(
            _reads_single_pixel(graph, op) for op in component.ops
        ):
            names += [op.name for op in component.ops] if component.is_loop else [first.name, *first.inputs]
    return list(dict.fromkeys(names))


def _reads_single_pixel(graph: ir.Graph, op: ir.Op) -> bool:
    has_window = isinstance(op, ir.Pool) or (isinstance(op, ir.Conv) and op.window != ir.Window((1, 1)))
    return graph.types[op.name].pixels == 1 and not has_window


def _grow_region(graph: ir.Graph, names: list[str], includes_users: bool) -> tuple[str, ...]:
    """Return `names` with the ops that compute their wide inputs and, if `includes_users`, all later ops."""
    loops = {op.name: component.ops for component in find_components(graph) for op in component.ops}
    region, pending = set[str](), list(names)
    while pending:
        if (op := graph.by_name[pending.pop()]).name in region:
            continue
        region.add(op.name)
        pending += [other.name for other in (*loops[op.name], *graph.users[op.name] * includes_users)]
        pending += [name for name in op.inputs if not isinstance(op, ir.Conv) and _is_wide(graph, name)]
    return tuple(op.name for op in graph.ops if op.name in region)


def _is_wide(graph: ir.Graph, name: str) -> bool:
    tensor_type = graph.types[name]
    return tensor_type.timed and tensor_type.pixels > 1 and tensor_type.range.bits > _MAX_REORDERED_BITS


def _saves_membranes(graph: ir.Graph, region: tuple[str, ...]) -> bool:
    """Return whether `region` has no input port, and leaves neurons on a feature map with time innermost."""
    return all(port.value not in region for port in graph.inputs) and any(
        isinstance(op, ir.FixedNeuron) and graph.types[op.name].pixels > 1 and op.name not in region
        for op in graph.ops
    )
