"""Events in named arrays, as stored in .npy, .npz and HDF5 files."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from hapqc.events.formats.columns import (
    USUAL_ORDERS,
    ColumnOrder,
    convert_columns,
    find_named_order,
    infer_order,
    parse_time_unit,
)
from hapqc.events.recording import ALL_ROWS, Recording, Size, TimestampUnwrapper, TimeUnit, create_read_error
from hapqc.ir import Array

TIME_OFFSET_KEY = "t_offset"

_MVSEC_KEY = re.compile("davis/(?:left|right)/events")
_MVSEC_SIZE = (260, 346)
_MAX_LISTED_ARRAYS = 8


@dataclass(frozen=True)
class StoredArray:
    """An array on disk. `read_chunks` yields it along axis 0, split by `split_into_chunks`."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read_chunks: Callable[..., Iterator[Array]]
    can_seek: bool = False  # whether `read_chunks` takes a slice of rows


@dataclass(frozen=True)
class EventTable:
    name: str  # the key of one array, or the group of four
    keys: tuple[str, ...]  # one array, or the arrays t, x, y and p
    order: ColumnOrder | None  # None for an [N, 4] array


def load_array(path: Path) -> Array:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # a malformed header fails in Python's tokenizer, with errors of its own
        raise create_read_error(
            path, f"it is truncated or not a .npy file of numbers ({error}); save it again"
        ) from None


def find_event_tables(arrays: Mapping[str, StoredArray]) -> list[EventTable]:
    """Return the tables with named columns or, if there are none, the [N, 4] arrays that may be events."""
    named, unnamed = [], []
    column_keys_by_group = defaultdict(list)
    for key, array in arrays.items():
        group, _, name = key.rpartition("/")
        if fields := array.dtype.names:
            order = find_named_order(fields)
            if len(array.shape) == 1 and order and all(_is_numeric(array.dtype[index]) for index in order):
                named.append(EventTable(key, (key,), order))
        elif _is_numeric(array.dtype) and array.shape:
            if array.shape[1:] in ((), (1,)):
                column_keys_by_group[group].append(key)
            elif array.shape[1:] == (4,) and (len(arrays) == 1 or "event" in name.lower()):
                unnamed.append(EventTable(key, (key,), None))
    for group, keys in column_keys_by_group.items():
        names = [re.sub("^events?_", "", key.rpartition("/")[2]) for key in keys]
        if order := find_named_order(names):
            named.append(EventTable(group, tuple(keys[index] for index in order), USUAL_ORDERS["t,x,y,p"]))
    return named or unnamed


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf"


def open_event_table(
    path: Path,
    format_name: str,
    arrays: Mapping[str, StoredArray],
    unit: TimeUnit | None,
    attributes: Mapping[str, Array] | None = None,
) -> Recording:
    """Open the event table among `arrays`. Keys of `arrays` and `attributes` are paths such as `events/t`."""
    notes: list[str] = []
    table = _select_table(path, arrays, notes)
    sources = [arrays[key] for key in table.keys]
    if len({source.shape[0] for source in sources}) > 1:
        lengths = ", ".join(f"{key} has {arrays[key].shape[0]}" for key in table.keys)
        raise create_read_error(
            path, f"its columns differ in length ({lengths}); save one value per event in each"
        )
    fields = sources[0].dtype.names

    def read_metadata(name: str) -> Array | None:
        return _read_metadata(name, table, arrays, attributes or {})

    size = _parse_sensor_size(read_metadata)
    if table.order:
        order = table.order
        time_name = fields[order[0]] if fields else re.sub("^(?:.*/)?(?:events?_)?", "", table.keys[0])
        unit = parse_time_unit(time_name) or unit
    elif _MVSEC_KEY.fullmatch(table.name):
        order, unit, size = USUAL_ORDERS["x,y,t,p"], unit or "s", size or _MVSEC_SIZE
    else:
        order = infer_order(path, next(sources[0].read_chunks(), np.empty((0, 4))))
    time_offset = _parse_time_offset(path, read_metadata(TIME_OFFSET_KEY))

    can_seek = all(source.can_seek for source in sources)

    def decode_chunks(rows: slice = ALL_ROWS) -> Iterator[Array]:
        clock, start = TimestampUnwrapper(32), rows.start or 0
        streams = [source.read_chunks(rows) if can_seek else source.read_chunks() for source in sources]
        for chunks in zip(*streams, strict=True):
            if len(chunks) > 1:
                columns = [chunk.reshape(-1) for chunk in chunks]
            else:
                columns = [chunks[0][fields[index]] if fields else chunks[0][:, index] for index in order]
            t = columns[0]
            if t.dtype.kind in "iu" and t.dtype.itemsize == 4:
                t = clock.unwrap_ticks(t)
            if time_offset:
                t = t.astype(np.float64 if t.dtype.kind == "f" else np.int64) + time_offset
            yield convert_columns(
                path, [t, *columns[1:]], unit, lambda row, start=start: f"row {start + row}"
            )
            start += len(t)

    return Recording(path, format_name, decode_chunks, size, notes, decode_chunks if can_seek else None)


