"""A recording in any format, as a stream of chunks, so that it need not fit in memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike

from hapqc.ir import Array
from hapqc.support.errors import InputError, Problem

EVENT = np.dtype([("t", "i8"), ("x", "u2"), ("y", "u2"), ("p", "u1")], align=True)  # microseconds; ON is 1
CHUNK_SIZE = 1 << 16  # records read at once
ALL_ROWS = slice(None)

Size = tuple[int, int]  # height, width
TimeUnit = Literal["s", "ms", "us", "ns"]


@dataclass(frozen=True)
class Summary:
    """`height` and `width` are the sensor's, or else the minimum that contains the events."""

    events: int
    on_events: int
    t_first_us: int | None
    t_last_us: int | None
    height: int
    width: int


@dataclass(frozen=True)
class Recording:
    path: Path
    format: str
    decode: Callable[[], Iterator[Array]]
    size: Size | None = None  # of the sensor, where the file states it
    messages: list[str] = field(default_factory=list)  # `decode` may append to it
    # Decodes a range of records, one event each, in a format that can seek. Earlier clock wraps are lost.
    decode_rows: Callable[[slice], Iterator[Array]] | None = None

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader assumed or dropped. Complete once all events have been read."""
        return tuple(dict.fromkeys(self.messages))

    def read_chunks(self) -> Iterator[Array]:
        """Yield nonempty arrays of EVENT in file order."""
        for events in self.decode():
            if not len(events):
                continue
            if self.size and (events["y"].max() >= self.size[0] or events["x"].max() >= self.size[1]):
                outlier = events[(events["y"] >= self.size[0]) | (events["x"] >= self.size[1])][0]
                raise create_read_error(
                    self.path,
                    f"the event at {outlier['t']} us has x={outlier['x']}, y={outlier['y']}, "
                    f"outside the sensor of width {self.size[1]} and height {self.size[0]}; "
                    "the file is corrupt, or the "
                    "size is wrong and must be given as an option",
                )
            yield events

    def read_all_events(self) -> Array:
        return np.concatenate([np.empty(0, EVENT), *self.read_chunks()])

    @cached_property
    def summary(self) -> Summary:
        event_count = on_count = height = width = 0
        times: list[int] = []
        for events in self.read_chunks():
            event_count, on_count = event_count + len(events), on_count + int(np.count_nonzero(events["p"]))
            height, width = max(height, int(events["y"].max()) + 1), max(width, int(events["x"].max()) + 1)
            times += [int(events["t"].min()), int(events["t"].max())]
            times = [min(times), max(times)]
        first, last = times or (None, None)
        return Summary(event_count, on_count, first, last, *(self.size or (height, width)))


def create_read_error(path: Path, cause: str) -> InputError:
    return InputError(f"{path.name} cannot be read", [Problem(str(path), cause)])


def pack_events(t: Array, x: Array, y: Array, p: Array) -> Array:
    events = np.zeros(len(t), EVENT)
    events["t"], events["x"], events["y"], events["p"] = t, x, y, p
    return events


def read_records(path: Path, offset: int, dtype: DTypeLike, rows: slice = ALL_ROWS) -> Iterator[Array]:
    """Yield `rows` of the complete records of `dtype` in `path` from the byte `offset` on, in chunks."""
    record_size = np.dtype(dtype).itemsize
    with path.open("rb") as file:
        for chunk in split_into_chunks((path.stat().st_size - offset) // record_size, rows):
            file.seek(offset + chunk.start * record_size)
            data = file.read((chunk.stop - chunk.start) * record_size)
            yield np.frombuffer(data, dtype, len(data) // record_size)


def split_into_chunks(row_count: int, rows: slice = ALL_ROWS) -> Iterator[slice]:
    first, stop, _ = rows.indices(max(row_count, 0))
    return (slice(start, min(start + CHUNK_SIZE, stop)) for start in range(first, stop, CHUNK_SIZE))


def describe_truncation(path: Path, offset: int, record_size: int) -> list[str]:
    """Return a note if the data from `offset` on ends in an incomplete record."""
    byte_count = (path.stat().st_size - offset) % record_size
    note = f"the last record of {path.name} is truncated ({byte_count} of {record_size} bytes) and is dropped"
    return [note] if byte_count else []


class TimestampUnwrapper:
    """Extends a counter of `bits` bits that wraps. A small decrease is reordering, not a wrap."""

    def __init__(self, bits: int) -> None:
        self._period = 1 << bits
        self._last: int | None = None

    def unwrap_ticks(self, ticks: Array) -> Array:
        ticks = ticks.astype(np.int64)
        if not len(ticks):
            return ticks
        last = int(ticks[0]) if self._last is None else self._last
        ticks &= self._period - 1  # only the first value keeps its sign and higher bits
        steps = np.diff(ticks, prepend=last % self._period)
        wraps = (steps < -self._period // 2).astype(np.int64) - (steps > self._period - self._period // 256)
        ticks += (last // self._period + np.cumsum(wraps)) * self._period
        self._last = int(ticks[-1])
        return ticks
