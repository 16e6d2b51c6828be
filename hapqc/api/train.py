"""Fine-tunes a model, in float or with quantisation-aware training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hapqc.api.distributed import distribute_training
from hapqc.events.options import RecordingOptions
from hapqc.gates import CheckedResult, Gates
from hapqc.loading.samples import Data
from hapqc.loading.training_inputs import load_training_inputs, save_model
from hapqc.metrics.ranking import get_primary_metric
from hapqc.options import Formats, ModelOptions, Training
from hapqc.passes.stored_formats import has_widths, unfreeze_formats
from hapqc.support.files import StrPath, validate_output_path
from hapqc.support.input_guard import guard_inputs, register_output
from hapqc.support.option_fields import validate_options
from hapqc.train.spike_penalty import is_penalised
from hapqc.train.tuning import fine_tune


@dataclass(frozen=True)
class TrainResult(CheckedResult):
    """The result of training. Metrics are measured on the validation samples, and empty if there are none."""

    output: Path
    arithmetic: str  # "float" or "integer"
    metrics: Mapping[str, float]
    before: Mapping[str, float]  # of the input model, in float
    history: Sequence[Mapping[str, float]]
    notes: Sequence[str]


@guard_inputs()
@distribute_training
def train_model(
    model: StrPath,
    data: Data,
    output: StrPath,
    *,
    validation: Data | None = None,
    training: Training | None = None,
    formats: Formats | None = None,
    options: ModelOptions | None = None,
    ignore_label: int | None = None,
    window_us: int | None = None,
    recording: RecordingOptions | None = None,
    gates: Gates | None = None,
) -> TrainResult:
    """Train `model` on `data`, and write it to `output` as ONNX.

    Training is quantisation-aware if `formats` or the model sets bit widths. A checkpoint is stored beside
    `output` until training ends, and an identical call resumes from it.
    """
    training, formats = training or Training(), formats or Formats()
    validate_options(training, gates)
    path = validate_output_path(output, (".onnx",))
    checkpoints = [path.with_name(f"{path.name}.{phase}-checkpoint.npz") for phase in ("float", "integer")]
    for checkpoint in checkpoints:
        register_output(checkpoint)
    inputs = load_training_inputs(
        model, data, validation, formats, options, ignore_label, window_us, recording
    )
    graph, before = inputs.graph, inputs.score_graph(inputs.graph)
    history: list[dict[str, float]] = []
    is_integer = has_widths(graph, formats)
    if not is_integer or training.from_scratch or training.batch_norm or training.train_neurons:
        graph, _, history = fine_tune(
            unfreeze_formats(graph, formats),
            inputs.data,
            training,
            inputs.validation,
            checkpoint=checkpoints[0],
        )
    if is_integer:
        training = replace(training, from_scratch=False)
        graph, _, integer_history = fine_tune(
            graph, inputs.data, training, inputs.validation, formats=formats, checkpoint=checkpoints[1]
        )
        history += integer_history
    saved_graph = save_model(graph, path)
    for checkpoint in checkpoints:
        checkpoint.unlink(missing_ok=True)
    if is_penalised(graph, training):
        inputs.notes.append("under a spike or silence penalty the last epoch is kept, whatever its score")
    elif (
        inputs.validation
        and history[1:]
        and get_primary_metric(history[0]) > max(map(get_primary_metric, history[1:]))
    ):
        inputs.notes.append(
            "no epoch scored as well as the start, which is kept; try a lower --relative-rate"
        )
    for option, weight in (("spike", training.spike_penalty), ("silence", training.silence_penalty)):
        if weight and not is_penalised(graph, training):
            inputs.notes.append(f"--{option}-penalty did nothing, since no layer reads binary spikes")
    if training.distillation and training.from_scratch:
        inputs.notes.append(
            "--distillation did nothing, since --from-scratch leaves no float model to follow"
        )
    arithmetic, metrics = "integer" if is_integer else "float", inputs.score_graph(saved_graph, is_integer)
    checks = (gates or Gates()).check_metrics(metrics, f"the {arithmetic} interpreter")
    return TrainResult(path, arithmetic, metrics, before, history, inputs.notes, checks=checks)
