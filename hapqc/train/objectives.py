"""Builds the loss for a model and its data, at the hardware outputs, before any epilogue."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from hapqc import ir
from hapqc.dataset import Dataset
from hapqc.ir import Array
from hapqc.metrics.boxes import build_anchor_grid
from hapqc.metrics.points import is_heat_map, validate_points, validate_visibility
from hapqc.metrics.tasks import get_image_size, select_target_key, validate_boxes, validate_labels
from hapqc.support.errors import InputError, Problem
from hapqc.train.models.detection import detection_loss, flatten_levels
from hapqc.train.network import Network, to_tensors
from hapqc.train.point_loss import compute_coordinate_loss, compute_heat_map_loss

Loss = Callable[[Mapping[str, Tensor], Mapping[str, Array]], Tensor]

_LABEL_SMOOTHING = 0.02
_LOGIT_DEVIATION_RANGE = (1.0, 4.0)


def build_loss(network: Network, data: Dataset) -> Loss:
    """Validate the targets of `data`; return a function from outputs and targets to a batch's mean loss.

    `boxes` select the YOLOX loss, and `points` a loss on heat maps or coordinates. `label` selects cross
    entropy per sample or per pixel, ignoring -1 and the `metadata["task"]["ignore_label"]` of the graph.
    """
    graph = network.graph
    task = graph.metadata.get("task", {})
    key = select_target_key(graph, data.targets)
    if key not in data.targets:
        raise InputError(f"the data has no `{key}` to train on; save an .npz with `input` and `{key}`")
    outputs = list_trained_outputs(graph)
    if key == "points":
        return _build_point_loss(network, outputs[0], data)
    if key == "boxes":
        return _build_detection_loss(graph, outputs, task, data)
    return _build_classification_loss(network, outputs[0], task.get("ignore_label", -1), data)


def list_trained_outputs(graph: ir.Graph) -> list[str]:
    """List the output values of `graph` that its task names, or else all."""
    names = graph.metadata.get("task", {}).get("outputs", ())
    return [port.value for port in [port for port in graph.outputs if port.name in names] or graph.outputs]


def _build_classification_loss(network: Network, output: str, ignore_label: int, data: Dataset) -> Loss:
    shape = network.graph.types[output].shape
    if data.targets["label"].size == len(data):
        shape = (int(np.prod(shape)), 1, 1)
    validate_labels(data.targets["label"], np.broadcast_to(0, (len(data), *shape)), ignore_label)
    gain = _compute_logit_gain(network, output, shape, data)

    def compute_loss(outputs: Mapping[str, Tensor], targets: Mapping[str, Array]) -> Tensor:
        logits = gain * outputs[output].mean(dim=0).reshape(-1, *shape)
        raw_labels = targets["label"].astype(np.int64).reshape(-1, *shape[1:])
        labels = torch.from_numpy(
            np.where((raw_labels == ignore_label) | (raw_labels < 0), -1, raw_labels)
        ).to(logits.device)
        total = cross_entropy(
            logits, labels, ignore_index=-1, reduction="sum", label_smoothing=_LABEL_SMOOTHING
        )
        return total / (labels >= 0).sum().clamp(min=1)

    return compute_loss


def _compute_logit_gain(network: Network, output: str, shape: tuple[int, ...], data: Dataset) -> float:
    """Return the factor that makes logits of `output`, where `shape` has the alternatives on its first axis.

    Firing rates are too small to be logits, and spike counts may be too large.
    """
    with torch.no_grad():
        outputs = network(to_tensors(data.select_spaced_samples(32).inputs, network.device))
    scores = outputs[output].mean(dim=0).reshape(-1, *shape)
    deviation = scores.std(dim=1, correction=0).mean().item() or 1 / network.graph.steps
    return float(np.clip(deviation, *_LOGIT_DEVIATION_RANGE) / deviation)


def _build_point_loss(network: Network, output: str, data: Dataset) -> Loss:
    graph = network.graph
    shape, image_size = graph.types[output].shape, get_image_size(graph)
    points = validate_points(data.targets["points"], len(data), image_size)
    validate_visibility(points)
    if graph.epilogue:
        raise InputError(
            "to train on `points`, the model must end in its heat maps or coordinates, but it has a host "
            "part after the last layer; export it without that part"
        )
    has_heat_maps = is_heat_map(shape, points.shape[1])
    compute_error = compute_heat_map_loss if has_heat_maps else compute_coordinate_loss
    # The logits of a trained map fall steeply from its peak, so they are never scaled down.
    gain = max(_compute_logit_gain(network, output, (shape[1] * shape[2],), data), 1) if has_heat_maps else 1

    def compute_loss(outputs: Mapping[str, Tensor], targets: Mapping[str, Array]) -> Tensor:
        means = gain * outputs[output].mean(dim=0).float()
        return compute_error(means, validate_points(targets["points"], len(means), image_size), image_size)

    return compute_loss


def _build_detection_loss(
    graph: ir.Graph, outputs: list[str], task: Mapping[str, Any], data: Dataset
) -> Loss:
    shapes = {name: graph.types[name].shape for name in outputs}
    names_by_level = _group_by_level(graph, outputs)
    image_size = task.get("image_size") or graph.types[graph.inputs[0].value].shape[1:]
    strides = sorted(task.get("strides") or [round(image_size[0] / height) for height, _ in names_by_level])
    anchors = torch.from_numpy(build_anchor_grid(image_size, strides))
    channel_counts = {sum(shapes[name][0] for name in names) for names in names_by_level.values()}
    if (
        len(channel_counts) > 1
        or min(channel_counts) < 6
        or len(anchors) != sum(row_count * column_count for row_count, column_count in names_by_level)
    ):
        raise InputError(
            "to train a detector, its hardware part must end in raw maps of 5 + classes channels per level",
            [Problem(name, f"has the shape {list(shape)}") for name, shape in shapes.items()],
        )
    class_count = min(channel_counts) - 5
    max_class = validate_boxes(data.targets["boxes"], len(data))[..., 4].max(initial=-1)
    if max_class >= class_count:
        raise InputError(
            f"`boxes` holds the class {max_class:g}, but the model's classes are 0 to {class_count - 1}"
        )
    read_predictions = build_prediction_reader(graph)

    def compute_loss(results: Mapping[str, Tensor], targets: Mapping[str, Array]) -> Tensor:
        raw = read_predictions(results)
        boxes = validate_boxes(targets["boxes"], len(raw))
        return detection_loss(raw, torch.from_numpy(boxes).to(raw), anchors.to(raw))

    return compute_loss


def build_prediction_reader(graph: ir.Graph) -> Callable[[Mapping[str, Tensor]], Tensor]:
    """Return a function from the outputs of the detector `graph` to its raw [B, anchors, 5 + classes]."""
    outputs = list_trained_outputs(graph)
    levels = _group_by_level(graph, outputs).values()
    sigmoid_outputs = {name for name in outputs if _is_sigmoid(graph, name)}

    def read_predictions(results: Mapping[str, Tensor]) -> Tensor:
        means = {name: results[name].mean(dim=0).float() for name in outputs}
        means |= {name: means[name].logit(1e-6) for name in sigmoid_outputs}
        return flatten_levels([torch.cat([means[name] for name in names], dim=1) for names in levels])

    return read_predictions


def _group_by_level(graph: ir.Graph, outputs: list[str]) -> dict[tuple[int, ...], list[str]]:
    """Group `outputs` by map size, the largest first, in the order of boxes, objectness and classes."""
    shapes = {name: graph.types[name].shape for name in outputs}
    names_by_level: dict[tuple[int, ...], list[str]] = {}
    for name in sorted(
        outputs, key=lambda name: (-shapes[name][1], shapes[name][0] != 4, shapes[name][0] != 1)
    ):
        names_by_level.setdefault(shapes[name][1:], []).append(name)
    return names_by_level


def _is_sigmoid(graph: ir.Graph, name: str) -> bool:
    op = graph.by_name[name]
    if isinstance(op, ir.TimeReduce):
        return _is_sigmoid(graph, op.inputs[0])
    return isinstance(op, ir.Activation) and op.kind == "sigmoid"
