"""Takes a gang from its first pod to its last binding.

    incomplete ──all exist──▶ staged ──clear, stored, the scheduler agrees──▶ open ──▶ bound
                               ▲  │                                            │
                               └──┴───────────── a set is lost ────────────────┘

Filter gives a member only a set that is held for it and open. A gang takes all of its holds in one
step or none, so waiting gangs cannot block each other.
"""

from collections.abc import Generator, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from extender.core.allocate import avoided_nodes
from extender.core.gangs.members import GangMembers, why_incomplete, why_invalid
from extender.core.holds import Hold, NodeHold, OwnerKind, Purpose, gang_owner, pod_owner
from extender.core.ledger import Ledger
from extender.core.pending import PLANNING, Cycle, PendingGroup, State, Wait, likeness
from extender.core.pod import Pod
from extender.core.policies import review
from extender.core.policies.actions import (
    Action,
    Actions,
    DropHolds,
    Nominate,
    OpenHolds,
    PlaceHolds,
    Prepare,
    Requeue,
    RetryAt,
)
from extender.core.policies.handle import Handle
from extender.core.policies.requeue import WAKE_AGAIN, is_away
from extender.core.policies.turn import PAID_FOR, Turn
from extender.core.room.ways import FreeOnly

_FRESH = 3.0  # An older word may name a node that the scheduler would no longer pass.
_CACHE_LAG = 2.0  # The scheduler may hear of a release this much later than we do.
_PATIENCE = 15.0  # Longer than the scheduler's longest backoff.
_NOT_PASSED = "kube-scheduler does not pass the node"


def admit(turn: Turn, members: GangMembers) -> Generator[Action, None, Wait | None]:
    """Why the gang cannot be planned, if it cannot. If it can, this gives the turn its pods."""
    key = turn.ledger.gangs.current_key(members.key)
    holds = turn.ledger.holds_of(turn.key)
    if key != members.key:
        if holds:
            yield PlaceHolds([NodeHold(node, _renamed(hold, key)) for node, hold in holds], holds)
        return PLANNING
    if not members.waiting:
        expects_more = members.started and (members.missing or not members.size)
        idle = [held for held in holds if held.hold.owner.name not in members.placed]
        if idle and not expects_more:
            yield DropHolds(idle)
        return PLANNING
    since = turn.group.progress.partial_since
    is_overdue = since is not None and turn.now >= since + turn.options.hold_timeout
    if turn.group.denial and (is_overdue or not turn.has_bound_member()):
        reason = f"the API server refuses to bind its pods: {turn.group.denial}"
        yield turn.rest(reason)
        yield DropHolds(holds, reason, members.waiting[0])
    wait = yield from _why_not_ready(turn, members)
    if wait and wait.state is not State.STARTING and holds and not members.started:
        yield DropHolds(turn.ledger.holds_of(turn.key))
    return wait


def _why_not_ready(turn: Turn, members: GangMembers) -> Generator[Action, None, Wait | None]:
    if invalid := why_invalid(members, turn.options.max_size):
        return invalid
    if not members.size:
        return PLANNING
    if members.lone_leader and not turn.ledger.holds_of(turn.key):
        if turn.now < (due := turn.group.since + turn.options.leader_wait):
            yield RetryAt(due)
            return why_incomplete(members)
    # A gang that has started has existed, so a replacement need not wait for other ones.
    elif members.missing and not members.lone_leader:
        is_new = not members.started or (members.only_leader_runs and not turn.spare_holds())
        if is_new:
            return why_incomplete(members)
    homeless = [pod for pod in members.unbound_without_gpus if not turn.awaits_members(pod)]
    if len(homeless) > members.spare and not members.started:
        return Wait(State.NO_ROOM, f"waits for its pod {homeless[0].name}, which has no node yet")
    if turn.is_resting:
        yield RetryAt(turn.group.progress.rests_until)
        return Wait(State.NO_ROOM, f"waits because {turn.group.progress.rest_reason}")
    if turn.scope and turn.scope.nodes is not None and not turn.scope.nodes:
        return Wait(State.NO_ROOM, f"waits because {turn.scope.note}")
    return (yield from _choose_members(turn, members))


