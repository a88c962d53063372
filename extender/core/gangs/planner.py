"""Chooses the domains of a gang, and a set in them for every member or for none."""

from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple, TypeVar

from extender.core.constraints import PodTerm
from extender.core.gangs.domains import Domain, Domains
from extender.core.membership import DomainRule
from extender.core.pending import likeness
from extender.core.pod import Pod
from extender.core.room.candidates import FREE, Price, total
from extender.core.room.prospects import Prospect
from extender.core.room.search import Plan, Search
from extender.core.steps import Steps

_MOST_COMPARED = 8  # Whole plans, where their prices differ.
_LANDING_TRIES = 8
_FEW = 64

K = TypeVar("K")

Split = Callable[[str], Hashable]
"""Equal for the nodes of one domain, or with one value of some labels."""
_Scope = tuple[Price, set[str]]
"""Some nodes, and what a plan on them is likely to cost."""


class Bounds(NamedTuple):
    """Where a gang may go."""

    domains: Domains
    rule: DomainRule
    placed: Sequence[tuple[Pod, str]] = ()  # Its members that have a node, the majority's first.
    topology_labels: Sequence[str] = ()


class Shortfall(NamedTuple):
    """The nearest that a gang came."""

    domain: Domain | None
    room: int


class _Unit(NamedTuple):
    """Members that must stay together: a segment, or those with affinity to one another."""

    pods: list[Pod]
    split: Split | None
    home: Domain | None  # Where members that are placed have fixed it.


