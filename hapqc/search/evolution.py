"""Runs the search's trials: estimates each one's cost and, if it fits the budget or is a probe, trains it."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import optuna

from hapqc import ir
from hapqc.metrics.ranking import get_primary_metric
from hapqc.options import Pruning
from hapqc.pruning.job import PruningJob
from hapqc.pruning.masks import find_weight_layers
from hapqc.pruning.methods import taylor
from hapqc.pruning.weight_cost import estimate_weight_costs
from hapqc.search.inheritance import Ancestor
from hapqc.search.selection import Trial, propose_candidate, select_population
from hapqc.search.sensitivity import list_pending_probes, propose_on_path
from hapqc.search.space import Genes, compute_width_distance
from hapqc.search.store import Store
from hapqc.search.task import COSTING_SAMPLES, RECOVERY_RATE, SearchTask
from hapqc.support.errors import CheckError
from hapqc.train.evaluation import evaluate_network
from hapqc.train.spike_penalty import is_penalised
from hapqc.train.tuning import build_quantised_network, fine_tune, train_network

_INFEASIBLE_COST_FACTOR = 1e12
_log = logging.getLogger(__name__)


def load_finished_trials(store: Store) -> list[Trial]:
    return [
        Trial(t.number, t.user_attrs["genes"], *t.values, **t.user_attrs["found"])
        for t in store.list_finished_trials()
    ]


def run_trials(task: SearchTask, store: Store) -> list[Trial]:
    """Run trials of `task` until `store` has enough finished ones, from this or any other process."""
    study, options = store.study, task.options
    get_ancestor = cache(partial(load_ancestor, task, store))  # lazy: a finished study never needs it
    trial_count = options.generations * options.population
    while len(trials := load_finished_trials(store)) < trial_count:
        probes = list_pending_probes(task.space, trials, options)
        trial = store.create_trial(partial(_propose_indices, task, trials, probes))
        best = max((t.score for t in trials), default=0)
        _log.info("trial %d of %d; best score %.4f", len(trials) + 1, trial_count, best)
        population = select_population(trials, options)
        study.tell(trial, _run_trial(task, store, trial, get_ancestor, population, probes))
    return trials


def _propose_indices(
    task: SearchTask, trials: list[Trial], probes: list[Genes], number: int
) -> dict[str, int]:
    """Propose the genes of trial `number`, each as an index into its choices."""
    space = task.space
    genes = probes[number % len(probes)] if probes else propose_on_path(space, trials, task.options)
    if not genes:
        return propose_candidate(space, trials, task.options, number, task.training.seed)
    return {gene: values.index(genes[gene]) for gene, values in space.choices.items()}


def load_ancestor(task: SearchTask, store: Store) -> Ancestor:
    return Ancestor(
        store.load_ancestor(partial(_regularise_spikes, task)),
        task.space,
        task.data.select_spaced_samples(COSTING_SAMPLES),
    )


def _regularise_spikes(task: SearchTask) -> ir.Graph:
    """Train with the spike penalty for one generation's updates: a trial is too short to lower rates."""
    training = task.build_recovery_training(task.options.population * task.options.trial_updates)
    should_train = training.updates and is_penalised(task.graph, training)
    return fine_tune(task.graph, task.data, training).graph if should_train else task.graph


def _run_trial(
    task: SearchTask,
    store: Store,
    trial: optuna.Trial,
    get_ancestor: Callable[[], Ancestor],
    population: list[Trial],
    probes: list[Genes],
) -> tuple[float, float]:
    space = task.space
    genes = {
        gene: values[trial.suggest_int(gene, 0, len(values) - 1)] for gene, values in space.choices.items()
    }
    trial.set_user_attr("genes", genes)
    is_probe = genes in probes
    # The nearest in widths, and of those the best. Probes are compared, so they all start from the ancestor.
    parent = min(
        (t for t in population if not (t.fault or is_probe)),
        key=lambda t: compute_width_distance(t.genes, genes),
        default=None,
    )
    graph = get_ancestor().build_child(
        genes, (parent.genes, store.load_model(parent.number)) if parent else None
    )
    # The ancestor is already spike-regularised, and a penalty without batch norm would only lower the score.
    training = replace(task.build_trial_training(trial.number), spike_penalty=0, silence_penalty=0)
    if compute_width_distance(parent.genes if parent else space.max_genes, genes):
        training = replace(training, relative_rate=training.relative_rate or RECOVERY_RATE)
    network = build_quantised_network(
        graph, space.build_formats(genes), task.data.select_spaced_samples(COSTING_SAMPLES), training
    )
    graphs = network.to_graph(), _prune_without_training(task, graph)
    findings: dict[str, Any] = {"work": _estimate_work(task, graphs[0])} if is_probe else {}
    try:
        findings["estimate"] = task.estimate_design(*graphs)
    except CheckError as error:
        findings["fault"] = str(error)
    if is_probe or "estimate" in findings:
        train_network(network, task.data, training)
        findings |= {
            "parent": parent and parent.number,
            "metrics": evaluate_network(network, task.validation),
        }
    trial.set_user_attr("found", findings)
    if "fault" in findings:
        return 0.0, _estimate_infeasible_cost(task, *graphs)
    store.save_model(trial.number, network.to_unrounded_graph())
    return get_primary_metric(findings["metrics"]), task.compute_cost(findings["estimate"])


def _estimate_work(task: SearchTask, graph: ir.Graph) -> float:
    """Estimate the adder bits x cycles of `graph`. Unlike its cost, they exist where no design does."""
    return float(sum(costs.sum() for costs in estimate_weight_costs(graph, task.data).values()))


def _prune_without_training(task: SearchTask, graph: ir.Graph) -> ir.Graph | None:
    """Return `graph` with about the blocks removed that final pruning would remove, or None."""
    if not task.options.sparsity:
        return None
    options, training = Pruning("taylor", task.options.sparsity, rounds=1), replace(task.training, updates=0)
    return taylor.prune_graph(
        PruningJob(graph, task.data.select_spaced_samples(COSTING_SAMPLES), options, training)
    )


def _estimate_infeasible_cost(task: SearchTask, graph: ir.Graph, pruned: ir.Graph | None) -> float:
    """Estimate a cost that ranks the candidates that exceed the budget among themselves."""
    unbounded = replace(task, target=replace(task.target, max_lut=None))
    try:
        return task.compute_cost(unbounded.estimate_design(graph, pruned))
    except CheckError:  # limited by the rate, the memory or the device
        layers = find_weight_layers(graph).values()
        return _INFEASIBLE_COST_FACTOR * sum(op.weight.size * graph.types[op.name].pixels for op in layers)
