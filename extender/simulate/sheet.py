"""Reads a table of text from a CSV file, as programs write one and as spreadsheets save one."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

from extender.runtime.errors import UserError, clipped

T = TypeVar("T")

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 50


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    lines: list[int]  # Where each row ends in the file.
    rows: list[list[str]]

    def texts(self, column: str) -> list[str]:
        """A column's cells, all empty if there is no such column."""
        if column not in self.header:
            return [""] * len(self.rows)
        if self.header.count(column) > 1:
            raise UserError(f"{self.path} has two columns named {column}; remove or rename one")
        index = self.header.index(column)
        return [row[index] if index < len(row) else "" for row in self.rows]

    def required(self, column: str, parse: Callable[[str], T]) -> list[T]:
        return [self._cell(line, column, text, parse) for line, text in self._numbered(column)]

    def optional(self, column: str, parse: Callable[[str], T]) -> list[T | None]:
        return [
            self._cell(line, column, text, parse) if text else None
            for line, text in self._numbered(column)
        ]

    def _numbered(self, column: str) -> Iterator[tuple[int, str]]:
        return zip(self.lines, self.texts(column), strict=True)

    def _cell(self, line: int, column: str, text: str, parse: Callable[[str], T]) -> T:
        try:
            if not text:
                raise ValueError("the cell is empty; fill it in or remove the row")
            return parse(text)
        except ValueError as error:
            raise UserError(f"{self.path}, line {line}, column {column}: {error}") from error


def read_sheet(path: Path, headers: Collection[frozenset[str]]) -> Sheet | None:
    """The table under the first row that has all the columns of one of these headers."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}; check the path") from error
    text = content.decode(json.detect_encoding(content), errors="backslashreplace")
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for _, cells in islice(rows, _ROWS_ABOVE_HEADER):
            header = [_column_name(cell) for cell in cells]
            if any(columns <= set(header) for columns in headers):
                return _sheet(path, header, [row for row in rows if row[1] != cells])
    return None


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not cells[0].startswith("# "):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}; save it as CSV") from error


def _column_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def _sheet(path: Path, header: list[str], rows: list[tuple[int, list[str]]]) -> Sheet:
    for line, cells in rows:
        if extra := next(filter(None, cells[len(header) :]), None):
            raise UserError(
                f"{path}, line {line}: {clipped(extra)!r} is beyond the last column; "
                "put quotes around a cell that contains the separator"
            )
    return Sheet(path, header, [line for line, _ in rows], [cells for _, cells in rows])
