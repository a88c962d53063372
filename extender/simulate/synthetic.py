"""A made-up workload for trying the simulator with no trace at hand."""

from collections.abc import Collection, Iterator
from math import exp, log
from random import Random
from typing import NamedTuple

from extender.core.pod import Workload
from extender.simulate.trace import Task, Trace

NAME = "synthetic"

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_LOAD = 0.85  # The share of the fleet that is asked for, on average.
_SPAN = 28 * _DAY
_MOST_JOBS = 30_000  # A large fleet gets a shorter span instead of a longer replay.
_SPREAD_BETWEEN_BURSTS, _SPREAD_WITHIN_BURST = 0.9, 0.5  # Of the logarithm of a lifetime.


class Team(NamedTuple):
    name: str
    share: float  # Of the GPU time.
    board_parts: tuple[float, ...]  # Pod sizes, as parts of the largest set.
    median: float  # Lifetime.
    burst: int  # The most jobs submitted together.
    priority: int


_TEAMS = (
    Team("pretraining", 0.45, (1,), 8 * _HOUR, 2, 100),
    Team("finetuning", 0.25, (1 / 4, 1 / 2), 3 * _HOUR, 3, 50),
    Team("notebooks", 0.12, (1 / 8,), 12 * _HOUR, 1, 50),
    Team("sweeps", 0.15, (1 / 8, 1 / 8, 1 / 4), 40 * _MINUTE, 24, 0),
    Team("tests", 0.03, (1 / 8, 1 / 4, 1), 8 * _MINUTE, 3, 0),
)


def synthetic_trace(gpus: int, sizes: Collection[int], seed: int = 0) -> Trace:
    """Five teams with their own habits, scaled to a fleet with this many GPUs in these sizes."""
    random = Random(seed)
    span = min(_SPAN, _MOST_JOBS / sum(_job_rate(team, gpus, sizes) for team in _TEAMS))
    tasks = sorted(task for team in _TEAMS for task in _tasks(team, gpus, sizes, span, random))
    return Trace(NAME, [task._replace(number=number) for number, task in enumerate(tasks)])


def _pod_sizes(team: Team, sizes: Collection[int]) -> list[int]:
    wanted = [part * max(sizes) for part in team.board_parts]
    return [min(sorted(sizes), key=lambda size: abs(size - each)) for each in wanted]


def _job_rate(team: Team, gpus: int, sizes: Collection[int]) -> float:
    mean_size = sum(_pod_sizes(team, sizes)) / len(team.board_parts)
    mean_lifetime = team.median * exp((_SPREAD_BETWEEN_BURSTS**2 + _SPREAD_WITHIN_BURST**2) / 2)
    return _LOAD * gpus * team.share / (mean_size * mean_lifetime)


def _tasks(
    team: Team, gpus: int, sizes: Collection[int], span: float, random: Random
) -> Iterator[Task]:
    burst_rate = _job_rate(team, gpus, sizes) / ((1 + team.burst) / 2)
    moment = 0.0
    while (moment := moment + random.expovariate(burst_rate)) < span:
        job = Workload(random.choice(_pod_sizes(team, sizes)), team.name)
        typical = random.gauss(log(team.median), _SPREAD_BETWEEN_BURSTS)
        for position in range(random.randint(1, team.burst)):
            runtime = 1 + round(random.lognormvariate(typical, _SPREAD_WITHIN_BURST))
            movable = job.size < max(sizes)
            yield Task(0, round(moment) + position, runtime, job, team.priority, movable)
