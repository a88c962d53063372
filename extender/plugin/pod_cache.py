"""The pods of this node and the devices that each has. No I/O.

A pod holds its devices until it is finished or gone, as in the extender. Until the kubelet has
served it, that means its assignment; from then on, what the kubelet gave it.
"""

from collections.abc import Callable, Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import dataclass

from cachetools import LRUCache

from extender.core.demand import Role
from extender.core.pod import Pod
from extender.plugin.bypass import Bypass, read_bypass
from extender.plugin.ordered_sink import OrderedSink
from extender.plugin.pod_resources import Ids, Listing, devices_of
from extender.records.base import Json, read_version
from extender.records.pods import read_pod

NOTHING: Ids = frozenset()
_REMEMBERED = 4096


@dataclass(slots=True, kw_only=True, eq=False)
class PodAllocation:
    """A pod that is bound here, wants our devices and has not finished."""

    pod: Pod
    assigned: Ids  # Its assignment when first seen. Later edits are ignored.
    bypass: Bypass  # Why it has no assignment, if it has none.
    first_version: int  # The lowest resourceVersion seen of it. In a conflict, the lower wins.
    adopted: bool  # It was here before this plugin started, so we may have missed its Allocate.
    allocated: Ids = NOTHING
    annotation_differs: bool = False  # From its devices, at any time. `held` then reports them.
    refused: bool = False  # We failed its Allocate; the API will say so shortly.
    cleared: bool = False  # Its devices were seen closed, so whoever opens them now is the pod.
    unwatched: bool = False  # We missed its Allocate, so it may have opened them itself.
    first_listed: int = 0  # Which List first showed it.

    @property
    def devices(self) -> Ids:
        return self.allocated or (NOTHING if self.refused else self.assigned)

    @property
    def in_use(self) -> Ids:
        """The devices that it has, as against those it is yet to get."""
        return self.devices if self.pod.started else self.allocated


def namespaced_name(obj: Json) -> str:
    return f"{obj['metadata'].get('namespace') or 'default'}/{obj['metadata']['name']}"


