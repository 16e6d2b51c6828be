"""The probes and the bisection with which a search reaches a tight budget."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from hapqc.options import Searching, Target, Training
from hapqc.passes.stored_formats import to_canonical
from hapqc.search import variants
from hapqc.search.evolution import run_trials
from hapqc.search.selection import Trial
from hapqc.search.sensitivity import list_pending_probes, propose_on_path
from hapqc.search.store import Store, build_database_url
from hapqc.search.task import SearchTask
from tests.train.classifiers import generate_stripes

WIDTHS = list(range(2, 9))


def run_synthetic_search(sensitivities, budget, options):
    """Return the trials up to the end of the bisection. A stage loses its sensitivity over its width."""
    choices = {f"width of {n}": WIDTHS for n in range(len(sensitivities))}
    space, trials = SimpleNamespace(choices=choices, max_genes=dict.fromkeys(choices, 8)), []
    while True:
        probes = list_pending_probes(space, trials, options)
        if not (genes := probes[0] if probes else propose_on_path(space, trials, options)):
            return trials
        widths = np.array(list(genes.values()))
        score, cost = 1 - sensitivities @ (1 / widths), int(widths.sum())
        fault, work = "too large" if cost > budget else None, cost if probes else None
        trials.append(Trial(len(trials), genes, score, cost, None, {"accuracy": score}, None, fault, work))


@pytest.mark.parametrize("seed", range(5))
def test_bisection_spends_the_budget_on_sensitive_stages(seed):
    sensitivities = np.random.default_rng(seed).permutation([0.4, 0.4, 0.03, 0.03, 0.03, 0.03])
    trials = run_synthetic_search(sensitivities, 24, Searching())
    best = max((trial for trial in trials if not trial.fault), key=lambda trial: trial.score)
    assert best.cost == 24
    assert all((width >= 6) == (s > 0.1) for width, s in zip(best.genes.values(), sensitivities, strict=True))
    assert len(trials) <= 1 + 6 + 6


def test_probes_of_many_genes_take_two_generations():
    trials = run_synthetic_search(np.full(100, 0.01), 400, Searching(population=3))
    assert sum(bool(trial.work) for trial in trials) == 1 + 2 * 3
    assert max(trial.cost for trial in trials if not trial.fault) == 400


def test_no_probes_follow_a_largest_candidate_that_fits():
    assert len(run_synthetic_search(np.ones(3), 24, Searching())) == 1


def test_short_search_has_no_probes():
    assert not run_synthetic_search(np.ones(3), 10, Searching(generations=4))


def build_task(graph, **options):
    graph, data = to_canonical(graph), generate_stripes(40)
    return SearchTask(
        graph, data, data, Target(target_cycles=5000), Training(updates=1), Searching(**options)
    )


def test_probes_are_trained_but_never_parents_if_over_budget(trained_graph, tmp_path):
    task = build_task(trained_graph, generations=5, population=2, trial_updates=2)
    task = replace(task, target=replace(task.target, max_lut=20))
    trials = run_trials(task, Store(build_database_url(None, tmp_path), "study", "v1"))
    probes, others = trials[:5], trials[5:]
    assert all(trial.fault and trial.parent is None for trial in trials)
    assert all(trial.metrics and trial.work <= trials[0].work for trial in probes)
    assert min(trial.work for trial in probes) < 0.9 * trials[0].work
    assert not any(trial.metrics for trial in others)


def test_candidate_recovers_without_pruning(trained_graph):
    graph = variants.prune_candidate(build_task(trained_graph, sparsity=0), trained_graph)
    assert graph.by_name["second"].weight.all()
    assert not np.allclose(graph.by_name["second"].weight, trained_graph.by_name["second"].weight)
