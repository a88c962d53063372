"""The ways of making room, in a replay. They call the plans that serve and defrag call."""

from collections import Counter
from enum import StrEnum
from itertools import islice
from math import inf

from extender.core.placement.placer import HostSet
from extender.core.room import defrag
from extender.core.room.node_view import RunningPod
from extender.core.room.outlook import coming_set, first_to_drain, last_chance, may_hold
from extender.core.room.victims import choose_victims
from extender.simulate.replay import Intervention, Replay, Run, Waiter
from extender.simulate.room_makers import Maker, Terms, spot_at
from extender.simulate.score import HOUR
from extender.simulate.trace import Task, Trace

_GRACE = 30.0  # Kubernetes' default. A pod is taken to be Terminating for this long before it ends.


class Way(StrEnum):
    PREEMPTION = "preemption"
    LOOK_AHEAD = "look-ahead"
    STARVATION = "starvation"
    DEFRAG = "defrag"


class Preemption(Maker):
    def act(self, replay: Replay) -> None:
        # Higher priorities go first, or a pod would start only to be evicted in the same instant.
        replay.express = self._serve_by_priority
        self._serve_by_priority(replay)

    def _serve_by_priority(self, replay: Replay) -> None:
        waiters = replay.waiters() if self.has_priorities else ()
        urgent = [each.task for each in waiters if each.task.priority > self.lowest]
        hopeless = set()
        for task in sorted(urgent, key=lambda task: -task.priority):
            if (task.workload.size, task.priority) in hopeless:
                continue
            if spot := replay.policy.place(replay.fleet, task.workload, replay.now):
                replay.start(task, spot)
                continue
            views = (self.view(replay, node, task) for node in replay.machines)
            plans = (
                choose_victims(it, task.workload.size, task.priority, replay.now) for it in views
            )
            if (best := min(filter(None, plans), default=None)) is None:
                hopeless.add((task.workload.size, task.priority))
                continue
            for victim in (replay.running[int(each.key)].task for each in best.blockers):
                replay.evict(victim, self.count_loss(replay, victim, "evictions"))
            replay.start(task, spot_at(replay, best.node, best.mask))


class LookAhead(Maker):
    def __init__(self, trace: Trace, terms: Terms, tally: Counter[str]) -> None:
        super().__init__(trace, terms, tally)
        self._gambled: set[int] = set()  # Tasks for which a set was held on a guess.
        self._no_gamble_until: dict[str, float] = {}

    def act(self, replay: Replay) -> None:
        replay.lookout = self._protect
        self.tend_holds(replay)

    def _protect(self, replay: Replay, small: Waiter, seat: HostSet) -> bool:
        node, settings = seat.host.name, self.terms
        for size in sorted(
            (it for it in replay.queues if it > small.task.workload.size), reverse=True
        ):
            if (large := self._first(replay, size, small)) is None:
                continue
            view, deadline = self.view(replay, node, notice=_GRACE), replay.now + settings.patience
            if coming := coming_set(view, size):
                if coming.mask & seat.mask:
                    self.hold(replay, large.task, coming, deadline)
                    return True
            elif self._may_gamble(replay, small, large, node) and (
                prospect := last_chance(view, size, large.since, seat.mask)
            ):
                self._gambled.add(large.task.number)
                self._no_gamble_until[node] = deadline + settings.patience
                self.hold(replay, large.task, prospect, deadline)
                return True
        return False

    def _first(self, replay: Replay, size: int, small: Waiter) -> Waiter | None:
        starving = replay.now - small.since > self.terms.starvation_after
        for large in replay.queues[size].values():
            if starving and small.ticket < large.ticket:
                break
            if large.task.number not in replay.kept and large.task.priority >= small.task.priority:
                return large
        return None

    def _may_gamble(self, replay: Replay, small: Waiter, large: Waiter, node: str) -> bool:
        return (
            small.since < replay.now
            and large.task.number not in self._gambled
            and replay.now >= self._no_gamble_until.get(node, -inf)
        )


