"""Streams a whole recording through a design with --event-input or --box-output, and compares its outputs."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from hapqc.artifacts.reader import Build
from hapqc.backends.memory.images import format_hex_rows
from hapqc.cosim.execution import start_simulator
from hapqc.cosim.shared import prepare_memory
from hapqc.cosim.simulator import get_or_build_testbench
from hapqc.cosim.testbench import Testbench
from hapqc.cosim.words import from_hex, to_bits
from hapqc.ir import Array
from hapqc.loading.recording_detector import RecordingDetector
from hapqc.loading.sensor_streams import SensorStreams
from hapqc.metrics.box_records import END_RECORD, RECORD_BYTES
from hapqc.support.errors import CheckError, InputError, Problem, ToolError
from hapqc.support.files import read_text


@dataclass
class SensorLog:
    """What the testbench printed."""

    cycles_by_event: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    end_times_us: list[int] = field(default_factory=list)
    handshake_error_count: int = 0
    status: dict[str, int] = field(default_factory=dict)  # the design's status outputs

    def get_completions(self, sample_count: int) -> Array:
        """Return the cycle in which each sample's last output word left."""
        ports = [
            cycles[:sample_count]
            for name, cycles in self.cycles_by_event.items()
            if name.startswith("packet")
        ]
        return np.max(ports, axis=0)

    @property
    def latency_cycles(self) -> int:
        """From the first sample's close, or for frames its first word, to its last output word."""
        start = self.cycles_by_event.get("closed") or self.cycles_by_event["start s_axis"]
        return int(self.get_completions(1)[0]) - start[0] + 1


class SensorSimulation:
    """A simulation of `build` on the recording at `path`, with its files in `work_directory`."""

    def __init__(self, build: Build, streams: SensorStreams, path: Path, work_directory: Path) -> None:
        self._build, self._streams, self._work_directory = build, streams, work_directory
        self._testbench = Testbench(build.directory)
        self._has_box_output = "box_output" in build.report
        self._outputs: list[dict[str, Any]] = (
            [{"prefix": "m_axis"}] if self._has_box_output else self._testbench.streams["outputs"]
        )
        self.word_count = 0
        if streams.event_format:
            word_bytes = build.report["event_input"]["tdata_bits"] // 8
            with self._get_path("s_axis", "hex").open("wb") as file:
                for chunk in streams.read_event_words(path):
                    file.write(_format_hex_words(chunk, word_bytes))
                    self.word_count += len(chunk) // word_bytes
        self.detector: RecordingDetector = streams.open_detector(path)
        self._end_times_us: list[int] = []
        self._reported_count = 0  # the samples up to the one with the last event
        self._testbench.write_vectors(work_directory, {}, sides=())
        self._write_expected_words()

    def run_design(self, stall: float, seed: int, trace: Path | None = None, drop: bool = False) -> SensorLog:
        """Simulate with the fraction `stall` of stalled cycles. With `drop`, the source never waits."""
        report, sample_count = self._build.report, self.detector.sample_count
        source = read_text(self._build.directory / "sim/sensor_testbench.v")
        cycle_count = sample_count * report["estimate"]["cycles_per_sample"] + self.word_count
        program = get_or_build_testbench(self._build.directory, source, cycle_count, trace is not None)
        options: dict[str, Any] = {
            "directory": self._work_directory,
            "packets": sample_count + bool(self._has_box_output and self._streams.event_format),
            "stall": int(stall * 65536),
            "seed": seed,
            "waves": trace,
        }
        if "memory" in report:
            options |= prepare_memory(self._build.directory, report["memory"], self._work_directory)
        with start_simulator(
            program, self._build.directory, options | ({"drop": 1} if drop else {})
        ) as process:
            return _read_log(process.stdout or ())

    def compare_outputs(self, log: SensorLog) -> tuple[int, str | None]:
        """Return the number of output words that differ from the software's, and describe the first."""
        mismatches = (
            f"word {index} of {port['prefix']}: expected {expected.strip()}, got {actual.strip()}"
            for port in self._outputs
            for index, (expected, actual) in enumerate(self._pair_lines(port["prefix"]))
            if expected == "nothing" or actual == "nothing" or int(expected, 16) != int(actual, 16)
        )
        first = next(mismatches, None)
        count = sum(1 for _ in mismatches) + (first is not None)
        if log.handshake_error_count:
            return count + log.handshake_error_count, first or "an output changed while it waited for tready"
        return count, first

    def read_detections(self) -> Iterator[tuple[int, Array]]:
        """Yield the end time of each sample, and the detections in the RTL's outputs."""
        with ExitStack() as stack:
            files = [
                stack.enter_context(self._get_path(port["prefix"], "out").open()) for port in self._outputs
            ]
            if self._has_box_output:
                samples = self._streams.decode_records(bytes.fromhex(line)[::-1] for line in files[0])
                for index, (end_us, detections) in enumerate(samples):
                    yield end_us if self._streams.event_format else self._end_times_us[index], detections
                return
            for end_us in self._end_times_us[: self._reported_count]:
                values = {
                    port["value"]: from_hex(
                        "".join(itertools.islice(file, port["words"])),
                        port,
                        self._testbench.is_time_innermost,
                    )
                    for port, file in zip(self._outputs, files, strict=True)
                }
                yield end_us, self.detector.find_detections(values)[0]

    def _get_path(self, prefix: str, suffix: str) -> Path:
        return self._work_directory / f"{prefix}.{suffix}"

    def _pair_lines(self, prefix: str) -> Iterator[tuple[str, str]]:
        with (
            self._get_path(prefix, "expected").open() as expected,
            self._get_path(prefix, "out").open() as actual,
        ):
            yield from itertools.zip_longest(expected, actual, fillvalue="nothing")

    def _write_expected_words(self) -> None:
        """Run the software model, and write its outputs, and without an event input the frames."""
        streams, is_time_innermost = self._streams, self._testbench.is_time_innermost
        input_ports = [] if streams.event_format else self._testbench.streams["inputs"]
        with ExitStack() as stack:

            def open_files(ports: Iterable[Any], suffix: str) -> list[tuple[Any, BinaryIO]]:
                return [
                    (p, stack.enter_context(self._get_path(p["prefix"], suffix).open("wb"))) for p in ports
                ]

            inputs, outputs = open_files(input_ports, "hex"), open_files(self._outputs, "expected")
            for batch in streams.run_batches(self.detector):
                for sample in batch.samples:
                    self._end_times_us.append(sample.end_us)
                    self._reported_count = (
                        len(self._end_times_us) if sample.has_events else self._reported_count
                    )
                values = {**batch.inputs, **batch.values}
                for port, file in inputs if self._has_box_output else inputs + outputs:
                    file.write(format_hex_rows(to_bits(values[port["value"]], port, is_time_innermost)))
                if self._has_box_output:
                    records = b"".join(streams.pack_batch(self.detector, batch))
                    outputs[0][1].write(_format_hex_words(records, RECORD_BYTES))
            if self._has_box_output and streams.event_format:
                outputs[0][1].write(_format_hex_words(END_RECORD, RECORD_BYTES))


