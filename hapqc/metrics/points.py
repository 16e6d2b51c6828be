"""Point targets: validation, decoding of a model's output, and accuracy within a radius."""

from collections.abc import Sequence

import numpy as np

from hapqc.ir import Array
from hapqc.support.errors import InputError

DEFAULT_RADIUS = 10.0  # input pixels, as in the 3ET+ challenge


def validate_points(points: Array, sample_count: int, image_size: Sequence[int]) -> Array:
    """Validate `points`, and return [B, K, 3]: x, y and 1 if occluded. An unlabelled point has NaN in x."""
    is_valid_shape = points.ndim in (2, 3) and len(points) == sample_count and points.shape[-1] in (2, 3)
    if not is_valid_shape or not points.size or points.dtype.kind not in "iuf":
        raise InputError(
            f"`points` is {points.dtype} {list(points.shape)}; it must be numbers of shape "
            f"[{sample_count}, 2] or [{sample_count}, K, 2]: x and y, and optionally a third column that "
            "is 1 if occluded"
        )
    rows = np.zeros((sample_count, points[0].size // points.shape[-1], 3))
    rows[..., : points.shape[-1]] = points.reshape(sample_count, -1, points.shape[-1])
    is_labelled, (height, width) = ~np.isnan(rows[..., :2]).any(axis=2), image_size
    is_inside = ((rows[..., :2] >= 0) & (rows[..., :2] <= (width, height))).all(axis=2)
    if (invalid := np.argwhere(is_labelled & ~(is_inside & np.isin(rows[..., 2], (0, 1))))).size:
        sample = invalid[0, 0]
        raise InputError(
            f"`points[{sample}]` is {points[sample].tolist()}; x and y must be pixels within the model's "
            f"{width}x{height} input, or NaN if unlabelled, and a third column must be 0 or 1 "
            f"(invalid points: {len(invalid)})"
        )
    rows[~is_labelled] = np.nan
    return rows


def validate_visibility(points: Array) -> Array:
    """Return which of the validated `points` are labelled and not occluded. Raises InputError if none is."""
    is_visible: Array = points[..., 2] == 0
    if not is_visible.any():
        raise InputError("`points` marks every point as occluded or unlabelled, so there is nothing to score")
    return is_visible


def is_heat_map(shape: Sequence[int], point_count: int) -> bool:
    """Return whether an output of `shape` per sample is heat maps, or else coordinates."""
    if np.prod(shape) == 2 * point_count:
        return False
    if len(shape) == 3 and shape[0] == point_count and min(shape[1:]) > 1:
        return True
    raise InputError(
        f"the model's output is {list(shape)} per sample, but `points` has {point_count} per sample; it "
        f"must be heat maps of [{point_count}, H, W], or {2 * point_count} coordinates"
    )


def compute_cell_size(image_size: Sequence[int], map_size: Sequence[int]) -> Array:
    """Return the (width, height) in pixels of a cell of a heat map of `map_size`, which is (H, W)."""
    lengths, cell_counts = np.array(image_size)[::-1], np.array(map_size)[::-1]
    strides = np.ceil(lengths / cell_counts)  # padded strided layers round their output size up
    return np.where(np.ceil(lengths / strides) == cell_counts, strides, lengths / cell_counts)


def decode_points(output: Array, point_count: int, image_size: Sequence[int]) -> Array:
    """Return [B, K, 2] in pixels from `output`: heat maps, or x and y as fractions of `image_size`."""
    if not is_heat_map(output.shape[1:], point_count):
        return output.reshape(len(output), point_count, 2) * np.array(image_size)[::-1]
    maps = output.reshape(-1, *output.shape[2:])
    rows, columns = np.unravel_index(maps.reshape(len(maps), -1).argmax(axis=1), maps.shape[1:])
    indices = np.arange(len(maps))
    cells = [_refine_peaks(maps[indices, rows], columns), _refine_peaks(maps[indices, :, columns], rows)]
    pixels = (np.stack(cells, axis=1) + 0.5) * compute_cell_size(image_size, maps.shape[1:])
    return pixels.reshape(len(output), point_count, 2)


def _refine_peaks(profiles: Array, peaks: Array) -> Array:
    """Return the vertex of the parabola through the three cells of each of `profiles` nearest its peak."""
    if profiles.shape[1] < 3:
        return peaks
    centres = peaks.clip(1, profiles.shape[1] - 2)
    before, centre, after = np.take_along_axis(profiles, centres[:, None] + [-1, 0, 1], axis=1).T
    curvature = 2.0 * centre - before - after
    vertices = centres + (after - before) / np.where(curvature > 0, 2 * curvature, np.inf)
    return np.where(curvature > 0, vertices.clip(peaks - 0.5, peaks + 0.5), peaks)


def score_points(predictions: Array, points: Array, radius: float) -> dict[str, float]:
    """Score `predictions` against the validated `points`. Only `accuracy_all` includes occluded points."""
    distances, is_visible = np.linalg.norm(predictions - points[..., :2], axis=2), validate_visibility(points)
    return {
        "accuracy": float((distances[is_visible] < radius).mean()),
        "accuracy_all": float((distances[~np.isnan(points[..., 0])] < radius).mean()),
        "distance": float(distances[is_visible].mean()),
    }
