"""Task metrics: accuracy of classes and points, mean average precision and weighted IoU."""

from hapqc.metrics.boxes import build_anchor_grid, decode_boxes, suppress_non_maxima
from hapqc.metrics.labels import compute_accuracy, compute_weighted_iou
from hapqc.metrics.precision import BoxFilter, compute_mean_average_precision
from hapqc.metrics.tasks import detect, score_batches, score_dataset, score_outputs

__all__ = [
    "BoxFilter",
    "build_anchor_grid",
    "compute_accuracy",
    "compute_mean_average_precision",
    "compute_weighted_iou",
    "decode_boxes",
    "detect",
    "score_batches",
    "score_dataset",
    "score_outputs",
    "suppress_non_maxima",
]