def _choose_members(turn: Turn, members: GangMembers) -> Generator[Action, None, Wait | None]:
    """Those that the scheduler has tried, and has not rejected for reasons of its own."""
    # Victims take time to go, and nodes to join a partition. `permit` asks the scheduler then.
    plans = turn.plans()
    is_invested = (plans and turn.scope and turn.scope.settled) or plans.keys() & PAID_FOR
    unfit = [] if is_invested else [pod for pod in members.waiting if _is_unfit(turn, pod)]
    if len(members.waiting) - len(unfit) < members.needed:
        if silent := [at for pod in unfit if (at := turn.group.woken_at.get(pod.uid))]:
            yield RetryAt(max(turn.now + 1, min(silent) + WAKE_AGAIN))
        text = f"waits because kube-scheduler finds no node for its pod {unfit[0].name}"
        return Wait(State.NO_ROOM, text)
    excluded = {pod.uid for pod in unfit}
    tried = [pod for pod in members.waiting if pod.uid not in excluded and _is_tried(turn, pod)]
    if len(tried) < members.needed and not plans:
        return PLANNING
    turn.plan_for(tried if len(tried) >= members.needed else ())
    return None


def _is_tried(turn: Turn, pod: Pod) -> bool:
    return bool(pod.unschedulable or turn.group.word_on(pod))


def _is_unfit(turn: Turn, pod: Pod) -> bool:
    """The scheduler does not call us for a pod that its own filters reject everywhere."""
    if turn.awaits_members(pod):
        return False
    rules = pod.constraints.node_rules
    if pod.unschedulable and not turn.ledger.node_labels.selected(rules):
        return True
    complains = bool(pod.unschedulable) and not (pod.scheduler_error or turn.group.lacks_gpus(pod))
    was_silent = pod.uid in turn.group.progress.silent and is_away(turn, pod)
    return complains or was_silent


def place_on_free_sets(turn: Turn, members: GangMembers) -> Actions:
    """All of its waiting members if they fit, and else as few as it needs."""
    if turn.group.progress.clear_since is not None:
        return
    everybody, avoided = turn.pods, avoided_nodes(turn.ledger, turn.pods[0])
    line_ups = [(everybody, avoided)] if avoided else []
    line_ups.append((everybody, set()))
    if members.needed < len(everybody) and not members.lone_leader:
        oldest = everybody[: members.needed]
        smallest = sorted(everybody, key=lambda pod: pod.size)[: members.needed]
        line_ups += (
            [(oldest, set())] if oldest == smallest else [(smallest, set()), (oldest, set())]
        )
    for turn.pods, shut in line_ups:
        plan = yield from turn.plan(FreeOnly(turn.ledger, turn.now), partial(_may_pass, turn, shut))
        if plan:
            deadline = turn.now + turn.options.hold_timeout
            yield turn.place(turn.holds_for(plan, Purpose.GANG, deadline), None)
            yield turn.remember(clear_since=turn.now)
            return


def _may_pass(turn: Turn, shut: set[str], pod: Pod, node: str) -> bool:
    word = None if turn.depends_on_members(pod) else turn.group.word_on(pod)
    return node not in shut and not (word and _has_rejected(turn.ledger, word, node))


def _has_rejected(ledger: Ledger, word: Cycle, node: str) -> bool:
    freed_since = ledger.freed_at.get(node, word.at) > word.at - _CACHE_LAG
    return node not in word.feasible and not freed_since


def wait_for_fabric(turn: Turn) -> Generator[Action | None, None, Wait | None]:
    """While nodes are repartitioned their labels and GPUs come and go, so they are not judged."""
    scope, holds = turn.scope, turn.plans().get(Purpose.GANG, [])
    if scope is None or not (scope.nodes is None or (scope.settled and holds)):
        return None
    doing = scope.note if scope.nodes is None else turn.handle.fabric.under_way(turn.key.name)
    if doing is None:
        return None
    # The fabric has a deadline of its own.
    yield from review.renew(turn, [h for h in holds if h.hold.staged], turn.options.hold_timeout)
    yield turn.remember(clear_since=None)
    return Wait(State.PREPARING, f"waits because {doing}")


def permit(turn: Turn, clear_since: float) -> Actions:
    """Open a plan whose sets are clear, once it is stored and the scheduler passes every node."""
    ledger, group = turn.ledger, turn.group
    holds = [held for plan in turn.plans().values() for held in plan]
    if not (staged := [held for held in holds if held.hold.staged]):
        yield from _yield_to_priority(turn, holds)
        return
    if turn.scope and not turn.scope.settled:
        yield Prepare({held.node for held in holds})
        return
    unconfirmed: dict[Hashable, Pod] = {}
    for node, hold in staged:
        pod = ledger.pending.get(hold.owner.name)
        if pod is None or turn.depends_on_members(pod):
            continue
        word = group.word_on(pod)
        if word and word.at >= clear_since - _FRESH and _has_rejected(ledger, word, node):
            yield DropHolds(holds, _NOT_PASSED, pod)
            yield turn.decline(node)
            return
        if not (word and word.at >= clear_since - _FRESH and node in word.feasible):
            unconfirmed.setdefault(likeness(pod), pod)
    if unconfirmed:
        yield from _ask(turn, list(unconfirmed.values()), holds, clear_since)
    elif all(map(ledger.is_stored, holds)):
        yield from _open(turn, staged)


