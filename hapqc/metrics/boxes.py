"""YOLOX box decoding and non-maximum suppression.

A prediction is a row (centre x, centre y, width, height, objectness, a score for each class).
A detection is a row (left, top, width, height, class, score). Both are in input pixels once decoded.
"""

from collections.abc import Sequence

import numpy as np

from hapqc.ir import Array

MAX_LOG_SIZE = 10.0  # keeps exp() finite on untrained models


def build_anchor_grid(image_size: Sequence[int], strides: Sequence[int]) -> Array:
    """Return a row (column, row, stride) for each cell of each of `strides`, in raster order."""
    levels = []
    for stride in strides:
        rows, columns = np.indices([-(-side // stride) for side in image_size]).reshape(2, -1)
        levels.append(np.stack([columns, rows, np.full_like(rows, stride)], axis=1))
    return np.concatenate(levels).astype(np.float32)


def decode_boxes(raw: Array, anchors: Array) -> Array:
    """Decode the offsets and log sizes `raw`, [..., anchors, 4], to centres and sizes in pixels."""
    cell, stride = anchors[:, :2], anchors[:, 2:]
    sizes = np.exp(np.minimum(raw[..., 2:4], MAX_LOG_SIZE))
    return np.concatenate([raw[..., :2] + cell, sizes], axis=-1) * stride


def suppress_non_maxima(
    predictions: Array, min_score: float = 0.01, max_iou: float = 0.65, max_count: int = 100
) -> Array:
    """Return the detections among one sample's `predictions`, best first. Suppression is per class."""
    classes = predictions[:, 5:].argmax(axis=1)
    scores = predictions[:, 4] * predictions[:, 5:].max(axis=1)
    return suppress_boxes(predictions[:, :4], classes, scores, min_score, max_iou, max_count)


def suppress_boxes(
    boxes: Array, classes: Array, scores: Array, min_score: float, max_iou: float, max_count: int = 100
) -> Array:
    """Return the detections among `boxes`, rows of centre and size, with their `classes` and `scores`."""
    sizes = boxes[:, 2:4]
    low = boxes[:, :2] - sizes / 2
    high, areas = low + sizes, sizes.prod(axis=1)
    candidates = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores >= min_score)]
    kept: list[int] = []
    while candidates.size and len(kept) < max_count:
        best, rest = candidates[0], candidates[1:]
        kept.append(best)
        sides = np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest])
        intersection = np.maximum(sides, 0).prod(axis=1)
        overlaps = intersection > max_iou * (areas[best] + areas[rest] - intersection)
        candidates = rest[~overlaps | (classes[rest] != classes[best])]
    return np.column_stack([low[kept], sizes[kept], classes[kept], scores[kept]])
