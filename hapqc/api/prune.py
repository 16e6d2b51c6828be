"""Prunes a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hapqc.api.distributed import distribute_training
from hapqc.events.options import RecordingOptions
from hapqc.gates import CheckedResult, Gates
from hapqc.ir.blocks import set_block_size
from hapqc.loading.samples import Data
from hapqc.loading.training_inputs import load_training_inputs, save_model
from hapqc.options import Formats, ModelOptions, Pruning, Training
from hapqc.passes.stored_formats import CALIBRATION_SAMPLES, freeze_formats, has_widths, unfreeze_formats
from hapqc.pruning.job import PruningJob
from hapqc.pruning.masks import count_non_zero, count_non_zero_by_layer, find_weight_layers
from hapqc.pruning.methods import find_method
from hapqc.pruning.plots import validate_plot_path, write_plot
from hapqc.support.errors import InputError
from hapqc.support.files import StrPath, validate_output_path
from hapqc.support.input_guard import guard_inputs
from hapqc.support.option_fields import validate_options


@dataclass(frozen=True)
class PruneResult(CheckedResult):
    """The result of pruning. Metrics are measured on the validation samples, and empty if there are none."""

    output: Path
    method: str
    arithmetic: str  # "float" or "integer"
    metrics: Mapping[str, float]
    before: Mapping[str, float]  # of the input model, in float
    weights_kept: float  # the fraction of the input model's weights that remain and are nonzero
    blocks_kept: float
    layers: Mapping[str, Mapping[str, int]]
    findings: Mapping[str, Any]  # specific to the method
    notes: Sequence[str]


@guard_inputs()
@distribute_training
def prune_model(
    model: StrPath,
    data: Data,
    output: StrPath,
    pruning: Pruning,
    *,
    validation: Data | None = None,
    training: Training | None = None,
    formats: Formats | None = None,
    options: ModelOptions | None = None,
    ignore_label: int | None = None,
    window_us: int | None = None,
    recording: RecordingOptions | None = None,
    gates: Gates | None = None,
) -> PruneResult:
    """Prune `model` as `pruning` specifies, using `data`, and write it to `output` as ONNX.

    If `formats` or the model sets bit widths, a method that trains ends with quantisation-aware training.
    """
    training, formats = training or Training(), formats or Formats()
    validate_options(pruning, training, gates)
    method, path = find_method(pruning.method), validate_output_path(output, (".onnx",))
    if training.from_scratch:
        raise InputError(
            "--from-scratch would discard the weights that pruning selects; pass it to `hapqc train` instead"
        )
    if pruning.plot:
        validate_plot_path(Path(pruning.plot))
    inputs = load_training_inputs(
        model, data, validation, formats, options, ignore_label, window_us, recording
    )
    if not find_weight_layers(inputs.graph):
        raise InputError(f"{model} has no convolution or linear layer, so there is nothing to prune")
    before, is_integer = inputs.score_graph(inputs.graph), has_widths(inputs.graph, formats)
    original = set_block_size(inputs.graph, pruning.block_size)
    job = PruningJob(
        unfreeze_formats(original, formats),
        inputs.data,
        pruning,
        training,
        inputs.validation,
        notes=inputs.notes,
    )
    graph = method(job)
    if is_integer and job.updates_spent:
        from hapqc.train.tuning import fine_tune

        graph = fine_tune(
            graph, inputs.data, training, inputs.validation, formats=Formats(), teacher=job.graph
        ).graph
    elif is_integer:
        graph = freeze_formats(
            graph, Formats(), inputs.data.select_spaced_samples(CALIBRATION_SAMPLES).to_float_inputs()
        )
    saved_graph = save_model(graph, path)
    if pruning.plot:
        write_plot(Path(pruning.plot), saved_graph, job.findings)
    if pruning.granularity == "weight":
        job.notes.append("single weights save no hardware; --granularity block does")
    arithmetic, metrics = "integer" if is_integer else "float", inputs.score_graph(saved_graph, is_integer)
    original_counts, kept_counts = count_non_zero(original), count_non_zero(saved_graph)
    return PruneResult(
        path,
        pruning.method,
        arithmetic,
        metrics,
        before,
        kept_counts.weights / original_counts.of_weights,
        kept_counts.blocks / original_counts.of_blocks,
        {name: counts._asdict() for name, counts in count_non_zero_by_layer(saved_graph).items()},
        job.findings,
        job.notes,
        checks=(gates or Gates()).check_metrics(metrics, f"the {arithmetic} interpreter"),
    )
