"""Timestamped boxes over a whole recording."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from hapqc.artifacts.reader import open_build
from hapqc.detection_options import DetectionOptions
from hapqc.events.options import RecordingOptions
from hapqc.events.video import VIDEO_SUFFIXES, open_video
from hapqc.gates import CheckedResult
from hapqc.ir import Array
from hapqc.loading.recording_detector import RecordingDetector, apply_recording_options
from hapqc.loading.samples import load_graph
from hapqc.metrics.box_file import write_box_file
from hapqc.metrics.tasks import get_task
from hapqc.options import ModelOptions
from hapqc.report.format_checks import summarise_saturation
from hapqc.support.files import StrPath, validate_output_path
from hapqc.support.input_guard import guard_inputs
from hapqc.support.option_fields import validate_options


@dataclass(frozen=True)
class DetectionResult(CheckedResult):
    samples: int
    boxes: int
    arithmetic: str  # "float" or "integer"
    saturations: Mapping[str, int]  # by op, where there were any
    notes: Sequence[str]


@guard_inputs()
def detect_boxes(
    model: StrPath,
    file: StrPath,
    output: StrPath | None = None,
    *,
    window_us: int | None = None,
    video: StrPath | None = None,
    recording: RecordingOptions | None = None,
    detection: DetectionOptions | None = None,
    options: ModelOptions | None = None,
) -> DetectionResult:
    """Run `model`, a model file or a build directory, over the recording `file`, in bounded memory.

    `output` receives the boxes as CSV, and `video` one picture per sample.
    """
    validate_options(recording, detection, options)
    output_path = validate_output_path(output, (".csv",)) if output else None
    video_path = validate_output_path(video, VIDEO_SUFFIXES) if video else None
    recording = recording or RecordingOptions()
    notes: list[str] = []
    graph = load_graph(model, options, notes)
    graph = apply_recording_options(graph, window_us, recording, detection or DetectionOptions())
    report = open_build(Path(model)).report if Path(model).is_dir() else {}
    detector = RecordingDetector(graph, report, Path(file), recording)
    class_names = get_task(graph).get("classes") or graph.metadata.get("class_names")
    with (
        open_video(video_path, detector.framing, class_names) if video_path else nullcontext() as add_picture
    ):

        def generate_detections() -> Iterator[tuple[int, Array]]:
            for batch in detector.run_batches():
                for sample, detections in zip(
                    batch.samples, detector.find_detections(batch.values), strict=True
                ):
                    if add_picture:
                        add_picture(sample.frames, detections)
                    yield sample.end_us, detections

        if output_path:
            box_count = write_box_file(output_path, generate_detections())
        else:
            box_count = sum(len(detections) for _, detections in generate_detections())
    saturations, checks = summarise_saturation(detector.interpreter)
    arithmetic = "integer" if graph.is_integer else "float"
    return DetectionResult(
        detector.sample_count, box_count, arithmetic, saturations, notes + detector.notes, checks=checks
    )
