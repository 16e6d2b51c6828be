"""YOLOX box decoding and loss. Raw predictions are [B, anchors, 5 + classes]; boxes are as in data files."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from hapqc.metrics.boxes import MAX_LOG_SIZE, build_anchor_grid
from hapqc.train.nn.export_markers import get_static_shape

_CENTRE_RADIUS = 1.5  # in strides
_MAX_CANDIDATE_COUNT = 10
_IOU_WEIGHT = 5.0


class BoxDecoder(nn.Module):
    """Decodes the raw maps of all levels to boxes in pixels and probabilities."""

    anchors: Tensor

    def __init__(self, image_size: Sequence[int], strides: Sequence[int]) -> None:
        super().__init__()
        self.image_size, self.strides = list(image_size), list(strides)
        self.register_buffer(
            "anchors", torch.from_numpy(build_anchor_grid(image_size, strides)), persistent=False
        )

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        raw = flatten_levels(maps)
        return torch.cat([_decode_boxes(raw, self.anchors), raw[..., 4:].sigmoid()], dim=2)

    def task(self, decoded: bool = True) -> dict[str, Any]:
        """Return the `task` metadata of a model that ends in this decoder if `decoded`, else before it."""
        geometry = {"image_size": self.image_size, "strides": self.strides}
        return {"kind": "detection", **geometry, "decoded": decoded, "logits": not decoded}


def flatten_levels(maps: Sequence[Tensor]) -> Tensor:
    """Concatenate `maps`, one [B, 5 + classes, H, W] per level, into raw predictions."""
    rows = []
    for level in maps:
        _, channels, height, width = get_static_shape(level)
        rows.append(level.reshape(-1, channels, height * width))
    return torch.cat(rows, dim=2).transpose(1, 2)


def detection_loss(raw: Tensor, boxes: Tensor, anchors: Tensor) -> Tensor:
    """Sum the objectness, class, IoU and L1 losses of `raw` against `boxes`, per match among `anchors`."""
    if not boxes.shape[1]:
        boxes = boxes.new_full((len(boxes), 1, 5), -1)
    target_boxes = torch.cat([boxes[..., :2] + boxes[..., 2:4] / 2, boxes[..., 2:4]], dim=2)
    classes = boxes[..., 4].long()
    predicted = _decode_boxes(raw.detach(), anchors)
    is_matched, match = _assign_anchors(predicted, raw.detach()[..., 4:], target_boxes, classes, anchors)
    # No shape depends on the matches, since a GPU would have to report their number to the host.
    max_match_count = min(_MAX_CANDIDATE_COUNT * boxes.shape[1], len(anchors))
    objectness = is_matched.to(raw.dtype)
    weights, anchor = objectness.topk(max_match_count, sorted=False)
    box, matched = match.gather(1, anchor), _gather_rows(raw, anchor)
    target = torch.where(weights[..., None] > 0, _gather_rows(target_boxes, box), 1)
    iou = _compute_iou(_decode_boxes(matched, matched_anchors := anchors[anchor]), target)
    cell, stride = matched_anchors[..., :2], matched_anchors[..., 2:]
    encoded = torch.cat([target[..., :2] / stride - cell, (target[..., 2:] / stride).log()], dim=2)
    class_target = _encode_classes(classes.gather(1, box), raw.shape[2] - 5) * iou.detach()[..., None]
    match_losses = (
        binary_cross_entropy_with_logits(matched[..., 5:], class_target, reduction="none").sum(dim=2)
        + _IOU_WEIGHT * (1 - iou**2)
        + (matched[..., :4] - encoded).abs().sum(dim=2)
    )
    total = binary_cross_entropy_with_logits(raw[..., 4], objectness, reduction="sum")
    return (total + (weights * match_losses).sum()) / weights.sum().clamp(min=1)


def _encode_classes(classes: Tensor, class_count: int) -> Tensor:
    """Return `classes` as one-hot rows, which are all false for -1."""
    return classes[..., None] == torch.arange(class_count, device=classes.device)


def _gather_rows(x: Tensor, indices: Tensor) -> Tensor:
    """Select the rows `indices`, [B, K], of each sample of `x`, [B, rows, columns]."""
    return x.gather(1, indices[..., None].expand(-1, -1, x.shape[2]))


def _assign_anchors(
    predicted: Tensor, logits: Tensor, target_boxes: Tensor, classes: Tensor, anchors: Tensor
) -> tuple[Tensor, Tensor]:
    """Run SimOTA on the batch. Return whether each anchor is matched, and the index of its box.

    A box takes the k lowest-cost anchors near its centre, where k is the sum of their IoUs.
    """
    stride = anchors[:, 2:]
    distance = (target_boxes[:, :, None, :2] - (anchors[:, :2] + 0.5) * stride).abs()
    # [B, boxes, anchors]
    is_near = (distance < _CENTRE_RADIUS * stride).all(dim=3) & (classes >= 0)[..., None]
    iou = torch.where(is_near, _compute_iou(predicted[:, None], target_boxes[:, :, None]), 0)
    scores = (logits[..., :1].sigmoid() * logits[..., 1:].sigmoid()).sqrt().clamp(1e-6, 1 - 1e-6)
    target = _encode_classes(classes, scores.shape[2]).to(scores.dtype)
    class_cost = -(target @ scores.log().mT + (1 - target) @ (1 - scores).log().mT)
    cost = torch.where(is_near, class_cost - 3 * (iou + 1e-8).log(), torch.inf)
    candidate_count = min(_MAX_CANDIDATE_COUNT, len(anchors))
    match_count = iou.topk(candidate_count).values.sum(dim=2, keepdim=True).long().clamp(min=1)
    best_anchors = cost.topk(candidate_count, largest=False).indices
    is_chosen = torch.zeros_like(is_near).scatter(
        2, best_anchors, torch.arange(candidate_count, device=cost.device) < match_count
    )
    min_cost, match = torch.where(is_chosen, cost, torch.inf).min(dim=1)
    return min_cost.isfinite(), match


def _decode_boxes(raw: Tensor, anchors: Tensor) -> Tensor:
    box_sizes = raw[..., 2:4].clamp(max=MAX_LOG_SIZE).exp()
    return torch.cat([raw[..., :2] + anchors[..., :2], box_sizes], dim=2) * anchors[..., 2:]


def _compute_iou(a: Tensor, b: Tensor) -> Tensor:
    """Compute the IoU of boxes `a` and `b`, each given as centre and size."""
    low = torch.maximum(a[..., :2] - a[..., 2:] / 2, b[..., :2] - b[..., 2:] / 2)
    high = torch.minimum(a[..., :2] + a[..., 2:] / 2, b[..., :2] + b[..., 2:] / 2)
    intersection = _compute_area((high - low).clamp(min=0))
    return intersection / (_compute_area(a[..., 2:]) + _compute_area(b[..., 2:]) - intersection + 1e-9)


def _compute_area(sizes: Tensor) -> Tensor:
    width, height = sizes.unbind(-1)
    return width * height  # the gradient of `prod` would wait for a GPU
