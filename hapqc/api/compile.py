"""Compiles a model file into a build directory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from hapqc.api.sensor_ports import fit_sensor_ports, store_sensor_options
from hapqc.artifacts.build_directory import validate_destination
from hapqc.artifacts.writer import write_build
from hapqc.backends.sensor.wrapper import SensorPorts
from hapqc.dataset import Dataset
from hapqc.detection_options import DetectionOptions
from hapqc.events.options import RecordingOptions
from hapqc.events.words import EventFormat
from hapqc.gates import CheckedResult, Gates
from hapqc.interpreter.batching import validate_inputs
from hapqc.ir import Graph
from hapqc.loading.pipeline_inputs import (
    Pipeline,
    load_pipeline,
    load_pipeline_inputs,
    select_labelled_samples,
    set_calibration_samples,
)
from hapqc.loading.samples import Data
from hapqc.options import Formats, ModelOptions, PassOptions, Target
from hapqc.passes import run_passes
from hapqc.passes.format_search import select_formats
from hapqc.passes.manager.instrumentation import PassInstrumentation
from hapqc.passes.manager.pipeline import get_default_pipeline
from hapqc.report.format_checks import check_formats
from hapqc.support.errors import InputError
from hapqc.support.files import StrPath
from hapqc.support.input_guard import guard_inputs
from hapqc.support.option_fields import FRACTION, validate_options
from hapqc.targets.devices import find_device

_MAX_VALIDATED_SAMPLES = 256


@dataclass(frozen=True)
class CompileResult(CheckedResult):
    folder: Path
    report: dict[str, Any]  # as in report.json
    graph: Graph
    pass_seconds: Sequence[tuple[str, float]]
    notes: Sequence[str]  # those of the report, then those on edited files


@guard_inputs()
def compile(
    model: StrPath,
    output: StrPath | None = None,
    *,
    calib: Data | None = None,
    options: ModelOptions | None = None,
    formats: Formats | None = None,
    target: Target | None = None,
    passes: Pipeline = "default",
    plugins: Iterable[StrPath] = (),
    aids: PassOptions | None = None,
    window_us: int | None = None,
    recording: RecordingOptions | None = None,
    gates: Gates | None = None,
    max_loss: float | None = None,
    event_input: EventFormat | None = None,
    box_output: bool = False,
    detection: DetectionOptions | None = None,
) -> CompileResult:
    """Compile `model`, a .onnx, .nir or .ir file, into the directory `output`, by default build/<stem>.

    `calib` gives value ranges and firing rates. `passes` is the pipeline, which may name passes of `plugins`;
    `aids` has the options for debugging it. `window_us` and `recording` apply to event recordings in `calib`.
    `max_loss` selects the narrowest formats that lose at most that much of the metric on a labelled `calib`.
    With `event_input` the design takes a sensor's words, and with `box_output` it emits boxes.
    The build stores `detection`.
    """
    validate_options(target, gates, detection)
    if max_loss is not None and max_loss not in FRACTION:
        raise InputError(f"--max-loss is {max_loss}; give a loss from 0 to 1, such as 0.005 for half a point")
    directory = Path("build", Path(model).stem) if output is None else Path(output)
    validate_destination(directory)
    device = find_device((target or Target()).device)
    plugins = list(plugins)
    pipeline = load_pipeline(passes, plugins)
    if event_input and Path(model).suffix.lower() == ".onnx" and not (options and options.embedding):
        options = replace(options or ModelOptions(), embedding="hardware")
    graph, context, samples = load_pipeline_inputs(
        model, calib, options, formats, target, window_us, recording
    )
    ports = SensorPorts(event_input, box_output)
    graph = store_sensor_options(graph, ports, recording, detection)
    checks = []
    if max_loss is None:
        set_calibration_samples(context, samples)
    else:
        checks.append(select_formats(graph, context, select_labelled_samples(model, samples), max_loss))
    del samples  # frees the loaded file
    if plugins and passes == "default":
        context.notes.append("a plugin's passes run only where --passes names them, and it names none")
    instrumentation = PassInstrumentation(context, aids or PassOptions(), graph)
    graph = run_passes(graph, pipeline, context, instrumentation)
    if graph.schedule is None:
        remaining_passes = get_default_pipeline()[-1:] if graph.is_integer else get_default_pipeline()
        names = ",".join(step.name for step in remaining_passes)
        context.notes.append(f"to reach hardware, the pipeline continued with {names}")
        graph = run_passes(graph, remaining_passes, context, instrumentation)
    if any(ports):
        graph = fit_sensor_ports(graph, context, device, ports)
    if context.calibration:
        validate_inputs(graph, Dataset(context.calibration).select_samples(slice(_MAX_VALIDATED_SAMPLES)))
    pass_names = [name for name, _ in instrumentation.pass_seconds]
    report = write_build(directory, graph, context, device, pass_names, options or ModelOptions(), ports)
    gated_metrics = {
        name: report["estimate"][name] for name in ("lut", "ff", "bram36", "uram", "dsp", "cycles_per_sample")
    }
    checks += [*check_formats(context), *(gates or Gates()).check_limits(gated_metrics, "estimate")]
    notes = list(dict.fromkeys(context.notes))
    return CompileResult(directory, report, graph, instrumentation.pass_seconds, notes, checks=checks)
