"""Loads a model or build directory together with its data."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from hapqc.artifacts.reader import open_build
from hapqc.artifacts.report_schema import GRAPH_FILE
from hapqc.events.discovery import is_recording_source
from hapqc.events.options import RecordingOptions
from hapqc.frontends import load_model
from hapqc.frontends.errors import UnknownStepCountError
from hapqc.frontends.reference import read_reference
from hapqc.frontends.validation import validate_reference
from hapqc.interpreter.ports import count_samples, get_model_inputs
from hapqc.ir import Array, Graph, Input
from hapqc.ir.text import read_graph
from hapqc.loading.recordings import load_model_frames
from hapqc.loading.sample_sets import TARGET_KEYS, ArraySamples, RecordingSamples, Samples
from hapqc.options import ModelOptions
from hapqc.support.arrays import read_arrays
from hapqc.support.errors import InputError, Problem
from hapqc.support.files import StrPath
from hapqc.support.input_guard import register_input
from hapqc.support.option_fields import format_option_name, validate_options, validate_ranges

Data = StrPath | Array | Mapping[str, Array]  # a file, a directory of recordings, or arrays

_log = logging.getLogger(__name__)


def load_graph(
    source: StrPath,
    options: ModelOptions | None = None,
    notes: list[str] | None = None,
    sample_shape: tuple[int, ...] | None = None,
) -> Graph:
    """Load `source`: the float graph of a .onnx or .nir file, or the graph of a .ir file or build directory.

    Assumptions are appended to `notes`. `sample_shape`, the shape of the input data, may determine the step
    count.
    """
    options = options or ModelOptions()
    graph = _read_graph(Path(source), replace(options, point_radius=None), notes, sample_shape)
    if (radius := options.point_radius) is None:
        return graph
    validate_ranges(options, "model")
    task = {**graph.metadata.get("task", {}), "radius": float(radius)}
    return replace(graph, metadata={**graph.metadata, "task": task})


def _read_graph(
    path: Path, options: ModelOptions, notes: list[str] | None, sample_shape: tuple[int, ...] | None
) -> Graph:
    _log.info("reading %s", path)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    register_input(path)
    if not _is_ir_source(path):
        return load_model(path, options, notes, sample_shape)
    graph = _read_ir(path, replace(options, reference=None))
    notes = [] if notes is None else notes
    if options.reference is not None and graph.is_integer:
        notes.append("ignored, since the design is already in integers: --reference")
    elif options.reference is not None:
        validate_reference(graph, read_reference(Path(options.reference)), options, notes)
    return graph


def load_with_data(
    source: StrPath,
    data: Data,
    options: ModelOptions | None = None,
    notes: list[str] | None = None,
    window_us: int | None = None,
    limit: int | None = None,
    recording: RecordingOptions | None = None,
    *,
    needs_labels: bool = True,
    class_names: list[str] | None = None,
) -> Samples:
    """Load the graph, and `data` checked against it.

    For a directory of recordings, `limit` bounds the sample count, `class_names` replaces the model's,
    and labels are read only if `needs_labels`.
    """
    validate_options(recording)
    options, notes = options or ModelOptions(), [] if notes is None else notes
    recording = recording or RecordingOptions()
    has_recording_options = window_us is not None or recording != RecordingOptions()
    if isinstance(data, Mapping):
        arrays = {key: np.asarray(value) for key, value in data.items()}
    elif isinstance(data, np.ndarray):
        arrays = {"input": data}
    elif Path(data).exists() and is_recording_source(Path(data), allow_unnamed=has_recording_options):
        # The model sets the size of the frames; if it leaves the steps open, the recordings set those.
        model_notes: list[str] = []
        graph, is_open = _load_with_open_steps(source, options, model_notes)
        if options.reference is not None and window_us is not None:
            # The length of a reference must not truncate the recordings.
            with suppress(InputError):
                _, is_open = _load_with_open_steps(source, replace(options, reference=None), [])
        notes += [] if is_open else model_notes
        if class_names:
            graph = replace(graph, metadata={**graph.metadata, "class_names": class_names})
        frames, targets, metadata = load_model_frames(
            graph,
            Path(data),
            recording,
            has_open_steps=is_open,
            window_us=window_us,
            limit=limit,
            needs_labels=needs_labels,
            notes=notes,
        )
        if is_open:
            graph = load_graph(source, replace(options, steps=frames.source.shape[0]), notes)
        graph = replace(graph, metadata={**graph.metadata, **metadata}) if metadata else graph
        return RecordingSamples(graph, targets, frames.source.shape[1], frames)
    else:
        try:
            arrays = read_arrays(Path(data))
        except InputError as error:
            raise _add_model_errors(source, options, error) from error
    if recording.crop is not None:
        notes.append(
            f"--crop {recording.crop} applies to event recordings, so the sample array is not cropped"
        )
    shapes = [array.shape for key, array in arrays.items() if key not in TARGET_KEYS]
    shape = arrays["input"].shape if "input" in arrays else next(iter(shapes), None)
    return _match_arrays(load_graph(source, options, notes, shape), arrays)


def enable_input_clipping(graph: Graph) -> Graph:
    """Return `graph` with inputs that round and clip values outside their format."""
    return replace(
        graph, ops=tuple(replace(op, clip=True) if isinstance(op, Input) else op for op in graph.ops)
    )


def _is_ir_source(path: Path) -> bool:
    if path.is_dir() or path.suffix == ".ir":
        return True
    with path.open("rb") as file:
        return file.read(8) == b"hapqc-ir"


def _match_arrays(graph: Graph, arrays: Mapping[str, Array]) -> Samples:
    names = [port.name for port in get_model_inputs(graph)]
    keys = {name: "input" if len(names) == 1 and "input" in arrays else name for name in names}
    if any(key not in arrays for key in keys.values()):
        expected = "the key `input`" if len(names) == 1 else f"the keys {', '.join(names)}"
        raise InputError(
            f"the data needs {expected}, but has {', '.join(arrays) or 'no arrays'}; name them in numpy.savez"
        )
    inputs = {name: arrays[key] for name, key in keys.items()}
    targets = {key: array for key, array in arrays.items() if key not in keys.values()}
    return ArraySamples(graph, targets, count_samples(graph, inputs), inputs)


def _load_with_open_steps(source: StrPath, options: ModelOptions, notes: list[str]) -> tuple[Graph, bool]:
    """Return the graph of `source`, and whether its step count is a placeholder for an unknown one."""
    graph_notes: list[str] = []
    try:
        graph = load_graph(source, options, graph_notes)
    except UnknownStepCountError:
        if options.steps is not None:
            raise
        return load_graph(source, replace(options, steps=2)), True
    notes += graph_notes
    return graph, False


def _add_model_errors(source: StrPath, options: ModelOptions, error: InputError) -> InputError:
    """Return the data's `error`, combined with the errors of the model `source` if it has any."""
    try:
        _load_with_open_steps(source, options, [])
    except InputError as model_error:
        problems = [
            Problem("model", model_error.summary),
            *model_error.problems,
            Problem("data", error.summary),
        ]
        return InputError("neither the model nor the data can be used", problems)
    return InputError(error.summary, error.problems)


def _read_ir(path: Path, options: ModelOptions) -> Graph:
    build = open_build(path) if path.is_dir() else None
    graph = read_graph(build.directory / GRAPH_FILE if build else path)
    stored_options = build and build.report.get("model_options")
    build_options = (stored_options if isinstance(stored_options, dict) else {}) | {
        "steps": graph.steps,
        "keep_state": graph.stateful,
    }
    problems = [
        Problem(
            format_option_name(key),
            f"is {value}, but the graph has {build_options.get(key)}; omit it, or compile again",
        )
        for key, value in vars(options).items()
        if value is not None and value is not False and value != build_options.get(key)
    ]
    if problems:
        raise InputError(f"{path} is IR, and these options apply only to a model file", problems)
    return graph
