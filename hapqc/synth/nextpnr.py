"""Place and route for ECP5, out of context: the design's ports get no pins."""

import json
import re
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hapqc.support.errors import CheckError, InputError, ToolError
from hapqc.support.tools import get_tool_version, run_tool
from hapqc.synth.parallel import run_jobs
from hapqc.synth.project import Project
from hapqc.synth.result import SynthResult
from hapqc.synth.yosys import run_yosys
from hapqc.targets.devices import Device
from hapqc.targets.families import get_family

_PART = re.compile(r"LFE5(U|UM|UM5G)-(12|25|45|85)F-([678])(BG|MG|TG)(\d+)[CI]?")
_VARIANTS = {"U": "", "UM": "um-", "UM5G": "um5g-"}
_PACKAGES = {"BG": "CABGA", "MG": "CSFBGA", "TG": "TQFP"}
_CAPACITY_ERROR = re.compile(r"unable to (place|find)|failed to (expand|route|find a route)", re.IGNORECASE)


def run_place_and_route(project: Project, seed_count: int, job_count: int) -> SynthResult:
    """Route `project` with `seed_count` seeds, `job_count` at a time, and return the highest-Fmax result.

    A design that exceeds the device is only synthesised.
    """
    arguments = [
        *build_part_arguments(project.device),
        "--freq",
        f"{project.clock_mhz:g}",
        "--out-of-context",
    ]
    family = get_family(project.device.family)
    version = get_tool_version(family.place_and_route_program)
    with TemporaryDirectory(prefix="hapqc-nextpnr-") as temporary_name:
        directory = Path(temporary_name)
        sources = [Path(source) for source in project.sources]
        mapped = run_yosys(sources, project.top, family.name, project.rtl, netlist=directory / "netlist.json")
        if mapped.list_overruns(project.device):
            return mapped
        reports = run_jobs(
            lambda seed: run_nextpnr(family.place_and_route_program, directory, arguments, seed),
            range(1, seed_count + 1),
            job_count,
            "placing and routing seeds",
        )
    if not reports[1]["fmax"]:
        raise ToolError("nextpnr found no path between two registers, so it gives no Fmax")
    fmax_by_seed = {
        seed: min(clock["achieved"] for clock in report["fmax"].values()) for seed, report in reports.items()
    }
    best_seed = max(fmax_by_seed, key=fmax_by_seed.__getitem__)
    return replace(
        mapped,
        tool="nextpnr",
        version=f"{version} after Yosys {mapped.version}",
        lut_sites=reports[best_seed]["utilization"]["TRELLIS_COMB"]["used"],
        fmax_mhz=round(fmax_by_seed[best_seed], 2),
        timing_met=fmax_by_seed[best_seed] >= project.clock_mhz,
        setup_slack_ns=round(1000 / project.clock_mhz - 1000 / fmax_by_seed[best_seed], 3),
        critical_path=find_critical_path(reports[best_seed]),
        seeds={str(seed): round(fmax, 2) for seed, fmax in fmax_by_seed.items()},
    )


def build_part_arguments(device: Device) -> list[str]:
    if not (match := _PART.fullmatch(device.part.upper())):
        raise InputError(f'"{device.part}" is not an ECP5 part number; write it like LFE5U-85F-8BG756C')
    variant, size, speed, package, balls = match.groups()
    return [f"--{_VARIANTS[variant]}{size}k", "--speed", speed, "--package", _PACKAGES[package] + balls]


def run_nextpnr(program: str, directory: Path, arguments: list[str], seed: int) -> dict[str, Any]:
    """Place and route netlist.json in `directory`, and return the report, whether or not timing is met."""
    report = f"seed{seed}.json"
    flow = ["--json", "netlist.json", "--timing-allow-fail", "--quiet"]
    flow += ["--placer-heap-timingweight", "30"]  # 3x the default: block RAM routing limits Fmax
    try:
        run_tool(program, [*arguments, *flow, "--seed", str(seed), "--report", report], directory)
    except ToolError as error:
        if _CAPACITY_ERROR.search(str(error)):
            summary = "the design cannot be placed and routed; compile it with a lower --max-lut"
            raise CheckError(summary, error.problems) from error
        raise
    return json.loads((directory / report).read_bytes())


def find_critical_path(report: dict[str, Any], clock: str = "") -> str | None:
    """Describe the longest path of the first clock in `report` whose name ends in `clock`."""
    for path in report["critical_paths"]:
        if path["from"] == path["to"] != "<async>" and path["from"].endswith(clock):
            return f"{path['path'][0]['from']['cell']} -> {path['path'][-1]['to']['cell']}"
    return None
