"""Recordings as data sets, with the keys of a data file: `input`, and `label`, `boxes` or `points`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hapqc.events.binning import Binning
from hapqc.events.classes import Classes, assign_directory_labels
from hapqc.events.discovery import find_files, is_boxes_file
from hapqc.events.eye_tracking import is_eye_tracking_set, load_eye_tracking
from hapqc.events.frame_source import FrameSource
from hapqc.events.gen1 import load_gen1
from hapqc.events.labels import LABELS_FILE, read_labels_file
from hapqc.events.options import RecordingOptions
from hapqc.events.recording import Size
from hapqc.events.whole_recordings import bin_recordings, open_recordings
from hapqc.events.windows import WindowFraming, select_spaced_indices
from hapqc.ir import Array
from hapqc.support.errors import InputError
from hapqc.support.files import StrPath
from hapqc.support.input_guard import register_input


class RecordingSet(NamedTuple):
    frames: FrameSource
    targets: dict[str, Array]
    class_names: tuple[str, ...] | None = None  # in index order


def load_recordings(
    path: StrPath,
    steps: int | None = None,
    size: Size | None = None,
    window_us: int | None = None,
    limit: int | None = None,
    notes: list[str] | None = None,
    *,
    recording: RecordingOptions | None = None,
    class_names: Sequence[str] | None = None,
) -> dict[str, Array]:
    """Load a directory, or one recording, as [T, B, 2, H, W] counts, oldest frame first.

    `steps` and `size` are the model's, where it fixes them. `window_us` is the length of a frame. `limit`
    takes that many samples, evenly spaced. `class_names` gives the index of each named subdirectory.
    Any padding, truncation or scaling is reported in `notes`.
    """
    notes, options = [] if notes is None else notes, recording or RecordingOptions()
    classes = Classes(names=tuple(class_names) if class_names else None)
    frames, targets, _ = load_recording_set(
        Path(path), steps, size, window_us, limit, notes, options, classes
    )
    assert frames.cached_frames is not None
    return {"input": frames.cached_frames, **targets}


def load_recording_set(
    path: Path,
    steps: int | None,
    size: Size | None,
    window_us: int | None,
    limit: int | None,
    notes: list[str],
    options: RecordingOptions,
    classes: Classes | None,
    max_cached_cells: float = math.inf,
) -> RecordingSet:
    """Load `path` as `load_recordings` does, with the class names. Class labels need `classes`.

    Frames of more than `max_cached_cells` counts in total are binned when they are read.
    """
    binning = Binning(window_us) if window_us is not None else Binning(frames=steps)
    files = find_files(path, notes)
    for file in (*files, path / LABELS_FILE):  # also those that `limit` excludes
        register_input(file)
    has_boxes = any(map(is_boxes_file, files))
    if has_boxes or (path.is_dir() and is_eye_tracking_set(files)):
        if steps is None:
            raise InputError(f"the frames of {path} need a step count; give --steps T")
        framing = WindowFraming(steps, size, window_us, options, max_cached_cells)
        return RecordingSet(*(load_gen1 if has_boxes else load_eye_tracking)(files, framing, limit, notes))
    if steps is None and window_us is None:
        raise InputError(
            f"the recordings in {path} need a frame length; give --window-us, such as 1000 for 1 ms, "
            "or --steps T to split each into T frames"
        )
    labels, class_names = _read_labels(path, files, classes, notes) if classes else (None, None)
    indices = select_spaced_indices(len(files), limit)
    recordings = open_recordings(path, [files[index] for index in indices], size, options)
    frames = bin_recordings(recordings, binning, steps, size, options, max_cached_cells, notes)
    return RecordingSet(frames, {} if labels is None else {"label": np.array(labels)[indices]}, class_names)


def _read_labels(
    root: Path, files: list[Path], classes: Classes, notes: list[str]
) -> tuple[list[int] | None, tuple[str, ...] | None]:
    if (root / LABELS_FILE).is_file():
        labels_by_file = read_labels_file(root / LABELS_FILE, files)
        return [int(labels_by_file[file]) for file in files], classes.names
    return assign_directory_labels(root, files, classes, notes)
