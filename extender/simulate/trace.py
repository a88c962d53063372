"""A workload to replay, whichever file or generator it came from."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from extender.core.pod import Workload
from extender.runtime.errors import UserError, suggestion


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


@dataclass(frozen=True)
class Trace:
    name: str
    tasks: list[Task]
    left_out: Counter[str] = field(default_factory=Counter)  # Rows not replayed, by reason.

    def fitting(self, sizes: Collection[int]) -> "Trace":
        """Without the jobs that no node could ever take."""
        largest = max(sizes, default=0)
        misfits = Counter(
            f"larger than a node's largest set of {largest}"
            if task.workload.size > largest
            else f"no node has a set of {task.workload.size}"
            for task in self.tasks
            if task.workload.size not in sizes
        )
        tasks = [task for task in self.tasks if task.workload.size in sizes]
        return Trace(self.name, tasks, self.left_out + misfits)

    def of_tenant(self, tenant: str) -> "Trace":
        tasks = [task for task in self.tasks if task.workload.tenant == tenant]
        if not tasks:
            known = sorted({task.workload.tenant for task in self.tasks} - {""})
            remedy = suggestion(tenant, known) if known else "it names no namespaces"
            raise UserError(f"{self.name} has no job in namespace {tenant!r}; {remedy}")
        others = Counter({"in other namespaces": len(self.tasks) - len(tasks)})
        return Trace(self.name, tasks, self.left_out + others)

    def declared(self) -> "Trace":
        """As if every job had stated its true duration."""
        tasks = [
            task._replace(workload=task.workload._replace(duration=task.runtime))
            if task.runtime < float("inf")
            else task
            for task in self.tasks
        ]
        return replace(self, tasks=tasks)

    def all_movable(self) -> "Trace":
        return replace(self, tasks=[task._replace(movable=True) for task in self.tasks])
