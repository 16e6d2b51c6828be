"""Writes the synthetic inputs of `benchmarks.commands` into the working directory.

The models are untrained spiking classifiers, and the labels are their own predictions on random spikes.
"""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

import hapqc
from benchmarks import streaming
from benchmarks.command_models import build_module
from benchmarks.commands import (
    CHANNELS,
    EVENTS,
    FEW_SAMPLES,
    RECORDINGS,
    SAMPLES,
    SCENES,
    SIMULATED_SCENES,
    SYNTHESISED_WEIGHTS,
)
from benchmarks.events import write_recording
from benchmarks.workloads import Stage, build_spiking_stack, generate_spikes
from hapqc import ir
from hapqc.events.synthetic import WINDOW_US, write_scene_recording
from hapqc.frontends.onnx import write_onnx

FIRING_RATE, CLASS_COUNT = 0.1, 10
MEDIUM_WIDTHS, LARGE_WIDTHS = (16, 32, 32), (64, 128, 112)
FORMATS = hapqc.Formats(weight_bits=4)


def build_classifier(shape: ir.Shape, stages: list[Stage], step_count: int) -> ir.Graph:
    body = build_spiking_stack(shape, stages, step_count, FIRING_RATE)
    features = body.types[body.ops[-1].name]
    weight = np.random.default_rng(0).normal(size=(CLASS_COUNT, features.channels * features.pixels, 1, 1))
    weight = (weight - weight.mean(axis=1, keepdims=True)) * 2 / np.sqrt(weight.shape[1])
    head = (
        ir.Flatten("flat", (body.ops[-1].name,)),
        ir.Conv("head", ("flat",), weight.astype(np.float32), np.full(CLASS_COUNT, 0.3, np.float32)),
        ir.Neuron("votes", ("head",), ir.to_parameter(0.5), ir.to_parameter(1), reset="subtract"),
    )
    return replace(body, ops=body.ops + head, outputs=(ir.Port("y", "votes", "T,B,F"),))


def list_stages(widths: tuple[int, ...]) -> list[Stage]:
    return [Stage(width, kernel, 2) for width, kernel in zip(widths, (5, 3, 3), strict=True)]


def compile_model(name: str, directory: str, target: hapqc.Target) -> None:
    build = hapqc.compile(f"{name}.onnx", directory, calib=f"{name}.npy", formats=FORMATS, target=target)
    print(f"{directory}: {build.report['estimate']['lut']:,} LUTs")


def write_model(name: str, graph: ir.Graph) -> None:
    Path(f"{name}.onnx").write_bytes(write_onnx(graph))
    np.save(
        f"{name}.npy", generate_spikes(graph.types["x"].shape, graph.steps, 32, FIRING_RATE).astype(np.uint8)
    )
    compile_model(name, name, hapqc.Target(device="xck26"))
    weight_count = sum(op.weight.size for op in graph.ops if isinstance(op, ir.Conv))
    print(f"{name}: {weight_count:,} weights")


def write_data(model: str, sample_count: int) -> None:
    graph = hapqc.load_graph(model)
    x = generate_spikes(graph.types["x"].shape, graph.steps, sample_count, FIRING_RATE, seed=1).astype(
        np.uint8
    )
    labels = hapqc.run(model, x).outputs["y"].sum(axis=0).argmax(axis=1)
    np.savez(f"{model}-{sample_count}.npz", input=x, label=labels)


def write_detector() -> None:
    """Copy the example detector, build it with sensor ports, and write recordings for it."""
    shutil.copy(Path(__file__).parents[1] / "examples/detector.onnx", ".")
    recording = hapqc.RecordingOptions(sensor="128x128")
    hapqc.compile(
        "detector.onnx",
        "sensor",
        event_input="evt2",
        box_output=True,
        window_us=WINDOW_US,
        recording=recording,
    )
    for scene_count in {*SIMULATED_SCENES.sizes, *SCENES.sizes}:
        write_scene_recording(f"scenes-{scene_count}.raw", scene_count, seed=3)
    hapqc.detect_boxes("sensor", f"scenes-{SCENES.sizes[-1]}.raw")  # compiles its kernels


def write_training_inputs() -> None:
    """Write a point tracker, random targets for it and for ARSNN, and a detector with its recordings."""
    body, rng = (
        build_spiking_stack((2, 34, 34), list_stages(MEDIUM_WIDTHS), 10, FIRING_RATE),
        np.random.default_rng(0),
    )
    weight = rng.normal(size=(1, MEDIUM_WIDTHS[-1], 1, 1)).astype(np.float32)
    head = (
        ir.Conv("map", (body.ops[-1].name,), weight, np.zeros(1, np.float32)),
        ir.TimeReduce("mean", ("map",), "mean"),
    )
    tracker = replace(body, ops=body.ops + head, outputs=(ir.Port("y", "mean", "B,C,H,W"),))
    Path("tracker.onnx").write_bytes(write_onnx(tracker))
    for count in FEW_SAMPLES.sizes:
        spikes = np.load(f"medium-{count}.npz")["input"]
        np.savez(f"tracker-{count}.npz", input=spikes, points=rng.uniform(0, 34, (count, 2)))
        slices = rng.integers(3, size=(count, 2, 2, 16, 16), dtype=np.uint8)
        np.savez(f"arsnn-16-{count}.npz", input=slices, label=rng.integers(16, size=(count, 4, 4)))
    streaming.write_detector(Path("gen1.onnx"))
    for recording_count in RECORDINGS.sizes:
        streaming.write_recordings(Path(f"gen1-{recording_count}"), recording_count)


def main() -> None:
    write_model("tiny", build_classifier((2, 4, 4), [Stage(4, 3, 2)], 4))
    write_model("small", build_classifier((2, 8, 8), [Stage(12, 3, 2)], 4))
    for name, widths in (("medium", MEDIUM_WIDTHS), ("large", LARGE_WIDTHS)):
        write_model(name, build_classifier((2, 34, 34), list_stages(widths), 10))
    compile_model("medium", "shared", hapqc.Target(architecture="shared"))
    for name in SYNTHESISED_WEIGHTS.sizes:
        compile_model(name, f"{name}-shared", hapqc.Target(architecture="shared", target_cycles=10**6))
        compile_model(name, f"{name}-ecp5", hapqc.Target(device="lfe5u-85f", target_cycles=10**6))
    for model, scale in (("small", FEW_SAMPLES), ("medium", FEW_SAMPLES), ("medium", SAMPLES)):
        for sample_count in scale.sizes:
            write_data(model, sample_count)
    hapqc.run("medium", f"medium-{SAMPLES.sizes[-1]}.npz")  # compiles its kernels
    write_detector()
    write_training_inputs()
    for channel_count in CHANNELS.sizes:
        hapqc.export(*build_module(channel_count), f"arsnn-{channel_count}.onnx", "uint4")
    for million_count in EVENTS.sizes:
        write_recording(Path(f"{million_count}.dat"), million_count * 1_000_000)


if __name__ == "__main__":
    main()
