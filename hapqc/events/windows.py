"""Samples that are windows of time within long recordings: the frames just before each label."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from hapqc.events.frame_buffer import FrameBuffer
from hapqc.events.frame_source import FrameSource, RecordingFile
from hapqc.events.geometry import Crop, compute_scale, crop_recording, describe_fit, scale_events
from hapqc.events.options import RecordingOptions
from hapqc.events.recording import Recording, Size
from hapqc.ir import Array

SAMPLE_US = 50_000

# A window's events all lie in rows [start_row, stop_row) of its file. The first of those has `first_us`.
_WINDOW = np.dtype([(name, "i8") for name in ("file_index", "end_us", "start_row", "stop_row", "first_us")])


class WindowFraming(NamedTuple):
    """The frames that a model takes. A data set of up to `max_cached_cells` counts is binned at once."""

    steps: int
    size: Size | None
    window_us: int | None
    options: RecordingOptions
    max_cached_cells: float


class Placement(NamedTuple):
    """A recording's `region` of its `sensor` is multiplied by `scale` to give input pixels."""

    sensor: Size
    region: Crop
    scale: Fraction


def bin_windows(
    recordings: Sequence[Recording],
    end_times: Sequence[Array],
    usual_sensor: Size,
    framing: WindowFraming,
    notes: list[str],
) -> tuple[FrameSource, list[Placement]]:
    """Return one sample for each of the ascending `end_times` of each of `recordings`, and its placement."""
    steps, size, window_us, options, max_cached_cells = framing
    duration_us, crop = window_us * steps if window_us else SAMPLE_US, options.parse_crop()
    default_sensor = _infer_sensor(recordings, size, usual_sensor)
    sensors = [recording.size or default_sensor for recording in recordings]
    regions = [crop or Crop(0, 0, *sensor[::-1]) for sensor in sensors]
    size = size or (max(region.height for region in regions), max(region.width for region in regions))
    notes += [describe_fit(source, size) for source in sorted({region.size for region in regions} - {size})]
    scales = [compute_scale(region.size, size) for region in regions]
    shape = (steps, sum(map(len, end_times)), 2, *size)
    is_large = math.prod(shape) > max_cached_cells
    sequential = next((recording for recording in recordings if not recording.decode_rows), None)
    if is_large and not sequential:
        windows = [
            _locate_windows(index, recording, times, duration_us, crop)
            for index, (recording, times) in enumerate(zip(recordings, end_times, strict=True))
        ]
        files = [RecordingFile.from_path(recording.path, options) for recording in recordings]
        reader = _WindowReader(files, scales, np.concatenate(windows), duration_us, steps, size)
        source = FrameSource(shape, reader.read_frames)
    else:
        if is_large and sequential:
            notes.append(
                f"{sequential.path.name} cannot be read from the middle, so all samples are binned "
                "beforehand; DAT, HDF5 and .npy recordings are streamed"
            )
        buffer, start = FrameBuffer(steps, shape[1], size), 0
        for recording, times, scale in zip(recordings, end_times, scales, strict=True):
            indices, start = start + np.arange(len(times)), start + len(times)
            _bin_samples(buffer, indices, crop_recording(recording, crop), times, duration_us, scale)
        source = FrameSource.from_frames(buffer.frames)
    notes += [note for recording in recordings for note in recording.notes]
    return source, list(map(Placement, sensors, regions, scales, strict=True))


