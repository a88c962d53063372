"""The one record of which devices are promised to whom.

It is updated per event and never awaits, so on one event loop every method is atomic. The API
server's objects arrive both from watches and from the replies to our own writes, in any order;
a version older than the one known is ignored.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator

from extender.core.allocation import Allocation, Stage
from extender.core.fleet import Fleet
from extender.core.holds import Edit, Edits, Hold, Restriction, edited
from extender.core.node import Node
from extender.core.node_info import NodeInfo
from extender.core.placement.placer import Placer
from extender.core.pod import Pod
from extender.core.refusal_index import RefusalIndex

_MOST_INDEXES = 16


class Ledger:
    """Read the attributes freely; change them only through the methods."""

    def __init__(self, placer: Placer | None = None) -> None:
        self.placer = placer or Placer()
        self.nodes: dict[str, Node] = {}
        self.node_infos: dict[str, NodeInfo] = {}  # The managed nodes.
        self.unmanaged: set[str] = set()
        self.prefer_no_schedule: set[str] = set()  # Nodes with a PreferNoSchedule taint.
        self.held_or_restricted: set[str] = set()  # Nodes with a hold or a restriction.
        self.fleets: defaultdict[str, Fleet] = defaultdict(Fleet)  # By resource.
        self.pods: dict[str, Pod] = {}  # Unfinished, by UID.
        self.pending: dict[str, Pod] = {}  # Those of them that wait for a node.
        self.gangs: dict[str, dict[str, Pod]] = {}  # Those of them in each gang.
        self.finished: set[str] = set()  # Finished but not yet deleted.
        self.allocations: dict[str, Allocation] = {}
        self.reservations: dict[str, Allocation] = {}
        self.edits: dict[str, dict[Hashable, Edit]] = {}  # In force but not yet stored.
        self.revision = 0  # Grows whenever a NodeInfo changes.
        self.on_change: Callable[[], None] = lambda: None  # Must not read the ledger.
        self._allocations_on: dict[str, dict[str, Allocation]] = {}
        self._held_on: dict[str, dict[str, None]] = {}  # Hold key to node names.
        self._refusal_indexes: dict[tuple[str, int], RefusalIndex] = {}  # By resource and size.

    # What the API server says.

    def observe_node(self, node: Node) -> None:
        known = self.nodes.get(node.name)
        if known and node.resource_version < known.resource_version:
            return
        self.nodes[node.name] = node
        if node != known:
            self._rebuild(node.name)

    def forget_node(self, name: str) -> None:
        self.nodes.pop(name, None)
        self.edits.pop(name, None)
        self._rebuild(name)

    def observe_pod(self, pod: Pod, now: float) -> None:
        known = self.pods.get(pod.uid)
        if pod.uid in self.finished or (known and pod.resource_version < known.resource_version):
            return
        if pod.finished:
            self._retire(pod, now)
            self.finished.add(pod.uid)
            return
        if known:
            self._unlist(known)
        self._list(pod)
        if pod.node and pod.size:
            self._settle_allocation(pod, pod.node, now)

    def forget_pod(self, uid: str, now: float) -> None:
        self.finished.discard(uid)
        if pod := self.pods.get(uid):
            self._retire(pod, now)
        self.release(uid)

    # What the extender promises.

    def reserve(self, pod: Pod, node: str, devices: tuple[str, ...], now: float) -> Allocation:
        """Promise a free set to a pod that has no allocation."""
        allocation = self.reservations[pod.uid] = Allocation(
            pod, node, devices, Stage.RESERVED, now
        )
        self._file(allocation)
        return allocation

    def advance(self, allocation: Allocation, stage: Stage) -> None:
        """Move an allocation to another stage, unless the watch has already settled or ended it."""
        if (
            self.allocations.get(allocation.pod.uid) is allocation
            and allocation.stage is not Stage.BOUND
        ):
            allocation.stage = stage
            self.reservations.pop(allocation.pod.uid, None)
            if stage is Stage.RESERVED:
                self.reservations[allocation.pod.uid] = allocation

    def abandon(self, allocation: Allocation) -> None:
        """End an allocation, unless the watch has shown that its pod is bound after all."""
        if (
            self.allocations.get(allocation.pod.uid) is allocation
            and allocation.stage is not Stage.BOUND
        ):
            self.release(allocation.pod.uid)

    def release(self, uid: str) -> None:
        self.reservations.pop(uid, None)
        if allocation := self.allocations.pop(uid, None):
            del self._allocations_on[allocation.node][uid]
            if not self._allocations_on[allocation.node]:
                del self._allocations_on[allocation.node]
            self._rebuild(allocation.node)

    def add_hold(self, node: str, hold: Hold) -> None:
        """In force at once, and stored in the background. So are the next three."""
        self.edit(node, Edit(hold, present=True))

    def remove_hold(self, node: str, hold: Hold) -> None:
        self.edit(node, Edit(hold, present=False))

    def add_restriction(self, node: str, restriction: Restriction) -> None:
        self.edit(node, Edit(restriction, present=True))

    def remove_restriction(self, node: str, restriction: Restriction) -> None:
        self.edit(node, Edit(restriction, present=False))

    def discard_edits(self, node: str, edits: Edits) -> None:
        """Drop edits that have been stored or given up, but none that was made since."""
        current = self.edits.pop(node, {})
        if later := {key: edit for key, edit in current.items() if edits.get(key) is not edit}:
            self.edits[node] = later
        self._rebuild(node)

    def holds_for(self, key: str) -> list[tuple[NodeInfo, Hold]]:
        node_infos = (self.node_infos[name] for name in self._held_on.get(key, ()))
        return [(each, hold) for each in node_infos for hold in each.holds if hold.key == key]

    def holds(self) -> Iterator[tuple[NodeInfo, Hold]]:
        for name in sorted(self.held_or_restricted):
            info = self.node_infos[name]
            yield from ((info, hold) for hold in info.holds)

    def refusal_index(self, resource: str, size: int) -> RefusalIndex:
        if (resource, size) not in self._refusal_indexes:
            if len(self._refusal_indexes) == _MOST_INDEXES:
                del self._refusal_indexes[next(iter(self._refusal_indexes))]
            self._refusal_indexes[resource, size] = RefusalIndex(self.node_infos, resource, size)
        return self._refusal_indexes[resource, size]

    # Bookkeeping.

    def _list(self, pod: Pod) -> None:
        self.on_change()
        self.pods[pod.uid] = pod
        if pod.gang:
            self.gangs.setdefault(pod.gang.key, {})[pod.uid] = pod
        if pod.waits and pod.size:
            self.pending[pod.uid] = pod
            self.fleets[pod.demand.resource].waiting[pod.size] += 1

    def _unlist(self, pod: Pod) -> None:
        self.on_change()
        del self.pods[pod.uid]
        if pod.gang:
            del self.gangs[pod.gang.key][pod.uid]
            if not self.gangs[pod.gang.key]:
                del self.gangs[pod.gang.key]
        if self.pending.pop(pod.uid, None):
            waiting = self.fleets[pod.demand.resource].waiting
            waiting[pod.size] -= 1
            if not waiting[pod.size]:
                del waiting[pod.size]

    def _settle_allocation(self, pod: Pod, node: str, now: float) -> None:
        allocation = self.allocations.get(pod.uid)
        devices = pod.devices
        if allocation and allocation.node == node and allocation.stage is Stage.BOUND:
            # The first assignment seen stands, whatever is edited later.
            devices = allocation.devices or devices
        if allocation and (allocation.node, allocation.devices) == (node, devices):
            allocation.pod = pod
            self.advance(allocation, Stage.BOUND)
            return
        self.release(pod.uid)
        self._file(Allocation(pod, node, devices, Stage.BOUND, pod.bound_at or now))

    def _retire(self, pod: Pod, now: float) -> None:
        ended = pod.finished_at or (now if pod.uid in self.pods else None)
        if pod.size and pod.started and pod.bound_at and ended:
            self.placer.learn(pod.workload, max(0.0, ended - pod.bound_at))
        if known := self.pods.get(pod.uid):
            self._unlist(known)
        self.release(pod.uid)

    def _file(self, allocation: Allocation) -> None:
        self.allocations[allocation.pod.uid] = allocation
        self._allocations_on.setdefault(allocation.node, {})[allocation.pod.uid] = allocation
        self._rebuild(allocation.node)

    def edit(self, node: str, edit: Edit) -> None:
        if node in self.node_infos:
            self.edits.setdefault(node, {})[edit.entry.identity] = edit
            self._rebuild(node)

    def _rebuild(self, name: str) -> None:
        self.revision += 1
        self.on_change()
        self._unindex(name)
        node = self.nodes.get(name)
        if node is None:
            return
        if any(taint.effect == "PreferNoSchedule" for taint in node.taints):
            self.prefer_no_schedule.add(name)
        if not node.managed:
            self.unmanaged.add(name)
            return
        entries = (
            edited(node.holds_and_restrictions, self.edits[name])
            if name in self.edits
            else node.holds_and_restrictions
        )
        info = self.node_infos[name] = NodeInfo(node, self._allocations_on.get(name, {}), entries)
        if info.closed is None:
            self.fleets[info.layout.resource].put(info.host)
        if entries:
            self.held_or_restricted.add(name)
        for hold in info.holds:
            self._held_on.setdefault(hold.key, {})[name] = None

    def _unindex(self, name: str) -> None:
        for names in (self.unmanaged, self.prefer_no_schedule, self.held_or_restricted):
            names.discard(name)
        for refusal_index in self._refusal_indexes.values():
            refusal_index.forget(name)
        if info := self.node_infos.pop(name, None):
            if info.closed is None:
                self.fleets[info.layout.resource].remove(name)
            for key in {hold.key for hold in info.holds}:
                del self._held_on[key][name]
                if not self._held_on[key]:
                    del self._held_on[key]
