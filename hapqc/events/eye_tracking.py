"""Point targets in the layout of the 3ET+ eye-tracking set: `NAME/NAME.h5` beside `NAME/label.txt`."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from hapqc.events.frame_source import FrameSource
from hapqc.events.options import RecordingOptions
from hapqc.events.recording import Recording, create_read_error
from hapqc.events.text import TextTable, find_named_columns
from hapqc.events.windows import SAMPLE_US, WindowFraming, bin_windows, select_spaced_windows
from hapqc.ir import Array
from hapqc.support.errors import InputError, Problem
from hapqc.support.input_guard import register_input

POINTS_FILE = "label.txt"
SENSOR = (480, 640)
LABEL_PERIOD_US = 10_000

_MAX_LABEL_COUNT_ERROR = 10  # against the recording's duration; published recordings are within 2
_COLUMNS = ("(?:pupil)?x", "(?:pupil)?y", "(?:is)?(?:eyes?)?(?:closed?|blink|occluded)")


def has_points_file(recording_path: Path) -> bool:
    """Return whether `recording_path` is an HDF5 file with labels beside it."""
    return (
        recording_path.suffix.lower() in (".h5", ".hdf5") and recording_path.with_name(POINTS_FILE).is_file()
    )


def is_eye_tracking_set(files: list[Path]) -> bool:
    """Return whether one of `files` has labels, and shares them with no other recording."""
    file_counts = Counter(file.parent for file in files)
    return any(file_counts[file.parent] == 1 and has_points_file(file) for file in files)


def read_points(path: Path) -> Array:
    """Return the rows of `path`: x, y, and 1 if the eye is closed."""
    register_input(path)
    table = TextTable.from_file(path, lambda cells: bool(find_named_columns(cells, _COLUMNS)), _is_row)
    hint = "each line must be (x, y, closed), such as (475, 218, 0), in UTF-8"
    if table is None:
        raise create_read_error(path, f"it holds no labels; {hint}")
    rows = []
    for line, raw_cells in table.read_rows():
        cells = [_strip_brackets(cell) for cell in raw_cells]
        if not table.header and (len(cells) < 3 or any(cells[3:])):
            raise create_read_error(path, f"line {line} has {len(cells)} values; {hint}")
        columns = find_named_columns(table.header, _COLUMNS) if table.header else range(3)
        x, y, closed = (table.parse_number(line, cells, column) for column in columns)
        if closed not in (0, 1) or math.isinf(x) or math.isinf(y):
            cause = f"line {line} has x={x:g}, y={y:g} and closed={closed:g}"
            raise create_read_error(path, f"{cause}; x and y must be finite, and closed must be 0 or 1")
        rows.append((x, y, closed))
    return np.array(rows).reshape(-1, 3)


def load_eye_tracking(
    files: list[Path], framing: WindowFraming, limit: int | None, notes: list[str]
) -> tuple[FrameSource, dict[str, Array]]:
    """Load one sample per label of `files`. Sample n ends n + 1 label periods after the first event."""
    recordings, labels = _open_labelled(files, framing.options)
    if not framing.window_us:
        notes.append(
            f"each sample is the {SAMPLE_US // 1000} ms before its label; --window-us sets a frame's length"
        )
    rows_by_recording = select_spaced_windows(list(map(len, labels)), limit)
    end_times = [
        (recordings[index].summary.t_first_us or 0) + (rows + 1) * LABEL_PERIOD_US
        for index, rows in rows_by_recording.items()
    ]
    selected = [recordings[index] for index in rows_by_recording]
    source, placements = bin_windows(selected, end_times, SENSOR, framing, notes)
    points_by_recording = []
    for (index, rows), (_, region, scale) in zip(rows_by_recording.items(), placements, strict=True):
        positions = labels[index][rows, :2] - (region.left, region.top)
        is_inside = ((positions >= 0) & (positions < (region.width, region.height))).all(
            axis=1, keepdims=True
        )
        scaled = np.where(is_inside, positions * float(scale), np.nan)
        points_by_recording.append(np.column_stack([scaled, labels[index][rows, 2]]))
    points = np.concatenate(points_by_recording, dtype=np.float32)
    if outside_count := np.isnan(points[:, 0]).sum():
        notes.append(f"{outside_count} of {len(points)} labels are outside the sensor or crop, and ignored")
    return source, {"points": points}


def _open_labelled(files: list[Path], options: RecordingOptions) -> tuple[list[Recording], list[Array]]:
    recordings, labels, problems = [], [], []
    file_counts = Counter(file.parent for file in files)
    for file in files:
        if file_counts[file.parent] > 1 or not has_points_file(file):
            cause = f"must be the only recording in its directory, in HDF5, with {POINTS_FILE} beside it"
            problems.append(Problem(str(file), cause))
            continue
        try:
            labels.append(read_points(file.with_name(POINTS_FILE)))
            recordings.append(options.open_file(file))
            _validate_label_count(recordings[-1], len(labels[-1]))
        except InputError as error:
            problems += error.problems
    if problems:
        raise InputError("the eye-tracking recordings cannot be used", problems)
    return recordings, labels


def _validate_label_count(recording: Recording, label_count: int) -> None:
    """Labels have no timestamps, so a wrong rate or a truncated file shows only in their number."""
    duration_us = (recording.summary.t_last_us or 0) - (recording.summary.t_first_us or 0)
    if not label_count or abs(label_count - duration_us / LABEL_PERIOD_US) > _MAX_LABEL_COUNT_ERROR:
        raise create_read_error(
            recording.path.with_name(POINTS_FILE),
            f"it has {label_count} labels, but {recording.path.name} lasts {duration_us / 1e6:.2f} s; "
            f"give one label per {LABEL_PERIOD_US // 1000} ms, or correct --time-unit",
        )


def _strip_brackets(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip("()[] ")


def _is_row(cells: Sequence[str]) -> bool:
    """Return whether most of `cells` are numbers, so that a malformed first row is not taken for a title."""
    numbers = [cell for cell in cells if re.fullmatch(r"[-+]?\d[\d.,eE+-]*|nan", _strip_brackets(cell))]
    return len(numbers) >= 2 and len(numbers) >= len(list(filter(None, cells))) - 1
