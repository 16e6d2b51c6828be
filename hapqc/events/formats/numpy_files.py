"""Events in .npy and .npz files. Nothing is unpickled, and archive members are decompressed in chunks."""

import math
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from hapqc.events.formats.tables import StoredArray, load_array, open_event_table
from hapqc.events.recording import ALL_ROWS, Recording, TimeUnit, create_read_error, split_into_chunks
from hapqc.ir import Array


def open_npy(path: Path, unit: TimeUnit | None) -> Recording:
    return open_event_table(path, "NPY", list_npy_arrays(path), unit)


def open_npz(path: Path, unit: TimeUnit | None) -> Recording:
    return open_event_table(path, "NPZ", list_npz_arrays(path), unit)


def list_npy_arrays(path: Path) -> dict[str, StoredArray]:
    array = load_array(path)
    shape = array.shape

    def read_chunks(rows: slice = ALL_ROWS) -> Iterator[Array]:
        for chunk in split_into_chunks(shape[0], rows):
            yield load_array(path)[chunk]  # mapped again, so that the pages already read are released

    return {"": StoredArray(shape, array.dtype, read_chunks, can_seek=True)}


def list_npz_arrays(path: Path) -> dict[str, StoredArray]:
    with _open_archive(path) as archive:
        names = [name for name in archive.namelist() if name.endswith(".npy")]
        return {name.removesuffix(".npy"): _describe_member(path, archive, name) for name in names}


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except Exception as error:  # zipfile, each decompressor and the header parser have their own types
        raise create_read_error(
            path, f"it is truncated or not a .npz file of numbers ({error}); save it again"
        ) from None


def _describe_member(path: Path, archive: zipfile.ZipFile, name: str) -> StoredArray:
    with archive.open(name) as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, is_fortran, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, is_fortran, dtype = np.lib.format.read_array_header_2_0(file)
        offset = file.tell()
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size - offset:
        raise ValueError(f"{name} has fewer values than its shape {list(shape)}")
    row_count, column_count = shape[0] if shape else 1, math.prod(shape[1:])
    stream_count = column_count if is_fortran else 1  # Fortran order stores one column after another
    row_bytes = dtype.itemsize * (1 if is_fortran else column_count)

    def read_chunks() -> Iterator[Array]:
        with _open_archive(path) as archive, ExitStack() as stack:
            streams = [stack.enter_context(archive.open(name)) for _ in range(stream_count)]
            for index, stream in enumerate(streams):
                stream.read(offset)  # a seek in an uncompressed member would disable its CRC check
                if index:
                    stream.seek(offset + index * row_count * row_bytes)
            for rows in split_into_chunks(row_count):
                byte_count = (rows.stop - rows.start) * row_bytes
                parts = [np.frombuffer(stream.read(byte_count), dtype) for stream in streams]
                yield (np.stack(parts, 1) if is_fortran else parts[0]).reshape(-1, *shape[1:])

    return StoredArray(shape, dtype, read_chunks)
