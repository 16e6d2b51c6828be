"""The inputs of synthesis in a build directory."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from hapqc.artifacts.reader import open_build
from hapqc.support.errors import InputError, Problem
from hapqc.support.files import read_text
from hapqc.support.input_guard import register_input
from hapqc.targets.devices import Device
from hapqc.targets.families import FAMILIES

BUDGET_OPTIONS = {"lut": "--max-lut", "bram36": "--max-bram", "dsp": "--max-dsp"}
# These names go into the tools' scripts, so nothing in them may need quoting.
_SAFE_NAME = re.compile(r"\w[\w.]*", re.ASCII)
_INSTANCE = re.compile(r"^\s+(hapqc_\w+) ", re.MULTILINE)
_ROM_PARAMETERS = re.compile(r'^\s+\.DEPTH\((\d+)\),[^;]*?^\s+\.FILE\("([\w.]+)"\)', re.MULTILINE)
_MEMORY_COMMENT = re.compile(rb"//.*")


@dataclass(frozen=True)
class Project:
    directory: Path
    top: str
    sources: tuple[str, ...]  # relative to rtl/
    modules: Mapping[str, str]  # by the layer's name
    estimated_luts: Mapping[str, float]  # by the layer's name
    device: Device
    clock_mhz: float
    budget: Mapping[str, float]  # the area that it was compiled to stay within, by resource
    dsp_count: int  # of the design

    @property
    def rtl(self) -> Path:
        return self.directory / "rtl"

    def list_module_sources(self, module: str) -> list[str]:
        """Return the source files of `module` and of all its submodules."""
        required, pending = set(), [f"{module}.v"]
        while pending:
            required.add(source := pending.pop())
            pending += {f"{cell}.v" for cell in _INSTANCE.findall(read_text(self.rtl / source))} - required
        return [source for source in self.sources if source in required]


def read_project(directory: Path) -> Project:
    build = open_build(directory)
    directory, report = build.directory, build.report
    sources = tuple(read_text(directory / "rtl/files.f").split())
    try:
        budget = report.get("budget", {})
        stages = [report[name] | {"name": name} for name in ("event_input", "box_output") if name in report]
        layers = report["layers"] + stages
        project = Project(
            directory,
            report["top"],
            sources,
            {layer["name"]: layer["module"] for layer in layers},
            {layer["name"]: float(layer["estimate"]["lut"]) for layer in layers},
            build.device,
            float(report["clock_mhz"]),
            {name: float(budget[name]) for name in BUDGET_OPTIONS if name in budget},
            int(report["estimate"]["dsp"]),
        )
        if project.device.family not in FAMILIES:
            raise ValueError(f"unknown device family {project.device.family}")
        _validate_names([project.top, *sources, *project.modules.values()])
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise InputError(f"{directory} is malformed ({error!r}); compile it again") from error
    if missing := [source for source in sources if not (project.rtl / source).is_file()]:
        raise InputError(f"{project.rtl} lacks {', '.join(missing)}; compile it again")
    _validate_memory_files(project)
    return project


def _validate_memory_files(project: Project) -> None:
    """Raise InputError for a missing or incomplete .mem file, which synthesis tools at most warn of."""
    problems = []
    for source in project.sources:
        for depth, name in _ROM_PARAMETERS.findall(read_text(project.rtl / source)):
            path = project.rtl / name
            if not path.is_file():
                problems.append(Problem(str(path), "is missing"))
                continue
            register_input(path)
            rows = _MEMORY_COMMENT.sub(b"", path.read_bytes()).split()
            if len(rows) < int(depth):
                problems.append(Problem(str(path), f"has {len(rows):,} rows, expected {int(depth):,}"))
    if problems:
        raise InputError(f"{project.rtl} lacks memory contents; compile the model again", problems)


def _validate_names(names: Iterable[str]) -> None:
    for name in names:
        if not _SAFE_NAME.fullmatch(name):
            raise ValueError(f"{name} is not a name that hapqc writes")
