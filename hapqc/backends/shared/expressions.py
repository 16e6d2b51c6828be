"""What one instruction computes: a source, an affine function of it and an operand, and a last stage."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from hapqc import ir
from hapqc.backends.shared.tensors import Tensor
from hapqc.ir import Array, Interval
from hapqc.ir.ops.windowed import Window
from hapqc.ir.types import Pair

POINT = Window((1, 1))
ONE, NONE = ir.to_parameter(1, np.int64), ir.to_parameter(0, np.int64)
# When a window reads only padding, or a neuron takes its initial state. The values are the instruction's.
NEVER, ON_FIRST_SAMPLE, ALWAYS = range(3)


@dataclass(frozen=True, eq=False)
class Filter:
    """The weights of a convolution without groups, as [output, input, row, column]."""

    name: str | None  # of the Conv; None if it only moves elements
    weight: Array
    weight_bits: int

    @classmethod
    def from_conv(cls, op: ir.Conv) -> Filter:
        assert op.weight_bits is not None
        output_count, input_count = len(op.weight) // op.groups, op.weight.shape[1]
        shape = (op.groups, output_count, op.groups, input_count, *op.weight.shape[2:])
        weight = np.zeros(shape, np.min_scalar_type(-(1 << op.weight_bits - 1)))
        groups = np.arange(op.groups)
        weight[groups, :, groups] = op.weight.reshape(op.groups, output_count, *op.weight.shape[1:])
        return cls(op.name, weight.reshape(len(op.weight), -1, *op.weight.shape[2:]), op.weight_bits)

    @classmethod
    def from_indices(cls, indices: Array, input_shape: tuple[int, int, int]) -> Filter:
        """Return the filter whose output n copies element `indices[n]` of a window of `input_shape`."""
        weight = np.zeros((len(indices), int(np.prod(input_shape))), np.int8)
        weight[np.arange(len(indices)), indices] = 1
        return cls(None, weight.reshape(-1, *input_shape), 2)

    @cached_property
    def tap_sums(self) -> Array:
        return self.weight.sum(axis=(2, 3), dtype=np.int64)

    @cached_property
    def max_magnitude(self) -> int:
        """The largest sum of one output's absolute weights."""
        return int(np.abs(self.weight.astype(np.int64)).sum(axis=(1, 2, 3)).max())

    @cached_property
    def is_tap_used(self) -> Array:
        """Whether any output has a weight for each [input, row, column]."""
        return self.weight.any(axis=0)

    @cached_property
    def input_ranges(self) -> tuple[Array, Array]:
        """The first and the last input for which each output has a weight."""
        is_used = self.weight.any(axis=(2, 3))
        return is_used.argmax(axis=1), is_used.shape[1] - 1 - is_used[:, ::-1].argmax(axis=1)


@dataclass(frozen=True, eq=False)
class Source:
    """A window that slides over `tensor`: a convolution with a `filter`, and otherwise channelwise."""

    tensor: Tensor
    window: Window = POINT
    filter: Filter | None = None
    background: Array | None = None  # of a convolution: the stored value of each input that takes no cycle
    takes_maximum: bool = False  # instead of the sum
    other: Tensor | None = None  # a further element of each window, in the layout and storage of `tensor`
    copies: Pair = (1, 1)  # of each result, in y and x
    pads_copies: bool = False  # all copies but the first are 0
    steps: Literal["each", "repeat", "reduce", "last"] = "each"
    repeat_count: int = 1
    pads_all: int = NEVER

    @property
    def is_plain(self) -> bool:
        """Whether the result is `tensor` itself."""
        has_window = self.filter is not None or self.window != POINT or self.other is not None
        return not has_window and (self.copies, self.steps, self.pads_all) == ((1, 1), "each", NEVER)

    @cached_property
    def position_counts(self) -> Pair:
        return self.window.compute_output_size(self.tensor.height, self.tensor.width)

    @property
    def size(self) -> Pair:
        return self.position_counts[0] * self.copies[0], self.position_counts[1] * self.copies[1]

    @property
    def step_count(self) -> int:
        return self.tensor.step_count if self.steps == "each" else self.repeat_count

    @property
    def term_count(self) -> int:
        """The number of stored elements in the sum of a channelwise window."""
        if self.takes_maximum:
            return 1
        return self.window.taps * (self.tensor.step_count if self.steps == "reduce" else 1)

    @property
    def max_magnitude(self) -> int:
        """A bound on what the hardware computes from the stored elements."""
        return self.tensor.max_stored * (self.filter.max_magnitude if self.filter else self.term_count)

    def compute_correction(self) -> Array:
        """Return the true result less what the hardware computes from the stored elements."""
        offset = self.tensor.storage.offset
        if self.filter is None:
            return ONE * (-offset * self.term_count)
        background = (
            np.zeros(self.filter.weight.shape[1], np.int64) if self.background is None else self.background
        )
        return (self.filter.tap_sums @ (background - offset)).reshape(-1, 1, 1)


@dataclass(frozen=True, eq=False)
class Expression:
    """(source * gain + operand * operand_gain + bias) >> shift, then a neuron, or a clip and perhaps a table.

    The arrays broadcast against the result's (C, H, W).
    """

    source: Source
    interval: Interval  # before the shift
    gain: Array = field(default_factory=lambda: ONE)
    bias: Array = field(default_factory=lambda: NONE)
    operand: Tensor | None = None
    operand_gain: Array = field(default_factory=lambda: NONE)
    shift: Array = field(default_factory=lambda: NONE)
    limits: Interval | None = None
    table: ir.Table | None = None
    neuron: ir.FixedNeuron | None = None

    @classmethod
    def from_tensor(cls, tensor: Tensor) -> Expression:
        return cls(Source(tensor), tensor.interval)

    @property
    def is_linear(self) -> bool:
        return self.limits is None and self.table is None and not self.shift.any()

    @property
    def varies_by_pixel(self) -> bool:
        return has_pixel_parameters(self) or (self.neuron is not None and has_pixel_parameters(self.neuron))

    def apply_gain(self, gain: Array, bias: Array, interval: Interval) -> Expression:
        """Return `self * gain + bias`, whose range is `interval`."""
        gain = gain.astype(np.int64)
        return replace(
            self,
            gain=self.gain * gain,
            operand_gain=self.operand_gain * gain if self.operand else NONE,
            bias=self.bias * gain + bias,
            interval=interval,
        )


def has_pixel_parameters(record: Expression | ir.Rescale | ir.FixedNeuron) -> bool:
    """Return whether any per-element parameter of `record` differs between pixels."""
    arrays = [value for value in vars(record).values() if isinstance(value, np.ndarray)]
    return any(array.ndim == 3 and array.shape[1:] != (1, 1) for array in arrays)
