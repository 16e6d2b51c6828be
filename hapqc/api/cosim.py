"""Checks the Verilog of a build directory against the integer interpreter."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from hapqc import cosim
from hapqc.api.cosim_recording import cosimulate_recording, find_sensor_recording
from hapqc.artifacts.reader import open_build
from hapqc.events.options import RecordingOptions
from hapqc.gates import Check, CheckedResult, Gates
from hapqc.interpreter.ports import to_outputs
from hapqc.ir import Array
from hapqc.loading.samples import Data, enable_input_clipping, load_graph, load_with_data
from hapqc.report.format_checks import check_saturation, describe_input_changes
from hapqc.support.arrays import write_arrays
from hapqc.support.errors import InputError
from hapqc.support.files import StrPath, validate_output_path
from hapqc.support.input_guard import guard_inputs, register_input
from hapqc.support.option_fields import validate_options

_DEFAULT_SAMPLE_COUNT = 4

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SimulationResult(CheckedResult):
    samples: int
    mismatches: int
    first_mismatch: str | None
    cycles_per_sample: float  # in steady state, whatever the number of samples
    latency_cycles: int
    layers: Mapping[str, Mapping[str, float]]  # the fraction of each engine's cycles by use
    outputs: Mapping[str, Array]  # of the RTL, dequantised
    saturations: Mapping[str, int]  # by op, where there were any
    notes: Sequence[str]
    bytes_per_sample: float | None = None  # to and from external memory, if the design has any


@guard_inputs()
def cosimulate(
    folder: StrPath,
    input: Data | None = None,
    output: StrPath | None = None,
    *,
    samples: int | None = None,
    stall: float = 0.0,
    seed: int = 0,
    trace: StrPath | None = None,
    vectors: StrPath | None = None,
    clip_input: bool = False,
    window_us: int | None = None,
    recording: RecordingOptions | None = None,
    gates: Gates | None = None,
) -> SimulationResult:
    """Simulate the build directory `folder` on the first `samples` of `input`, or on data from `seed`.

    `passed` is false after a mismatch. `stall` is the probability that a port stalls in a cycle. `output`
    receives the RTL's outputs, `trace` a VCD file, and the directory `vectors` the standalone testbench's
    vectors. A build with sensor ports takes one recording as `input`, and a .csv `output` for its boxes.
    """
    validate_options(gates)
    if samples is not None and samples < 1:
        raise InputError(f"--samples must be at least 1, got {samples}")
    if not 0 <= seed < 1 << 31:
        raise InputError(f"--seed must be from 0 to {2**31 - 1}, got {seed}")
    output_path = validate_output_path(output, (".npz", ".npy", ".csv")) if output else None
    trace_path = _validate_trace_path(trace) if trace else None
    if Path(folder).is_file():
        raise InputError(f"{folder} is a file, not a build directory; create one with `hapqc compile MODEL`")
    build = open_build(Path(folder))
    for name in build.report.get("files", ()):  # the simulator reads them too
        register_input(build.directory / name)
    if recording_path := find_sensor_recording(build, input, output):
        if samples or vectors:
            raise InputError(
                f"--samples and --vectors apply to frames, but {input} is simulated whole; omit them"
            )
        return SimulationResult(
            **cosimulate_recording(
                build,
                recording_path,
                output_path,
                stall=stall,
                seed=seed,
                trace=trace_path,
                window_us=window_us,
                recording=recording,
                gates=gates or Gates(),
            )
        )
    notes = ["the core is simulated alone; --input RECORDING includes its sensor ports"] * (
        "core" in build.report
    )
    if input is None:
        graph = load_graph(build.directory)
        inputs = cosim.generate_active_inputs(graph, samples or _DEFAULT_SAMPLE_COUNT, seed)
    else:
        data = load_with_data(
            build.directory, input, None, notes, window_us, samples, recording, needs_labels=False
        )
        if samples and samples > data.count:
            notes.append(f"the input holds only {data.count} of the {samples} samples requested")
        graph = data.graph
        input_graph = enable_input_clipping(graph) if clip_input else graph
        sample_count = min(samples or data.count, data.count)
        inputs = data.encode_inputs(input_graph, sample_count)
        batches = (data.read_internal_inputs(slice(index, index + 1)) for index in range(sample_count))
        notes += describe_input_changes(input_graph, batches)
    if vectors:
        cosim.write_vectors(build.directory, graph, inputs, Path(vectors))
    _log.info("building and running the simulator of %s", folder)
    simulation = cosim.cosimulate_build(build.directory, graph, inputs, stall, seed, trace_path)
    outputs = to_outputs(graph, simulation.outputs)
    if output_path:
        write_arrays(output_path, outputs)
    if simulation.mismatches:
        message = f"{simulation.mismatches:,} mismatches; the first is in {simulation.first_mismatch}"
    else:
        message = f"the RTL equals the interpreter on {simulation.samples:,} samples"
    timing = {"cycles_per_sample": simulation.cycles_per_sample, "latency_cycles": simulation.latency_cycles}
    origin = "a simulation with stalls" if stall else "simulation"
    checks = [
        Check("bit_exact", not simulation.mismatches, message),
        *(gates or Gates()).check_limits(dict.fromkeys(timing) if stall else timing, origin),
    ]
    saturations, saturation_checks = check_saturation(graph, inputs)
    if input is not None:  # saturation on seeded data does not predict that on real data
        checks += saturation_checks
    if not stall and (missed_target := cosim.describe_missed_target(simulation, build.report)):
        if input is None:
            notes.append("the seeded samples miss the rate target; check it on your own data with --input")
        else:
            checks.append(Check("target_cycles", False, missed_target))
    values_by_field = {field.name: vars(simulation).get(field.name) for field in fields(SimulationResult)}
    result_fields: dict[str, Any] = values_by_field | {
        "outputs": outputs,
        "saturations": saturations,
        "notes": notes,
        "checks": checks,
    }
    return SimulationResult(**result_fields)


def _validate_trace_path(trace: StrPath) -> Path:
    """Validate `trace`, which may replace only an earlier trace from Verilator."""
    path = validate_output_path(trace, (".vcd",))
    with suppress(OSError), path.open("rb") as file:
        if (header := file.read(100)) and b"Generated by VerilatedVcd" not in header:
            raise InputError(
                f"--trace is {path}, which cosim did not write; move it away or name another file"
            )
    return path
