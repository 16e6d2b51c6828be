"""Converts a recording of any length to consecutive samples, in bounded memory."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hapqc.events.framing import Framing
from hapqc.events.geometry import crop_recording, scale_events
from hapqc.events.recording import EVENT, Recording
from hapqc.ir import Array
from hapqc.support.errors import InputError
from hapqc.support.integers import ceil_div

MAX_FRAME_COUNT = 10**8


class Sample(NamedTuple):
    end_us: int
    frames: Array  # float32 [frame, channel, row, column], oldest first
    has_events: bool


class SampleStream:
    """The samples of `recording`, from its first event within the crop to its last. Empty frames pad the end.

    With `is_causal`, an event counts as no earlier than those before it in the file, as in hardware.
    The samples also cover `min_last_us`.
    """

    def __init__(
        self, recording: Recording, framing: Framing, is_causal: bool = False, min_last_us: int | None = None
    ) -> None:
        self._framing = framing
        self._recording = crop_recording(recording, framing.crop)
        if is_causal:
            self._recording = _make_monotonic(self._recording)
        ranges = [(events["t"].min(), events["t"].max()) for events in self._recording.read_chunks()]
        if not ranges:
            raise InputError(f"{recording.path.name} holds no events within the region {framing.crop}")
        first_times, last_times = np.array(ranges).T
        # Element n is the earliest time in chunk n or a later one, so an unsorted file is binned exactly.
        self._earliest_times = np.minimum.accumulate(first_times[::-1])[::-1].tolist()
        self.start_us: int = self._earliest_times[0]
        last_us = int(last_times.max(initial=self.start_us if min_last_us is None else min_last_us))
        frame_count = (last_us - self.start_us) // framing.window_us + 1
        if frame_count > MAX_FRAME_COUNT:
            raise InputError(
                f"{recording.path.name} spans {self.start_us} to {last_us} us, which is {frame_count:,} "
                f"frames, and the limit is {MAX_FRAME_COUNT:,}; check --window-us and --time-unit"
            )
        self._sample_count = min(
            max(ceil_div(frame_count - framing.frame_count, framing.stride), 0) + 1,
            ceil_div(frame_count, framing.stride),
        )

    def __len__(self) -> int:
        return self._sample_count

    def __iter__(self) -> Iterator[Sample]:
        framing = self._framing
        frames: deque[Array] = deque(maxlen=framing.frame_count)
        total_count = (len(self) - 1) * framing.stride + framing.frame_count
        for count, frame in enumerate(self._generate_frames(total_count), 1):
            frames.append(frame)
            if count >= framing.frame_count and (count - framing.frame_count) % framing.stride == 0:
                stacked = np.stack(frames)
                has_events = bool((stacked > self._get_empty_value()).any())
                yield Sample(self.start_us + count * framing.window_us, stacked.clip(0), has_events)

    def _get_empty_value(self) -> int:
        """Return the value of a pixel without events. In a time surface, an event can have the value 0."""
        return -1 if self._framing.representation == "time-surface" else 0

    def _generate_frames(self, frame_count: int) -> Iterator[Array]:
        chunks, chunk_index = self._recording.read_chunks(), 0
        pending = np.empty(0, EVENT)
        for index in range(frame_count):
            frame = np.full(self._framing.frame_shape, self._get_empty_value(), np.float32)
            start_us = self.start_us + index * self._framing.window_us
            end_us = start_us + self._framing.window_us
            while True:
                event_count = np.searchsorted(pending["t"], end_us)
                _add_events(frame, pending[:event_count], start_us, self._framing)
                pending = pending[event_count:]
                if chunk_index == len(self._earliest_times) or self._earliest_times[chunk_index] >= end_us:
                    break
                pending, chunk_index = np.concatenate([pending, next(chunks)]), chunk_index + 1
                if (np.diff(pending["t"]) < 0).any():
                    pending = pending[np.argsort(pending["t"])]
            yield frame


def _add_events(frame: Array, events: Array, start_us: int, framing: Framing) -> None:
    """Add `events` to `frame`, which starts at `start_us`."""
    events = scale_events(events, framing.scale)
    slices, remainders = np.divmod((events["t"] - start_us) * framing.slice_count, framing.window_us)
    cells = np.ravel_multi_index((2 * slices + events["p"], events["y"], events["x"]), frame.shape)
    match framing.representation:
        case "counts":
            np.add.at(frame.reshape(-1), cells, np.float32(1))
        case "binary":
            frame.reshape(-1)[cells] = 1
        case "time-surface":
            np.maximum.at(frame.reshape(-1), cells, (remainders / framing.window_us).astype(np.float32))


def _make_monotonic(recording: Recording) -> Recording:
    """Return `recording` with each timestamp raised to the latest before it."""

    def decode_chunks() -> Iterator[Array]:
        latest_us, late_count = np.iinfo(np.int64).min, 0
        for events in recording.read_chunks():
            times = np.maximum.accumulate(np.maximum(events["t"], latest_us))
            latest_us, late_count = int(times[-1]), late_count + int(np.count_nonzero(times != events["t"]))
            events = events.copy()
            events["t"] = times
            yield events
        if late_count:
            recording.messages.append(
                f"{late_count:,} events of {recording.path.name} are out of order; as in the hardware, "
                "each joins the frame that is open when it arrives"
            )

    return replace(recording, decode=decode_chunks)
