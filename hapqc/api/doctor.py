"""Checks which external tools and optional packages are installed."""

import importlib.metadata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hapqc.support.errors import ToolError
from hapqc.support.tools import INSTALL_HINTS, MIN_VERSIONS, find_tool, get_tool_version, is_too_old

_USES_BY_TOOL = {
    "verilator": "cosim",
    "g++": "cosim",
    "make": "cosim",
    "ccache": "faster cosim builds",
    "yosys": "synth",
    "nextpnr-ecp5": "synth --tool nextpnr",
    "vivado": "synth --tool vivado",
}
_USES_AND_EXTRAS_BY_PACKAGE = {
    "torch": ("train, prune, search", "train"),
    "optuna": ("search", "search"),
    "psycopg": ("search --storage", "postgresql"),
    "matplotlib": ("plots", "plot"),
    "faery": ("AEDAT 4 recordings", "events"),
    "litex": ("deploy for ECP5 boards", "board"),
}


class _Status(NamedTuple):
    version: str | None
    path: str | None
    problem: str | None


@dataclass(frozen=True)
class Dependency:
    name: str
    needed_for: str
    version: str | None
    path: str | None
    problem: str | None  # with a hint; None if it is ready


def doctor() -> Sequence[Dependency]:
    """Return the status of each external tool, which is run for its version, and of each optional package."""
    tools = [Dependency(name, use, *_inspect_tool(name)) for name, use in _USES_BY_TOOL.items()]
    return tools + [
        Dependency(name, use, *_inspect_package(name, extra))
        for name, (use, extra) in _USES_AND_EXTRAS_BY_PACKAGE.items()
    ]


def _inspect_tool(name: str) -> _Status:
    path = None
    try:
        path = str(find_tool(name))
        version = get_tool_version(name)
    except ToolError as error:
        return _Status(None, path, " ".join(str(error).split()))
    if is_too_old(name, version):
        hint = f"install {MIN_VERSIONS[name]} or later with {INSTALL_HINTS[name]}"
        return _Status(version, path, f"{name} {version} is too old; {hint}")
    return _Status(version, path, None)


def _inspect_package(name: str, extra: str) -> _Status:
    try:
        return _Status(importlib.metadata.version(name), None, None)
    except importlib.metadata.PackageNotFoundError:
        return _Status(
            None, None, f"{name} is not installed; run `pip install '.[{extra}]'` in the source directory"
        )
