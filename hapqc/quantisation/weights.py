"""Selects the scales and integers of weights, held as a matrix with one row per output channel."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hapqc.ir import Array, Conv, Interval
from hapqc.ir.ops.windowed import broadcast_input_channels
from hapqc.quantisation.resolution import MAX_STEP_EXCESS, NOISE

DEFAULT_BITS = (8, 16)  # the minimum and maximum width that the weights' relative error selects
MAX_WEIGHT_BITS = 32
_OUTLIER_RATIO = 16  # over the median magnitude
GRID_BITS = 12  # the finest grid that is looked for
_QUANTISED_GRID_BITS = 17  # the same in a quantised model: 16 bits less a zero point
_GRID_TOLERANCE = 1e-6  # a few roundings in float32


class Weights(NamedTuple):
    """A Conv's weights as they apply to integer inputs, and their width if the user fixed it."""

    rows: Array
    bits: int | None
    input_magnitudes: Array  # the relative size of the integers that each weight multiplies
    max_step: Array | float = np.inf  # for each row, the coarsest scale that keeps the layer's output
    extra_bits: int = 0  # of resolution, where the measured error asks for them

    @classmethod
    def from_conv(cls, op: Conv, input_scales: Array, bits: int | None) -> Weights:
        scales = broadcast_input_channels(op, input_scales)
        rows = (op.weight * scales).reshape(len(op.weight), -1)
        input_magnitudes = np.broadcast_to(scales.min() / scales, (len(scales), *op.weight.shape[1:]))
        return cls(rows, bits, input_magnitudes.reshape(len(scales), -1))


class Threshold(NamedTuple):
    """Each channel's threshold in weight units, to become 2^n times an integer of `mantissa_bits`."""

    value: Array
    mantissa_bits: int
    error_gain: float | None = None  # from a constant current to the membrane; None if `value` is an estimate


def quantise_weights(rows: Array, scale: Array, bits: int) -> Array:
    limits, dtype = Interval.from_bits(bits), np.int16 if bits <= 16 else np.int32
    return np.clip(np.rint(rows / scale[:, None]), limits.lo, limits.hi).astype(dtype)


def choose_scales(layers: Sequence[Weights], threshold: Threshold | None = None) -> list[tuple[Array, int]]:
    """Return the scales and width of each of `layers`, whose results are added.

    They share one scale per channel, up to a power of two where their weights differ much in magnitude.
    """
    sizes = np.array([_compute_positive_median(np.abs(layer.rows).max(axis=1), 0.0) for layer in layers])
    exponents = np.rint(np.log2(np.maximum(sizes / _find_min_positive(sizes), 1)))
    factors = np.where(exponents > 1, 2**exponents, 1)
    normalised = [
        x._replace(rows=x.rows / factor, max_step=x.max_step / factor) if factor > 1 else x
        for x, factor in zip(layers, factors, strict=True)
    ]
    scale = find_grid(layers, threshold)
    shared_scale = find_grid(normalised, threshold) if scale is None and factors.max() > 1 else None
    if shared_scale is None and (scale is None or _is_median_rounded_to_zero(layers, scale)):
        inlier_scale = _find_inlier_grid(layers, threshold)
        scale = scale if inlier_scale is None else inlier_scale
    if scale is None:
        scale = _refine_scales(
            normalised, _fit_scales(normalised, threshold) if shared_scale is None else shared_scale
        )
    else:
        factors[:] = 1
        scale = _refine_scales(layers, scale)
    return [
        (scale * factor, layer.bits or _count_required_bits(layer.rows, scale * factor))
        for layer, factor in zip(layers, factors, strict=True)
    ]


def find_own_grids(layers: Sequence[Weights]) -> list[tuple[Array, int]] | None:
    """Return the scales and width at which each of `layers` alone is exact, or None if one has no grid."""
    formats = []
    for layer in layers:
        for bits in [layer.bits] if layer.bits else (GRID_BITS, _QUANTISED_GRID_BITS):
            # Per-channel scales that are powers of two also lie on one grid, but on a wider one.
            grids = (find_grid([layer._replace(bits=bits)], None, is_per_row) for is_per_row in (False, True))
            if found := [(x, _count_required_bits(layer.rows, x)) for x in grids if x is not None]:
                scale, required_bits = min(found, key=lambda entry: entry[1])
                formats.append((scale, layer.bits or required_bits))
                break
        else:
            return None
    return formats


