"""Runs a simulator until its testbench has printed its result and its rate is steady."""

import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from hapqc.cosim.steady_state import SteadyStateDetector
from hapqc.cosim.testbench import Testbench
from hapqc.support.errors import CheckError, InputError, Problem, ToolError


@dataclass
class SimulationLog:
    has_passed: bool = False  # the testbench's own check of tlast
    cycles_per_sample: float = 0.0  # 0 if the simulator stopped early
    diagnostics: list[str] = field(default_factory=list)  # Verilator's warnings and errors
    fields_by_type: defaultdict[str, list[list[int]]] = field(default_factory=lambda: defaultdict(list))

    @property
    def latency_cycles(self) -> int:
        """From the first input word to the last output word of the first sample."""
        first_cycle_by_port = {fields[0]: fields[1] for fields in reversed(self.fields_by_type["done"])}
        return max(first_cycle_by_port.values()) - self.fields_by_type["start"][0][0] + 1

    def count_slot_uses(self, engine_index: int) -> list[int]:
        """Return the engine's slot counters since the pipeline was first full."""
        counters = [fields[1:] for fields in self.fields_by_type["slots"] if fields[0] == engine_index]
        return list(map(int, np.subtract(counters[-1], counters[0])))


def start_process(program: Path, arguments: list[str], working_directory: Path) -> subprocess.Popen[str]:
    """Start the simulator `program`, with both of its outputs on one pipe."""
    try:
        return subprocess.Popen(
            [program, *arguments],
            cwd=working_directory,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise ToolError(
            f"cannot run the simulator {program}: {error.strerror}; "
            "set HAPQC_CACHE to a directory that allows executables"
        ) from error


@contextmanager
def start_simulator(
    program: Path, directory: Path, options: Mapping[str, int | Path]
) -> Iterator[subprocess.Popen[str]]:
    """Run `program` on the build `directory` with the plus arguments `options`, until the block ends."""
    arguments = ["+probes", *(f"+{name}={value}" for name, value in options.items())]
    process = start_process(program, arguments, directory / "rtl")
    with process:
        try:
            yield process
        finally:
            process.kill()  # its clock runs indefinitely


def run_simulator(program: Path, testbench: Testbench, options: Mapping[str, int | Path]) -> SimulationLog:
    """Run `program` with `options` as the testbench's plus arguments. Raises CheckError on a hang."""
    with start_simulator(program, testbench.directory, options) as process:
        log = _read_log(process.stdout or (), testbench, options)
    if diagnostic := next((line for line in log.diagnostics if "readmem" in line), None):
        raise InputError(
            "a .mem file is missing or damaged; compile the model again", [Problem("rtl", diagnostic)]
        )
    problems = []
    for index, valid, ready, word_count in log.fields_by_type["hang"]:
        probe = testbench.streams["probes"][index]
        state = "blocked: ready is low" if valid and not ready else "empty: valid is low"
        problems.append(Problem(probe["value"], f"{state}, after {word_count / probe['words']:.2f} samples"))
    if problems:
        raise CheckError("the design hangs; the state of each stream follows", problems)
    if not log.cycles_per_sample:
        problems = [Problem("log", line) for line in log.diagnostics]
        raise ToolError(f"the simulator failed with status {process.returncode}", problems)
    return log


def _read_log(lines: Iterable[str], testbench: Testbench, options: Mapping[str, int | Path]) -> SimulationLog:
    sample_count, streams = options["samples"], testbench.streams
    assert isinstance(sample_count, int)
    create_detector = partial(
        SteadyStateDetector, len(streams["probes"]), sample_count, streams["cycles"], bool(options["stall"])
    )
    log, detector, has_result = SimulationLog(), create_detector(), False
    for line in lines:
        match line.split():
            case ["sample", index, cycle]:
                detector.record_completion(int(index), int(cycle))
            case ["start" | "done" | "slots" | "hang" as message_type, *fields]:
                log.fields_by_type[message_type].append(list(map(int, fields)))
            case ["reset"]:
                detector = create_detector()
                log.fields_by_type.clear()
            case ["PASS"]:
                log.has_passed = True
            case ["flushed"]:
                if log.fields_by_type["hang"]:
                    break
                has_result = True
            case _ if line.startswith("%"):
                log.diagnostics.append(line.strip())
        if has_result and (interval := detector.find_interval()) is not None:
            log.cycles_per_sample = interval
            break
    return log
