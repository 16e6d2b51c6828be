"""Converts the cells of a Yosys netlist to device resources."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from hapqc.support.errors import Problem, ToolError

Cell = Mapping[str, Any]  # as in Yosys's JSON netlist

_LOGIC = ("INV", "LUT1", "LUT2", "LUT3", "LUT4", "LUT5", "LUT6", "LUT6_2")
_LUT_RAM = {
    1: ("SRL16E", "SRLC16E", "SRLC32E", "RAM32X1S", "RAM64X1S"),
    2: ("RAM32X1D", "RAM64X1D", "RAM128X1S"),
    4: ("RAM32M", "RAM64M", "RAM128X1D", "RAM256X1S"),
    8: ("RAM32M16", "RAM64M8", "RAM32X16DR8", "RAM64X8SW", "RAM256X1D", "RAM512X1S"),
}
_LUT_RAM_CELLS = ("TRELLIS_DPR16X4", *(name for names in _LUT_RAM.values() for name in names))
_FLIP_FLOPS = ("FDRE", "FDSE", "FDCE", "FDPE", "FDRE_1", "FDSE_1", "FDCE_1", "FDPE_1", "LDCE", "LDPE")
_RESOURCES_BY_TYPE: dict[str, tuple[str, float]] = {
    **dict.fromkeys(_LOGIC, ("lut", 1)),
    **{name: ("lut", sites) for sites, names in _LUT_RAM.items() for name in names},
    "CCU2C": ("lut", 2),
    "TRELLIS_DPR16X4": ("lut", 6),  # four LUTs store, and the write port takes two more
    **dict.fromkeys((*_FLIP_FLOPS, "TRELLIS_FF"), ("ff", 1)),
    **dict.fromkeys(("RAMB36E1", "RAMB36E2"), ("bram36", 1)),
    **dict.fromkeys(("RAMB18E1", "RAMB18E2", "DP16KD", "PDPW16KD"), ("bram36", 0.5)),
    "URAM288": ("uram", 1),
    **dict.fromkeys(("DSP48E1", "DSP48E2", "MULT18X18D"), ("dsp", 1)),
}
_ZERO_AREA_TYPES = {"CARRY4", "CARRY8", "MUXF7", "MUXF8", "MUXF9", "PFUMX", "L6MUX21", "$scopeinfo"}
_ZERO_AREA_TYPES |= {
    "EHXPLLL",
    "TRELLIS_IO",
    "IDDRX1F",
    "ODDRX1F",
    "DELAYG",
}  # clocks and pins of an ECP5 system


def count_resources(cells: Collection[Cell]) -> dict[str, Any]:
    """Return the resource fields of a SynthResult for `cells`. Raises ToolError for an unknown cell type."""
    counts_by_type = Counter(cell["type"] for cell in cells)
    if unknown := sorted(counts_by_type.keys() - _RESOURCES_BY_TYPE.keys() - _ZERO_AREA_TYPES):
        problems = [
            Problem(cell_type, f"{counts_by_type[cell_type]} cells of unknown size") for cell_type in unknown
        ]
        raise ToolError("the netlist holds cells that cannot be counted", problems)
    usage: dict[str, Any] = {"lut": 0, "ff": 0, "bram36": 0.0, "uram": 0, "dsp": 0}
    for cell_type in counts_by_type.keys() - _ZERO_AREA_TYPES:
        resource, size = _RESOURCES_BY_TYPE[cell_type]
        usage[resource] += size * counts_by_type[cell_type]
    usage["lut_ram"] = sum(_RESOURCES_BY_TYPE[name][1] * counts_by_type[name] for name in _LUT_RAM_CELLS)
    del counts_by_type["$scopeinfo"]
    return usage | {
        "lut_sites": usage["lut"] + _count_route_through_luts(cells),
        "cells": dict(sorted(counts_by_type.items())),
    }


def _count_route_through_luts(cells: Collection[Cell]) -> int:
    """Count the Xilinx carry bits in `cells` that occupy their LUT site although it holds no logic."""
    luts = [cell["connections"] for cell in cells if cell["type"] in _LOGIC]
    # Of the two outputs of a LUT6_2, only O6 drives the select input of a carry bit.
    fed_by_logic = {bit for pins in luts for bit in pins.get("O", pins.get("O6", ()))}
    count = 0
    for cell in cells:
        if cell["type"] not in ("CARRY4", "CARRY8"):
            continue
        for select, data in zip(cell["connections"]["S"], cell["connections"]["DI"], strict=True):
            if select in fed_by_logic:
                fed_by_logic.remove(select)  # a LUT is adjacent to only one carry bit
            elif isinstance(select, int) or isinstance(data, int):  # constants are strings, and pad the chain
                count += 1
    return count
