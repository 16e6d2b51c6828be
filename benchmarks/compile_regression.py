"""CPU time of `hapqc compile` as a whole process, against another version's source tree.

    HAPQC_TEST_DATA=DIRECTORY python -m benchmarks.compile_regression OTHER_TREE [RUNS]

The versions alternate. Each time is the minimum of RUNS runs, after one that warms the caches.
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.measure import WORK_DIRECTORY, print_header, print_row, save_model
from benchmarks.suite import (
    Workload,
    get_data_path,
    load_detector,
    load_nmnist_frames,
    load_nmnist_recordings,
)
from benchmarks.workloads import Stage, build_spiking_stack, generate_spikes
from hapqc.support.tools import run_tool

NMNIST_OPTIONS = ["--source", "sinabs", "--v-min=-1"]
NARROW_OPTIONS = ["--weight-bits", "4", "--membrane-bits", "6"]


def list_calibrated_arguments(name: str, workload: Workload, *options: str) -> list[str]:
    path = (WORK_DIRECTORY / f"{name}_calibration.npy").resolve()
    np.save(path, workload.calibration)
    return [str(workload.model.resolve()), "--calib", str(path), *NARROW_OPTIONS, *options]


def list_jobs() -> dict[str, list[str]]:
    """Return the arguments of `compile` by title. Release 0.1.0 reaches every target."""
    graph = build_spiking_stack((784, 1, 1), [Stage(128), Stage(10)], 8, rate=0.1)
    spikes = generate_spikes((784, 1, 1), 8, 256, 0.1)
    perceptron, detector = Workload(save_model(graph, "timed"), spikes, spikes), load_detector()
    frames = list_calibrated_arguments("nmnist", load_nmnist_frames(), *NMNIST_OPTIONS)
    recordings = list_calibrated_arguments(
        "raw", load_nmnist_recordings(), "--fire", "gt", "--reset", "value"
    )
    return {
        "784-128-10": [str(perceptron.model.resolve())],
        "784-128-10, calibrated": list_calibrated_arguments("timed", perceptron),
        "example detector": [str(detector.model.resolve())],
        "example detector, calibrated, 30,000 cycles": list_calibrated_arguments(
            "detector", detector, "--target-cycles", "30000"
        ),
        "N-MNIST, calibrated": frames,
        "N-MNIST, default formats, labelled calibration data": [
            frames[0],
            "--calib",
            str(get_data_path("nmnist/calib.npz")),
            *NMNIST_OPTIONS,
        ],
        "N-MNIST, calibrated, 70,000 cycles": [*frames, "--target-cycles", "70000"],
        "N-MNIST, 1 ms frames, calibrated, 2 M cycles": [*recordings, "--target-cycles", "2000000"],
    }


def measure_cpu_seconds(tree: Path, arguments: list[str]) -> float:
    output_directory = (WORK_DIRECTORY / "timed").resolve()
    shutil.rmtree(output_directory, ignore_errors=True)
    start = sum(os.times()[2:4])
    run_tool(sys.executable, ["-m", "hapqc", "compile", *arguments, "-o", output_directory], tree)
    return sum(os.times()[2:4]) - start


def main(other_tree: str, run_count: str = "3") -> None:
    os.environ.update(dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"))
    os.environ["PYTHONPYCACHEPREFIX"] = str((WORK_DIRECTORY / "bytecode").resolve())
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    print_header("CPU seconds", "other tree", "this tree", "ratio")
    for title, arguments in list_jobs().items():
        runs = [
            [measure_cpu_seconds(tree, arguments) for tree in (Path(other_tree), Path.cwd())]
            for _ in range(1 + int(run_count))
        ]
        other, current = np.min(runs[1:], axis=0)
        print_row(title, f"{other:.2f}", f"{current:.2f}", f"{current / other:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
