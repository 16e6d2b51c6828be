"""The whole all-spiking SYOLOX-S on an xczu7ev. Its weights are untrained, and set for 20% firing.

python -m benchmarks.syolox [spiking-stem] [compile] [cosim] [extremes] [synth] [scaling]

With spiking-stem, the input is a frame per step, and the stem has neurons instead of SiLU.
"""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

import hapqc
from benchmarks.measure import WORK_DIRECTORY, print_header, print_row

HAS_SPIKING_STEM = "spiking-stem" in sys.argv
BUILD_DIRECTORY = WORK_DIRECTORY / ("syolox_s_spiking_stem" if HAS_SPIKING_STEM else "syolox_s")
MODEL, CALIB = BUILD_DIRECTORY.with_suffix(".onnx"), BUILD_DIRECTORY.with_suffix(".npy")
STEP_COUNT = 3
TARGET_CYCLES = 320_000
FORMATS = ["--weight-bits", "4", "--membrane-bits", "6"]


def generate_frames(frame_count: int, seed: int) -> np.ndarray:
    shape = (STEP_COUNT,) * HAS_SPIKING_STEM + (frame_count, 2, 256, 320)
    return np.random.default_rng(seed).random(shape, dtype=np.float32)


def build_network(width: float):
    from torch import nn

    from hapqc.train.models.syolox import SYOLOX, ConvUnit
    from hapqc.train.nn.export_markers import fold_time

    class FoldTime(nn.Module):
        def forward(self, frames):
            return fold_time(frames)

    network = SYOLOX("head", width, steps=STEP_COUNT)
    if not HAS_SPIKING_STEM:
        return network
    stem = network.backbone.stem.conv
    network.backbone.stem = ConvUnit(STEP_COUNT, stem.in_channels, stem.out_channels, 3)
    network.backbone.dark2[0].static = False
    return nn.Sequential(FoldTime(), network)


def export_model(path: Path, width: float = 0.5) -> Path:
    if not path.exists():
        import torch

        from hapqc import train

        network, frame = build_network(width), torch.from_numpy(generate_frames(1, seed=0))
        train.make_lively(network, frame, rate=0.2, keep=0.58, weight_bits=4)
        WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
        train.export(network, frame, path, "real:0:1")
    return path


def measure_compilation(model: Path, *options: object) -> tuple[float, float]:
    """Return the CPU seconds and peak gigabytes of a process that compiles `model` with `options`."""
    command = [
        sys.executable,
        "-m",
        "hapqc",
        "compile",
        model,
        "-o",
        model.with_suffix(""),
        *FORMATS,
        *options,
    ]
    # A child's peak memory starts from its parent's at the fork, so a small launcher starts it.
    launcher = "import os, sys; u = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0); "
    launcher += "print(u[2].ru_utime + u[2].ru_stime, u[2].ru_maxrss / 2**20); sys.exit(u[1] > 0)"
    process = subprocess.run(
        [sys.executable, "-c", launcher, *map(str, command)], stdout=subprocess.PIPE, check=True
    )
    seconds, gigabytes = map(float, process.stdout.splitlines()[-1].split())
    return seconds, gigabytes


def compile_model() -> None:
    export_model(MODEL)
    np.save(CALIB, generate_frames(1, seed=1))
    seconds, gigabytes = measure_compilation(MODEL, "--calib", CALIB, "--target-cycles", TARGET_CYCLES)
    report = json.loads((BUILD_DIRECTORY / "report.json").read_text())
    print(
        f"compile: {seconds:.0f} CPU seconds, {gigabytes:.2f} GB; estimate {report['estimate']}", flush=True
    )


def cosimulate_design() -> None:
    simulation = hapqc.cosimulate(BUILD_DIRECTORY, generate_frames(2, seed=2))
    print_header("layer", *next(iter(simulation.layers.values())))
    for name, fractions in simulation.layers.items():
        print_row(name, *(f"{fraction:.0%}" for fraction in fractions.values()))
    print(
        f"{simulation.samples} frames, {simulation.mismatches} mismatches, "
        f"{simulation.cycles_per_sample:,.0f} cycles per frame, ",
        end="",
    )
    print(f"latency {simulation.latency_cycles:,}", flush=True)
    if simulation.mismatches:
        raise SystemExit(simulation.first_mismatch)


def cosimulate_extremes() -> None:
    """Simulate a silent and a saturated frame, with stalls on the ports."""
    frames = np.zeros_like(generate_frames(2, seed=2))
    frames[..., 1, :, :, :] = 1
    simulation = hapqc.cosimulate(BUILD_DIRECTORY, frames, stall=0.3)
    print(f"a silent and a saturated frame, with stalls: {simulation.mismatches} mismatches", flush=True)
    if simulation.mismatches:
        raise SystemExit(simulation.first_mismatch)


def synthesise_design() -> None:
    result = hapqc.synthesise(BUILD_DIRECTORY, by_layer=True)
    print(f"Yosys {result.version}, by layer: {result.resources}; fits: {result.passed}", flush=True)


def measure_scaling() -> None:
    """Compare the compile time with that of a SYOLOX with a tenth of the weights, at the same rate."""
    small = export_model(WORK_DIRECTORY / "syolox_tenth.onnx", width=0.5 / 10**0.5)
    for model in (small, export_model(MODEL)):
        seconds, gigabytes = measure_compilation(model, "--target-cycles", TARGET_CYCLES)
        print(
            f"{model.stat().st_size / 4e6:.2f} M parameters: {seconds:.1f} CPU seconds, {gigabytes:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    benchmarks_by_name = {
        "compile": compile_model,
        "cosim": cosimulate_design,
        "extremes": cosimulate_extremes,
        "synth": synthesise_design,
        "scaling": measure_scaling,
    }
    for name in [name for name in sys.argv[1:] if name != "spiking-stem"] or ("compile", "cosim", "synth"):
        benchmarks_by_name[name]()
