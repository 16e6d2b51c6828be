"""Detection data in the layout of Prophesee's Gen1 set: `NAME_td.dat` beside `NAME_bbox.npy`."""

from pathlib import Path

import numpy as np

from hapqc.events.discovery import BOXES_SUFFIX, is_boxes_file
from hapqc.events.formats.tables import load_array
from hapqc.events.frame_source import FrameSource
from hapqc.events.geometry import Crop
from hapqc.events.options import RecordingOptions
from hapqc.events.recording import Recording, create_read_error
from hapqc.events.windows import SAMPLE_US, WindowFraming, bin_windows, select_spaced_windows
from hapqc.ir import Array
from hapqc.support.errors import InputError, Problem

SENSOR = (240, 304)
UNSCORED_US = 500_000  # Prophesee's protocol scores only later boxes

_BOX_FIELDS = ("x", "y", "w", "h", "class_id")


def read_boxes(path: Path) -> tuple[Array, Array]:
    """Return the timestamps of `path` in microseconds, and rows of left, top, width, height and class."""
    table = load_array(path)
    names = table.dtype.names or ()
    fields = ("ts" if "ts" in names and "t" not in names else "t", *_BOX_FIELDS)
    missing = [name for name in fields if name not in names or table.dtype[name].kind not in "iuf"]
    if missing or table.ndim != 1:
        raise create_read_error(
            path, f"boxes need the numeric fields t (or ts), {', '.join(_BOX_FIELDS)}; it has {names}"
        )
    rows = np.stack([table[name] for name in fields], axis=1).astype(np.float64)
    if not np.isfinite(rows).all():
        raise create_read_error(path, f"box {np.argmin(np.isfinite(rows).all(axis=1))} holds NaN or infinity")
    return table[fields[0]].astype(np.int64), rows[:, 1:]


def load_gen1(
    files: list[Path], framing: WindowFraming, limit: int | None, notes: list[str]
) -> tuple[FrameSource, dict[str, Array]]:
    """Load one sample per timestamp that has boxes in `files`: the frames just before it.

    `boxes` are for training: in input pixels, and clipped to the frame. The `sensor_` keys are for scoring.
    """
    pairs = _open_pairs(files, framing.options)
    timestamps = [np.unique(times) for _, times, _ in pairs]
    if not (rows_by_recording := select_spaced_windows(list(map(len, timestamps)), limit)):
        raise InputError(f"the {BOXES_SUFFIX} files in {files[0].parent} hold no boxes")
    if not framing.window_us:
        notes.append(
            f"each sample is the {SAMPLE_US // 1000} ms before its boxes; --window-us sets a frame's length"
        )
    selected = [pairs[index] for index in rows_by_recording]
    end_times = [timestamps[index][rows] for index, rows in rows_by_recording.items()]
    source, placements = bin_windows([pair[0] for pair in selected], end_times, SENSOR, framing, notes)
    boxes, sensor_boxes, scales, sensor_sizes = [], [], [], []
    for (_, box_times, rows), times, (sensor, region, scale) in zip(
        selected, end_times, placements, strict=True
    ):
        for t in times:
            cropped = _crop_boxes(rows[box_times == t], region)
            boxes.append(cropped * [*[float(scale)] * 4, 1])
            sensor_boxes.append(cropped if framing.options.crop else rows[box_times == t])
        scales += [float(scale)] * len(times)
        sensor_sizes += [sensor] * len(times)
    scored_boxes = _stack_boxes(sensor_boxes)
    if np.concatenate(timestamps).max() <= UNSCORED_US:
        notes.append("no box is later than 0.5 s, so all are scored; Prophesee's protocol would score none")
    elif (is_early := np.concatenate(end_times) <= UNSCORED_US).any():
        scored_boxes[is_early, :, 4] = -1
        notes.append(f"{is_early.sum()} of {len(is_early)} samples are in the first 0.5 s, which mAP skips")
    return source, {
        "boxes": _stack_boxes(boxes),
        "sensor_boxes": scored_boxes,
        "sensor_scale": np.array(scales),
        "sensor_size": np.array(sensor_sizes),
    }


def _open_pairs(files: list[Path], options: RecordingOptions) -> list[tuple[Recording, Array, Array]]:
    """Pair each `NAME_bbox.npy` with the recording `NAME_td.*` or `NAME.*`."""
    groups: dict[str, list[Path]] = {}
    for file in files:
        is_boxes = is_boxes_file(file)
        stem = str(file)[: -len(BOXES_SUFFIX)] if is_boxes else str(file.with_suffix("")).removesuffix("_td")
        groups.setdefault(stem, []).append(file)
    pairs, problems = [], []
    for stem, group in sorted(groups.items()):
        recordings = [file for file in group if not is_boxes_file(file)]
        if not recordings or recordings == group:
            missing = stem + (BOXES_SUFFIX if recordings else "_td.dat")
            problems.append(Problem(missing, "is missing; each recording needs its boxes beside it"))
        elif len(group) > 2:
            names = ", ".join(file.name for file in group)
            problems.append(Problem(stem, f"has the files {names}; keep one recording and one box file"))
        else:
            try:
                pairs.append((options.open_file(recordings[0]), *read_boxes(*filter(is_boxes_file, group))))
            except InputError as error:
                problems += error.problems
    if problems:
        raise InputError(f"the recordings in {files[0].parent} cannot be used", problems)
    return pairs


def _crop_boxes(rows: Array, region: Crop) -> Array:
    """Clip `rows` to `region`, whose corner becomes their origin. Gen1's boxes may extend past the sensor."""
    corner = rows[:, :2] - (region.left, region.top)
    low, high = (
        np.clip(point, 0, (region.width, region.height)) for point in (corner, corner + rows[:, 2:4])
    )
    return np.column_stack([low, high - low, rows[:, 4]])[(high > low).all(axis=1)]


def _stack_boxes(boxes_by_sample: list[Array]) -> Array:
    """Return [B, K, 5], padded with rows of class -1."""
    padded = np.tile(
        np.array([0, 0, 0, 0, -1], np.float32), (len(boxes_by_sample), max(1, *map(len, boxes_by_sample)), 1)
    )
    for sample, rows in zip(padded, boxes_by_sample, strict=True):
        sample[: len(rows)] = rows
    return padded