def _refine_scales(layers: Sequence[Weights], scale: Array) -> Array:
    """Divide each row's `scale` by the power of two that `max_step` and `extra_bits` ask for.

    A power of two keeps a threshold or a grid exact. Rows without rounding error keep their scale, and so do
    all rows if the user fixed a width.
    """
    if any(layer.bits for layer in layers):
        return scale
    excess = np.max([scale / layer.max_step for layer in layers], axis=0)
    exponents = np.ceil(np.log2(np.where(excess > MAX_STEP_EXCESS, excess, 1)))
    exponents += max(layer.extra_bits for layer in layers)
    units = np.concatenate([layer.rows for layer in layers], axis=1) / scale[:, None]
    headroom_bits = np.log2((2.0 ** (MAX_WEIGHT_BITS - 1) - 1) / np.maximum(np.abs(units).max(axis=1), 1))
    exponents = np.minimum(exponents, np.floor(headroom_bits))
    is_exact = _is_integral(units, np.abs(units)).all(axis=1) & (exponents > 0)
    return scale / 2.0 ** np.where(is_exact, 0, exponents)


def _is_median_rounded_to_zero(layers: Sequence[Weights], scale: Array) -> bool:
    """Return whether `scale` rounds a layer's median weight to zero, as an extreme outlier causes."""
    return any(_compute_positive_median(np.abs(layer.rows) / scale[:, None], 1) < 0.5 for layer in layers)


def _find_inlier_grid(layers: Sequence[Weights], threshold: Threshold | None) -> Array | None:
    """Return the grid of all weights but a few outliers, if there is one, so that their ties are kept."""
    if any(layer.bits for layer in layers):
        return None
    limit = _OUTLIER_RATIO * min(_compute_positive_median(np.abs(layer.rows), np.inf) for layer in layers)
    inliers = [x._replace(rows=np.where(np.abs(x.rows) <= limit, x.rows, 0)) for x in layers]
    if all(np.array_equal(x.rows, y.rows) for x, y in zip(layers, inliers, strict=True)):
        return None
    return find_grid(inliers, threshold)


def _count_required_bits(rows: Array, scale: Array) -> int:
    extremes = np.rint(rows.min(axis=1) / scale), np.rint(rows.max(axis=1) / scale)
    return min(max(Interval.from_values(*extremes).signed_bits, 2), MAX_WEIGHT_BITS)


def find_grid(
    layers: Sequence[Weights], threshold: Threshold | None, is_per_row: bool = False
) -> Array | None:
    """Return scales at which all weights of `layers` are already integers, or None.

    One grid for the layer that also holds `threshold` is preferred, since it keeps every tie, unless
    `is_per_row`.
    """
    rows = np.concatenate([layer.rows for layer in layers], axis=1)
    limits = [Interval.from_bits(layer.bits or GRID_BITS) for layer in layers]
    max_factor = max(limit.magnitude for limit in limits)
    for parts in (rows.reshape(1, -1), rows)[is_per_row:] if rows.any() else ():
        steps = []
        for part in parts:
            steps.append(_find_common_step(part, max_factor))
            if steps[-1] is None:
                break
        else:
            row_steps = np.array(steps)
            scale = np.broadcast_to(
                np.where(row_steps > 0, row_steps, _compute_positive_median(row_steps, 1)), len(rows)
            )
            for candidate in [_refine_grid_for_threshold(scale, threshold), scale] if threshold else [scale]:
                required = [
                    Interval.from_values(np.rint(layer.rows / candidate[:, None])) for layer in layers
                ]
                if all(map(Interval.is_superset, limits, required, strict=True)):
                    return candidate
    return None


def _find_common_step(values: Array, max_factor: int) -> float | None:
    """Return the largest divisor of all `values` with quotients up to `max_factor`: 0 if all are zero."""
    peak = float(np.abs(values).max())
    if peak == 0:
        return 0.0
    counts = np.arange(1, max_factor + 1)
    while counts.size:
        is_inexact = ~_is_integral(values * (counts[0] / peak), counts[0])
        if not is_inexact.any():
            return peak / counts[0]
        counterexamples = values[is_inexact][:4] / peak
        counts = counts[1:][_is_integral(counts[1:, None] * counterexamples, counts[1:, None]).all(axis=1)]
    return None


