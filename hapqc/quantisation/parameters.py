"""Integer grids for real values, and the multipliers that move a value from one scale to another."""

import math
from typing import NamedTuple

import numpy as np

from hapqc.ir import Array, Interval
from hapqc.ir.formats import MAX_INPUT_BITS, InputFormat
from hapqc.options import LayerFormat

MULTIPLIER_ERROR = 2.0**-9  # relative
MULTIPLIER_BITS = 12
MAX_ACTIVATION_BITS = 32
_UNCALIBRATED_BITS = 24  # the width up to which an activation without calibration data takes its static bound
_CENTRED_INPUT_BITS = 16
_FLOAT32_TOLERANCE = 1e-6  # a few roundings in float32


class QuantisationParameters(NamedTuple):
    """A grid: the integers `lo`..`hi`, each representing itself times `scale`."""

    lo: int
    hi: int
    scale: float

    @classmethod
    def from_range(cls, lo: float, hi: float, scale: float) -> QuantisationParameters:
        return cls(round(lo / scale), round(hi / scale), float(scale))

    @property
    def interval(self) -> Interval:
        return Interval(self.lo, self.hi)


class Saturation(NamedTuple):
    """The limits of a grid that a value can exceed, and whether the compiler selected them."""

    low: bool = False
    high: bool = False
    is_checked: bool = False


NO_SATURATION = Saturation()


class ObservedRange(NamedTuple):
    """The smallest and largest peak magnitude of a value over sample sets, measured or synthetic."""

    min_peak: float
    max_peak: float
    is_measured: bool = True


def select_activation_bits(formats: LayerFormat) -> int:
    """Return the width fixed in `formats`, or one a little above the weights' width."""
    return formats.activation_bits or min(max((formats.weight_bits or 8) + 4, 8), 12)


def select_input_grid(
    input_format: InputFormat, formats: LayerFormat, is_centred: bool, extra_bits: int = 0
) -> QuantisationParameters:
    """Select the grid of an input. If `is_centred`, it is wider: centring uses little of the range."""
    if not input_format.is_real:
        return QuantisationParameters(input_format.interval.lo, input_format.interval.hi, 1.0)
    bits = max(select_activation_bits(formats), _CENTRED_INPUT_BITS if is_centred else 0)
    bits = min(bits + extra_bits, MAX_INPUT_BITS)
    scale = max(-input_format.lo, input_format.hi) / Interval.from_bits(bits, input_format.lo < 0).hi
    # From 10 bits up, a power of two is affordable, and keeps integers and binary fractions exact.
    return QuantisationParameters.from_range(
        input_format.lo, input_format.hi, 2.0 ** math.ceil(math.log2(scale)) if bits >= 10 else scale
    )


def select_activation_grid(
    lo: float,
    hi: float,
    observed_range: ObservedRange,
    formats: LayerFormat,
    extra_bits: int = 0,
    min_range: float = 0,
) -> QuantisationParameters:
    """Select the grid of a value that is bounded by `lo`..`hi`.

    Unless `formats` fixes the width, the grid covers all of lo..hi where that costs at most a third more bits
    than `observed_range` does, and always covers the magnitude `min_range`.
    """
    bits, bound = select_activation_bits(formats), max(-lo, hi) or 1.0
    if formats.activation_bits:
        max_magnitude = observed_range.max_peak * (1.25 if observed_range.is_measured else 2) or bound
    elif observed_range.max_peak:
        headroom = 4 if bits >= 10 else 2
        max_magnitude = min(
            observed_range.max_peak * headroom * (1 if observed_range.is_measured else 4), bound
        )
        bits += max(
            math.ceil(
                math.log2(max_magnitude / headroom / (observed_range.min_peak or observed_range.max_peak))
                - 0.01
            ),
            0,
        )
    else:
        max_magnitude, bits = bound, bits + 8
    max_magnitude = min(max_magnitude, bound)
    if not formats.activation_bits:
        bits = min(bits, _UNCALIBRATED_BITS)
        # A design with fixed weight widths and calibration data is meant to be small.
        max_bits = bits if formats.weight_bits else bits * 4 // 3
        if not observed_range.is_measured:
            max_bits = max(max_bits, _UNCALIBRATED_BITS)
        is_affordable = bits + math.log2(bound / max_magnitude) <= max_bits
        widened = bound if is_affordable else max(max_magnitude, min(min_range, bound))
        max_magnitude, bits = widened, bits + math.ceil(math.log2(widened / max_magnitude)) + extra_bits
    max_value = Interval.from_bits(min(bits, MAX_ACTIVATION_BITS), lo < 0).hi
    return QuantisationParameters.from_range(
        max(min(lo, 0), -max_magnitude), min(max(hi, 0), max_magnitude), max_magnitude / max_value
    )


def count_fraction_bits(
    x: Array, max_bits: int, error: Array | float = 0.0, min_error: float = _FLOAT32_TOLERANCE
) -> int | None:
    """Return the minimum fraction bits that hold `x` within `error` or the relative `min_error`.

    The result is None if `max_bits` are not enough.
    """
    tolerance = np.maximum(np.abs(x) * min_error, error)
    for bits in range(max_bits + 1):
        if (np.abs(np.rint(x * 2.0**bits) / 2.0**bits - x) <= tolerance).all():
            return bits
    return None


def compute_multipliers(ratio: Array, extra_bits: int = 0) -> tuple[Array, int]:
    """Approximate `ratio` by short integers and a shift. Each of `extra_bits` halves the error."""
    peak = float(np.abs(ratio).max()) or 1.0
    max_bits = max(MULTIPLIER_BITS + extra_bits - math.frexp(peak)[1], 0)
    error = np.abs(ratio) * MULTIPLIER_ERROR / 2**extra_bits
    shift = count_fraction_bits(ratio, max_bits, error, 0)
    if shift is None:  # the ratios lie far apart, and the small ones must not vanish
        shift = count_fraction_bits(ratio, max_bits + 8, error * 4, 0)
    shift = max_bits + 8 if shift is None else shift
    return to_integer_parameter(ratio * 2.0**shift), shift


def to_integer_parameter(x: Array | float) -> Array:
    """Round `x` to an integer per-element parameter, with its constant axes collapsed."""
    array = np.rint(np.minimum(np.maximum(x, -(2.0**62)), 2.0**62)).astype(np.int64)
    return collapse_constant_axes(array.reshape(array.shape + (1,) * (3 - array.ndim)))


def collapse_constant_axes(array: Array) -> Array:
    """Reduce each axis along which `array` is constant to size 1."""
    for axis, size in enumerate(array.shape):
        if size > 1 and (array == (first := array.take([0], axis))).all():
            array = first
    return array
