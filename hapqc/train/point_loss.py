"""The loss for point targets, on heat maps or on coordinates."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from hapqc.ir import Array
from hapqc.metrics.points import compute_cell_size

_TARGET_DEVIATION = 0.6  # cells; the logarithm of a Gaussian is the parabola that decoding fits


def compute_heat_map_loss(logits: Tensor, points: Array, image_size: Sequence[int]) -> Tensor:
    """Return the mean divergence of `logits`, [B, K, H, W], from Gaussians at the visible `points`."""
    cells = np.nan_to_num(points[..., :2]) / compute_cell_size(image_size, logits.shape[2:]) - 0.5
    x_distances = np.arange(logits.shape[3]) - cells[..., 0, None, None]
    y_distances = np.arange(logits.shape[2])[:, None] - cells[..., 1, None, None]
    exponents = torch.from_numpy(-(x_distances**2 + y_distances**2) / (2 * _TARGET_DEVIATION**2))
    actual, expected = (x.flatten(2).log_softmax(dim=2) for x in (logits, exponents.to(logits)))
    return _average_visible((expected.exp() * (expected - actual)).sum(dim=2), points)


def compute_coordinate_loss(coordinates: Tensor, points: Array, image_size: Sequence[int]) -> Tensor:
    """Return the mean L1 distance of `coordinates` from the visible `points`, in fractions of the image."""
    expected = torch.from_numpy(np.nan_to_num(points[..., :2]) / np.array(image_size)[::-1]).to(coordinates)
    return _average_visible((coordinates.reshape(expected.shape) - expected).abs().sum(dim=2), points)


def _average_visible(losses: Tensor, points: Array) -> Tensor:
    is_visible = torch.from_numpy(points[..., 2] == 0).to(losses)
    return (losses * is_visible).sum() / is_visible.sum().clamp(min=1)
