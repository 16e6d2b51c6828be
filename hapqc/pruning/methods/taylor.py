"""Keeps the units of highest Taylor importance within the hardware budgets, in rounds with fine-tuning."""

from dataclasses import replace
from functools import partial

from hapqc.ir import Graph
from hapqc.ir.blocks import get_block_size
from hapqc.pruning.job import PruningJob
from hapqc.pruning.knapsack import solve_knapsack
from hapqc.pruning.masks import (
    apply_masks,
    demote_pruned_units,
    find_prunable_layers,
    find_weight_layers,
    sum_by_unit,
)
from hapqc.pruning.weight_cost import estimate_weight_costs

_DEFAULT_ROUND_COUNT = 4
_FINAL_TRAINING_FRACTION = 0.5  # of the updates, spent after the last round


def prune_graph(job: PruningJob) -> Graph:
    from hapqc.train.importance import compute_taylor_importance

    graph, options = job.graph, job.options
    granularity, round_count = options.granularity, options.rounds or _DEFAULT_ROUND_COUNT
    sum_units = partial(sum_by_unit, granularity=granularity, block_size=get_block_size(graph))
    names = list(find_prunable_layers(graph, granularity))
    weight_costs = estimate_weight_costs(graph, job.data)
    costs = {name: sum_units(weight_costs[name]) for name in names}
    for round_number in range(1, round_count + 1):
        training = replace(job.training, seed=job.training.seed + round_number)
        importance = compute_taylor_importance(graph, job.data, training, sum_units)
        ranked = demote_pruned_units(graph, {name: importance[name] for name in names}, granularity)
        sparsity = 1 - (1 - options.sparsity) ** (round_number / round_count)
        graph = apply_masks(
            graph, solve_knapsack(ranked, costs, sparsity, options.scope or "global"), granularity
        )
        fraction = (
            1
            if round_count == 1
            else _FINAL_TRAINING_FRACTION
            if round_number == round_count
            else (1 - _FINAL_TRAINING_FRACTION) / (round_count - 1)
        )
        graph = job.fine_tune(graph, fraction, round_number)
    if total_cost := sum(weights.sum() for weights in weight_costs.values()):
        remaining_cost = sum(
            weight_costs[name][op.weight != 0].sum() for name, op in find_weight_layers(graph).items()
        )
        job.findings["event_work_kept"] = float(remaining_cost / total_cost)
    return graph
