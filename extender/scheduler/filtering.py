"""The filter and prioritize verbs. They read only the ledger, and write nothing to the API."""

from collections.abc import Collection
from typing import NamedTuple

from extender.core import seating
from extender.core.claims import Claim, Stage
from extender.core.placement.placer import TOP_GRADE
from extender.core.pod import Pod
from extender.core.tally import Refused
from extender.scheduler.attempts import Attempt
from extender.scheduler.state import Extender, TryAgain

_MOST_LOOKS = 8


class Verdict(NamedTuple):
    passed: Collection[str]
    refused: Refused


def filter_nodes(extender: Extender, pod: Pod, offered: set[str]) -> Verdict:
    """The best node alone, with its set reserved; or all that fit, if others have a say."""
    ledger, now = extender.ledger, extender.clock()
    if claim := ledger.claims.get(pod.uid):
        if claim.stage is not Stage.RESERVED:
            return _already_placed(claim, offered)
        ledger.release(pod.uid)
    attempt = extender.attempts[pod.uid] = Attempt(pod, now)

    waits_for_gang = None
    if pod.gang and extender.gang_gate and not pod.demand.problem:
        if elsewhere := _unmanaged_for_gang(extender, pod, pod.gang.key, offered):
            return Verdict(elsewhere, {})
        attempt.offer = extender.roster.offer(offered, len(ledger.nodes))
        waits_for_gang = extender.gang_gate(pod)
    if passed := _passing(extender, pod, offered, holds_only=waits_for_gang is not None):
        return Verdict(passed, {})

    attempt.offer = attempt.offer or extender.roster.offer(offered, len(ledger.nodes))
    attempt.refused = True
    extender.signal()
    refused = (
        {waits_for_gang: offered} if waits_for_gang else seating.refusals(ledger, pod, offered)
    )
    if offered:
        commonest = max(refused, key=lambda reason: len(refused[reason]))
        extender.metrics.refusals.labels(commonest.cause.value).inc()
    return Verdict((), refused)


def grade_nodes(extender: Extender, pod: Pod, offered: set[str]) -> dict[str, int]:
    """Scores from 0 to 10. A node that is left out scores 0."""
    ledger = extender.ledger
    if claim := ledger.claims.get(pod.uid):
        return {claim.node: TOP_GRADE}
    fleet = ledger.fleets[pod.demand.resource]
    return ledger.placer.grade(fleet, pod.job, extender.clock(), offered)


def _unmanaged_for_gang(extender: Extender, pod: Pod, gang: str, offered: set[str]) -> list[str]:
    """A gang passes by count if none of our nodes is on offer, or part of it runs elsewhere."""
    ledger = extender.ledger
    if not ledger.unmanaged or ledger.holds_for(pod.uid):
        return []
    homes = {member.node for member in ledger.gangs.get(gang, {}).values() if member.size}
    outside = offered <= ledger.unmanaged or not homes.isdisjoint(ledger.unmanaged)
    return sorted(offered & ledger.unmanaged) if outside else []


def _passing(extender: Extender, pod: Pod, offered: set[str], *, holds_only: bool) -> list[str]:
    ledger, now = extender.ledger, extender.clock()
    by_count = sorted(ledger.unmanaged & offered) if pod.size and not holds_only else []
    if pod.demand.problem:
        return by_count
    if seat := seating.held_seat(ledger, pod, offered):
        ledger.reserve(pod, *seat, now)
        return [seat.node]
    if holds_only:
        return []
    if pod.has_preferences or extender.settings.always_score:
        fitting = _fitting(extender, pod, offered)
        # Bind may choose on any of them, and a last few free sets are the ones at stake.
        if len(fitting) <= _MOST_LOOKS:
            fitting = [name for name in fitting if _harmless_seat(extender, pod, {name}, now)]
        if fitting:
            return fitting + by_count
    if seat := _harmless_seat(extender, pod, offered, now):
        ledger.reserve(pod, *seat, now)
        return [seat.node, *by_count]
    return by_count


def _fitting(extender: Extender, pod: Pod, offered: set[str]) -> list[str]:
    tiers = extender.ledger.fleets[pod.demand.resource].tiers(pod.size, offered)
    return [host.name for _, hosts in tiers for host in hosts]


def _harmless_seat(
    extender: Extender, pod: Pod, offered: set[str], now: float
) -> seating.Seat | None:
    """The best open seat, once the lookout has held what the pod would have spoiled."""
    seat = seating.open_seat(extender.ledger, pod, offered, now)
    for _ in range(_MOST_LOOKS):
        if not (seat and extender.lookout and extender.lookout(pod, seat, offered)):
            break
        seat = seating.open_seat(extender.ledger, pod, offered, now)
    return seat


def _already_placed(claim: Claim, offered: set[str]) -> Verdict:
    """The scheduler retries a pod whose bind timed out, although that bind may have worked."""
    if claim.node in offered:
        return Verdict([claim.node], {})
    raise TryAgain(f"the pod is already {claim.stage.value} to {claim.node}")
