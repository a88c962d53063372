"""Several policies' scores on one trace, and the words that every output uses for them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from extender.core.units import format_duration
from extender.core.words import counted
from extender.simulate.score import Score
from extender.simulate.shape import Machine
from extender.simulate.trace import Trace

BASELINE = "koordinator"

_HEADINGS = {"redone_gpu_hours": "GPU-hours redone"}


@dataclass(frozen=True)
class Comparison:
    trace: Trace
    machines: Sequence[Machine]
    scores: dict[str, Score]
    tallies: dict[str, Counter[str]] = field(default_factory=dict)  # What interventions did.

    @property
    def gpus(self) -> int:
        return sum(machine.gpus for machine in self.machines)

    def headline(self) -> str:
        return (
            f"{self.trace.name}: {counted(len(self.trace.tasks), 'job')} "
            f"on {counted(len(self.machines), 'node')} with {counted(self.gpus, 'GPU')}"
        )

    def notes(self) -> list[str]:
        notes = [
            f"Not replayed, {reason}: {jobs:,}"
            for reason, jobs in self.trace.left_out.most_common()
        ]
        if not any(any(score.mean_wait.values()) for score in self.scores.values()):
            notes.append("No pod that started had to wait; fewer nodes may tell policies apart.")
        return notes

    def table(self) -> list[list[str]]:
        """A header, then a row for each policy."""
        columns = self._columns()
        tallied = sorted({name for tally in self.tallies.values() for name in tally})
        return [
            ["Policy", *columns, *(_HEADINGS.get(name, name.capitalize()) for name in tallied)]
        ] + [
            [
                policy,
                *(cell(score) for cell in columns.values()),
                *(f"{self.tallies.get(policy, Counter())[name]:,}" for name in tallied),
            ]
            for policy, score in self.scores.items()
        ]

    def as_json(self) -> dict[str, Any]:
        return {
            "trace": self.trace.name,
            "jobs": len(self.trace.tasks),
            "not_replayed": dict(self.trace.left_out),
            "nodes": len(self.machines),
            "gpus": self.gpus,
            "policies": {
                policy: {
                    "stranded_gpu_hours": round(score.stranded_gpu_hours, 1),
                    "mean_wait_seconds": {str(n): round(s, 1) for n, s in score.mean_wait.items()},
                    "invalid_sets": score.invalid_sets,
                    "never_started": score.never_started,
                    "peak_share_in_use": round(score.peak_share, 4),
                    **self.tallies.get(policy, {}),
                }
                for policy, score in self.scores.items()
            },
        }

    def _columns(self) -> dict[str, Callable[[Score], str]]:
        largest = max(task.workload.size for task in self.trace.tasks)
        columns: dict[str, Callable[[Score], str]] = {
            "Stranded GPU-hours": lambda score: f"{score.stranded_gpu_hours:,.0f}"
        }
        if BASELINE in self.scores and (base := self.scores[BASELINE].stranded_gpu_hours):
            columns[f"Against {BASELINE}"] = lambda score: f"{score.stranded_gpu_hours / base:.2f}"
        columns[f"Mean wait, {largest}-GPU pods"] = lambda score: (
            format_duration(score.mean_wait[largest]) if largest in score.mean_wait else "-"
        )
        columns["Invalid sets"] = lambda score: f"{score.invalid_sets:,}"
        if any(score.never_started for score in self.scores.values()):
            columns["Never started"] = lambda score: f"{score.never_started:,}"
            columns["Peak use"] = lambda score: f"{score.peak_share:.1%}"
        return columns
