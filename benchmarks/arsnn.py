"""`EventDetector` with ARSNN in hardware, from EVT2 words to boxes; untrained, on synthetic events.

python -m benchmarks.arsnn [narrow] [full]

narrow simulates a SYOLOX of width 1/16 at 64x64. full estimates SYOLOX-S at 256x320 on the xczu7ev.
"""

import sys
from pathlib import Path

import numpy as np
import torch

import hapqc
from benchmarks.measure import WORK_DIRECTORY
from hapqc.events.synthetic import WINDOW_US, write_scene_recording
from hapqc.train import export, make_lively
from hapqc.train.models.syolox import SYOLOX, EventDetector

FORMATS = hapqc.Formats("uint4", weight_bits=4, membrane_bits=6, activation_bits=8)


def build_detector(name: str, width: float, size: tuple[int, int], sensor: str, cycles: int) -> Path:
    model = WORK_DIRECTORY / f"arsnn_{name}.onnx"
    slices = np.random.default_rng(0).poisson(0.1, (2, 4, 2, *size)).astype(np.float32)
    if not model.exists():
        WORK_DIRECTORY.mkdir(parents=True, exist_ok=True)
        detector, example = EventDetector(SYOLOX("head", width), size), torch.from_numpy(slices)
        make_lively(detector, example, rate=0.2, keep=0.58, weight_bits=4)
        export(detector, example, model, metadata={"task": detector.decoder.task()})
    build = hapqc.compile(
        model,
        model.with_suffix(""),
        calib=slices,
        formats=FORMATS,
        target=hapqc.Target(target_cycles=cycles),
        window_us=WINDOW_US,
        recording=hapqc.RecordingOptions(sensor=sensor),
        event_input="evt2",
        box_output=True,
        detection=hapqc.DetectionOptions(min_score=0.001),
    )
    embedding = [layer for layer in build.report["layers"] if layer["name"].startswith("embedding")]
    totals = {
        key: sum(layer["estimate"][key] for layer in embedding) for key in ("lut_sites", "ff", "bram36")
    }
    print(f"{name}: estimate {build.report['estimate']}\nembedding: {totals}", flush=True)
    return build.folder


def simulate_narrow_detector() -> None:
    directory = build_detector("narrow", 1 / 16, (64, 64), "128x128", 40_000)
    recording, rtl_path, software_path = (WORK_DIRECTORY / f"arsnn{x}" for x in (".raw", "_rtl.csv", ".csv"))
    write_scene_recording(recording, 4, seed=0)
    simulation = hapqc.cosimulate(directory, recording, rtl_path, stall=0.2)
    hapqc.detect_boxes(directory, recording, software_path)
    rows = rtl_path.read_text().splitlines()
    print(
        f"{simulation.samples} samples, {simulation.mismatches} mismatches, {len(rows) - 1} boxes, "
        f"equal to detect's: {rows == software_path.read_text().splitlines()}; "
        f"{simulation.cycles_per_sample:,.0f} cycles per sample"
    )


if __name__ == "__main__":
    names = sys.argv[1:] or ("narrow", "full")
    if "narrow" in names:
        simulate_narrow_detector()
    if "full" in names:
        build_detector("full", 0.5, (256, 320), "304x240", 400_000)
