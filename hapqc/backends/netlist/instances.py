"""Module instances and the signals between them. A port's suffix, `_i` or `_o`, is its direction."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from hapqc.backends.netlist.timing import Timing
from hapqc.ir import Array


class Net(NamedTuple):
    name: str
    width: int = 1

    @property
    def signal(self) -> Signal:
        return (BitSlice(self, 0, self.width),)


class BitSlice(NamedTuple):
    """`width` bits of `net` from bit `start`. Without a net, it is the constant `start`."""

    net: Net | None
    start: int
    width: int


Signal = tuple[BitSlice, ...]  # lowest bits first


def encode_constant(value: int, width: int) -> Signal:
    """Encode `value` in two's complement on `width` bits."""
    return (BitSlice(None, int(value) % (1 << width), width),) if width else ()


def pack_constants(values: Iterable[int], width: int) -> Signal:
    """Encode each of `values` on `width` bits, the first in the lowest bits."""
    return concatenate_signals(encode_constant(value, width) for value in values)


def pack_bits(bits: Array) -> Signal:
    """Return a constant with the elements of `bits`, lowest first."""
    return encode_constant(
        int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little"), bits.size
    )


def concatenate_signals(signals: Iterable[Signal]) -> Signal:
    """Concatenate `signals`, the first in the lowest bits, and merge adjacent slices."""
    slices: list[BitSlice] = []
    for signal in signals:
        for current in signal:
            last = slices[-1] if slices else None
            if last and last.net is None and current.net is None:
                value = last.start | current.start << last.width
                slices[-1] = BitSlice(None, value, last.width + current.width)
            elif last and last.net == current.net and last.start + last.width == current.start:
                slices[-1] = BitSlice(last.net, last.start, last.width + current.width)
            else:
                slices.append(current)
    return tuple(slices)


def slice_signal(signal: Signal, start: int, width: int) -> Signal:
    """Return `width` bits of `signal` from bit `start`."""
    slices: list[BitSlice] = []
    for net, slice_start, slice_width in signal:
        offset = max(start, 0)
        overlap = min(start + width, slice_width) - offset
        if overlap > 0 and net:
            slices.append(BitSlice(net, slice_start + offset, overlap))
        elif overlap > 0:
            slices += encode_constant(slice_start >> offset, overlap)
        start -= slice_width
        if start + width <= 0:
            break
    return tuple(slices)


def resize_signal(signal: Signal, width: int, is_signed: bool) -> Signal:
    """Truncate or extend `signal` to `width` bits, with its sign bit if `is_signed` and else with zeros."""
    signal_width = sum(bit_slice.width for bit_slice in signal)
    if signal_width >= width:
        return slice_signal(signal, 0, width)
    padding = width - signal_width
    return concatenate_signals(
        [
            signal,
            slice_signal(signal, signal_width - 1, 1) * padding if is_signed else encode_constant(0, padding),
        ]
    )


MemoryRole = Literal["buffer", "membrane", "weights", "index", "parameters"]


@dataclass(eq=False)
class Memory:
    """The memory of an instance. Allocation sets `style` and `loaded` once the netlist is complete."""

    width: int
    depth: int
    role: MemoryRole = "buffer"
    # Returns [row, bit], lowest bit first. It is lazy, since the tiling search never needs the contents.
    contents: Callable[[], Array] | None = None
    styles: tuple[str, ...] | None = None  # the allowed styles; None allows all
    style: str = ""
    is_loaded: bool = False
    clear_value: int | None = None  # if set, a gating register follows the memory; see memory/gating.py

    @cached_property
    def distinct_column_count(self) -> int:
        """The number of different columns of `contents` that are not constant."""
        assert self.contents is not None
        columns = np.ascontiguousarray(self.contents().T)
        return len({column.tobytes() for column in columns[columns.min(axis=1) != columns.max(axis=1)]})


Parameter = int | str | Signal | Callable[[], Signal]  # a callable is evaluated only for printing


@dataclass(eq=False)
class Instance:
    """An instance of an RTL module, with the inputs of the area and throughput estimates."""

    module: str
    name: str
    layer: str
    op: str
    parameters: dict[str, Parameter]
    ports: dict[str, Signal]
    memory: Memory | None = None
    cycles: float = 0.0  # mean per sample, without stalls
    worst_cycles: float = 0.0
    latency: float = 0.0  # from the first input word of a vector to its first output word
    beat_count: int = 1  # output words per vector
    pass_count: int = 1  # equal parts of a vector, each of which is output as soon as it is computed
    is_reduction: bool = False  # it works while its input arrives, so both vectors end together
    lookahead: float = 0.0  # the fraction of a sample that it must read beyond that vector
    timing: Timing | None = None  # of its output
    profile: Callable[[], Array] | None = None  # cycles on the calibration data, as [sample, vector]
    hints: dict[str, float] = field(default_factory=dict)  # inputs of the area model besides the parameters
