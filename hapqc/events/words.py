"""The words that a sensor sends, as the input of a design with --event-input."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from hapqc.events.formats.evt import EVT2_TIME_HIGH
from hapqc.events.formats.prophesee import read_raw_layout
from hapqc.events.recording import Recording, TimestampUnwrapper, read_records
from hapqc.ir import Array
from hapqc.support.errors import InputError

EventFormat = Literal["evt2", "evt21", "evt3", "aer"]

WORD_BITS = {"evt2": 32, "evt21": 64, "evt3": 16, "aer": 64}
MAX_SIDES = {"evt2": 2048, "evt21": 2048, "evt3": 2048, "aer": 1 << 14}  # in pixels
_RAW_FORMATS = {"EVT2": "evt2", "EVT2.1": "evt21", "EVT3": "evt3"}
_AER_PERIOD_US = 1 << 32


def read_words(recording: Recording, event_format: EventFormat) -> Iterator[Array]:
    """Return `recording` as chunks of little-endian words: a RAW file's own, or any file's events as AER."""
    if event_format == "aer":
        return _encode_aer(recording)
    if _RAW_FORMATS.get(recording.format) != event_format:
        raise InputError(
            f"{recording.path.name} is {recording.format}, but the design takes {event_format} words; "
            f"compile with --event-input {_RAW_FORMATS.get(recording.format, 'aer')}"
        )
    layout = read_raw_layout(recording.path)
    chunks = read_records(recording.path, layout.offset, layout.dtype)
    if event_format == "evt21":  # the file may have its halves swapped
        return ((chunk["word"].astype("<u8") << 32 | chunk["mask"]) for chunk in chunks)
    return chunks


def find_last_tick_us(recording: Recording, event_format: EventFormat) -> int | None:
    """Return the latest time that a TIME_HIGH word of `recording` states, or None without one."""
    if event_format == "aer":
        return None
    high_bits, low_bits = (12, 12) if event_format == "evt3" else (28, 6)
    clock, latest_ticks = TimestampUnwrapper(high_bits), -1
    for words in read_words(recording, event_format):
        headers = words >> WORD_BITS[event_format] - 4 - high_bits
        ticks = headers[headers >> high_bits == EVT2_TIME_HIGH] & (1 << high_bits) - 1
        latest_ticks = int(clock.unwrap_ticks(ticks).max(initial=latest_ticks))
    return None if latest_ticks < 0 else latest_ticks << low_bits


def compute_time_offset_us(recording: Recording, event_format: EventFormat) -> int:
    """Return the part of the first timestamp of `recording` that its words cannot carry."""
    events = next(recording.read_chunks(), None) if event_format == "aer" else None
    return 0 if events is None else int(events["t"][0]) // _AER_PERIOD_US * _AER_PERIOD_US


def encode_evt2(events: Array) -> Array:
    """Return EVT 2.0 words for `events`, with a TIME_HIGH word wherever the high bits of the time change."""
    t, x, y, p = (events[name].astype(np.int64) for name in "txyp")
    starts = np.flatnonzero(np.diff(t >> 6, prepend=-1))
    time_words = EVT2_TIME_HIGH << 28 | t[starts] >> 6 & 0xFFFFFFF
    return np.insert(p << 28 | (t & 63) << 22 | x << 11 | y, starts, time_words).astype("<u4")


def _encode_aer(recording: Recording) -> Iterator[Array]:
    clock, offset_us = TimestampUnwrapper(32), compute_time_offset_us(recording, "aer")
    for events in recording.read_chunks():
        ticks = events["t"] % _AER_PERIOD_US
        if (is_ambiguous := clock.unwrap_ticks(ticks) + offset_us != events["t"]).any():
            raise InputError(
                f"in {recording.path.name}, time jumps to {events['t'][is_ambiguous][0]} us, which the "
                "32-bit timestamp of an AER word cannot represent; split the recording there"
            )
        x, y, p = (events[name].astype(np.int64) for name in "xyp")
        yield (ticks | x << 32 | y << 46 | p << 60).astype("<u8")
