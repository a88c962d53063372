"""Plays a trace on a fleet. At every event, each waiting job that fits starts, oldest first.

This file has the parts of kube-scheduler and the kubelets: the queue, and the passing of time.
"""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from math import inf
from typing import NamedTuple

from extender.core.holds import Owner, Purpose
from extender.core.placement.placer import Placer
from extender.core.policies.actions import Evict, Requeue
from extender.simulate.cluster import Cluster, Job
from extender.simulate.room import Controller, Room
from extender.simulate.shape import Machine
from extender.simulate.trace import HOUR, Task

_ARRIVALS_PER_REPORT = 500

_Likeness = tuple[int, int, int]  # Urgency, lowest first; the size of a pod; how many pods.


class Run(NamedTuple):
    """A pod's stay on one set. A gang has one for each pod, and so has each restart."""

    task: Task
    submit: float
    start: float
    end: float
    node: str
    mask: int


class Waiter(NamedTuple):
    task: Task
    since: float


class Outcome(NamedTuple):
    runs: list[Run]
    never_started: list[Waiter]
    ended: float


class Replay:
    def __init__(
        self, machines: Sequence[Machine], policy: Placer, room: Room | None = None
    ) -> None:
        self._room = room = room or Room()
        self._options = room.options()
        self._cluster = Cluster(machines, policy, self._options)
        self._controller = Controller(self._cluster, room.tally) if room.ways else None
        self._now = 0.0
        self._tickets = count()
        self._queues: dict[_Likeness, OrderedDict[int, Job]] = {}  # By ticket.
        self._untried: list[Job] = []
        self._started_at: dict[Job, float] = {}  # The jobs that run.
        self._ends: list[tuple[float, int, Job]] = []
        self._notices: list[tuple[float, int, Job]] = []  # When each begins to terminate.
        self._runs: list[Run] = []
        self._redone: list[float] = []  # GPU-hours.

    def play(self, tasks: Iterable[Task], progress: Callable[[int], None] | None = None) -> Outcome:
        """Run to the last event. `progress` hears how many jobs have arrived."""
        arrivals = sorted(tasks, key=lambda task: (task.submit, task.number), reverse=True)
        total = len(arrivals)
        while (now := self._next_event(arrivals[-1].submit if arrivals else inf)) < inf:
            self._now = now
            while job := self._pop_due(self._ends):
                self._stop(job)
            while arrivals and arrivals[-1].submit <= now:
                task = arrivals.pop()
                self._submit(task, task.runtime)
                if progress and len(arrivals) % _ARRIVALS_PER_REPORT == 0:
                    progress(total - len(arrivals))
            if self._controller:
                self._schedule_and_make_room(self._controller)
            else:
                self._schedule()
                self._cluster.ledger.take_changed_groups()
        # Runs that never end are cut off a second later, so that the last of them counts too.
        self._now += bool(self._started_at)
        for job in list(self._started_at):
            self._stop(job)
        if self._redone:
            self._room.tally["redone_gpu_hours"] += round(sum(self._redone))
        left = [Waiter(it.task, it.since) for jobs in self._queues.values() for it in jobs.values()]
        return Outcome(self._runs, left, self._now)

    # Time.

    def _next_event(self, arrival: float) -> float:
        moment = min(arrival, self._first(self._ends))
        # Alarms do not prolong a replay of pods that never end, or it would not end either.
        is_stalled = moment == inf and (self._started_at or not self._cluster.ledger.idle_holds)
        if self._controller and self._queues and not is_stalled:
            alarm = min(self._controller.next_alarm(), self._first(self._notices))
            return min(moment, max(alarm, self._now))
        return moment

    def _first(self, heap: list[tuple[float, int, Job]]) -> float:
        while heap and heap[0][2] not in self._started_at:
            heapq.heappop(heap)
        return heap[0][0] if heap else inf

    def _pop_due(self, heap: list[tuple[float, int, Job]]) -> Job | None:
        return heapq.heappop(heap)[2] if self._first(heap) <= self._now else None

    # The queue.

    def _submit(self, task: Task, remaining: float) -> None:
        job = Job(next(self._tickets), task, self._now, remaining)
        self._cluster.create(job)
        self._queues.setdefault(self._likeness(task), OrderedDict())[job.ticket] = job
        if self._controller:
            self._untried.append(job)

    def _likeness(self, task: Task) -> _Likeness:
        """With preemption the urgent go first, or a job would start only to be evicted at once."""
        return -task.priority if self._options.preemption else 0, task.workload.size, task.pods

    def _schedule(self) -> None:
        """What fails for the oldest of jobs that are alike is not tried for the others.

        A job that needs a held set is woken for it in its turn.
        """
        cluster, heads = self._cluster, self._heads()
        while heads and (free := cluster.free_gpus):
            urgency, ticket, kind = heapq.heappop(heads)
            job = self._queues[kind][ticket]
            if not (cluster.may_have_room(job) and self._try(job)):
                continue
            if cluster.free_gpus > free - job.task.gpus:  # It may have given up held sets.
                heads = self._heads()
            elif kind in self._queues:
                heapq.heappush(heads, (urgency, next(iter(self._queues[kind])), kind))

    def _heads(self) -> list[tuple[int, int, _Likeness]]:
        free, queues = self._cluster.free_gpus, self._queues.items()
        return sorted([(it[0], next(iter(jobs)), it) for it, jobs in queues if it[1] <= free])

    def _try(self, job: Job) -> bool:
        while placements := self._cluster.place(job, self._now):
            is_lone = len(placements) == 1
            if (
                self._controller
                and is_lone
                and self._controller.protect(job, placements[0], self._now)
            ):
                continue
            self._cluster.bind(job, placements, self._now)
            self._start(job)
            return True
        return False

    def _start(self, job: Job) -> None:
        kind, end = self._likeness(job.task), self._now + job.remaining
        del self._queues[kind][job.ticket]
        if not self._queues[kind]:
            del self._queues[kind]
        self._started_at[job] = self._now
        heapq.heappush(self._ends, (end, next(self._tickets), job))
        if self._options.look_ahead and (grace := self._room.terms.grace):
            heapq.heappush(self._notices, (end - grace, job.ticket, job))
        if self._controller:
            self._controller.hear_of_start(job, self._now)

    def _stop(self, job: Job) -> None:
        start = self._started_at.pop(job)
        for pod in job.pods:
            info = self._cluster.ledger.node_infos[pod.node or ""]
            where = info.node.name, info.owners[pod.uid]
            self._runs.append(Run(job.task, job.since, start, self._now, *where))
        self._cluster.delete(job, self._now)

    # Making room.

    def _schedule_and_make_room(self, controller: Controller) -> None:
        now, ledger = self._now, self._cluster.ledger
        controller.expire(now)
        while job := self._pop_due(self._notices):
            self._cluster.terminate(job, now)
        revision = None
        while True:
            if revision != ledger.revision or self._untried:
                self._schedule()
                revision = ledger.revision
            for job in self._untried:
                if job not in self._started_at:
                    controller.hear_of_refusal(job, now)
            self._untried.clear()
            if not (keys := controller.due(now)):
                return
            for key in sorted(keys, key=self._order):
                for action in controller.turn(key, now):
                    if isinstance(action, Evict):
                        self._evict(action)
                    elif isinstance(action, Requeue):
                        self._wake(controller, self._cluster.jobs[action.pods[0].uid])

    def _order(self, key: Owner) -> tuple[int, float, str]:
        group = self._cluster.ledger.groups.get(key)
        return next(iter(group.waiting.values())).queue_order if group else (-(2**63), 0, key.name)

    def _wake(self, controller: Controller, job: Job) -> None:
        if job not in self._started_at and not self._try(job):
            controller.hear_of_refusal(job, self._now)

    def _evict(self, eviction: Evict) -> None:
        """Each victim goes to the back of the queue, to redo its latest work."""
        for job in dict.fromkeys([self._cluster.jobs[pod.uid] for pod in eviction.victims]):
            done = self._now - self._started_at[job]
            lost = min(self._room.terms.redo, done)
            self._room.tally["moves" if eviction.why == Purpose.DEFRAG else "evictions"] += 1
            self._redone.append(lost * job.task.gpus / HOUR)
            self._stop(job)
            self._submit(job.task, job.remaining - done + lost)