def _select_table(path: Path, arrays: Mapping[str, StoredArray], notes: list[str]) -> EventTable:
    tables = find_event_tables(arrays)
    if not tables:
        contents = [f"{key} {array.dtype} {list(array.shape)}".strip() for key, array in arrays.items()]
        raise create_read_error(
            path,
            f"it holds {', '.join(contents[:_MAX_LISTED_ARRAYS]) or 'no arrays'}; events are four arrays or "
            'fields t, x, y and p, or one [N, 4] array (named "events" if there are others)',
        )
    if len(tables) == 1:
        return tables[0]
    names = [table.name or "/" for table in tables]
    for table in tables:
        if "left" in table.name and set(names) == {table.name, table.name.replace("left", "right")}:
            notes.append(f"{path.name} is a stereo recording; {table.name} is read")
            return table
    raise create_read_error(
        path,
        f"it holds {len(tables)} event tables ({', '.join(names[:_MAX_LISTED_ARRAYS])}); save one per file",
    )


def _read_metadata(
    name: str, table: EventTable, arrays: Mapping[str, StoredArray], attributes: Mapping[str, Array]
) -> Array | None:
    """Return the attribute or small array `name` of the table, or else of its nearest enclosing group."""
    groups = table.name.split("/") if table.name else []
    for depth in range(len(groups), -1, -1):
        key = "/".join([*groups[:depth], name])
        if key in attributes:
            return attributes[key].reshape(-1)
        if key in arrays and 0 < math.prod(arrays[key].shape) <= 3:
            return np.concatenate([chunk.reshape(-1) for chunk in arrays[key].read_chunks()])
    return None


def _parse_time_offset(path: Path, value: Array | None) -> int | float:
    if value is None:
        return 0
    if value.shape != (1,) or not _is_numeric(value.dtype) or not abs(float(value[0])) < 2.0**62:
        raise create_read_error(
            path, f"its {TIME_OFFSET_KEY} is {value.tolist()}; it must be one finite number"
        )
    offset: int | float = value.item()
    return offset


def _parse_sensor_size(read_metadata: Callable[[str], Array | None]) -> Size | None:
    def read_text(name: str) -> str:
        value = read_metadata(name)
        items = [] if value is None else value.tolist()
        return " ".join(
            item.decode("ascii", "replace") if isinstance(item, bytes) else str(item) for item in items
        )

    dimension = r"([1-9]\d{0,4})(?:\.0)?"
    if match := re.fullmatch(f"{dimension}x{dimension}", read_text("geometry")):
        return int(match[2]), int(match[1])
    for text in (f"{read_text('height')} {read_text('width')}", read_text("sensor_resolution")):
        if match := re.fullmatch(f"{dimension} {dimension}", text):
            return int(match[1]), int(match[2])
    return None
