"""Prophesee's DAT and RAW files.

faery is not used for these: it rejects the DAT files of N-CARS, and loses the time of an EVT3 stream
that starts just before its clock wraps.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hapqc.events.formats.evt import EVT2_TIME_HIGH, decode_evt2, decode_evt3, decode_evt21
from hapqc.events.recording import (
    ALL_ROWS,
    Recording,
    Size,
    TimestampUnwrapper,
    create_read_error,
    describe_truncation,
    pack_events,
    read_records,
)
from hapqc.ir import Array

_HEADER_LINE = re.compile(rb"%[ \t]*([^\x00-\x08\x0b\x0c\x0e-\x1f]*)\n")
_DAT_RECORD = np.dtype([("t", "<u4"), ("address", "<u4")])
_DAT_EVENT_TYPES = (0, 12)  # Event2d and EventCD

# Old RAW headers identify the camera only by system_ID. These are its default EVT version and sensor size.
_CAMERAS_BY_SYSTEM_ID = {
    system_id: (version, size)
    for version, size, system_ids in (
        ("2", (480, 640), (0x15, 0x17, 0x19, 0x1C, 0x1D, 0x21, 0x22, 0x23, 0x29, 0x97, 0x99, 0xA1, 0xA2)),
        ("2", (720, 1280), (0x1A, 0x1F, 0x27)),
        ("3", (480, 640), (0x28,)),
        ("3", (720, 1280), (0x1E, 0x2E, 0x30, 0x31, 0x32)),
    )
    for system_id in system_ids
}
_DECODERS_BY_VERSION = {"2": decode_evt2, "2.1": decode_evt21, "3": decode_evt3}
_EVT21_RECORDS = {
    "little": np.dtype([("mask", "<u4"), ("word", "<u4")]),
    "legacy": np.dtype([("word", "<u4"), ("mask", "<u4")]),
}


def open_dat(path: Path) -> Recording:
    header, offset = _read_header(path)
    if not offset:
        raise create_read_error(path, 'it does not start with the "%" lines of a Prophesee DAT file')
    with path.open("rb") as file:
        file.seek(offset)
        record_type = file.read(2)
    if len(record_type) < 2:
        raise create_read_error(path, "it is truncated in its header; copy it again")
    if record_type[0] not in _DAT_EVENT_TYPES or record_type[1] != _DAT_RECORD.itemsize:
        raise create_read_error(
            path,
            f"its records have the type {record_type[0]} and {record_type[1]} bytes, "
            "so they are not contrast events; "
            "give the _td.dat or _cd.dat file, or name an EVT file .raw",
        )
    x_bits, y_bits = (9, 8) if re.search(r"^version 1\b", header, re.M) else (14, 14)

    def decode_chunks(rows: slice = ALL_ROWS) -> Iterator[Array]:
        clock = TimestampUnwrapper(32)
        for chunk in read_records(path, offset + 2, _DAT_RECORD, rows):
            address = chunk["address"]
            x, y = address & (1 << x_bits) - 1, address >> x_bits & (1 << y_bits) - 1
            yield pack_events(clock.unwrap_ticks(chunk["t"]), x, y, address >> x_bits + y_bits & 1)

    notes = describe_truncation(path, offset + 2, 8)
    return Recording(path, "DAT", decode_chunks, _parse_sensor_size(header), notes, decode_chunks)


class RawLayout(NamedTuple):
    version: str  # "2", "2.1" or "3"
    size: Size | None
    offset: int  # of the first word, in bytes
    dtype: np.dtype[Any]


def read_raw_layout(path: Path) -> RawLayout:
    header, offset = _read_header(path)
    default_version, default_size = _CAMERAS_BY_SYSTEM_ID.get(_parse_system_id(header), (None, None))
    size = _parse_sensor_size(header) or default_size
    match = re.search(r"^format +([^;\s]+)", header, re.M) or re.search(r"^evt +(\S+)", header, re.M)
    match match[1].removeprefix("evt").removesuffix(".0") if match else default_version:
        case "2":
            return RawLayout("2", size, offset, np.dtype("<u4"))
        case "21" | "2.1":
            return RawLayout("2.1", size, offset, _select_evt21_record(path, header, offset))
        case "3":
            return RawLayout("3", size, offset, np.dtype("<u2"))
        case None:
            cause = "its header has no format, evt or known system_ID line"
            raise create_read_error(path, f'{cause}; add the encoding as a first line, such as "% evt 3.0"')
        case _:
            cause = f'its encoding is "{match and match[1].upper()}", not EVT 2.0, 2.1 or 3.0'
            raise create_read_error(path, f"{cause}; convert it to DAT with metavision_file_to_dat")


def open_raw(path: Path, requested_size: Size | None) -> Recording:
    version, size, offset, dtype = read_raw_layout(path)
    notes = describe_truncation(path, offset, dtype.itemsize)

    def decode_chunks() -> Iterator[Array]:
        chunks = _DECODERS_BY_VERSION[version](read_records(path, offset, dtype))
        if version == "3" and size and requested_size in (None, size):
            return _drop_events_outside_sensor(path, chunks, size, notes)
        return chunks

    return Recording(path, f"EVT{version}", decode_chunks, size, notes)


def _parse_system_id(header: str) -> int:
    """Return Prophesee's system_ID, or -1. Other integrators number their systems independently."""
    integrators = set(re.findall(r"^\w*integrator_name +(.+)", header, re.M))
    match = re.search(r"^system_id +(0x[\da-f]+|[1-9]\d*)$", header, re.M)
    return int(match[1], 0) if match and integrators <= {"prophesee"} else -1


