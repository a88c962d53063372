"""Wakes the pods that we refused and that now fit, and withdraws nominations that mean nothing.

kube-scheduler parks such a pod for five minutes unless some event arrives, and it sees no event
when a hold or a reservation lapses, or when our cache learns of a release later than its own did.
"""

from collections.abc import Collection, Iterator
from itertools import chain

from extender.core import allocate
from extender.core.allocate import Placement
from extender.core.holds import pod_owner
from extender.core.pod import Pod
from extender.core.policies.actions import Actions, Nominate, Requeue, RetryAt
from extender.core.policies.turn import Turn
from extender.core.queue import HEAD_START

WAKE_AGAIN = 60.0
"""A woken pod that stays away for so long was stopped by one of the scheduler's own filters."""

_MOST_NODES = 256  # With a set promised to a pod that has been woken.


def wake(turn: Turn) -> Actions:
    """For a lone pod, on any free set. A member wakes only for a set that is held for it."""
    for pod in turn.waiting:
        cycle = turn.group.cycles.get(pod.uid)
        if not (cycle and cycle.refused):
            continue
        if is_away(turn, pod):
            yield RetryAt(turn.group.woken_at[pod.uid] + WAKE_AGAIN)
        elif _has_held_set(turn, pod, cycle.feasible):
            yield Requeue([pod])
        elif turn.members:
            continue
        elif turn.handle.queue.nodes_promised >= _MOST_NODES:
            yield RetryAt(turn.now + HEAD_START / 8)
        elif placement := next(_free_sets(turn, pod, cycle.feasible), None):
            yield Requeue([pod], placement)
            yield RetryAt(turn.now + HEAD_START)


def is_away(turn: Turn, pod: Pod, within: float = WAKE_AGAIN) -> bool:
    """Whether the pod was lately woken, and the scheduler has not called since."""
    woken_at = turn.group.woken_at.get(pod.uid)
    return woken_at is not None and turn.now < woken_at + within


def withdraw_nominations(turn: Turn) -> Actions:
    """The scheduler keeps room for a nominee, even one that it has just failed to place."""
    ledger = turn.ledger
    for pod in turn.waiting:
        cycle = turn.group.cycles.get(pod.uid)
        if not pod.nominated or pod.nominated in ledger.unmanaged or not turn.is_unplaced(pod):
            continue
        # From 1.35 the scheduler nominates the node to which it is about to bind a pod.
        passed = cycle and not cycle.is_full_search and not cycle.refused
        is_binding = passed and cycle and cycle.pod.unschedulable == pod.unschedulable
        is_held = any(held.node == pod.nominated for held in ledger.holds_for(pod_owner(pod)))
        if (pod.unschedulable or pod.gang) and not (is_held or is_binding):
            yield Nominate(pod, None)


def _has_held_set(turn: Turn, pod: Pod, feasible: Collection[str]) -> bool:
    return allocate.held_placement(turn.ledger, pod, feasible, turn.now) is not None


def _free_sets(turn: Turn, pod: Pod, feasible: Collection[str]) -> Iterator[Placement]:
    ledger = turn.ledger
    through = allocate.through_holds(ledger, pod, feasible, turn.now)
    tiers = ledger.fleets[pod.demand.resource].tiers(pod.size, feasible)
    for host in chain(*(hosts for _, hosts in tiers), through.hosts.values() if through else ()):
        if mask := host.board.best(host.busy | turn.handle.queue.promised(host.name), pod.size):
            yield Placement(host.name, ledger.node_infos[host.name].layout.ids(mask))
    yield from (Placement(name, ()) for name in sorted(ledger.unmanaged) if name in feasible)
