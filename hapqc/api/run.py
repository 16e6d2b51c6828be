"""Runs and scores the float graph of a model, or the integer graph of a build directory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hapqc.events.options import RecordingOptions
from hapqc.gates import CheckedResult, Gates
from hapqc.interpreter.batching import split_samples
from hapqc.interpreter.saturation import MonitoredInterpreter
from hapqc.ir import Array
from hapqc.loading.inference import compute_outputs, run_batches
from hapqc.loading.sample_sets import TARGET_KEYS, Samples
from hapqc.loading.samples import Data, enable_input_clipping, load_with_data
from hapqc.options import ModelOptions
from hapqc.report.format_checks import describe_input_changes, summarise_saturation
from hapqc.support.arrays import write_arrays
from hapqc.support.errors import InputError
from hapqc.support.files import StrPath, validate_output_path
from hapqc.support.input_guard import guard_inputs
from hapqc.support.option_fields import validate_options

_MAX_BATCH_ELEMENTS = 1 << 22  # of the largest tensor


@dataclass(frozen=True, eq=False)
class RunResult(CheckedResult):
    samples: int
    arithmetic: str  # "float" or "integer"
    outputs: Mapping[str, Array]
    saturations: Mapping[str, int]  # by op, where there were any
    notes: Sequence[str]


@dataclass(frozen=True)
class EvalResult(CheckedResult):
    samples: int
    arithmetic: str
    metrics: Mapping[str, float]
    saturations: Mapping[str, int]
    notes: Sequence[str]


@guard_inputs()
def run(
    model: StrPath,
    input: Data,
    output: StrPath | None = None,
    *,
    options: ModelOptions | None = None,
    clip_input: bool = False,
    window_us: int | None = None,
    recording: RecordingOptions | None = None,
) -> RunResult:
    """Run `model` on `input`, in float for a model file or in integers for a build directory.

    The outputs are also written to `output`. `passed` is false if a default format saturated and changed an
    output.
    """
    validate_options(options)
    path = validate_output_path(output, (".npz", ".npy")) if output else None
    notes: list[str] = []
    samples = load_with_data(model, input, options, notes, window_us, recording=recording, needs_labels=False)
    interpreter, batches = _prepare_run(samples, clip_input, notes)
    outputs = compute_outputs(interpreter, samples, batches)
    saturations, checks = summarise_saturation(interpreter)
    if path:
        write_arrays(path, outputs)
    return RunResult(samples.count, _name_arithmetic(samples), outputs, saturations, notes, checks=checks)


def evaluate(
    model: StrPath,
    data: Data,
    *,
    options: ModelOptions | None = None,
    clip_input: bool = False,
    window_us: int | None = None,
    recording: RecordingOptions | None = None,
    gates: Gates | None = None,
) -> EvalResult:
    """Compute the task metric of `model` on `data`, in float for a model file or in integers for a build."""
    from hapqc import metrics

    validate_options(options, gates)
    notes: list[str] = []
    samples = load_with_data(model, data, options, notes, window_us, recording=recording)
    if samples.targets.keys().isdisjoint(TARGET_KEYS):
        hint = f"rename {' or '.join(samples.targets)}" if samples.targets else "save them in the .npz"
        raise InputError(f"the data has no `label`, `boxes` or `points` to score against; {hint}")
    interpreter, batches = _prepare_run(samples, clip_input, notes)
    scores = metrics.score_batches(
        interpreter.graph, run_batches(interpreter, samples, batches), samples.targets
    )
    saturations, checks = summarise_saturation(interpreter)
    arithmetic = _name_arithmetic(samples)
    checks = [*checks, *(gates or Gates()).check_metrics(scores, f"the {arithmetic} interpreter")]
    return EvalResult(samples.count, arithmetic, scores, saturations, notes, checks=checks)


def _prepare_run(
    samples: Samples, clip_input: bool, notes: list[str]
) -> tuple[MonitoredInterpreter, list[slice]]:
    graph = enable_input_clipping(samples.graph) if clip_input else samples.graph
    batches = split_samples(graph, samples.count, _MAX_BATCH_ELEMENTS)
    notes += describe_input_changes(graph, map(samples.read_internal_inputs, batches))
    return MonitoredInterpreter(graph, samples=samples.count), batches


def _name_arithmetic(samples: Samples) -> str:
    return "integer" if samples.graph.is_integer else "float"
