"""Measures the sensor ports on the example detector: area in Yosys, words per cycle, and latency.

python -m benchmarks.sensor [--device lfe5u-85f] [--recording FILE.raw]
"""

import tempfile
from pathlib import Path

import typer

import hapqc
from hapqc.artifacts.reader import open_build
from hapqc.cosim.sensor import SensorSimulation
from hapqc.events import open_recording
from hapqc.events.scenes import make_scenes
from hapqc.events.synthetic import WINDOW_US, write_scene_recording
from hapqc.events.words import EventFormat
from hapqc.loading.sensor_streams import SensorStreams
from hapqc.synth.project import read_project
from hapqc.synth.yosys import run_yosys

MODEL_PATH = Path(__file__).parents[1] / "examples/detector.onnx"


def compile_example(directory: Path, event_format: EventFormat, sensor: str, device: str) -> None:
    hapqc.compile(
        MODEL_PATH,
        directory,
        calib=make_scenes(64, 2).input,
        target=hapqc.Target(device=device),
        window_us=WINDOW_US,
        recording=hapqc.RecordingOptions(sensor=sensor),
        event_input=event_format,
        box_output=True,
    )


def measure_area(directory: Path, stage: str, label: str) -> None:
    project, estimate = read_project(directory), open_build(directory).report[stage]["estimate"]
    module = open_build(directory).report[stage]["module"]
    sources = list(map(Path, project.list_module_sources(module)))
    measured = run_yosys(sources, module, project.device.family, project.rtl).resources
    print(
        label,
        *(f"{name} {measured[name]:g} (estimate {estimate[name]:g})" for name in ("lut", "ff", "bram36")),
        flush=True,
    )


def measure_timing(directory: Path, recording: Path) -> None:
    build = open_build(directory)
    with tempfile.TemporaryDirectory() as work_directory:
        simulation = SensorSimulation(build, SensorStreams(build), recording, Path(work_directory))
        log = simulation.run_design(stall=0, seed=0)
        mismatch_count, _ = simulation.compare_outputs(log)
    cycle_count = log.cycles_by_event["end s_axis"][0] - log.cycles_by_event["start s_axis"][0] + 1
    print(
        f"{recording.name}: {simulation.word_count:,} words in {cycle_count:,} cycles, "
        f"latency {log.latency_cycles:,} cycles, {mismatch_count} mismatches"
    )


def main(device: str = "xczu7ev", recording: Path | None = None) -> None:
    """Without `recording`, an EVT2 file, measure every area, and the latency on synthetic scenes."""
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name, "build")
        if recording:
            summary = open_recording(recording).summary
            compile_example(directory, "evt2", f"{summary.width}x{summary.height}", device)
        else:
            formats: tuple[EventFormat, ...] = ("aer", "evt3", "evt21", "evt2")
            for event_format in formats:
                compile_example(directory, event_format, "128x128", device)
                measure_area(directory, "event_input", event_format)
            measure_area(directory, "box_output", "boxes")
            write_scene_recording(recording := Path(name, "scenes.raw"), 8, seed=3)
        measure_timing(directory, recording)


if __name__ == "__main__":
    typer.run(main)
