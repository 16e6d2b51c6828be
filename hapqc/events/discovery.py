"""Finds the recordings below a directory. A file that may be one is never skipped."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hapqc.events.eye_tracking import POINTS_FILE, has_points_file
from hapqc.events.formats import (
    ARRAY_SUFFIXES,
    CAMERA_SUFFIXES,
    RECORDING_SUFFIXES,
    TEXT_SUFFIXES,
    is_event_array_file,
    open_recording,
)
from hapqc.events.labels import LABELS_FILE
from hapqc.support.errors import InputError, Problem

BOXES_SUFFIX = "_bbox.npy"

SPLIT_NAMES = {"train", "training", "val", "valid", "validation", "test", "testing"}
_SYSTEM_NAMES = {"__MACOSX", "__pycache__", "Thumbs.db"}
_UNRELATED_SUFFIX = re.compile(
    r"\.(md|rst|pdf|docx?|html?|log|json|xml|ya?ml|toml|ini|cfg|bias|tmp_index|md5|sha\d+|identifier"
    r"|png|jpe?g|gif|bmp|tiff?|svg|avi|mp4|mov|mkv|py|ipynb|m|sh|onnx|nir)",
    re.IGNORECASE,
)
_HEAD_BYTES = 1 << 14
_NUMERIC_ROW = re.compile(rb"^\W*+\d++(?:[^\w\n]++\d++){3}", re.MULTILINE)
_DOCUMENT_NAME = re.compile(
    r"(?<![a-z])(read_?me|licen[cs]e|copying|citation|changelog|notes?|info|meta(data)?|description"
    r"|labels?|annotations?|class(es|_?names)|mapping|trials_to_(train|test))(?![a-z])",
    re.IGNORECASE,
)


def is_recording_source(path: Path, allow_unnamed: bool = False) -> bool:
    """Return whether `load_recordings` reads `path`. `allow_unnamed` includes a plain [N, 4] array."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return True
    if suffix in (".npy", ".npz"):
        return is_event_array_file(path, allow_unnamed=allow_unnamed)
    return suffix in RECORDING_SUFFIXES


def is_boxes_file(path: Path) -> bool:
    return path.name.lower().endswith(BOXES_SUFFIX)


def list_entries(directory: Path) -> list[Path]:
    """Return the sorted entries of `directory`, without hidden and system files."""
    try:
        entries = sorted(directory.iterdir())
    except OSError as error:
        raise InputError(f"cannot list {directory}: {error.strerror}") from error
    return [entry for entry in entries if not entry.name.startswith(".") and entry.name not in _SYSTEM_NAMES]


def find_files(root: Path, notes: list[str]) -> list[Path]:
    """Return the recordings and box files at any depth below `root`, sorted by path."""
    if not root.is_dir():
        return [root]
    files = [
        file
        for file in _walk_files(root, ())
        if not _UNRELATED_SUFFIX.fullmatch(file.suffix) and file != root / LABELS_FILE
    ]
    points_files = {file.with_name(POINTS_FILE) for file in files if has_points_file(file)}
    files = [file for file in files if file not in points_files]
    _reject_splits(root, files)
    skipped = _find_annotations(root, files)
    files = [file for file in files if file not in skipped]
    if skipped:
        names = [file.relative_to(root).as_posix() for file in sorted(skipped)[:3]]
        notes.append(f"files skipped because they hold no events: {len(skipped)}, such as {', '.join(names)}")
    suffixes = ", ".join(RECORDING_SUFFIXES)
    if not files:
        raise InputError(f"{root} holds no recordings: no events in {suffixes} files")
    if unsupported := [file for file in files if file.suffix.lower() not in RECORDING_SUFFIXES]:
        raise InputError(
            f"{root} holds files that may be recordings, but the supported suffixes are {suffixes}",
            [Problem(str(file), "unpack or convert it, or move it out") for file in unsupported],
        )
    return files


def _walk_files(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    if (resolved := directory.resolve()) in ancestors:  # a symbolic link cycle
        return
    for entry in list_entries(directory):
        if entry.is_dir():
            yield from _walk_files(entry, (*ancestors, resolved))
        elif entry.is_file() or not entry.exists():  # a dangling link is reported when it is opened
            yield entry


def _reject_splits(root: Path, files: list[Path]) -> None:
    directories = {root / parent for file in files for parent in file.relative_to(root).parents[:-1]}
    splits = sorted(directory for directory in directories if directory.name.lower() in SPLIT_NAMES)
    if any(split.parent == root for split in splits) or len({split.name.lower() for split in splits}) > 1:
        raise InputError(f"{root} holds separate sets; give one of {', '.join(map(str, splits[:10]))}")


def _find_annotations(root: Path, files: list[Path]) -> set[Path]:
    """Return the files that hold no events, and whose name or location marks them as something else."""
    suffixes_by_stem: dict[Path, set[str]] = {}
    for file in files:
        suffixes_by_stem.setdefault(file.with_suffix(""), set()).add(file.suffix)
    camera_directories = {file.parent for file in files if file.suffix.lower() in CAMERA_SUFFIXES}
    is_nested = any(file.parent != root and _has_events(file) for file in files)

    def is_sidecar(file: Path) -> bool:
        """Return whether `file` accompanies a recording, as `a.txt` and `a_gt.txt` do `a.dat`."""
        stems = [file.name[: match.start()] for match in re.finditer(r"(?<=.)[._-]", file.name)]
        return any(
            _has_events(file.with_name(stem + suffix))
            for stem in stems
            for suffix in suffixes_by_stem.get(file.parent / stem, set()) - {file.suffix}
        )

    def is_auxiliary(file: Path) -> bool:
        return bool(
            _DOCUMENT_NAME.search(file.stem)
            or is_sidecar(file)
            or (is_nested and file.parent == root)
            or (file.parent in camera_directories and _is_prose(file))
        )

    return {
        file for file in files if not is_boxes_file(file) and is_auxiliary(file) and not _has_events(file)
    }


def _has_events(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix in ARRAY_SUFFIXES:
        return is_event_array_file(file)
    if suffix in TEXT_SUFFIXES:
        with suppress(InputError):
            return bool(open_recording(file))
    return suffix in CAMERA_SUFFIXES


def _is_prose(file: Path) -> bool:
    """Return whether `file` is text with words, but no row of four numbers near its start."""
    if file.suffix.lower() not in TEXT_SUFFIXES or not file.is_file():
        return False
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES)
    return bool(re.search(rb"[A-Za-z]{3}", head)) and not _NUMERIC_ROW.search(head)
