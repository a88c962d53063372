"""Finds a table's header, and decides which column gives which field of a job."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

from extender.runtime.errors import UserError, clipped, suggestion
from extender.simulate.formats import layouts
from extender.simulate.formats.layouts import FIELDS, OPENB, SACCT, SPREADSHEET, Layout, key
from extender.simulate.formats.sheet import Row, Sheet, Source, first_rows, load_sheet, title_of

_SACCT = "sacct -a -P -S now-90days -o JobID,Account,Submit,Eligible,Start,End,Elapsed,AllocTRES"

_MOMENTS = ("submit", "start", "end")
_TIMED = (*_MOMENTS, "duration", "expected_duration", "deadline")
_LABELS = ("namespace", "kind")  # Any of the candidates will do for these.
_LONGEST_LIST = 600
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3])(:\d\d){1,2}( ?[AaPp][Mm])?")


def parse_choices(given: Sequence[str]) -> dict[str, str]:
    """The title that each `--column FIELD=HEADER` chooses. An empty one turns the field off."""
    chosen = {}
    for each in given:
        name, equals, title = each.partition("=")
        field = next((field for field in FIELDS if key(field) == key(name)), None)
        if not (field and equals):
            remedy = f"as in --column {field}=HEADER" if field else suggestion(name, list(FIELDS))
            raise UserError(f"--column takes FIELD=HEADER, not {clipped(each)!r}; {remedy}")
        chosen[field] = title.strip()
    return chosen


@dataclass
class Columns:
    """One row, taken as the header."""

    header: Row
    layout: Layout
    fields: dict[str, list[int]]
    problems: list[str]

    def load(self, source: Source) -> Sheet:
        # sacct quotes nothing, so there a quote is part of a job's name.
        bare = "|".join(self.header.cells) in source.open().read(1 << 16)
        quotes = not (self.layout is SACCT and bare)
        sheet = load_sheet(source, self.header, self.fields, quotes=quotes)
        self._check_days(sheet)
        return sheet

    def describe(self) -> list[str]:
        titles = {field: title_of(self.header, indexes) for field, indexes in self.fields.items()}
        read = [
            title if key(title) == key(field) else f"{title} as {field}"
            for field, title in titles.items()
        ]
        notes = [f"Read as {self.layout.name}: {_joined(read)}."]
        used = {index for indexes in self.fields.values() for index in indexes}
        if unread := [cell for i, cell in enumerate(self.header.cells) if cell and i not in used]:
            notes.append(f"Columns not read: {_joined(unread)}. --column FIELD=HEADER reads one.")
        return notes

    def _check_days(self, sheet: Sheet) -> None:
        """Times of day would pass for offsets, and put all the days on top of each other."""
        days = [cell for cell in self.header.cells if key(cell).endswith(("date", "day"))]
        for field in _MOMENTS if days else ():
            texts = list(filter(None, sheet.texts(field)))
            if texts and all(map(_TIME_OF_DAY.fullmatch, texts)):
                raise UserError(
                    f"{sheet.name} has times of day with no date for {field}; join the columns, "
                    f"as in --column '{field}={clipped(days[0])}+{clipped(sheet.titles[field])}'"
                )


def find_columns(source: Source, chosen: Mapping[str, str]) -> Columns:
    """The first row that names all that a replay needs. Failing that, the nearest is explained."""
    tried = []
    for row in first_rows(source):
        columns = _match(row, chosen)
        if not columns.problems:
            return columns
        tried.append(columns)
    if not tried:
        raise UserError(f"{source.name} is empty; check the command that wrote it")
    if source.content.startswith((b"PK\x03\x04", b"\x1f\x8b", b"PAR1")):
        raise UserError(f"{source.name} is not text; unpack it, or save it as CSV")
    nearest = max(tried, key=lambda each: (len(each.fields), len(each.header.cells)))
    if nearest.layout is SACCT or key(nearest.header.cells[0]).startswith("jobid"):
        hint = f"From Slurm, export with {_SACCT}"
    else:
        hint = "It may be a CSV table, or the output of sacct -P or of kubectl get pods -o json"
    seen = _joined(map(repr, nearest.header.cells))
    raise UserError(
        f"{source.name} {'; it '.join(nearest.problems)}. "
        f"Line {nearest.header.line} has the columns {seen}. {hint}"
    )


def _joined(titles: Iterable[str]) -> str:
    return clipped(", ".join(titles), _LONGEST_LIST)


def _match(header: Row, chosen: Mapping[str, str]) -> Columns:
    layout = layouts.layout_of(header.cells)
    found = Columns(header, layout, {}, [])
    for field, title in chosen.items():
        if title:
            _take_chosen(found, field, title)
    taken = {index for indexes in found.fields.values() for index in indexes}
    for field, names in layout.columns.items():
        if field not in chosen:
            _take_usual(found, field, _keys(names), taken)
    found.problems = found.problems or _missing(found)
    return found


@cache
def _keys(names: str) -> list[str]:
    return list(map(key, names.split()))


def _take_chosen(found: Columns, field: str, title: str) -> None:
    cells = found.header.cells
    keys = list(map(key, cells))
    parts = [title] if key(title) in keys else title.split("+")
    if all(key(part) in keys for part in parts):
        found.fields[field] = [
            cells.index(part) if part in cells else keys.index(key(part)) for part in parts
        ]
    else:
        found.problems.append(f"has no column {clipped(title)!r}, which --column gives as {field}")


def _take_usual(found: Columns, field: str, names: list[str], taken: set[int]) -> None:
    cells = found.header.cells
    keys = [layouts.split_unit(cell)[0] if field in _TIMED else key(cell) for cell in cells]
    # A chosen column may serve twice as a time, but a count or a label means one thing.
    free = [index for index in range(len(cells)) if field in _MOMENTS or index not in taken]
    matches = sorted((i for i in free if keys[i] in names), key=lambda i: names.index(keys[i]))
    if not matches:
        return
    best = keys[matches[0]]
    if found.layout is not SPREADSHEET or field in _LABELS or best == key(field):
        matches = [index for index in matches if keys[index] == best]
    if [keys[index][-4:] for index in matches] == ["time", "date"]:
        found.fields[field] = matches[::-1]
        return
    found.fields[field] = matches[:1]
    if len(matches) > 1:
        first, second = (clipped(cells[index]) for index in matches[:2])
        remedy = "remove or rename one" if first == second else f"choose with --column {field}=..."
        found.problems.append(f"has two columns for {field}, {first!r} and {second!r}; {remedy}")


def _missing(found: Columns) -> list[str]:
    fields = found.fields.keys()
    lacks = {
        "gpus": not fields & {"gpus", "gpus_per_node"},
        "submit": not fields & {"submit", "eligible", "start"},
        "duration": "duration" not in fields and not fields >= {"start", "end"},
    }
    if found.layout is OPENB and not fields & set(_MOMENTS):
        return []
    words = {"submit": "submit (or start)", "duration": "duration (or start and end)"}
    missing = [field for field, lacking in lacks.items() if lacking]
    if missing:
        named = ", nor for ".join(words.get(field, field) for field in missing)
        return [f"has no column for {named}; name it with --column {missing[0]}=HEADER"]
    if found.layout is SACCT and "job" not in fields:
        return ["has no column JobID, which tells jobs from their steps"]
    return []
