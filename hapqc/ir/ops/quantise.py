"""The rounding that a quantised model prescribes, in floats and in integers."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from hapqc.ir.ops.base import Op, require_broadcast, require_condition, to_parameter
from hapqc.ir.types import Array, Interval, TensorType

# "up" is away from zero and "down" towards zero. The "half" modes apply their suffix to ties only.
Rounding = Literal["half_even", "half_up", "half_down", "up", "down", "floor", "ceil"]
MAX_LEVEL = 1 << 24  # float32 holds no greater integer exactly


@dataclass(frozen=True, eq=False)
class Quantise(Op):
    """(clip(round(x / scale + zero_point), low, high) - zero_point) * scale, with per-channel parameters."""

    scale: Array
    low: Array
    high: Array
    zero_point: Array = field(default_factory=lambda: to_parameter(0))
    rounding: Rounding = "half_even"

    domain = "float"
    is_channelwise = True

    @property
    def parameters(self) -> tuple[Array, Array, Array, Array]:
        return self.scale, self.low, self.high, self.zero_point

    @property
    def is_uniform(self) -> bool:
        """Whether all channels share their parameters."""
        return all(x.size == 1 for x in self.parameters)

    @property
    def is_comparison(self) -> bool:
        """Whether it only tells if its input is above `low`, as a neuron's threshold does."""
        return self.rounding == "ceil" and bool((self.high - self.low == 1).all())

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        require_broadcast(
            (x.channels, 1, 1),
            False,
            scale=self.scale,
            low=self.low,
            high=self.high,
            zero_point=self.zero_point,
        )
        require_condition(self.scale.min() > 0, f"scale must be positive, got {self.scale.min()}")
        limits = np.stack(np.broadcast_arrays(self.low, self.high))
        require_condition(
            (limits == np.rint(limits)).all()
            and np.abs(limits).max() <= MAX_LEVEL
            and (self.low <= self.high).all(),
            f"low and high must be ascending integers up to {MAX_LEVEL:,} in magnitude, "
            f"got {self.low.min()} and {self.high.max()}",
        )
        return x


@dataclass(frozen=True, eq=False)
class RoundingShift(Op):
    """round(x / 2^shift), in any mode. A Rescale can only add a constant before it floors."""

    shift: int
    rounding: Rounding
    scale: Array | None = None

    domain = "integer"
    is_channelwise = True

    @property
    def increments(self) -> tuple[int, int]:
        """What is added before the floor if the selector bit is clear, and if it is set.

        The selector is bit `shift` of the input for "half_even", and otherwise its sign.
        """
        half, mask = 1 << self.shift - 1, (1 << self.shift) - 1
        return {
            "half_even": (half - 1, half),
            "half_up": (half, half - 1),
            "half_down": (half - 1, half),
            "up": (mask, 0),
            "down": (0, mask),
            "floor": (0, 0),
            "ceil": (mask, mask),
        }[self.rounding]

    def compute_range(self, x: Interval) -> Interval:
        """Return the range of the result for the input range `x`."""
        return Interval(x.lo >> self.shift, x.hi + max(self.increments) >> self.shift)

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        require_condition(1 <= self.shift <= 60, f"shift must be from 1 to 60, got {self.shift}")
        return replace(x, interval=self.compute_range(x.range), scale=self.scale)
