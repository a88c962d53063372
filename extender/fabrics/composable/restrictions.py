"""Keeps each node's restrictions and holds in line with CoHDI's objects."""

import math

from extender.core.board import union
from extender.core.holds import Hold, Purpose, Restriction, pod_owner
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.fabrics.composable.device_health import (
    JUDGED,
    TRANSIT,
    UNSURE,
    HealthCheck,
    is_composable,
)
from extender.fabrics.composable.hosts import Hosts
from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.settings import ComposableSettings
from extender.fabrics.restrictions import replace_entries
from extender.scheduler.context import Context

_FIRST_READING = 15.0
_UNREAD = "GPUs were changing here, and CoHDI's resources have not been read yet"


class Restrictor:
    """It never awaits, so a GPU passes from withheld to held with no gap for another pod."""

    def __init__(
        self, extender: Context, settings: ComposableSettings, hosts: Hosts, inventory: Inventory
    ) -> None:
        self._extender, self._ledger, self._settings = extender, extender.ledger, settings
        self._hosts, self._inventory = hosts, inventory

    def close_changing_nodes(self) -> None:
        """A term begins by serving, and only then reads what happened to these nodes meanwhile."""
        deadline = math.ceil(self._extender.clock() + _FIRST_READING)
        for node in sorted(self._ledger.held_or_restricted):
            if any(each.source == TRANSIT for each in self._ledger.node_infos[node].restrictions):
                closure = Restriction(source=UNSURE, blocked=_UNREAD, deadline=deadline)
                self._ledger.add_restriction(node, closure)

    def update_all(self) -> None:
        inventory = self._inventory
        nodes = {*inventory.resources.by_node, *inventory.requests.by_node, *self._hosts.arrivals}
        for node in sorted(nodes | self._ledger.held_or_restricted):
            self.update(node)

    def update(self, node: str) -> None:
        info = self._ledger.node_infos.get(node)
        # A node at fault is closed, and its stored restrictions may be unread.
        if info and not info.node.fault and self._inventory.is_ready:
            self._restrict(info)
            self._hold(self._ledger.node_infos[node])

    def _restrict(self, info: NodeInfo) -> None:
        node, hosts = info.node.name, self._hosts
        last = {each.source: each for each in info.restrictions if is_composable(each)}
        resources = self._inventory.resources.on(node)
        if not (last or resources or node in hosts.growable):
            return
        wanted = HealthCheck(
            layout=info.layout,
            resources=resources,
            last=last,
            arrivals=hosts.arrivals.pop(node, set()),
            watching_since=hosts.watching_since or 0.0,
            withhold_warning=self._settings.withhold_warning,
            patience=self._settings.deadline,
            now=self._extender.clock(),
        ).verdict()
        judged = [each for each in last.values() if each.source in JUDGED]
        replace_entries(self._ledger, node, judged, wanted)

    def _hold(self, info: NodeInfo) -> None:
        node, now = info.node.name, self._extender.clock()
        present = [hold for hold in info.holds if hold.purpose is Purpose.COMPOSING]
        wanted = [
            _hold_for(info, pod, request.growth.deadline.timestamp())
            for request in self._inventory.requests.on(node)
            if request.is_ours
            and request.growth
            and request.growth.deadline.timestamp() > now
            and (pod := self._ledger.pending.get(request.growth.uid))
        ]
        replace_entries(self._ledger, node, present, wanted)


def _hold_for(info: NodeInfo, pod: Pod, deadline: float) -> Hold:
    """The node's free GPUs, and how many are still to come."""
    layout = info.layout
    owned = (mask for uid, mask in info.owners.items() if uid != pod.uid)
    held = (layout.mask(hold.devices) for hold in info.holds if hold.owner != pod_owner(pod))
    free = layout.board.everything & ~(union(owned) | union(held) | info.withheld)
    devices = layout.ids(info.owners.get(pod.uid) or free)[: pod.size]
    return Hold(
        owner=pod_owner(pod),
        devices=devices,
        awaited=pod.size - len(devices),
        holder=pod.namespaced_name,
        purpose=Purpose.COMPOSING,
        deadline=math.ceil(deadline),
        priority=pod.priority,
    )