def _format_hex_words(data: bytes, word_bytes: int) -> bytes:
    """Format `data`, little-endian words of `word_bytes`, as one hexadecimal number per line."""
    words = np.frombuffer(data, np.uint8).reshape(-1, word_bytes)[:, ::-1]
    return f"{words.tobytes().hex('\n', word_bytes)}\n".encode()


def _read_log(lines: Iterable[str]) -> SensorLog:
    log, diagnostics = SensorLog(), []
    for line in lines:
        match line.split():
            case ["start" | "end" | "packet" as event, port, cycle]:
                log.cycles_by_event[f"{event} {port}"].append(int(cycle))
            case ["closed", cycle, end_us]:
                log.cycles_by_event["closed"].append(int(cycle))
                log.end_times_us.append(int(end_us))
            case ["result", error_count, *status]:
                log.handshake_error_count = int(error_count)
                names = ("lost_event_count", "count_saturated", "out_of_range", "late_event")
                log.status = dict(zip(names, map(int, status), strict=True))
            case ["timeout"]:
                raise CheckError(
                    f"the design hangs after closing {len(log.end_times_us):,} samples; "
                    "`hapqc cosim` without --input checks its core alone"
                )
            case ["violation", offset, *cause]:
                raise CheckError(f"the memory burst at byte {int(offset):,} {' '.join(cause)}")
            case ["flushed"]:
                return log
            case _ if "readmem" in line:
                raise InputError(
                    "a .mem file is missing or damaged; compile the model again",
                    [Problem("rtl", line.strip())],
                )
            case _:
                diagnostics.append(Problem("log", line.strip()))
    raise ToolError("the simulator stopped before the end of the recording", diagnostics)
