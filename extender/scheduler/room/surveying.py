"""Learns which nodes a waiting pod's selectors match.

A pod that is short by count is offered no node at all, so no filter call can tell us.
"""

from cachetools import TTLCache

from extender.core.selector import Requirement
from extender.kube.api import NODES, pod_path
from extender.records.constraints import Term, read_constraints
from extender.scheduler.context import Context
from extender.scheduler.room.wants import Want

_FRESH = 300.0


class Surveyor:
    def __init__(self, extender: Context) -> None:
        self._extender = extender
        self._matching: TTLCache[tuple[Term, ...], frozenset[str]] = TTLCache(
            256, _FRESH, extender.clock
        )

    async def read_pod(self, want: Want) -> None:
        if want.footprint is None:
            obj = await self._extender.api.find(pod_path(want.pod.namespace, want.pod.name))
            if obj and obj["metadata"]["uid"] == want.pod.uid:
                want.footprint = read_constraints(obj)

    async def survey(self, want: Want) -> None:
        if self._extender.clock() - want.surveyed_at < _FRESH:
            return
        await self.read_pod(want)
        if terms := want.footprint.terms if want.footprint else ():
            nodes = self._matching.get(terms)
            if nodes is None:
                nodes = self._matching[terms] = await self._list(terms)
            want.nodes = nodes
        want.surveyed_at = self._extender.clock()

    async def _list(self, terms: tuple[Term, ...]) -> frozenset[str]:
        names = set()
        for term in terms:
            query = {"labelSelector": ",".join(filter(None, map(_text, term.labels.requirements)))}
            async for node in self._extender.api.items(NODES, query):
                metadata = node["metadata"]
                if term.matches(metadata["name"], metadata.get("labels") or {}):
                    names.add(metadata["name"])
        return frozenset(names)


def _text(requirement: Requirement) -> str:
    """Enough of a requirement to shorten the list. Each node is matched in full afterwards."""
    if requirement.operator == "In":
        return f"{requirement.key} in ({','.join(sorted(requirement.values))})"
    return requirement.key if requirement.operator == "Exists" else ""
