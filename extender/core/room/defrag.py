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
from extender.core.room.clearing import FREE, Clearing, Price, clearings
from extender.core.room.sites import Allowance, Resident, Site, drawn_by, overdrawn

COOLDOWN = 3600.0
"""How long a pod that was moved stays put, by default."""
MOVES_PER_HOUR = 20
"""The default limit."""


class Wish(NamedTuple):
    key: str
    size: int
    kind: Hashable = None  # If one wish fails, later ones of its size and kind are not tried.


class Move(NamedTuple):
    resident: Resident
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
    sites: Iterable[Site],
    wishes: Iterable[Wish],
    now: float,
    most_moves: int,
    allowance: Allowance | None = None,
    rules: Rules | None = None,
) -> Plan:
    planner = _Planner(sites, now, allowance or {}, rules or Rules())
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
        self, sites: Iterable[Site], now: float, allowance: Allowance, rules: Rules
    ) -> None:
        self._now, self._rules = now, rules
        self._allowance = Counter(allowance)
        self._sites = {site.name: site for site in sites}
        self._fleet = Fleet()
        self._spare = 0  # Free devices in the whole fleet.
        self._queues: dict[int, list[Clearing]] = {}  # A heap for each size.
        self._joining: defaultdict[str, list[str]] = defaultdict(list)
        self._parting: defaultdict[str, list[str]] = defaultdict(list)
        for site in self._sites.values():
            self._occupy(site.name, site.busy | rules.held_against(None, site.name))

    def free(self, wish: Wish, most_moves: int) -> Freed | Obstacle:
        if spot := self._find(wish.key, wish.size):
            return self._commit(Freed(wish, *spot, ()))
        queue, unsuitable = self._queue(wish.size), []
        outcome: Freed | Obstacle = Obstacle.IMMOVABLE
        while queue and not isinstance(outcome, Freed):
            clearing = heapq.heappop(queue)
            if not self._is_current(clearing):
                continue
            if not self._suits(wish, clearing):
                unsuitable.append(clearing)
            elif overdrawn(self._allowance, clearing.blockers):
                outcome = Obstacle.BUDGET
            elif (moves := self._rehouse(clearing)) is None:
                outcome = Obstacle.NO_LANDING if outcome is Obstacle.IMMOVABLE else outcome
            elif len(moves) > most_moves:
                unsuitable.append(clearing)
                outcome = Obstacle.LIMIT
                break
            elif self._has_room(wish, clearing, moves):
                outcome = self._commit(Freed(wish, clearing.node, clearing.mask, moves))
            else:
                unsuitable.append(clearing)
        for clearing in unsuitable:
            heapq.heappush(queue, clearing)
        return outcome

    def _queue(self, size: int) -> list[Clearing]:
        if size not in self._queues:
            self._queues[size] = self._candidates(self._sites.values(), size)
            heapq.heapify(self._queues[size])
        return self._queues[size]

    def _candidates(self, sites: Iterable[Site], size: int) -> list[Clearing]:
        can_land = {each for each in range(1, size) if self._fleet.fits(each)}

        def price(resident: Resident) -> Price | None:
            if resident.leaving:
                return FREE
            if not resident.movable or resident.in_gang or resident.job.size not in can_land:
                return None
            return Price(FREE.rank, 1, resident.job.size * max(0.0, self._now - resident.since))

        return [clearing for site in sites for clearing in clearings(site, size, price)]

    def _is_current(self, clearing: Clearing) -> bool:
        site = self._sites[clearing.node]
        return not clearing.mask & site.barred and all(
            each in site.residents for each in clearing.blockers
        )

    def _suits(self, wish: Wish, clearing: Clearing) -> bool:
        nodes = self._rules.nodes_for(wish.key)
        held = self._rules.held_against(wish.key, clearing.node)
        return (nodes is None or clearing.node in nodes) and not clearing.mask & held

    def _has_room(self, wish: Wish, clearing: Clearing, moves: Sequence[Move]) -> bool:
        node = clearing.node
        joining = [move.resident.key for move in moves if move.node == node]
        parting = [each.key for each in clearing.blockers]
        return self._rules.has_room(
            wish.key, node, self._joining[node] + joining, self._parting[node] + parting
        )

    def _rehouse(self, clearing: Clearing) -> tuple[Move, ...] | None:
        """Seat the pods in the way, largest first, on trial."""
        movers = sorted(clearing.victims, key=lambda each: -each.job.size)
        hosts = self._fleet.hosts
        unused = (clearing.mask & ~hosts[clearing.node].busy).bit_count()
        if sum(each.job.size for each in movers) > self._spare - unused:
            return None
        before = {clearing.node: hosts[clearing.node].busy}
        self._occupy(clearing.node, before[clearing.node] | clearing.mask)
        moves = []
        for mover in movers:
            if (spot := self._find(mover.key, mover.job.size)) is None:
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
        movers = [move.resident for move in freed.moves]
        self._allowance -= drawn_by(movers)
        self._parting[freed.node] += [each.key for each in movers]
        site = self._sites[freed.node]
        # A mover's other devices stay busy, and serve a later wish without a second move.
        residents = (
            each._replace(leaving=each.leaving or each in movers) for each in site.residents
        )
        self._sites[freed.node] = site._replace(residents=tuple(residents))
        self._promise(freed.wish.key, freed.node, freed.mask)
        for move in freed.moves:
            self._promise(move.resident.key, move.node, move.mask)
        return freed

    def _promise(self, key: str, node: str, mask: int) -> None:
        self._joining[node].append(key)
        self._sites[node] = self._sites[node].without(mask)
        self._occupy(node, self._fleet.hosts[node].busy | mask)
        for size, queue in self._queues.items():
            for clearing in self._candidates([self._sites[node]], size):
                heapq.heappush(queue, clearing)

    def _occupy(self, node: str, busy: int) -> None:
        board, old = self._sites[node].board, self._fleet.hosts.get(node)
        self._spare += (old.busy.bit_count() if old else board.width) - busy.bit_count()
        self._fleet.put(Host(node, board, busy))
