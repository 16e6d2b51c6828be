"""Finds a first candidate within a budget that the largest one exceeds.

Each probe lowers one group of genes. Its loss of score and its saving order the steps of a path from the
largest candidate to the smallest, which is bisected for the largest that fits.
"""

import math
from itertools import pairwise

import numpy as np

from hapqc.metrics.ranking import get_primary_metric
from hapqc.options import Searching
from hapqc.search.selection import Trial
from hapqc.search.space import Genes, SearchSpace, is_width

_PROBE_GENERATION_COUNT = 2  # the maximum that the probes take
_MIN_GENERATION_COUNT = 5  # a shorter search has no trials to spare
_MIN_LOSS = 0.003  # of the score; less is noise
_MIN_SAVING = 1e-6  # in the logarithm of the work


def list_pending_probes(space: SearchSpace, trials: list[Trial], options: Searching) -> list[Genes]:
    """List the candidates to train next even if they exceed the budget: the largest, then the probes."""
    if options.generations < _MIN_GENERATION_COUNT:
        return []
    largest = _find_trial(trials, space.max_genes)
    if not largest:
        return [space.max_genes]
    probes = _list_probes(space, options) if largest.fault and largest.work else []
    return [genes for genes in probes if not _find_trial(trials, genes)]


def propose_on_path(space: SearchSpace, trials: list[Trial], options: Searching) -> Genes | None:
    """Return the next candidate of the bisection, or None if it has ended or there are no probes."""
    measured = [trial for trial in trials if trial.work]
    largest = _find_trial(measured, space.max_genes)
    probes = [probe for genes in _list_probes(space, options) if (probe := _find_trial(measured, genes))]
    if not (largest and largest.fault and probes):
        return None
    path = _build_path(space, largest, probes)
    low, high = 0, len(path)  # path[low] exceeds the budget, and path[high] fits if it exists
    while high - low > 1:
        middle = (low + high) // 2
        if not (trial := _find_trial(trials, path[middle])):
            return path[middle]
        low, high = (middle, high) if trial.fault else (low, middle)
    return None


def _find_trial(trials: list[Trial], genes: Genes) -> Trial | None:
    return next((trial for trial in trials if trial.genes == genes), None)


def _list_probes(space: SearchSpace, options: Searching) -> list[Genes]:
    """List candidates with about half of the channels, or the fewest bits, in one group of genes each."""
    lowered = [
        (gene, values[len(values) // 3 if is_width(gene) else 0])
        for gene, values in space.choices.items()
        if len(values) > 1
    ]
    groups = np.array_split(np.arange(len(lowered)), _PROBE_GENERATION_COUNT * options.population)
    return [{**space.max_genes, **dict(lowered[n] for n in group)} for group in groups if group.size]


def _build_path(space: SearchSpace, largest: Trial, probes: list[Trial]) -> list[Genes]:
    """Return candidates from `largest` on, each one step below the last, by ascending loss per saving."""
    steps = []
    for probe in probes:
        assert largest.work and largest.metrics and probe.work and probe.metrics
        loss = max(get_primary_metric(largest.metrics) - get_primary_metric(probe.metrics), _MIN_LOSS)
        ratio = loss / max(math.log(largest.work / probe.work), _MIN_SAVING)
        for gene, probed in probe.genes.items():
            if probed != (maximum := largest.genes[gene]):
                scale = ratio / _compute_noise_slope(gene, maximum, probed)
                steps += [
                    (scale * _compute_noise_slope(gene, higher, lower), gene, lower)
                    for lower, higher in pairwise(space.choices[gene])
                ]
    path = [largest.genes]
    for _, gene, value in sorted(steps):
        path.append({**path[-1], gene: value})
    return path


def _compute_noise_slope(gene: str, higher: int, lower: int) -> float:
    """Return the growth of a layer's noise from `higher` to `lower`, per logarithm of their ratio.

    The variance is taken as inversely proportional to the channels, and as quadrupling with each bit less.
    """
    growth = 1 / lower - 1 / higher if is_width(gene) else 4.0**-lower - 4.0**-higher
    return growth / math.log(higher / lower)