class PodCache(OrderedSink):
    """A watch's sink that also takes fresh reads; the later account of a pod wins."""

    def __init__(self, changed: Callable[[], None]) -> None:
        super().__init__()
        self.allocations: dict[str, PodAllocation] = {}
        self.unattributed: list[Ids] = []
        """Sets that went to a pod which we could not name for certain. The next List tells."""
        self.of_deleted_pods: list[Ids] = []
        """Sets of pods deleted before they finished, which may run on. The next List tells."""
        self.listings = 0
        self._changed = changed
        self._resource = ""
        self._objects: dict[str, Json] = {}
        self._uid_by_name: dict[str, str] = {}
        self._stamps: dict[str, int] = {}
        self._gone: LRUCache[str, int] = LRUCache(_REMEMBERED)
        self._last_uid: LRUCache[str, str] = LRUCache(_REMEMBERED)
        self._unknown_holders: dict[str, Ids] = {}
        self._unseen: set[str] = set()  # Those of them that we admitted without their record.
        self._vacated: set[str] = set()

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["uid"])

    def known(self) -> AbstractSet[str]:
        return set(self._objects)

    def put(self, obj: Json, asked: int | None = None) -> None:
        uid, name = self.key(obj), namespaced_name(obj)
        namesake = self._objects.get(self._uid_by_name.get(name, ""))
        overtaken = (
            namesake
            and self._came_after(self._stamps[self.key(namesake)], asked)
            and read_version(obj["metadata"]) < read_version(namesake["metadata"])
        )
        if overtaken or self._came_after(self._gone.get(uid, 0), asked):
            return
        if namesake and self.key(namesake) != uid:
            self.drop(self.key(namesake))
        if name in self._unseen:  # It is an orphan no longer, and List must say what it has.
            self._unseen.remove(name)
            self.unattributed.append(self._unknown_holders[name])
        self._gone.pop(uid, None)
        self._objects[uid], self._uid_by_name[name], self._stamps[uid] = obj, uid, self._stamp()
        self._read(uid)

    def drop(self, key: str) -> None:
        self._gone[key] = self._stamp()
        if obj := self._objects.pop(key, None):
            del self._stamps[key]
            self._last_uid[namespaced_name(obj)] = self._uid_by_name.pop(namespaced_name(obj))
            if key in self.allocations:
                self.of_deleted_pods.append(self.allocations[key].allocated)
            self._leave(key)

    def uid_of(self, name: str) -> str | None:
        return self._uid_by_name.get(name)

    def serve(self, resource: str) -> bool:
        """Follow the pods that ask for this resource, and say whether that is a change."""
        if resource == self._resource:
            return False
        self._resource, self.listings = resource, 0
        self.allocations.clear()
        for uid in self._objects:
            self._read(uid)
        return True

    def restore(self, held: Mapping[str, Iterable[str]]) -> None:
        """The previous plugin's report outranks an annotation, but proves no allocation."""
        for uid, devices in held.items():
            if allocation := self.allocations.get(uid):
                allocation.assigned, allocation.annotation_differs = frozenset(devices), True

    def set_allocated(self, allocation: PodAllocation, devices: Ids) -> None:
        # Until the kubelet gave them to this pod, it could still start another on them.
        allocation.cleared &= devices == allocation.allocated and not allocation.unwatched
        allocation.annotation_differs |= devices != allocation.assigned
        allocation.allocated, allocation.refused, allocation.unwatched = devices, False, False
        self._changed()

    def observe(self, listing: Listing, starting: Ids = NOTHING) -> None:
        """Take in the kubelet's record, which is the truth. It is about to start on `starting`."""
        self.listings += 1
        admitted = NOTHING.union(*self.unattributed)
        in_doubt = admitted | starting
        listed = NOTHING.union(*map(devices_of, listing.values()))
        for allocation in self.allocations.values():
            if allocation.allocated & in_doubt & listed and not listing.get(
                allocation.pod.namespaced_name
            ):
                allocation.allocated = NOTHING  # We took another pod for this one.
            if allocation.pod.namespaced_name in listing:
                allocation.first_listed = allocation.first_listed or self.listings
                self._compare(allocation, listing[allocation.pod.namespaced_name], in_doubt)
        self._unknown_holders = {
            name: devices_of(containers)
            for name, containers in listing.items()
            if containers and name not in self._uid_by_name
        }
        self._unseen = {
            name
            for name, devices in self._unknown_holders.items()
            if name in self._unseen or devices & admitted
        }
        self.unattributed, self.of_deleted_pods = [], []
        self._changed()

    def observe_checkpoint(self, devices_by_uid: Mapping[str, Ids]) -> None:
        for allocation in self.partly_listed():
            if devices := devices_by_uid.get(allocation.pod.uid):
                self.set_allocated(allocation, devices)
                allocation.cleared = True

    def partly_listed(self) -> list[PodAllocation]:
        """Adopted pods whose init containers keep devices that List does not show."""
        return [
            allocation
            for allocation in self.allocations.values()
            if allocation.adopted and allocation.pod.demand.problem
            if len(allocation.allocated) < allocation.pod.size
        ]

    def orphans(self) -> dict[str, Ids]:
        """What the kubelet counts for pods that the API has lost or never had, by UID if known."""
        known = NOTHING.union(*(allocation.allocated for allocation in self.allocations.values()))
        return {
            self._last_uid.get(name, name): devices - known
            for name, devices in self._unknown_holders.items()
            if devices - known and name not in self._uid_by_name
        }

    def taken(self) -> Ids:
        allocations = (allocation.devices for allocation in self.allocations.values())
        return NOTHING.union(*allocations, *self.unattributed, *self.orphans().values())

    def held(self) -> dict[str, Ids]:
        """What the extender cannot learn from the assignments."""
        annotation_differs = {
            uid: each.devices
            for uid, each in self.allocations.items()
            if each.annotation_differs and each.devices
        }
        return {**self.orphans(), **annotation_differs}

    def holder(self, devices: Ids) -> PodAllocation | None:
        holders = [
            allocation
            for allocation in self.allocations.values()
            if devices <= allocation.allocated
        ]
        return max(holders, key=lambda allocation: allocation.first_version, default=None)

    def take_vacated(self) -> Ids:
        """The devices whose pods have left since the last call."""
        vacated, self._vacated = frozenset(self._vacated), set()
        return vacated

    @property
    def complete(self) -> bool:
        """Whether we know the devices of every pod that runs."""
        allocations = self.allocations.values()
        return self.listings > 0 and all(each.devices for each in allocations if each.pod.started)

    @property
    def in_doubt(self) -> bool:
        """Whether a List would tell us something."""
        unconfirmed = any(
            each.pod.started and not each.allocated for each in self.allocations.values()
        )
        unresolved = self.unattributed or self._unknown_holders or self.of_deleted_pods
        return not self.listings or unconfirmed or bool(unresolved)

    def _read(self, uid: str) -> None:
        pod = read_pod(self._objects[uid], [self._resource])
        if pod is None or pod.finished or not pod.demand.resource:
            self._leave(uid)
            return
        stated = frozenset(pod.devices or ())
        if uid not in self.allocations:
            self.allocations[uid] = PodAllocation(
                pod=pod,
                assigned=stated,
                bypass=read_bypass(self._objects[uid]),
                first_version=pod.resource_version,
                adopted=not self.listings,
            )
        allocation = self.allocations[uid]
        allocation.pod = pod
        allocation.first_version = min(allocation.first_version, pod.resource_version)
        allocation.annotation_differs |= stated != allocation.assigned
        allocation.cleared |= pod.started
        self._changed()

    def _leave(self, uid: str) -> None:
        if allocation := self.allocations.pop(uid, None):
            self._vacated |= allocation.devices
            self._changed()

    def _compare(
        self, allocation: PodAllocation, containers: Mapping[str, Ids], in_doubt: Ids
    ) -> None:
        listed = devices_of(containers)
        lasting = (need for need in allocation.pod.demand.needs if need.role is not Role.INIT)
        if listed <= allocation.allocated or not all(
            need.container in containers for need in lasting
        ):
            return
        # List has no UIDs, so its entry may be about an earlier pod of the same name.
        if (
            allocation.pod.started
            or allocation.adopted
            or listed & in_doubt
            or not allocation.devices
        ):
            self.set_allocated(allocation, listed)
            allocation.cleared, allocation.unwatched = allocation.pod.started, True
