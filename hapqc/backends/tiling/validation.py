"""Validation of the tiler's options, and of its result against the rate and the area limits."""

from difflib import get_close_matches

from hapqc import ir
from hapqc.backends import Design
from hapqc.backends.engines.registry import list_engine_names
from hapqc.backends.engines.workload import is_depthwise
from hapqc.backends.tiling.pins import format_pins
from hapqc.backends.tiling.search import DesignSearch
from hapqc.backends.tiling.time_order import is_time_innermost_allowed
from hapqc.options import Target
from hapqc.support.errors import CheckError, InputError, Problem
from hapqc.support.option_fields import find_range_errors, format_option_name
from hapqc.targets.resources import ResourceUsage

_LABELS_BY_RESOURCE = {
    "lut": "LUTs",
    "lut_sites": "LUT sites",
    "lut_ram": "LUTs as RAM",
    "ff": "flip-flops",
    "bram36": "RAMB36",
    "uram": "UltraRAMs",
}


def validate_target(graph: ir.Graph, target: Target) -> None:
    """Raise InputError with every option of `target` that is invalid for `graph`."""
    problems = (
        [] if graph.is_integer else [Problem(graph.name, "is in floating point; lower it before tiling")]
    )
    problems += _find_pin_problems(graph, target)
    problems += [
        Problem(format_option_name(name), error) for name, error in find_range_errors(target).items()
    ]
    if target.target_cycles and target.fps:
        message = f"{target.fps:g} and --target-cycles {target.target_cycles} both set the rate; give one"
        problems.append(Problem("--fps", message))
    if target.time_order == "inner" and not is_time_innermost_allowed(graph):
        message = (
            'is "inner", but feedback on a feature map and persistent state need time outermost; use "auto"'
        )
        problems.append(Problem("--time-order", message))
    if problems:
        raise InputError("the design cannot be tiled", problems)


def _find_pin_problems(graph: ir.Graph, target: Target) -> list[Problem]:
    layer_names = [op.name for op in graph.ops if isinstance(op, ir.Conv) and not is_depthwise(op)]
    engine_names = list_engine_names()
    problems = []
    for name, pins in target.layers.items():
        if isinstance(op := graph.by_name.get(name), ir.Conv) and is_depthwise(op):
            problems.append(Problem(name, "is a depthwise convolution, which has no engine; remove its pins"))
        elif name not in layer_names:
            nearest = ", ".join(get_close_matches(name, layer_names, cutoff=0) or ["none"])
            problems.append(Problem(name, f"is not a layer with an engine; the nearest are {nearest}"))
        if pins.engine not in (None, *engine_names):
            problems.append(
                Problem(name, f'has the engine "{pins.engine}"; use one of {", ".join(engine_names)}')
            )
        problems += [Problem(name, f"{key} {error}") for key, error in find_range_errors(pins).items()]
    return problems


def validate_rate(design: Design, search: DesignSearch, target_cycles: int) -> None:
    """Raise CheckError if `design` exceeds `target_cycles`, naming the slowest layer and any pins of it."""
    if round(design.cycles) <= target_cycles:
        return
    # The search slows the other layers to the same interval, so `design.bottleneck` can be any of them.
    name = search.find_slowest_layer() or design.bottleneck
    message = f"takes at least {design.cycles:,.0f} cycles per sample"
    if name in search.target.layers:
        message += (
            f" with the pinned {format_pins(search.target.layers[name])}; request that, or change the pins"
        )
    else:
        message += "; request that, or shrink the layer"
    raise CheckError(
        f"the target of {target_cycles:,} cycles per sample cannot be reached", [Problem(name, message)]
    )


def validate_fit(
    design: Design, limits: ResourceUsage, has_rate_target: bool, pinned_layer_names: list[str]
) -> None:
    """Raise CheckError if `design` exceeds `limits`, naming each resource, its largest users and fixes."""
    problems = []
    for resource, label in _LABELS_BY_RESOURCE.items():
        used, limit = getattr(design.area, resource), getattr(limits, resource)
        if used > limit:
            areas = sorted(design.layer_areas.items(), key=lambda entry: -getattr(entry[1], resource))
            largest = ", ".join(f"{name} ({getattr(area, resource):,.0f})" for name, area in areas[:3])
            message = f"{used:,.0f} needed, {used - limit:,.0f} over {limit:,.0f}; largest: {largest}"
            problems.append(Problem(label, message))
    if not problems:
        return
    if design.area.bram36 > limits.bram36 / 2:
        memories = [instance.memory for instance in design.netlist.instances if instance.memory]
        megabits = sum(memory.width * memory.depth for memory in memories) / 1e6
        problems.append(Problem("memory", f"{megabits:.1f} Mbit in total; what exceeds block RAM is in LUTs"))
    hints = [f"removing the pinned tiling of {', '.join(pinned_layer_names)}"] if pinned_layer_names else []
    if has_rate_target:
        hints.append("a lower rate")
    if design.device.uram and design.schedule.weights == "rom":
        hints.append("--weights auto, for UltraRAM")
    if design.schedule.weights == "loaded":
        hints.append("--weights auto, for ROMs")
    hints += ["fewer --weight-bits", "block pruning", "a larger budget or --device"]
    problems.append(Problem("what would help", "; ".join(hints)))
    raise CheckError(f"by estimate, the design does not fit {design.device.name} and its budget", problems)
