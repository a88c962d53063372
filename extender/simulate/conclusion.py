"""What a comparison comes to, in the few sentences that open every output.

The first policy is set against the best of the others. Waits count as the same only if neither
the mean per job nor the mean per GPU is longer, so that a gain for large jobs cannot hide what
small ones pay, nor the reverse.
"""

from collections.abc import Iterator
from itertools import pairwise
from math import isfinite
from typing import NamedTuple

from extender.core.units import format_duration
from extender.core.words import counted, listed
from extender.simulate.comparison import Comparison
from extender.simulate.score import Score

_NOTICEABLE = 0.01  # Waits that differ by a smaller share, or by under a second, are the same.


class Conclusion(NamedTuple):
    sentences: list[str]  # The first is the answer.
    policy: str
    against: str | None
    nodes_saved: int | None  # None if the replays cannot tell.


class Match(NamedTuple):
    """The fewest nodes with which each of two policies gives certain waits."""

    ours: int | None  # None if no fleet was large enough.
    theirs: int

    @property
    def saving(self) -> float:
        return -float("inf") if self.ours is None else self.theirs - self.ours

    def __str__(self) -> str:
        if self.ours is None:
            return "more nodes than were tried"
        if self.ours == self.theirs:
            return "as many nodes"
        difference = abs(self.theirs - self.ours)
        return counted(difference, "fewer node" if self.saving > 0 else "more node")


def conclude(comparison: Comparison) -> Conclusion:
    policy, rival = comparison.policies[0], _rival(comparison)
    saved = None
    if rival is None:
        sentences = [f"Only {policy} was replayed; add a --policy to compare it with."]
    elif not any(map(_has_waits, comparison.scores(policy) + comparison.scores(rival))):
        sentences = [f"No gain: no job waits under {policy} or {rival}. Try fewer nodes."]
    else:
        if len(comparison.fleets) == 1:
            sentences = _on_one_fleet(comparison, policy, rival)
        else:
            saved, sentences = _on_nodes(comparison, policy, rival)
        sentences += [*_on_sizes(comparison, policy, rival), *_on_stranding(comparison, rival)]
    return Conclusion([*sentences, *_caveats(comparison)], policy, rival, saved)


def _rival(comparison: Comparison) -> str | None:
    """The valid peer with the shortest waits, or failing that whatever else there is."""
    policy, *others = comparison.policies
    base = policy.partition("+")[0]

    def rank(name: str) -> tuple[bool, bool, int, float]:
        scores = comparison.scores(name)
        return (
            bool(comparison.invalid_sets(name)),
            name == base,
            sum(score.never_started for score in scores),
            sum(score.wait_per_gpu for score in scores),
        )

    return min(others, key=rank, default=None)


def _has_waits(score: Score) -> bool:
    return bool(score.never_started or score.wait_per_job)


def _longer(wait: float, than: float) -> bool:
    return wait > than + max(1.0, than * _NOTICEABLE)


def _no_worse(score: Score, than: Score) -> bool:
    return not (
        score.never_started > than.never_started
        or _longer(score.wait_per_job, than.wait_per_job)
        or _longer(score.wait_per_gpu, than.wait_per_gpu)
    )


