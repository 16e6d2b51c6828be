"""Builds a design's simulator with Verilator, once for each distinct design."""

import hashlib
import math
import os
import re
import shutil
from importlib.resources import files
from pathlib import Path

from hapqc.cosim.cache import check_cache_writable, find_cached_simulator, store_simulator
from hapqc.cosim.instrumentation import instrument_testbench
from hapqc.cosim.scratch import create_scratch_directory
from hapqc.cosim.testbench import Testbench
from hapqc.support.errors import InputError
from hapqc.support.tools import find_tool, run_tool

_VERILATOR_FLAGS = ["--cc", "--exe", "--top-module", "testbench", "-Wno-fatal", "-Wno-lint", "-Wno-style"]
# Data-flow optimisation joins the lanes of wide buses into long concatenations, which simulate slowly.
_VERILATOR_FLAGS += [
    "-fno-dfg",
    "--x-assign",
    "fast",
    "--output-split",
    "100000",
    "--output-split-cfuncs",
    "1000",
]
_MAKE_VARIABLES = ["OPT_GLOBAL=-O1", "CXX=g++", "LINK=g++", "AR=ar"]
# Newer Verilators precompile headers for each design, which costs more than it saves on a few large units.
_NO_DESIGN_HEADERS = [
    "VK_PCH_I_FAST=",
    "VK_PCH_I_SLOW=",
    *(f"--assume-old=Vtestbench__pch.h.{category}.gch" for category in ("fast", "slow")),
]
_TRANSLATION_UNIT_BYTES = 4 << 20
# Each g++ flag, with the longest run on which the next costs more build time than it saves. -Og inlines the
# array accessors, which makes a simulator four times as fast as -O0 does.
_MAX_CYCLES_BY_OPTIMISATION = {"-O0": 30_000, "-Og": 1_000_000, "-O1": math.inf}
_REUSE_FACTOR = 8  # a cached simulator serves runs this much longer, since a new one repeats the whole build
# Parsing verilated.h is half of a small design's build. ccache keeps it precompiled between designs.
_CCACHE_MAKEFILE = """
export CCACHE_SLOPPINESS = pch_defines,time_macros
OBJCACHE = ccache
$(VM_CLASSES_FAST:=.o) $(VM_CLASSES_SLOW:=.o): runtime.h.gch
$(VM_CLASSES_FAST:=.o): private CXXFLAGS += -fpch-preprocess
runtime.h.gch: runtime.h
\t$(OBJCACHE) $(CXX) $(CXXFLAGS) $(CPPFLAGS) $(OPT_FAST) -x c++-header -c -o $@ $<
"""


def get_or_build_simulator(testbench: Testbench, cycle_count: float, has_trace: bool = False) -> Path:
    """Return the simulator of `testbench`, optimised for a large `cycle_count`, tracing if `has_trace`."""
    source = _read_build_file(testbench.directory / "sim/testbench.v").decode("utf-8", "replace")
    source = instrument_testbench(source, testbench.streams)
    return get_or_build_testbench(testbench.directory, source, cycle_count, has_trace)


def get_or_build_testbench(
    directory: Path, testbench_source: str, cycle_count: float, has_trace: bool
) -> Path:
    """Return the simulator of the build `directory` under the module `testbench` in `testbench_source`.

    The cache key covers the Verilog only: the simulator reads the .mem files at start-up.
    """
    names = _read_build_file(directory / "rtl/files.f").decode("utf-8", "replace").split()
    sources = {
        f"{index}_{Path(name).stem}.v": _read_build_file(directory / "rtl" / name)
        for index, name in enumerate(names)
    }
    sources["testbench.v"] = testbench_source.encode()
    sources["harness.cpp"] = (files("hapqc.cosim") / "harness.cpp").read_bytes()
    return get_or_build_program(sources, cycle_count, has_trace)


def get_or_build_program(sources: dict[str, bytes], cycle_count: float, has_trace: bool = False) -> Path:
    """Return the Verilator program of `sources`, by file name, whose top module is `testbench`."""
    verilator = find_tool("verilator").resolve()
    flags = _VERILATOR_FLAGS + ["--trace"] * has_trace
    settings = flags, _MAKE_VARIABLES, list(_MAX_CYCLES_BY_OPTIMISATION)
    configuration = repr((settings, str(verilator), verilator.stat().st_mtime_ns)).encode()
    key = hashlib.sha256(b"\0".join([configuration, *sources.values()])).hexdigest()[:31]
    levels = list(enumerate(_MAX_CYCLES_BY_OPTIMISATION.items()))
    for index, (_, max_cycles) in reversed(levels):
        if cycle_count <= _REUSE_FACTOR * max_cycles and (program := find_cached_simulator(f"{key}{index}")):
            return program
    check_cache_writable()
    index, optimisation = next((n, flag) for n, (flag, max_cycles) in levels if cycle_count <= max_cycles)
    return store_simulator(f"{key}{index}", _build_simulator(sources, flags, optimisation))


def _read_build_file(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}; compile the model again") from error


def _build_simulator(sources: dict[str, bytes], flags: list[str], optimisation: str) -> bytes:
    find_tool("g++"), find_tool("make")
    # Verilator's makefiles take only plain paths, so the work is done on copies.
    with create_scratch_directory() as work_directory:
        for name, text in sources.items():
            (work_directory / name).write_bytes(text)
        run_tool("verilator", [*flags, *sources], work_directory)
        object_directory = work_directory / "obj_dir"
        makefile = _CCACHE_MAKEFILE if shutil.which("ccache") else "OBJCACHE ="
        (object_directory / "cache.mk").write_text(makefile, encoding="ascii")
        units = _write_translation_units(object_directory, separates_slow_code=optimisation == "-O1")
        arguments = ["-f", "Vtestbench.mk", "-f", "cache.mk", "-j", str(os.cpu_count() or 1)]
        arguments += [*_MAKE_VARIABLES, *_NO_DESIGN_HEADERS, f"OPT_FAST={optimisation}", *units]
        run_tool("make", arguments, object_directory)
        return (object_directory / "Vtestbench").read_bytes()


def _write_translation_units(directory: Path, separates_slow_code: bool) -> list[str]:
    """Merge Verilator's C++ files in `directory` into a few units, and return the make variables for them.

    Verilator writes several files per module; parsing their shared headers for each would dominate the build.
    """
    (directory / "runtime.h").write_bytes(b'#include "verilated.h"\n')
    units: dict[str, list[str]] = {"FAST": [], "SLOW": []}
    remaining_bytes = dict.fromkeys(units, 0)
    for path in sorted(directory.glob("Vtestbench*.cpp")):
        if "vm_classes" in path.name:  # newer Verilators' own joined files
            continue
        category = "SLOW" if separates_slow_code and re.search("Slow|Syms|ConstPool", path.name) else "FAST"
        if remaining_bytes[category] <= 0:
            units[category].append(f"unit_{category}_{len(units[category])}")
            remaining_bytes[category] = _TRANSLATION_UNIT_BYTES
            # g++ uses a precompiled header only if the unit itself includes it first.
            (directory / f"{units[category][-1]}.cpp").write_bytes(b'#include "runtime.h"\n')
        remaining_bytes[category] -= path.stat().st_size
        with (directory / f"{units[category][-1]}.cpp").open("a", encoding="ascii") as unit:
            unit.write(f'#include "{path.name}"\n')
    classes = [f"VM_CLASSES_{category}={' '.join(names)}" for category, names in units.items()]
    return ["VM_PARALLEL_BUILDS=1", "VM_SUPPORT_FAST=", "VM_SUPPORT_SLOW=", *classes]
