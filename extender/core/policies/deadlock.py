"""The last way out for a gang that has some of its sets and cannot get the rest.

It evicts only gangs whose controllers will make their pods again.
"""

from collections.abc import Collection

from extender.core.gangs.members import GangMembers, gang_members
from extender.core.holds import OwnerKind
from extender.core.ledger import Ledger
from extender.core.pending import State
from extender.core.pod import Pod
from extender.core.policies.actions import Actions, Evict, RetryAt
from extender.core.policies.turn import Turn
from extender.core.room.candidates import Price
from extender.core.room.dry_run import DryRun
from extender.core.room.ways import Waiting
from extender.core.units import format_duration


class _Unsticking(Waiting):
    evicts = takes_gangs_whole = True

    def __init__(self, ledger: Ledger, now: float, patience: float, gangs: Collection[str]) -> None:
        super().__init__(ledger, now, patience)
        self._gangs = gangs

    @property
    def key(self) -> None:
        return None

    def price_to_go(self, pod: Pod) -> Price | None:
        return Price(pod.priority, 1) if pod.gang and pod.gang.key in self._gangs else None


def evict_if_stuck(turn: Turn, members: GangMembers) -> Actions:
    since, timeout = turn.group.progress.partial_since, turn.options.stuck_timeout
    is_partial = members.started and members.short > 0
    if is_partial == (since is None):
        yield turn.remember(partial_since=turn.now if is_partial else None)
    if not (is_partial and turn.options.evict_stuck and turn.group.wait.state is State.NO_ROOM):
        return
    if since is None or turn.now < since + timeout:
        yield RetryAt((turn.now if since is None else since) + timeout)
        return
    yield RetryAt(turn.now + min(10.0, timeout / 2))
    juniors = _stuck_behind(turn, members)
    way = _Unsticking(turn.ledger, turn.now, timeout, juniors)
    if plan := (yield from turn.plan(way)) if turn.pods else None:
        in_the_way = {pod.gang.key for pod in plan.blockers if pod.gang} & juniors.keys()
        if all(juniors[key][1] + timeout <= turn.now for key in in_the_way):
            why = f"is short of a member and has the GPUs that gang {members.key} lacks"
            yield from (_eviction(turn, juniors[key][0], why) for key in sorted(in_the_way))
    elif _never_whole(members) and _will_come_back(members) and not turn.is_overtaken:
        dry = DryRun(way, turn.key, turn.priority)
        if dry.may_all_go(_running(members)):
            yield _eviction(turn, members, "could start only in part")


def _stuck_behind(turn: Turn, members: GangMembers) -> dict[str, tuple[GangMembers, float]]:
    """The junior gangs that run in part, and since when."""
    stuck = (
        (gang_members(turn.ledger, key.name, turn.handle.is_ours), since)
        for key, group in turn.ledger.groups.items()
        if key.kind is OwnerKind.GANG and group.wait.state is State.NO_ROOM
        if (since := group.progress.partial_since) is not None
    )
    return {
        gang.key: (gang, since)
        for gang, since in stuck
        if gang.seniority > members.seniority and _will_come_back(gang)
    }


def _running(members: GangMembers) -> list[Pod]:
    return [pod for pod in members.present if pod.uid in members.placed and pod.node]


def _will_come_back(members: GangMembers) -> bool:
    running = _running(members)
    return bool(running) and all(pod.owner for pod in running)


def _eviction(turn: Turn, members: GangMembers, why: str) -> Evict:
    waited = format_duration(turn.options.stuck_timeout)
    message = f"Evicted after {waited} because gang {members.key} {why}; it will start afresh"
    return Evict(_running(members), "gang", message)


def _never_whole(members: GangMembers) -> bool:
    """A member that is older than the gang's start is no replacement."""
    began = min((pod.bound_at for pod in members.present if pod.size and pod.bound_at), default=0.0)
    older = sum(pod.created <= began for pod in members.waiting)
    return members.only_leader_runs or older > len(members.waiting) - members.short
