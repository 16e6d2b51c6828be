"""Generates every file of a build directory."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hapqc.artifacts.build_directory import replace_build
from hapqc.artifacts.drivers import render_drivers
from hapqc.artifacts.edits import CHECKSUMS, format_checksums
from hapqc.artifacts.report_builder import build_report, collect_host_files
from hapqc.artifacts.report_schema import GRAPH_FILE, REPORT_FILE
from hapqc.artifacts.vivado_scripts import render_vivado_scripts
from hapqc.backends import build_any_design
from hapqc.backends.sensor.wrapper import SensorPorts, Wrapper
from hapqc.ir import Graph
from hapqc.ir.text import build_graph_files
from hapqc.options import ModelOptions
from hapqc.passes import Context
from hapqc.report.page import render_report_page
from hapqc.targets.devices import Device

_log = logging.getLogger(__name__)


def write_build(
    directory: Path,
    graph: Graph,
    context: Context,
    device: Device,
    pass_names: Sequence[str],
    options: ModelOptions,
    ports: SensorPorts | None = None,
) -> dict[str, Any]:
    """Write the build of the tiled `graph` to `directory`, and return the contents of its report.json.

    Notes on files that the user had edited are appended to `context.notes`.
    """
    _log.info("writing %s", directory)
    design = build_any_design(graph, device)
    core, design_files = design.describe_hardware(), design.render_files()
    hardware = core
    if ports and any(ports):
        hardware, design_files = Wrapper.from_core(graph, core, device, ports).wrap_core(design_files)
    report = build_report(graph, hardware, context, device, pass_names, options)
    files = {
        **design_files,
        **build_graph_files(graph, GRAPH_FILE),
        **collect_host_files(graph),
        **render_vivado_scripts(report["top"], device, report["clock_mhz"], report["estimate"]["dsp"]),
        **render_drivers(graph, report | {"top": core["top"]}),
        "report.html": render_report_page(graph, report, context.findings),
    }
    report["files"] = sorted([*files, CHECKSUMS])
    text = json.dumps(report, indent=1, default=lambda number: number.item())
    files[REPORT_FILE] = f"{text}\n".encode()
    context.notes += replace_build(directory, files | {CHECKSUMS: format_checksums(files)})
    return json.loads(text)
