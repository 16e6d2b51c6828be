"""Proposes candidates and ranks finished trials."""

from dataclasses import dataclass

import numpy as np

from hapqc.ir import Array
from hapqc.options import Searching
from hapqc.search.space import Genes, SearchSpace, is_width

_MEAN_MUTATION_COUNT = 1.5  # genes per child
_MAX_PROPOSAL_COUNT = 50  # attempts to find an untried child


@dataclass(frozen=True)
class Trial:
    """A finished trial. One that is over budget has a `fault`, and is not inherited from.

    The field names are stored in studies and in search.json.
    """

    number: int
    genes: Genes
    score: float
    cost: float
    parent: int | None = None  # whose training it inherited
    metrics: dict[str, float] | None = None
    estimate: dict[str, float] | None = None
    fault: str | None = None
    work: float | None = None  # of a probe, which is trained even with a `fault`: adder bits x cycles


def propose_candidate(
    space: SearchSpace, trials: list[Trial], options: Searching, number: int, seed: int
) -> dict[str, int]:
    """Propose the genes of trial `number`, each as an index into its choices in `space`."""
    rng = np.random.default_rng([seed, number])  # so that no resumed run or other worker repeats the draw
    max_indices = np.array([len(values) - 1 for values in space.choices.values()])

    def to_indices(trial: Trial) -> tuple[int, ...]:
        return tuple(values.index(trial.genes[gene]) for gene, values in space.choices.items())

    tried = set(map(to_indices, trials))
    parents = np.array([to_indices(t) for t in select_population(trials, options)])
    # The first generation is from the wider half, where a trial's few updates can recover the accuracy.
    min_indices = np.where([is_width(gene) for gene in space.choices], max_indices - max_indices // 2, 0)
    child = max_indices
    for _ in range(_MAX_PROPOSAL_COUNT if number else 0):
        if len(trials) < options.population:
            child = rng.integers(min_indices, max_indices + 1)
        else:
            winners = parents[rng.integers(len(parents), size=(2, 2)).min(axis=1)]  # of two tournaments
            mutations = _draw_mutations(rng, len(max_indices), any(not t.fault for t in trials))
            child = np.clip(
                np.where(rng.random(len(max_indices)) < 0.5, *winners) + mutations, 0, max_indices
            )
        if tuple(child) not in tried:
            break
    return dict(zip(space.choices, child.tolist(), strict=True))


def _draw_mutations(rng: np.random.Generator, gene_count: int, has_feasible_trial: bool) -> Array:
    """Draw a step for each gene's index. Until a trial fits the budget, half of the genes decrease."""
    if not has_feasible_trial:
        return -rng.integers(2, size=gene_count)
    return rng.choice((-1, 1), gene_count) * (rng.random(gene_count) < _MEAN_MUTATION_COUNT / gene_count)


def select_population(trials: list[Trial], options: Searching) -> list[Trial]:
    """Select the population. `trials` within the tolerance of the best score rank by cost, others by score.

    While too few fit the budget, those nearest to it complete the population.
    """
    score_cap = max((t.score for t in trials if not t.fault), default=0) - options.tolerance
    order = sorted(trials, key=lambda t: (bool(t.fault), -min(t.score, score_cap), t.cost))
    return order[: options.population]


def compute_pareto_front(trials: list[Trial]) -> list[Trial]:
    """Return the feasible `trials` that score above every lower-cost one, by ascending cost."""
    pareto_front: list[Trial] = []
    for trial in sorted(trials, key=lambda t: (t.cost, -t.score)):
        if not trial.fault and (not pareto_front or trial.score > pareto_front[-1].score):
            pareto_front.append(trial)
    return pareto_front


def rank_trials(trials: list[Trial], tolerance: float) -> list[Trial]:
    """Rank `trials`: the lowest cost within `tolerance` of the best, then lower-cost ones, then the rest."""
    pareto_front = compute_pareto_front(trials)
    chosen = next(
        (n for n, t in enumerate(pareto_front) if t.score >= pareto_front[-1].score - tolerance), -1
    )
    others = [t for t in trials if not t.fault and t not in pareto_front[: chosen + 1]]
    return [*pareto_front[chosen::-1], *sorted(others, key=lambda t: t.cost)]
