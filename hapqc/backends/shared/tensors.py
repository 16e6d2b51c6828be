"""The layout of values in external memory.

A tensor is a sequence of planes, each with `slot_count` channels of every pixel as [row, step, column, slot].
Elements are unsigned and bit-packed, and each line (one row at one step) starts on a bus word.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from hapqc.ir import Array, Interval
from hapqc.support.integers import ceil_div

BURST_WORDS = 16


def round_up_to_power(number: int) -> int:
    """Return the smallest power of two that is at least `number`."""
    return 1 << max(number - 1, 0).bit_length()


def count_exponent(power: int) -> int:
    """Return the base-2 logarithm of `power`, rounded up."""
    return (power - 1).bit_length()


class Storage(NamedTuple):
    """A value `n` is stored as `n + offset`, in `bits` bits, which is a power of two."""

    offset: int
    bits: int

    @classmethod
    def from_interval(cls, interval: Interval) -> Storage:
        offset = max(-interval.lo, 0)
        return cls(offset, round_up_to_power((max(interval.hi, 0) + offset).bit_length()))


class Layout(NamedTuple):
    slot_count: int  # per plane
    slots: Array  # of each channel, counted across the planes

    @classmethod
    def from_channels(cls, channel_count: int, slot_count: int) -> Layout:
        return cls(slot_count, np.arange(channel_count))

    @property
    def plane_count(self) -> int:
        return int(self.slots.max()) // self.slot_count + 1

    def is_equal(self, other: Layout) -> bool:
        return self.slot_count == other.slot_count and np.array_equal(self.slots, other.slots)

    def list_channels(self) -> Array:
        """Return the channel in each [plane, slot], or -1 for padding."""
        channels = np.full(self.plane_count * self.slot_count, -1)
        channels[self.slots] = np.arange(len(self.slots))
        return channels.reshape(-1, self.slot_count)


@dataclass(eq=False)
class Plane:
    """A region of scratch memory. Linked planes are adjacent, so a concatenation needs no copy."""

    word_count: int
    successor: Plane | None = None
    has_predecessor: bool = False
    address: int = 0  # in words from the start of the scratch memory
    elides_repeats: bool = False  # see hapqc_repeat_filter
    repeat_rate: float = 0.0  # the estimated fraction of its words that are elided


def link_planes(first: Plane, second: Plane) -> None:
    first.successor, second.has_predecessor = second, True


def allocate_planes(planes: list[Plane]) -> int:
    """Assign the address of each of `planes`, and return the total number of words."""
    address = 0
    for head in planes:
        plane = None if head.has_predecessor else head
        while plane:
            plane.address = address
            address += plane.word_count
            plane = plane.successor
    return address


@dataclass(frozen=True, eq=False)
class Tensor:
    planes: tuple[Plane, ...]
    layout: Layout
    storage: Storage
    interval: Interval
    height: int
    width: int
    step_count: int
    bus_width: int
    # A view starts this many words into each plane, and may skip words between its rows.
    first_word: int = 0
    row_gap: int = 0

    @property
    def line_words(self) -> int:
        return ceil_div(self.width * self.layout.slot_count * self.storage.bits, self.bus_width)

    @property
    def row_words(self) -> int:
        return self.line_words * self.step_count

    @property
    def max_stored(self) -> int:
        return max(self.interval.hi, 0) + self.storage.offset

    @property
    def element_width(self) -> int:
        """The width of a datapath that unpacks or packs the elements."""
        return max(self.max_stored.bit_length(), self.storage.bits // 2 + 1)

    def select_step(self, step: int) -> Tensor:
        """Return the view of one `step`."""
        gap = self.row_words - self.line_words
        return replace(self, step_count=1, first_word=step * self.line_words, row_gap=gap)

    def select_pixels(self, row: int, column: int, count: int) -> Tensor:
        """Return the view of `count` pixels of a single step, from a `column` that starts on a word."""
        offset = column * self.layout.slot_count * self.storage.bits // self.bus_width
        return replace(self, height=1, width=count, first_word=row * self.line_words + offset)
