"""Reads the pod lists of Alibaba's openb trace."""

from math import inf
from random import Random

from extender.core.pod import Workload
from extender.simulate.formats.builder import SHARED, TraceBuilder
from extender.simulate.formats.cells import DateStyle, Numbers
from extender.simulate.formats.job_table import JobTable
from extender.simulate.formats.layouts import Layout
from extender.simulate.formats.sheet import Sheet
from extender.simulate.trace import Task

_WHOLE_GPU = 1000


def read_openb(
    sheet: Sheet, layout: Layout, dates: DateStyle | None, builder: TraceBuilder
) -> None:
    """A pod that shares a GPU has a `num_gpu` of 1, and takes a whole one here."""
    numbers = Numbers([*sheet.texts("gpus"), *sheet.texts("gpu_milli")])
    shared = [
        SHARED if milli and milli < _WHOLE_GPU else None
        for milli in sheet.optional("gpu_milli", numbers.amount)
    ]
    if "submit" in sheet:
        table = JobTable(sheet, layout, dates or DateStyle.SECONDS, builder)
        for task, model, *adjustments in table.tasks():
            builder.add(task, model, *adjustments, shared[task.number])
        return
    # A list with no times fills the fleet: pods come one a second, shuffled, and never end.
    sizes, kinds = sheet.required("gpus", numbers.count), sheet.texts("kind")
    for row, turn in enumerate(Random(0).sample(range(len(sizes)), len(sizes))):
        task = Task(row, float(turn), inf, Workload(sizes[row], kind=kinds[row]))
        builder.add(task, "", shared[row])
