"""Checks a design with --event-input or --box-output on a whole recording."""

import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from hapqc.artifacts.reader import Build
from hapqc.cosim.scratch import create_scratch_directory
from hapqc.cosim.sensor import SensorSimulation
from hapqc.events.discovery import is_recording_source
from hapqc.events.options import RecordingOptions
from hapqc.gates import Check, Gates
from hapqc.loading.samples import Data
from hapqc.loading.sensor_streams import SensorStreams
from hapqc.metrics.box_file import write_box_file
from hapqc.report.format_checks import summarise_saturation
from hapqc.support.errors import InputError
from hapqc.support.files import StrPath, open_atomic

_log = logging.getLogger(__name__)


def find_sensor_recording(build: Build, input: Data | None, output: StrPath | None) -> Path | None:
    """Return `input` if it is one recording for the sensor ports of `build`, or None to simulate the core."""
    path = Path(input) if isinstance(input, str | Path) else None
    suffix = Path(output).suffix if output else None
    if suffix == ".csv" and "core" not in build.report:
        raise InputError(
            f"{output} needs a build with --event-input or --box-output, and {build.directory} has neither; "
            "compile with them, or name a .npz"
        )
    if suffix == ".csv" and path and not path.exists():
        raise InputError(f"{path} does not exist")
    is_recording = (
        path is not None and path.is_file() and is_recording_source(path, allow_unnamed=suffix == ".csv")
    )
    if suffix == ".csv" and not is_recording:
        raise InputError(f"{output} holds the boxes of one recording; give its file with --input")
    return path if is_recording and "core" in build.report and suffix not in (".npz", ".npy") else None


def cosimulate_recording(
    build: Build,
    path: Path,
    output_path: Path | None,
    *,
    stall: float,
    seed: int,
    trace: Path | None,
    window_us: int | None,
    recording: RecordingOptions | None,
    gates: Gates,
) -> dict[str, Any]:
    """Simulate `build` on the recording at `path`, and return the fields of a SimulationResult."""
    if not 0 <= stall < 1:
        raise InputError(f"--stall must be at least 0 and below 1, got {stall}")
    streams = SensorStreams(build, recording, window_us)
    with create_scratch_directory() as work_directory:
        simulation = SensorSimulation(build, streams, path, work_directory)
        _log.info("building and running the simulator of %s", build.directory)
        log = simulation.run_design(stall, seed, work_directory / "trace.vcd" if trace else None)
        if trace:
            with (work_directory / "trace.vcd").open("rb") as source, open_atomic(trace) as destination:
                shutil.copyfileobj(source, destination)
        mismatch_count, first_mismatch = simulation.compare_outputs(log)
        if output_path:
            write_box_file(output_path, simulation.read_detections())
    sample_count = simulation.detector.sample_count
    intervals = np.diff(log.get_completions(sample_count))
    timing = {
        "cycles_per_sample": float(intervals.mean()) if len(intervals) else float(log.latency_cycles),
        "latency_cycles": log.latency_cycles,
    }
    if mismatch_count:
        message = f"{mismatch_count:,} mismatches; the first is in {first_mismatch}"
    else:
        message = f"the RTL equals the software on all {sample_count:,} samples of {path.name}"
    saturations, saturation_checks = summarise_saturation(simulation.detector.interpreter)
    origin = "a simulation with stalls" if stall else "simulation"
    checks = [
        Check("bit_exact", not mismatch_count, message),
        *gates.check_limits(dict.fromkeys(timing) if stall else timing, origin),
        *saturation_checks,
    ]
    return timing | {
        "samples": sample_count,
        "mismatches": mismatch_count,
        "first_mismatch": first_mismatch,
        "layers": {},
        "outputs": {},
        "saturations": saturations,
        "notes": simulation.detector.notes
        + [f"the RTL raised {name}" for name, value in log.status.items() if value],
        "checks": checks,
    }
