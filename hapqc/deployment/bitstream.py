"""Turns the sources of an ECP5 system into a bitstream, with Yosys, nextpnr and ecppack."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hapqc.deployment.litex_system.generator import SYSTEM_MODULE
from hapqc.support.errors import CheckError, ToolError
from hapqc.support.tools import find_tool, run_tool
from hapqc.synth.nextpnr import build_part_arguments, find_critical_path, run_nextpnr
from hapqc.synth.yosys import run_yosys
from hapqc.targets.devices import Device
from hapqc.targets.families import get_family

_ETHERNET_CLOCK = "eth_clocks"  # a pin. Every other clock is from the PLL, under a name that LiteX derives

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RoutedSystem:
    bitstream: bytes | None  # None unless every clock is met
    fmax_mhz: float  # of the system clock
    seed: int
    resources: Mapping[str, float]
    missed_clocks: list[str] = field(default_factory=list)


def build_bitstream(files: Mapping[str, bytes], device: Device, seed_count: int) -> RoutedSystem:
    """Route `files` on `device` with up to `seed_count` seeds, until one meets every clock."""
    program = get_family(device.family).place_and_route_program
    find_tool(program), find_tool("ecppack")
    with TemporaryDirectory(prefix="hapqc-bitstream-") as temporary_name:
        directory = Path(temporary_name)
        for name, content in files.items():
            (directory / name).write_bytes(content)
        _log.info("synthesising the system for %s", device.part)
        sources = [Path(name) for name in files if name.endswith(".v")]
        mapped = run_yosys(
            sources, SYSTEM_MODULE, device.family, directory, netlist=directory / "netlist.json"
        )
        if overruns := mapped.list_overruns(device):
            raise CheckError(
                f"the system does not fit {device.name}: {', '.join(overruns)}; "
                "compile with --max-lut or --max-bram"
            )
        arguments = [
            *build_part_arguments(device),
            "--lpf",
            f"{SYSTEM_MODULE}.lpf",
            "--textcfg",
            "system.config",
        ]
        failures = []
        for seed in range(1, seed_count + 1):
            _log.info("placing and routing with seed %d", seed)
            report = run_nextpnr(program, directory, arguments, seed)
            fmax_mhz, missed_clocks = read_timing(report)
            resources = mapped.resources | {"lut_sites": report["utilization"]["TRELLIS_COMB"]["used"]}
            if not missed_clocks:
                run_tool("ecppack", ["--compress", "system.config", "--bit", "system.bit"], directory)
                return RoutedSystem((directory / "system.bit").read_bytes(), fmax_mhz, seed, resources)
            failures.append(RoutedSystem(None, fmax_mhz, seed, resources, missed_clocks))
    return max(failures, key=lambda failure: failure.fmax_mhz)


def read_timing(report: dict[str, Any]) -> tuple[float, list[str]]:
    """Return the system clock's Fmax in nextpnr's `report`, and a message for each clock that is missed."""
    clocks = report["fmax"]
    system_clocks = [timing for name, timing in clocks.items() if _ETHERNET_CLOCK not in name]
    if not system_clocks:
        raise ToolError(f"nextpnr gives no Fmax for the system clock, only for {sorted(clocks)}")
    return round(min(timing["achieved"] for timing in system_clocks), 2), [
        f"{name.removeprefix('$glbnet$').partition('$')[0]} reaches {timing['achieved']:.2f} of "
        f"{timing['constraint']:.2f} MHz, on the path {find_critical_path(report, name)}"
        for name, timing in clocks.items()
        if timing["achieved"] < timing["constraint"]
    ]
