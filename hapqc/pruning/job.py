"""The inputs and accumulated results of a pruning method."""

from dataclasses import dataclass, field, replace
from typing import Any

from hapqc.dataset import Dataset
from hapqc.ir import Graph
from hapqc.options import Pruning, Training


@dataclass
class PruningJob:
    graph: Graph
    data: Dataset
    options: Pruning
    training: Training = field(default_factory=Training)
    validation: Dataset | None = None  # disjoint from `data`; None without enough labelled samples
    notes: list[str] = field(default_factory=list)  # for the user
    findings: dict[str, Any] = field(default_factory=dict)  # JSON values for the result
    updates_spent: int = 0
    teacher: Graph | None = None  # for distillation, if not `graph`

    @property
    def is_training_requested(self) -> bool:
        """Whether epochs or updates were requested. A one-shot method fine-tunes only then."""
        return bool(self.training.epochs or self.training.updates)

    def fine_tune(self, graph: Graph, fraction: float = 1.0, round_index: int = 0) -> Graph:
        """Train `graph` for `fraction` of the job's updates, with the seed offset by `round_index`."""
        if not (update_count := int(fraction * self.training.count_updates(len(self.data)))):
            return graph  # before the import, so that this needs no torch
        from hapqc.train.tuning import fine_tune

        self.updates_spent += update_count
        training = replace(self.training, updates=update_count, seed=self.training.seed + round_index)
        return fine_tune(
            graph, self.data, training, self.validation, teacher=self.teacher or self.graph
        ).graph
