"""The starvation guard: lets sets drain for a large pod or a gang that others keep passing."""

from collections import defaultdict
from collections.abc import Generator

from extender.core.holds import NodeHold, Owner, Purpose
from extender.core.pod import Pod
from extender.core.policies.actions import Action, Actions, DropHolds, PlaceHolds, RetryAt
from extender.core.policies.turn import Turn
from extender.core.room.search import Plan
from extender.core.room.ways import Draining
from extender.core.units import format_duration

_REPLAN = 60.0


def starving_at(turn: Turn) -> float:
    """After a hold has run out, the group waits as long again for the next."""
    after, until = turn.options.starvation_after, turn.group.progress.starved_until
    return max(max(pod.created for pod in turn.pods), until if until <= turn.now else 0) + after


def guard(turn: Turn) -> Actions:
    if not turn.options.starvation_share or turn.gpus <= 1 or turn.is_served() or turn.scope:
        return
    if held := turn.plans().get(Purpose.STARVATION):
        if turn.members and turn.shortfall.room:
            yield from _take_in_free_sets(turn, held)
        return
    if turn.now < (due := starving_at(turn)):
        yield RetryAt(due)
        return
    # Those that come later wait too, or a gang as large as the share would never get it.
    first = turn.handle.queue.first_for_share(turn.resource)
    is_behind = first and first < (turn.order, turn.key)
    if is_behind or (first and first[1] == turn.key and _to_displace(turn) is None):
        turn.awaits_share = True
        return
    if not (plan := (yield from _plan(turn))):
        return
    if (displaced := _to_displace(turn)) is None:
        turn.awaits_share = True
    elif plan.blockers or turn.members:
        if displaced:
            yield DropHolds(
                displaced, "a pod of higher priority needs the starvation guard's share"
            )
        # A hold that replaces a spoiled one keeps its deadline.
        if turn.group.progress.starved_until <= turn.now:
            yield turn.remember(starved_until=turn.now + turn.options.starvation_hold)
        waited = format_duration(turn.now - max(pod.created for pod in turn.pods))
        yield _place(turn, plan, f"it has waited {waited}, so they are to drain")


def _plan(turn: Turn) -> Generator[Action | None, None, Plan | None]:
    """A node that did not drain in time is left alone for a while, to give small pods a turn."""
    since = turn.now - turn.options.patience
    resting = {node: at for node, at in turn.ledger.failed_drains.items() if at > since}

    def admits(pod: Pod, node: str) -> bool:
        return node not in resting and turn.not_declined(pod, node)

    plan = yield from turn.plan(Draining(turn.ledger, turn.now), admits)
    if resting and plan is None:
        yield RetryAt(min(resting.values()) + turn.options.patience)
    return plan


def _take_in_free_sets(turn: Turn, held: list[NodeHold]) -> Actions:
    """A set that has come free elsewhere is better than one that is still to drain."""
    in_use = sum(bool(turn.pods_on(each)) for each in held)
    if not in_use or turn.shortfall.room <= len(held) - in_use:
        return
    if turn.now < turn.group.progress.replans_at:
        yield RetryAt(turn.group.progress.replans_at)
        return
    plan = yield from _plan(turn)
    if plan and sum(bool(each.rank.crowd) for each in plan.sets) < in_use:
        yield _place(turn, plan, None)
    else:
        yield turn.remember(replans_at=turn.now + _REPLAN)


def _place(turn: Turn, plan: Plan, reason: str | None) -> PlaceHolds:
    drained = max(map(Draining(turn.ledger, turn.now).declared_end, plan.blockers), default=0)
    deadline = turn.group.progress.starved_until
    backfill_until = min(drained, deadline) if drained > turn.now else None
    return turn.place(turn.holds_for(plan, Purpose.STARVATION, deadline, backfill_until), reason)


def _to_displace(turn: Turn) -> list[NodeHold] | None:
    """The plans of lower priority that must go to stay within the share. None if none will do."""
    if turn.is_within_share():
        return []
    plans: defaultdict[tuple[int, float, Owner], list[NodeHold]] = defaultdict(list)
    for info, hold in turn.ledger.holds() if turn.ledger.drains_below(turn.priority) else ():
        is_lower = hold.purpose is Purpose.STARVATION and hold.is_outranked_by(turn.priority)
        if is_lower and info.layout.resource == turn.resource:
            rank = hold.priority or 0, -(hold.since or 0), hold.group
            plans[rank].append(NodeHold(info.node.name, hold))
    displaced: list[NodeHold] = []
    for rank in sorted(plans):
        displaced += plans[rank]
        if turn.is_within_share(without=sum(len(held.hold.devices) for held in displaced)):
            return displaced
    return None
