"""A loss that pulls the outputs of a pruned or quantised network towards those of its float model."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.metrics.tasks import select_target_key
from hapqc.train.network import Network
from hapqc.train.objectives import build_prediction_reader, list_trained_outputs


class Distiller:
    """`teacher` is a float graph with the ports of `student`, whose ops may have other names."""

    def __init__(self, teacher: ir.Graph, student: Network, data: Dataset) -> None:
        self._teacher, self._graph = Network(teacher).to(student.device).eval(), student.graph
        self._outputs = list_trained_outputs(student.graph)
        is_detector = select_target_key(student.graph, data.targets) == "boxes"
        self._read_predictions = build_prediction_reader(student.graph) if is_detector else None

    @torch.no_grad()
    def run_teacher(self, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the teacher's outputs for `inputs`, both by the student's op names."""
        graph, teacher = self._graph, self._teacher.graph
        results = self._teacher(
            {
                port.value: inputs[source.value]
                for port, source in zip(teacher.inputs, graph.inputs, strict=True)
            }
        )
        return {
            port.value: (x := results[source.value]).reshape(*x.shape[:2], *graph.types[port.value].shape)
            for port, source in zip(graph.outputs, teacher.outputs, strict=True)
        }

    def compute_loss(self, outputs: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> Tensor:
        """Return the distance of the student's `outputs` from the teacher's, `expected`."""
        if self._read_predictions:
            return _compare_predictions(self._read_predictions(outputs), self._read_predictions(expected))
        actual, target = (values[self._outputs[0]].mean(dim=0) for values in (outputs, expected))
        variance = target.var(correction=0)
        return (actual - target).square().mean() / torch.where(variance > 0, variance, 1)


def _compare_predictions(raw: Tensor, target: Tensor) -> Tensor:
    """Compare objectness at all anchors, and classes and boxes in proportion to the teacher's objectness."""
    scores = target[..., 4:].sigmoid()
    cross_entropy, entropy = (
        binary_cross_entropy_with_logits(x[..., 4:], scores, reduction="none") for x in (raw, target)
    )
    divergence, objectness = cross_entropy - entropy, scores[..., 0]
    object_error = divergence[..., 1:].sum(dim=2) + (raw[..., :4] - target[..., :4]).abs().sum(dim=2)
    return (divergence[..., 0] + objectness * object_error).sum() / objectness.sum().clamp(min=1)
