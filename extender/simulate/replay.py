"""Plays a trace on a fleet. At every event, each waiting pod that fits starts, oldest first."""

import heapq
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count
from math import inf
from typing import NamedTuple, Protocol

from extender.core.board import union
from extender.core.fleet import Fleet, Host, Occupant
from extender.core.placement.placer import HostSet
from extender.core.pod import Workload
from extender.simulate.shape import Machine
from extender.simulate.trace import Task

_STARTS_PER_REPORT = 500


class Policy(Protocol):
    def place(self, fleet: Fleet, workload: Workload, now: float) -> HostSet | None:
        """A free set, or None only if the job fits nowhere."""

    def learn(self, workload: Workload, lifetime: float) -> None:
        """Hear of a pod that has ended."""


class Intervention(Protocol):
    """Something that makes room, through the public methods of `Replay`."""

    def act(self, replay: "Replay") -> None:
        """Called at every event, once all that fit have started. Any that then fit start too."""


class Waiter(NamedTuple):
    ticket: int  # Lower is older.
    task: Task
    since: float
    remaining: float


class Run(NamedTuple):
    """A task's stay on one set. A task that is evicted or moved has several."""

    task: Task
    submit: float
    start: float
    end: float  # For a running task this is the future, which no decision may depend on.
    node: str
    mask: int


class Outcome(NamedTuple):
    runs: list[Run]
    never_started: list[Waiter]
    ended: float