def _ask(turn: Turn, pods: list[Pod], holds: Sequence[NodeHold], since: float) -> Actions:
    # Giving up would also throw away a partition that took minutes to make.
    patience = turn.options.hold_timeout / 2 if turn.scope else _PATIENCE
    if turn.now >= since + patience:
        yield DropHolds(holds, _NOT_PASSED, pods[0])
        yield turn.remember(clear_since=None, silent=frozenset(pod.uid for pod in pods))
        return
    if unasked := [pod for pod in pods if turn.group.woken_at.get(pod.uid, 0) < since]:
        yield Requeue(unasked, fit=False)
    yield RetryAt(since + patience)


def _open(turn: Turn, staged: Sequence[NodeHold]) -> Iterator[Action]:
    """No priority passes through while the members are bound, or the gang would start in part."""
    options, now = turn.options, turn.now
    opened = []
    for node, hold in staged:
        hold = replace(hold, purpose=Purpose.GANG, staged=False, backfill_until=None, since=now)
        if hold.owner.kind is OwnerKind.POD:
            hold = replace(hold, deadline=now + options.hold_timeout, priority=None)
        else:
            hold = replace(hold, deadline=now + options.worker_timeout)
        opened.append(NodeHold(node, hold))
    yield OpenHolds(opened, staged)
    pods = [(turn.ledger.pending.get(hold.owner.name), node) for node, hold in opened]
    if len(turn.ledger.nodes) >= options.nominate_from:
        yield from (Nominate(pod, node) for pod, node in pods if pod)
    yield Requeue([pod for pod, _ in pods if pod])


def _yield_to_priority(turn: Turn, holds: Sequence[NodeHold]) -> Actions:
    """A gang that is slow to bind its first member has nothing to lose yet."""
    firm = [held for held in holds if held.hold.priority is None]
    if not firm or turn.has_bound_member():
        return
    if turn.now < (due := (firm[0].hold.since or 0.0) + _PATIENCE):
        yield RetryAt(due)
    else:
        yield PlaceHolds([NodeHold(n, replace(hold, priority=turn.priority)) for n, hold in firm])


def lost_set(ledger: Ledger, group: PendingGroup, cycle: Cycle) -> DropHolds | None:
    """Filter asks this, since the next member's call can come before the gang's next turn."""
    pod, constraints = cycle.pod, cycle.pod.constraints
    if not cycle.is_full_search or constraints.affinity or constraints.spreads:
        return None
    holds = ledger.holds_for(pod_owner(pod))
    lost = any(not hold.staged and _has_rejected(ledger, cycle, node) for node, hold in holds)
    if not lost:
        return None
    started = not ledger.allocations.keys().isdisjoint(ledger.gangs.get(group.key.name, ()))
    return DropHolds(holds if started else ledger.holds_of(group.key), _NOT_PASSED, pod)


def keep_for_replacement(handle: Handle, before: Pod, pod: Pod, now: float) -> PlaceHolds | None:
    """Hold the set of a member that has failed or is being deleted, while the others run."""
    ledger, info = handle.ledger, handle.ledger.node_infos.get(before.node or "")
    is_lost = (pod.finished or pod.terminating) and not (pod.succeeded or before.terminating)
    if not (pod.gang and info and is_lost and handle.is_ours(pod)):
        return None
    devices = info.node.reported_allocations.get(pod.uid) or before.devices or ()
    others_run = any(
        other.node and other.size and uid not in ledger.bound.leaving
        for uid, other in ledger.gangs.get(pod.gang.key, {}).items()
    )
    # If the set is held, the pod is making room for somebody.
    if not (devices and others_run) or info.layout.mask(devices) & info.on_hold:
        return None
    hold = Hold(
        owner=gang_owner(pod.gang.key),
        purpose=Purpose.GANG,
        devices=devices,
        holder=f"gang {pod.gang.key}",
        deadline=now + handle.options.replacement_timeout,
        priority=pod.priority,
        since=now,
        gang=pod.gang.key,
    )
    return PlaceHolds([NodeHold(info.node.name, hold)])


def _renamed(hold: Hold, key: str) -> Hold:
    owner = gang_owner(key) if hold.owner.kind is OwnerKind.GANG else hold.owner
    return replace(hold, owner=owner, gang=key, holder=f"gang {key}")
