"""Holds a set that is about to come clear, before a smaller pod can spoil it.

The scheduler retries small pods within milliseconds of a departure, so filter calls `protect`
before it places one. `look_ahead` does the same where pods are terminating, and there is more time.
"""

from collections.abc import Iterator

from extender.core import allocate
from extender.core.allocate import Placement
from extender.core.board import union
from extender.core.holds import Owner, Purpose
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.policies.actions import Action, Actions, RetryAt
from extender.core.policies.handle import Handle
from extender.core.policies.turn import Turn
from extender.core.room.candidates import FREE, Price
from extender.core.room.dry_run import DryRun, PlannedSet
from extender.core.room.search import Plan
from extender.core.room.ways import Waiting

_TERMINATING = "the pods on them are terminating"


class _Older(Waiting):
    """Waits for the pods that a waiting one found there. Only those are sure to drain."""

    def __init__(self, ledger: Ledger, now: float, patience: float, than: float) -> None:
        super().__init__(ledger, now, patience)
        self._than = than

    def price_to_go(self, pod: Pod) -> Price | None:
        return Price(0, pod.size) if pod.size and self.started(pod) < self._than else None


def look_ahead(turn: Turn) -> Actions:
    if not (turn.options.look_ahead and turn.ledger.bound.leaving) or turn.gpus <= 1:
        return
    if turn.is_served() or turn.is_room_coming() or turn.scope:
        return
    plan = yield from turn.plan(Waiting(turn.ledger, turn.now, turn.options.patience))
    if plan and plan.blockers and (turn.members or _can_be_entered(turn, plan.sets[0])):
        yield from hold_coming(turn, plan)


def hold_coming(turn: Turn, plan: Plan) -> Iterator[Action]:
    """For a plan whose sets are free, or have only pods that are leaving."""
    if turn.members and not turn.is_within_share():
        return
    leaving = turn.ledger.bound.leaving
    began = min((leaving.get(pod.uid, turn.now) for pod in plan.blockers), default=turn.now)
    holds = turn.holds_for(plan, Purpose.LOOK_AHEAD, began + turn.options.patience)
    reason = _TERMINATING if plan.blockers else "a smaller pod was about to take them"
    yield turn.place(holds, reason)


def count_patience(turn: Turn) -> Actions:
    """However many larger pods wait, idle sets are kept from a pod for one `patience` in all."""
    progress, now = turn.group.progress, turn.now
    if turn.members or progress.out_of_patience:
        return
    kept = progress.kept_for + (0 if progress.kept_since is None else now - progress.kept_since)
    if kept >= turn.options.patience - 1e-6:
        yield turn.remember(out_of_patience=True)
    elif _is_kept_waiting(turn, turn.waiting[0]):
        yield turn.remember(kept_since=now, kept_for=kept)
        yield RetryAt(now + turn.options.patience - kept)
    elif progress.kept_since is not None:
        yield turn.remember(kept_since=None, kept_for=kept)


def may_spoil(handle: Handle, small: Pod, node: str) -> bool:
    """Whether `protect` could have anything to do before the pod enters this node."""
    ledger = handle.ledger
    if not (handle.options.look_ahead and handle.queue.protected):
        return False
    # A pod that had to wait is now offered a set that somebody has just left.
    draining = small.unschedulable is not None
    if not draining and ledger.bound.leaving.keys().isdisjoint(ledger.node_infos[node].allocations):
        return False
    return not allocate.is_out_of_patience(ledger, small)


def protect(
    handle: Handle, small: Pod, placement: Placement, now: float
) -> tuple[Owner, list[Action]] | None:
    """What to do for a larger pod whose set this placement would spoil, if there is one."""
    if not may_spoil(handle, small, placement.node):
        return None
    info = handle.ledger.node_infos[placement.node]
    for turn in _larger(handle, small, placement.node, now):
        taken = info.layout.mask(placement.devices)
        if actions := list(_protect(turn, small, placement.node, taken)):
            return turn.key, actions
    return None


def _larger(handle: Handle, small: Pod, node: str, now: float) -> Iterator[Turn]:
    """Of each larger size, the first pod that could use the node and need not give way."""
    info = handle.ledger.node_infos[node]
    starving = now - small.created > handle.options.starvation_after
    lines = [
        (-line.entry.protect_size, line.groups[0], line)
        for line in handle.queue.protected.values()
        if line.entry.protect_size > small.size
        and -line.entry.order[0] >= small.priority
        and line.entry.resource == small.demand.resource
    ]
    done = set()
    for size, _, line in sorted(lines, key=lambda each: each[:2]):
        rules = line.entry.rules
        if size in done or -size not in info.host.board.sizes:
            continue
        if rules and (
            rules.mismatch(node, info.node.labels) or rules.untolerated(info.node.taints)
        ):
            continue
        for order, key in line.groups:
            if starving and small.queue_order < order:
                break
            turn = Turn(handle, key, now)
            if turn.waiting and not turn.is_served():
                turn.plan_for(turn.waiting)
                if turn.not_declined(turn.pods[0], node):
                    done.add(size)
                    yield turn
                break


def _protect(turn: Turn, small: Pod, node: str, taken: int) -> Iterator[Action]:
    ledger, patience, (pod,) = turn.ledger, turn.options.patience, turn.pods

    def best(way: Waiting, without: int = 0) -> PlannedSet | None:
        dry = DryRun(way, turn.key, pod.priority)
        dry.taken[node] = without
        return dry.best_on(pod, node)

    if coming := best(Waiting(ledger, turn.now, patience)):
        if coming.mask & taken and not turn.is_room_coming():
            yield from hold_coming(turn, Plan([coming]))
        return
    older = _Older(ledger, turn.now, patience, turn.group.since)
    if small.unschedulable is None or turn.group.progress.gambled or best(older, taken):
        return
    # The last set that nobody has entered since the pod began to wait, if it is half drained.
    if (last := best(older)) and last.rank.price != FREE and 2 * last.rank.price.pods <= pod.size:
        holds = turn.holds_for(Plan([last]), Purpose.LOOK_AHEAD, turn.now + patience)
        reason = "they are draining, and smaller pods have entered the node's other sets"
        yield turn.place(holds, reason)
        yield turn.remember(gambled=True)


def _can_be_entered(turn: Turn, planned: PlannedSet) -> bool:
    """Piecemeal, unlike a set that comes clear all at once."""
    owners = turn.ledger.node_infos[planned.node].owners
    return bool(planned.mask & ~owners.get(planned.blockers[0].uid, 0))


def _is_kept_waiting(turn: Turn, pod: Pod) -> bool:
    cycle = turn.group.cycles.get(pod.uid)
    for name, idle in turn.ledger.idle_holds.items() if cycle and cycle.refused else ():
        if idle.look_ahead and cycle and name in cycle.feasible:
            info = turn.ledger.node_infos[name]
            closed = (hold for hold in info.holds if not hold.is_open_to(pod, turn.now))
            masks = [(h.purpose is Purpose.LOOK_AHEAD, info.layout.mask(h.devices)) for h in closed]
            busy = info.used | info.withheld | union(mask for ahead, mask in masks if not ahead)
            if any(ahead for ahead, _ in masks) and info.host.board.fits(busy, pod.size):
                return True
    return False
