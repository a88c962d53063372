"""Collects the jobs that a reader finds, and counts those that cannot be replayed as they are."""

from extender.core.words import listed
from extender.runtime.errors import UserError, clipped, suggestion
from extender.simulate.trace import Amounts, Task, Trace

NO_GPU = "asked for no GPU"
NEVER_RAN = "never ran in the trace"
STILL_RUNNING = "still running, and taken to end where the trace does"
UNEVEN = "rounded up to pods of one size"
SHARED = "a share of a GPU, taken as a whole one"


class TraceBuilder:
    def __init__(self, name: str, gpu_model: str | None) -> None:
        self.notes: list[str] = []
        self.left_out = Amounts()
        self._name = name
        self._wanted = gpu_model and gpu_model.strip().lower()
        self._tasks: list[Task] = []
        self._adjusted = Amounts()
        self._models = Amounts()

    def add(self, task: Task, gpu_model: str = "", *adjustments: str | None) -> None:
        if not task.gpus:
            self.left_out.add(NO_GPU)
            return
        gpu_model = gpu_model.lower()
        if gpu_model:
            self._models.add(gpu_model, task.gpu_hours)
        if self._wanted and gpu_model != self._wanted:
            reason = "on other GPU models" if gpu_model else "on an unnamed GPU model"
            self.left_out.add(reason, task.gpu_hours)
            return
        self._tasks.append(task)
        for adjustment in filter(None, adjustments):
            self._adjusted.add(adjustment, task.gpu_hours)

    def trace(self) -> Trace:
        tasks, notes = self._tasks, (*self.notes, *self._notes_on_models())
        if first := min((task.submit for task in tasks), default=0.0):
            for index, task in enumerate(tasks):  # In place, since there may be a million.
                tasks[index] = task._replace(submit=task.submit - first)
        return Trace(self._name, tasks, self.left_out, self._adjusted, notes)

    def _notes_on_models(self) -> list[str]:
        if self._wanted and self._wanted not in self._models:
            known = sorted(self._models)
            remedy = suggestion(self._wanted, known) if known else "it names no GPU models"
            raise UserError(f"{self._name} has no job on {self._wanted!r}; {clipped(remedy, 300)}")
        if self._wanted or len(self._models) <= 1:
            return []
        models = [f"{clipped(name)} ({amount})" for name, amount in self._models.largest_first()]
        return [f"Jobs on {listed(models)} share one fleet here; --gpu-model picks one model."]
