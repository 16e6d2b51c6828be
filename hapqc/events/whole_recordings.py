"""Samples that are whole recordings, one per file."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hapqc.events.binning import COUNT_DTYPE, Binning, get_frame_size, validate_frames_shape
from hapqc.events.frame_buffer import FrameBuffer
from hapqc.events.frame_source import FrameSource, RecordingFile
from hapqc.events.geometry import compute_scale, crop_recording, describe_fit, scale_events
from hapqc.events.options import RecordingOptions
from hapqc.events.recording import Recording, Size
from hapqc.ir import Array
from hapqc.support.errors import InputError, Problem


def open_recordings(
    root: Path, files: list[Path], size: Size | None, options: RecordingOptions
) -> list[Recording]:
    recordings, crop = [], options.parse_crop()
    problems: list[Problem] = []
    for file in files:
        try:
            recording = crop_recording(options.open_file(file), crop)
            summary = recording.summary
        except InputError as error:
            problems += error.problems
            continue
        recordings.append(recording)
        if not summary.events:
            hint = (
                f" within --crop {crop}; widen the crop or remove it"
                if crop
                else "; remove it or copy it again"
            )
            problems.append(Problem(str(file), f"holds no events{hint}"))
        elif size and not recording.size and (summary.height > size[0] or summary.width > size[1]):
            # A scale taken from the events would differ from one recording to the next.
            cause = (
                f"has events up to x={summary.width - 1}, y={summary.height - 1} and states no sensor size, "
                f"and the model takes {size[1]}x{size[0]}; give --sensor WxH to scale it, or --crop"
            )
            problems.append(Problem(str(file), cause))
    if problems:
        raise InputError(f"the recordings of {root} cannot be used", problems)
    return recordings


def bin_recordings(
    recordings: list[Recording],
    binning: Binning,
    steps: int | None,
    size: Size | None,
    options: RecordingOptions,
    max_cached_cells: float,
    notes: list[str],
) -> FrameSource:
    """Return one sample for each of `recordings`, binned at once if there are up to `max_cached_cells`."""
    frame_counts = np.array([binning.count_frames(recording) for recording in recordings])
    steps = steps or int(frame_counts.max())
    heights, widths = zip(*map(get_frame_size, recordings), strict=True)
    observed_size = max(heights), max(widths)
    size = size or observed_size
    notes += [note for recording in recordings for note in recording.notes]
    dropped_count = sum(
        np.count_nonzero(frame_indices >= steps)
        for index in np.flatnonzero(frame_counts > steps)
        for _, frame_indices in binning.assign_frames(recordings[index])
    )
    source_sizes = {
        recording.size or (min(observed_size[0], size[0]), min(observed_size[1], size[1]))
        for recording in recordings
    }
    notes += [describe_fit(source, size) for source in sorted(source_sizes - {size})]
    if not binning.window_us:
        notes.append(f"each recording is split into {steps} equal frames; --window-us sets a frame's length")
    if short_count := np.count_nonzero(frame_counts < steps):
        notes.append(
            f"{short_count} of {len(frame_counts)} recordings end before step {steps} "
            f"(the shortest after {frame_counts.min()}) and are padded with empty frames, "
            "in which a bias or a charged membrane can still fire"
        )
    if dropped_count:
        event_count = sum(recording.summary.events for recording in recordings)
        notes.append(
            f"{np.count_nonzero(frame_counts > steps)} of {len(frame_counts)} recordings are truncated to "
            f"{steps} steps, which drops {dropped_count} of {event_count} events; "
            f"{frame_counts.max()} steps would hold them all"
        )
    shape = (steps, len(recordings), 2, *size)
    if len(recordings) == 1 or math.prod(shape) <= max_cached_cells:
        return FrameSource.from_frames(_count_events(recordings, binning, steps, size))
    validate_frames_shape((steps, 1, *shape[2:]), COUNT_DTYPE.itemsize)
    files = [RecordingFile.from_path(recording.path, options) for recording in recordings]

    def read_frames(indices: Array) -> Array:
        reopened = [crop_recording(files[index].open_recording(), options.parse_crop()) for index in indices]
        return _count_events(reopened, binning, steps, size)

    return FrameSource(shape, read_frames)


def _count_events(recordings: Sequence[Recording], binning: Binning, steps: int, size: Size) -> Array:
    buffer = FrameBuffer(steps, len(recordings), size)
    for index, recording in enumerate(recordings):
        scale = compute_scale(recording.size or size, size)
        for events, frame_indices in binning.assign_frames(recording):
            if not (is_in_range := frame_indices < steps).all():
                events, frame_indices = events[is_in_range], frame_indices[is_in_range]
            buffer.add_events(index, frame_indices, scale_events(events, scale))
    return buffer.frames
