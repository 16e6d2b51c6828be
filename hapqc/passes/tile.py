"""SIMD tiling: gives every Conv an engine and its sizes, under a rate or an area target."""

from dataclasses import dataclass

from hapqc import ir
from hapqc.options import Target
from hapqc.passes.manager.base import Context, Pass
from hapqc.support.errors import CheckError, HapqcError, Problem
from hapqc.targets.devices import Device, find_device


@dataclass(frozen=True)
class Tile(Pass):
    """Choose each layer's engine, lanes and memories for the rate or area target."""

    name = "tile"

    def apply(self, graph: ir.Graph, context: Context) -> ir.Graph:
        from hapqc.backends.tiling.validation import validate_target
        from hapqc.passes import architecture

        target = context.target
        validate_target(graph, target)
        arguments = (graph, context, device := find_device(target.device), compute_target_cycles(target))
        if target.architecture == "shared" or target.hardware:
            return architecture.tile_shared(*arguments)
        if architecture.find_pipeline_options(target):
            return _tile_pipeline(*arguments)
        if architecture.exceeds_on_chip_memory(graph, device):
            context.notes.append(
                f"the weights exceed the memory of {device.name}, so a pipeline does not fit"
            )
            return architecture.tile_shared(*arguments)
        try:
            return _tile_pipeline(*arguments)
        except _FitError as pipeline_error:
            context.notes.append(f"a pipeline does not fit {device.name} and its budget")
            try:
                return architecture.tile_shared(*arguments)
            except HapqcError as error:
                causes = [error.summary, *(f"{place}: {message}" for place, message in error.problems[:3])]
                problems = [*pipeline_error.problems, Problem("--architecture shared", "; ".join(causes))]
                raise CheckError(pipeline_error.summary, problems) from None


class _FitError(CheckError):
    """The pipeline exceeds the device or a budget."""


def _tile_pipeline(graph: ir.Graph, context: Context, device: Device, target_cycles: int | None) -> ir.Graph:
    from hapqc.backends.tiling.search import DesignSearch
    from hapqc.backends.tiling.validation import validate_fit, validate_rate

    target = context.target
    search = DesignSearch(graph, target, device, target_cycles)
    if target_cycles is not None:
        design = search.find_design_for_rate(target_cycles)
        validate_rate(design, search, target_cycles)
    elif target.max_lut is not None or target.max_bram is not None:
        design = search.find_design_for_budget()
    else:
        design = search.find_balanced_design()
    try:
        validate_fit(design, search.limits, target_cycles is not None, list(target.layers))
    except CheckError as error:
        raise _FitError(error.summary, error.problems) from None
    instances = design.netlist.instances
    if any(instance.parameters.get("IS_PIPELINED") == 0 for instance in instances):
        context.notes.append(
            "at this rate some neuron units have no pipeline registers, which lowers the clock"
        )
    if target.weights == "auto" and any(instance.module == "hapqc_weight_loader" for instance in instances):
        context.notes.append(
            "block RAM is too small, so some weights are loaded: send weights.bin to w_axis first"
        )
    return design.graph


def compute_target_cycles(target: Target) -> int | None:
    """Return the cycles per sample that `target.fps` or `target.target_cycles` requests, if either is set."""
    if target.fps is None:
        return target.target_cycles
    return max(int((target.clock or find_device(target.device).clock) * 1e6 / target.fps), 1)
