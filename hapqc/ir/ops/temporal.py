"""Ops that move or combine values across steps."""

from dataclasses import dataclass, replace
from typing import Literal

from hapqc.ir.ops.base import Op, require_condition, require_numbers
from hapqc.ir.types import ZERO, Array, Interval, Shape, TensorType

MAX_DELAY = 4096  # steps


@dataclass(frozen=True, eq=False)
class Delay(Op):
    """The input's previous step; zero at first. Only a Delay may name a later op, so it states its type."""

    shape: Shape
    interval: Interval | None = None
    scale: Array | None = None

    is_channelwise = True
    preserves_scale = True
    is_data_movement = True

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        return TensorType(self.shape, True, self.interval, self.scale)


@dataclass(frozen=True, eq=False)
class DelayLine(Op):
    """Result channel `c * len(delays) + k` is input channel c, `delays[k]` steps earlier; zero at first.

    With a Conv on its result, it is a causal convolution over time.
    """

    delays: tuple[int, ...]

    preserves_scale = True
    is_data_movement = True

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        require_condition(x.timed, "its input does not vary over time")
        require_condition(
            self.delays and min(self.delays) >= 0 and 0 < max(self.delays) <= MAX_DELAY,
            f"delays must be from 0 to {MAX_DELAY:,} steps and not all 0, got {list(self.delays)}",
        )
        shape = (x.channels * len(self.delays), *x.shape[1:])
        if not x.is_integer:
            return TensorType(shape, True)
        return TensorType(shape, True, x.range | ZERO, x.scales.repeat(len(self.delays)))

    def map_channels(self, values: list[Array], inputs: list[TensorType]) -> list[Array]:
        return [values[0].repeat(len(self.delays))]


@dataclass(frozen=True, eq=False)
class TimeAffine(Op):
    """An affine map along time. `offset` is [channels or 1, steps, 1], and `gain` has one of two shapes:

    [channels or 1, steps, 1]   y[t] = gain[c, t] * x[t] + offset[c, t]
    [1, steps, steps]           y[t] = sum over s of gain[t, s] * x[s], plus offset[c, t]

    In integers the result is exact, and `scale` is its scale.
    """

    gain: Array
    offset: Array
    scale: Array | None = None

    is_channelwise = True

    @property
    def is_matrix(self) -> bool:
        return self.gain.shape[2] > 1

    def compute_sum_range(self, x: Interval) -> Interval:
        """Return the range of the result without `offset`, for the input range `x`."""
        positive, negative = (
            part.sum(axis=2).astype(object) for part in (self.gain.clip(min=0), self.gain.clip(max=0))
        )
        return Interval.from_values(positive * x.lo + negative * x.hi, positive * x.hi + negative * x.lo)

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        require_condition(x.timed, "its input does not vary over time")
        per_step = [(1, steps, 1), (x.channels, steps, 1)]
        for name, shapes in (("gain", [*per_step, (1, steps, steps)]), ("offset", per_step)):
            array = getattr(self, name)
            require_condition(
                array.shape in shapes, f"{name} must have one of the shapes {shapes}, got {array.shape}"
            )
            require_numbers(name, array, x.is_integer)
        if not x.is_integer:
            return x
        interval = self.compute_sum_range(x.range) + Interval.from_values(self.offset)
        return replace(x, interval=interval, scale=self.scale)


@dataclass(frozen=True, eq=False)
class Repeat(Op):
    """A static value at every step."""

    is_channelwise = True
    preserves_scale = True
    is_data_movement = True

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        require_condition(not inputs[0].timed, "its input already varies over time")
        return replace(inputs[0], timed=True)


@dataclass(frozen=True, eq=False)
class TimeReduce(Op):
    """In integers a mean is the sum on a finer scale."""

    kind: Literal["sum", "mean", "max", "last"]

    is_channelwise = True
    preserves_scale = True

    def infer_type(self, inputs: list[TensorType], steps: int) -> TensorType:
        (x,) = inputs
        require_condition(x.timed, "its input does not vary over time")
        if not x.is_integer or self.kind in ("max", "last"):
            return replace(x, timed=False)
        scale = x.scales / steps if self.kind == "mean" else x.scale
        return TensorType(x.shape, False, x.range * Interval(steps, steps), scale)
