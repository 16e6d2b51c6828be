"""The routed clock of the example detector on an ECP5.

python -m benchmarks.detector [SEEDS]
"""

import sys
from pathlib import Path

import hapqc
from benchmarks.measure import WORK_DIRECTORY
from hapqc.events.scenes import make_scenes

MODEL = Path("examples/detector.onnx")


def route_on_ecp5(seed_count: int = 3) -> None:
    target = hapqc.Target(device="lfe5u-85f", clock=150)
    build = hapqc.compile(
        MODEL, WORK_DIRECTORY / "detector_ecp5", calib=make_scenes(32, seed=2).input, target=target
    )
    result = hapqc.synthesise(build.folder, "nextpnr", seeds=seed_count)
    print(
        f"{result.resources}; {build.report['estimate']['cycles_per_sample']:,} cycles per sample by estimate"
    )
    print(f"MHz by seed: {dict(result.seeds)}; critical path: {result.critical_path}")


if __name__ == "__main__":
    route_on_ecp5(*map(int, sys.argv[1:]))
