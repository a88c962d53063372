"""Whether members can run on one node together.

kube-scheduler's filters see one pod at a time, so they pass a node to each of two members that
exclude one another. Only that gap is closed here, and only for plans that share a node.
"""

from collections.abc import Iterable, Sequence

from extender.core.pod import Pod
from extender.kube.api import Api, node_path, pod_path
from extender.records.constraints import (
    Amounts,
    PodConstraints,
    read_amounts,
    read_constraints,
    read_requests,
    total,
)
from extender.runtime.loops import for_each

_MEMORY = 60.0  # How long a node's spare resources are believed.


class Sharing:
    """What has been looked up for one gang."""

    def __init__(self, api: Api) -> None:
        self.even_share = 0  # What the busiest node must take if the gang is spread evenly.
        self._api = api
        self._footprints: dict[str, PodConstraints] = {}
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
        *others, own = footprints = [self._footprints[pod.uid] for pod in pods]
        if any(map(own.excludes, others)):
            return False
        for spread in own.spreads:
            alike = sum(spread.pods.matches(each.labels) for each in footprints)
            if spread.over_hosts and alike > max(spread.skew, self.even_share):
                return False
        if node not in self._spare:
            return True
        needed = total(each.requests for each in footprints)
        # A resource that the node does not list is one that the scheduler was told to ignore.
        spare = self._spare[node][1]
        return all(amount <= spare.get(resource, amount) for resource, amount in needed.items())

    async def look_up(self, pods: Iterable[Pod], nodes: Iterable[str], now: float) -> None:
        async def read_pod(pod: Pod) -> None:
            if obj := await self._api.find(pod_path(pod.namespace, pod.name)):
                self._footprints[pod.uid] = read_constraints(obj)

        async def read_node(name: str) -> None:
            node = await self._api.find(node_path(name)) or {}
            whole = read_amounts(node.get("status", {}).get("allocatable"))
            used = total(read_requests(obj["spec"]) for obj in await self._api.pods_on(name))
            spare = {resource: has - used.get(resource, 0) for resource, has in whole.items()}
            self._spare[name] = now, spare

        await for_each([pod for pod in pods if pod.uid not in self._footprints], read_pod)
        await for_each([name for name in nodes if name not in self._spare], read_node)
