"""Loads the inputs of a pass pipeline: the passes, the graph and the calibration samples."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from hapqc.dataset import Dataset
from hapqc.events.options import RecordingOptions
from hapqc.ir import Array, Graph
from hapqc.loading.sample_sets import TARGET_KEYS, Samples
from hapqc.loading.samples import Data, load_graph, load_with_data
from hapqc.options import Formats, ModelOptions, Target
from hapqc.passes import Context, Pass, parse_pipeline
from hapqc.passes.format_search import MIN_SAMPLE_COUNT
from hapqc.support.errors import InputError
from hapqc.support.files import StrPath
from hapqc.support.input_guard import register_input
from hapqc.support.option_fields import validate_options

Pipeline = str | Sequence[Pass]

MAX_CALIBRATION_ELEMENTS = 1 << 27  # input elements
_MAX_LABELLED_ELEMENTS = 1 << 29


def load_pipeline(passes: Pipeline, plugins: Iterable[StrPath]) -> Sequence[Pass]:
    """Return `passes`, parsed if it is a string, which may name passes of `plugins`."""
    plugins = list(plugins)
    for plugin in plugins:
        register_input(plugin)
    return parse_pipeline(passes, plugins) if isinstance(passes, str) else passes


def load_graph_and_context(
    model: StrPath,
    calib: Data | None,
    options: ModelOptions | None,
    formats: Formats | None,
    target: Target | None,
    window_us: int | None,
    recording: RecordingOptions | None,
) -> tuple[Graph, Context]:
    """Load the graph of `model`, and a pass context with evenly spaced samples of `calib`."""
    graph, context, samples = load_pipeline_inputs(
        model, calib, options, formats, target, window_us, recording
    )
    set_calibration_samples(context, samples)
    return graph, context


def load_pipeline_inputs(
    model: StrPath,
    calib: Data | None,
    options: ModelOptions | None,
    formats: Formats | None,
    target: Target | None,
    window_us: int | None,
    recording: RecordingOptions | None,
) -> tuple[Graph, Context, Samples | None]:
    """Load the graph of `model`, a pass context without calibration samples, and all of `calib`."""
    validate_options(options, formats, target)
    if window_us is not None and window_us < 1:
        raise InputError(f"--window-us must be at least 1, got {window_us}")
    context = Context(formats or Formats(), target or Target())
    samples = (
        None
        if calib is None
        else load_with_data(model, calib, options, context.notes, window_us, recording=recording)
    )
    graph = samples.graph if samples else load_graph(model, options, context.notes)
    if graph.is_integer and context.formats != Formats():
        raise InputError(
            f"{model} is in integers already, so its formats are fixed; start from the float model"
        )
    if window_us is not None:  # so that later commands use the same frame length
        graph = replace(graph, metadata={**graph.metadata, "window_us": window_us})
    if recording and recording.crop:
        graph = replace(graph, metadata={**graph.metadata, "crop": str(recording.parse_crop())})
    return graph, context, samples


def set_calibration_samples(context: Context, samples: Samples | None) -> None:
    """Store evenly spaced `samples`, if there are any, and their labels in `context`."""
    if not samples:
        return
    indices = _select_spaced_indices(samples, MAX_CALIBRATION_ELEMENTS)
    if len(indices) < samples.count:
        context.notes.append(f"calibration uses {len(indices):,} of the {samples.count:,} samples")
    context.calibration = samples.read_internal_inputs(indices)
    labels = samples.targets.get("label")
    if labels is not None and labels.shape[:1] == (samples.count,):
        context.labels = labels[indices]
    elif labels is not None:
        context.notes.append(
            f"`label` is not used, since it is {list(labels.shape)} for {samples.count:,} samples"
        )


def select_labelled_samples(model: StrPath, samples: Samples | None) -> Dataset:
    """Select evenly spaced `samples` of `model` with their targets, for --max-loss."""
    hint = f"give --calib with `label`, `boxes` or `points` for at least {MIN_SAMPLE_COUNT} samples"
    if samples is None:
        raise InputError(f"--max-loss measures the task metric; {hint}")
    if samples.graph.is_integer:
        raise InputError(f"{model} is in integers already, so --max-loss has no formats to select")
    target_counts = {samples.targets[key].shape[:1] for key in samples.targets.keys() & TARGET_KEYS}
    if target_counts != {(samples.count,)} or samples.count < MIN_SAMPLE_COUNT:
        labelled_count = math.prod(min(target_counts, default=(0,)))
        raise InputError(
            f"--max-loss measures the task metric, but --calib has targets for {labelled_count} of "
            f"{samples.count} samples; {hint}"
        )
    return samples.to_dataset(_select_spaced_indices(samples, _MAX_LABELLED_ELEMENTS))


def _select_spaced_indices(samples: Samples, max_elements: int) -> Array:
    """Select evenly spaced samples within `max_elements` input elements; the first ones of a stream."""
    count = min(samples.count, max(samples.count * max_elements // samples.element_count, 1))
    return np.arange(count) * (count if samples.graph.stateful else samples.count) // count
