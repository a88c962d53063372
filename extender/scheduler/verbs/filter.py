"""The filter and prioritize verbs. They change only the ledger, and write nothing to the API."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from extender.core import allocate
from extender.core.allocation import Allocation, Stage
from extender.core.holds import Owner, group_of, pod_owner
from extender.core.pending import Cycle
from extender.core.placement.placer import TOP_GRADE
from extender.core.pod import Pod
from extender.core.policies import gang, lookahead
from extender.core.policies.actions import Action, apply
from extender.core.refusal import Cause, Refusal
from extender.core.refusal_index import Refused
from extender.scheduler.context import Context, TryAgain

_MOST_LOOKS = 8

Perform = Callable[[Owner, Action], None]
"""Does the part of a policy's action that is not in memory, such as an event."""


class FilterResult(NamedTuple):
    passed: Collection[str]
    refused: Refused


def filter_nodes(extender: Context, perform: Perform, pod: Pod, offered: set[str]) -> FilterResult:
    """The best node alone, with its set reserved; or all that fit, if others have a say."""
    ledger, now = extender.ledger, extender.clock()
    allocation = ledger.allocations.get(pod.uid)
    if allocation and allocation.stage is not Stage.RESERVED:
        return _already_placed(allocation, offered)
    group = ledger.begin_cycle(pod, now)
    if allocation and _still_stands(extender, allocation, pod, offered):
        ledger.renew(allocation, pod, now)
        passed = [allocation.node]
    else:
        ledger.release(pod.uid)
        passed = _passing(extender, perform, pod, offered)
    if passed:
        group.record(Cycle(pod, now))
        return FilterResult(passed, {})

    feasible = extender.node_index.compact(offered, len(ledger.nodes))
    cycle = Cycle(pod, now, refused=True, feasible=feasible)
    if group.is_news(cycle):
        ledger.touch_group(group.key)
    group.record(cycle)
    if pod.gang and not pod.demand.problem:
        if lost := gang.lost_set(ledger, group, cycle):
            _act(extender, perform, group.key, [lost])
        refused = {Refusal(Cause.GANG, group.sentence(pod)): offered}
    else:
        refused = allocate.refusals(ledger, pod, offered)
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


def _still_stands(extender: Context, reservation: Allocation, pod: Pod, offered: set[str]) -> bool:
    """Whether there is nothing to choose, as is usual for a pod that was planned ahead."""
    ledger, now = extender.ledger, extender.clock()
    return (
        offered == {reservation.node}
        and not (pod.gang or allocate.held_placement(ledger, pod, offered, now))
        and allocate.may_take(ledger, pod, allocate.placement_of(reservation), now)
        and not lookahead.may_spoil(extender.handle, pod, reservation.node)
    )


def _passing(extender: Context, perform: Perform, pod: Pod, offered: set[str]) -> list[str]:
    ledger, now = extender.ledger, extender.clock()
    by_count = sorted(ledger.unmanaged & offered) if pod.size else []
    if pod.demand.problem:
        return by_count
    if placement := allocate.held_placement(ledger, pod, offered, now):
        ledger.reserve(pod, *placement, now)
        return [placement.node]
    if pod.gang:
        return by_count if by_count and _runs_elsewhere(extender, pod, offered) else []
    if pod.has_preferences or extender.settings.always_score:
        fitting = _fitting(extender, pod, offered)
        # Bind may choose on any of them, and a last few free sets are the ones at stake.
        if len(fitting) <= _MOST_LOOKS:
            fitting = [name for name in fitting if _harmless(extender, perform, pod, {name})]
        if fitting:
            return fitting + by_count
    if placement := _harmless(extender, perform, pod, offered):
        ledger.reserve(pod, *placement, now)
        return [placement.node, *by_count]
    return by_count


def _runs_elsewhere(extender: Context, pod: Pod, offered: set[str]) -> bool:
    """A gang passes by count if none of our nodes is on offer, or part of it runs elsewhere."""
    ledger = extender.ledger
    if ledger.holds_for(pod_owner(pod)):
        return False
    homes = {each.node for each in ledger.gangs.get(group_of(pod).name, {}).values() if each.size}
    return offered <= ledger.unmanaged or not homes.isdisjoint(ledger.unmanaged)


def _fitting(extender: Context, pod: Pod, offered: set[str]) -> list[str]:
    tiers = extender.ledger.fleets[pod.demand.resource].tiers(pod.size, offered)
    return [host.name for _, hosts in tiers for host in hosts]


def _harmless(
    extender: Context, perform: Perform, pod: Pod, offered: set[str]
) -> allocate.Placement | None:
    """The best open placement, once look-ahead has held what the pod would have spoiled."""
    ledger, now = extender.ledger, extender.clock()
    placement = allocate.open_placement(ledger, pod, offered, now)
    for _ in range(_MOST_LOOKS):
        protection = placement and lookahead.protect(extender.handle, pod, placement, now)
        if not protection:
            break
        _act(extender, perform, *protection)
        placement = allocate.open_placement(ledger, pod, offered, now)
    return placement


def _act(extender: Context, perform: Perform, key: Owner, actions: list[Action]) -> None:
    for action in actions:
        apply(extender.handle, extender.ledger.groups[key], action, extender.clock())
        perform(key, action)


def _already_placed(allocation: Allocation, offered: set[str]) -> FilterResult:
    """The scheduler retries a pod whose bind timed out, although that bind may have worked."""
    if allocation.node in offered:
        return FilterResult([allocation.node], {})
    raise TryAgain(f"the pod is already {allocation.stage.value} to {allocation.node}")
