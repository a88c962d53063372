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
from extender.plugin.pod_resources import Ids, Listing, devices_of
from extender.records.base import Json, read_version
from extender.records.pods import read_pod

NOTHING: Ids = frozenset()
_REMEMBERED = 4096


@dataclass(slots=True, kw_only=True, eq=False)
class PodAllocation:
    """A pod that is bound here, wants our devices and has not finished."""

    pod: Pod
    promised: Ids  # Its assignment when first seen. Later edits count for nothing.
    seniority: int  # Its version when first seen. Of two rival promises, the lower stands.
    inherited: bool  # It was here before this plugin, so its Allocate may have passed us by.
    given: Ids = NOTHING
    disputed: bool = False  # Its annotation has misled at some time, so `held` must speak for it.
    refused: bool = False  # We failed its Allocate; the API will say so shortly.
    cleared: bool = False  # Its devices were seen closed, so whoever opens them now is the pod.
    unwatched: bool = False  # It got them out of our sight, so it may have opened them itself.
    first_listed: int = 0  # Which List first showed it.

    @property
    def devices(self) -> Ids:
        return self.given or (NOTHING if self.refused else self.promised)

    @property
    def in_hand(self) -> Ids:
        """The devices that it has, as against those it is yet to get."""
        return self.devices if self.pod.started else self.given


def title_of(obj: Json) -> str:
    return f"{obj['metadata'].get('namespace') or 'default'}/{obj['metadata']['name']}"


