"""Tables in text files, as programs and spreadsheets save them."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from hapqc.events.recording import CHUNK_SIZE, create_read_error
from hapqc.ir import Array

_DELIMITERS = "\t;|, "
# A spreadsheet's #DIV/0! or ##### is a cell, not a comment.
_COMMENT = re.compile(r" *(?:%|#(?!N/A|#{3,}[,;\t]|[A-Z/0]+[!?]))")
_MAX_TITLE_LINES = 100
_DIGITS_BY_WORD = {"true": "1", "false": "0", "on": "1", "off": "0"}

RowPredicate = Callable[[Sequence[str]], bool]


def normalise_column_name(name: str) -> str:
    """Return `name` without case and punctuation, so that `Time [µs]` matches `time_us`."""
    return re.sub(r"[\W_]", "", name.casefold().replace("\N{GREEK SMALL LETTER MU}", "u"))


def find_named_columns(names: Sequence[str], patterns: Sequence[str]) -> tuple[int, ...]:
    """Return the index of the one of `names` that matches each of `patterns`, or () unless all have one."""
    keys = [normalise_column_name(name) for name in names]
    matches = [
        [index for index, key in enumerate(keys) if re.fullmatch(pattern, key)] for pattern in patterns
    ]
    return tuple(indices[0] for indices in matches) if all(len(indices) == 1 for indices in matches) else ()


@dataclass(frozen=True)
class TextTable:
    path: Path
    delimiter: str
    header: list[str] | None
    preamble: list[str]  # the lines above the first row, including the header
    column_count: int

    @classmethod
    def from_file(cls, path: Path, is_header: RowPredicate, is_row: RowPredicate) -> TextTable | None:
        """Return the table that starts at the first header or row. Other lines above it are titles."""
        with _open_text(path) as file:
            lines = list(islice(file, _MAX_TITLE_LINES))
        content_indices = [index for index, line in enumerate(lines) if _is_content(line)]
        for index, line in enumerate(lines):
            next_index = next((later for later in content_indices if later > index), len(lines))
            next_line = "".join(lines[next_index : next_index + 1])
            if match := _match_header(line, next_line, is_header, is_row):
                delimiter, header = match
                return cls(path, delimiter, header, lines[:next_index], len(header))
            for delimiter in _DELIMITERS if index in content_indices else ():
                if is_row(cells := _split_cells(line, delimiter)):
                    return cls(path, delimiter, None, lines[:index], len(cells))
        return None

    def read_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each row."""
        for first_line_number, lines in self._read_line_chunks():
            yield from self._parse_rows(first_line_number, lines)

    def read_numbers(self, columns: Sequence[int]) -> Iterator[tuple[Array, Sequence[int]]]:
        """Yield chunks of `columns`, each with the line numbers of its rows."""
        for first_line_number, lines in self._read_line_chunks():
            numbers = self._try_parse_numbers(lines)
            if numbers is not None:
                yield numbers[:, columns], range(first_line_number, first_line_number + len(lines))
            elif rows := list(self._parse_rows(first_line_number, lines)):
                values = [
                    [self.parse_number(line, cells, column) for column in columns] for line, cells in rows
                ]
                yield np.array(values), [line for line, _ in rows]

    def _read_line_chunks(self) -> Iterator[tuple[int, list[str]]]:
        with _open_text(self.path) as file:
            remaining, first_line_number = islice(file, len(self.preamble), None), len(self.preamble) + 1
            while lines := list(islice(remaining, CHUNK_SIZE)):
                yield first_line_number, lines
                first_line_number += len(lines)

    def _parse_rows(self, first_line_number: int, lines: list[str]) -> Iterator[tuple[int, list[str]]]:
        for number, line in enumerate(lines, first_line_number):
            cells = _split_cells(line, self.delimiter)
            if any(cells) and cells != self.header and not _COMMENT.match(line):
                if any(cells[self.column_count :]):
                    cause = (
                        f"line {number} has {len(cells)} cells, but the table has {self.column_count} columns"
                    )
                    raise create_read_error(self.path, f"{cause}; write numbers without separators")
                yield number, cells + [""] * (self.column_count - len(cells))

    def _try_parse_numbers(self, lines: list[str]) -> Array | None:
        """Parse `lines` with NumPy's fast reader, or return None unless they hold only numbers."""
        delimiter = None if self.delimiter == " " else self.delimiter
        for dtype in (np.int64, np.float64):
            try:
                with warnings.catch_warnings(action="ignore"):
                    rows = np.loadtxt(lines, dtype, None, delimiter, ndmin=2)
            except ValueError:
                continue
            is_numeric = rows.shape == (len(lines), self.column_count) and not any(
                "E+" in line for line in lines
            )
            return rows if is_numeric else None
        return None

    def parse_number(self, line: int, cells: list[str], column: int) -> float:
        text = cells[column].replace("\N{MINUS SIGN}", "-")
        location = f'line {line}, column {column + 1}: "{cells[column][:40]}"'
        if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text):
            raise create_read_error(
                self.path, f"{location} may be a fraction or thousands; write it without the comma"
            )
        if (rounded := re.fullmatch(r"\d(?:[.,](\d*))?E\+(\d+)", text)) and len(rounded[1] or "") < int(
            rounded[2]
        ):
            raise create_read_error(
                self.path, f"{location} was rounded by a spreadsheet; save the column with all digits"
            )
        try:
            return float(_DIGITS_BY_WORD.get(text.lower()) or text.replace(",", "."))
        except ValueError:
            raise create_read_error(
                self.path, f"{location} is not a plain number; correct or remove the line"
            ) from None


def _is_content(line: str) -> bool:
    return bool(line.strip(f'{_DELIMITERS}"\n')) and not _COMMENT.match(line)


def _find_headers(line: str, is_header: RowPredicate) -> Iterator[tuple[str, list[str]]]:
    """Yield each delimiter that splits `line` into a header, with the column names."""
    line = line.lstrip("#% ")
    for text in dict.fromkeys([line, re.sub(r"^[\w ]+: *", "", line)]):  # as in "columns: t x y p"
        for delimiter in _DELIMITERS:
            # A unit in brackets belongs to the name before it.
            cells = _split_cells(re.sub(r" +(?=[(\[])", "", text) if delimiter == " " else text, delimiter)
            if is_header(cells):
                yield delimiter, cells


def _match_header(
    line: str, next_line: str, is_header: RowPredicate, is_row: RowPredicate
) -> tuple[str, list[str]] | None:
    """Return the delimiter and column names if `line` is the header of the row `next_line`.

    A sentence can contain the column names too, but its words do not align with the cells of the row.
    """
    headers = list(_find_headers(line, is_header))
    if not headers or not next_line:
        return next(iter(headers), None)
    if any(_find_headers(next_line, is_header)):
        return None
    for header_delimiter, header in headers:
        for delimiter in header_delimiter + _DELIMITERS:
            cells = _split_cells(next_line, delimiter)
            if len(cells) == len(header) or (is_row(cells) and is_header(header[: len(cells)])):
                return delimiter, header
    is_sentence = not _is_content(line) or any(
        is_row(_split_cells(next_line, candidate)) for candidate in _DELIMITERS
    )
    return None if is_sentence else headers[0]  # the reader reports the malformed row


def _open_text(path: Path) -> TextIO:
    return path.open(encoding="utf-8-sig", errors="replace")


def _split_cells(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:  # a cell past the csv module's limit
        return [line]
