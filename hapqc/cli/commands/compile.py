from pathlib import Path
from typing import Annotated

import typer

import hapqc
from hapqc.cli.command import (
    CalibOption,
    ModelArgument,
    Outcome,
    PassesOption,
    PluginOption,
    TimingOption,
    WindowOption,
)
from hapqc.detection_options import DetectionOptions
from hapqc.events.options import RecordingOptions
from hapqc.events.words import EventFormat
from hapqc.gates import Gates
from hapqc.options import Formats, ModelOptions, PassOptions, Target
from hapqc.report.summary import format_summary
from hapqc.report.terminal import format_table, format_value


def run_command(
    model: ModelArgument,
    *,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default build/<stem>.")] = None,
    calib: CalibOption = None,
    window_us: WindowOption = None,
    recording: RecordingOptions,
    event_input: Annotated[
        EventFormat | None, typer.Option(help="Take a sensor's own words; needs --sensor and --window-us.")
    ] = None,
    box_output: Annotated[bool, typer.Option("--box-output", help="Emit boxes instead of maps.")] = False,
    detection: DetectionOptions,
    formats: Formats,
    max_loss: Annotated[
        float | None,
        typer.Option(help="Select the narrowest formats that lose at most this much of the metric."),
    ] = None,
    target: Target,
    options: ModelOptions,
    passes: PassesOption = "default",
    plugin: PluginOption = None,
    pass_options: PassOptions,
    time_passes: TimingOption = False,
    gates: Gates,
) -> Outcome:
    """Compile a model into a build directory of Verilog."""
    result = hapqc.compile(
        model,
        output,
        calib=calib,
        options=options,
        formats=formats,
        target=target,
        passes=passes,
        plugins=plugin or (),
        aids=pass_options,
        window_us=window_us,
        recording=recording,
        gates=gates,
        max_loss=max_loss,
        event_input=event_input,
        box_output=box_output,
        detection=detection,
    )
    data = {"folder": result.folder, **result.report}
    text = f"{format_summary(result.report)}\nwrote {format_value(result.folder)}"
    if time_passes:
        data["pass_seconds"] = result.pass_seconds
        text = f"{format_table(('pass', 'seconds'), result.pass_seconds)}\n\n{text}"
    return Outcome(data, text, result.checks, result.notes)
