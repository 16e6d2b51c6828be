"""Searches from a float model to a design that passes simulation and synthesis."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from optuna.exceptions import StorageInternalError
from sqlalchemy.exc import SQLAlchemyError

from hapqc.api.compile import compile
from hapqc.api.cosim import cosimulate
from hapqc.api.distributed import distribute_training
from hapqc.artifacts.build_directory import validate_destination
from hapqc.events.options import RecordingOptions
from hapqc.gates import Check, CheckedResult, Gates
from hapqc.ir.blocks import set_block_size
from hapqc.loading.samples import Data, validate_options
from hapqc.loading.training_inputs import TrainingInputs, load_training_inputs
from hapqc.options import Formats, ModelOptions, Searching, Target, Training
from hapqc.passes.stored_formats import unfreeze_formats
from hapqc.search.evolution import run_trials
from hapqc.search.plots import render_search_plot
from hapqc.search.selection import Trial, compute_pareto_front, rank_trials
from hapqc.search.store import Store, build_database_error, build_database_url
from hapqc.search.task import SearchTask
from hapqc.search.variants import select_variant, train_variants
from hapqc.support.errors import CheckError, InputError, ToolError
from hapqc.support.files import StrPath, write_file
from hapqc.support.input_guard import allow_intermediate_files, guard_inputs, register_output
from hapqc.support.tools import find_tool
from hapqc.synth import synthesise
from hapqc.synth.result import Tool
from hapqc.targets.devices import find_device
from hapqc.targets.families import get_family

RECORD, MODEL, BUILD, PLOT = "search.json", "model.onnx", "build", "search.png"
_GENERATOR_RECORD = {"generator": "hapqc search"}
_CALIBRATION_SAMPLES, _SIMULATED_SAMPLES = 64, 4
_log = logging.getLogger(__name__)


@dataclass
class Attempt:
    """A fully trained candidate. It has a `failure` unless it is the result."""

    trial: int
    genes: Mapping[str, int]
    sweep: Sequence[Mapping[str, Any]] = ()  # one entry per membrane width
    chosen: Mapping[str, Any] = field(default_factory=dict)
    cosim: Mapping[str, float] = field(default_factory=dict)
    synth: Mapping[str, Any] = field(default_factory=dict)
    failure: str | None = None


@dataclass(frozen=True)
class SearchResult(CheckedResult):
    """Metrics are on the validation samples. A worker's result has only the trials."""

    folder: Path
    study: str
    before: Mapping[str, float]  # of the model as given, in float
    metrics: Mapping[str, float]  # of the result's integers
    trials: Sequence[Trial]
    front: Sequence[int]
    attempts: Sequence[Attempt]
    notes: Sequence[str]


@guard_inputs()
@distribute_training
def search_design(
    model: StrPath,
    data: Data,
    output: StrPath,
    *,
    validation: Data | None = None,
    searching: Searching | None = None,
    training: Training | None = None,
    formats: Formats | None = None,
    target: Target | None = None,
    tool: Tool = "yosys",
    options: ModelOptions | None = None,
    ignore_label: int | None = None,
    window_us: int | None = None,
    recording: RecordingOptions | None = None,
    gates: Gates | None = None,
) -> SearchResult:
    """Search from `model` on `data`; write model.onnx, build/, search.json and search.png to `output`.

    Repeating the call resumes the search.
    """
    searching, training, target = searching or Searching(), training or Training(), target or Target()
    formats, output_directory = formats or Formats(), Path(output)
    validate_options(searching, training, target, gates)
    url = build_database_url(searching.storage, output_directory)
    _validate_request(output_directory, training, target, None if searching.worker else tool)
    formats = replace(formats, leak=formats.leak or "pow2")
    training_inputs = load_training_inputs(
        model, data, validation, formats, options, ignore_label, window_us, recording
    )
    if training_inputs.validation is None:
        raise InputError(
            "a search needs `label`, `boxes` or `points`, and at least 50 samples or --validation"
        )
    task = SearchTask(
        unfreeze_formats(set_block_size(training_inputs.graph, target.block_size), formats),
        training_inputs.data,
        training_inputs.validation,
        target,
        training,
        searching,
    )
    before = training_inputs.score_graph(training_inputs.graph)
    if not (output_directory / RECORD).exists():
        write_file(output_directory / RECORD, json.dumps(_GENERATOR_RECORD))
    attempts: list[Attempt] = []
    try:
        store = Store(url, task.study_name, task.v1_study_name)
        trials = run_trials(task, store)
        for trial in (
            [] if searching.worker else rank_trials(trials, searching.tolerance)[: searching.attempts]
        ):
            attempts.append(
                _run_attempt(task, training_inputs, store, trial, output_directory, tool, gates or Gates())
            )
            if not attempts[-1].failure:
                break
    except (SQLAlchemyError, StorageInternalError) as error:
        raise build_database_error(url, error) from None
    winner = next((attempt for attempt in attempts if not attempt.failure), None)
    metrics = winner.chosen["metrics"] if winner else {}
    notes = training_inputs.notes + [
        f"trial {a.trial} was rejected: {a.failure}" for a in attempts if a.failure
    ]
    checks = [] if searching.worker else [_build_search_check(trials, winner)]
    checks += (gates or Gates()).check_metrics(metrics, "the integer interpreter") if winner else []
    pareto_front = [trial.number for trial in compute_pareto_front(trials)]
    result = SearchResult(
        output_directory,
        task.study_name,
        before,
        metrics,
        trials,
        pareto_front,
        attempts,
        notes,
        checks=checks,
    )
    if not searching.worker:
        write_file(output_directory / PLOT, render_search_plot(trials, winner.trial if winner else None))
        write_file(
            output_directory / RECORD, json.dumps(_GENERATOR_RECORD | asdict(result), indent=1, default=str)
        )
    return result


