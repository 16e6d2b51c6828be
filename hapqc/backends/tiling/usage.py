"""The resource usage of instances whose memories are not allocated yet."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from hapqc.backends.estimation.area import estimate_instance_usage
from hapqc.backends.memory.allocation import estimate_allowed_styles
from hapqc.backends.netlist.instances import Instance, Memory
from hapqc.ir import Array
from hapqc.ir.schedule import Weights
from hapqc.targets.devices import Device
from hapqc.targets.resources import ResourceUsage

MAX_STYLE_COUNT = 4


@dataclass(frozen=True)
class UnallocatedUsage:
    logic: ResourceUsage
    memories: Array  # [memory, style, resource]

    def __add__(self, other: UnallocatedUsage) -> UnallocatedUsage:
        return UnallocatedUsage(self.logic + other.logic, np.concatenate([self.memories, other.memories]))

    def compute_cost(self, unit_costs: ResourceUsage) -> float:
        """Return the cost at `unit_costs`, with LUT sites as LUTs and each memory in its cheapest style."""
        logic_cost = self.logic.compute_cost(unit_costs) + unit_costs.lut * (
            self.logic.lut_sites - self.logic.lut
        )
        return logic_cost + float((self.memories @ unit_costs).min(axis=1).sum())

    def compute_demand(self, unit_costs: ResourceUsage) -> ResourceUsage:
        """Return each resource's amount with LUT sites as LUTs and each memory in its cheapest style."""
        styles = (self.memories @ unit_costs).argmin(axis=1)
        logic = self.logic._replace(lut=self.logic.lut_sites)
        return logic + ResourceUsage(*self.memories[np.arange(len(styles)), styles].sum(axis=0).tolist())


def tabulate_styles(memories: Iterable[Memory], weights: Weights, device: Device) -> Array:
    """Return the usage of `memories` as [memory, style, resource]. Spare rows repeat a style."""
    usages = (list(estimate_allowed_styles(memory, weights, device).values()) for memory in memories)
    rows = [(styles * MAX_STYLE_COUNT)[:MAX_STYLE_COUNT] for styles in usages]
    return np.array(rows).reshape(-1, MAX_STYLE_COUNT, len(ResourceUsage._fields))


def estimate_unallocated_usage(
    instances: list[Instance], weights: Weights, device: Device
) -> UnallocatedUsage:
    logic = sum((estimate_instance_usage(instance, device.family) for instance in instances), ResourceUsage())
    memories = (instance.memory for instance in instances if instance.memory)
    # The logic engine counts its tables.
    allocated = (memory for memory in memories if memory.styles != ("logic",))
    return UnallocatedUsage(logic, tabulate_styles(allocated, weights, device))
