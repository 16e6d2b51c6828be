"""Selects the synthesis flow of a build directory, and checks the result against the device and the clock."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import get_args

from hapqc.gates import Check, Gates
from hapqc.support.errors import InputError, Problem
from hapqc.support.files import StrPath
from hapqc.support.input_guard import guard_inputs
from hapqc.support.tools import MIN_VERSIONS, is_too_old
from hapqc.synth.layers import synthesise_layers
from hapqc.synth.nextpnr import run_place_and_route
from hapqc.synth.project import BUDGET_OPTIONS, Project, read_project
from hapqc.synth.result import SynthResult, Tool
from hapqc.synth.vivado import run_vivado
from hapqc.synth.vivado_reports import read_vivado_reports
from hapqc.synth.yosys import run_yosys
from hapqc.targets.devices import Device, find_device
from hapqc.targets.families import get_family

_MAX_FLAT_LUTS = 50_000


@guard_inputs()
def synthesise(
    folder: StrPath,
    tool: Tool = "yosys",
    *,
    by_layer: bool | None = None,
    seeds: int = 1,
    clock: float | None = None,
    device: str | None = None,
    jobs: int | None = None,
    gates: Gates | None = None,
) -> SynthResult:
    """Synthesise the build directory `folder` with `tool`.

    `passed` is false if the result misses its device, budget, timing or one of `gates`. `clock` (MHz) and
    `device` override those of the build. `by_layer` runs Yosys on each layer, `seeds` is nextpnr's placement
    count, and `jobs` limits parallel runs.
    """
    project = read_project(Path(folder))
    project = replace(
        project,
        device=project.device if device is None else find_device(device),
        clock_mhz=project.clock_mhz if clock is None else clock,
    )
    _validate_options(project, tool, by_layer, seeds, jobs)
    if by_layer is None:
        by_layer = sum(project.estimated_luts.values()) > _MAX_FLAT_LUTS
    jobs = jobs or os.process_cpu_count() or 1
    logging.getLogger(__name__).info("synthesising %s for %s", project.top, project.device.name)
    if tool == "vivado":
        result = run_vivado(project, has_clock_option=clock is not None, has_device_option=device is not None)
    elif tool == "nextpnr":
        result = run_place_and_route(project, seeds, jobs)
    elif by_layer:
        result = synthesise_layers(project, jobs)
    else:
        result = run_yosys(list(map(Path, project.sources)), project.top, project.device.family, project.rtl)
    if result.tool == "yosys" and is_too_old("yosys", result.version):
        note = f"the estimates follow Yosys {MIN_VERSIONS['yosys']}; an older one may need more LUTs"
        result = replace(result, notes=[note])
    return _add_checks(result, gates, _check_fit(result, project.device), *_check_budget(result, project))


def read_reports(folder: StrPath, *, gates: Gates | None = None) -> SynthResult:
    """Read the Vivado reports in the directory `folder`. `passed` is false if they miss timing or `gates`."""
    return _add_checks(read_vivado_reports(Path(folder)), gates)


def _validate_options(
    project: Project, tool: Tool, by_layer: bool | None, seeds: int, jobs: int | None
) -> None:
    name, routing_tool = project.device.name, get_family(project.device.family).place_and_route_tool
    rules = [
        (tool not in get_args(Tool), "--tool", f"must be one of {', '.join(get_args(Tool))}, got {tool!r}"),
        (
            tool == "nextpnr" != routing_tool,
            "--tool",
            f"nextpnr routes ECP5 parts, not {name}; compile with --device lfe5u-85f",
        ),
        (tool == "vivado" != routing_tool, "--tool", f"Vivado does not support {name}; use {routing_tool}"),
        (
            tool == "vivado"
            and "hapqc_gated_rom.v" in project.sources
            and not get_family(project.device.family).has_gated_rom,
            "--device",
            f"the design instantiates RAMB18E2, which {name} lacks; compile with --device {name}",
        ),
        (by_layer and tool != "yosys", "--by-layer", "requires --tool yosys"),
        (
            by_layer and "hapqc_sequencer.v" in project.sources,
            "--by-layer",
            "requires a pipeline; the layers of this design share their engines",
        ),
        (seeds != 1 and tool != "nextpnr", "--seeds", "requires --tool nextpnr"),
        (not 1 <= seeds <= 1000, "--seeds", f"must be from 1 to 1000, got {seeds}"),
        (jobs is not None and jobs < 1, "--jobs", f"must be at least 1, got {jobs}"),
        (
            not 0 < project.clock_mhz < 10_000,
            "--clock",
            f"must be above 0 and below 10,000 MHz, got {project.clock_mhz:g}",
        ),
    ]
    if problems := [Problem(option, message) for is_violated, option, message in rules if is_violated]:
        raise InputError("the synthesis options are invalid", problems)


def _check_fit(result: SynthResult, device: Device) -> Check:
    if overruns := result.list_overruns(device):
        hint = "compile with --max-lut or --max-bram, or for a larger device"
        return Check("fit", False, f"the design does not fit {device.name}: {', '.join(overruns)}; {hint}")
    return Check("fit", True, f"the design fits {device.name}")


def _check_budget(result: SynthResult, project: Project) -> Iterator[Check]:
    for name, limit in project.budget.items():
        used = result.resources[name]
        message = f"{name} is {used:,.8g}; it was compiled with {BUDGET_OPTIONS[name]} {limit:.8g}"
        if used > limit:
            yield Check(
                f"budget_{name}", False, f"{message}, and the estimate was low; compile with a lower limit"
            )
        elif limit:
            yield Check(f"budget_{name}", True, message)


def _add_checks(result: SynthResult, gates: Gates | None, *extra_checks: Check) -> SynthResult:
    checks = [*result.checks, *extra_checks]
    if result.timing_met is not None:
        slacks = {"setup": result.setup_slack_ns, "hold": result.hold_slack_ns}
        details = [
            f"{slack_type} slack {slack:+.3f} ns" for slack_type, slack in slacks.items() if slack is not None
        ]
        if result.fmax_mhz and len(result.clocks) <= 1 and (result.setup_slack_ns or 0) < 0:
            details.append(f"so --clock can be {result.fmax_mhz:g} MHz at most")
        status = "timing is met" if result.timing_met else "timing is not met"
        checks.append(Check("timing", result.timing_met, ", ".join([status, *details])))
    metrics = result.resources | {"fmax_mhz": result.fmax_mhz, "power_w": result.power_w}
    return replace(result, checks=checks + (gates or Gates()).check_limits(metrics, result.tool))
