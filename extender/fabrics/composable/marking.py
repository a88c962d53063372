"""Keeps each node's restrictions and holds in line with CoHDI's objects."""

import math

from extender.core.account import Account
from extender.core.board import union
from extender.core.marks import Hold, Restriction
from extender.core.pod import Pod
from extender.fabrics.composable.hosts import Hosts
from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.settings import ComposableSettings
from extender.fabrics.composable.verdicts import JUDGED, TRANSIT, UNSURE, Case, is_composable
from extender.fabrics.marks import replace_marks
from extender.scheduler.state import Extender

COMPOSING = "composing"

_FIRST_READING = 15.0
_UNREAD = "GPUs were changing here, and CoHDI's resources have not been read yet"


class Marker:
    """It never awaits, so a GPU passes from withheld to held with no gap for another pod."""

    def __init__(
        self, extender: Extender, settings: ComposableSettings, hosts: Hosts, inventory: Inventory
    ) -> None:
        self._extender, self._ledger, self._settings = extender, extender.ledger, settings
        self._hosts, self._inventory = hosts, inventory
        hosts.on_change = inventory.on_change = self.mark

    def close_changing_nodes(self) -> None:
        """A term begins by serving, and only then reads what happened to these nodes meanwhile."""
        deadline = math.ceil(self._extender.clock() + _FIRST_READING)
        for node in sorted(self._ledger.marked):
            if any(each.source == TRANSIT for each in self._ledger.accounts[node].restrictions):
                closure = Restriction(source=UNSURE, blocked=_UNREAD, deadline=deadline)
                self._ledger.mark(node, closure)

    def mark_all(self) -> None:
        inventory = self._inventory
        nodes = {*inventory.resources.by_node, *inventory.requests.by_node, *self._hosts.arrivals}
        for node in sorted(nodes | self._ledger.marked):
            self.mark(node)

    def mark(self, node: str) -> None:
        account = self._ledger.accounts.get(node)
        # A node at fault is closed, and its stored marks may be unread.
        if account and not account.node.fault and self._inventory.is_ready:
            self._restrict(account)
            self._hold(self._ledger.accounts[node])

    def _restrict(self, account: Account) -> None:
        node, hosts = account.node.name, self._hosts
        last = {each.source: each for each in account.restrictions if is_composable(each)}
        resources = self._inventory.resources.on(node)
        if not (last or resources or node in hosts.growable):
            return
        wanted = Case(
            layout=account.layout,
            resources=resources,
            last=last,
            arrivals=hosts.arrivals.pop(node, set()),
            watching_since=hosts.watching_since or 0.0,
            withhold_warning=self._settings.withhold_warning,
            patience=self._settings.deadline,
            now=self._extender.clock(),
        ).verdict()
        judged = [each for each in last.values() if each.source in JUDGED]
        replace_marks(self._ledger, node, judged, wanted)

    def _hold(self, account: Account) -> None:
        node, now = account.node.name, self._extender.clock()
        present = [hold for hold in account.holds if hold.why == COMPOSING]
        wanted = [
            _hold_for(account, pod, request.growth.deadline.timestamp())
            for request in self._inventory.requests.on(node)
            if request.is_ours
            and request.growth
            and request.growth.deadline.timestamp() > now
            and (pod := self._ledger.pending.get(request.growth.uid))
        ]
        replace_marks(self._ledger, node, present, wanted)


def _hold_for(account: Account, pod: Pod, deadline: float) -> Hold:
    """The node's free GPUs, with a name in place of each one that is still to come."""
    layout = account.layout
    owned = (mask for uid, mask in account.owners.items() if uid != pod.uid)
    held = (layout.mask(hold.devices) for hold in account.holds if hold.key != pod.uid)
    free = layout.board.everything & ~(union(owned) | union(held) | account.withheld)
    devices = layout.ids(account.owners.get(pod.uid) or free)[: pod.size]
    awaited = (f"awaited-{number + 1}" for number in range(pod.size - len(devices)))
    return Hold(
        key=pod.uid,
        devices=(*devices, *awaited),
        holder=pod.title,
        why=COMPOSING,
        deadline=math.ceil(deadline),
        priority=pod.priority,
    )
