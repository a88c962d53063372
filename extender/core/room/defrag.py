"""Plans the moves that free whole sets.

Wishes are served in turn, each by the fewest moves. Every move goes straight to a set that is
free already, so no move waits for another, and a plan that is cut short leaves no pod homeless.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from extender.core.fleet import Fleet, Host
from extender.core.room.candidates import FREE, Candidate, Price, candidates_on
from extender.core.room.node_view import Allowance, NodeView, RunningPod, drawn_by, overdrawn

COOLDOWN = 3600.0
"""How long a pod that was moved stays put, by default."""
MOVES_PER_HOUR = 20
"""The default limit."""


class Wish(NamedTuple):
    key: str
    size: int
    kind: Hashable = None  # If one wish fails, later ones of its size and kind are not tried.


class Move(NamedTuple):
    running: RunningPod
    node: str
    mask: int


class Freed(NamedTuple):
    wish: Wish
    node: str
    mask: int
    moves: tuple[Move, ...]  # All of them from `node`.


class Obstacle(StrEnum):
    IMMOVABLE = "no set can be freed by moving only movable pods onto free sets"
    NO_LANDING = "the pods in the way have nowhere to land"
    BUDGET = "a disruption budget protects the pods in the way"
    LIMIT = "it would take more moves than the limit allows"


@dataclass
class Plan:
    freed: list[Freed] = field(default_factory=list)
    unmet: list[tuple[Wish, Obstacle]] = field(default_factory=list)

    @property
    def moves(self) -> int:
        return sum(len(each.moves) for each in self.freed)


class Rules:
    """What limits pods apart from devices; by default nothing. Keys are residents' or wishes'."""

    def nodes_for(self, key: str) -> Collection[str] | None:
        """The nodes that this pod may run on; None for all."""
        return None

    def has_room(self, key: str, node: str, joining: Sequence[str], parting: Sequence[str]) -> bool:
        """Whether the node has room for this pod, once others have joined it and left it."""
        return True

    def held_against(self, key: str | None, node: str) -> int:
        """The devices that are held for others than this wish; with no key, for anybody."""
        return 0


def plan_moves(
    views: Iterable[NodeView],
    wishes: Iterable[Wish],
    now: float,
    most_moves: int,
    allowance: Allowance | None = None,
    rules: Rules | None = None,
) -> Plan:
    planner = _Planner(views, now, allowance or {}, rules or Rules())
    plan = Plan()
    hopeless: dict[Hashable, Obstacle] = {}
    for wish in wishes:
        alike = wish.size, wish.kind
        outcome = hopeless.get(alike) or planner.free(wish, most_moves)
        if isinstance(outcome, Freed):
            plan.freed.append(outcome)
            most_moves -= len(outcome.moves)
        else:
            hopeless[alike] = outcome
            plan.unmet.append((wish, outcome))
    return plan


class _Planner:
    def __init__(
        self, views: Iterable[NodeView], now: float, allowance: Allowance, rules: Rules
    ) -> None:
        self._now, self._rules = now, rules
        self._allowance = Counter(allowance)
        self._views = {view.name: view for view in views}
        self._fleet = Fleet()
        self._spare = 0  # Free devices in the whole fleet.
        self._queues: dict[int, list[Candidate]] = {}  # A heap for each size.
        self._joining: defaultdict[str, list[str]] = defaultdict(list)
        self._parting: defaultdict[str, list[str]] = defaultdict(list)
        for view in self._views.values():
            self._occupy(view.name, view.busy | rules.held_against(None, view.name))

    def free(self, wish: Wish, most_moves: int) -> Freed | Obstacle:
        if spot := self._find(wish.key, wish.size):
            return self._commit(Freed(wish, *spot, ()))
        queue, unsuitable = self._queue(wish.size), []
        outcome: Freed | Obstacle = Obstacle.IMMOVABLE
        while queue and not isinstance(outcome, Freed):
            candidate = heapq.heappop(queue)
            if not self._is_current(candidate):
                continue
            if not self._suits(wish, candidate):
                unsuitable.append(candidate)
            elif overdrawn(self._allowance, candidate.blockers):
                outcome = Obstacle.BUDGET
            elif (moves := self._rehouse(candidate)) is None:
                outcome = Obstacle.NO_LANDING if outcome is Obstacle.IMMOVABLE else outcome
            elif len(moves) > most_moves:
                unsuitable.append(candidate)
                outcome = Obstacle.LIMIT
                break
            elif self._has_room(wish, candidate, moves):
                outcome = self._commit(Freed(wish, candidate.node, candidate.mask, moves))
            else:
                unsuitable.append(candidate)
        for candidate in unsuitable:
            heapq.heappush(queue, candidate)
        return outcome

    def _queue(self, size: int) -> list[Candidate]:
        if size not in self._queues:
            self._queues[size] = self._candidates(self._views.values(), size)
            heapq.heapify(self._queues[size])
        return self._queues[size]

    def _candidates(self, views: Iterable[NodeView], size: int) -> list[Candidate]:
        can_land = {each for each in range(1, size) if self._fleet.fits(each)}

        def price(running: RunningPod) -> Price | None:
            if running.leaving:
                return FREE
            if not running.movable or running.in_gang or running.workload.size not in can_land:
                return None
            return Price(FREE.rank, 1, running.workload.size * max(0.0, self._now - running.since))

        return [candidate for view in views for candidate in candidates_on(view, size, price)]

    def _is_current(self, candidate: Candidate) -> bool:
        view = self._views[candidate.node]
        return not candidate.mask & view.barred and all(
            each in view.residents for each in candidate.blockers
        )

    def _suits(self, wish: Wish, candidate: Candidate) -> bool:
        nodes = self._rules.nodes_for(wish.key)
        held = self._rules.held_against(wish.key, candidate.node)
        return (nodes is None or candidate.node in nodes) and not candidate.mask & held

    def _has_room(self, wish: Wish, candidate: Candidate, moves: Sequence[Move]) -> bool:
        node = candidate.node
        joining = [move.running.key for move in moves if move.node == node]
        parting = [each.key for each in candidate.blockers]
        return self._rules.has_room(
            wish.key, node, self._joining[node] + joining, self._parting[node] + parting
        )

    def _rehouse(self, candidate: Candidate) -> tuple[Move, ...] | None:
        """Seat the pods in the way, largest first, on trial."""
        movers = sorted(candidate.victims, key=lambda each: -each.workload.size)
        hosts = self._fleet.hosts
        unused = (candidate.mask & ~hosts[candidate.node].busy).bit_count()
        if sum(each.workload.size for each in movers) > self._spare - unused:
            return None
        before = {candidate.node: hosts[candidate.node].busy}
        self._occupy(candidate.node, before[candidate.node] | candidate.mask)
        moves = []
        for mover in movers:
            if (spot := self._find(mover.key, mover.workload.size)) is None:
                break
            node, mask = spot
            before.setdefault(node, hosts[node].busy)
            self._occupy(node, hosts[node].busy | mask)
            self._joining[node].append(mover.key)
            moves.append(Move(mover, node, mask))
        for move in moves:
            self._joining[move.node].pop()
        for node, busy in before.items():
            self._occupy(node, busy)
        return tuple(moves) if len(moves) == len(movers) else None

    def _find(self, key: str, size: int) -> tuple[str, int] | None:
        """The free set that destroys the least. The room of pods that are moving is not free."""
        for _, hosts in self._fleet.tiers(size, self._rules.nodes_for(key)):
            for host in hosts:
                if self._rules.has_room(key, host.name, self._joining[host.name], ()):
                    return host.name, host.board.choices(host.busy, size)[0].mask
        return None

    def _commit(self, freed: Freed) -> Freed:
        movers = [move.running for move in freed.moves]
        self._allowance -= drawn_by(movers)
        self._parting[freed.node] += [each.key for each in movers]
        view = self._views[freed.node]
        # A mover's other devices stay busy, and serve a later wish without a second move.
        residents = (
            each._replace(leaving=each.leaving or each in movers) for each in view.residents
        )
        self._views[freed.node] = view._replace(residents=tuple(residents))
        self._promise(freed.wish.key, freed.node, freed.mask)
        for move in freed.moves:
            self._promise(move.running.key, move.node, move.mask)
        return freed

    def _promise(self, key: str, node: str, mask: int) -> None:
        self._joining[node].append(key)
        self._views[node] = self._views[node].without(mask)
        self._occupy(node, self._fleet.hosts[node].busy | mask)
        for size, queue in self._queues.items():
            for candidate in self._candidates([self._views[node]], size):
                heapq.heappush(queue, candidate)

    def _occupy(self, node: str, busy: int) -> None:
        board, old = self._views[node].board, self._fleet.hosts.get(node)
        self._spare += (old.busy.bit_count() if old else board.width) - busy.bit_count()
        self._fleet.put(Host(node, board, busy))
