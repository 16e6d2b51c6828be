from pathlib import Path
from typing import Annotated

import typer

import hapqc
from hapqc.cli.command import ModelOrDirectoryArgument, Outcome, WindowOption, get_result_fields
from hapqc.detection_options import DetectionOptions
from hapqc.events.options import RecordingOptions
from hapqc.options import ModelOptions
from hapqc.report.summary import describe_run
from hapqc.report.terminal import format_value


def run_command(
    model: ModelOrDirectoryArgument,
    file: Annotated[Path, typer.Argument(help="An event recording.")],
    *,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A .csv for the boxes.")] = None,
    video: Annotated[Path | None, typer.Option(help="A .gif or .mp4 of the events and boxes.")] = None,
    window_us: WindowOption = None,
    recording: RecordingOptions,
    detection: DetectionOptions,
    options: ModelOptions,
) -> Outcome:
    """Find timestamped boxes, or a class per sample, over a whole recording."""
    result = hapqc.detect_boxes(
        model,
        file,
        output,
        window_us=window_us,
        video=video,
        recording=recording,
        detection=detection,
        options=options,
    )
    lines = [
        f"{result.boxes:,} boxes in {describe_run(result.samples, result.arithmetic, result.saturations)}"
    ]
    lines += [f"wrote {format_value(path)}" for path in (output, video) if path] or [
        "nothing was saved; -o names a file for the boxes"
    ]
    return Outcome(
        get_result_fields(result, "notes", "checks"), "\n".join(lines), result.checks, result.notes
    )