def select_spaced_indices(total_count: int, limit: int | None) -> list[int]:
    """Return at most `limit` evenly spaced indices below `total_count`."""
    selected_count = min(total_count, limit or total_count)
    return [index * total_count // selected_count for index in range(selected_count)]


def select_spaced_windows(window_counts: Sequence[int], limit: int | None) -> dict[int, Array]:
    """Select at most `limit` windows overall. Return their indices by the index of their recording."""
    selected = np.array(select_spaced_indices(sum(window_counts), limit))
    starts = np.cumsum([0, *window_counts])
    groups = np.split(selected, np.searchsorted(selected, starts[1:-1]))
    return {index: group - starts[index] for index, group in enumerate(groups) if len(group)}


@dataclass(frozen=True, eq=False)
class _WindowReader:
    files: Sequence[RecordingFile]
    scales: Sequence[Fraction]
    windows: Array  # of _WINDOW
    duration_us: int
    steps: int
    size: Size

    def read_frames(self, indices: Array) -> Array:
        buffer, windows = FrameBuffer(self.steps, len(indices), self.size), self.windows[indices]
        for group in _group_overlapping(windows):
            first, stop_row = windows[group[0]], windows["stop_row"][group].max()
            file, scale = self.files[first["file_index"]], self.scales[first["file_index"]]
            recording = _select_rows(file.open_recording(), first["start_row"], stop_row, first["first_us"])
            recording = crop_recording(recording, file.options.parse_crop())
            _bin_samples(buffer, group, recording, windows["end_us"][group], self.duration_us, scale)
        return buffer.frames


def _group_overlapping(windows: Array) -> Iterator[Array]:
    """Yield the indices of each run of nonempty `windows` whose rows overlap, so that those are read once."""
    order = np.lexsort((windows["start_row"], windows["file_index"]))
    order = order[windows["stop_row"][order] > 0]
    earlier, later = windows[order[:-1]], windows[order[1:]]
    is_break = (later["file_index"] != earlier["file_index"]) | (later["start_row"] > earlier["stop_row"])
    return filter(len, np.split(order, np.flatnonzero(is_break) + 1))


def _select_rows(recording: Recording, start_row: int, stop_row: int, first_us: int) -> Recording:
    """Return the rows of `recording` from `start_row`, with the clock wraps that precede `first_us`."""

    def decode_chunks() -> Iterator[Array]:
        assert recording.decode_rows
        offset_us = None
        for events in recording.decode_rows(slice(int(start_row), int(stop_row))):
            offset_us = first_us - events["t"][0] if offset_us is None else offset_us
            events["t"] += offset_us
            yield events

    return replace(recording, decode=decode_chunks)


def _locate_windows(
    file_index: int, recording: Recording, end_times: Array, duration_us: int, crop: Crop | None
) -> Array:
    """Read all of `recording`, which validates it, and return the _WINDOW of each of `end_times`."""
    if crop and recording.size:
        crop.validate_within(recording.size, str(recording.path))
    windows, row_offset = np.zeros(len(end_times), _WINDOW), 0
    windows["file_index"], windows["end_us"] = file_index, end_times
    for events in recording.read_chunks():
        times = events["t"]  # not always ascending, but these running extremes are
        starts = np.searchsorted(np.maximum.accumulate(times), end_times - duration_us)
        stops = np.searchsorted(np.minimum.accumulate(times[::-1])[::-1], end_times)
        is_first = (stops > starts) & (windows["stop_row"] == 0)
        windows["start_row"][is_first] = row_offset + starts[is_first]
        windows["first_us"][is_first] = times[starts[is_first]]
        windows["stop_row"][stops > starts] = row_offset + stops[stops > starts]
        row_offset += len(events)
    return windows


def _infer_sensor(recordings: Sequence[Recording], size: Size | None, usual_sensor: Size) -> Size:
    """Return the sensor size of those `recordings` that state none."""
    summaries = [recording.summary for recording in recordings if not recording.size]
    height, width = (
        max((summary.height for summary in summaries), default=0),
        max((summary.width for summary in summaries), default=0),
    )
    # The events give only a lower bound.
    candidates = sorted([usual_sensor, size or usual_sensor])
    return next(
        (candidate for candidate in candidates if height <= candidate[0] and width <= candidate[1]),
        (height, width),
    )


def _bin_samples(
    buffer: FrameBuffer,
    sample_indices: Array,
    recording: Recording,
    end_times: Array,
    duration_us: int,
    scale: Fraction,
) -> None:
    steps = len(buffer.frames)
    for events in recording.read_chunks():
        if (np.diff(events["t"]) < 0).any():
            events = events[np.argsort(events["t"], kind="stable")]
        starts, stops = np.searchsorted(events["t"], [end_times - duration_us, end_times])
        if (overlapping := np.flatnonzero(stops > starts)).size:
            events = scale_events(events, scale)
        for index in overlapping.tolist():
            sample_events = events[starts[index] : stops[index]]
            frame_indices = (sample_events["t"] - (end_times[index] - duration_us)) * steps // duration_us
            buffer.add_events(sample_indices[index], frame_indices, sample_events)