def _is_integral(x: Array, size: Array) -> Array:
    return np.abs(x - np.rint(x)) <= _GRID_TOLERANCE * size


def _refine_grid_for_threshold(scale: Array, threshold: Threshold) -> Array:
    """Divide `scale` so that it holds `threshold`, up to a power of two, which the membrane supplies."""
    parts = np.arange(1, 33)
    multiples = (threshold.value / scale)[:, None] * parts
    is_exact = _is_integral(multiples, multiples)
    first = parts[is_exact.argmax(axis=1)]
    return scale / (first // (first & -first)) if is_exact.any(axis=1).all() else scale


def _fit_scales(layers: Sequence[Weights], threshold: Threshold | None) -> Array:
    """Select for each channel of `layers` the candidate scale with the minimum squared error."""
    widths = [layer.bits or _select_default_bits(layer) for layer in layers]
    limits = [Interval.from_bits(bits) for bits in widths]
    required = [
        np.maximum(x.rows.max(axis=1) / n.hi, x.rows.min(axis=1) / n.lo)
        for x, n in zip(layers, limits, strict=True)
    ]
    unclipped = np.max(required, axis=0)
    # Finer steps than a typical channel has gain nothing, and widen all that follows.
    # Where no threshold evens the channels out, narrow weights may have steps as fine as 8-bit ones would.
    spread = 2 if threshold else 8 << max(DEFAULT_BITS[0] - min(widths), 0)
    reference = threshold.value if threshold else np.ones(len(unclipped))
    typical = reference * _compute_positive_median(unclipped / reference, 1 / 64)
    floor = np.where(unclipped > 0, typical / spread, typical)
    may_clip = all(layer.bits for layer in layers)
    min_ratio = min(0.15 * min(widths) - 0.1, 0.9) if may_clip else 1
    ratios = np.linspace(1, min_ratio, 1 + round((1 - min_ratio) * 16))
    if may_clip and threshold and threshold.mantissa_bits == 1:
        ratios = np.array([1, 0.5, 0.25])
    candidates = np.array(
        [_align_scales(np.maximum(unclipped * ratio, floor), threshold) for ratio in ratios]
    )
    if len(candidates) == 1:
        return candidates[0]
    errors = [
        np.sum([_compute_squared_error(x, n, scale) for x, n in zip(layers, widths, strict=True)], axis=0)
        for scale in candidates
    ]
    return candidates[np.argmin(errors, axis=0), np.arange(len(unclipped))]


def _compute_squared_error(layer: Weights, bits: int, scale: Array) -> Array:
    error = (quantise_weights(layer.rows, scale, bits) * scale[:, None] - layer.rows) * layer.input_magnitudes
    return np.einsum("ij,ij->i", error, error)


def _select_default_bits(layer: Weights) -> int:
    is_nonzero = layer.rows.any(axis=1)
    if not is_nonzero.any():
        return DEFAULT_BITS[0]
    signal = np.square(layer.rows * layer.input_magnitudes).sum(axis=1)[is_nonzero]
    noise = (np.square(layer.input_magnitudes) * (layer.rows != 0)).sum(axis=1)[is_nonzero] / 12
    step_count = np.sqrt(np.mean(np.square(layer.rows).max(axis=1)[is_nonzero] * noise / signal)) / NOISE
    return int(np.clip(np.ceil(np.log2(step_count)) + 1, *DEFAULT_BITS))


def _align_scales(scale: Array, threshold: Threshold | None) -> Array:
    """Round `scale` up to the next scales at which `threshold` is exact."""
    if threshold is None:
        return scale
    units = threshold.value / scale
    step = 2.0 ** (np.floor(np.log2(units)) + 1 - threshold.mantissa_bits)
    step = np.where(units >= 4, np.maximum(step, 1), step)
    return threshold.value / (units // step * step)


def _compute_positive_median(values: Array, default: float) -> float:
    positive = values[values > 0]
    return float(np.median(positive)) if positive.size else default


def _find_min_positive(values: Array) -> float:
    return float(values.min(initial=np.inf, where=values > 0))
