"""The accuracy and hardware of `compile --max-loss` on N-MNIST, beside default formats.

HAPQC_TEST_DATA=DIRECTORY python -m benchmarks.max_loss

Each row is the design with the least estimated area x cycles of TARGETS, measured in Yosys and Verilator.
"""

import time

import hapqc
from benchmarks.measure import WORK_DIRECTORY, print_header, print_row
from benchmarks.suite import get_data_path, load_nmnist_frames

TARGETS = (9000, 14_000, 24_000)


def estimate_cost(build: hapqc.CompileResult) -> float:
    estimate = build.report["estimate"]
    return max(estimate["lut_sites"], estimate["ff"] / 2) * estimate["cycles_per_sample"]


def main() -> None:
    workload = load_nmnist_frames()
    print_header(
        "formats", "test accuracy", "area", "RAMB36", "cycles", "area x cycles", "mismatches", "compile, s"
    )
    for name, max_loss in (("default", None), ("max-loss", 0.005)):
        start_time = time.process_time()
        directory = hapqc.compile(
            workload.model,
            WORK_DIRECTORY / f"formats_{name}",
            calib=get_data_path("nmnist/train.npz"),
            options=workload.options,
            max_loss=max_loss,
        ).folder
        seconds = time.process_time() - start_time
        builds = [
            hapqc.compile(
                directory / "graph.ir",
                f"{directory}_{cycles}",
                target=hapqc.Target(target_cycles=cycles),
                passes="tile",
            )
            for cycles in TARGETS
        ]
        best = min(builds, key=estimate_cost).folder
        accuracy = hapqc.evaluate(best, get_data_path("nmnist/test.npz")).metrics["accuracy"]
        simulation, used = hapqc.cosimulate(best, workload.test), hapqc.synthesise(best)
        area, cycles = max(used.lut_sites, used.ff / 2), simulation.cycles_per_sample
        print_row(
            name,
            f"{accuracy:.2%}",
            area,
            str(used.bram36),
            cycles,
            area * cycles,
            simulation.mismatches,
            seconds,
        )


if __name__ == "__main__":
    main()
