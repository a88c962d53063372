"""The order of the policies, for one group's turn."""

from collections import Counter
from collections.abc import Generator, Hashable

from extender.core.gangs.members import GangMembers
from extender.core.holds import Owner, OwnerKind, Purpose
from extender.core.pending import Wait
from extender.core.pod import Pod
from extender.core.policies import (
    deadlock,
    defrag,
    gang,
    gang_events,
    lookahead,
    preemption,
    requeue,
    review,
    starvation,
)
from extender.core.policies.actions import Action, Actions, File, RetryAt, applying
from extender.core.policies.handle import Handle
from extender.core.policies.turn import Turn
from extender.core.queue import HEAD_START, Entry
from extender.core.room.prospects import shape

MAKING_ROOM = (
    preemption.adopt_nomination,
    preemption.preempt,
    lookahead.look_ahead,
    defrag.defragment,
    starvation.guard,
)
"""From the quickest remedy to the slowest. Each stands back if an earlier one has acted."""


def needs_turn(handle: Handle, key: Owner) -> bool:
    """Most pods are placed at their first try, and no policy has anything to do for them."""
    if key.kind is not OwnerKind.POD:
        return key.kind is OwnerKind.GANG
    if handle.queue.order_of(key):
        return True
    pod, group = handle.ledger.pending.get(key.name), handle.ledger.groups.get(key)
    if not (pod and group) or pod.uid in handle.ledger.allocations:
        return False
    return bool(pod.unschedulable or group.cycles or handle.ledger.holds_of(key))


def reconcile(handle: Handle, key: Owner, now: float) -> Actions:
    """Do for a group all that can be done now."""
    turn = Turn(handle, key, now)
    actions = _for_gang(turn, turn.members) if turn.members else _for_pod(turn)
    return applying(handle, key, _and_file(turn, actions), now)


def _for_pod(turn: Turn) -> Actions:
    if not turn.waiting or turn.waiting[0].demand.problem:
        return
    (pod,) = turn.waiting
    yield from review.review(turn)
    if turn.group.lacks_gpus(pod) or pod.may_await_victims:
        turn.plan_for([pod])
    yield from lookahead.count_patience(turn)
    yield from requeue.wake(turn)
    if turn.is_resting:
        yield RetryAt(turn.group.progress.rests_until)
    elif not requeue.is_away(turn, pod, HEAD_START):
        yield from _make_room(turn)


def _for_gang(turn: Turn, members: GangMembers) -> Actions:
    wait = yield from gang.admit(turn, members)
    wait = wait or (yield from gang.wait_for_fabric(turn)) or (yield from _place(turn, members))
    if turn.is_overtaken:
        return
    yield from requeue.wake(turn)
    yield from gang_events.tell(turn, wait)
    yield from deadlock.evict_if_stuck(turn, members)


def _place(turn: Turn, members: GangMembers) -> Generator[Action | None, None, Wait]:
    yield from review.review(turn)
    if turn.pods and not (turn.is_overtaken or turn.is_resting):
        yield from gang.place_on_free_sets(turn, members)
    if (clear_since := turn.group.progress.clear_since) is None:
        yield from _make_room(turn)
    elif not turn.is_overtaken:
        yield from gang.permit(turn, clear_since)
    return gang_events.describe(turn, members)


def _make_room(turn: Turn) -> Actions:
    for policy in MAKING_ROOM:
        if turn.pods and not (turn.is_overtaken or turn.is_resting):
            yield from policy(turn)


def _and_file(turn: Turn, actions: Actions) -> Actions:
    yield from actions
    if turn.is_overtaken:
        yield RetryAt(turn.now)
        return
    yield from requeue.withdraw_nominations(turn)
    yield File(_entry(turn))


def _entry(turn: Turn) -> Entry | None:
    """Groups share a line only if the policies would treat them alike."""
    group, pods = turn.group, turn.pods
    if not (pods or (turn.waiting and any(cycle.refused for cycle in group.cycles.values()))):
        return None
    if turn.members and not pods:
        return None
    first = turn.waiting[0]
    rules = {pod.constraints.node_rules for pod in pods or [first]}
    is_open = bool(pods) and not (turn.is_served() or turn.is_resting)
    plans = turn.plans()
    state = (
        is_open,
        Purpose.STARVATION in plans,
        bool(pods) and turn.now < starvation.starving_at(turn),
        any(requeue.is_away(turn, pod) for pod in turn.waiting),
        group.progress.out_of_patience,
        group.progress.declined,
    )
    likeness: Hashable = frozenset(Counter(_shape(turn, pod) for pod in pods or [first]).items())
    if members := turn.members:
        is_particular = members.started or plans or turn.scope or members.lone_leader
        segment = first.gang and first.gang.segment_size
        likeness = turn.key if is_particular else (likeness, members.domain_rule, segment)
    return Entry(
        (likeness, state),
        turn.order,
        turn.resource,
        rules.pop() if len(rules) == 1 else None,
        protect_size=first.size if is_open and not members and first.size > 1 else 0,
        awaits_share=turn.awaits_share,
    )


def _shape(turn: Turn, pod: Pod) -> Hashable:
    cycle, keys = turn.group.cycles.get(pod.uid), turn.ledger.selected_labels
    labels = frozenset(item for item in pod.labels.items() if item[0] in keys) if keys else None
    place = pod.namespace if labels or pod.volume_claims else None
    said = bool(cycle and cycle.refused), turn.group.word_on(pod) is not None
    return shape(pod), pod.may_preempt, pod.workload.limit, pod.volume_claims, labels, place, said
