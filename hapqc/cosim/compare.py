"""Runs the RTL and the integer interpreter, and compares the stream of every op."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from hapqc import ir
from hapqc.cosim.execution import run_simulator
from hapqc.cosim.results import MAX_RECORDED_BYTES, SLOT_USES, CosimResult, add_mismatches, save_trace
from hapqc.cosim.scratch import create_scratch_directory
from hapqc.cosim.shared import cosimulate_shared
from hapqc.cosim.simulator import get_or_build_simulator
from hapqc.cosim.steady_state import MIN_STALLED_COUNT
from hapqc.cosim.testbench import Testbench
from hapqc.interpreter import Interpreter
from hapqc.ir import Array
from hapqc.support.errors import CheckError, InputError

_MIN_SAMPLES_PER_RUN = 4
_TYPICAL_EXTRA_COUNT = 2  # samples that are simulated to reach the steady state


def cosimulate_build(
    directory: Path,
    graph: ir.Graph,
    inputs: Mapping[str, Array],
    stall: float = 0.0,
    seed: int = 0,
    trace: Path | None = None,
    interrupt: int = 0,
) -> CosimResult:
    """Simulate the build in `directory` on `inputs`, and compare each stream with the ops of `graph`.

    Each port stalls for the fraction `stall` of the cycles, drawn from `seed`. `trace` is the waveform file.
    A nonzero `interrupt` resets the design after that many cycles and restarts the simulation.
    """
    if not 0 <= stall < 1:
        raise InputError(f"--stall is {stall}; set it to a fraction of the cycles, at least 0 and below 1")
    testbench = Testbench(directory)
    if "memory" in testbench.streams:
        return cosimulate_shared(testbench, graph, inputs, stall, seed, trace, interrupt)
    sample_count = next(iter(inputs.values())).shape[1]
    simulated_count = sample_count + (MIN_STALLED_COUNT if stall else _TYPICAL_EXTRA_COUNT)
    program = get_or_build_simulator(
        testbench, simulated_count * testbench.streams["cycles"], trace is not None
    )
    is_single_run = graph.stateful or trace is not None
    run_count = (
        1
        if is_single_run
        else max(sample_count // max(MAX_RECORDED_BYTES // testbench.recorded_bytes, _MIN_SAMPLES_PER_RUN), 1)
    )
    result, interpreter = CosimResult(), Interpreter(graph)
    chunks: list[dict[str, Array]] = []
    cycle_count = 0.0
    slot_counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for indices in np.array_split(np.arange(sample_count), run_count):
        batch = {name: x[:, indices[0] : indices[-1] + 1] for name, x in inputs.items()}
        with create_scratch_directory() as work_directory:
            testbench.write_vectors(work_directory, batch)
            options: dict[str, int | Path] = {"folder": work_directory, "samples": len(indices), "seed": seed}
            options |= {
                "stall": int(stall * 65536),
                "interrupt": interrupt,
                "waves": work_directory / "trace.vcd",
            }
            try:
                log = run_simulator(program, testbench, options)
            except CheckError:  # the waveforms show the hang
                save_trace(work_directory / "trace.vcd", trace)
                raise
            save_trace(work_directory / "trace.vcd", trace)
            testbench.check_recordings(work_directory, len(indices))
            chunks.append(testbench.read_outputs(work_directory))
            _compare_streams(testbench, work_directory, interpreter, batch, chunks[-1], result)
        if not log.has_passed:
            result.mismatches += 1
            result.first_mismatch = (
                result.first_mismatch or "tlast does not mark the last word of each sample"
            )
        result.latency_cycles = result.latency_cycles or log.latency_cycles
        result.samples += len(indices)
        cycle_count += log.cycles_per_sample * len(indices)
        for index, name in enumerate(testbench.streams["engines"]):
            slot_counts[name].update(dict(zip(SLOT_USES, log.count_slot_uses(index), strict=True)))
    result.cycles_per_sample = cycle_count / sample_count
    result.outputs = {name: np.concatenate([chunk[name] for chunk in chunks], axis=1) for name in chunks[0]}
    result.layers = {
        name: {use: count / max(uses.total(), 1) for use, count in uses.items()}
        for name, uses in slot_counts.items()
    }
    return result


def _compare_streams(
    testbench: Testbench,
    work_directory: Path,
    interpreter: Interpreter,
    inputs: Mapping[str, Array],
    outputs: Mapping[str, Array],
    result: CosimResult,
) -> None:
    """Add the mismatches between the recordings in `work_directory` and `interpreter` to `result`."""
    probe_indices = {probe["value"]: index for index, probe in enumerate(testbench.streams["probes"])}
    layers_by_op = {probe["value"]: probe["layer"] for probe in testbench.streams["probes"]}

    def read_recordings(name: str, expected: Array) -> list[Array]:
        probes = [testbench.read_probe(work_directory, probe_indices[name])] if name in probe_indices else []
        return [*probes, *([outputs[name]] if name in outputs else [])]

    add_mismatches(result, interpreter, inputs, read_recordings, layers_by_op)
