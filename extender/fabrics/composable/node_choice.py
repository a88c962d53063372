"""Finds the node that suits a pod in all but GPUs, and needs the fewest added."""

from typing import NamedTuple

from extender.core.fit import Fit
from extender.core.holds import group_of
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.fabrics.composable.device_health import HEALTH, device_of, is_composable
from extender.fabrics.composable.hosts import Hosts
from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.objects import Request


class Choice(NamedTuple):
    node: str
    model: str
    missing: int
    request: Request | None  # Ours, if the node has one already.


class Chooser:
    def __init__(self, ledger: Ledger, hosts: Hosts, inventory: Inventory, max_gpus: int) -> None:
        self._ledger = ledger
        self._hosts, self._inventory, self._max_gpus = hosts, inventory, max_gpus

    def choose(self, pod: Pod, nodes: list[str]) -> Choice | None:
        fit = Fit(self._ledger, group_of(pod), pod.priority)
        choices = [choice for node in nodes if (choice := self._by_count(pod, node))]
        choices.sort(key=lambda choice: (choice.missing, choice.node))
        return next((each for each in choices if not fit.objection(pod, each.node)), None)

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
