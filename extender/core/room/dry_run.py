"""Tries sets for the pods of one group, and finds who would have to go. It changes no ledger."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from extender.core.board import Damage, union
from extender.core.disruption import Budget
from extender.core.fit import Fit
from extender.core.gangs.members import running_members
from extender.core.holds import Owner, OwnerKind, gang_source
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.room.candidates import (
    FREE,
    Candidate,
    NodeView,
    Price,
    RunningPod,
    candidate_at,
    candidates_on,
    total,
)
from extender.core.room.ways import Obstacle, Waiting

_NO_DAMAGE = Damage(())


class Rank(NamedTuple):
    """Less is better."""

    price: Price
    crowd: int  # How many pods must go, counting those that cost nothing.
    damage: Damage  # Of a set that is free.


class PlannedSet(NamedTuple):
    pod: Pod
    node: str
    mask: int
    rank: Rank
    blockers: tuple[Pod, ...] = ()  # Who must go first, if no earlier set of the plan has them.


class DryRun:
    """`group` is None to see the nodes as any pod of this priority would."""

    def __init__(self, way: Waiting, group: Owner | None, priority: int) -> None:
        self.way, self.ledger, self.group = way, way.ledger, group
        self.fit = Fit(way.ledger, group, priority)
        self.sets: list[PlannedSet] = []
        self.taken: defaultdict[str, int] = defaultdict(int)  # By node.
        self._priority = priority
        self._drawn: Counter[tuple[str, str]] = Counter()  # From each budget.

    def take(self, planned: PlannedSet) -> None:
        self.sets.append(planned)
        self.taken[planned.node] |= planned.mask
        self._remove(planned.blockers)
        self.fit.add(planned.pod, planned.node)

    def undo(self, keep: int = 0) -> None:
        """Give back all but the first so many sets."""
        while len(self.sets) > keep:
            planned = self.sets.pop()
            self.taken[planned.node] &= ~planned.mask
            self.fit.take_back(planned.node)
            self._restore(planned.blockers)

    def best_on(self, pod: Pod, node: str, *, local: bool = False) -> PlannedSet | None:
        """With `local`, leave out whatever depends on other nodes, which gives a lower bound."""
        best: PlannedSet | None = None
        for candidate, damage in self._candidates(pod, node):
            if best and best.rank <= (candidate.price, candidate.crowd, damage):
                break
            planned = self._complete(pod, node, candidate, damage, local=local)
            if planned and (best is None or planned.rank < best.rank):
                best = planned
        return best

    def all_on(self, pod: Pod, node: str) -> Iterator[PlannedSet]:
        for candidate, damage in list(self._candidates(pod, node, every_free=True)):
            if planned := self._complete(pod, node, candidate, damage):
                yield planned

    def at(self, pod: Pod, node: str, mask: int) -> PlannedSet | None:
        view = self.view(pod, node)
        if view is None or view.barred & mask or not view.board.is_valid(mask):
            return None
        return self._complete(pod, node, candidate_at(view, mask), _NO_DAMAGE)

    def info(self, node: str) -> NodeInfo | None:
        """A node that is closed for the sake of this gang is open to it."""
        info = self.ledger.node_infos.get(node)
        if info and info.restrictions and self.group and self.group.kind is OwnerKind.GANG:
            others = [r for r in info.restrictions if r.source != gang_source(self.group.name)]
            return NodeInfo(info.node, info.allocations, [*info.holds, *others])
        return info

    def view(self, pod: Pod, node: str) -> NodeView | None:
        info = self.info(node)
        if info is None or info.closed or info.layout.resource != pod.demand.resource:
            return None
        barred, running = info.withheld | self.taken.get(node, 0) | self.held_against(info, pod), []
        for uid, mask in info.owners.items():
            if uid in self.fit.removed:
                running.append(RunningPod(uid, mask, FREE))
                continue
            bound = self.ledger.bound.by_uid.get(uid)
            if bound is None or (price := self.way.price(bound)) is None:
                barred |= mask
            else:
                running.append(RunningPod(uid, mask, price))
        return NodeView(info.host.board, barred, running)

    def held_against(self, info: NodeInfo, pod: Pod) -> int:
        """The hold's own rule, but for backfill: a plan may not start for a long while."""
        return union(
            info.layout.mask(hold.devices)
            for hold in info.holds
            if not hold.is_outranked_by(self._priority)
            and not (self.group and (hold.group == self.group or hold.is_for_size_of(pod)))
        )

    def _candidates(
        self, pod: Pod, node: str, *, every_free: bool = False
    ) -> Iterator[tuple[Candidate, Damage]]:
        """The cheapest first."""
        if (view := self.view(pod, node)) is None or not view.board.fits(view.barred, pod.size):
            return
        choices = view.board.choices(view.busy, pod.size)
        for choice in choices if every_free else choices[:1]:
            yield Candidate(FREE, 0, choice.mask, ()), choice.damage
        if view.pods:
            found = candidates_on(view, pod.size, self._consents)
            yield from ((each, _NO_DAMAGE) for each in sorted(found) if each.blockers)

    def _complete(
        self, pod: Pod, node: str, candidate: Candidate, damage: Damage, *, local: bool = False
    ) -> PlannedSet | None:
        """Add those that must go for other resources, and the rest of their gangs."""
        objects = self.fit.local_objection if local else self.fit.objection
        going = self._pods_of(candidate.blockers)
        self._remove(going)
        try:
            if objects(pod, node) and not self._remove_more(pod, node, going, local=local):
                return None
            if self.way.takes_gangs_whole and not local and (mates := self._mates(going)):
                going += mates
                self._remove(mates)
                if objects(pod, node):
                    return None
            prices = [self.way.price(each) for each in going]
            if None in prices or not self._is_within_budgets(going, local=local):
                return None
        finally:
            self._restore(going)
        rank = Rank(total(filter(None, prices)), max(len(going), candidate.crowd), damage)
        return PlannedSet(pod, node, candidate.mask, rank, tuple(going))

    def _remove_more(self, pod: Pod, node: str, going: list[Pod], *, local: bool) -> bool:
        """As kube-scheduler does: remove all that may go, then put back the costliest first."""
        objects = self.fit.local_objection if local else self.fit.objection
        priced = [
            (bool(self._budgets(other)), price, other.uid, other)
            for other in self.ledger.bound.by_node.get(node, {}).values()
            if other.uid not in self.fit.removed and (price := self.way.price(other))
        ]
        others = [each[-1] for each in sorted(priced, reverse=True)]
        if pod.constraints.affinity and not local:
            others = [p for p in others if not self.fit.all_select(pod.constraints.affinity, p)]
        self._remove(others)
        if not others or objects(pod, node):
            self._restore(others)
            return False
        for other in others:
            self._restore([other])
            if objects(pod, node):
                self._remove([other])
                going.append(other)
        return True

    def _mates(self, going: Sequence[Pod]) -> list[Pod]:
        """The rest of each gang that these pods would leave with fewer than it needs."""
        mates = []
        leaving = self.ledger.bound.leaving
        for key in sorted({p.gang.key for p in going if p.gang and p.uid not in leaving}):
            running, least = running_members(self.ledger, key)
            staying = [each for each in running if each.uid not in self.fit.removed]
            if len(staying) < least:
                mates += [each for each in staying if each.size]
        return mates

    def _pods_of(self, blockers: Iterable[RunningPod]) -> list[Pod]:
        known, removed = self.ledger.bound.by_uid, self.fit.removed
        return [known[each.uid] for each in blockers if each.uid not in removed]

    def _remove(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self.fit.remove(pod)
            for budget in self._budgets(pod):
                self._drawn[budget[:2]] += 1

    def _restore(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            self.fit.restore(pod)
            for budget in self._budgets(pod):
                self._drawn[budget[:2]] -= 1

    # PodDisruptionBudgets.

    def _budgets(self, pod: Pod) -> list[Budget]:
        if not (self.way.evicts and self.ledger.budgets.by_namespace):
            return []
        leaving = pod.uid in self.ledger.bound.leaving
        return [] if leaving else self.ledger.budgets.charged_for(pod)

    def _consents(self, blockers: Sequence[RunningPod]) -> bool:
        return self.may_all_go(self._pods_of(blockers))

    def may_all_go(self, going: Sequence[Pod]) -> bool:
        self._remove(going)
        within = self._is_within_budgets(going, local=self.group is None)
        self._restore(going)
        return within

    def _is_within_budgets(self, going: Iterable[Pod], *, local: bool) -> bool:
        if any(self.breaks_budget(p, local=local) for p in going if p.uid not in self.way.excused):
            self.way.obstacles.add(Obstacle.BUDGET)
            return False
        return True

    def breaks_budget(self, pod: Pod, *, local: bool = False) -> bool:
        """For a pod that this run has removed. The API refuses one that is under two budgets."""
        budgets = self._budgets(pod)
        if len(budgets) != 1:
            return bool(budgets)
        name = budgets[0][:2]
        return (
            self._drawn[name] + (0 if local else self._drawn_by_others[name]) > budgets[0].allowed
        )

    @cached_property
    def _drawn_by_others(self) -> Counter[tuple[str, str]]:
        """By evictions that are decided but not yet made, of which no budget knows."""
        bound, budgets = self.ledger.bound, self.ledger.budgets
        pods = (bound.by_uid[uid] for uid in bound.leaving)
        charged = (each for pod in pods for each in budgets.charged_for(pod))
        return Counter((each.namespace, each.name) for each in charged)
