"""Turns a table with a row for each job into tasks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from math import ceil
from typing import Any, NamedTuple, TypeVar

from extender.core.pod import Workload
from extender.core.units import MOST_COUNTED
from extender.core.words import counted
from extender.runtime.errors import UserError
from extender.simulate.formats.builder import NEVER_RAN, SHARED, STILL_RUNNING, UNEVEN, TraceBuilder
from extender.simulate.formats.cells import DateStyle, Moments, Numbers, has_value, truth
from extender.simulate.formats.layouts import SPREADSHEET, Layout, key, split_unit
from extender.simulate.formats.sheet import Sheet
from extender.simulate.trace import Task

T = TypeVar("T")

_MOMENTS = ("submit", "start", "end")
_NUMERIC = (*_MOMENTS, "duration", "gpus", "gpus_per_node", "expected_duration", "deadline")
_SLACK = 60  # Seconds by which a duration may differ from end less start, as times are rounded.


class Span(NamedTuple):
    submit: float
    runtime: float
    adjustment: str | None = None


class Shape(NamedTuple):
    size: int
    pods: int
    adjustment: str | None = None


def read_jobs(sheet: Sheet, layout: Layout, dates: DateStyle | None, builder: TraceBuilder) -> None:
    table = JobTable(sheet, layout, dates, builder)
    for each in table.tasks():
        builder.add(*each)


class JobTable:
    def __init__(
        self, sheet: Sheet, layout: Layout, dates: DateStyle | None, builder: TraceBuilder
    ) -> None:
        self._sheet, self._layout, self._dates, self._builder = sheet, layout, dates, builder
        self._numbers = Numbers(text for name in _NUMERIC for text in sheet.columns.get(name, ()))

    def tasks(self) -> Iterator[tuple[Task, str, str | None, str | None]]:
        """Each job that ran, with its GPU model and the ways in which it had to be adjusted."""
        sheet, workload = self._sheet, lru_cache(maxsize=10_000)(Workload)
        namespaces, kinds, models = map(sheet.texts, ("namespace", "kind", "gpu_model"))
        spans, shape_of = self._spans(), self._shapes()
        expected = self._extra("expected_duration", self._seconds("expected_duration"))
        deadlines = self._extra("deadline", self._seconds("deadline"))
        priorities, movable = self._extra("priority", self._priority), self._extra("movable", truth)
        for row, span in enumerate(spans):
            if isinstance(span, str):
                self._builder.left_out.add(span)
                continue
            size, pods, adjustment = shape_of(row)
            task = Task(
                sheet.numbers[row],
                span.submit,
                span.runtime,
                workload(size, namespaces[row], kinds[row], expected[row], deadlines[row]),
                priorities[row] or 0,
                bool(movable[row]),
                pods,
            )
            yield task, models[row], span.adjustment, adjustment

    # When each job ran.

    def _spans(self) -> Iterator[Span | str]:
        """Each row's span, or the reason why it has none."""
        submits, starts, ends = self._moments()
        sheet = self._sheet
        seconds, durations = self._seconds("duration"), list[float | None]()
        if "start" in sheet and "end" in sheet:
            durations += sheet.parsed("duration", _if_given(seconds))
        else:
            durations += sheet.required("duration", seconds)
        if "submit" not in sheet:
            self._builder.notes.append(
                "With no column for submit, each job arrives when it really started, so the "
                "replay shows less waiting than there was."
            )
        self._compare(starts, ends, durations)
        last = max(
            (each for column in (submits, starts, ends) for each in column if each), default=0
        )
        rows = zip(submits, starts, ends, durations, strict=True)
        for row, (submit, start, end, duration) in enumerate(rows):
            arrival = start if submit is None else submit
            if "start" in sheet and start is None and not duration:
                yield NEVER_RAN
            elif arrival is None:
                raise sheet.error(row, "start", "the job ran but has no time; fill it in")
            else:
                yield self._span(arrival, start, end, duration, last)

    def _span(
        self,
        arrival: float,
        start: float | None,
        end: float | None,
        duration: float | None,
        last: float,
    ) -> Span | str:
        running = (
            STILL_RUNNING if "end" in self._sheet and start is not None and end is None else None
        )
        if duration is None:
            duration = (last if end is None else end) - (start or 0)
        return Span(arrival, duration, running) if duration >= 0 else "ended before it started"

    def _moments(self) -> list[list[float | None]]:
        sheet = self._sheet
        texts = [
            text for name in _MOMENTS for text in sheet.columns.get(name, ()) if has_value(text)
        ]
        moments = Moments(texts, self._numbers, self._dates)

        def column(field: str) -> list[float | None]:
            parse = partial(moments.moment, unit=self._unit(field))
            if field == "submit" and field in sheet:
                return list(sheet.required(field, parse))
            try:
                return sheet.parsed(field, _if_given(parse))
            except UserError as error:
                if self._layout is not SPREADSHEET or not (
                    "submit" in sheet and "duration" in sheet
                ):
                    raise
                return self._do_without(field, str(error))

        return list(map(column, _MOMENTS))

    def _compare(self, *columns: list[float | None]) -> None:
        """A duration in another unit, or one that includes the wait, shows itself here."""
        differing = sum(
            abs(end - start - duration) > _SLACK
            for start, end, duration in zip(*columns, strict=True)
            if start is not None and end is not None and duration is not None
        )
        if differing:
            self._builder.notes.append(
                f"For {counted(differing, 'job')}, {self._sheet.titles['duration']} is not the "
                "time from start to end. It is used; --column duration= uses start and end instead."
            )

    # How many GPUs each job had, in how many pods.

    def _shapes(self) -> Callable[[int], Shape]:
        sheet, numbers = self._sheet, self._numbers
        count: Callable[[str], float] = numbers.amount if self._layout.shares else numbers.count
        totals, each = sheet.optional("gpus", count), sheet.optional("gpus_per_node", count)
        nodes = self._nodes()
        counts = "gpus" if "gpus" in sheet else "gpus_per_node"

        def shape(row: int) -> Shape:
            total, size, pods = totals[row], each[row], nodes[row]
            if size is not None:
                pods = pods or (ceil(total / size) if total and size else 1)
                if total is not None and total != size * pods:
                    problem = f"{total:g} is not {pods} times {size:g}; turn one column off"
                    raise sheet.error(row, "gpus", f"{problem}, as in --column gpus=")
                result = Shape(ceil(size), pods, SHARED if size % 1 else None)
            elif total is None:
                raise sheet.error(row, counts, "the cell is empty; fill it in or remove the row")
            else:
                result = self._divided(row, ceil(total), pods or 1)
            if result.size * result.pods > MOST_COUNTED:
                raise sheet.error(row, counts, f"that is over {MOST_COUNTED:,} GPUs; correct it")
            return result

        return shape

    def _divided(self, row: int, gpus: int, pods: int) -> Shape:
        if 0 < gpus < pods and self._layout is SPREADSHEET:
            raise self._sheet.error(
                row,
                "nodes",
                f"{pods} nodes cannot share {counted(gpus, 'GPU')}; if those are each node's, give "
                f"--column 'gpus_per_node={self._sheet.titles['gpus']}'",
            )
        pods = max(1, min(pods, gpus))
        return Shape(ceil(gpus / pods), pods, UNEVEN if gpus % pods else None)

    def _nodes(self) -> list[int | None]:
        sheet = self._sheet
        given = set(filter(has_value, sheet.texts("nodes")))
        if given and all(text[0].isalpha() for text in given):
            return self._do_without("nodes", "it holds names, and not counts")
        if self._layout is SPREADSHEET and given and "gpus_per_node" not in sheet:
            self._builder.notes.append(
                f"{sheet.titles['gpus']} is taken as the whole job's, divided among its "
                f"{sheet.titles['nodes']}. If it is each one's, give "
                f"--column 'gpus_per_node={sheet.titles['gpus']}'."
            )
        return self._extra("nodes", self._numbers.count)

    # Cells.

    def _do_without(self, field: str, why: str) -> list[Any]:
        sheet = self._sheet
        self._builder.notes.append(f"Column {sheet.titles[field]} is not used: {why}.")
        self._sheet = replace(sheet, columns={k: v for k, v in sheet.columns.items() if k != field})
        return [None] * len(sheet.lines)

    def _extra(self, field: str, parse: Callable[[str], T]) -> list[T | None]:
        """A column that a replay can do without."""
        try:
            return self._sheet.parsed(field, _if_given(parse))
        except UserError as error:
            raise UserError(f"{error}. To ignore the column, give --column {field}=") from error

    def _unit(self, field: str) -> float:
        return split_unit(self._sheet.titles.get(field, ""))[1]

    def _seconds(self, field: str) -> Callable[[str], float]:
        return partial(self._numbers.seconds, unit=self._unit(field))

    def _priority(self, text: str) -> int:
        named = self._layout.priorities
        return named[key(text)] if key(text) in named else self._numbers.whole(text)


def _if_given(parse: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda text: parse(text) if has_value(text) else None