class StarvationGuard(Maker):
    def __init__(self, trace: Trace, terms: Terms, tally: Counter[str]) -> None:
        super().__init__(trace, terms, tally)
        self._rests_until: dict[int, float] = {}
        self._gpus = 0
        self._alarm = -inf

    def act(self, replay: Replay) -> None:
        settings, now = self.terms, replay.now
        self._gpus = self._gpus or sum(machine.gpus for machine in replay.machines.values())
        for task in self.tend_holds(replay):
            self._rests_until[task.number] = now + settings.starvation_after
        for task in self._starving(replay):
            if not self._may_hold(task.workload.size):
                continue
            views = (self.view(replay, node) for node in replay.machines)
            sets = (first_to_drain(view, task.workload.size, now) for view in views)
            if best := min(filter(None, sets), default=None):
                self.hold(replay, task, best, now + settings.starvation_hold)

    def _may_hold(self, size: int) -> bool:
        return may_hold(self.held_gpus(), size, self._gpus, self.terms.starvation_share)

    def _starving(self, replay: Replay) -> list[Task]:
        """Most urgent first. It also sets an alarm for the next pod that will be."""
        starving, soonest = [], inf
        for size, queue in replay.queues.items():
            for waiter in queue.values() if size > 1 and self._may_hold(size) else ():
                number, waited = waiter.task.number, waiter.since + self.terms.starvation_after
                due = max(waited, self._rests_until.get(number, waited))
                if due > replay.now:
                    soonest = min(soonest, due)
                elif number not in replay.kept:
                    starving.append(waiter)
        if soonest < inf and soonest != self._alarm:
            self._alarm = soonest
            replay.wake_at(soonest)
        return [each.task for each in sorted(starving, key=_urgency)]


class Defragmenter(Maker):
    """`fabricfit defrag --apply` on a schedule."""

    def __init__(self, trace: Trace, terms: Terms, tally: Counter[str]) -> None:
        super().__init__(trace, terms, tally)
        self._next_run = -inf
        self._moved_at: dict[int, float] = {}
        self._recent: list[float] = []  # When each move of the last hour was made.

    def running(self, run: Run, soon: float) -> RunningPod:
        settled = soon - self._moved_at.get(run.task.number, -inf) >= self.terms.cooldown
        return super().running(run, soon)._replace(movable=run.task.movable and settled)

    def act(self, replay: Replay) -> None:
        if not replay.queues:
            return
        every = self.terms.defrag_every
        if replay.now == self._next_run:
            self._run(replay)
        if replay.now >= self._next_run:
            self._next_run = (replay.now // every + 1) * every
            replay.wake_at(self._next_run)

    def _run(self, replay: Replay) -> None:
        free = sum(it.gpus - replay.used(it.name).bit_count() for it in replay.machines.values())
        waiters = [
            waiter
            for size, queue in replay.queues.items()
            for waiter in islice(queue.values(), free // size if size > 1 else 0)
        ]
        if not waiters:
            return
        tasks = {str(each.task.number): each.task for each in sorted(waiters, key=_urgency)}
        self._recent = [moment for moment in self._recent if moment > replay.now - HOUR]
        plan = defrag.plan_moves(
            [self.view(replay, node) for node in replay.machines],
            [defrag.Wish(key, task.workload.size) for key, task in tasks.items()],
            replay.now,
            self.terms.max_moves - len(self._recent),
        )
        for freed in plan.freed:
            for move in freed.moves:
                task = replay.running[int(move.running.key)].task
                lost = self.count_loss(replay, task, "moves")
                replay.move(task, spot_at(replay, move.node, move.mask), lost)
                self._moved_at[task.number] = replay.now
                self._recent.append(replay.now)
            replay.start(tasks[freed.wish.key], spot_at(replay, freed.node, freed.mask))


_MAKERS: dict[Way, type[Preemption | LookAhead | StarvationGuard | Defragmenter]] = {
    Way.PREEMPTION: Preemption,
    Way.LOOK_AHEAD: LookAhead,
    Way.DEFRAG: Defragmenter,
    Way.STARVATION: StarvationGuard,
}


def interventions(
    ways: list[Way], trace: Trace, terms: Terms, tally: Counter[str]
) -> list[Intervention]:
    """They count what they do in `tally`."""
    return [maker(trace, terms, tally) for way, maker in _MAKERS.items() if way in ways]


def _urgency(waiter: Waiter) -> tuple[int, int]:
    return -waiter.task.priority, waiter.ticket
