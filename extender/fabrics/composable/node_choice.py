"""Finds the node that suits a pod in all but GPUs, and needs the fewest added."""

from typing import NamedTuple

from extender.core.pod import Pod
from extender.fabrics.composable.device_health import HEALTH, device_of, is_composable
from extender.fabrics.composable.hosts import Hosts
from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.objects import Request
from extender.kube.api import pod_path
from extender.records.constraints import PodConstraints, read_amounts, read_constraints, total
from extender.records.eligibility import Eligibility
from extender.scheduler.context import Context

_MOST_INSPECTED = 32


class Choice(NamedTuple):
    node: str
    model: str
    missing: int
    request: Request | None  # Ours, if the node has one already.


class Chooser:
    def __init__(
        self, extender: Context, hosts: Hosts, inventory: Inventory, max_gpus: int
    ) -> None:
        self._api, self._ledger = extender.api, extender.ledger
        self._hosts, self._inventory, self._max_gpus = hosts, inventory, max_gpus

    async def choose(self, pod: Pod, nodes: list[str]) -> Choice | None:
        """The answer holds at the moment of return."""
        choices = [choice for node in nodes if (choice := self._by_count(pod, node))]
        obj = await self._api.find(pod_path(pod.namespace, pod.name)) if choices else None
        if obj is None or obj["metadata"]["uid"] != pod.uid:
            return None
        eligibility, footprint = Eligibility(obj["spec"]), read_constraints(obj)
        ranked = [
            choice.node
            for choice in sorted(choices, key=lambda choice: (choice.missing, choice.node))
            if (host := self._hosts.growable.get(choice.node))
            and not eligibility.objection(self._ledger.nodes[choice.node], host.labels)
        ]
        for node in ranked[:_MOST_INSPECTED]:
            if await self._has_room(pod, footprint, node) and (choice := self._by_count(pod, node)):
                return choice
        return None

    def _by_count(self, pod: Pod, node: str) -> Choice | None:
        host, info = self._hosts.growable.get(node), self._ledger.node_infos.get(node)
        if not (host and info) or info.closed or info.holds:
            return None
        layout = info.layout
        missing = pod.size - (layout.board.everything & ~info.host.busy).bit_count()
        fits = 0 < missing <= self._max_gpus - len(layout.devices)
        if not (fits and layout.resource == pod.demand.resource and self._is_at_rest(node)):
            return None
        # CoHDI allows one request for each node and model, so somebody else's rules the node out.
        requests = [each for each in self._inventory.requests.on(node) if each.model == host.model]
        resources = [
            each for each in self._inventory.resources.on(node) if each.model == host.model
        ]
        ours = next((each for each in requests if each.is_ours), None)
        if any(each is not ours for each in requests) or any(
            ours is None or each.request != ours.name for each in resources
        ):
            return None
        if ours and (ours.deleted or ours.growth or ours.size != len(resources)):
            return None
        return Choice(node, host.model, missing, ours)

    def _is_at_rest(self, node: str) -> bool:
        """Whether the plugin's list is final, so that counting it cannot order too many."""
        info = self._ledger.node_infos[node]
        layout, resources = info.layout, self._inventory.resources.on(node)
        return all(
            each.source == HEALTH for each in info.restrictions if is_composable(each)
        ) and all(layout.mask([device_of(layout, each)]) for each in resources if each.uuid)

    async def _has_room(self, pod: Pod, footprint: PodConstraints, node: str) -> bool:
        tenants = [read_constraints(obj) for obj in await self._api.pods_on(node)]
        host = self._hosts.growable.get(node)
        if host is None or any(footprint.clashes_with(tenant) for tenant in tenants):
            return False
        allocatable, used = read_amounts(host.allocatable), total(t.requests for t in tenants)
        return all(
            used.get(name, 0) + amount <= allocatable.get(name, 0)
            for name, amount in footprint.requests.items()
            if amount and name != pod.demand.resource
        )
