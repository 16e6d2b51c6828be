"""Whole detectors on shared engines: compile time, simulated cycles and traffic, and Yosys's area.

python -m benchmarks.shared automotive|syolox-xc7z020|syolox-ecp5 [STEP...]

A step is compile, cosim, noise, anchors or synth, and for the ULX3S route or system.
The automotive detector is in HAPQC_TEST_DATA/automotive. SYOLOX-S is untrained.
"""

import json
import os
import resource
import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np

import hapqc
from benchmarks import syolox
from benchmarks.measure import NARROW_FORMATS, WORK_DIRECTORY
from hapqc.events.framing import Framing
from hapqc.events.sample_stream import SampleStream

_TARGETS = {
    "automotive": hapqc.Target(device="xck26", max_dsp=1248),
    "syolox-xc7z020": hapqc.Target(device="xc7z020", fps=30, clock=100, max_dsp=220),
    "syolox-ecp5": hapqc.Target(device="lfe5u-85f", max_dsp=156, max_bram=96, max_lut=26_000),
}
_KEEP_STATE = hapqc.ModelOptions(keep_state=True)
_ANCHOR_COUNT = 6
_FIRST_TEST_FRAME = 26  # at 1.3 s; frames.npz, the calibration data, ends at 1.2 s
_ULX3S_MHZ = 50


def get_automotive_path(name):
    return Path(os.environ["HAPQC_TEST_DATA"], "automotive", name)


def load_frames(name, count):
    """Return `count` frames that calibration did not use; for the automotive detector, of real traffic."""
    if name != "automotive":
        return syolox.generate_frames(count, seed=2)
    recording = hapqc.RecordingOptions().open_file(get_automotive_path("traffic.raw"))
    metadata = {"window_us": 50_000, "representation": "time-surface"}
    framing = Framing.from_metadata(metadata, recording.size, 1, (6, 360, 640))
    samples = islice(SampleStream(recording, framing), _FIRST_TEST_FRAME, _FIRST_TEST_FRAME + count)
    return np.stack([sample.frames for sample in samples], axis=1)


def compile_model(name):
    if name == "automotive":
        model, formats = get_automotive_path("model.onnx"), hapqc.Formats(weight_bits=8, activation_bits=8)
        arguments = {"calib": get_automotive_path("frames.npz"), "options": _KEEP_STATE, "formats": formats}
    else:
        model = syolox.export_model(syolox.MODEL)
        arguments = {"calib": syolox.generate_frames(1, seed=1), "formats": NARROW_FORMATS}
    start = time.process_time()
    report = hapqc.compile(model, WORK_DIRECTORY / name, target=_TARGETS[name], **arguments).report
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"compile: {time.process_time() - start:.0f} CPU seconds, {gigabytes:.2f} GB")
    print(json.dumps({key: report[key] for key in ("engine", "estimate")}), flush=True)


def simulate_frames(name, frames):
    result = hapqc.cosimulate(WORK_DIRECTORY / name, frames)
    print(
        f"{result.samples} frames, {result.mismatches} mismatches, {result.cycles_per_sample:,.0f} cycles "
        f"and {result.bytes_per_sample:,.0f} bytes per frame",
        flush=True,
    )


def cosimulate_design(name):
    simulate_frames(name, load_frames(name, 2))


def cosimulate_noise(name):
    simulate_frames(name, np.random.default_rng(0).random(load_frames(name, 2).shape, np.float32))


def compute_scores(outputs):
    """Return the best object score of every anchor in the automotive detector's `outputs`."""
    scores = []
    for level in outputs.values():
        logits = level[..., 4 * _ANCHOR_COUNT :, :, :].reshape(-1, _ANCHOR_COUNT, 4, *level.shape[-2:])
        weights = np.exp(logits - logits.max(axis=2, keepdims=True))
        scores.append((weights[:, :, 1:].max(axis=2) / weights.sum(axis=2)).ravel())
    return np.concatenate(scores)


def compare_anchors(name):
    frames = load_frames(name, 16)
    floats = compute_scores(hapqc.run(get_automotive_path("model.onnx"), frames, options=_KEEP_STATE).outputs)
    integers = compute_scores(hapqc.run(WORK_DIRECTORY / name, frames).outputs)
    is_confident = np.maximum(floats, integers) > 0.3
    agreement = (np.minimum(floats, integers)[is_confident] > 0.2).mean()
    print(f"of {is_confident.sum():,} anchors over 0.3 in either, {agreement:.1%} are over 0.2 in the other")


def synthesise_design(name):
    result = hapqc.synthesise(WORK_DIRECTORY / name)
    print(f"Yosys {result.version}: {result.resources}; fits: {result.passed}", flush=True)


def route_system(name):
    result = hapqc.deploy(WORK_DIRECTORY / name, "ulx3s-85f", clock=_ULX3S_MHZ, seeds=1)
    print(f"{result.checks[0].message}; {result.resources}", flush=True)


def simulate_system(name):
    frames = load_frames(name, 1)
    result = hapqc.deploy(WORK_DIRECTORY / name, "ulx3s-85f", clock=_ULX3S_MHZ, simulate=True, input=frames)
    print(f"{result.mismatches} mismatches, {result.cycles:,} cycles with LiteDRAM and the host", flush=True)


if __name__ == "__main__":
    benchmarks_by_name = {
        "compile": compile_model,
        "cosim": cosimulate_design,
        "noise": cosimulate_noise,
        "anchors": compare_anchors,
        "synth": synthesise_design,
        "route": route_system,
        "system": simulate_system,
    }
    for step in sys.argv[2:] or ("compile", "cosim", "synth"):
        benchmarks_by_name[step](sys.argv[1])
