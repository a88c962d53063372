"""Gives the GPUs that we composed back to the pool.

The operator detaches only while no GPU of the node is in use, so a whole node must be idle, and it
stays closed until the detach ends. All of its composed GPUs then go at once.
"""

import logging
import math
from http import HTTPStatus

from extender.core.holds import Restriction
from extender.core.node_info import NodeInfo
from extender.core.words import counted
from extender.fabrics.composable.client import CohdiClient
from extender.fabrics.composable.device_health import RETURNING, device_of
from extender.fabrics.composable.hosts import Hosts
from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.objects import Request
from extender.fabrics.composable.settings import ComposableSettings
from extender.kube.errors import ApiError
from extender.records.pods import read_pod
from extender.runtime.loops import for_each
from extender.scheduler.context import Context
from extender.scheduler.controllers.holds import store_holds

log = logging.getLogger(__name__)

_CLOSED = "its composed GPUs are going back to the pool"
_LEAVING = "it is going back to the pool"


class ScaleDown:
    def __init__(
        self, extender: Context, settings: ComposableSettings, hosts: Hosts, inventory: Inventory
    ) -> None:
        self._extender, self._ledger, self._settings = extender, extender.ledger, settings
        self._hosts, self._inventory = hosts, inventory
        self._client = CohdiClient(extender, inventory)
        self._due: dict[str, float] = {}  # By idle node, when its GPUs go.
        self._returned = extender.metrics.counter("composable_returned_gpus", "GPUs given back")

    def hurry(self, node: str) -> None:
        """Skip the wait if the node is idle now: other nodes may need what it has."""
        self._due[node] = self._extender.clock()

    async def give_back(self) -> None:
        if not self._inventory.is_current:
            self._due.clear()  # We cannot tell what the nodes did meanwhile.
            return
        nodes = {request.node for request in self._inventory.our_requests()}
        self._due = {node: due for node, due in self._due.items() if node in nodes}
        await for_each(sorted(nodes | self._ledger.held_or_restricted), self._review)

    async def _review(self, node: str) -> None:
        info = self._ledger.node_infos.get(node)
        if info is None or info.node.fault:
            return
        ours = [each for each in self._inventory.requests.on(node) if each.is_ours]
        standing = [each for each in ours if not each.deleted]
        closure, now = _closure(info), self._extender.clock()
        if not standing:
            if closure and not ours:
                self._ledger.remove_restriction(node, closure)
        elif _is_busy(info) or any(each.growth for each in standing):
            self._due.pop(node, None)
            if closure:
                await self._reopen(node, standing)
        elif closure or self._due.setdefault(node, now + self._settings.idle) <= now:
            self._due.pop(node, None)
            # No await since the node was seen idle, and a bind in flight would have an allocation.
            self._ledger.add_restriction(node, closure or self._new_closure(info, standing))
            await self._withdraw(node, standing)

    def _new_closure(self, info: NodeInfo, requests: list[Request]) -> Restriction:
        names = {request.name for request in requests}
        resources = self._inventory.resources.on(info.node.name)
        devices = {device_of(info.layout, each) for each in resources if each.request in names}
        return Restriction(
            source=RETURNING,
            blocked=_CLOSED,
            withheld=tuple((device, _LEAVING) for device in sorted(devices)),
            deadline=math.ceil(self._extender.clock() + self._settings.deadline),
        )

    async def _withdraw(self, node: str, requests: list[Request]) -> None:
        extender, host = self._extender, self._hosts.title(node)
        await store_holds(extender, node)
        # A pod that bypassed us may be on the node, and not yet in our watch.
        pods = [
            read_pod(obj, extender.settings.resources) for obj in await extender.api.pods_on(node)
        ]
        info = self._ledger.node_infos.get(node)
        if any(pod and pod.size for pod in pods) or info is None or _is_busy(info):
            await self._reopen(node, requests)
            return
        for request in requests if _closure(info) else ():
            try:
                await self._client.withdraw(request)
            except ApiError as error:
                if error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                    return
                if error.status != HTTPStatus.FORBIDDEN:
                    raise
                message = f"Cannot give back the composed GPUs of {host}: {error}"
                extender.events.node(node, "GivingBackFailed", message, warning=True)
                self._ledger.remove_restriction(node, Restriction(source=RETURNING))
                return
            self._returned.inc(request.size)
            message = f"Giving back {counted(request.size, f'idle {request.model} GPU')} of {host}"
            log.info("%s", message)
            extender.events.node(node, "GivingBackGpus", message, topic=f"back/{request.version}")

    async def _reopen(self, node: str, requests: list[Request]) -> None:
        """A deletion that we or a predecessor gave up on must not land under a new pod."""
        for request in requests:
            await self._client.fence(request)
        self._ledger.remove_restriction(node, Restriction(source=RETURNING))


def _closure(info: NodeInfo) -> Restriction | None:
    return next((each for each in info.restrictions if each.source == RETURNING), None)


def _is_busy(info: NodeInfo) -> bool:
    return bool(info.allocations or info.used or info.holds)
