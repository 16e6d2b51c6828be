"""The tiling decisions, stored as annotations on the graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from hapqc.ir.shared_schedule import SharedSchedule
from hapqc.ir.types import Pair

Weights = Literal["auto", "rom", "loaded", "logic"]
SINGLE_PIXEL = (1, 1)


@dataclass(frozen=True)
class Tiling:
    """The hardware of one Conv."""

    engine: str  # a name in the backend's engine registry, which validates it
    lanes: int  # output channels summed at once
    banks: int  # inputs added into each lane per cycle
    word: int  # input channels that one spike decoder examines together
    units: int  # output channels emitted per cycle
    by_bit: bool = False  # an event-driven engine takes each set bit of an input as one spike
    on_dsp: bool = False  # the dense engine multiplies in DSP blocks
    paired: bool = False  # the event engine stores the sum of each 2 inputs in a group of 4
    masked: bool = False  # the engine skips inputs whose weights are zero in all lanes
    whole_window: bool = False  # the engine takes all taps of a window as the channels of one input
    digit_bits: int = 0  # an event of the sparse engine adds up to 2^digit_bits times a weight
    multiplies: bool = False  # the sparse engine forms that product in adders, and does not store it
    phases: Pair = SINGLE_PIXEL  # the factor of a preceding Upsample whose zeros the engine does not read
    skips_silence: bool = False  # the engine and the neurons get only the pixels with an input in some step


@dataclass(frozen=True)
class Schedule:
    time_innermost: bool
    cycles: int  # the interval between samples that every stream is made wide enough for
    weights: Weights = "auto"
    max_bram: float | None = None  # memories are placed to stay within this many RAMB36
    portable: bool = False  # the Verilog instantiates no vendor primitives
    # By op name: the rows and columns of pixels in one word of its stream, if that is more than one pixel.
    patches: Mapping[str, Pair] = field(default_factory=dict)
    shared: SharedSchedule | None = None  # shared engines with external memory, instead of a pipeline
    outermost_ops: tuple[str, ...] = ()  # these have time outermost, whatever the ports and other ops have

    def is_time_innermost(self, name: str) -> bool:
        return self.time_innermost and name not in self.outermost_ops

    def get_patch(self, name: str) -> Pair:
        return self.patches.get(name, SINGLE_PIXEL)