def _on_one_fleet(comparison: Comparison, policy: str, rival: str) -> list[str]:
    [fleet] = comparison.fleets
    ours, theirs = fleet.scores[policy], fleet.scores[rival]
    figures = (
        f"{format_duration(ours.wait_per_job)} against {format_duration(theirs.wait_per_job)} per "
        f"job, and {format_duration(ours.wait_per_gpu)} against "
        f"{format_duration(theirs.wait_per_gpu)} per GPU"
    )
    if ours.never_started or theirs.never_started:
        figures += f", while {ours.never_started:,} against {theirs.never_started:,} never start"
    place = f"n {counted(fleet.nodes, 'node')}, jobs wait"
    if _no_worse(theirs, ours):
        answer = f"No gain: o{place} no less under {policy} than under {rival}"
    elif _no_worse(ours, theirs):
        answer = f"O{place} less under {policy} than under {rival}"
    else:
        answer = f"No clear gain: o{place} differently under {policy} and {rival}"
    step = max(1, fleet.nodes // 20)
    sizes = f"{max(1, fleet.nodes - 3 * step)}-{fleet.nodes + step}:{step}".removesuffix(":1")
    return [
        f"{answer} ({figures}).",
        f"To see whether fewer nodes would do, replay several fleets, as in --nodes {sizes}.",
    ]


def _matches(comparison: Comparison, policy: str, rival: str) -> list[Match]:
    """One for the rival's waits on each fleet, from the least saving to the greatest."""

    def fewest(name: str, target: Score) -> int | None:
        enough = (it.nodes for it in comparison.fleets if _no_worse(it.scores[name], target))
        return next(enough, None)

    # Nothing was replayed below the smallest fleet, so its waits could never show a saving.
    matches = {
        Match(
            fewest(policy, fleet.scores[rival]), fewest(rival, fleet.scores[rival]) or fleet.nodes
        )
        for fleet in comparison.fleets[1:]
    }
    return sorted(matches, key=lambda match: (match.saving, match.theirs))


def _on_nodes(comparison: Comparison, policy: str, rival: str) -> tuple[int | None, list[str]]:
    """One fleet size is noisy, so the answer is the median match, and the lower of two."""
    matches = _matches(comparison, policy, rival)
    ours, theirs = median = matches[(len(matches) - 1) // 2]
    sizes = [fleet.nodes for fleet in comparison.fleets]
    if ours is None:
        answer = f"No gain: no fleet gives {policy} the waits that {rival} has on {theirs:,} nodes."
    elif ours < theirs:
        fewer = f"{'at least ' if ours == sizes[0] else ''}{counted(theirs - ours, 'fewer node')}"
        answer = (
            f"{policy} gives the same waits as {rival} with {fewer}: "
            f"{ours:,} instead of {theirs:,}, or {(theirs - ours) / theirs:.1%} fewer."
        )
    else:
        needs = "as many" if ours == theirs else f"{ours:,}"
        answer = (
            f"No gain: for the waits that {rival} gives on {counted(theirs, 'node')}, "
            f"{policy} needs {needs}."
        )
    sentences = [answer]
    if matches[0].saving != matches[-1].saving:
        sentences.append(
            f"That is the median of {len(matches)} comparisons, in which {policy} needs from "
            f"{matches[-1]} to {matches[0]}."
        )
    gaps = [larger - smaller for smaller, larger in pairwise(sizes)]
    if min(gaps) > 1:
        sentences.append(
            f"The fleets are {min(gaps):,} nodes apart, so less than that cannot show."
        )
    return int(median.saving) if isfinite(median.saving) else None, sentences


def _on_sizes(comparison: Comparison, policy: str, rival: str) -> Iterator[str]:
    shorter, longer = [], []
    for jobs in comparison.size_classes:
        ours, theirs = comparison.wait(policy, jobs), comparison.wait(rival, jobs)
        if ours is None or theirs is None:
            continue
        words = f"{jobs} ({format_duration(ours)} against {format_duration(theirs)})"
        if _longer(ours, theirs):
            longer.append(words)
        elif _longer(theirs, ours):
            shorter.append(words)
    if shorter:
        yield f"Under {policy}, waits are shorter for jobs of {listed(shorter)}."
    if longer:
        yield f"Under {policy}, waits are longer for jobs of {listed(longer)}."


def _on_stranding(comparison: Comparison, rival: str) -> Iterator[str]:
    best = comparison.ranking[0]
    other = rival if best != rival else comparison.policies[0]
    least, more = comparison.stranded(best), comparison.stranded(other)
    if least < more:
        yield (
            f"{best} strands the fewest GPU-hours: {least:,.0f}, "
            f"which is {least / more:.2f} of the {more:,.0f} under {other}."
        )


def _caveats(comparison: Comparison) -> Iterator[str]:
    for policy in comparison.ranking:
        if invalid := comparison.invalid_sets(policy):
            yield (
                f"{policy} gave {counted(invalid, 'pod')} GPUs that cannot talk over the fabric, "
                "so its figures are not those of a working fleet."
            )
    left_out = sum(amount.gpu_hours for amount in comparison.trace.left_out.values())
    if 0 < left_out < float("inf"):
        share = left_out / (left_out + comparison.replayed.gpu_hours)
        yield f"Jobs worth {share:.1%} of the trace's GPU-hours were not replayed; see below."
