"""Converts the outputs of a YOLOX-style detector, decoded or not, to one form."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hapqc.ir import Array
from hapqc.metrics.boxes import build_anchor_grid, decode_boxes
from hapqc.support.errors import InputError, Problem

_COMMON_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (4, 8, 16), (8, 16), (16, 32))


def decode_predictions(
    outputs: Mapping[str, Array], image_size: Sequence[int], task: Mapping[str, Any]
) -> Array:
    """Return [B, anchors, 5 + classes] in pixels and probabilities, from `outputs` without time."""
    arrays = list(outputs.values())
    rows, strides = None, task.get("strides")
    if all(array.ndim == 4 for array in arrays):
        sizes = list(dict.fromkeys(array.shape[2:] for array in arrays))
        levels = [_concatenate_maps([array for array in arrays if array.shape[2:] == size]) for size in sizes]
        if len({level.shape[2] for level in levels}) == 1:
            rows = np.concatenate(levels, axis=1)
            strides = strides or [round(image_size[0] / height) for height, _ in sizes]
    elif len(arrays) == 1 and arrays[0].ndim == 3:
        rows = arrays[0]
    if rows is None or rows.shape[2] < 6:
        raise InputError(
            "a detector must give [B, anchors, 5 + classes], or [B, 5 + classes, H, W] for each level",
            [Problem(name, f"has the shape {list(array.shape)}") for name, array in outputs.items()],
        )
    boxes, scores = rows[..., :4], rows[..., 4:]
    # Decoded centres follow their cells across the image, and decoded sizes are never negative.
    is_decoded = boxes[..., 2:].min() >= 0 and np.median(boxes[..., 0]) > image_size[1] / 4
    if not task.get("decoded", is_decoded):
        boxes = decode_boxes(boxes, _find_anchors(rows.shape[1], image_size, strides))
    if task.get("logits", scores.min() < 0 or scores.max() > 1.001):
        scores = 0.5 + 0.5 * np.tanh(scores / 2)  # a sigmoid that cannot overflow
    return np.concatenate([boxes, scores], axis=2)


def order_maps(channel_counts: Sequence[int]) -> list[int]:
    """Return the indices of one level's maps as box, objectness and classes, from their `channel_counts`."""
    indices = sorted(range(len(channel_counts)), key=lambda index: channel_counts[index] != 4)
    return [indices[0], *sorted(indices[1:], key=lambda index: channel_counts[index] != 1)]


def _concatenate_maps(maps: list[Array]) -> Array:
    """Return the `maps` of one level as rows."""
    level = np.concatenate([maps[index] for index in order_maps([array.shape[1] for array in maps])], axis=1)
    return level.reshape(*level.shape[:2], -1).transpose(0, 2, 1)


def _find_anchors(anchor_count: int, image_size: Sequence[int], strides: Sequence[int] | None) -> Array:
    for candidate in [strides] if strides else [*_COMMON_STRIDES, *((2**n,) for n in range(7))]:
        anchors = build_anchor_grid(image_size, candidate)
        if len(anchors) == anchor_count:
            return anchors
    raise InputError(
        f"{anchor_count} predictions fit no grid on a {image_size[0]}x{image_size[1]} image; "
        'give "strides" and "image_size" under "task" in the model\'s metadata'
    )
