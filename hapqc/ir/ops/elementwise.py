"""Ops without state that keep the shape."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from hapqc.ir.ops.base import Op, require_broadcast, require_condition, require_numbers
from hapqc.ir.types import ZERO, Array, Interval, TensorType


@dataclass(frozen=True, eq=False)
class Add(Op):
    arity = None
    is_channelwise = True
    preserves_scale = True

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        first = inputs[0]
        for other in inputs:
            is_compatible = (other.shape, other.timed) == (first.shape, first.timed)
            require_condition(is_compatible, f"cannot add {first} and {other}")
            require_condition(
                np.allclose(other.scales, first.scales, rtol=1e-6, atol=0),
                "operands differ in scale; rescale them to one scale",
            )
        return replace(first, interval=sum((x.range for x in inputs), ZERO)) if first.is_integer else first


@dataclass(frozen=True, eq=False)
class Multiply(Op):
    """The product of two values of one shape. Repeat, Upsample and Select broadcast an operand."""

    arity = 2
    is_channelwise = True

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        a, b = inputs
        require_condition((a.shape, a.timed) == (b.shape, b.timed), f"cannot multiply {a} and {b}")
        return replace(a, interval=a.range * b.range, scale=a.scales * b.scales) if a.is_integer else a


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """x * gain + offset: batch norm, normalisation, the divisor of an average."""

    gain: Array
    offset: Array

    domain = "float"
    is_channelwise = True

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        require_broadcast(inputs[0].shape, False, gain=self.gain, offset=self.offset)
        return inputs[0]


@dataclass(frozen=True, eq=False)
class Activation(Op):
    """`slope` is that of relu below zero, and `ceiling` caps it from above (ReLU6)."""

    kind: Literal["relu", "sigmoid", "silu", "tanh"]
    slope: float = 0.0
    ceiling: float | None = None

    domain = "float"
    is_channelwise = True

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        return inputs[0]


@dataclass(frozen=True, eq=False)
class Rescale(Op):
    """clip((x * multiplier + bias) >> shift, limits). The shift floors, so `bias` holds the rounding half.

    `saturates` names the bounds in `limits` that belong to the number format. A clip at any other bound is
    part of the function, as at ReLU's zero. `is_checked` means that the compiler chose the format, so a
    saturation that changes an output is a failure. Neither field affects the result.
    """

    multiplier: Array
    bias: Array
    shift: int = 0
    limits: Interval | None = None
    scale: Array | None = None
    saturates: Literal["none", "low", "high", "both"] = "none"
    is_checked: bool = False

    domain = "integer"
    is_channelwise = True

    def compute_unshifted_range(self, x: Interval) -> Interval:
        """Return the range of `x * multiplier + bias` for the input range `x`."""
        return x * Interval.from_values(self.multiplier) + Interval.from_values(self.bias)

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        require_broadcast(x.shape, True, multiplier=self.multiplier, bias=self.bias)
        unshifted_range = self.compute_unshifted_range(x.range)
        require_condition(self.shift >= 0, f"shift must be at least 0, got {self.shift}")
        require_condition(
            unshifted_range.signed_bits <= 62,
            f"the product needs {unshifted_range.signed_bits} bits; the limit is 62",
        )
        interval = self.limits or Interval(unshifted_range.lo >> self.shift, unshifted_range.hi >> self.shift)
        return replace(x, interval=interval, scale=self.scale)


@dataclass(frozen=True, eq=False)
class Table(Op):
    """entries[x - first], with one table for all channels."""

    entries: Array
    first: int
    scale: Array | None = None

    domain = "integer"
    is_channelwise = True

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        require_numbers("entries", self.entries, True)
        covered = Interval(self.first, self.first + self.entries.size - 1)
        require_condition(
            self.entries.ndim == 1 and covered.is_superset(x.range),
            f"entries must be a vector that covers the input range {x.range}, got {covered}",
        )
        return replace(x, interval=Interval.from_values(self.entries), scale=self.scale)
