import numpy as np
import pytest

from hapqc.dataset import Dataset
from hapqc.loading.augmentation import draw_transforms, transform_samples
from hapqc.loading.batch_reader import BatchRequest, read_batch
from hapqc.options import Training
from hapqc.support.errors import InputError

TRAINING = Training(flip="both", shift=0.4, zoom=1.5)


@pytest.mark.parametrize("seed", range(4))
def test_targets_follow_the_pixels(seed):
    rng, count = np.random.default_rng(seed), 40
    boxes = np.column_stack([rng.integers(15, size=(count, 2)), rng.integers(8, 14, (count, 2)), [2] * count])
    images = np.zeros((2, count, 1, 30, 44), np.uint8)
    for index, (left, top, width, height, _) in enumerate(boxes):
        images[:, index, :, top : top + height, left : left + width] = 3
    targets = {"boxes": boxes[:, None], "points": boxes[:, :2] + boxes[:, 2:4] / 2, "label": images[0, :, 0]}
    result = transform_samples(Dataset({"x": images}, targets), draw_transforms(TRAINING, count, rng))
    (boxes,), points = result.targets["boxes"].swapaxes(0, 1), result.targets["points"]
    np.testing.assert_array_equal(result.inputs["x"][1, :, 0], result.targets["label"].clip(0))
    assert np.unique(result.targets["label"]).tolist() == [-1, 0, 3]
    assert 10 < (boxes[:, 4] == 2).sum() < count and 0 < np.isnan(points[:, 0]).sum() < count - 10
    for image, box, point in zip(result.inputs["x"][0, :, 0], boxes, points, strict=True):
        if box[4] == 2:
            pixels = np.argwhere(image)[:, ::-1]
            extent = [*pixels.min(axis=0), *pixels.max(axis=0) + 1]
            np.testing.assert_allclose([*box[:2], *box[:2] + box[2:4]], extent, atol=0.501)
        assert np.isnan(point[0]) or image[int(point[1] - 1e-3), int(point[0] - 1e-3)] == 3


def test_horizontal_flip_mirrors_some_samples_exactly():
    images = np.random.default_rng(0).integers(9, size=(2, 20, 2, 3, 5))
    transforms = draw_transforms(Training(flip="horizontal"), 20, np.random.default_rng(0))
    result = transform_samples(Dataset({"x": images}, {"label": np.arange(20)}), transforms)
    is_flipped = transforms[:, 0, 0, None, None, None] < 0
    assert 0 < is_flipped.sum() < 20 and result.targets["label"].tolist() == list(range(20))
    np.testing.assert_array_equal(result.inputs["x"], np.where(is_flipped, images[..., ::-1], images))


@pytest.mark.parametrize(
    ("shape", "is_preprocessed", "message"),
    [((9, 1, 1), False, "need images"), ((2, 4, 4), True, "begins on the host")],
)
def test_augmentation_rejects_inputs_that_are_not_images(shape, is_preprocessed, message):
    request = BatchRequest(np.arange(2), draw_transforms(TRAINING, 2, np.random.default_rng(0)))
    with pytest.raises(InputError, match=message):
        read_batch(Dataset({"x": np.zeros((1, 2, *shape))}, {}, is_preprocessed), request)
