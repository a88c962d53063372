"""Drops a group's holds once they have lost their purpose, and renews the others."""

from collections.abc import Sequence
from dataclasses import replace
from math import inf
from typing import NamedTuple

from extender.core.fit import node_objection
from extender.core.holds import Hold, NodeHold, OwnerKind, Purpose
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.policies import preemption
from extender.core.policies.actions import Actions, DropHolds, PlaceHolds, RetryAt
from extender.core.policies.turn import PAID_FOR, PREEMPTION_TERM, Turn
from extender.core.room.dry_run import DryRun
from extender.core.room.prospects import STRIDE
from extender.core.room.ways import Draining, Preempting, Waiting
from extender.core.steps import Steps

_UNTAKEN = 25.0  # The scheduler's longest backoff, and time to spare.
_WRITING = 30.0  # `defrag --apply` stores a gang's holds one node at a time.
_MOST_NEWCOMERS = 2
_MOST_DROPS, _QUICK, _BREATHER = 5, 1.0, 5.0
_CANNOT_RUN = "the pod cannot run on the node"
_SUREST_FIRST = (Purpose.GANG, *PAID_FOR, Purpose.LOOK_AHEAD, Purpose.STARVATION)


class _Finding(NamedTuple):
    useless: Sequence[tuple[NodeHold, str]] = ()
    is_clear: bool = False
    victims: Sequence[Pod] = ()  # Who should be leaving, and is not.


def review(turn: Turn) -> Actions:
    is_clear = False
    yield from _forget_declined(turn)
    yield from _drop_all_but_one_plan(turn)
    for purpose, holds in turn.plans().items():
        finding = yield from _examine(turn, purpose, holds)
        if turn.is_overtaken:
            return
        if finding.useless:
            yield from _drop(turn, holds, finding)
            continue
        if any((pod.bound_at or 0) > (holds[0].hold.since or inf) for pod in finding.victims):
            if turn.group.progress.newcomers >= _MOST_NEWCOMERS:
                yield from _give_up(turn, holds, "other pods keep taking the place of its victims")
                continue
            yield turn.remember(newcomers=turn.group.progress.newcomers + 1)
        is_clear |= finding.is_clear
        if finding.victims:
            yield preemption.eviction(turn, finding.victims, holds)
        if purpose is Purpose.PREEMPTION:
            yield from renew(turn, holds, PREEMPTION_TERM)
        if purpose is Purpose.STARVATION and turn.group.progress.starved_until < turn.now:
            yield turn.remember(starved_until=holds[0].hold.deadline)
    since = turn.group.progress.clear_since
    if is_clear == (since is None):
        yield turn.remember(clear_since=turn.now if is_clear else None)
    if is_clear and not turn.members:
        yield from _drop_if_untaken(turn, turn.now if since is None else since)


def _forget_declined(turn: Turn) -> Actions:
    progress = turn.group.progress
    if progress.declined and turn.now < progress.declined_until:
        yield RetryAt(progress.declined_until)
    elif progress.declined:
        yield turn.remember(declined=frozenset())


def _drop_all_but_one_plan(turn: Turn) -> Actions:
    """`defrag --apply` writes its plan beside the one that a group has."""
    plans = turn.plans()
    if Purpose.DEFRAG in plans and (lesser := sorted(plans, key=_SUREST_FIRST.index)[1:]):
        yield DropHolds([held for purpose in lesser for held in plans[purpose]])


def renew(turn: Turn, holds: Sequence[NodeHold], term: float) -> Actions:
    """Not on a node that is closed, so that a hold there ends in the end."""
    infos, now = turn.ledger.node_infos, turn.now
    if due := [
        NodeHold(node, replace(hold, deadline=now + term))
        for node, hold in holds
        if hold.deadline - now <= term / 2 and (turn.scope or not infos[node].closed)
    ]:
        yield PlaceHolds(due)
    yield RetryAt(now + term / 4)


def _drop(turn: Turn, holds: Sequence[NodeHold], finding: _Finding) -> Actions:
    """A plan goes whole, unless some of the gang has already taken its part."""
    first, reason = finding.useless[0]
    if turn.members and turn.members.started and not first.hold.staged:
        holds = [held for held, _ in finding.useless]
    elif turn.members and not turn.members.started:
        holds = [*holds, *turn.spare_holds()]
    yield DropHolds(holds, reason, turn.waiting[0])
    # Should a planner and this review ever disagree, they must not do so without pause.
    progress = turn.group.progress
    drops = progress.drops + 1 if turn.now < progress.dropped_at + _QUICK else 1
    yield turn.remember(drops=drops, dropped_at=turn.now)
    if drops >= _MOST_DROPS and not turn.is_resting:
        yield turn.remember(rests_until=turn.now + _BREATHER, rest_reason=reason)
        yield RetryAt(turn.now + _BREATHER)


def _drop_if_untaken(turn: Turn, since: float) -> Actions:
    if turn.now < since + _UNTAKEN:
        yield RetryAt(since + _UNTAKEN)
        return
    holds = [held for plan in turn.plans().values() for held in plan if not turn.pods_on(held)]
    yield from _give_up(turn, holds, "they are clear, yet the scheduler did not place it")


def _give_up(turn: Turn, holds: Sequence[NodeHold], reason: str) -> Actions:
    yield DropHolds(holds, reason, turn.waiting[0])
    yield turn.rest(reason, [held.node for held in holds])