class GangPlanner:
    def __init__(self, search: Search, pods: Sequence[Pod], bounds: Bounds) -> None:
        self.shortfall = Shortfall(None, 0)
        self._search, self._bounds, self._ledger = search, bounds, search.ledger
        self._pods = pods
        self._kinds = Counter(likeness(pod) for pod in pods)
        samples = {likeness(pod): pod for pod in pods}
        self._options = {kind: search.options(pod) for kind, pod in samples.items()}
        self._nodes = {n for options in self._options.values() for n in options}
        self._nodes &= bounds.domains.of.keys()

    def could_fit(self) -> Steps[bool]:
        """A quick test, which passes whenever there is a plan."""
        for scope in self._scopes():
            if scope:
                return True
            yield
        return False

    def plan(self) -> Steps[Plan | None]:
        """The cheapest plan. Among equals, the tightest domain, which spares the roomier ones."""
        best: Plan | None = None
        compared = 0
        for scope in self._scopes():
            if scope is None:
                yield
                continue
            estimate, nodes = scope
            # Spanning domains must spare a pod or a priority, and not only some work.
            fields = 2 if best and self._spans(nodes) else None
            if best and (best.price[:fields] <= estimate[:fields] or compared >= _MOST_COMPARED):
                continue
            if plan := (yield from self._plan_in(nodes)):
                compared += 1
                if best is None or plan.price[:fields] < best.price[:fields]:
                    best = plan
                if best.price == FREE:
                    break
        return best

    # Choosing where to look.

    def _scopes(self) -> Iterator[_Scope | None]:
        """Groups of nodes that may be enough, the most wished for first. None is a pause."""
        bounds = self._bounds
        yield None
        homes = [bounds.domains.of[n] for _, n in bounds.placed if n in bounds.domains.of]
        groups = {domain: self._nodes & nodes for domain, nodes in bounds.domains.nodes.items()}
        if bounds.rule is not DomainRule.NONE:
            single = {home: groups[home] for home in homes[:1]} if bounds.placed else groups
            yield from self._ranked(single, lambda domain: not domain.name, self._note)
        if bounds.rule is DomainRule.REQUIRED:
            return
        if (room := self._room(self._nodes)) < len(self._pods):
            self.shortfall = Shortfall(None, room)
            return
        if bounds.rule is DomainRule.PREFERRED:
            yield from self._ranked({"": set().union(*(groups[home] for home in homes))}, bool)
            yield from self._fewest_domains()
        yield self._estimate(self._nodes), self._nodes

    def _fewest_domains(self) -> Iterator[_Scope | None]:
        """Within one value of the nearest label above the domain, then of the next, and so on."""
        domain_of, keys = self._bounds.domains.of.__getitem__, self._bounds.topology_labels
        splits: list[Split] = [domain_of, *(partial(self._values, (key,), False) for key in keys)]
        for level, above in enumerate([*splits[1:], lambda _: ""], 1):
            narrowed = {}
            for value, nodes in _grouped(self._nodes, above).items():
                narrowed[value] = yield from self._fewest(nodes, splits[:level])
            domains = {value: len(set(map(domain_of, nodes))) for value, nodes in narrowed.items()}
            yield from self._ranked(narrowed, domains.__getitem__)

    def _ranked(
        self,
        groups: Mapping[K, set[str]],
        last: Callable[[K], int],
        too_small: Callable[[K, int], None] = lambda *_: None,
    ) -> Iterator[_Scope | None]:
        ranked = []
        for number, (key, nodes) in enumerate(groups.items(), 1):
            if (room := self._room(nodes) if nodes else 0) < len(self._pods):
                too_small(key, room)
            else:
                rank = self._estimate(nodes), last(key), room, self._extent(nodes), min(nodes)
                ranked.append((rank, nodes))
            if number % _FEW == 0:
                yield None
        yield from ((rank[0], nodes) for rank, nodes in sorted(ranked))

    def _extent(self, nodes: set[str]) -> int:
        domains = self._bounds.domains
        return len(domains.nodes[domains.of[min(nodes)]])

    def _spans(self, nodes: set[str]) -> bool:
        return len({self._bounds.domains.of[node] for node in nodes}) > 1

    def _fewest(self, nodes: set[str], splits: Sequence[Split]) -> Steps[set[str]]:
        """At each level, the roomiest groups until one can take the rest, and then the tightest."""
        whole = max((pod.gang.segment_size or 1 for pod in self._pods if pod.gang), default=1)
        for split in reversed(splits):
            left: list[tuple[int, str, set[str]]] = []
            for number, group in enumerate(_grouped(nodes, split).values(), 1):
                domains = _grouped(group, self._bounds.domains.of.__getitem__).values()
                insort(
                    left, (sum(self._room(d) // whole * whole for d in domains), min(group), group)
                )
                if number % _FEW == 0:
                    yield
            nodes, rest = set(), len(self._pods)
            while left and rest > 0:
                room, _, group = left.pop(next((i for i, g in enumerate(left) if g[0] >= rest), -1))
                nodes |= group
                rest -= room
        return nodes

    def _room(self, nodes: Collection[str]) -> int:
        """No more members fit there. Beyond their number, it is the room for the smallest."""
        rooms = {
            kind: sum([each.room for each in self._among(kind, nodes)]) for kind in self._kinds
        }
        seated = sum(min(count, rooms[kind]) for kind, count in self._kinds.items())
        most = max(rooms.values())
        return max(most, seated) if seated == len(self._pods) else seated

    def _among(self, kind: Hashable, nodes: Collection[str]) -> list[Prospect]:
        options = self._options[kind]
        return [options[node] for node in options.keys() & nodes]

    def _estimate(self, nodes: Collection[str]) -> Price:
        """Of the commonest kind of member. A node's later sets may cost nothing more."""
        ((kind, needed),) = self._kinds.most_common(1)
        prices = []
        for rank, room in sorted(self._among(kind, nodes)):
            if needed <= 0:
                break
            prices.append(rank.price)
            needed -= room
        return total(prices)

    def _note(self, domain: Domain | None, room: int) -> None:
        known, known_room = self.shortfall
        if room > known_room or (room == known_room > 0 and domain and known and domain < known):
            self.shortfall = Shortfall(domain, room)

    # Placing the members there.

    def _plan_in(self, nodes: set[str]) -> Steps[Plan | None]:
        search, units = self._search, self._units()
        for _ in range(_LANDING_TRIES):
            placed = 0
            for order in self._orders(units, nodes):
                placed = max(placed, (yield from self._place(order, nodes)))
                if placed == len(self._pods):
                    break
                search.dry.undo()
            else:
                pods = [pod for unit in units for pod in unit.pods]
                agrees = partial(self._agrees, {p.uid: unit for unit in units for p in unit.pods})
                if not (yield from search.exact(pods, nodes, agrees)):
                    search.dry.undo()
                    domain = None if self._spans(nodes) else self._bounds.domains.of[min(nodes)]
                    self._note(domain, placed)
                    return None
            if plan := search.conclude():
                return plan
        return None

    def _orders(self, units: list[_Unit], nodes: set[str]) -> Iterator[list[_Unit]]:
        """Unlike members get two tries: the largest first, and the choosiest first."""
        yield units
        if len(self._kinds) > 1:
            choices = {kind: len(self._among(kind, nodes)) for kind in self._kinds}
            yield [
                unit._replace(pods=sorted(unit.pods, key=lambda pod: choices[likeness(pod)]))
                for unit in units
            ]

    def _place(self, units: Iterable[_Unit], nodes: set[str]) -> Steps[int]:
        search, dry = self._search, self._search.dry
        cells: dict[Hashable, list[tuple[Price, int, str, set[str]]]] = {}
        for pods, split, home in units:
            if split is None:
                yield from search.greedy(pods, nodes)
                continue
            level = getattr(split, "args", split)
            if level not in cells:
                cells[level] = sorted(
                    (self._estimate(cell), self._room(cell), min(cell), cell)
                    for cell in _grouped(nodes, split).values()
                )
            depth = len(dry.sets)
            for entry in list(cells[level]):
                _, room, first, cell = entry
                is_away = home not in (None, self._bounds.domains.of[first])
                if is_away or (len(self._kinds) == 1 and room < len(pods)):
                    continue
                if (yield from search.greedy(pods, cell)) == len(pods):
                    break
                dry.undo(depth)
                if home is None and len(self._pods) > _FEW:
                    cells[level].remove(entry)  # Or a large gang would try it for every segment.
        return len(dry.sets)

    def _agrees(self, units: Mapping[str, _Unit], pod: Pod, node: str) -> bool:
        """Whether the node is where the pod's unit is."""
        _, split, home = unit = units[pod.uid]
        if split is None:
            return True
        mates = (each.node for each in self._search.dry.sets if units[each.pod.uid] is unit)
        is_home = home in (None, self._bounds.domains.of[node])
        return is_home and next(map(split, mates), None) in (None, split(node))

    def _units(self) -> list[_Unit]:
        """The largest first. Within one, a member comes after those that it must be near."""
        grouped: defaultdict[tuple[int | None, tuple[PodTerm, ...]], list[Pod]] = defaultdict(list)
        ties = self._ties()
        for pod in self._pods:
            segment = pod.gang.segment if pod.gang else None
            grouped[segment, ties.get(pod.uid, ())].append(pod)
        units = []
        for (segment, terms), pods in grouped.items():
            keys = tuple(sorted({term.topology_key for term in terms}))
            split = partial(self._values, keys, segment is not None)
            mates = (n for p, n in self._bounds.placed if p.gang and p.gang.segment == segment)
            homes = filter(None, map(self._bounds.domains.of.get, mates))
            home = None if segment is None else next(homes, None)
            first = {kind: at for at, kind in enumerate(dict.fromkeys(map(likeness, pods)))}
            pods.sort(key=lambda p: (self._follows(p), -p.size, first[likeness(p)]))
            units.append(_Unit(pods, split if keys or segment is not None else None, home))
        return sorted(units, key=lambda unit: (unit.split is None, -len(unit.pods)))

    def _ties(self) -> dict[str, tuple[PodTerm, ...]]:
        """By UID, the terms of affinity by which a member selects others, or they select it."""
        ties: dict[str, tuple[PodTerm, ...]] = {}
        selects = self._search.dry.fit.all_select
        for terms in dict.fromkeys(pod.constraints.affinity for pod in self._pods):
            chosen = [p for p in self._pods if terms and selects(terms, p)]
            if chosen:
                owners = (pod for pod in self._pods if pod.constraints.affinity == terms)
                ties = dict.fromkeys((pod.uid for pod in chain(chosen, owners)), terms) | ties
        return ties

    def _follows(self, pod: Pod) -> bool:
        return not self._search.dry.fit.all_select(pod.constraints.affinity, pod)

    def _values(self, keys: Sequence[str], by_domain: bool, node: str) -> Hashable:
        known = self._ledger.nodes.get(node)
        labels = tuple(known.labels.get(key, "") if known else "" for key in keys)
        return (self._bounds.domains.of[node] if by_domain else ()), labels


def _grouped(nodes: Iterable[str], split: Callable[[str], K]) -> dict[K, set[str]]:
    groups: dict[K, set[str]] = {}
    for node in sorted(nodes):
        groups.setdefault(split(node), set()).add(node)
    return groups
