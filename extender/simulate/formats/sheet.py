"""Reads a table of text from a CSV file, as programs write one and as spreadsheets save one."""

import csv
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, TypeVar

from extender.core.words import counted
from extender.runtime.errors import UserError, clipped

T = TypeVar("T")

_DELIMITERS = ",;\t|"
_ROWS_ABOVE_HEADER = 50
_FREE_TEXT = ("jobname", "comment", "constraints", "submitline")  # In sacct's output.
_MOST_REMEMBERED = 10_000  # Distinct texts of one column, whose repeats then cost nothing.


class Source(NamedTuple):
    name: str
    content: bytes
    encoding: str

    def open(self) -> io.TextIOWrapper:
        stream = io.BytesIO(self.content)
        return io.TextIOWrapper(stream, self.encoding, "backslashreplace", newline="")


class Row(NamedTuple):
    line: int  # Where it ends in the file.
    cells: list[str]
    delimiter: str


@dataclass(frozen=True)
class Sheet:
    """The columns that a reader asked for, each under the name of the field that it gives."""

    name: str
    titles: dict[str, str]  # As the file has them.
    columns: dict[str, list[str]]
    lines: list[int]
    numbers: Sequence[int]  # Each row's position under the header, from 0.

    def __contains__(self, field: str) -> bool:
        return field in self.columns

    def texts(self, field: str) -> list[str]:
        """A column's cells, all empty if there is no such column."""
        return self.columns[field] if field in self else [""] * len(self.lines)

    def only(self, rows: Sequence[int]) -> "Sheet":
        return replace(
            self,
            columns={name: [cells[row] for row in rows] for name, cells in self.columns.items()},
            lines=[self.lines[row] for row in rows],
            numbers=[self.numbers[row] for row in rows],
        )

    def required(self, field: str, parse: Callable[[str], T]) -> list[T]:
        def filled(text: str) -> T:
            if not text:
                raise ValueError("the cell is empty; fill it in or remove the row")
            return parse(text)

        return self.parsed(field, filled)

    def optional(self, field: str, parse: Callable[[str], T]) -> list[T | None]:
        return self.parsed(field, lambda text: parse(text) if text else None)

    def parsed(self, field: str, parse: Callable[[str], T]) -> list[T]:
        values: list[T] = []
        known: dict[str, T] = {}
        try:
            for text in self.texts(field):
                values.append(known[text] if text in known else parse(text))
                if len(known) < _MOST_REMEMBERED:
                    known[text] = values[-1]
        except ValueError as error:
            raise self.error(len(values), field, str(error)) from error
        return values

    def error(self, row: int, field: str, problem: str) -> UserError:
        title = clipped(self.titles[field])
        return UserError(f"{self.name}, line {self.lines[row]}, column {title}: {problem}")


def first_rows(source: Source) -> Iterator[Row]:
    """The rows that may be the header, under each delimiter in turn."""
    for delimiter in _DELIMITERS:
        for line, cells in islice(_rows(source, delimiter, quotes=True), _ROWS_ABOVE_HEADER):
            yield Row(line, cells, delimiter)


def load_sheet(
    source: Source, header: Row, fields: Mapping[str, Sequence[int]], *, quotes: bool
) -> Sheet:
    """The table under this header. A field of several columns has their cells joined by spaces."""
    width, lines = len(header.cells), []
    kept: dict[int, list[str]] = {index: [] for indexes in fields.values() for index in indexes}
    seen: dict[int, dict[str, str]] = {index: {} for index in kept}
    previous = header.line
    for line, cells in _rows(source, header.delimiter, quotes=quotes):
        if line <= header.line or _repeats(cells, header):
            continue
        if len(cells) != width and not quotes:
            cells = _realigned(f"{source.name}, line {line}", cells, header)
        elif len(cells) != width or line > previous + 1:
            _check_row(f"{source.name}, line {line}", cells, header)
            cells += [""] * (width - len(cells))
        lines.append(previous := line)
        for index, column in kept.items():
            text, known = cells[index], seen[index]
            column.append(known.setdefault(text, text) if len(known) < _MOST_REMEMBERED else text)
    columns = {field: _joined([kept[i] for i in indexes]) for field, indexes in fields.items()}
    titles = {field: title_of(header, indexes) for field, indexes in fields.items()}
    return Sheet(source.name, titles, columns, lines, range(len(lines)))


def title_of(header: Row, indexes: Sequence[int]) -> str:
    return "+".join(header.cells[index] for index in indexes)


def _joined(columns: list[list[str]]) -> list[str]:
    if len(columns) == 1:
        return columns[0]
    return [" ".join(parts) if all(parts) else "" for parts in zip(*columns, strict=True)]


def _repeats(cells: list[str], header: Row) -> bool:
    """Files that were joined end to end have several headers, perhaps with byte order marks."""
    return cells[0].lstrip("\ufeff") == header.cells[0] and cells[1:] == header.cells[1:]


def _rows(source: Source, delimiter: str, *, quotes: bool) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(
        source.open(),
        delimiter=delimiter,
        skipinitialspace=True,
        quoting=csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE,
    )
    try:
        for row in reader:
            cells = list(map(str.strip, row))
            if any(cells) and not _is_comment(cells):
                yield reader.line_num, cells
    except csv.Error as error:
        problem = f"{source.name}, line {reader.line_num}: {error}; save it as CSV"
        raise UserError(problem) from error


def _is_comment(cells: list[str]) -> bool:
    return cells[0].startswith("# ") and cells[0].lower() not in ("# gpus", "# nodes")


def _realigned(place: str, cells: list[str], header: Row) -> list[str]:
    """Where nothing is quoted, a separator or a line break inside a job's name shifts the row."""
    surplus = len(cells) - len(header.cells)
    free = [index for index, title in enumerate(header.cells) if title.lower() in _FREE_TEXT]
    if surplus < 0 or len(free) != 1:
        culprits = " or ".join(header.cells[index] for index in free)
        remedy = f"export it without {culprits}" if free else "correct or remove the line"
        found = counted(len(cells), "cell")
        raise UserError(f"{place} has {found} and the header {len(header.cells)}; {remedy}")
    end = free[0] + surplus + 1
    return [*cells[: free[0]], header.delimiter.join(cells[free[0] : end]), *cells[end:]]


def _check_row(place: str, cells: list[str], header: Row) -> None:
    width = len(header.cells)
    if extra := next(filter(None, cells[width:]), None):
        raise UserError(
            f"{place}: {clipped(extra)!r} is beyond the last column; put quotes around a cell "
            "that contains the separator, or export the file without that column"
        )
    for cell in cells:
        if cell.partition("\n")[2].count(header.delimiter) >= width - 1:
            raise UserError(
                f"{place}: the quote before {clipped(cell, 40)!r} is not closed on its line, and "
                "takes in the rows after it; close it or remove it"
            )
