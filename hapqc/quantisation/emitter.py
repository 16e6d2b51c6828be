"""Collects integer ops, and converts values between scales."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from hapqc import ir
from hapqc.ir import Array
from hapqc.ir.ops.base import InvalidOpError
from hapqc.quantisation.parameters import (
    MULTIPLIER_ERROR,
    NO_SATURATION,
    QuantisationParameters,
    Saturation,
    collapse_constant_axes,
    compute_multipliers,
    count_fraction_bits,
    to_integer_parameter,
)
from hapqc.support.errors import InputError, Problem

NO_OFFSET = ir.to_parameter(0, np.float64)
_MAX_FRACTION_BITS = 10
_MAX_PRODUCT_BITS = 60  # leaves headroom for the bias within 64-bit integers
_SIDES: tuple[Literal["none", "low", "high", "both"], ...] = ("none", "low", "high", "both")


class QuantisedValue(NamedTuple):
    """A real value: the integers of the op `name` times their scale, plus a pending `offset`."""

    name: str
    offset: Array = NO_OFFSET
    is_wide: bool = False  # an accumulator or a membrane, which is narrowed before a Conv reads it


def build_lowering_error(name: str, message: str) -> InputError:
    """Build the error for the op `name`, which cannot be lowered for the reason `message`."""
    return InputError("the model has no fixed-point form", [Problem(name, message)])


class Emitter:
    def __init__(self, graph: ir.Graph) -> None:
        self.steps = graph.steps
        self.ops: dict[str, ir.Op] = {}
        self.types: dict[str, ir.TensorType] = {}
        self._used_names = set(graph.by_name)

    def continue_from(self, earlier: Emitter) -> None:
        """Make the values of `earlier` readable here, and reserve their names."""
        self.types |= earlier.types
        self._used_names |= earlier._used_names

    def create_name(self, name: str, role: str) -> str:
        return ir.create_unique_name(f"{name}/{role}", self._used_names)

    def emit_op(self, op: ir.Op) -> str:
        inputs = [] if isinstance(op, ir.Delay) else [self.types[name] for name in op.inputs]
        try:
            self.types[op.name] = op.infer_type(inputs, self.steps)
        except InvalidOpError as error:
            hint = "; its weights, biases, thresholds and inputs differ too much in size, so rescale them"
            raise build_lowering_error(op.name, f"{error}{hint if 'bits' in str(error) else ''}") from None
        self.ops[op.name] = op
        return op.name

    def get_scale(self, x: QuantisedValue) -> Array:
        return self.types[x.name].scales.astype(np.float64)[:, None, None]

    def compute_bounds(self, x: QuantisedValue) -> tuple[float, float]:
        """Return the minimum and maximum real value of `x`."""
        interval, scale = self.types[x.name].range, self.get_scale(x)
        return float((interval.lo * scale + x.offset).min()), float((interval.hi * scale + x.offset).max())

    def requantise_value(
        self,
        x: QuantisedValue,
        grid: QuantisationParameters,
        name: str,
        gain: float = 1,
        saturation: Saturation = NO_SATURATION,
        extra_bits: int = 0,
    ) -> QuantisedValue:
        """Emit a Rescale called `name` that rounds `x * gain` to `grid` and clips it to the limits."""
        ratio = self.get_scale(x) * gain / grid.scale
        multiplier, shift = compute_multipliers(ratio, extra_bits)
        max_multiplier_bits = _MAX_PRODUCT_BITS - self.types[x.name].range.signed_bits
        while (
            extra_bits
            and max(ir.Interval.from_values(multiplier).bits - max_multiplier_bits, shift - _MAX_PRODUCT_BITS)
            > 0
        ):
            extra_bits -= 1
            multiplier, shift = compute_multipliers(ratio, extra_bits)
        # The offset uses the rounded multiplier too, or a large mean would not cancel.
        bias = to_integer_parameter(x.offset / self.get_scale(x) * multiplier) + (1 << shift >> 1)
        op = ir.Rescale(name, (x.name,), multiplier, bias, shift, grid.interval, np.array([grid.scale]))
        if side_index := saturation.low + 2 * saturation.high:
            op = replace(op, saturates=_SIDES[side_index], is_checked=saturation.is_checked)
        return QuantisedValue(self.emit_op(op))

    def multiply_integers(
        self, x: QuantisedValue, multiplier: Array, scale: Array, name: str | None = None
    ) -> QuantisedValue:
        """Multiply the integers of `x` by the integer `multiplier`; the result has the scale `scale`."""
        if name is None and (multiplier == 1).all() and np.allclose(scale, self.get_scale(x), 1e-7, 0):
            return x
        name = name or self.create_name(x.name, "scaled")
        self.emit_op(
            ir.Rescale(
                name,
                (x.name,),
                to_integer_parameter(multiplier),
                to_integer_parameter(0),
                scale=scale.ravel(),
            )
        )
        return QuantisedValue(name, x.offset, x.is_wide or bool((np.abs(multiplier) > 16).any()))

    def apply_gain(
        self, x: QuantisedValue, gain: Array, name: str | None = None, extra_bits: int = 0
    ) -> QuantisedValue:
        """Multiply `x` by `gain`. A positive per-channel gain changes only the scale."""
        peak = np.abs(gain.astype(np.float64)).max(axis=(1, 2), keepdims=True)
        peak = np.where(peak > 0, peak, peak.max() or 1)
        multiplier, shift = compute_multipliers(gain / peak, extra_bits)
        result = self.multiply_integers(x, multiplier, self.get_scale(x) * peak / 2.0**shift, name)
        return result._replace(offset=collapse_constant_axes(x.offset * gain))

    def materialise_bias(self, x: QuantisedValue, extra_bits: int = 0) -> QuantisedValue:
        """Add the pending offset of `x` to its integers, on a finer scale if the offset needs one."""
        if not x.offset.any():
            return x
        units = x.offset / self.get_scale(x)
        error = max(np.abs(units).max(), 1) * MULTIPLIER_ERROR / 2**extra_bits
        bits = count_fraction_bits(units, _MAX_FRACTION_BITS + extra_bits, error)
        factor = 2.0 ** (_MAX_FRACTION_BITS + extra_bits if bits is None else bits)
        name, scale = self.create_name(x.name, "offset"), self.get_scale(x).ravel() / factor
        self.emit_op(
            ir.Rescale(
                name,
                (x.name,),
                to_integer_parameter(factor),
                to_integer_parameter(units * factor),
                scale=scale,
            )
        )
        return QuantisedValue(name, is_wide=x.is_wide)

    def emit_add(self, op: ir.Add, operands: list[QuantisedValue], extra_bits: int = 0) -> QuantisedValue:
        """Emit `op` on `operands`, converted to a scale that divides all of theirs almost exactly."""
        scales = np.array([self.get_scale(x) for x in operands])
        ratios = scales / scales.min(axis=0)
        error = ratios * MULTIPLIER_ERROR / 2**extra_bits
        subdivision = 2.0 ** (count_fraction_bits(ratios, _MAX_FRACTION_BITS + extra_bits, error) or 0)
        common = scales.min(axis=0) / subdivision
        aligned = [
            self.multiply_integers(x, np.rint(ratio * subdivision), common)
            for x, ratio in zip(operands, ratios, strict=True)
        ]
        self.emit_op(replace(op, inputs=tuple(x.name for x in aligned)))
        return QuantisedValue(
            op.name, sum((x.offset for x in aligned), NO_OFFSET), any(x.is_wide for x in aligned)
        )
