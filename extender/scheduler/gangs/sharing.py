"""Whether members can run on one node together.

kube-scheduler's filters see one pod at a time, so they pass a node to each of two members that
exclude one another. Only that gap is closed here, and only for plans that share a node.
"""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import NamedTuple

from extender.core.pod import Pod
from extender.kube.api import PODS, UNFINISHED, Api, node_path, pod_path
from extender.records.base import Json
from extender.records.footprints import (
    HOSTNAME,
    REQUIRED,
    Amounts,
    read_amounts,
    read_requests,
    total,
)
from extender.records.selector import Selector
from extender.runtime.loops import for_each

_MEMORY = 60.0  # How long a node's spare resources are believed.


class Footprint(NamedTuple):
    requests: Amounts
    ports: frozenset[tuple[str, int]]  # On the host.
    repels: tuple[Selector, ...]
    spreads: tuple[tuple[Selector, int], ...]  # Over hosts, with the skew allowed.


def read_footprint(obj: Json) -> Footprint:
    spec = obj["spec"]
    containers = chain(spec.get("initContainers") or (), spec.get("containers") or ())
    anti_affinity = (spec.get("affinity") or {}).get("podAntiAffinity") or {}
    return Footprint(
        read_requests(spec),
        frozenset(
            (port.get("protocol", "TCP"), port["hostPort"])
            for container in containers
            for port in container.get("ports") or ()
            if port.get("hostPort")
        ),
        tuple(
            Selector.from_object(term["labelSelector"])
            for term in anti_affinity.get(REQUIRED) or ()
            if term.get("labelSelector") is not None
        ),
        tuple(
            (Selector.from_object(rule["labelSelector"]), rule["maxSkew"])
            for rule in spec.get("topologySpreadConstraints") or ()
            if (rule["topologyKey"], rule["whenUnsatisfiable"]) == (HOSTNAME, "DoNotSchedule")
            and rule.get("labelSelector") is not None
        ),
    )


class Sharing:
    """What has been looked up for one gang."""

    def __init__(self, api: Api) -> None:
        self.rounds = 0  # The least that the busiest node must take if the gang is spread evenly.
        self._api = api
        self._footprints: dict[str, Footprint] = {}
        self._spare: dict[str, tuple[float, Amounts]] = {}

    def forget_old(self, now: float) -> None:
        self._spare = {n: seen for n, seen in self._spare.items() if now - seen[0] < _MEMORY}

    def knows(self, node: str, pods: Sequence[Pod]) -> bool:
        return node in self._spare and all(pod.uid in self._footprints for pod in pods)

    def surely(self, node: str, pods: Sequence[Pod]) -> bool:
        return self.knows(node, pods) and self.perhaps(node, pods)

    def perhaps(self, node: str, pods: Sequence[Pod]) -> bool:
        """Whether nothing that is known stops the last of these pods from joining the others."""
        if not all(pod.uid in self._footprints for pod in pods):
            return True
        *others, pod = pods
        own = self._footprints[pod.uid]
        for other in others:
            theirs = self._footprints[other.uid]
            if own.ports & theirs.ports or _repels(own, other) or _repels(theirs, pod):
                return False
        for selector, skew in own.spreads:
            if sum(selector.matches(each.labels) for each in pods) > max(skew, self.rounds):
                return False
        if node not in self._spare:
            return True
        needed = total(self._footprints[each.uid].requests for each in pods)
        # A resource that the node does not list is one that the scheduler was told to ignore.
        spare = self._spare[node][1]
        return all(amount <= spare.get(resource, amount) for resource, amount in needed.items())

    async def look_up(self, pods: Iterable[Pod], nodes: Iterable[str], now: float) -> None:
        async def read_pod(pod: Pod) -> None:
            if obj := await self._api.find(pod_path(pod.namespace, pod.name)):
                self._footprints[pod.uid] = read_footprint(obj)

        async def read_node(name: str) -> None:
            node = await self._api.find(node_path(name)) or {}
            whole = read_amounts(node.get("status", {}).get("allocatable"))
            there = self._api.items(PODS, {"fieldSelector": f"spec.nodeName={name},{UNFINISHED}"})
            used = total([read_requests(obj["spec"]) async for obj in there])
            spare = {resource: has - used.get(resource, 0) for resource, has in whole.items()}
            self._spare[name] = now, spare

        await for_each([pod for pod in pods if pod.uid not in self._footprints], read_pod)
        await for_each([name for name in nodes if name not in self._spare], read_node)


def _repels(footprint: Footprint, other: Pod) -> bool:
    return any(selector.matches(other.labels) for selector in footprint.repels)
