"""Reads the output of Slurm's `sacct -P`, by rewriting it as a plain table of jobs."""

import re
from dataclasses import replace
from typing import NamedTuple

from extender.runtime.errors import clipped
from extender.simulate.formats.builder import NEVER_RAN, NO_GPU, TraceBuilder
from extender.simulate.formats.cells import DateStyle, has_value
from extender.simulate.formats.job_table import JobTable
from extender.simulate.formats.layouts import Layout, key
from extender.simulate.formats.sheet import Sheet

# gres/gpu=4 and gres/gpu:a100=4 in TRES, or gpu:4 and gpu:a100:4 in the GRES of old releases.
_GPUS = re.compile(r"(?:gres[/:])?gpu(?::([^=:]+))?[=:](\d+)")
_NODES = re.compile(r"node=(\d+)")
_ENTRY = re.compile(r"[^=]+=[^=]+|[\w/]+(:[^=:]+)+")
_MIG_PROFILE = re.compile(r"\dg\.\d+gb")
_MINUTES_AND_SECONDS = re.compile(r"\d\d:\d\d")


class Allocation(NamedTuple):
    gpus: str = "0"
    nodes: str = ""
    model: str = ""


def read_sacct(
    sheet: Sheet, layout: Layout, dates: DateStyle | None, builder: TraceBuilder
) -> None:
    sheet, surplus = _without_steps(sheet)
    if key(sheet.titles["gpus"]) == "alloctres":
        sheet = _without_unallocated(sheet, builder)
    for task, model, *adjustments in JobTable(_plain(sheet), layout, dates, builder).tasks():
        if reason := surplus.get(task.number):
            builder.left_out.add(reason, task.gpu_hours)
        elif _MIG_PROFILE.search(model):
            builder.left_out.add("on MIG slices, each counted as a GPU", task.gpu_hours)
        else:
            builder.add(task, model, *adjustments)
    if NO_GPU in builder.left_out and not any("gpu" in text for text in sheet.texts("gpus")):
        builder.notes.append("Slurm records GPUs only if AccountingStorageTRES has gres/gpu.")


def _without_steps(sheet: Sheet) -> tuple[Sheet, dict[int, str]]:
    """A step runs inside its job's allocation. Also gives the other rows that are not to count."""
    ids = sheet.required("job", _job_id)
    jobs = {each for each in ids if "." not in each}
    sheet = sheet.only(
        [row for row, each in enumerate(ids) if each in jobs or each.split(".")[0] not in jobs]
    )
    surplus, seen = {}, set()
    runs = list(zip(*map(sheet.texts, ("job", "cluster", "submit", "start")), strict=True))
    # Exports of adjoining periods both list a job that spans them, and the later knows its end.
    for number, run in zip(reversed(sheet.numbers), reversed(runs), strict=True):
        if run[0] not in jobs:
            surplus[number] = "steps of jobs that are not in the file"
        elif run in seen:
            surplus[number] = "listed again further down"
        seen.add(run)
    return sheet, surplus


def _job_id(text: str) -> str:
    if not text[0].isdecimal():
        raise ValueError(f"{clipped(text)!r} is not a job's number; remove the row")
    return text


def _without_unallocated(sheet: Sheet, builder: TraceBuilder) -> Sheet:
    """Older releases give a Start to a job that was cancelled while it waited."""
    allocated = [row for row, text in enumerate(sheet.texts("gpus")) if has_value(text)]
    for _ in range(len(sheet.lines) - len(allocated)):
        builder.left_out.add(NEVER_RAN)
    return sheet.only(allocated)


def _plain(sheet: Sheet) -> Sheet:
    allocations = sheet.parsed("gpus", _allocation)
    columns, titles = dict(sheet.columns), dict(sheet.titles)
    columns["gpus"] = [each.gpus for each in allocations]
    columns.setdefault("gpu_model", [each.model for each in allocations])
    # NNodes is abbreviated from 1K on, and the count in TRES is not.
    columns["nodes"] = [
        each.nodes or nodes for each, nodes in zip(allocations, sheet.texts("nodes"), strict=True)
    ]
    titles.setdefault("nodes", titles["gpus"])
    if "eligible" in sheet:  # A job that is held, or waits for another, is not yet in the queue.
        times = zip(*map(sheet.texts, ("eligible", "submit", "start")), strict=True)
        columns["submit"] = [next(filter(has_value, each), "") for each in times]
        titles["submit"] = titles["eligible"]
    for field in {"duration", "deadline"} & columns.keys():
        columns[field] = sheet.parsed(field, _clock)
    return replace(sheet, columns=columns, titles=titles)


def _allocation(text: str) -> Allocation:
    """Slurm lists a job's GPUs in all, by type, or both."""
    if text.isdecimal() or not has_value(text):
        return Allocation(text if text.isdecimal() else "0")
    counts, nodes = {}, ""
    for entry in map(str.strip, text.lower().split(",")):
        if not _ENTRY.fullmatch(entry) or entry.endswith("+"):
            raise ValueError(f"{clipped(text)!r} is not a list like cpu=8,gres/gpu=2; use sacct -P")
        if gpus := _GPUS.fullmatch(entry):
            counts[gpus[1]] = int(gpus[2])
        elif count := _NODES.fullmatch(entry):
            nodes = count[1]
    total = counts.pop(None, None) or sum(counts.values())
    return Allocation(str(total), nodes, "+".join(sorted(counts)))


def _clock(text: str) -> str:
    if text.lower() in ("partition_limit", "invalid"):
        return ""
    return f"0:{text}" if _MINUTES_AND_SECONDS.fullmatch(text) else text
