"""Trains a candidate to integers: pruning, then QAT at each membrane width."""

import json
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from hapqc.frontends.onnx import write_onnx
from hapqc.frontends.round_trip import read_onnx
from hapqc.ir import Graph
from hapqc.metrics.ranking import get_primary_metric
from hapqc.options import Formats, Pruning
from hapqc.passes.stored_formats import unfreeze_formats
from hapqc.pruning.job import PruningJob
from hapqc.pruning.masks import count_non_zero
from hapqc.pruning.methods import taylor
from hapqc.search.space import MEMBRANE, Genes
from hapqc.search.task import SearchTask
from hapqc.support.errors import CheckError
from hapqc.support.files import read_text, write_file
from hapqc.train.tuning import fine_tune

PRUNING_UPDATE_FACTOR = 6  # in multiples of one fine-tune's updates
_QAT_RATE = 0.01  # the pruned model has converged, and the default rate would degrade it


@dataclass(frozen=True)
class Variant:
    """A trained model at one membrane width. Without an `estimate`, it does not fit the budget."""

    model: Path
    membrane_bits: int | None
    blocks_kept: float
    metrics: dict[str, float]
    estimate: dict[str, float] | None


def train_variants(
    task: SearchTask, genes: Genes, load_graph: Callable[[], Graph], directory: Path
) -> list[Variant]:
    """Prune and quantise the graph from `load_graph`. A step whose result is in `directory` is skipped."""
    space, pruned = task.space, directory / "pruned.onnx"
    if not pruned.exists():
        write_file(pruned, write_onnx(prune_candidate(task, unfreeze_formats(load_graph(), Formats()))))
    training = replace(task.tuning_options, relative_rate=task.training.relative_rate or _QAT_RATE)
    variants = []
    for bits in reversed(space.choices.get(MEMBRANE, [0])):
        model, record = directory / f"membrane-{bits}.onnx", directory / f"membrane-{bits}.json"
        if not (record.exists() and model.exists()):
            formats = space.build_formats({**genes, MEMBRANE: bits})
            tuned = fine_tune(
                read_onnx(pruned.read_bytes()),
                task.data,
                training,
                task.validation,
                formats=formats,
                teacher=task.graph,
            )
            counts = count_non_zero(tuned.graph)
            results = {"blocks_kept": counts.blocks / counts.of_blocks, "metrics": tuned.metrics}
            write_file(model, write_onnx(tuned.graph))
            write_file(record, json.dumps(results | {"estimate": _try_estimate_design(task, tuned.graph)}))
        variants.append(Variant(model, bits or None, **json.loads(read_text(record))))
    return variants


def select_variant(task: SearchTask, variants: list[Variant]) -> Variant:
    """Select the lowest-cost of `variants` within the tolerance of the best score."""
    costs = [
        (task.compute_cost(v.estimate), -get_primary_metric(v.metrics), n)
        for n, v in enumerate(variants)
        if v.estimate
    ]
    if not costs:
        raise CheckError("once trained, it fits the budget at no membrane width")
    max_loss = min(loss for _, loss, _ in costs) + task.options.tolerance
    return variants[min(entry for entry in costs if entry[1] <= max_loss)[2]]


def prune_candidate(task: SearchTask, graph: Graph) -> Graph:
    """Prune `graph`, and let it recover from that and from the removal of channels."""
    training = task.build_recovery_training(
        PRUNING_UPDATE_FACTOR * task.training.count_updates(len(task.data))
    )
    if not task.options.sparsity:
        return fine_tune(graph, task.data, training, task.validation, teacher=task.graph).graph
    # A round may halve the blocks. More rounds leave fewer updates for each, and score lower.
    options = Pruning(
        "taylor", task.options.sparsity, rounds=math.ceil(-math.log2(1 - task.options.sparsity))
    )
    return taylor.prune_graph(
        PruningJob(graph, task.data, options, training, task.validation, teacher=task.graph)
    )


def _try_estimate_design(task: SearchTask, graph: Graph) -> dict[str, float] | None:
    try:
        return task.estimate_design(graph)
    except CheckError:
        return None
