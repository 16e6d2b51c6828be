"""Random flips, shifts and zoom of samples and their targets."""

from collections.abc import Mapping

import numpy as np

from hapqc.dataset import Dataset
from hapqc.ir import Array
from hapqc.metrics.tasks import validate_boxes
from hapqc.options import Training
from hapqc.support.errors import InputError

_FLIPPED_AXES = {"none": (0, 0), "horizontal": (1, 0), "vertical": (0, 1), "both": (1, 1)}
_MIN_VISIBLE_FRACTION = 0.25  # of a box's area


def draw_transforms(training: Training, sample_count: int, rng: np.random.Generator) -> Array | None:
    """Return [sample_count, 2, 2], the gains and offsets for x and y, or None if `training` asks for none.

    A gain scales about the centre, and flips if negative. An offset is a fraction of the frame.
    """
    if (training.flip, training.shift, training.zoom) == ("none", 0, 1):
        return None
    signs = 1 - 2 * rng.integers(2, size=(sample_count, 2)) * _FLIPPED_AXES[training.flip]
    gains = signs * training.zoom ** rng.uniform(-1, 1, (sample_count, 1))
    return np.stack([gains, training.shift * rng.uniform(-1, 1, (sample_count, 2))], axis=1)


def transform_samples(batch: Dataset, transforms: Array) -> Dataset:
    """Apply one of `transforms` to each sample of `batch`, at all steps, and to its targets."""
    sizes = {array.shape[-2:] for array in batch.inputs.values()}
    if len(sizes) > 1 or sizes == {(1, 1)}:
        shapes = ", ".join(str(list(array.shape[2:])) for array in batch.inputs.values())
        raise InputError(
            f"--flip, --shift and --zoom need images of one size, but the inputs are {shapes}; omit them"
        )
    size, gains = np.array(sizes.pop()[::-1]), transforms[:, 0]
    offsets = np.rint(transforms[:, 1] * size) + (1 - gains) * size / 2  # in pixels, from the top left
    inputs = {
        name: _resample_images(array.swapaxes(0, 1), gains, offsets / size, 0).swapaxes(0, 1)
        for name, array in batch.inputs.items()
    }
    return Dataset(inputs, _transform_targets(batch.targets, gains, offsets, size))


def _transform_targets(
    targets: Mapping[str, Array], gains: Array, offsets: Array, size: Array
) -> dict[str, Array]:
    transformed = dict(targets)
    if (label := targets.get("label")) is not None and label.ndim > 2 and label.size > len(label):
        signed_label = label.astype(np.result_type(label, np.int8))
        transformed["label"] = _resample_images(signed_label, gains, offsets / size, -1)
    if "boxes" in targets:
        boxes = validate_boxes(targets["boxes"], len(gains))
        transformed["boxes"] = _transform_boxes(boxes, gains[:, None], offsets[:, None], size)
    if "points" in targets:
        points = targets["points"].astype(np.float32)
        by_sample = points.reshape(len(points), -1, points.shape[-1])
        positions = by_sample[..., :2] * gains[:, None] + offsets[:, None]
        is_inside = ((positions >= 0) & (positions <= size)).all(axis=2, keepdims=True)
        by_sample[..., :2] = np.where(is_inside, positions, np.nan)
        transformed["points"] = by_sample.reshape(points.shape)
    return transformed


def _resample_images(images: Array, gains: Array, offsets: Array, fill: int) -> Array:
    """Resample `images`, [B, ..., H, W]. The nearest pixel is copied, so values stay in the input format."""
    resampled = np.full_like(images, fill)
    for index, image in enumerate(images):
        columns, source_columns = _map_pixels(images.shape[-1], gains[index, 0], offsets[index, 0])
        rows, source_rows = _map_pixels(images.shape[-2], gains[index, 1], offsets[index, 1])
        resampled[index, ..., rows, columns] = image.take(source_rows, -2).take(source_columns, -1)
    return resampled


def _map_pixels(length: int, gain: float, offset: float) -> tuple[slice, Array]:
    """Return the pixels of an axis of `length` that have a source, and the index of each one's source."""
    sources = np.floor((np.arange(length) + 0.5 - offset * length) / gain).astype(np.intp)
    is_inside = (sources >= 0) & (sources < length)
    start = int(is_inside.argmax())
    return slice(start, start + int(is_inside.sum())), sources[is_inside]


def _transform_boxes(boxes: Array, gains: Array, offsets: Array, size: Array) -> Array:
    """Map `boxes`, clip them to `size`, and mark as unused those that have mostly left the frame."""
    corners = np.sort(np.stack([boxes[..., :2], boxes[..., :2] + boxes[..., 2:4]]) * gains + offsets, axis=0)
    low, high = corners.clip(0, size)
    visible_area, area = (high - low).prod(axis=2), (corners[1] - corners[0]).prod(axis=2)
    is_kept = (boxes[..., 4] >= 0) & (visible_area >= _MIN_VISIBLE_FRACTION * area)
    rows = np.concatenate([low, high - low, boxes[..., 4:]], axis=2)
    return np.where(is_kept[..., None], rows, -1).astype(np.float32)