def _validate_request(output_directory: Path, training: Training, target: Target, tool: Tool | None) -> None:
    """Raise the errors that would otherwise occur only after the trials have run."""
    if training.from_scratch:
        raise InputError("a search starts from a trained model; give --from-scratch to `hapqc train` first")
    if output_directory.exists() and not (
        output_directory.is_dir()
        and (_is_search_directory(output_directory) or not any(output_directory.glob("[!.]*")))
    ):
        raise InputError(
            f"{output_directory} is not a search directory, so it is left alone; name another with -o"
        )
    for name in (
        RECORD,
        MODEL,
        PLOT,
        *(f"{BUILD}/{name}" for name in validate_destination(output_directory / BUILD)),
    ):
        register_output(output_directory / name)
    family = get_family(find_device(target.device).family)
    if tool not in (None, "yosys", family.place_and_route_tool):
        raise InputError(
            f"--tool {tool} cannot build {target.device}; use yosys or {family.place_and_route_tool}"
        )
    if tool:
        find_tool("verilator")
        find_tool(tool if tool == "yosys" else family.place_and_route_program)


def _is_search_directory(output_directory: Path) -> bool:
    try:
        return (
            json.loads((output_directory / RECORD).read_bytes())["generator"]
            == _GENERATOR_RECORD["generator"]
        )
    except OSError, ValueError, KeyError, TypeError:
        return False


@allow_intermediate_files()
def _run_attempt(
    task: SearchTask,
    training_inputs: TrainingInputs,
    store: Store,
    trial: Trial,
    output_directory: Path,
    tool: Tool,
    gates: Gates,
) -> Attempt:
    _log.info("finishing trial %d", trial.number)
    attempt = Attempt(trial.number, trial.genes)
    candidate_directory = output_directory / "candidates" / task.compute_candidate_name(trial.number)
    v1_directory = candidate_directory.with_name(task.compute_v1_candidate_name(trial.number))
    if v1_directory.is_dir() and not candidate_directory.exists():
        v1_directory.rename(candidate_directory)
    all_samples = training_inputs.samples
    indices = np.linspace(0, all_samples.count - 1, _CALIBRATION_SAMPLES).astype(int)
    samples = all_samples.select_inputs(indices)
    # The rate target holds for the mean of the calibration data, which a few busy samples would miss.
    typical_samples = all_samples.select_inputs(
        all_samples.select_typical_indices(indices, _SIMULATED_SAMPLES)
    )
    budget: dict[str, Any] = {
        "max_lut": task.target.max_lut,
        "max_bram36": task.target.max_bram,
        "max_dsp": task.target.max_dsp,
    }
    gates = replace(gates, **{key: limit for key, limit in budget.items() if vars(gates)[key] is None})
    try:
        variants = train_variants(
            task, trial.genes, partial(store.load_model, trial.number), candidate_directory
        )
        attempt.sweep = list(map(asdict, variants))
        chosen = select_variant(task, variants)
        attempt.chosen = asdict(chosen)
        compile(chosen.model, candidate_directory / BUILD, calib=samples, target=task.target)
        cosim_result = cosimulate(candidate_directory / BUILD, typical_samples, gates=gates)
        attempt.cosim = {
            key: vars(cosim_result)[key] for key in ("samples", "mismatches", "cycles_per_sample")
        }
        _require_passed(cosim_result)
        try:
            synth_result = synthesise(candidate_directory / BUILD, tool, gates=gates)
        except ToolError as error:
            raise CheckError(str(error)) from error
        attempt.synth = {
            "tool": synth_result.tool,
            **synth_result.resources,
            "fmax_mhz": synth_result.fmax_mhz,
            "power_w": synth_result.power_w,
        }
        _require_passed(synth_result)
    except CheckError as error:
        attempt.failure = str(error)
        return attempt
    write_file(output_directory / MODEL, chosen.model.read_bytes())
    compile(output_directory / MODEL, output_directory / BUILD, calib=samples, target=task.target)
    return attempt


def _require_passed(result: CheckedResult) -> None:
    if not result.passed:
        raise CheckError("; ".join(check.message for check in result.checks if check.passed is False))


def _build_search_check(trials: list[Trial], winner: Attempt | None) -> Check:
    if winner:
        return Check("search", True, f"trial {winner.trial} is bit-exact in simulation and passes synthesis")
    if all(trial.fault for trial in trials):
        return Check("search", False, f"no candidate fits the budget; for the last, {trials[-1].fault}")
    return Check("search", False, "no finished candidate passed; raise --attempts or the budget")