def _examine(turn: Turn, purpose: Purpose, holds: Sequence[NodeHold]) -> Steps[_Finding]:
    ledger, revision = turn.ledger, turn.ledger.revision
    waiting = {pod.uid: pod for pod in turn.waiting}
    dry = DryRun(_way(turn, purpose), turn.key, turn.priority)
    is_open = bool(turn.members) and not all(held.hold.staged for held in holds)
    useless, unchecked, is_clear = [], [], True
    for number, held in enumerate(holds, 1):
        pod = waiting.get(held.hold.owner.name)
        if reason := _why_useless(turn, dry, held, pod or turn.waiting[0]):
            useless.append((held, reason))
        elif info := dry.info(held.node):
            is_clear &= info.is_clear(held.hold.devices)
            if pod and not is_open and _is_settled(ledger, info, held.hold):
                unchecked.append((held, pod, info.layout.mask(held.hold.devices)))
        if number % (4 * STRIDE) == 0:
            yield
    barred = None if useless else (yield from _first_barred(dry, unchecked))
    nodes = {held.node for held in holds}
    changed = ledger.changed_since(revision)
    turn.is_overtaken = not (nodes.isdisjoint(changed) and nodes <= ledger.node_infos.keys())
    if turn.is_overtaken:
        return _Finding()
    if barred:
        useless = [(barred, _why_barred(turn, barred))]
    if not useless and (reason := _why_short(turn, purpose, holds)):
        useless = (
            [(holds[0], reason)] if holds[0].hold.staged or not turn.has_bound_member() else []
        )
        is_clear = False
    blockers = [pod for each in dry.sets for pod in each.blockers]
    if purpose is not Purpose.PREEMPTION:
        return _Finding(useless, is_clear and not blockers and _is_whole(turn, holds))
    victims = [pod for pod in blockers if pod.uid not in ledger.bound.leaving]
    return _Finding(useless, is_clear and not blockers, victims)


def _first_barred(dry: DryRun, sets: list[tuple[NodeHold, Pod, int]]) -> Steps[NodeHold | None]:
    """Rules between members can make the order matter, so go round for as long as that helps."""
    while sets:
        failed = []
        for number, (held, pod, mask) in enumerate(sets, 1):
            if planned := dry.at(pod, held.node, mask):
                dry.take(planned)
            else:
                failed.append((held, pod, mask))
            if number % STRIDE == 0:
                yield
        if len(failed) == len(sets):
            return failed[0][0]
        sets = failed
    return None


def _way(turn: Turn, purpose: Purpose) -> Waiting:
    """Pods that are leaving count here, until `_why_useless` finds them stuck."""
    if purpose is Purpose.PREEMPTION and preemption.may_evict(turn):
        return Preempting(turn.ledger, turn.now, inf, turn.priority)
    waits = purpose in (Purpose.PREEMPTION, Purpose.GANG)
    return (Waiting if waits else Draining)(turn.ledger, turn.now)


def _is_settled(ledger: Ledger, info: NodeInfo, hold: Hold) -> bool:
    """Not while the node is closed, a pod is being bound, or the plugin reports a deleted one."""
    mask = info.layout.mask(hold.devices)
    on_it = (uid for uid, owned in info.owners.items() if owned & mask)
    return not info.closed and all(uid in ledger.bound.by_uid for uid in on_it)


def _why_useless(turn: Turn, dry: DryRun, held: NodeHold, pod: Pod) -> str | None:
    info, hold = dry.info(held.node), held.hold
    if info is None or node_objection(turn.ledger, pod, info.node):
        return _CANNOT_RUN
    if info.closed:  # A node is often closed for a moment only.
        return None if hold.purpose in PAID_FOR else _CANNOT_RUN
    mask = info.layout.mask(hold.devices)
    if mask & info.withheld or not info.host.board.is_valid(mask):
        return "the set is withheld or unavailable"
    if mask & dry.held_against(info, pod):
        return "they are held for a pod of higher priority"
    cycle = turn.group.cycles.get(pod.uid)
    chosen = cycle and pod.nominated not in (None, held.node, cycle.pod.nominated)
    if chosen and hold.purpose is Purpose.PREEMPTION:
        return f"kube-scheduler chose {pod.nominated}"
    for other in turn.pods_on(held):
        since = turn.ledger.allocations[other.uid].since
        is_new = hold.purpose is Purpose.GANG or (hold.since is not None and since > hold.since)
        left = turn.ledger.bound.leaving.get(other.uid)
        if left is None and is_new and not hold.allows_backfill(other, since):
            return f"{other.namespaced_name} has taken some of them"
        is_stuck = left is not None and turn.now > left + other.constraints.grace + PREEMPTION_TERM
        if is_stuck and hold.purpose is Purpose.PREEMPTION:
            return f"{other.namespaced_name} does not terminate"
    return None


def _why_barred(turn: Turn, held: NodeHold) -> str:
    staying = [pod for pod in turn.pods_on(held) if pod.uid not in turn.ledger.bound.leaving]
    if staying and held.hold.purpose is Purpose.PREEMPTION:
        return f"{staying[0].namespaced_name} is on them and is not leaving"
    return _CANNOT_RUN


def _is_whole(turn: Turn, holds: Sequence[NodeHold]) -> bool:
    if not (members := turn.members):
        return True
    own = sum(held.hold.owner.kind is OwnerKind.POD for held in holds)
    to_come = members.missing if members.lone_leader and holds[0].hold.staged else 0
    return own >= members.needed and len(holds) - own >= to_come


def _why_short(turn: Turn, purpose: Purpose, holds: Sequence[NodeHold]) -> str | None:
    since = holds[0].hold.since
    if purpose is Purpose.DEFRAG and since and turn.now < since + _WRITING:
        return None
    if not _is_whole(turn, holds):
        return "they are not enough for the gang"
    return None if turn.keeps_to_its_domain(holds) else "they are no longer in one domain"
