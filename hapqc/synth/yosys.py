"""Synthesis with Yosys."""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from hapqc.support.errors import InputError
from hapqc.support.tools import run_tool
from hapqc.synth.cells import count_resources
from hapqc.synth.result import SynthResult
from hapqc.targets.families import Family, get_family

_DATA_FILE = re.compile(rb'//.*|"([\w.-]+\.(?:mem|vh))"')  # a comment yields an empty name


def run_yosys(
    sources: Sequence[Path],
    top: str,
    family: str,
    cwd: Path,
    parameters: Mapping[str, int | str] | None = None,
    netlist: Path | None = None,
    black_boxes: Sequence[str] = (),
) -> SynthResult:
    """Synthesise `top` for `family`. Relative `sources`, headers and .mem files are read from `cwd`.

    `netlist` receives the result: JSON for nextpnr if it ends in .json, else Verilog for simulation.
    The modules in `leave_out` stay black boxes and are not counted.
    """
    settings = " ".join(
        f"-set {name} {_to_verilog_literal(value)}" for name, value in (parameters or {}).items()
    )
    # Without the macro SYNTHESIS, a design for another vendor uses its portable modules.
    flags = "-defer" if get_family(family).primitive_library else "-defer -nosynthesis"
    script = [
        *(f'read_verilog {flags} "{source.name}"' for source in sources),
        f"chparam {settings} {top}" if settings else "",
        f"hierarchy -top {top}",
        f"rename -top {top}",
        *(f"blackbox {module}" for module in black_boxes),
        *_build_mapping_script(get_family(family), top),
        f"json -o cells.json {top}/c:*",
    ]
    if netlist:
        script.append("write_json netlist" if netlist.suffix == ".json" else "write_verilog -noattr netlist")
    # Everything is copied into one directory, since the YoWASP build sees only relative paths.
    with TemporaryDirectory(prefix="hapqc-yosys-") as temporary_name:
        directory = Path(temporary_name)
        texts = {source.name: (cwd / source).read_bytes() for source in sources}
        for name, text in texts.items():
            (directory / name).write_bytes(text)
        for name in find_data_files(b"\n".join([*texts.values(), settings.encode()]), cwd):
            shutil.copyfile(cwd / name, directory / name)
        (directory / "synth.ys").write_text("\n".join(script) + "\n", encoding="utf-8")
        run_tool("yosys", ["-q", "-s", "synth.ys"], directory)
        design = json.loads((directory / "cells.json").read_bytes())
        if netlist:
            shutil.copyfile(directory / "netlist", netlist)
    cells = design["modules"].get(top, {}).get("cells", {}).values()
    usage = count_resources([cell for cell in cells if cell["type"] not in black_boxes])
    return SynthResult("yosys", design["creator"].split()[1], **usage)


def find_data_files(source: bytes, directory: Path) -> list[str]:
    """Return the headers and .mem files that `source` names. Raises InputError if `directory` lacks one."""
    names = sorted(name.decode() for name in set(_DATA_FILE.findall(source)) if name)
    for name in names:
        if not (directory / name).is_file():
            raise InputError(f"{directory / name} is missing; compile the model again")
    return names


def _build_mapping_script(family: Family, top: str) -> list[str]:
    # The modules that keep their hierarchy for mapping are flattened afterwards, to count their cells.
    flow = [
        f"{family.yosys_command} -top {top}",
        "setattr -mod -unset keep_hierarchy",
        "flatten",
        "opt_clean",
    ]
    if not family.maps_roms_separately:
        return flow
    # ABC lets any path grow as deep as the design's longest, and would chain the columns of a ROM in logic,
    # whose wires are long. Mapped separately, each column stays a LUT or two deep.
    keep_rom_hierarchy = "setattr -mod -set keep_hierarchy 1 m:*g_logic.words %m"
    return [keep_rom_hierarchy, *flow]


def _to_verilog_literal(value: int | str) -> str:
    if isinstance(value, str):
        return f'"{value}"'
    bits = max(32, value.bit_length() + 1)
    return f"{bits}'sh{value % (1 << bits):x}"