class PodCache:
    """A watch's sink that also takes fresh reads; whichever is newer stands."""

    def __init__(self, changed: Callable[[], None]) -> None:
        self.allocations: dict[str, PodAllocation] = {}
        self.strays: list[Ids] = []
        """Sets that went to a pod which we could not name for certain. The next List tells."""
        self.vanished: list[Ids] = []
        """Sets of pods deleted before they finished, which may run on. The next List tells."""
        self.listings = 0
        self._changed = changed
        self._resource = ""
        self._objects: dict[str, Json] = {}
        self._uid_by_title: dict[str, str] = {}
        self._gone: LRUCache[str, bool] = LRUCache(_REMEMBERED)
        self._last_uid: LRUCache[str, str] = LRUCache(_REMEMBERED)
        self._unknown_holders: dict[str, Ids] = {}
        self._vacated: set[str] = set()

    def key(self, obj: Json) -> str:
        return str(obj["metadata"]["uid"])

    def known(self) -> AbstractSet[str]:
        return set(self._objects)

    def put(self, obj: Json) -> None:
        uid, title = self.key(obj), title_of(obj)
        namesake = self._objects.get(self._uid_by_title.get(title, ""))
        newer = not namesake or read_version(obj["metadata"]) >= read_version(namesake["metadata"])
        if uid in self._gone or not newer:
            return
        if namesake and self.key(namesake) != uid:
            self.drop(self.key(namesake))
        self._objects[uid], self._uid_by_title[title] = obj, uid
        self._read(uid)

    def drop(self, key: str) -> None:
        self._gone[key] = True
        if obj := self._objects.pop(key, None):
            self._last_uid[title_of(obj)] = self._uid_by_title.pop(title_of(obj))
            if key in self.allocations:
                self.vanished.append(self.allocations[key].given)
            self._leave(key)

    def uid_of(self, title: str) -> str | None:
        return self._uid_by_title.get(title)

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
                allocation.promised, allocation.disputed = frozenset(devices), True

    def give(self, allocation: PodAllocation, devices: Ids) -> None:
        # Until the kubelet gave them to this pod, it could still start another on them.
        allocation.cleared &= devices == allocation.given
        allocation.disputed |= devices != allocation.promised
        allocation.given, allocation.refused, allocation.unwatched = devices, False, False
        self._changed()

    def observe(self, listing: Listing) -> None:
        """Take in the kubelet's record, which is the truth."""
        self.listings += 1
        in_doubt = NOTHING.union(*self.strays)
        in_use = NOTHING.union(*map(devices_of, listing.values()))
        for allocation in self.allocations.values():
            if allocation.given & in_doubt & in_use and not listing.get(
                allocation.pod.namespaced_name
            ):
                allocation.given = NOTHING  # We took another pod for this one.
            if allocation.pod.namespaced_name in listing:
                allocation.first_listed = allocation.first_listed or self.listings
                self._compare(allocation, listing[allocation.pod.namespaced_name], in_doubt)
        self._unknown_holders = {
            title: devices_of(containers)
            for title, containers in listing.items()
            if containers and title not in self._uid_by_title
        }
        self.strays, self.vanished = [], []
        self._changed()

    def observe_checkpoint(self, devices_by_uid: Mapping[str, Ids]) -> None:
        for allocation in self.half_hidden():
            if devices := devices_by_uid.get(allocation.pod.uid):
                self.give(allocation, devices)
                allocation.cleared = True

    def half_hidden(self) -> list[PodAllocation]:
        """Adopted pods whose init containers keep devices that List does not show."""
        return [
            allocation
            for allocation in self.allocations.values()
            if allocation.inherited and allocation.pod.demand.problem
            if len(allocation.given) < allocation.pod.size
        ]

    def leftovers(self) -> dict[str, Ids]:
        """What the kubelet counts for pods that the API has lost or never had, by UID if known."""
        taken = NOTHING.union(*(allocation.given for allocation in self.allocations.values()))
        return {
            self._last_uid.get(title, title): devices - taken
            for title, devices in self._unknown_holders.items()
            if devices - taken and title not in self._uid_by_title
        }

    def claimed(self) -> Ids:
        allocations = (allocation.devices for allocation in self.allocations.values())
        return NOTHING.union(*allocations, *self.strays, *self.leftovers().values())

    def held(self) -> dict[str, Ids]:
        """What the extender cannot learn from the assignments."""
        disputed = {
            uid: t.devices for uid, t in self.allocations.items() if t.disputed and t.devices
        }
        return {**self.leftovers(), **disputed}

    def holder(self, devices: Ids) -> PodAllocation | None:
        holders = [
            allocation for allocation in self.allocations.values() if devices <= allocation.given
        ]
        return max(holders, key=lambda allocation: allocation.seniority, default=None)

    def take_vacated(self) -> Ids:
        """The devices whose pods have left since the last call."""
        vacated, self._vacated = frozenset(self._vacated), set()
        return vacated

    @property
    def complete(self) -> bool:
        """Whether we know the devices of every pod that runs."""
        allocations = self.allocations.values()
        return self.listings > 0 and all(t.devices for t in allocations if t.pod.started)

    @property
    def in_doubt(self) -> bool:
        """Whether a List would tell us something."""
        unconfirmed = any(t.pod.started and not t.given for t in self.allocations.values())
        loose_ends = self.strays or self._unknown_holders or self.vanished
        return not self.listings or unconfirmed or bool(loose_ends)

    def _read(self, uid: str) -> None:
        pod = read_pod(self._objects[uid], [self._resource])
        if pod is None or pod.finished or not pod.demand.resource:
            self._leave(uid)
            return
        stated = frozenset(pod.devices or ())
        if uid not in self.allocations:
            self.allocations[uid] = PodAllocation(
                pod=pod,
                promised=stated,
                seniority=pod.resource_version,
                inherited=not self.listings,
            )
        allocation = self.allocations[uid]
        allocation.pod = pod
        allocation.disputed |= stated != allocation.promised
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
        if listed <= allocation.given or not all(need.container in containers for need in lasting):
            return
        # List has no UIDs, so its entry may be about an earlier pod of the same name.
        if (
            allocation.pod.started
            or allocation.inherited
            or listed & in_doubt
            or not allocation.devices
        ):
            self.give(allocation, listed)
            allocation.cleared, allocation.unwatched = allocation.pod.started, True