def _select_evt21_record(path: Path, header: str, offset: int) -> np.dtype[Any]:
    """Return the order of the 32-bit halves that `header` states, or else the one with more time words."""
    match = re.search(r";endianness=(\w+)", header) or re.search(r"^endianness +(\w+)", header, re.M)
    if match and match[1] not in _EVT21_RECORDS:
        raise create_read_error(path, f'its endianness is "{match[1]}"; EVT 2.1 is "little" or "legacy"')

    def count_time_words(dtype: np.dtype[Any]) -> int:
        chunk = next(read_records(path, offset, dtype), np.empty(0, dtype))
        return int(np.count_nonzero((chunk["word"] >> 28 == EVT2_TIME_HIGH) & (chunk["mask"] == 0)))

    return _EVT21_RECORDS[match[1]] if match else max(_EVT21_RECORDS.values(), key=count_time_words)


def _drop_events_outside_sensor(
    path: Path, chunks: Iterator[Array], size: Size, notes: list[str]
) -> Iterator[Array]:
    """Drop the occasional invalid addresses that EVT 3.0 cameras emit. A majority means a wrong `size`."""
    dropped_count = total_count = 0
    for events in chunks:
        is_inside = (events["y"] < size[0]) & (events["x"] < size[1])
        dropped_count += int(np.count_nonzero(~is_inside))
        total_count += len(events)
        yield events if is_inside.all() else events[is_inside]
    message = (
        f"{dropped_count} of {total_count} events in {path.name} are outside the sensor "
        f"of width {size[1]} and height {size[0]}"
    )
    if 2 * dropped_count > total_count:
        raise create_read_error(path, f"{message}; the file is corrupt, or the size in its header is wrong")
    if dropped_count:
        notes.append(f"{message} and are dropped")


def _read_header(path: Path) -> tuple[str, int]:
    """Return the header of `path` in lower case, and the offset of the data."""
    lines: list[str] = []
    offset = 0
    with path.open("rb") as file:
        while lines[-1:] != ["end"] and (match := _HEADER_LINE.fullmatch(file.readline(4096))):
            line = match[1].decode("utf-8", "replace").strip().lower()
            # The first word of an EVT stream may begin with the byte of "%".
            if lines and line and not re.match(r"[ -~]{3}", line):
                break
            lines.append(line)
            offset = file.tell()
    return "\n".join(lines), offset


def _parse_sensor_size(header: str) -> Size | None:
    if geometry := re.search(r"^geometry (\d+)x(\d+)", header, re.M):
        return int(geometry[2]), int(geometry[1])
    height, width = (re.search(rf"(?:^|;){side}[ =]([1-9]\d*)", header, re.M) for side in ("height", "width"))
    return (int(height[1]), int(width[1])) if height and width else None
