"""What the ways of making room share in a replay: its nodes as sites, holds and the tally."""

from collections import Counter
from typing import Annotated

from pydantic import BeforeValidator, Field

from extender.core.board import union
from extender.core.placement.placer import HostSet
from extender.core.room import defrag
from extender.core.room.candidates import Candidate
from extender.core.room.node_view import NodeView, RunningPod
from extender.core.units import parse_duration
from extender.runtime.settings import Seconds, Section
from extender.scheduler.room.settings import RoomSettings
from extender.simulate.replay import Replay, Run
from extender.simulate.score import HOUR
from extender.simulate.trace import Task, Trace

_SERVE = RoomSettings()
_Span = Annotated[float, BeforeValidator(parse_duration)]


class Terms(Section):
    """What is under trial: serve's `room` section, defrag's flags and the cost of a restart."""

    patience: Seconds = _SERVE.patience
    starvation_after: Seconds = _SERVE.starvation_after
    starvation_hold: Seconds = _SERVE.starvation_hold
    starvation_share: float = Field(default=_SERVE.starvation_share, ge=0, le=1)
    max_moves: int = Field(default=defrag.MOVES_PER_HOUR, ge=0)
    cooldown: _Span = defrag.COOLDOWN
    defrag_every: Seconds = 1800.0
    redo: _Span = 600.0
    """The most work that a pod loses when it is evicted or moved."""


class Maker:
    def __init__(self, trace: Trace, terms: Terms, tally: Counter[str]) -> None:
        self.terms, self.tally = terms, tally
        self.lowest = min(task.priority for task in trace.tasks)
        self.has_priorities = any(task.priority > self.lowest for task in trace.tasks)
        self._held: dict[int, tuple[Task, HostSet, float]] = {}  # With the deadline.
        self._redone = 0.0

    def view(
        self, replay: Replay, node: str, task: Task | None = None, notice: float = 0
    ) -> NodeView:
        """Sets kept for others are barred, unless they give way to this task."""
        machine, soon = replay.machines[node], replay.now + notice
        kept = union(
            spot.mask
            for number, spot in replay.kept.items()
            if spot.host.name == node
            and not (task and replay.kept_for[number].priority < task.priority)
            and not (task and number == task.number)
        )
        residents = (self.running(run, soon) for run in replay.running_on[node].values())
        return NodeView(node, machine.board, machine.withheld | kept, tuple(residents))

    def running(self, run: Run, soon: float) -> RunningPod:
        task = run.task
        facts = task.workload, run.start, task.priority, run.end <= soon, False, task.movable
        return RunningPod(str(task.number), run.mask, *facts)

    def hold(self, replay: Replay, task: Task, candidate: Candidate, deadline: float) -> None:
        spot = spot_at(replay, candidate.node, candidate.mask)
        replay.keep(task, spot)
        replay.wake_at(deadline)
        self._held[task.number] = task, spot, deadline
        self.tally["holds"] += 1

    def held_gpus(self) -> int:
        return sum(task.workload.size for task, _, _ in self._held.values())

    def tend_holds(self, replay: Replay) -> list[Task]:
        """Let higher priorities through, and end holds. Returns the tasks whose time ran out."""
        lapsed = []
        for number, (task, spot, deadline) in list(self._held.items()):
            if replay.kept.get(number) is spot and deadline > replay.now:
                self._let_through(replay, task, spot.host.name)
                continue
            if replay.kept.get(number) is spot:
                replay.release(task)
                lapsed.append(task)
            del self._held[number]
        return lapsed

    def count_loss(self, replay: Replay, task: Task, what: str) -> float:
        """The seconds of work that the task must do again."""
        lost = min(self.terms.redo, replay.now - replay.running[task.number].start)
        self._redone += lost * task.workload.size / HOUR
        whole, self._redone = divmod(self._redone, 1)
        self.tally.update({what: 1, "redone_gpu_hours": int(whole)})
        return lost

    def _let_through(self, replay: Replay, holder: Task, node: str) -> None:
        waiters = replay.waiters() if self.has_priorities else ()
        for task in [each.task for each in waiters if each.task.priority > holder.priority]:
            view = self.view(replay, node, task)
            if (mask := view.board.best(view.busy, task.workload.size)) is not None:
                replay.start(task, spot_at(replay, node, mask))


def spot_at(replay: Replay, node: str, mask: int) -> HostSet:
    return HostSet(replay.fleet.hosts[node], mask)
