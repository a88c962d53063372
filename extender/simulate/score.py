"""What a replay cost: stranded GPUs, waiting, and sets that would not have worked.

A GPU is stranded while it is free and a waiting job could use it if the fleet were one pool. A
gang could use none until there are enough for all its pods.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from heapq import merge
from operator import attrgetter, itemgetter
from statistics import fmean

from extender.simulate.replay import Outcome, Run
from extender.simulate.shape import Machine
from extender.simulate.trace import HOUR

__all__ = ["HOUR", "Score", "score"]

_CURVE_POINTS = 240


@dataclass(frozen=True)
class Score:
    """A job's size is the GPUs of all its pods."""

    started: dict[int, int]  # Jobs, by size.
    mean_wait: dict[int, float]  # Seconds, by size, over the jobs that started.
    never_started: int
    invalid_sets: int
    gangs_across_racks: int
    peak_share: float  # The most of the fleet that was in use at once.
    curve: list[tuple[float, float]]  # Seconds since the first arrival, GPU-hours stranded so far.

    @property
    def pods(self) -> int:
        """How many jobs started."""
        return sum(self.started.values())

    @property
    def stranded_gpu_hours(self) -> float:
        return self.curve[-1][1]

    @property
    def largest_wait(self) -> float:
        return self.mean_wait[max(self.mean_wait)]

    @property
    def wait_per_job(self) -> float:
        return self.wait_of(list(self.started)) or 0.0

    @property
    def wait_per_gpu(self) -> float:
        """The mean wait, with each job counted once for each of its GPUs."""
        weights = [size * jobs for size, jobs in self.started.items()]
        return fmean(self.mean_wait.values(), weights) if weights else 0.0

    def wait_of(self, sizes: Sequence[int]) -> float | None:
        """The mean over the jobs of these sizes; None if none of them started."""
        jobs = {size: self.started[size] for size in sizes if size in self.started}
        return fmean([self.mean_wait[size] for size in jobs], jobs.values()) if jobs else None


def score(outcome: Outcome, machines: Sequence[Machine]) -> Score:
    boards = {machine.name: machine.board for machine in machines}
    gpus = sum(machine.gpus for machine in machines)
    waited: defaultdict[int, float] = defaultdict(float)
    jobs: defaultdict[int, set[int]] = defaultdict(set)
    for run in outcome.runs:
        size = run.task.gpus
        waited[size] += (run.start - run.submit) / run.task.pods
        jobs[size].add(run.task.number)
    first = min((run.submit for run in outcome.runs), default=outcome.ended)
    step = (outcome.ended - first) / _CURVE_POINTS
    curve, total, least_free = [(0.0, 0.0)], 0.0, gpus
    for begin, end, free, stranded in _spans(outcome, gpus):
        total += (end - begin) * stranded / HOUR
        least_free = min(least_free, free)
        if end - first >= curve[-1][0] + step:
            curve.append((end - first, total))
    return Score(
        started={size: len(jobs[size]) for size in sorted(jobs)},
        mean_wait={size: waited[size] / len(jobs[size]) for size in sorted(jobs)},
        never_started=len(outcome.never_started),
        invalid_sets=sum(not boards[run.node].is_valid(run.mask) for run in outcome.runs),
        gangs_across_racks=_gangs_across_racks(outcome.runs, machines),
        peak_share=1 - least_free / gpus,
        curve=[*curve, (outcome.ended - first, total)],
    )


def _gangs_across_racks(runs: Sequence[Run], machines: Sequence[Machine]) -> int:
    domains = {machine.name: machine.domain for machine in machines}
    racks = {(run.task.number, run.start, domains[run.node]) for run in runs if run.task.pods > 1}
    spread = Counter((number, start) for number, start, _ in racks)
    return len({number for (number, _), count in spread.items() if count > 1})


def _spans(outcome: Outcome, free: int) -> Iterator[tuple[float, float, int, int]]:
    """Each stretch of time between events, with the GPUs free and stranded during it."""

    def by(moment: str) -> list[Run]:
        return sorted(outcome.runs, key=attrgetter(moment))

    # (moment, the job's size, change in the GPUs waited for, change in free GPUs)
    changes = merge(
        sorted((each.since, each.task.gpus, each.task.gpus, 0) for each in outcome.never_started),
        ((run.submit, run.task.gpus, run.task.workload.size, 0) for run in by("submit")),
        ((r.start, r.task.gpus, -r.task.workload.size, -r.task.workload.size) for r in by("start")),
        ((run.end, run.task.gpus, 0, run.task.workload.size) for run in by("end")),
        key=itemgetter(0),
    )
    waiting: dict[int, int] = {}  # GPUs, by the size of job.
    wanted, previous = 0, None
    for moment, size, more_wanted, more_free in changes:
        if previous is not None and moment > previous:
            usable = wanted and min(waiting) <= free
            yield previous, moment, free, min(free, wanted) if usable else 0
        previous = moment
        if gpus := waiting.pop(size, 0) + more_wanted:
            waiting[size] = gpus
        wanted += more_wanted
        free += more_free
