"""Wraps the top module of a build in AXI4-Lite registers and AXI4-Stream adapters."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from hapqc import ir
from hapqc.artifacts.reader import Build
from hapqc.backends.modules.definition import read_sources
from hapqc.deployment.boards import Board
from hapqc.deployment.interfaces import BusInterface, list_bus_interfaces
from hapqc.deployment.ports import (
    MEMORY_IMAGE_FILE,
    WEIGHTS_FILE,
    MemoryPort,
    StreamPort,
    find_memory_port,
    list_stream_ports,
)
from hapqc.report.renderer import render_template
from hapqc.support.errors import InputError
from hapqc.support.input_guard import register_input
from hapqc.synth.project import read_project
from hapqc.synth.yosys import find_data_files

_STREAM_CELLS = ("hapqc_counter", "hapqc_skid_buffer", "hapqc_upsizer", "hapqc_downsizer")
_GUARDED_SIGNAL = re.compile(r"a[rw]\w+|wvalid|wready")  # these pass through hapqc_memory_guard
_SATURATION_MACRO = b"HAPQC_SATURATION_PORT"


@dataclass(frozen=True)
class Wrapper:
    module: str
    logic_digest: str
    ports: Sequence[StreamPort]
    memory: MemoryPort | None
    interfaces: Sequence[BusInterface]
    files: dict[str, bytes]  # MODULE.v, which holds all the Verilog, and the .mem files that it reads
    weights_file: str | None  # of the build: loaded weights, or the image of the external memory
    weights: bytes


def build_wrapper(build: Build, graph: ir.Graph, board: Board) -> Wrapper:
    """Return the wrapper of `build`, whose integer graph is `graph`, with the stream widths of `board`."""
    project = read_project(build.directory)
    digest = str(build.report.get("logic_digest"))
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise InputError(f"{build.directory} has the invalid logic_digest {digest!r}; compile it again")

    design = {name: _read_file(project.rtl / name) for name in project.sources}
    ports, memory = list_stream_ports(build, graph, board), find_memory_port(build)
    if memory and memory.total_bytes > board.memory_bytes:
        raise InputError(
            f"{build.directory} needs {memory.total_bytes:,} bytes of external memory, and the system of "
            f"{board.name} has {board.memory_bytes:,}; use another --board, or --architecture pipeline"
        )
    module, interfaces = f"{project.top}_axi", list_bus_interfaces(ports, memory)
    has_saturation = _SATURATION_MACRO in design.get(f"{build.report.get('core', project.top)}.v", b"")
    top = render_template(
        "hapqc.deployment",
        "wrapper.v.j2",
        module=module,
        core=project.top,
        digest=digest,
        ports=ports,
        interfaces=interfaces,
        memory=memory,
        is_guarded=_GUARDED_SIGNAL.fullmatch,
        has_events=any(port.content == "events" for port in ports),
        has_saturation=has_saturation,
    )
    # The build may be from another release, whose library modules have the same names and other ports.
    own = re.sub(rb"\bhapqc_", b"hapqc_wrapper_", b"".join([*read_wrapper_library().values(), top]))
    source = b"\n".join([*design.values(), own])
    if has_saturation:
        source = b"`define %b\n%b`undef %b\n" % (_SATURATION_MACRO, source, _SATURATION_MACRO)
    data_files = {name: _read_file(project.rtl / name) for name in find_data_files(source, project.rtl)}
    weights_file = MEMORY_IMAGE_FILE if memory else WEIGHTS_FILE if ports[0].content == "weights" else None
    weights = _read_file(build.directory / weights_file) if weights_file else b""
    return Wrapper(
        module,
        digest,
        ports,
        memory,
        interfaces,
        {f"{module}.v": source, **data_files},
        weights_file,
        weights,
    )


def read_wrapper_library() -> dict[str, bytes]:
    """Return the Verilog of the modules that a wrapper instantiates, by file name."""
    paths = sorted((files("hapqc.deployment") / "rtl").iterdir(), key=lambda path: path.name)
    return read_sources(_STREAM_CELLS) | {path.name: path.read_bytes() for path in paths}


def _read_file(path: Path) -> bytes:
    register_input(path)
    return path.read_bytes()
