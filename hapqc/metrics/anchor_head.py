"""Decodes a single-shot head: offsets from anchor boxes, and a softmax whose class 0 is the background."""

from collections.abc import Mapping, Sequence

import numpy as np

from hapqc.detection_options import DetectionOptions
from hapqc.ir import Array
from hapqc.metrics.boxes import MAX_LOG_SIZE
from hapqc.support.errors import InputError, Problem

_DEFAULT_ANCHOR_SIZE = 32.0


def is_anchor_map(array: Array, anchor_count: int) -> bool:
    """Return whether `array` has four offsets and at least two logits for each of `anchor_count` anchors."""
    return array.ndim == 4 and array.shape[1] % anchor_count == 0 and array.shape[1] >= 6 * anchor_count


def decode_anchor_maps(
    maps: Mapping[str, Array],
    image_size: Sequence[int],
    options: DetectionOptions,
    strides: Sequence[int] | None = None,
) -> Array:
    """Return [B, anchors, 5 + classes], with an objectness of 1, from one map per level.

    The channels of a map are (dx, dy, dw, dh) of every anchor, then the logits of every anchor.
    """
    aspects, scales = np.array(options.parse_anchor_shapes()).T
    anchor_count, levels = len(aspects), sorted(maps.values(), key=lambda array: -array.shape[-1])
    if not all(
        is_anchor_map(level, anchor_count) and level.shape[1] == levels[0].shape[1] for level in levels
    ):
        raise InputError(
            f"with {anchor_count} anchors (--anchor-shapes), each level must be "
            f"[B, {anchor_count} x (5 + classes), H, W]",
            [Problem(name, f"has the shape {list(array.shape)}") for name, array in maps.items()],
        )
    if strides and len(strides) != len(levels):
        raise InputError(f"the model's task has the strides {strides}, but it gives {len(levels)} levels")
    shapes = np.column_stack([np.sqrt(aspects), 1 / np.sqrt(aspects)]) * scales[:, None]
    centre_variance, size_variance = options.parse_anchor_variances()
    predictions = []
    for index, level in enumerate(levels):
        stride = strides[index] if strides else 2 ** round(np.log2(image_size[1] / level.shape[3]))
        sizes = shapes * (options.anchor_size or _DEFAULT_ANCHOR_SIZE) * 2**index
        cells = np.moveaxis(level, 1, -1)
        offsets, logits = (
            part.reshape(*part.shape[:3], anchor_count, -1)
            for part in np.split(cells, [4 * anchor_count], -1)
        )
        origins = (np.indices(level.shape[2:])[::-1].transpose(1, 2, 0)[:, :, None] + 0.5) * stride
        weights = np.exp(logits - logits.max(axis=-1, keepdims=True))
        columns = [
            origins + offsets[..., :2] * centre_variance * sizes,
            np.exp(np.minimum(offsets[..., 2:] * size_variance, MAX_LOG_SIZE)) * sizes,
            np.ones_like(weights[..., :1]),
            weights[..., 1:] / weights.sum(axis=-1, keepdims=True),
        ]
        predictions.append(np.concatenate(columns, axis=-1).reshape(len(level), -1, 4 + logits.shape[-1]))
    return np.concatenate(predictions, axis=1)
