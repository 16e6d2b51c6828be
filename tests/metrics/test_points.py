import numpy as np
import pytest

from hapqc.metrics.points import decode_points, score_points, validate_points
from hapqc.support.errors import InputError

SIZE = (60, 80)


@pytest.mark.parametrize("scale", [0.01, 30])
def test_decode_points_finds_the_vertex_between_cells(scale):
    expected = np.random.default_rng(0).uniform(0, SIZE[::-1], (50, 2, 2))
    x, y = np.meshgrid(8 * np.arange(10) + 4, 8 * np.arange(8) + 4)
    maps = -scale * ((x - expected[..., 0, None, None]) ** 2 + (y - expected[..., 1, None, None]) ** 2)
    np.testing.assert_allclose(decode_points(maps, 2, SIZE), expected, atol=1e-6)


def test_decode_points_takes_flat_maps_and_coordinates():
    assert decode_points(np.zeros((1, 1, 6, 8)), 1, SIZE).tolist() == [[[5, 5]]]
    assert decode_points(np.array([[0.5, 0.25]]), 1, SIZE).tolist() == [[[40, 15]]]
    with pytest.raises(InputError, match=r"output is \[3\] per sample"):
        decode_points(np.zeros((1, 3)), 1, SIZE)


def test_score_points_separates_occluded_and_unlabelled_points():
    points = validate_points(np.array([[3, 4, 0], [6, 8, 0], [0, 1, 1], [np.nan, 0, 0]]), 4, SIZE)
    scores = score_points(np.zeros((4, 1, 2)), points, 10)
    assert scores == {"accuracy": 0.5, "accuracy_all": 2 / 3, "distance": 7.5}


@pytest.mark.parametrize(
    "points", [[[475, 218]], [[1, np.inf]], [[1, 1, 2]], [[1, 1, 0, 0]], [1, 1], [["1", "1"]]]
)
def test_validate_points_rejects_invalid_points(points):
    with pytest.raises(InputError, match="`points"):
        validate_points(np.array(points), 1, SIZE)
