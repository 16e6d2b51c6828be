"""Selects the metric for a model and its data. docs/detectors.md defines the conventions."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from hapqc.dataset import Dataset
from hapqc.detection_options import DetectionOptions
from hapqc.interpreter.batching import concatenate_batches, iterate_batches
from hapqc.interpreter.executor import Interpreter
from hapqc.interpreter.ports import to_outputs
from hapqc.ir import Array, Graph
from hapqc.metrics.anchor_head import decode_anchor_maps
from hapqc.metrics.boxes import suppress_non_maxima
from hapqc.metrics.labels import compute_accuracy, compute_weighted_iou
from hapqc.metrics.points import DEFAULT_RADIUS, decode_points, score_points, validate_points
from hapqc.metrics.precision import BoxFilter, compute_mean_average_precision
from hapqc.metrics.predictions import decode_predictions
from hapqc.metrics.prophesee import SENSOR_KEYS, score_in_sensor_pixels
from hapqc.support.errors import InputError

_CHUNK_ELEMENTS = 1 << 20


def score_outputs(
    graph: Graph, outputs: Mapping[str, Array], targets: Mapping[str, Array]
) -> dict[str, float]:
    """Score `outputs`, in the model's layouts, against `targets`, with the metrics of the task."""
    return _score_chunks(graph, [outputs], targets)


def score_dataset(graph: Graph, data: Dataset) -> dict[str, float]:
    """Run `graph` on `data` in the interpreter, and return the task metrics."""
    batches = map(Interpreter(graph, samples=len(data)).run, iterate_batches(graph, data))
    return score_batches(graph, batches, data.targets)


def score_batches(
    graph: Graph, batches: Iterable[Mapping[str, Array]], targets: Mapping[str, Array]
) -> dict[str, float]:
    """Score consecutive `batches` of values by output op. Of a detector's, only the detections are kept."""
    return _score_chunks(graph, (to_outputs(graph, values) for values in _merge_batches(batches)), targets)


def _merge_batches(batches: Iterable[Mapping[str, Array]]) -> Iterator[dict[str, Array]]:
    """Concatenate `batches` into chunks, since the epilogue and decoding have a cost per call."""
    iterator = iter(batches)
    for first in iterator:
        batch_count = _CHUNK_ELEMENTS // sum(array.size for array in first.values())
        yield concatenate_batches([first, *islice(iterator, batch_count)])


def _score_chunks(
    graph: Graph, chunks: Iterable[Mapping[str, Array]], targets: Mapping[str, Array]
) -> dict[str, float]:
    task, key = get_task(graph), select_target_key(graph, targets)
    if key not in targets:
        raise InputError(f"the data has no `{key}` to score against; save an .npz with `input` and `{key}`")
    if key == "boxes":
        detections = [rows for outputs in chunks for rows in detect(graph, outputs)]
        boxes = validate_boxes(np.asarray(targets[key]), len(detections))
        box_filter = BoxFilter(*task["box_filter"]) if task.get("box_filter") else None
        if all(name in targets for name in SENSOR_KEYS):
            return score_in_sensor_pixels(detections, targets, box_filter)
        return compute_mean_average_precision(detections, boxes, box_filter)
    arrays = [next(iter(select_task_outputs(graph, outputs).values())) for outputs in chunks]
    scores = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
    if key == "points":
        points = validate_points(np.asarray(targets[key]), len(scores), get_image_size(graph))
        predictions = decode_points(scores, points.shape[1], get_image_size(graph))
        return score_points(predictions, points, _get_radius(task))
    if scores[0].size == scores.shape[1]:
        scores = scores.reshape(len(scores), -1)
    labels = validate_labels(np.asarray(targets[key]), scores, task.get("ignore_label", -1))
    return (
        {"accuracy": compute_accuracy(scores, labels)}
        if labels.ndim == 1
        else {"iou": compute_weighted_iou(scores, labels)}
    )


def select_target_key(graph: Graph, targets: Mapping[str, Array]) -> str:
    """Return the key that the task of `graph` needs, or else the first key that `targets` has."""
    if kind := get_task(graph).get("kind"):
        return {"detection": "boxes", "points": "points"}.get(kind, "label")
    return next((key for key in ("boxes", "label", "points") if key in targets), "label")


def _get_radius(task: Mapping[str, Any]) -> float:
    radius = task.get("radius", DEFAULT_RADIUS)
    if type(radius) not in (int, float) or not radius > 0:
        raise InputError(f"the model's task has the radius {radius!r}; give --point-radius a positive number")
    return float(radius)


def detect(graph: Graph, outputs: Mapping[str, Array], min_score: float = 0.01) -> list[Array]:
    """Return each sample's rows (left, top, width, height, class, score) in `outputs`, after suppression.

    Rows with a score below `min_score` are dropped.
    """
    max_iou = DetectionOptions.from_metadata(graph.metadata).get_nms_iou()
    predictions = compute_predictions(graph, outputs)
    return [suppress_non_maxima(sample, min_score, max_iou) for sample in predictions]


