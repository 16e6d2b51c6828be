"""The decisions for shared engines with external memory, stored as an annotation on the graph."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class SharedEngine:
    """The sizes of the shared engines. Each count is a power of two."""

    lanes: int  # output channels summed at once
    banks: int  # inputs added into each lane per cycle
    pixels: int  # adjacent outputs that share each row of weights
    word: int  # input channels examined per cycle; at least `banks` and `units`
    units: int  # results per cycle; at most `lanes`
    digit_bits: int  # of an input, per product
    has_background: bool = False  # inputs are skipped where they equal a constant per channel, not only 0
    array_uses_dsp: bool = False
    units_use_dsp: bool = False
    # A convolution that needs more than these is split, and its partial sums go through external memory.
    max_weight_rows: int = 512  # per bank
    max_buffer_bits: int = 1 << 20
    elides_repeats: bool = False  # a burst that equals the previous one of its line is not transferred


@dataclass(frozen=True)
class PortFormat:
    lanes: int
    bits: int
    signed: bool


@dataclass(frozen=True)
class SharedSchedule:
    engine: SharedEngine
    keeps_steps_together: bool  # an instruction runs all steps, so that membranes stay on chip
    # By Conv name: the most frequent value of each input channel, where any is not 0.
    backgrounds: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    # By Conv name: the mean cycles per group of `pixels` windows on the calibration data.
    window_cycles: Mapping[str, float] = field(default_factory=dict)
    # By op name: for n = 0, 1, ..., the fraction of its blocks of 2^n pixels that equal their left neighbour.
    repeat_rates: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    # These two pin the hardware to that of an earlier build: its Verilog parameters, and its ports in order.
    min_parameters: Mapping[str, int] = field(default_factory=dict)
    port_formats: tuple[PortFormat, ...] = ()
