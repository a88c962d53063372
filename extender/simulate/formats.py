"""Turns a trace file into tasks. The header says which format it is."""

from collections import Counter
from collections.abc import Callable
from math import inf
from pathlib import Path
from random import Random

from extender.core.pod import Workload
from extender.runtime.errors import UserError
from extender.simulate.cells import DateStyle, Moments, Numbers, truth
from extender.simulate.sheet import Sheet, read_sheet
from extender.simulate.trace import Task, Trace

Rows = list[Task | str]
"""Each row's task, or the reason why it is not replayed."""


def read_trace(path: Path, dates: DateStyle | None = None) -> Trace:
    """Times count from the first arrival."""
    sheet = read_sheet(path, _FORMATS)
    if sheet is None:
        raise UserError(
            f"{path} is not a trace: it needs a CSV header with the columns submit, duration "
            "and gpus, or those of a Philly or openb pod list"
        )
    read = next(read for columns, read in _FORMATS.items() if columns <= set(sheet.header))
    rows = [
        "asked for no GPU" if isinstance(row, Task) and not row.workload.size else row
        for row in read(sheet, dates)
    ]
    tasks = [row for row in rows if isinstance(row, Task)]
    first = min((task.submit for task in tasks), default=0.0)
    return Trace(
        path.name,
        [task._replace(submit=task.submit - first) for task in tasks],
        Counter(row for row in rows if isinstance(row, str)),
    )


def _numbers(sheet: Sheet, *columns: str) -> Numbers:
    return Numbers(text for column in columns for text in sheet.texts(column))


def _moments(sheet: Sheet, column: str, numbers: Numbers, dates: DateStyle | None) -> list[float]:
    return sheet.required(column, Moments(sheet.texts(column), numbers, dates).moment)


def _own(sheet: Sheet, dates: DateStyle | None) -> Rows:
    numbers = _numbers(sheet, "submit", "duration", "gpus", "expected_duration", "deadline")
    jobs = map(
        Workload,
        sheet.required("gpus", numbers.count),
        sheet.texts("namespace"),
        sheet.texts("kind"),
        sheet.optional("expected_duration", numbers.seconds),
        sheet.optional("deadline", numbers.seconds),
    )
    return list(
        map(
            Task,
            range(len(sheet.rows)),
            _moments(sheet, "submit", numbers, dates),
            sheet.required("duration", numbers.seconds),
            jobs,
            [priority or 0 for priority in sheet.optional("priority", numbers.whole)],
            map(bool, sheet.optional("movable", truth)),
        )
    )


def _philly(sheet: Sheet, dates: DateStyle | None) -> Rows:
    numbers = _numbers(sheet, "duration", "num_gpus")
    return list(
        map(
            Task,
            range(len(sheet.rows)),
            _moments(sheet, "timestamp", numbers, dates),
            sheet.required("duration", numbers.seconds),
            map(Workload, sheet.required("num_gpus", numbers.count), sheet.texts("cluster")),
        )
    )


def _openb(sheet: Sheet, _: DateStyle | None) -> Rows:
    """A pod that shares a GPU has a `num_gpu` of 1, and takes a whole one here."""
    times = ("creation_time", "scheduled_time", "deletion_time")
    numbers = _numbers(sheet, "num_gpu", *times)
    sizes = sheet.required("num_gpu", numbers.count)
    jobs = [Workload(size, kind=qos) for size, qos in zip(sizes, sheet.texts("qos"), strict=True)]
    if "creation_time" not in sheet.header:
        return _fill(jobs)
    spans = zip(*(sheet.optional(column, numbers.seconds) for column in times), strict=True)
    return [
        "never ran in the trace"
        if created is None or start is None or end is None or end < start
        else Task(number, created, end - start, jobs[number])
        for number, (created, start, end) in enumerate(spans)
    ]


def _fill(jobs: list[Workload]) -> Rows:
    """A list with no times fills the fleet: pods come one a second, shuffled, and never end."""
    turns = Random(0).sample(range(len(jobs)), len(jobs))
    return [Task(number, float(turns[number]), inf, job) for number, job in enumerate(jobs)]


_FORMATS: dict[frozenset[str], Callable[[Sheet, DateStyle | None], Rows]] = {
    frozenset(["submit", "duration", "gpus"]): _own,
    frozenset(["timestamp", "duration", "num_gpus"]): _philly,
    frozenset(["num_gpu", "gpu_milli"]): _openb,
}