def compute_predictions(graph: Graph, outputs: Mapping[str, Array]) -> Array:
    """Return [B, anchors, 5 + classes] in input pixels and probabilities, by the head that `graph` states."""
    options, maps = DetectionOptions.from_metadata(graph.metadata), select_task_outputs(graph, outputs)
    if options.head == "anchors":
        return decode_anchor_maps(maps, get_image_size(graph), options, get_task(graph).get("strides"))
    return decode_predictions(maps, get_image_size(graph), get_task(graph))


def get_image_size(graph: Graph) -> Sequence[int]:
    return get_task(graph).get("image_size") or graph.types[graph.inputs[0].value].shape[1:]


def count_classes(graph: Graph) -> int | None:
    """Return the number of class scores per sample, or None if `graph` is not a classifier."""
    zeros = {}
    for port in graph.outputs:
        tensor_type = graph.types[port.value]
        zeros[port.value] = np.zeros((graph.steps if tensor_type.timed else 1, 1, *tensor_type.shape))
    scores = next(iter(select_task_outputs(graph, to_outputs(graph, zeros)).values()))
    return scores.size if scores.shape[1:2] == (scores.size,) else None


def get_task(graph: Graph) -> Mapping[str, Any]:
    return graph.metadata.get("task", {})


def select_task_outputs(graph: Graph, outputs: Mapping[str, Array]) -> dict[str, Array]:
    layouts = {port.name: port.layout for port in graph.outputs}
    layouts |= {array.name: array.layout for array in (graph.epilogue.arrays if graph.epilogue else ())}
    names = get_task(graph).get("outputs", list(outputs))
    if missing := [name for name in names if name not in outputs]:
        raise InputError(f"the model's task names the outputs {missing}, but it has only {list(outputs)}")
    return {name: _average_over_time(outputs[name], layouts[name], graph.steps) for name in names}


def _average_over_time(array: Array, layout: str, steps: int) -> Array:
    """Average `array` over time to [B, ...], in float64 so that equal spike counts stay equal."""
    axes = layout.split(",")
    for merged, sizes in (("T*B", (steps, -1)), ("B*T", (-1, steps))):
        if merged in axes:
            index = axes.index(merged)
            array = array.reshape(*array.shape[:index], *sizes, *array.shape[index + 1 :])
            axes[index : index + 1] = merged.split("*")
    if "B" not in axes:
        array, axes = array[None], ["B", *axes]
    if "T" not in axes and axes.index("B") == 1 and len(array) == steps:
        axes[0] = "T"  # a host part does not name its time axis
    if "T" in axes:
        array = array.mean(axis=axes.index("T"), dtype=np.float64)
        axes.remove("T")
    if "C" in axes:
        return np.moveaxis(array, (axes.index("B"), axes.index("C")), (0, 1))
    return np.moveaxis(array, axes.index("B"), 0)


def validate_boxes(boxes: Array, sample_count: int) -> Array:
    """Validate `boxes` for `sample_count` samples, and return them with -1 in unused rows."""
    if boxes.ndim != 3 or boxes.shape[::2] != (sample_count, 5) or boxes.dtype.kind not in "iuf":
        raise InputError(
            f"`boxes` is {boxes.dtype} {list(boxes.shape)}; it must be numbers of shape "
            f"[{sample_count}, K, 5]: left, top, width, height and class, with class -1 in unused rows"
        )
    is_valid = np.isfinite(boxes).all(axis=2) & (boxes[..., 2:4] > 0).all(axis=2) & (boxes[..., 4] % 1 == 0)
    is_unused = (boxes[..., 4] < 0) | ~boxes.any(axis=2)
    if (invalid := np.argwhere(~is_valid & ~is_unused)).size:
        sample, row = invalid[0]
        raise InputError(
            f"`boxes[{sample}, {row}]` is {boxes[sample, row].tolist()}; a row is left, top, width, height "
            f"and class, with positive sizes and an integer class (invalid rows: {len(invalid)})"
        )
    return np.where(is_unused[..., None], -1.0, boxes)


def validate_labels(labels: Array, scores: Array, ignore_label: int) -> Array:
    """Validate `labels` against `scores`, and return them as int64 with -1 for `ignore_label`."""
    class_count, shape = scores.shape[1], (len(scores), *scores.shape[2:])
    if labels.squeeze().shape != tuple(n for n in shape if n != 1) or labels.dtype.kind not in "biuf":
        raise InputError(
            f"`label` is {labels.dtype} {list(labels.shape)}; the model's output needs class numbers "
            f"of shape {list(shape)}"
        )
    labels = np.where(labels == ignore_label, -1, labels.astype(np.float64)).reshape(shape)
    if (invalid := labels[(labels % 1 != 0) | (labels >= class_count)]).size:
        raise InputError(
            f"`label` holds {invalid[0]:g}, but the model's classes are 0 to {class_count - 1}; "
            "use -1 for what is unlabelled"
        )
    if (labels < 0).all():
        raise InputError("`label` marks everything as unlabelled, so there is nothing to score")
    return labels.astype(np.int64)
