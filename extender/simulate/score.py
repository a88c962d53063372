"""What a replay cost: stranded GPUs, waiting, and sets that would not have worked.

A GPU is stranded while it is free and a waiting pod could use it if the fleet were one pool.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from statistics import fmean

from extender.simulate.replay import Outcome
from extender.simulate.shape import Machine

HOUR = 3600
_CURVE_POINTS = 240


@dataclass(frozen=True)
class Score:
    pods: int
    never_started: int
    invalid_sets: int
    peak_share: float  # The most of the fleet that was in use at once.
    mean_wait: dict[int, float]  # Seconds, by pod size, over the pods that started.
    curve: list[tuple[float, float]]  # Seconds since the first arrival, GPU-hours stranded so far.

    @property
    def stranded_gpu_hours(self) -> float:
        return self.curve[-1][1]

    @property
    def largest_wait(self) -> float:
        return self.mean_wait[max(self.mean_wait)]


def score(outcome: Outcome, machines: Sequence[Machine]) -> Score:
    boards = {machine.name: machine.board for machine in machines}
    gpus = sum(machine.gpus for machine in machines)
    waited: defaultdict[int, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    for run in outcome.runs:
        waited[run.task.workload.size][run.task.number] += run.start - run.submit
    first = min(run.submit for run in outcome.runs)
    step = (outcome.ended - first) / _CURVE_POINTS
    curve, total, least_free = [(0.0, 0.0)], 0.0, gpus
    for begin, end, free, stranded in _spans(outcome, gpus):
        total += (end - begin) * stranded / HOUR
        least_free = min(least_free, free)
        if end - first >= curve[-1][0] + step:
            curve.append((end - first, total))
    return Score(
        pods=sum(map(len, waited.values())),
        never_started=len(outcome.never_started),
        invalid_sets=sum(not boards[run.node].is_valid(run.mask) for run in outcome.runs),
        peak_share=1 - least_free / gpus,
        mean_wait={size: fmean(waited[size].values()) for size in sorted(waited)},
        curve=[*curve, (outcome.ended - first, total)],
    )


def _spans(outcome: Outcome, free: int) -> Iterator[tuple[float, float, int, int]]:
    """Each stretch of time between events, with the GPUs free and stranded during it."""
    # (moment, pod size, change in waiting pods, change in free GPUs)
    changes = [(each.since, each.task.workload.size, 1, 0) for each in outcome.never_started]
    for run in outcome.runs:
        size = run.task.workload.size
        changes += [
            (run.submit, size, 1, 0),
            (run.start, size, -1, -size),
            (run.end, size, 0, size),
        ]
    changes.sort(key=itemgetter(0))
    waiting: Counter[int] = Counter()
    wanted, previous = 0, changes[0][0]
    for moment, size, more_waiting, more_free in changes:
        if moment > previous:
            usable = wanted and any(pods and each <= free for each, pods in waiting.items())
            yield previous, moment, free, min(free, wanted) if usable else 0
            previous = moment
        waiting[size] += more_waiting
        wanted += size * more_waiting
        free += more_free
