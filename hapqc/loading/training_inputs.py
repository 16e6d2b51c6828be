"""Loads the model and data of train, prune and search, and saves the resulting model."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.events.options import RecordingOptions
from hapqc.frontends.onnx import write_onnx
from hapqc.frontends.round_trip import read_onnx, reload_graph
from hapqc.interpreter.batching import iterate_batches, validate_inputs
from hapqc.ir.formats import InputFormat
from hapqc.loading.sample_sets import TARGET_KEYS, Samples
from hapqc.loading.samples import Data, load_with_data
from hapqc.metrics import score_dataset
from hapqc.options import Formats, ModelOptions
from hapqc.passes.stored_formats import has_widths, to_canonical, to_integers
from hapqc.quantisation.settings import FormatSettings
from hapqc.support.errors import InputError
from hapqc.support.files import StrPath, write_file
from hapqc.support.option_fields import validate_options

_VALIDATION_FRACTION, _MAX_VALIDATION_SAMPLES, _MIN_SAMPLES_TO_SPLIT = 0.1, 2000, 50


@dataclass(frozen=True, eq=False)
class TrainingInputs:
    graph: ir.Graph
    samples: Samples  # all of the data, in the model's own layouts
    data: Dataset
    validation: Dataset | None
    notes: list[str]

    def score_graph(self, graph: ir.Graph, in_integers: bool = False) -> dict[str, float]:
        """Return the metrics of `graph` on the validation set, as `eval` does; quantised if `in_integers`."""
        if self.validation is None:
            return {}
        graph = to_integers(to_canonical(graph)) if in_integers else graph
        return score_dataset(graph, self.validation)


def load_training_inputs(
    model: StrPath,
    data: Data,
    validation: Data | None,
    formats: Formats,
    options: ModelOptions | None,
    ignore_label: int | None,
    window_us: int | None,
    recording: RecordingOptions | None = None,
) -> TrainingInputs:
    """Load `model` and `data`. Without `validation`, a fixed tenth of labelled data is held out."""
    validate_options(options, formats)
    notes: list[str] = []
    samples = _validate_targets(load_with_data(model, data, options, notes, window_us, recording=recording))
    graph = samples.graph
    if graph.is_integer:
        raise InputError(f"{model} is in integers already; give the .onnx or .nir file that it came from")
    FormatSettings(graph, formats)  # raises for unknown layers and invalid widths
    training_set, validation_set = (
        _split_validation_set(samples, notes) if validation is None else (samples.to_dataset(), None)
    )
    if validation is not None:
        options = replace(options or ModelOptions(), steps=graph.steps)
        class_names = graph.metadata.get("class_names")
        validation_set = _validate_targets(
            load_with_data(
                model, validation, options, [], window_us, recording=recording, class_names=class_names
            )
        ).to_dataset()
    metadata: dict[str, Any] = dict(graph.metadata) | ({"window_us": window_us} if window_us else {})
    if ignore_label is not None:
        metadata["task"] = {**metadata.get("task", {}), "ignore_label": ignore_label}
    graph = replace(graph, metadata=metadata)
    if formats.input_format or has_widths(graph, formats):
        graph = _assign_input_formats(
            graph, formats, [dataset for dataset in (training_set, validation_set) if dataset], notes
        )
    # Stored formats name the ops of the canonical graph as it comes back from a file.
    graph = reload_graph(to_canonical(graph)) if has_widths(graph, formats) else graph
    return TrainingInputs(graph, samples, training_set, validation_set, notes)


def save_model(graph: ir.Graph, path: Path) -> ir.Graph:
    """Write `graph` to `path` as ONNX, and return the graph that other commands will read from it."""
    saved = read_onnx(content := write_onnx(graph))
    layers = saved.metadata.get("formats", {}).get("layers", {})
    if layers.keys() - saved.by_name.keys():  # lifting drops feedback whose weights all rounded to zero
        formats = {"layers": {name: layer for name, layer in layers.items() if name in saved.by_name}}
        return save_model(replace(saved, metadata={**saved.metadata, "formats": formats}), path)
    write_file(path, content)
    return saved


def _validate_targets(samples: Samples) -> Samples:
    for key in samples.targets.keys() & TARGET_KEYS:
        if (shape := samples.targets[key].shape)[:1] != (samples.count,):
            raise InputError(f"`{key}` has the shape {list(shape)}, but there are {samples.count} samples")
    return samples


def _split_validation_set(samples: Samples, notes: list[str]) -> tuple[Dataset, Dataset | None]:
    if samples.targets.keys().isdisjoint(TARGET_KEYS):
        return samples.to_dataset(), None
    if samples.count < _MIN_SAMPLES_TO_SPLIT:
        notes.append(f"{samples.count} samples are too few to hold some out; --validation gives a score")
        return samples.to_dataset(), None
    validation_count = min(round(_VALIDATION_FRACTION * samples.count), _MAX_VALIDATION_SAMPLES)
    notes.append(f"{validation_count:,} of {samples.count:,} samples are held out for validation")
    order = np.arange(samples.count)
    # Neighbouring samples of a track are near duplicates, so a random split would inflate the score.
    is_sequence = samples.graph.stateful or "points" in samples.targets
    order = order[::-1] if is_sequence else np.random.default_rng(0).permutation(order)
    return samples.to_dataset(np.sort(order[validation_count:])), samples.to_dataset(
        np.sort(order[:validation_count])
    )


def _assign_input_formats(
    graph: ir.Graph, formats: Formats, datasets: list[Dataset], notes: list[str]
) -> ir.Graph:
    """Return `graph` with each input format taken from `formats`, the model or else `datasets`.

    Raises InputError if a sample does not fit its format.
    """
    ops = dict(graph.by_name)
    for op in graph.ops:
        if isinstance(op, ir.Input):
            if not (text := formats.input_format or op.format):
                chunks = (batch[op.name] for dataset in datasets for batch in iterate_batches(graph, dataset))
                text = str(InputFormat.from_batches(chunks))
                notes.append(f'the input "{op.name}" is taken as {text}, from the data')
            ops[op.name] = replace(
                op, format=str(InputFormat.from_text(text)), clip=op.clip or formats.clip_input
            )
    graph = graph.with_ops(ops.values())
    input_graph = to_integers(replace(graph, outputs=graph.inputs, metadata={}).with_ops(graph.ops))
    for dataset in datasets:
        validate_inputs(input_graph, dataset)
    return graph
