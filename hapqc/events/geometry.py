"""Crops recordings and scales them down to a model's input."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hapqc.events.recording import Recording, Size, pack_events
from hapqc.ir import Array
from hapqc.support.errors import InputError, Problem


class Crop(NamedTuple):
    """A region of the sensor, in pixels."""

    left: int
    top: int
    width: int
    height: int

    def __str__(self) -> str:
        return ",".join(map(str, self))

    @property
    def size(self) -> Size:
        return self.height, self.width

    def validate_within(self, sensor: Size, location: str) -> None:
        if self.top + self.height > sensor[0] or self.left + self.width > sensor[1]:
            cause = f"has width {sensor[1]} and height {sensor[0]}; give LEFT,TOP,WIDTH,HEIGHT within that"
            raise InputError(f"--crop {self} extends past the sensor", [Problem(location, cause)])


def crop_recording(recording: Recording, crop: Crop | None) -> Recording:
    """Return the events within `crop`, with its top left corner as their origin."""
    if crop is None:
        return recording
    if recording.size:
        crop.validate_within(recording.size, str(recording.path))

    def decode_chunks() -> Iterator[Array]:
        for events in recording.read_chunks():
            x, y = events["x"].astype(np.int32) - crop.left, events["y"].astype(np.int32) - crop.top
            is_inside = (x >= 0) & (x < crop.width) & (y >= 0) & (y < crop.height)
            yield pack_events(events["t"][is_inside], x[is_inside], y[is_inside], events["p"][is_inside])

    return replace(recording, decode=decode_chunks, size=crop.size, decode_rows=None)


def compute_scale(source: Size, target: Size) -> Fraction:
    """Return the largest factor, at most 1 and the same for both axes, that fits `source` into `target`."""
    return min(Fraction(1), Fraction(target[0], source[0]), Fraction(target[1], source[1]))


def scale_events(events: Array, scale: Fraction) -> Array:
    """Return `events` with coordinates multiplied by `scale` and rounded down, in exact arithmetic."""
    if scale == 1:
        return events
    x, y = (events[axis].astype(np.int64) * scale.numerator // scale.denominator for axis in "xy")
    return pack_events(events["t"], x, y, events["p"])


def describe_fit(source: Size, target: Size) -> str:
    scale = compute_scale(source, target)
    action = f"scaled by {float(scale):.3g} into" if scale < 1 else "placed at the top left of"
    return (
        f"recordings of {source[1]}x{source[0]} (WxH) are {action} the model's {target[1]}x{target[0]} input"
    )
