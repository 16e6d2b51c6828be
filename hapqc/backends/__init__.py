"""Converts a tiled graph to Verilog, and estimates its resources and throughput."""

from hapqc.backends.design import Design, build_design
from hapqc.backends.shared.design import SharedDesign, build_shared_design
from hapqc.ir import Graph
from hapqc.targets.devices import Device

__all__ = ["Design", "SharedDesign", "build_any_design", "build_design"]


def build_any_design(graph: Graph, device: Device) -> Design | SharedDesign:
    """Return the pipeline or the shared engines that the schedule of `graph` describes."""
    is_shared = graph.schedule is not None and graph.schedule.shared is not None
    return build_shared_design(graph, device) if is_shared else build_design(graph, device)
