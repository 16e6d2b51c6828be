"""Runs a model on the hardware of an earlier build, so that only the memory image is new."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from hapqc.backends.shared.design import SharedDesign
from hapqc.backends.shared.lowering import can_keep_steps_together
from hapqc.ir.shared_schedule import PortFormat, SharedEngine, SharedSchedule
from hapqc.ir.types import Interval
from hapqc.support.errors import CheckError, InputError, Problem
from hapqc.support.files import read_text


def reuse_hardware(
    directory: Path, design: SharedDesign, backgrounds: Mapping[str, tuple[int, ...]]
) -> SharedDesign:
    """Return `design` on the hardware of the build `directory`. Raises CheckError if it needs more."""
    try:
        report = json.loads(read_text(directory / "report.json"))
        engine, parameters = SharedEngine(**report["engine"]), report["parameters"]
        formats = tuple(PortFormat(port["lanes"], port["bits"], port["signed"]) for port in report["ports"])
        old_shapes = [(port["direction"], port["shape"], port["steps"]) for port in report["ports"]]
        keeps_steps_together = report["keeps_steps_together"] and can_keep_steps_together(design.graph)
        device_name, max_bram = report["device"]["name"], report["budget"].get("bram36")
        digest, name = report["core_digest"], report["model"]
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"--hardware is {directory}, which is not a build with shared engines") from error
    if device_name != design.device.name:
        raise InputError(
            f"--hardware was built for {device_name}, not {design.device.name}; pass that --device"
        )
    shapes = [(port["direction"], port["shape"], port["steps"]) for port in design.ports]
    if shapes != old_shapes:
        raise InputError(f"--hardware has the ports {old_shapes}, but the model has {shapes}; omit it")
    schedule = SharedSchedule(
        engine,
        keeps_steps_together,
        backgrounds if engine.has_background else {},
        repeat_rates=design.schedule.repeat_rates,
        min_parameters=parameters,
        port_formats=formats,
    )
    design = replace(design, graph=replace(design.graph, name=name), schedule=schedule, max_bram=max_bram)
    problems = [
        Problem(key, f"must be {value}, and is {parameters.get(key)}")
        for key, value in design.parameters.items()
        if value != parameters.get(key)
    ]
    for port in design.ports:
        interval = design.graph.types[port["value"]].range
        if not Interval.from_bits(port["bits"], port["signed"]).is_superset(interval):
            problems.append(
                Problem(port["name"], f"spans {interval}, beyond its port of {port['bits']} bits")
            )
    outputs = [task for task in design.program.tasks if task.result is None]
    if any(((task.elements[0] >= 0).sum(axis=1) % formats[-1].lanes).any() for task in outputs):
        problems.append(
            Problem(
                "outputs", f"are concatenated from parts that are no multiple of {formats[-1].lanes} channels"
            )
        )
    if not problems and design.logic_digest != digest:
        problems.append(Problem("logic_digest", "differs, so another version of hapqc wrote that build"))
    if problems:
        hint = "fix the formats to those of that build, or omit --hardware and synthesise again"
        raise CheckError(f"the model does not fit the hardware of {directory}; {hint}", problems)
    return design
