"""The one record of which devices are promised to whom, and of who waits.

It is updated per event and never awaits, so on one event loop every method is atomic. The API
server's objects arrive both from watches and from the replies to our own writes, in any order;
a version older than the one known is ignored, until a fresh list begins.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import takewhile
from math import inf

from extender.core.allocation import Allocation, Stage
from extender.core.bound_pods import BoundPods, unindex
from extender.core.constraints import HOSTNAME, NodeTerm
from extender.core.disruption import Budget, PodDisruptionBudgets
from extender.core.fleet import Fleet
from extender.core.gangs.records import Gangs
from extender.core.holds import (
    Edit,
    Edits,
    Hold,
    IdleHolds,
    NodeHold,
    Owner,
    OwnerKind,
    Restriction,
    edited,
    gang_owner,
    group_of,
    pod_owner,
)
from extender.core.node import NO_TOPOLOGY, Node, PastMove
from extender.core.node_info import NodeInfo
from extender.core.node_labels import NodeLabels
from extender.core.pending import Cycle, PendingGroup
from extender.core.placement.placer import Placer
from extender.core.pod import Pod
from extender.core.refusal_index import RefusalIndex

_MOST_INDEXES = 16
_MOST_MOVES = 4096

Volumes = Mapping[tuple[str, str], tuple[NodeTerm, ...] | None]
"""By namespace and claim, the nodes that can reach each bound volume; None if all can."""


class Ledger:
    """Read the attributes freely; change them only through the methods.

    `notify` is called at every change, and must not read the ledger.
    """

    def __init__(
        self, placer: Placer | None = None, notify: Callable[[], None] = lambda: None
    ) -> None:
        self.placer = placer or Placer()
        self.revision = 0  # Grows whenever a node, or anything on it, changes.

        self.nodes: dict[str, Node] = {}
        self.node_labels = NodeLabels(self.nodes)
        self.node_infos: dict[str, NodeInfo] = {}  # The managed nodes.
        self.unmanaged: set[str] = set()
        self.prefer_no_schedule: set[str] = set()  # Nodes with such a taint.
        self.troubled: set[str] = set()  # With a fault, a closure or something withheld.
        self.held_or_restricted: set[str] = set()
        self.idle_holds: dict[str, IdleHolds] = {}  # By node.
        self.fleets: defaultdict[str, Fleet] = defaultdict(Fleet)  # By resource.
        self.gpus: Counter[str] = Counter()  # By resource.
        self.free_gpus: Counter[str] = Counter()
        self.freed_at: dict[str, float] = {}  # When each node last became able to take more.

        self.pods: dict[str, Pod] = {}  # Unfinished, with GPUs or in a gang, by UID.
        self.pending: dict[str, Pod] = {}  # Those of them that wait for GPUs.
        self.untried: dict[str, Pod] = {}  # Those that no scheduler has got to yet.
        self.groups: dict[Owner, PendingGroup] = {}
        self.gangs = Gangs()
        self.bound = BoundPods()
        self.nominees: dict[str, dict[str, Pod]] = {}  # By nominated node.
        self.repelling: dict[str, Pod] = {}  # Pods whose anti-affinity is wider than a host.
        self.selected_labels: set[str] = set()  # The keys that rules between pods have used.
        self.finished: dict[str, int] = {}  # The versions of pods finished but not yet deleted.
        self.allocations: dict[str, Allocation] = {}
        self.reservations: dict[str, Allocation] = {}

        self.edits: dict[str, dict[Hashable, Edit]] = {}  # In force but not yet stored.
        self.draining_gpus: Counter[str] = Counter()  # Under the starvation guard, by resource.
        self.budgets = PodDisruptionBudgets()
        self.namespaces: dict[str, Mapping[str, str]] = {}  # Their labels.
        self.volumes: Volumes | None = None  # Only defragmentation reads them.
        self.failed_drains: dict[str, float] = {}  # When a starvation hold last ran out, by node.
        self.recent_moves: deque[PastMove] = deque(maxlen=_MOST_MOVES)

        self._notify = notify
        self._draining_at: Counter[int] = Counter()  # Holds, by priority.
        self._now = -inf  # The latest time that a caller has given.
        self._changed: dict[str, int] = {}  # Each node's last revision, in that order.
        self._changed_groups: dict[Owner, None] = {}
        self._node_versions: dict[str, int] = {}
        self._allocations_on: dict[str, dict[str, Allocation]] = {}
        self._held_on: dict[Owner, dict[str, None]] = {}  # Node names, by owner.
        self._planned_on: dict[Owner, dict[str, None]] = {}  # Node names, by group.
        self._refusal_indexes: dict[tuple[str, int], RefusalIndex] = {}  # By resource and size.

    # What the API server says.

    def observe_node(self, node: Node, now: float = -inf) -> None:
        name, known = node.name, self.nodes.get(node.name)
        if node.resource_version < self._node_versions.get(name, 0):
            return
        self._now = max(self._now, now)
        self.nodes[name], self._node_versions[name] = node, node.resource_version
        if node == known:
            return
        if known is None or _topology(known) != _topology(node):
            self.node_labels.forget()
            self.freed_at[name] = self._now
        elif known.allocatable != node.allocatable:
            self.freed_at[name] = self._now
        self._rebuild(name)

    def forget_node(self, name: str) -> None:
        for table in (self.nodes, self.edits, self._node_versions, self.freed_at, self._changed):
            table.pop(name, None)
        self.failed_drains.pop(name, None)
        self.node_labels.forget()
        self.revision += 1
        self._rebuild(name)

    def known_pod(self, uid: str) -> Pod | None:
        return self.pods.get(uid) or self.bound.by_uid.get(uid)

    def observe_pod(self, pod: Pod, now: float) -> None:
        known, self._now = self.known_pod(pod.uid), now
        if known and pod.resource_version < known.resource_version:
            return
        if pod.uid in self.finished:
            if pod.finished or pod.resource_version <= self.finished[pod.uid]:
                self.finished[pod.uid] = max(self.finished[pod.uid], pod.resource_version)
                return
            del self.finished[pod.uid]
        if pod.finished:
            self._retire(pod, now)
            if pod.size or pod.gang:
                self.finished[pod.uid] = pod.resource_version
                self.gangs.finish(pod)
            return
        if known and known.node and not pod.node:  # etcd has been restored.
            self._vacate(pod.uid)
        self._replace(known, pod)
        if pod.node:
            self.bound.put(pod, pod.node, now)
            self.touch(pod.node)
            if pod.size:
                self._settle_allocation(pod, pod.node, now)

    def forget_pod(self, uid: str, now: float) -> None:
        self._now = now
        if self.finished.pop(uid, None) is not None:
            self.gangs.forget_finished(uid)
        if pod := self.known_pod(uid):
            self._retire(pod, now)
        self.release(uid)

    def observe_budget(self, namespace: str, name: str, budget: Budget | None) -> None:
        """None if it is gone. One that lets more pods go changes what their nodes can offer."""
        known = self.budgets.replace(namespace, name, budget)
        tightened = (
            known
            and budget
            and budget == known._replace(allowed=min(known.allowed, budget.allowed))
        )
        if known and known.selector and not tightened:
            pods = self.bound.matching(known.selector)
            for node in sorted({pod.node or "" for pod in pods if pod.namespace == namespace}):
                self.touch(node)

    def observe_gang(self, key: str, *, size: int | str | None = None, completed: int = 0) -> None:
        """What other objects say of a gang."""
        known = self.gangs.sizes.get(key), self.gangs.completed.get(key, 0)
        if key in self.gangs and known != (size or known[0], completed or known[1]):
            self.gangs.sizes.update({key: size} if size else {})
            self.gangs.completed.update({key: completed} if completed else {})
            self.touch_group(gang_owner(key))

    def trust_budgets(self) -> None:
        self.budgets.are_known = True
        self._touch_all_groups()

    def trust_volumes(self, volumes: Volumes) -> None:
        self.volumes = volumes

    def forget_node_versions(self) -> None:
        """Believe the list that begins now. After an etcd restore its versions are lower."""
        self._node_versions.clear()

    def forget_pod_versions(self) -> None:
        self.finished = dict.fromkeys(self.finished, 0)
        for pod in (*self.pods.values(), *self.bound.by_uid.values()):
            pod.resource_version = 0

    # What the extender promises.

    def reserve(self, pod: Pod, node: str, devices: tuple[str, ...], now: float) -> Allocation:
        """Promise a free set to a pod that has no allocation."""
        self._now = now
        allocation = self.reservations[pod.uid] = Allocation(
            pod, node, devices, Stage.RESERVED, now
        )
        self._file(allocation)
        return allocation

    def renew(self, reservation: Allocation, pod: Pod, now: float) -> None:
        """Start a reservation's time again, for this version of its pod."""
        reservation.pod, reservation.since = pod, now

    def advance(self, allocation: Allocation, stage: Stage) -> None:
        """Move an allocation to another stage, unless the watch has already settled or ended it."""
        if self._is_unsettled(allocation):
            allocation.stage = stage
            self.reservations.pop(allocation.pod.uid, None)
            if stage is Stage.RESERVED:
                self.reservations[allocation.pod.uid] = allocation

    def abandon(self, allocation: Allocation) -> None:
        """End an allocation, unless the watch has shown that its pod is bound after all."""
        if self._is_unsettled(allocation):
            self.release(allocation.pod.uid)

    def release(self, uid: str) -> None:
        self.reservations.pop(uid, None)
        if allocation := self.allocations.pop(uid, None):
            unindex(self._allocations_on, allocation.node, uid)
            self._mark_freed(allocation.node)
            self.touch_group(group_of(allocation.pod))
            self._rebuild(allocation.node)

    def add_hold(self, node: str, hold: Hold) -> None:
        """In force at once, and stored in the background. So are the edits that follow."""
        self.edit(node, Edit(hold, present=True))

    def remove_hold(self, node: str, hold: Hold) -> None:
        self.edit(node, Edit(hold, present=False))

    def add_restriction(self, node: str, restriction: Restriction) -> None:
        self.edit(node, Edit(restriction, present=True))

    def remove_restriction(self, node: str, restriction: Restriction) -> None:
        self.edit(node, Edit(restriction, present=False))

    def replace_holds(self, old: Iterable[NodeHold], new: Iterable[NodeHold]) -> None:
        edits: defaultdict[str, dict[Hashable, Edit]] = defaultdict(dict)
        for holds, present in ((old, False), (new, True)):
            for node, hold in holds:
                edits[node][hold.identity] = Edit(hold, present)
        for node, own in edits.items():
            if node in self.node_infos:
                self.edits.setdefault(node, {}).update(own)
                self._rebuild(node)

    def edit(self, node: str, edit: Edit) -> None:
        if node in self.node_infos:
            self.edits.setdefault(node, {})[edit.entry.identity] = edit
            self._rebuild(node)

    def discard_edits(self, node: str, edits: Edits) -> None:
        """Drop edits that have been stored or given up, but none that was made since."""
        current = self.edits.pop(node, {})
        if later := {key: edit for key, edit in current.items() if edits.get(key) is not edit}:
            self.edits[node] = later
        self._rebuild(node)

    def note_failed_drain(self, node: str, now: float) -> None:
        self.failed_drains[node] = now

    def expect_eviction(self, pod: Pod, now: float) -> None:
        if pod.uid in self.bound.by_uid:
            self.bound.leaving.setdefault(pod.uid, now)
            self.touch(pod.node or "")

    def retract_eviction(self, uid: str, *, spare: bool = False) -> None:
        """The pod stays after all. One that is spared is no victim until this is called again."""
        if (pod := self.bound.by_uid.get(uid)) and not pod.terminating:
            self.bound.leaving.pop(uid, None)
            (self.bound.spared.add if spare else self.bound.spared.discard)(uid)
            self.touch(pod.node or "")

    def begin_term(self, now: float) -> None:
        """Forget whatever an earlier term promised, or was told by its scheduler."""
        for allocation in list(self.allocations.values()):
            self.abandon(allocation)
        for node, edits in list(self.edits.items()):
            self.discard_edits(node, edits)
        for uid in (*self.bound.leaving, *self.bound.spared):
            self.retract_eviction(uid)
        self.groups = {
            key: PendingGroup(key, now, group.waiting)
            for key, group in self.groups.items()
            if group.waiting
        }
        self._touch_all_groups()

    # What kube-scheduler and the API server said of a group.

    def begin_cycle(self, pod: Pod, now: float) -> PendingGroup:
        """The group in which to record what the scheduler says of a pod that it is trying."""
        self.untried.pop(pod.uid, None)
        return self.group(group_of(pod), now)

    def take_cycle(self, key: Owner, uid: str) -> Cycle | None:
        cycle = self.groups[key].cycles.pop(uid, None) if key in self.groups else None
        self._drop_if_empty(key)
        return cycle

    def forget_cycles(self, before: float) -> None:
        """Those of pods that the watch never brought."""
        for group in [
            each for each in self.groups.values() if len(each.cycles) > len(each.waiting)
        ]:
            for uid, cycle in list(group.cycles.items()):
                if uid not in group.waiting and cycle.at < before:
                    self.take_cycle(group.key, uid)

    def deny(self, key: Owner, message: str) -> None:
        """The API server has refused a member's Binding, and would again."""
        if group := self.groups.get(key):
            group.denial = message
            self.touch_group(key)

    # Look-ups.

    def group(self, key: Owner, now: float) -> PendingGroup:
        if key not in self.groups:
            self.groups[key] = PendingGroup(key, now)
        return self.groups[key]

    def holds_for(self, owner: Owner) -> list[NodeHold]:
        nodes, infos = self._held_on.get(owner, ()), self.node_infos
        return [NodeHold(n, hold) for n in nodes for hold in infos[n].holds if hold.owner == owner]

    def holds_of(self, group: Owner) -> list[NodeHold]:
        """A gang's include those for its members."""
        nodes, infos = self._planned_on.get(group, ()), self.node_infos
        return [NodeHold(n, hold) for n in nodes for hold in infos[n].holds if hold.group == group]

    def past_moves(self) -> Iterator[PastMove]:
        """Those that their nodes record, and those that are decided but not yet recorded."""
        stored = [m for n in self.nodes.values() if not isinstance(n.moves, str) for m in n.moves]
        known = {move._replace(at=int(move.at)) for move in stored}
        yield from stored
        yield from (m for m in self.recent_moves if m._replace(at=int(m.at)) not in known)

    def holds(self) -> Iterator[tuple[NodeInfo, Hold]]:
        for name in sorted(self.held_or_restricted):
            info = self.node_infos[name]
            yield from ((info, hold) for hold in info.holds)

    def drains_below(self, priority: int) -> bool:
        """Whether sets are draining for anybody of lower priority."""
        return any(holds and lower < priority for lower, holds in self._draining_at.items())

    def is_stored(self, held: NodeHold) -> bool:
        return held.hold.identity not in self.edits.get(held.node, ())

    def refusal_index(self, resource: str, size: int) -> RefusalIndex:
        if (resource, size) not in self._refusal_indexes:
            if len(self._refusal_indexes) == _MOST_INDEXES:
                del self._refusal_indexes[next(iter(self._refusal_indexes))]
            self._refusal_indexes[resource, size] = RefusalIndex(self.node_infos, resource, size)
        return self._refusal_indexes[resource, size]

    # What has changed.

    def touch(self, node: str) -> None:
        """Have whatever depends on this node looked at again."""
        if (info := self.node_infos.get(node)) and info.holds:
            self._changed_groups.update((hold.group, None) for hold in info.holds)
        if node in self.nodes:
            self.revision += 1
            self._changed.pop(node, None)
            self._changed[node] = self.revision
        self._notify()

    def touch_group(self, key: Owner) -> None:
        self._changed_groups[key] = None
        self._notify()

    def touch_fabric(self) -> None:
        """What an outside controller says of the NVLink domains has changed."""
        self.node_labels.forget()
        self._changed_groups.update((k, None) for k in self.groups if k.kind is OwnerKind.GANG)
        self._notify()

    def changed_since(self, revision: int) -> list[str]:
        recent = takewhile(lambda each: each[1] > revision, reversed(self._changed.items()))
        return [name for name, _ in recent]

    def take_changed_groups(self) -> list[Owner]:
        changed, self._changed_groups = self._changed_groups, {}
        return list(changed)

    # Bookkeeping.

    def _touch_all_groups(self) -> None:
        self._changed_groups.update(dict.fromkeys([*self.groups, *self._planned_on]))
        self._notify()

    def _drop_if_empty(self, key: Owner) -> None:
        if (group := self.groups.get(key)) and not (group.waiting or group.cycles):
            del self.groups[key]

    def _is_unsettled(self, allocation: Allocation) -> bool:
        current = self.allocations.get(allocation.pod.uid) is allocation
        return current and allocation.stage is not Stage.BOUND

    def _replace(self, old: Pod | None, new: Pod | None) -> None:
        """Keep the indexes of pods in step with one pod's change."""
        if old and self.pods.pop(old.uid, None):
            self._unlist(old, new)
        if old:
            self.repelling.pop(old.uid, None)
        for term in new.constraints.terms if new else ():
            self.selected_labels.update(each.key for each in term.pods.requirements)
        if new and any(term.topology_key != HOSTNAME for term in new.constraints.anti_affinity):
            self.repelling[new.uid] = new
        if new and (new.size or new.gang or new.demand.problem or not new.node):
            self._list(new)
        if old and old.gang:
            self.gangs.tidy(old.gang)

    def _list(self, pod: Pod) -> None:
        self.pods[pod.uid] = pod
        if pod.gang:
            self.gangs.add(pod.gang, pod)
            self.touch_group(group_of(pod))
        if pod.waits and pod.nominated:
            self.nominees.setdefault(pod.nominated, {})[pod.uid] = pod
        if pod.waits and (pod.size or pod.demand.problem):
            key = group_of(pod)
            self.group(key, self._now).put(pod, self._now)
            self.touch_group(key)
        if pod.waits and pod.size:
            self.pending[pod.uid] = pod
            if not (pod.unschedulable or pod.uid in self.groups[group_of(pod)].cycles):
                self.untried[pod.uid] = pod
            self.fleets[pod.demand.resource].waiting[pod.size] += 1

    def _unlist(self, pod: Pod, successor: Pod | None) -> None:
        key = group_of(pod)
        if pod.gang:
            self.gangs.remove(pod.gang.key, pod)
            self.touch_group(key)
        if pod.waits and pod.nominated:
            unindex(self.nominees, pod.nominated, pod.uid)
            if not (successor and pod.nominated in (successor.nominated, successor.node)):
                self._mark_freed(pod.nominated)
                self.touch(pod.nominated)
        still_waits = successor and successor.waits and group_of(successor) == key
        if not still_waits and (group := self.groups.get(key)):
            group.forget(pod.uid)
            self.touch_group(key)
            self._drop_if_empty(key)
            for node in self._held_on.get(pod_owner(pod), ()):
                self.touch(node)
        self.untried.pop(pod.uid, None)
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
        if pod.size and pod.started and pod.bound_at is not None and ended:
            self.placer.learn(pod.workload, max(0.0, ended - pod.bound_at))
        self._replace(self.known_pod(pod.uid), None)
        self._vacate(pod.uid)

    def _vacate(self, uid: str) -> None:
        if (pod := self.bound.drop(uid)) and pod.node and uid not in self.allocations:
            self._mark_freed(pod.node)
            self.touch(pod.node)
        self.release(uid)

    def _mark_freed(self, node: str) -> None:
        if node in self.nodes:
            self.freed_at[node] = self._now

    def _file(self, allocation: Allocation) -> None:
        self.allocations[allocation.pod.uid] = allocation
        self._allocations_on.setdefault(allocation.node, {})[allocation.pod.uid] = allocation
        if allocation.stage is Stage.RESERVED:
            self.touch_group(group_of(allocation.pod))
        self._rebuild(allocation.node)

    def _rebuild(self, name: str) -> None:
        self._unindex(name)
        node = self.nodes.get(name)
        if node and any(taint.effect == "PreferNoSchedule" for taint in node.taints):
            self.prefer_no_schedule.add(name)
        if node and node.managed:
            self._index(node)
        elif node:
            self.unmanaged.add(name)
        self.touch(name)

    def _index(self, node: Node) -> None:
        name, entries = node.name, node.holds_and_restrictions
        if name in self.edits:
            entries = edited(entries, self.edits[name])
        info = self.node_infos[name] = NodeInfo(node, self._allocations_on.get(name, {}), entries)
        self.gpus[info.layout.resource] += info.layout.board.width
        if (
            info.withheld
            or node.unavailable
            or node.blocked
            or (node.fault and node.fault != NO_TOPOLOGY)
        ):
            self.troubled.add(name)
        if info.closed is None:
            self.fleets[info.layout.resource].put(info.host)
            self.free_gpus[info.layout.resource] += _free(info)
        if entries:
            self.held_or_restricted.add(name)
            self._count_draining(info, 1)
            for hold in info.holds:
                self._held_on.setdefault(hold.owner, {})[name] = None
                self._planned_on.setdefault(hold.group, {})[name] = None
            if idle := [h for h in info.holds if info.layout.mask(h.devices) & ~info.used]:
                self.idle_holds[name] = IdleHolds.of(idle)

    def _unindex(self, name: str) -> None:
        for names in (
            self.unmanaged,
            self.prefer_no_schedule,
            self.held_or_restricted,
            self.troubled,
        ):
            names.discard(name)
        for refusal_index in self._refusal_indexes.values():
            refusal_index.forget(name)
        if info := self.node_infos.pop(name, None):
            self.gpus[info.layout.resource] -= info.layout.board.width
            if info.closed is None:
                self.fleets[info.layout.resource].remove(name)
                self.free_gpus[info.layout.resource] -= _free(info)
            if info.holds:
                self._count_draining(info, -1)
                self._changed_groups.update((hold.group, None) for hold in info.holds)
                self.idle_holds.pop(name, None)
                for owner in {hold.owner for hold in info.holds}:
                    unindex(self._held_on, owner, name)
                for group in {hold.group for hold in info.holds}:
                    unindex(self._planned_on, group, name)

    def _count_draining(self, info: NodeInfo, change: int) -> None:
        for hold in info.holds:
            if hold.drains:
                self.draining_gpus[info.layout.resource] += change * len(hold.devices)
                self._draining_at[hold.priority or 0] += change


def _free(info: NodeInfo) -> int:
    return info.host.board.width - info.host.busy.bit_count()


def _topology(node: Node) -> object:
    resources = set(node.allocatable or ())
    return node.labels, node.all_taints, node.layout, node.domain, node.managed, resources
