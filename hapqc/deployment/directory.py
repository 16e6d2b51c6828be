"""The output directory of `deploy`: the hardware's files, the driver, and the driver's report.json."""

import json
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import Any

from hapqc import ir
from hapqc.artifacts.build_directory import replace_build, validate_destination
from hapqc.artifacts.drivers import render_drivers
from hapqc.artifacts.edits import CHECKSUMS, format_checksums
from hapqc.artifacts.reader import Build, try_read_report
from hapqc.artifacts.report_builder import collect_host_files
from hapqc.artifacts.report_schema import REPORT_FILE, REPORT_HEADER
from hapqc.deployment.boards import Board
from hapqc.deployment.wrapper import Wrapper
from hapqc.support.errors import InputError

DRIVER_FILE = "hapqc_driver.py"


def describe_system(wrapper: Wrapper, board: Board) -> dict[str, Any]:
    """Return the keys of report.json that the driver needs on every board."""
    return {
        "board": board.name,
        "link": board.link,
        "module": wrapper.module,
        "logic_digest": wrapper.logic_digest,
        "weights": wrapper.weights_file,
        "memory_bytes": wrapper.memory.total_bytes if wrapper.memory else 0,
        "streams": [port.describe_stream() for port in wrapper.ports],
    }


def validate_output_directory(directory: Path) -> None:
    """Raise InputError unless `directory` is new, empty or an earlier output of `deploy`."""
    validate_destination(directory)
    if "top" in (try_read_report(directory / REPORT_FILE) or {}):
        raise InputError(f"{directory} is a build directory, so it is not modified; name another with -o")


def write_output_directory(
    directory: Path,
    build: Build,
    graph: ir.Graph,
    wrapper: Wrapper,
    hardware_files: Mapping[str, bytes],
    description: Mapping[str, Any],
) -> list[str]:
    """Replace the files of an earlier `deploy` in `directory`, and return notes on the user's edits."""
    contents = {
        **hardware_files,
        **collect_host_files(graph),
        **{Path(name).name: text for name, text in render_drivers(graph, build.report).items()},
        DRIVER_FILE: (files("hapqc.deployment") / "driver.py").read_bytes(),
    }
    if wrapper.weights_file:
        contents[wrapper.weights_file] = wrapper.weights
    report = {**REPORT_HEADER, **description, "files": sorted([*contents, CHECKSUMS])}
    contents[REPORT_FILE] = f"{json.dumps(report, indent=1)}\n".encode()
    return replace_build(directory, contents | {CHECKSUMS: format_checksums(contents)})
