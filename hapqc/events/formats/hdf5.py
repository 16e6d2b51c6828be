"""Events in HDF5 files. Links, virtual datasets and external storage never lead to another file."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from hapqc.events.formats.tables import TIME_OFFSET_KEY, StoredArray, find_event_tables, open_event_table
from hapqc.events.recording import ALL_ROWS, Recording, TimeUnit, create_read_error, split_into_chunks
from hapqc.ir import Array

MAGIC = b"\x89HDF\r\n\x1a\n"

_ATTRIBUTE_NAMES = ("geometry", "height", "width", "sensor_resolution", TIME_OFFSET_KEY)
_CHUNK_CACHE_BYTES = 64 << 20  # a compressed chunk that exceeds the cache is decompressed for every read
_ECF_FILTER_ID = 0x8ECF
_SELF_CONTAINED_HINT = "other files are never opened, so give the file that holds the data"


@dataclass(frozen=True)
class Hdf5Contents:
    arrays: dict[str, StoredArray] = field(default_factory=dict)
    attributes: dict[str, Array] = field(default_factory=dict)
    external_links: list[str] = field(default_factory=list)


def open_hdf5(path: Path, unit: TimeUnit | None) -> Recording:
    contents = list_hdf5_contents(path)
    has_events = bool(find_event_tables(contents.arrays))
    for key in contents.external_links:
        if not has_events or key.endswith(TIME_OFFSET_KEY):
            raise create_read_error(path, f"{key} is an external link; {_SELF_CONTAINED_HINT}")
    return open_event_table(path, "HDF5", contents.arrays, unit, contents.attributes)


def list_hdf5_contents(path: Path) -> Hdf5Contents:
    """List the datasets that hard links reach, without reading their data."""
    import h5py

    contents = Hdf5Contents()

    def add_object(key: str, node: Any) -> None:
        if isinstance(node, h5py.Dataset) and node.shape is not None:
            contents.arrays[key] = StoredArray(
                node.shape, node.dtype, partial(_read_chunks, path, key), can_seek=True
            )
        for name in _ATTRIBUTE_NAMES:
            if name in node.attrs:
                contents.attributes[f"{key}/{name}".lstrip("/")] = np.asarray(node.attrs[name])

    with _open_file(path) as file:
        add_object("", file)
        file.visititems(add_object)
        links: list[tuple[bytes, int]] = []
        file.id.links.visit(lambda key, link: links.append((key, link.type)), info=True)
    contents.external_links.extend(
        key.decode("utf-8", "replace") for key, link_type in links if link_type == h5py.h5l.TYPE_EXTERNAL
    )
    return contents


@contextmanager
def _open_file(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r", locking=False, rdcc_nbytes=_CHUNK_CACHE_BYTES) as file:
            yield file
    except (OSError, RuntimeError, KeyError, ValueError, TypeError, SystemError) as error:
        raise create_read_error(
            path, f"it is truncated, corrupt or not a valid HDF5 file ({error}); copy it again"
        ) from None


def _read_chunks(path: Path, key: str, rows: slice = ALL_ROWS) -> Iterator[Array]:
    with _open_file(path) as file:
        properties = file[key].id.get_create_plist()
        if file[key].is_virtual or properties.get_external_count():
            raise create_read_error(
                path, f"{key} is a virtual or externally stored dataset; {_SELF_CONTAINED_HINT}"
            )
        missing_filters = _find_missing_filters(properties)
        dataset = file[key]
        if not _is_fully_written(dataset):
            raise create_read_error(
                path, f"{key} has the shape {list(dataset.shape)}, but not all of it was written"
            )
        try:
            for chunk in split_into_chunks(len(dataset), rows) if dataset.shape else [()]:
                yield np.asarray(dataset[chunk])
        except OSError:
            if not missing_filters:
                raise
            raise create_read_error(path, _describe_missing_filter(key, *missing_filters[0])) from None


def _is_fully_written(dataset: Any) -> bool:
    """Return whether storage exists for every element. HDF5 reads the others as a fill value."""
    if not dataset.chunks:
        return bool(dataset.id.get_storage_size() or not dataset.size)
    chunk_counts = (-(-length // chunk) for length, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() >= math.prod(chunk_counts))


def _find_missing_filters(properties: Any) -> list[tuple[int, str]]:
    import h5py

    filters = [properties.get_filter(index) for index in range(properties.get_nfilters())]
    if not all(h5py.h5z.filter_avail(filter_id) for filter_id, *_ in filters):
        with suppress(ImportError):
            import hdf5plugin  # noqa: F401 (the import registers Blosc, Zstandard and other filters)
    return [
        (filter_id, name.decode("ascii", "replace"))
        for filter_id, _, _, name in filters
        if not h5py.h5z.filter_avail(filter_id)
    ]


def _describe_missing_filter(key: str, filter_id: int, name: str) -> str:
    if filter_id == _ECF_FILTER_ID:
        name, hint = (
            "Prophesee ECF",
            "set HDF5_PLUGIN_PATH to Metavision's plugin directory, or give the .raw file",
        )
    else:
        hint = "run: pip install hdf5plugin, or set HDF5_PLUGIN_PATH to the filter's directory"
    cause = f"{key} needs the HDF5 compression filter {filter_id} ({name or 'unnamed'})"
    return f"{cause}, which is not installed; {hint}"
