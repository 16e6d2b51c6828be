"""What a stage around the core contributes to a build, and the memories that it allocates."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hapqc.backends.memory.images import format_hex_rows
from hapqc.backends.netlist.builder import to_bit_rows
from hapqc.ir import Array
from hapqc.targets.memory import estimate_memory_styles
from hapqc.targets.resources import UNIT_COSTS, ResourceUsage

Parameters = dict[str, int | str]  # values as Verilog text


@dataclass
class Stage:
    name: str  # its key in report.json, and the suffix of its module
    family_name: str
    cycles: int  # per sample
    worst_cycles: int
    latency_cycles: int = 0
    usage: ResourceUsage = field(default_factory=ResourceUsage)
    report_entries: dict[str, Any] = field(default_factory=dict)
    template_values: dict[str, Any] = field(default_factory=dict)
    library_modules: set[str] = field(default_factory=set)
    texts_by_file: dict[str, bytes] = field(default_factory=dict)  # ROM contents

    def add_logic(self, lut_count: float, register_count: float, carry_count: float = 0) -> None:
        """Add logic, counted for 6-input LUTs. `carry_count` bits need LUTs only on an ECP5."""
        if self.family_name == "ecp5":
            lut_count, carry_count = 1.2 * lut_count + carry_count, 0
        self.usage += ResourceUsage(lut_count, register_count, lut_sites=lut_count + carry_count)

    def add_memory(self, width: int, depth: int, is_writable: bool = True, copy_count: int = 1) -> str:
        """Add `copy_count` memories in the style of the lowest cost, and return that style as Verilog."""
        usages = estimate_memory_styles(width, depth, is_writable, self.family_name)
        style = min(usages, key=lambda name: usages[name].compute_cost(UNIT_COSTS))
        self.add_usage(usages[style], copy_count)
        return f'"{style}"'

    def add_usage(self, memory_usage: ResourceUsage, copy_count: int = 1) -> None:
        self.usage = sum([memory_usage._replace(lut_sites=memory_usage.lut)] * copy_count, self.usage)

    def add_rom(self, name: str, *columns: tuple[Array, int], has_style: bool = True) -> Parameters:
        """Add a ROM of `columns`, each values and a width, lowest bits first. Return its parameters."""
        bits = np.hstack([to_bit_rows(values.reshape(-1, 1), width) for values, width in columns])
        file_name = f"{self.name}_{name.lower()}.mem"
        self.texts_by_file[file_name] = format_hex_rows(bits)
        if not has_style:
            self.add_usage(estimate_memory_styles(*bits.shape[::-1], False, self.family_name)["block"])
            return {f"{name}_FILE": f'"{file_name}"'}
        # Synthesis removes the constant columns.
        varying_count = max(int(bits.any(axis=0).sum()), 1)
        style = self.add_memory(varying_count, len(bits), is_writable=False)
        return {f"{name}_FILE": f'"{file_name}"', f"{name}_STYLE": style}
