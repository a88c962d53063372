"""Finds a set for each of some pods, among some nodes."""

import heapq
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from itertools import count, groupby
from typing import NamedTuple

from extender.core.board import Damage
from extender.core.holds import Owner, size_owner
from extender.core.pending import likeness
from extender.core.pod import Pod
from extender.core.room.candidates import FREE, Price, room_for, total
from extender.core.room.dry_run import DryRun, PlannedSet, Rank
from extender.core.room.prospects import STRIDE, Prospect, Prospects, prospect_on, shape
from extender.core.room.ways import FreeOnly, Obstacle, Waiting
from extender.core.steps import Steps

Admits = Callable[[Pod, str], bool]
"""Whether a node is to be tried for a pod at all."""

_MOST_EXACT = 12  # Pods, for a search that tries every arrangement.
_EFFORT = 4000  # The most sets that it tries.
_LOWEST = Rank(FREE, -1, Damage(()))
_ABOVE_NOBODY = -(2**31)


class Plan(NamedTuple):
    sets: Sequence[PlannedSet]
    landings: Sequence[PlannedSet] = ()  # For the replacements of the pods that are moved.

    @property
    def price(self) -> Price:
        return total(each.rank.price for each in self.sets)

    @property
    def blockers(self) -> list[Pod]:
        return [pod for each in self.sets for pod in each.blockers]


