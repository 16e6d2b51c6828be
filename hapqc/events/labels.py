"""The class of each recording in a directory, from labels.csv."""

import re
import unicodedata
from pathlib import Path

from hapqc.events.recording import create_read_error
from hapqc.events.text import TextTable, find_named_columns
from hapqc.support.errors import InputError, Problem

LABELS_FILE = "labels.csv"

_COLUMNS = ("file|filename|name|path|recording", "labels?|class|classid|digit|target")
_DECIMAL_INTEGER = re.compile(r"(\d{1,9})(?:[.,]0{1,2})?")
_EXPONENT_FORM = re.compile(r"(\d)(?:[.,](\d*))?[eE]\+?0*(\d)")


def read_labels_file(path: Path, files: list[Path]) -> dict[Path, str]:
    """Read the label of each of `files` from `path`, which lists their relative paths, with or without
    suffix.
    """
    files_by_name = _index_files(path.parent, files)
    table = TextTable.from_file(
        path,
        lambda cells: bool(find_named_columns(cells, _COLUMNS)),
        lambda cells: len(cells) == 2 and _normalise_name(cells[0]) in files_by_name,
    )
    if table is None:
        raise create_read_error(
            path, 'it has no line "file,label" above its rows; add one, and save it as UTF-8'
        )
    file_column, label_column = find_named_columns(table.header, _COLUMNS) if table.header else (0, 1)
    labels_by_file: dict[Path, str] = {}
    lines_by_file: dict[Path, int] = {}
    problems = []
    for line, cells in table.read_rows():
        name, label = _normalise_name(cells[file_column]), _normalise_label(cells[label_column])
        location, matches = f"{path.name}:{line}", files_by_name.get(name, [])
        if not matches:
            problems.append(Problem(location, f'there is no recording "{name}"; correct or remove the line'))
        elif len(matches) > 1:
            cause = f'"{name}" matches {matches[0]} and {matches[1]}'
            problems.append(Problem(location, f"{cause}; give the relative path with its suffix"))
        elif labels_by_file.setdefault(matches[0], label) != label:
            problems.append(
                Problem(location, f'"{name}" has another label in line {lines_by_file[matches[0]]}')
            )
        elif not label.isdecimal():
            cause = f'the label "{label}" is not a class index'
            problems.append(Problem(location, f"{cause}; use 0, 1, 2 and so on"))
        for file in matches:
            lines_by_file.setdefault(file, line)
    problems += [
        Problem(file.relative_to(path.parent).as_posix(), f"has no line in {path.name}; add one")
        for file in files
        if file not in lines_by_file
    ]
    if problems:
        raise InputError(f"{path} does not match the recordings beside it", problems)
    return labels_by_file


def _index_files(root: Path, files: list[Path]) -> dict[str, list[Path]]:
    """Map each relative path, with and without its suffix, to the files that it may name."""
    files_by_name: dict[str, list[Path]] = {}
    for file in files:
        files_by_name.setdefault(_normalise_name(str(file.relative_to(root).with_suffix(""))), []).append(
            file
        )
    return files_by_name | {_normalise_name(str(file.relative_to(root))): [file] for file in files}


def _normalise_label(text: str) -> str:
    """Return the digits of an integer written as `12.0` or `1.2E+01`; `1E+01` may be rounded, and stays."""
    if match := _DECIMAL_INTEGER.fullmatch(text):
        return str(int(match[1]))
    if match := _EXPONENT_FORM.fullmatch(text):
        fraction, exponent = match[2] or "", int(match[3])
        if len(fraction) >= exponent and not fraction[exponent:].strip("0"):
            return str(int(match[1] + fraction[:exponent]))
    return text


def _normalise_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).replace("\\", "/").removeprefix("./")
