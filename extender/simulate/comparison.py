"""Several policies' scores on one trace and on one or more fleets, as tables and as JSON."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from math import isfinite
from statistics import fmean
from typing import Any, NamedTuple

from extender.core.units import format_duration
from extender.core.words import counted
from extender.simulate.score import Score
from extender.simulate.shape import Machine
from extender.simulate.trace import Amount, Amounts, Trace

BASELINE = "koordinator"

_HEADINGS = {"redone_gpu_hours": "GPU-hours redone"}
_LISTED_SINGLY = 8  # Larger sizes of job are grouped, up to each power of two.


class Setup(NamedTuple):
    """What it takes to get the same result again."""

    version: str
    board: str
    seed: int
    command: str


@dataclass(frozen=True)
class FleetResult:
    machines: list[Machine]
    scores: dict[str, Score] = field(default_factory=dict)
    tallies: dict[str, Counter[str]] = field(default_factory=dict)  # What making room took.

    @property
    def nodes(self) -> int:
        return len(self.machines)

    @property
    def gpus(self) -> int:
        return sum(machine.gpus for machine in self.machines)

    @property
    def racks(self) -> int:
        return len({machine.domain for machine in self.machines} - {None})


class Table(NamedTuple):
    title: str
    rows: list[list[str]]  # The first is the header.


class SizeClass(NamedTuple):
    sizes: list[int]
    jobs: int

    def __str__(self) -> str:
        least, most = self.sizes[0], self.sizes[-1]
        return counted(most, "GPU") if least == most else f"{least:,} to {most:,} GPUs"


@dataclass(frozen=True)
class Comparison:
    """Hours and counts are summed over the fleets, and waits are averaged."""

    trace: Trace
    fleets: list[FleetResult]  # From the smallest.
    setup: Setup

    def scores(self, policy: str) -> list[Score]:
        return [fleet.scores[policy] for fleet in self.fleets]

    def stranded(self, policy: str) -> float:
        return sum(score.stranded_gpu_hours for score in self.scores(policy))

    def invalid_sets(self, policy: str) -> int:
        return sum(score.invalid_sets for score in self.scores(policy))

    def wait(self, policy: str, jobs: SizeClass) -> float | None:
        waits = [score.wait_of(jobs.sizes) for score in self.scores(policy)]
        known = [wait for wait in waits if wait is not None]
        return fmean(known) if known else None

    @property
    def policies(self) -> list[str]:
        """In the order in which they were asked for."""
        return list(self.fleets[0].scores)

    @cached_property
    def ranking(self) -> list[str]:
        """From the least stranded. A policy that gives invalid sets comes after all the others."""
        return sorted(
            self.policies, key=lambda it: (bool(self.invalid_sets(it)), self.stranded(it))
        )

    @cached_property
    def size_classes(self) -> list[SizeClass]:
        jobs = Counter(task.gpus for task in self.trace.tasks)
        groups = groupby(
            sorted(jobs), lambda size: -size if size <= _LISTED_SINGLY else (size - 1).bit_length()
        )
        classes = (list(sizes) for _, sizes in groups)
        return [SizeClass(sizes, sum(jobs[size] for size in sizes)) for sizes in classes]

    @cached_property
    def replayed(self) -> Amount:
        return Amount(len(self.trace.tasks), sum(task.gpu_hours for task in self.trace.tasks))

    def headline(self) -> str:
        least, most = self.fleets[0], self.fleets[-1]
        fleets = f"{counted(most.nodes, 'node')} with {counted(most.gpus, 'GPU')}"
        if least is not most:
            fleets = f"{len(self.fleets)} fleets of {least.nodes:,} to {most.nodes:,} nodes"
        return f"{self.trace.name}: {counted(len(self.trace.tasks), 'job')} on {fleets}"

    def notes(self) -> list[str]:
        trace, setup = self.trace, self.setup
        racks = sorted({fleet.racks for fleet in self.fleets} - {0})
        in_racks = f" Racks: {', '.join(map(str, racks))}." if racks else ""
        return [
            f"Replayed: {self.replayed}",
            *(f"Not replayed, {why}: {amount}" for why, amount in trace.left_out.largest_first()),
            *(f"Adjusted, {how}: {amount}" for how, amount in trace.adjusted.largest_first()),
            *trace.notes,
            f"Board: {setup.board}.{in_racks} Seed: {setup.seed}. Version: {setup.version}.",
            f"Command: {setup.command}",
        ]

    def tables(self) -> list[Table]:
        if len(self.fleets) == 1:
            return [Table("Policies", self._totals()), Table("Mean wait by size", self._by_size())]
        return [
            Table("Policies, summed over the fleets, with waits averaged", self._totals()),
            Table("Mean wait by size, averaged over the fleets", self._by_size()),
            Table("Mean wait per job by fleet", self._by_fleet(lambda it: it.wait_per_job)),
            Table("Mean wait per GPU by fleet", self._by_fleet(lambda it: it.wait_per_gpu)),
        ]

    def as_json(self) -> dict[str, Any]:
        """The top level repeats the largest fleet, for programs that expect only one."""
        fleets = [self._fleet_json(fleet) for fleet in self.fleets]
        trace = self.trace
        return {
            "trace": trace.name,
            **self.setup._asdict(),
            "jobs": len(trace.tasks),
            "gpu_hours": _hours(self.replayed.gpu_hours),
            "not_replayed": {why: amount.jobs for why, amount in trace.left_out.items()},
            "not_replayed_gpu_hours": _hours_json(trace.left_out),
            "adjusted": {how: amount.jobs for how, amount in trace.adjusted.items()},
            "adjusted_gpu_hours": _hours_json(trace.adjusted),
            "notes": list(trace.notes),
            **fleets[-1],
            "fleets": fleets,
        }

    def _fleet_json(self, fleet: FleetResult) -> dict[str, Any]:
        policies = {
            policy: {**_score_json(fleet.scores[policy]), **fleet.tallies.get(policy, {})}
            for policy in self.ranking
        }
        return {
            "nodes": fleet.nodes,
            "gpus": fleet.gpus,
            "racks": fleet.racks,
            "policies": policies,
        }

    def _totals(self) -> list[list[str]]:
        def each(value: Callable[[Score], float]) -> list[list[float]]:
            return [list(map(value, self.scores(policy))) for policy in self.ranking]

        def sums(value: Callable[[Score], float]) -> list[str]:
            return [f"{sum(values):,.0f}" for values in each(value)]

        def waits(value: Callable[[Score], float]) -> list[str]:
            return [format_duration(fmean(values)) for values in each(value)]

        columns = {
            "Policy": self.ranking,
            "Stranded GPU-hours": sums(lambda it: it.stranded_gpu_hours),
        }
        if BASELINE in self.policies and (base := self.stranded(BASELINE)):
            ratios = (self.stranded(policy) / base for policy in self.ranking)
            columns[f"Against {BASELINE}"] = [f"{ratio:.2f}" for ratio in ratios]
        columns["Wait per job"] = waits(lambda it: it.wait_per_job)
        columns["Wait per GPU"] = waits(lambda it: it.wait_per_gpu)
        columns["Invalid sets"] = sums(lambda it: it.invalid_sets)
        if any(map(any, each(lambda it: it.gangs_across_racks))):
            columns["Gangs across racks"] = sums(lambda it: it.gangs_across_racks)
        if any(map(any, each(lambda it: it.never_started))):
            columns["Never started"] = sums(lambda it: it.never_started)
            columns["Peak use"] = [
                f"{max(shares):.1%}" for shares in each(lambda it: it.peak_share)
            ]
        columns |= self._tallied()
        return [list(columns), *map(list, zip(*columns.values(), strict=True))]

    def _tallied(self) -> dict[str, list[str]]:
        totals: dict[str, Counter[str]] = {policy: Counter() for policy in self.ranking}
        for fleet in self.fleets:
            for policy, tally in fleet.tallies.items():
                totals[policy].update(tally)
        return {
            _HEADINGS.get(name, name.capitalize()): [f"{it[name]:,.0f}" for it in totals.values()]
            for name in sorted({name for tally in totals.values() for name in tally})
        }

    def _by_size(self) -> list[list[str]]:
        return [["Size", "Jobs", *self._marked_ranking()]] + [
            [str(jobs), f"{jobs.jobs:,}", *_waits(self.wait(it, jobs) for it in self.ranking)]
            for jobs in self.size_classes
        ]

    def _by_fleet(self, wait: Callable[[Score], float]) -> list[list[str]]:
        return [["Nodes", *self._marked_ranking()]] + [
            [f"{fleet.nodes:,}", *_waits(wait(fleet.scores[it]) for it in self.ranking)]
            for fleet in self.fleets
        ]

    def _marked_ranking(self) -> list[str]:
        return [f"{it} (invalid sets)" if self.invalid_sets(it) else it for it in self.ranking]


def _waits(waits: Iterable[float | None]) -> list[str]:
    return ["-" if wait is None else format_duration(wait) for wait in waits]


def _hours(hours: float) -> float | None:
    return round(hours, 1) if isfinite(hours) else None


def _hours_json(amounts: Amounts) -> dict[str, float | None]:
    return {heading: _hours(amount.gpu_hours) for heading, amount in amounts.items()}


def _score_json(score: Score) -> dict[str, Any]:
    return {
        "stranded_gpu_hours": round(score.stranded_gpu_hours, 1),
        "mean_wait_seconds": {str(size): round(wait, 1) for size, wait in score.mean_wait.items()},
        "wait_per_job_seconds": round(score.wait_per_job, 1),
        "wait_per_gpu_seconds": round(score.wait_per_gpu, 1),
        "invalid_sets": score.invalid_sets,
        "gangs_across_racks": score.gangs_across_racks,
        "never_started": score.never_started,
        "peak_share_in_use": round(score.peak_share, 4),
    }
