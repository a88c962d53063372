"""Moves movable pods out of a waiting group's way. `fabricfit defrag` calls the same planner."""

from collections.abc import Sequence
from typing import NamedTuple

from extender.core.holds import Hold, NodeHold, Owner, OwnerKind, Purpose
from extender.core.ledger import Ledger
from extender.core.node import PastMove
from extender.core.pod import Pod
from extender.core.policies.actions import Actions, Evict, PlaceHolds, RetryAt
from extender.core.policies.turn import Turn
from extender.core.room.moves import HOUR, Moving, why_unknowable
from extender.core.room.search import Plan
from extender.core.room.ways import Obstacle
from extender.core.steps import Steps


class Move(NamedTuple):
    pod: Pod
    landing: NodeHold

    def makes_room_for(self, holds: Sequence[NodeHold]) -> NodeHold:
        """The set that the pod is on, or else one that needs its CPU or memory."""
        devices, here = {*(self.pod.devices or ())}, [h for h in holds if h.node == self.pod.node]
        return max(here, key=lambda held: len(devices.intersection(held.hold.devices)))


class MovePlan(NamedTuple):
    holds: Sequence[NodeHold]  # For the group.
    moves: Sequence[Move]


def defragment(turn: Turn) -> Actions:
    ledger, options = turn.ledger, turn.options
    if not (options.defrag and ledger.budgets.are_known) or turn.gpus <= 1 or turn.scope:
        return
    if turn.is_served() or any(why_unknowable(ledger, pod) for pod in turn.pods):
        return
    if spare_gpus(ledger, turn.key, turn.resource, turn.priority) < turn.gpus:
        return
    if turn.now < turn.group.progress.moves_at:
        yield RetryAt(turn.group.progress.moves_at)
        return
    yield turn.remember(moves_at=turn.now + options.defrag_every)
    planned = yield from plan_moves(turn)
    if isinstance(planned, MovePlan) and planned.moves:
        yield from carry_out(turn, planned)
    elif planned in (Obstacle.LIMIT, Obstacle.IMMOVABLE):
        # Time alone can lift these, but only while a past move still counts.
        counts_since = turn.now - 2 * max(HOUR, options.move_limits.cooldown)
        if any(move.at > counts_since for move in ledger.past_moves()):
            yield RetryAt(turn.now + 10 * options.defrag_every)


def spare_gpus(ledger: Ledger, key: Owner, resource: str, priority: int) -> int:
    """Moves free no GPU, so a plan has only those that are idle and not kept from the group."""
    if ledger.drains_below(priority):
        return ledger.free_gpus[resource] + ledger.draining_gpus[resource]
    own = ((ledger.node_infos[node], hold) for node, hold in ledger.holds_of(key))
    idle = (info.layout.mask(hold.devices) & ~info.used for info, hold in own)
    return ledger.free_gpus[resource] + sum(mask.bit_count() for mask in idle)


def plan_moves(turn: Turn) -> Steps[MovePlan | Obstacle]:
    """The fewest moves that free a set for each of the turn's pods."""
    limits = turn.options.move_limits
    # A gang may need a pod as large as its members out of its domain.
    largest = turn.pods[0].size - 1 if len(turn.pods) == 1 else max(pod.size for pod in turn.pods)
    way = Moving(turn.ledger, turn.now, limits, largest)
    plan = yield from turn.plan(way)
    if plan is None:
        return max(way.obstacles, key=list(Obstacle).index, default=Obstacle.IMMOVABLE)
    if len(plan.landings) > way.moves_left:
        return Obstacle.LIMIT
    grace = max((each.pod.constraints.grace for each in plan.landings), default=0.0)
    deadline = turn.now + grace + limits.hold
    return MovePlan(turn.holds_for(plan, Purpose.DEFRAG, deadline), _moves(turn, plan, deadline))


def carry_out(turn: Turn, planned: MovePlan) -> Actions:
    landings = [move.landing for move in planned.moves]
    yield turn.place(list(planned.holds), "defragmentation")
    yield PlaceHolds(landings)
    past = [
        PastMove(pod.owner or "", turn.now, node, hold.devices)
        for pod, (node, hold) in planned.moves
    ]
    message = f"Moved to free GPUs for {turn.name}; a set is held for its replacement"
    movers = [move.pod for move in planned.moves]
    yield Evict(movers, Purpose.DEFRAG.value, message, [*planned.holds, *landings], past)


def _moves(turn: Turn, plan: Plan, deadline: float) -> list[Move]:
    moves = []
    for pod, node, mask, _, _ in plan.landings:
        hold = Hold(
            owner=Owner(OwnerKind.CONTROLLER, pod.owner or ""),
            purpose=Purpose.DEFRAG,
            devices=turn.ledger.node_infos[node].layout.ids(mask),
            holder=f"the replacement of {pod.namespaced_name}",
            deadline=deadline,
            since=turn.now,
        )
        moves.append(Move(pod, NodeHold(node, hold)))
    return moves
