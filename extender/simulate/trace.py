"""A workload to replay, whichever file or generator it came from."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from math import ceil, isfinite
from typing import NamedTuple

from extender.core.pod import Workload
from extender.core.words import counted
from extender.runtime.errors import UserError, suggestion

HOUR = 3600


class Task(NamedTuple):
    """One job of a trace. A policy is shown only its `workload`, never its `runtime`."""

    number: int  # The row's position in the trace, from 0.
    submit: float
    runtime: float  # Infinite in a list with no times.
    workload: Workload
    priority: int = 0
    movable: bool = False
    pods: int = 1  # Several are a gang: each takes `workload.size` GPUs, and they start together.

    @property
    def gpus(self) -> int:
        return self.pods * self.workload.size

    @property
    def gpu_hours(self) -> float:
        return self.gpus and self.gpus * self.runtime / HOUR

    def resized(self, size: int, pods: int) -> "Task":
        return self._replace(workload=self.workload._replace(size=size), pods=pods)


class Amount(NamedTuple):
    jobs: int = 0
    gpu_hours: float = 0.0  # Infinite in a list with no times.

    def __str__(self) -> str:
        jobs, hours = counted(self.jobs, "job"), self.gpu_hours
        if not isfinite(hours):
            return jobs
        return f"{jobs}, {hours:,.{1 if 0 < hours < 10 else 0}f} GPU-hours"


class Amounts(dict[str, Amount]):
    """Jobs and their GPU-hours, under a heading such as the reason for leaving them out."""

    def add(self, heading: str, gpu_hours: float = 0.0) -> None:
        jobs, so_far = self.get(heading, (0, 0.0))
        self[heading] = Amount(jobs + 1, so_far + gpu_hours)

    def largest_first(self) -> list[tuple[str, Amount]]:
        return sorted(self.items(), key=lambda item: (-item[1].gpu_hours, -item[1].jobs))


@dataclass(frozen=True)
class Trace:
    name: str
    tasks: list[Task]
    left_out: Amounts = field(default_factory=Amounts)  # Jobs that are not replayed, by reason.
    adjusted: Amounts = field(default_factory=Amounts)  # Jobs not replayed as they stand.
    notes: tuple[str, ...] = ()  # How the file was understood.

    def without(self, reason_for: Callable[[Task], str | None]) -> "Trace":
        """Leaves out, and counts, each job for which there is a reason."""
        tasks, left_out = [], Amounts(self.left_out)
        for task in self.tasks:
            if reason := reason_for(task):
                left_out.add(reason, task.gpu_hours)
            else:
                tasks.append(task)
        return replace(self, tasks=tasks, left_out=left_out)

    def fitting(self, sizes: Collection[int]) -> "Trace":
        """Without the jobs whose pods no node could ever take."""
        largest = max(sizes, default=0)

        def misfit(task: Task) -> str | None:
            size = task.workload.size
            if size > largest:
                return f"larger than a node's largest set of {largest}"
            return None if size in sizes else f"no node has a set of {size}"

        return self.without(misfit)

    def within(self, room: Mapping[int, int]) -> "Trace":
        """Without the gangs that could never start. `room` is how many pods of each size fit."""
        return self.without(
            lambda task: "larger than the fleet" if task.pods > room[task.workload.size] else None
        )

    def as_gangs(self, node: int) -> "Trace":
        """A job with a pod larger than a node of this many GPUs becomes a gang of whole nodes."""
        return self._resized(
            "rounded up to whole nodes",
            lambda task: (
                task.resized(node, ceil(task.gpus / node)) if task.workload.size > node else task
            ),
        )

    def rounded_up(self, sizes: Collection[int]) -> "Trace":
        """A pod of a size that no node offers takes the next larger one."""

        def rounded(task: Task) -> Task:
            size = task.workload.size
            offered = min((each for each in sizes if each >= size), default=size)
            return task if offered == size else task.resized(offered, task.pods)

        return self._resized("rounded up to the next size of set", rounded)

    def of_tenant(self, namespace: str) -> "Trace":
        trace = self.without(
            lambda task: None if task.workload.tenant == namespace else "in other namespaces"
        )
        if not trace.tasks:
            known = sorted({task.workload.tenant for task in self.tasks} - {""})
            remedy = suggestion(namespace, known) if known else "it names no namespaces"
            raise UserError(f"{self.name} has no job in namespace {namespace!r}; {remedy}")
        return trace

    def declared(self) -> "Trace":
        """As if every job had stated its true duration."""
        tasks = [
            task._replace(workload=task.workload._replace(duration=task.runtime))
            if isfinite(task.runtime)
            else task
            for task in self.tasks
        ]
        return replace(self, tasks=tasks)

    def all_movable(self) -> "Trace":
        return replace(self, tasks=[task._replace(movable=True) for task in self.tasks])

    def _resized(self, how: str, resize: Callable[[Task], Task]) -> "Trace":
        tasks, adjusted = list(map(resize, self.tasks)), Amounts(self.adjusted)
        for before, after in zip(self.tasks, tasks, strict=True):
            if after.gpus > before.gpus:
                adjusted.add(how, after.gpu_hours)
        return replace(self, tasks=tasks, adjusted=adjusted)
