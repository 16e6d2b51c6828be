"""Trains each row's model. All start from one float model, and get the same number of further updates."""

from dataclasses import asdict, replace

import detector

from hapqc.frontends.onnx import write_onnx
from hapqc.frontends.round_trip import read_onnx
from hapqc.ir.blocks import set_block_size
from hapqc.options import Formats, LayerFormat, Searching, Target, Training
from hapqc.passes.stored_formats import unfreeze_formats
from hapqc.search.evolution import load_ancestor, run_trials
from hapqc.search.plots import render_search_plot
from hapqc.search.selection import rank_trials
from hapqc.search.store import Store, build_database_url
from hapqc.search.task import SearchTask
from hapqc.search.variants import PRUNING_UPDATE_FACTOR, prune_candidate, train_variants
from hapqc.support.files import write_file
from hapqc.train.tuning import fine_tune

BASE_UPDATES, FURTHER_UPDATES, QAT_UPDATES, BATCH_SIZE = 4000, 7200, 900, 64
SEARCH = Searching(generations=6, trial_updates=150, max_weight_bits=6, sparsity=0.1)
ANCESTOR_UPDATES = SEARCH.population * SEARCH.trial_updates
SEARCH_BLOCK_SIZE = 128  # all lanes of a layer
# The target and the spike penalty of each search.
BUDGETS = {
    "third": (Target(target_cycles=1600, max_lut=18_000, time_order="outer"), 0.02),
    "fifth": (Target(target_cycles=1400, max_lut=13_000, time_order="outer"), 0.04),
}
# They replace genes of the fifth's trial, which gives the best candidate of short runs on validation data.
WIDENED_GENES = {"width of down": 64, "weight bits of stem": 6, "weight bits of head": 6}
WEIGHT_FORMATS = Formats(weight_bits=4, leak="pow2", layers={"stem": LayerFormat(weight_bits=8)})
FORMATS = {"weights": WEIGHT_FORMATS, "both": replace(WEIGHT_FORMATS, membrane_bits=6)}


def train_base(data, validation):
    training = Training(updates=BASE_UPDATES, batch_size=BATCH_SIZE, from_scratch=True)
    return fine_tune(detector.build_architecture(), data, training, validation).graph


def create_task(graph, data, validation, **training):
    return SearchTask(
        graph, data, validation, Target(), Training(batch_size=BATCH_SIZE, **training), Searching()
    )


def train_without_search(row, *inputs):
    """Return the model of `row` for `inputs`: the base model, the data and the validation data."""
    task = create_task(*inputs, spike_penalty=0)
    if row == "pruned":
        updates = FURTHER_UPDATES // PRUNING_UPDATE_FACTOR
        return prune_candidate(create_task(*inputs, spike_penalty=0, updates=updates), task.graph)
    recovery = task.build_recovery_training(FURTHER_UPDATES - QAT_UPDATES * (row in FORMATS))
    graph = fine_tune(task.graph, task.data, recovery, task.validation).graph
    if row not in FORMATS:
        return graph
    training = replace(task.training, updates=QAT_UPDATES, relative_rate=0.01)
    return fine_tune(graph, task.data, training, task.validation, formats=FORMATS[row]).graph


def create_search_task(row, base, *sets):
    target, spike_penalty = BUDGETS[row]
    graph = unfreeze_formats(set_block_size(base, SEARCH_BLOCK_SIZE), Formats(membrane_bits=6, leak="pow2"))
    return replace(create_task(graph, *sets, spike_penalty=spike_penalty), target=target, options=SEARCH)


def open_store(task, directory):
    directory.mkdir(parents=True, exist_ok=True)
    return Store(build_database_url(None, directory), task.study_name, task.v1_study_name)


def run_search(task, directory):
    """Return the trial that the search selects and the updates in its lineage, and save its model."""
    store = open_store(task, directory)
    trials = {trial.number: trial for trial in run_trials(task, store)}
    lineage = [chosen := rank_trials(list(trials.values()), SEARCH.tolerance)[0]]
    while lineage[-1].parent is not None:
        lineage.append(trials[lineage[-1].parent])
    write_file(directory / "chosen.onnx", write_onnx(store.load_model(chosen.number)))
    write_file(directory / "search.png", render_search_plot(list(trials.values()), chosen.number))
    return asdict(chosen) | {"updates": ANCESTOR_UPDATES + len(lineage) * SEARCH.trial_updates}


def train_searched(task, directory, trial):
    """Prune and quantise the model of `trial` with the remaining updates."""
    graph = read_onnx((directory / "chosen.onnx").read_bytes())
    return finish_candidate(task, directory, trial["genes"], graph, trial["updates"])


def train_widened(task, directory, trial):
    """Train `trial` with `WIDENED_GENES`, from the search's ancestor and without pruning."""
    genes = trial["genes"] | WIDENED_GENES
    graph = load_ancestor(task, open_store(task, directory)).build_child(genes)
    unpruned_task = replace(task, options=replace(SEARCH, sparsity=0))
    return finish_candidate(unpruned_task, directory / "widened", genes, graph, ANCESTOR_UPDATES)


def finish_candidate(task, directory, genes, graph, spent_updates):
    updates = (FURTHER_UPDATES - spent_updates) // (PRUNING_UPDATE_FACTOR + 1)
    task = replace(task, training=replace(task.training, updates=updates))
    (variant,) = train_variants(task, genes, lambda: graph, directory)
    return read_onnx(variant.model.read_bytes())
