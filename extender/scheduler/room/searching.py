"""Searches many nodes for many pods, without holding up the verbs."""

import asyncio
from collections.abc import Callable, Hashable, Iterable

from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.room.candidates import Candidate
from extender.scheduler.room.state import Room
from extender.scheduler.room.wants import Want

_STRIDE = 400  # Work between two turns of the event loop, about half a millisecond's.
_PLAN = 16  # Planning one node, against looking one up.
_SECOND_CHANCES = 8  # Winners passed over for having become dearer.

Planner = Callable[[NodeInfo, Pod], Candidate | None]


class Search:
    """One round of searches. Pods that are alike share what was found on each node."""

    def __init__(self, room: Room, plan: Planner) -> None:
        self._room, self._plan = room, plan
        self._found: dict[Hashable, dict[str, tuple[NodeInfo, Candidate | None]]] = {}
        self._hopeless: set[object] = set()
        self._work = 0

    async def best(self, want: Want, nodes: Iterable[str], scope: Hashable) -> Candidate | None:
        """The cheapest clearing, true of the ledger until the caller next awaits.

        `scope` stands for `nodes`: it is equal for two calls only if they are.
        """
        await self._pace(_PLAN)
        alike = self._likeness(want)
        exactly = alike, scope, want.nodes, want.pod.tolerations, frozenset(want.declined)
        if exactly in self._hopeless:
            return None
        found = self._found.setdefault(alike, {})
        candidates_on = {}
        for name in list(nodes):
            if candidate := await self._look(want, name, found):
                candidates_on[name] = candidate
        # The ledger moved on meanwhile, so plan the winner once more.
        second_chances = _SECOND_CHANCES
        while candidates_on:
            best = min(candidates_on.values())
            del candidates_on[best.node]
            found.pop(best.node, None)
            if not self._room.wants.may_use(want, best.node):
                continue
            again = self._plan(self._room.ledger.node_infos[best.node], want.pod)
            if again and (again.price <= best.price or not second_chances):
                return again
            if again:
                candidates_on[best.node] = again
                second_chances -= 1
            await self._pace(_PLAN + len(candidates_on) // 4)
        self._hopeless.add(exactly)
        return None

    async def _look(
        self, want: Want, name: str, found: dict[str, tuple[NodeInfo, Candidate | None]]
    ) -> Candidate | None:
        await self._pace(2)
        if not self._room.wants.may_use(want, name):
            return None
        info = self._room.ledger.node_infos[name]
        known = found.get(name)
        if known is None or known[0] is not info:
            known = found[name] = info, self._plan(info, want.pod)
            self._work += _PLAN
        return known[1]

    def _likeness(self, want: Want) -> Hashable:
        pod = want.pod
        if self._room.ledger.holds_for(pod.uid):
            return pod.uid
        seeks = want.footprint.seeks if want.footprint else ()
        return pod.demand.resource, pod.size, pod.priority, seeks

    async def _pace(self, work: int) -> None:
        self._work += work
        if self._work >= _STRIDE:
            self._work = 0
            await asyncio.sleep(0)


def in_queue_order(wants: Iterable[Want]) -> list[Want]:
    return sorted(wants, key=lambda want: want.pod.queue_order)
