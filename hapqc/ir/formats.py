"""Input formats: spike, uintN, intN and real:LO:HI."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import ROUND_UP, Context

import numpy as np

from hapqc.ir.types import Array, Interval
from hapqc.support.errors import InputError, Problem

MAX_INPUT_BITS = 24  # float32, the dtype of samples, holds no wider integers


@dataclass(frozen=True)
class InputFormat:
    """The values that an input may take."""

    lo: float
    hi: float
    is_real: bool = False

    @classmethod
    def from_text(cls, text: str) -> InputFormat:
        """Parse `text`, which is spike, uintN, intN or real:LO:HI."""
        normalised = text.strip().lower()
        if normalised == "spike":
            return cls(0, 1)
        if match := re.fullmatch(r"(u?)int([0-9]{1,4})", normalised):
            signed, bits = not match[1], int(match[2])
            if not 1 + signed <= bits <= MAX_INPUT_BITS:
                raise _build_format_error(text, f"use {1 + signed} to {MAX_INPUT_BITS} bits")
            interval = Interval.from_bits(bits, signed)
            return cls(interval.lo, interval.hi)
        if match := re.fullmatch(r"real:([^:]*):([^:]*)", normalised):
            try:
                lo, hi = float(match[1]), float(match[2])
            except ValueError:
                raise _build_format_error(
                    text, "LO and HI must be numbers with a decimal point, as in real:-1:2.5"
                ) from None
            if not (math.isfinite(hi - lo) and lo < hi):
                raise _build_format_error(text, "LO and HI must be finite, and LO less than HI")
            return cls(lo, hi, is_real=True)
        raise _build_format_error(text, "use spike, uintN, intN or real:LO:HI, as in uint8 or real:-1:1")

    @classmethod
    def from_batches(cls, batches: Iterable[Array]) -> InputFormat:
        """Return the format of all `batches`, of which only one is in memory at a time."""
        extremes = [(x.min(), x.max(), x.flat[(x != np.rint(x)).argmax()]) for x in batches]
        return cls.from_samples(np.array(extremes).reshape(1, -1))

    @classmethod
    def from_samples(cls, samples: Array) -> InputFormat:
        """Return spike if all `samples` are 0 or 1, else a format of twice their range, 8 bits or more."""
        lo, hi = 2 * min(float(samples.min()), 0.0), 2 * max(float(samples.max()), 0.0)
        interval = Interval(math.floor(lo), math.ceil(hi))
        if interval.bits > MAX_INPUT_BITS or any((step != np.rint(step)).any() for step in samples):
            round_outwards = Context(prec=3, rounding=ROUND_UP).create_decimal
            return cls(float(round_outwards(f"{lo:.7g}")), float(round_outwards(f"{hi:.7g}")), is_real=True)
        if lo == 0 and hi <= 2:
            return cls(0, 1)
        interval = Interval.from_bits(max(interval.bits, 8), interval.signed)
        return cls(interval.lo, interval.hi)

    @property
    def interval(self) -> Interval:
        """The values of an integer format."""
        return Interval(int(self.lo), int(self.hi))

    def __str__(self) -> str:
        if self.is_real:
            return f"real:{self.lo!r}:{self.hi!r}"
        return "spike" if self.hi == 1 and not self.lo else f"{'' if self.lo else 'u'}int{self.interval.bits}"


def _build_format_error(text: str, hint: str) -> InputError:
    return InputError(f'"{text}" is not an input format', [Problem("--input-format", hint)])