class Replay:
    """Read the attributes freely; change them only through the methods."""

    def __init__(
        self,
        machines: Sequence[Machine],
        policy: Policy,
        interventions: Sequence[Intervention] = (),
    ) -> None:
        self.now = 0.0
        self.policy = policy
        self.machines = {machine.name: machine for machine in machines}
        self.fleet = Fleet()
        self.queues: dict[int, OrderedDict[int, Waiter]] = {}  # By size, then by task number.
        self.running: dict[int, Run] = {}  # By task number.
        self.running_on: dict[str, dict[int, Run]] = {name: {} for name in self.machines}
        self.kept: dict[int, HostSet] = {}  # The sets kept for waiting tasks, by task number.
        self.kept_for: dict[int, Task] = {}
        self.lookout: Callable[[Replay, Waiter, HostSet], bool] | None = None
        """An intervention may set this, to see each seat first. True if it has just kept a set."""
        self.express: Callable[[Replay], None] | None = None
        """An intervention may set this, to act at each event before the oldest pods start."""
        self._interventions = interventions
        self._finished: list[Run] = []
        self._ends: list[tuple[float, int, Run]] = []
        self._alarms: list[float] = []
        self._tickets = count()
        for machine in machines:
            self.fleet.put(Host(machine.name, machine.board, machine.withheld, (), machine.domain))

    def play(self, tasks: Iterable[Task], progress: Callable[[int], None] | None = None) -> Outcome:
        """Run to the last event. `progress` hears how many runs have begun."""
        arrivals = sorted(tasks, key=lambda task: (task.submit, task.number), reverse=True)
        reported = 0
        while (moment := self._next_event(arrivals)) < inf:
            self.now = moment
            self._end_due()
            while arrivals and arrivals[-1].submit <= moment:
                task = arrivals.pop()
                self._enqueue(task, task.runtime)
            if self.express:
                self.express(self)
            self._start_all_that_fit()
            for intervention in self._interventions:
                intervention.act(self)
                self._start_all_that_fit()
            begun = len(self._finished) + len(self.running)
            if progress and begun >= reported + _STARTS_PER_REPORT:
                progress(reported := begun)
        # Runs that never end are cut off a second later, so that the last of them counts too.
        ended = self.now + 1 if self.running else self.now
        endless = [run._replace(end=ended) for run in self.running.values()]
        return Outcome(self._finished + endless, list(self.waiters()), ended)

    # What an intervention may do.

    def waiters(self) -> Iterator[Waiter]:
        """The waiting tasks, oldest first. Use them before changing anything."""
        return heapq.merge(*(queue.values() for queue in self.queues.values()))

    def keep(self, task: Task, spot: HostSet) -> None:
        """Let nobody else onto this set. The task starts once it is clear, or sooner elsewhere."""
        self.release(task)
        self.kept[task.number] = spot
        self.kept_for[task.number] = task
        self._refresh(spot.host.name)

    def release(self, task: Task) -> None:
        """Stop keeping a set for this task."""
        if spot := self.kept.pop(task.number, None):
            del self.kept_for[task.number]
            self._refresh(spot.host.name)

    def start(self, task: Task, spot: HostSet) -> None:
        """Start a waiting task on a set that nobody is using, even if it is kept for another."""
        size = task.workload.size
        waiter = self.queues[size].pop(task.number)
        self.fleet.waiting[size] -= 1
        if not self.queues[size]:
            del self.queues[size], self.fleet.waiting[size]
        self.release(task)
        self._seat(task, waiter.since, waiter.remaining, spot)

    def evict(self, task: Task, lost: float = inf) -> None:
        """Send a running task to the back of the queue, to redo up to `lost` seconds of work."""
        self._enqueue(task, self._interrupt(task, lost))

    def move(self, task: Task, spot: HostSet, lost: float = 0.0) -> None:
        """Carry a running task straight to another set, to redo up to `lost` seconds of work."""
        self._seat(task, self.now, self._interrupt(task, lost), spot)

    def wake_at(self, moment: float) -> None:
        """Have an event at this later moment, even if no pod arrives or ends then."""
        if moment > self.now:
            heapq.heappush(self._alarms, moment)

    def used(self, node: str) -> int:
        return union(run.mask for run in self.running_on[node].values())

    # The course of events.

    def _next_event(self, arrivals: list[Task]) -> float:
        while self._ends and not self._is_running(self._ends[0][2]):
            heapq.heappop(self._ends)
        while self._alarms and self._alarms[0] <= self.now:
            heapq.heappop(self._alarms)
        moment = min(
            arrivals[-1].submit if arrivals else inf, self._ends[0][0] if self._ends else inf
        )
        # An alarm alone does not prolong the replay, or a periodic one would never let it end.
        return min(moment, self._alarms[0]) if self._alarms and moment < inf else moment

    def _is_running(self, run: Run) -> bool:
        return self.running.get(run.task.number) is run

    def _end_due(self) -> None:
        while self._ends and self._ends[0][0] <= self.now:
            run = heapq.heappop(self._ends)[2]
            if self._is_running(run):
                self._unseat(run)
                self.policy.learn(run.task.workload, run.end - run.start)

    def _enqueue(self, task: Task, remaining: float) -> None:
        size = task.workload.size
        if size not in self.queues:
            self.queues[size] = OrderedDict()
        self.queues[size][task.number] = Waiter(next(self._tickets), task, self.now, remaining)
        self.fleet.waiting[size] += 1

    def _start_all_that_fit(self) -> None:
        self._start_on_kept_sets()
        full: set[int] = set()
        while heads := [
            next(iter(queue.values())) for size, queue in self.queues.items() if size not in full
        ]:
            waiter = min(heads)
            task = waiter.task
            if not (found := self.policy.place(self.fleet, task.workload, self.now)):
                full.add(task.workload.size)
            elif self.lookout and self.lookout(self, waiter, found):
                self._start_on_kept_sets()
            else:
                if task.number in self.kept:
                    full.clear()  # The set that was kept for it comes free.
                self.start(task, found)

    def _start_on_kept_sets(self) -> None:
        for number, spot in list(self.kept.items()):
            if not spot.mask & self.used(spot.host.name):
                self.start(self.kept_for[number], spot)

    def _seat(self, task: Task, submit: float, remaining: float, spot: HostSet) -> None:
        node = spot.host.name
        if spot.mask & (self.used(node) | self.machines[node].withheld):
            raise ValueError(f"job {task.number} was given devices of {node} that are not free")
        run = Run(task, submit, self.now, self.now + remaining, node, spot.mask)
        self.running[task.number] = self.running_on[node][task.number] = run
        heapq.heappush(self._ends, (run.end, next(self._tickets), run))
        self._refresh(node)

    def _unseat(self, run: Run) -> None:
        del self.running[run.task.number], self.running_on[run.node][run.task.number]
        self._finished.append(run)
        self._refresh(run.node)

    def _interrupt(self, task: Task, lost: float) -> float:
        """End the task's run now, and say how much work it has left."""
        run = self.running[task.number]
        self._unseat(run._replace(end=self.now))
        return min(task.runtime, run.end - self.now + lost)

    def _refresh(self, node: str) -> None:
        host = self.fleet.hosts[node]
        runs = self.running_on[node].values()
        host.occupants = [Occupant(run.mask, run.task.workload, run.start) for run in runs]
        host.busy = self.machines[node].withheld | self.used(node)
        if self.kept:
            host.busy |= union(spot.mask for spot in self.kept.values() if spot.host.name == node)
        self.fleet.put(host)