class Search:
    """One attempt for one group. Call `survey` first."""

    def __init__(self, way: Waiting, group: Owner, priority: int, admits: Admits) -> None:
        self.way, self.ledger, self.admits = way, way.ledger, admits
        self.dry = DryRun(way, group, priority)
        self.revision = way.ledger.revision
        self._group, self._priority = group, priority
        self._prospects: dict[Hashable, dict[str, Prospect]] = {}
        self._barred: set[tuple[str, int]] = set()  # Sets whose pods had nowhere to land.
        self._tries = count(1)
        self._effort = _EFFORT

    def survey(
        self, known: Prospects, pods: Sequence[Pod], also: Collection[str] = (), *, reprice: bool
    ) -> Steps[None]:
        """`also` has nodes that may be open to this group alone, besides those of its holds."""
        for key, pod in {shape(pod): pod for pod in pods}.items():
            found = self._prospects[key] = yield from known.of(self.way, pod, reprice=reprice)
            holds = self.ledger.holds_of(self._group)
            holds += self.ledger.holds_for(size_owner(pod.demand.resource, pod.size))
            eligible = self.ledger.node_labels.eligible(pod.constraints.node_rules)
            for node in sorted(eligible & {*also, *(held.node for held in holds)}):
                if prospect := prospect_on(self.dry, pod, node):
                    found[node] = prospect
                yield from self._pace()

    def options(self, pod: Pod, nodes: Collection[str] | None = None) -> dict[str, Prospect]:
        known = self._prospects[shape(pod)]
        names = known if nodes is None else known.keys() & nodes
        return {name: known[name] for name in names if self.admits(pod, name)}

    def greedy(self, pods: Sequence[Pod], nodes: Collection[str] | None = None) -> Steps[int]:
        """Take the best set for each pod in turn. Says how many got one."""
        before = len(self.dry.sets)
        for _, alike in groupby(pods, likeness):
            yield from self._take_for(list(alike), nodes)
        return len(self.dry.sets) - before

    def exact(self, pods: Sequence[Pod], nodes: Collection[str], agrees: Admits) -> Steps[bool]:
        """Try every arrangement of a few pods, as far as the effort lasts."""
        if not pods or len(pods) > _MOST_EXACT:
            return not pods
        pod, depth = pods[0], len(self.dry.sets)
        last = self.dry.sets[-1] if depth else None
        # Pods that nothing tells apart need be tried in one order only.
        is_twin = last and _twins(last.pod, pod)
        for node in sorted(self.options(pod, nodes)):
            for planned in list(self.dry.all_on(pod, node)) if agrees(pod, node) else ():
                self._effort -= 1
                if self._effort < 0:
                    return False
                if last and is_twin and (node, planned.mask) < (last.node, last.mask):
                    continue
                self.dry.take(planned)
                yield from self._pace()
                if (yield from self.exact(pods[1:], nodes, agrees)):
                    return True
                self.dry.undo(depth)
        return False

    def conclude(self) -> Plan | None:
        """The sets taken so far. None if some pod on them has nowhere to land."""
        sets = list(self.dry.sets)
        landings = self._landings(sets) if self.way.moves else []
        self.dry.undo()
        return None if landings is None else Plan(sets, landings)

    def still_stands(self, plan: Plan) -> bool:
        """Whether a plan may be carried out, although the ledger changed while it was made."""
        changed = set(self.ledger.changed_since(self.revision))
        dry = DryRun(self.way, self._group, self._priority)
        blockers = {pod.uid for pod in plan.blockers}
        for planned in (*plan.sets, *plan.landings):
            if planned.node in changed or planned.node not in self.ledger.node_infos:
                again = dry.at(planned.pod, planned.node, planned.mask)
                if again is None or any(pod.uid not in blockers for pod in again.blockers):
                    return False
                dry.take(again)
        return True

    def _take_for(self, pods: list[Pod], nodes: Collection[str] | None) -> Steps[None]:
        """Each node's rank is a lower bound, so few nodes need a full check."""
        options = self.options(pods[0], nodes)
        heap = [(self._bound(node, each.rank), node) for node, each in options.items()]
        heapq.heapify(heap)
        for pod in pods:
            best: PlannedSet | None = None
            tried = []
            while heap and not (best and best.rank <= heap[0][0]):
                bound, node = heapq.heappop(heap)
                planned = self._best_on(pod, node)
                if planned or pod.constraints.spreads:  # A spread may let it in later.
                    tried.append((planned.rank if planned else bound, node))
                if planned and (best is None or planned.rank < best.rank):
                    best = planned
                yield from self._pace()
            if best is None or self.dry.at(pod, best.node, best.mask) is None:
                return
            self.dry.take(self._leaving_most_room(best) if len(pods) > 1 else best)
            cheaper = {best.node, *(blocker.node for blocker in best.blockers)}
            for entry in tried:
                if entry[1] not in cheaper:
                    heapq.heappush(heap, entry)
            for node in sorted(options.keys() & cheaper):
                heapq.heappush(heap, (_LOWEST, node))

    def _bound(self, node: str, rank: Rank) -> Rank:
        return _LOWEST if self.dry.taken.get(node) else rank

    def _best_on(self, pod: Pod, node: str) -> PlannedSet | None:
        if not self.way.moves:
            return self.dry.best_on(pod, node)
        for planned in sorted(self.dry.all_on(pod, node), key=lambda each: each.rank):
            if (node, planned.mask) not in self._barred:
                depth = len(self.dry.sets)
                self.dry.take(planned)
                landings = self._landings([planned], bar=False)
                self.dry.undo(depth)
                if landings is not None:
                    return planned
        return None

    def _leaving_most_room(self, planned: PlannedSet) -> PlannedSet:
        """Where sets cross, the one that spares the larger sets can spoil two of its own size."""
        view, size = self.dry.view(planned.pod, planned.node), planned.pod.size
        if view is None or planned.rank.crowd:
            return planned
        masks = (planned.mask, *(choice.mask for choice in view.board.choices(view.busy, size)))
        best = max(masks, key=lambda mask: room_for(view.board, view.busy | mask, size))
        return planned._replace(mask=best)

    def _landings(self, sets: Sequence[PlannedSet], *, bar: bool = True) -> list[PlannedSet] | None:
        """Each goes straight to a set that is free already, so no move waits for another."""
        trial = DryRun(FreeOnly(self.ledger, self.way.now), self._group, _ABOVE_NOBODY)
        for planned in self.dry.sets:
            trial.take(planned._replace(blockers=()))
        movers = [
            (pod, planned)
            for planned in sets
            for pod in planned.blockers
            if pod.uid not in self.ledger.bound.leaving
        ]
        for pod, planned in sorted(movers, key=lambda mover: -mover[0].size):
            landing = next(self._free_sets(trial, pod), None)
            if landing is None:
                self.way.obstacles.add(Obstacle.NO_LANDING)
                self._barred.update([(planned.node, planned.mask)] if bar else [])
                return None
            trial.take(landing)
        return trial.sets[len(self.dry.sets) :]

    def _free_sets(self, trial: DryRun, pod: Pod) -> Iterator[PlannedSet]:
        """The least damaging of the nodes that the plan has used, and the first of the others."""
        eligible = self.ledger.node_labels.eligible(pod.constraints.node_rules)
        own = (held.node for held in self.ledger.holds_of(self._group))  # The plan replaces these.
        used = sorted({*own, *(node for node, mask in trial.taken.items() if mask)})
        tiers = self.ledger.fleets[pod.demand.resource].tiers(pod.size, eligible)
        unused = (host.name for _, hosts in tiers for host in hosts if host.name not in used)
        found = [trial.best_on(pod, node) for node in used]
        found.append(next(filter(None, (trial.best_on(pod, node) for node in unused)), None))
        return iter(sorted(filter(None, found), key=lambda each: each.rank))

    def _pace(self) -> Steps[None]:
        if next(self._tries) % STRIDE == 0:
            yield


def _twins(one: Pod, other: Pod) -> bool:
    same_segment = (one.gang and one.gang.segment) == (other.gang and other.gang.segment)
    return likeness(one) == likeness(other) and same_segment and not one.constraints.terms
