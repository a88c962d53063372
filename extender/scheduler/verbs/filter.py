"""The filter and prioritize verbs. They read only the ledger, and write nothing to the API."""

from collections.abc import Collection
from typing import NamedTuple

from extender.core import allocate
from extender.core.allocation import Allocation, Stage
from extender.core.placement.placer import TOP_GRADE
from extender.core.pod import Pod
from extender.core.refusal_index import Refused
from extender.scheduler.attempts import Attempt
from extender.scheduler.context import Context, TryAgain

_MOST_LOOKS = 8


class FilterResult(NamedTuple):
    passed: Collection[str]
    refused: Refused


def filter_nodes(extender: Context, pod: Pod, offered: set[str]) -> FilterResult:
    """The best node alone, with its set reserved; or all that fit, if others have a say."""
    ledger, now = extender.ledger, extender.clock()
    if allocation := ledger.allocations.get(pod.uid):
        if allocation.stage is not Stage.RESERVED:
            return _already_placed(allocation, offered)
        ledger.release(pod.uid)
    attempt = extender.attempts[pod.uid] = Attempt(pod, now)

    waits_for_gang = None
    if pod.gang and extender.gang_gate and not pod.demand.problem:
        if elsewhere := _unmanaged_for_gang(extender, pod, pod.gang.key, offered):
            return FilterResult(elsewhere, {})
        attempt.offer = extender.node_index.offer(offered, len(ledger.nodes))
        waits_for_gang = extender.gang_gate(pod)
    if passed := _passing(extender, pod, offered, holds_only=waits_for_gang is not None):
        return FilterResult(passed, {})

    attempt.offer = attempt.offer or extender.node_index.offer(offered, len(ledger.nodes))
    attempt.refused = True
    extender.signal()
    refused = (
        {waits_for_gang: offered} if waits_for_gang else allocate.refusals(ledger, pod, offered)
    )
    if offered:
        commonest = max(refused, key=lambda reason: len(refused[reason]))
        extender.metrics.refusals.labels(commonest.cause.value).inc()
    return FilterResult((), refused)


def grade_nodes(extender: Context, pod: Pod, offered: set[str]) -> dict[str, int]:
    """Scores from 0 to 10. A node that is left out scores 0."""
    ledger = extender.ledger
    if allocation := ledger.allocations.get(pod.uid):
        return {allocation.node: TOP_GRADE}
    fleet = ledger.fleets[pod.demand.resource]
    return ledger.placer.grade(fleet, pod.workload, extender.clock(), offered)


def _unmanaged_for_gang(extender: Context, pod: Pod, gang: str, offered: set[str]) -> list[str]:
    """A gang passes by count if none of our nodes is on offer, or part of it runs elsewhere."""
    ledger = extender.ledger
    if not ledger.unmanaged or ledger.holds_for(pod.uid):
        return []
    homes = {member.node for member in ledger.gangs.get(gang, {}).values() if member.size}
    outside = offered <= ledger.unmanaged or not homes.isdisjoint(ledger.unmanaged)
    return sorted(offered & ledger.unmanaged) if outside else []


def _passing(extender: Context, pod: Pod, offered: set[str], *, holds_only: bool) -> list[str]:
    ledger, now = extender.ledger, extender.clock()
    by_count = sorted(ledger.unmanaged & offered) if pod.size and not holds_only else []
    if pod.demand.problem:
        return by_count
    if placement := allocate.held_placement(ledger, pod, offered):
        ledger.reserve(pod, *placement, now)
        return [placement.node]
    if holds_only:
        return []
    if pod.has_preferences or extender.settings.always_score:
        fitting = _fitting(extender, pod, offered)
        # Bind may choose on any of them, and a last few free sets are the ones at stake.
        if len(fitting) <= _MOST_LOOKS:
            fitting = [name for name in fitting if _harmless_placement(extender, pod, {name}, now)]
        if fitting:
            return fitting + by_count
    if placement := _harmless_placement(extender, pod, offered, now):
        ledger.reserve(pod, *placement, now)
        return [placement.node, *by_count]
    return by_count


def _fitting(extender: Context, pod: Pod, offered: set[str]) -> list[str]:
    tiers = extender.ledger.fleets[pod.demand.resource].tiers(pod.size, offered)
    return [host.name for _, hosts in tiers for host in hosts]


def _harmless_placement(
    extender: Context, pod: Pod, offered: set[str], now: float
) -> allocate.Placement | None:
    """The best open seat, once the lookout has held what the pod would have spoiled."""
    placement = allocate.open_placement(extender.ledger, pod, offered, now)
    for _ in range(_MOST_LOOKS):
        if not (placement and extender.lookout and extender.lookout(pod, placement, offered)):
            break
        placement = allocate.open_placement(extender.ledger, pod, offered, now)
    return placement


def _already_placed(allocation: Allocation, offered: set[str]) -> FilterResult:
    """The scheduler retries a pod whose bind timed out, although that bind may have worked."""
    if allocation.node in offered:
        return FilterResult([allocation.node], {})
    raise TryAgain(f"the pod is already {allocation.stage.value} to {allocation.node}")
