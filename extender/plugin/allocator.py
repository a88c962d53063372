"""Decides which set a pod may have on this node. No I/O."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from math import inf

from extender.core.board import Board
from extender.core.holds import Hold
from extender.core.layout import Layout
from extender.plugin.bypass import UNKNOWN
from extender.plugin.identity import ContainerRequest
from extender.plugin.pod_cache import NOTHING, PodAllocation
from extender.plugin.pod_resources import Ids


class Refused(Exception):
    """The pod cannot have devices here, or not yet. The message reaches its owner."""


def format_ids(devices: Collection[str]) -> str:
    return ", ".join(sorted(devices, key=lambda device: (len(device), device)))


@dataclass(frozen=True, kw_only=True)
class Allocator:
    """What the node allows at one moment."""

    layout: Layout
    offered: Board  # The valid sets, less those that cannot be activated now.
    allocations: Sequence[PodAllocation]
    withheld: Mapping[str, str]
    still_open: Ids = NOTHING  # A pod may have them, and waits for the close.
    holds: Sequence[Hold] = ()
    closed: str | None = None  # Why no pod may have anything.
    restricted: str | None = None  # Why the plugin may not choose a set itself.

    def objection(self, allocation: PodAllocation | None, devices: Ids) -> str | None:
        """Why this pod may not have this set, whoever chose it."""
        mask = self.layout.mask(devices)
        if self.closed:
            return self.closed
        if mask.bit_count() < len(devices) or not self.layout.board.is_valid(mask):
            return f"devices {format_ids(devices)} are not a valid set"
        if withheld := sorted(devices & self.withheld.keys()):
            return f"device {withheld[0]} is withheld: {self.withheld[withheld[0]]}"
        for other in self.allocations:
            if other is not allocation and other.in_use & devices:
                return f"another pod has device {format_ids(other.in_use & devices)}"
        return None

    def assignment_problem(self, allocation: PodAllocation, available: Ids) -> str | None:
        """Why this pod cannot have the set that it was assigned."""
        if not allocation.assigned:
            return allocation.bypass.cause
        if objection := self.objection(allocation, allocation.assigned):
            return objection
        if missing := allocation.assigned - available:
            return f"the kubelet does not offer device {format_ids(missing)}"
        for other in self.allocations:
            if other.first_version < allocation.first_version and (
                shared := other.devices & allocation.assigned
            ):
                return f"an earlier pod was assigned device {format_ids(shared)}"
        return None

    def choose(self, allocation: PodAllocation | None, size: int, available: Ids) -> Ids:
        """The whole set for a pod that has nothing yet: its assignment, or else the best."""
        if allocation and allocation.pod.demand.problem:
            raise Refused(allocation.pod.demand.problem)
        why = self.assignment_problem(allocation, available) if allocation else UNKNOWN.cause
        if allocation and why is None:
            return allocation.assigned
        if reason := self.closed or self.restricted:
            raise Refused(f"the node takes no new GPU pods: {reason}")
        if size not in self.layout.board.sizes:
            sizes = ", ".join(map(str, self.layout.board.sizes)) or "none"
            raise Refused(f"no {size}-GPU partition; sizes are {sizes}")
        free = available - self._closed_to(allocation)
        for pool in (free - self.still_open, free):
            if mask := self.offered.best(self._all_but(pool), size):
                return frozenset(self.layout.ids(mask))
        remedy = (allocation.bypass if allocation else UNKNOWN).remedy
        if allocation and allocation.assigned:
            remedy = "delete it to have it placed again"
        raise Refused(f"no valid set of {size} is free for this pod, and {why}; {remedy}")

    def complete(self, allocation: PodAllocation, begun: Ids) -> Ids:
        """The whole set for a pod whose first containers already have these devices."""
        if begun <= allocation.allocated:
            return allocation.allocated
        if begun <= allocation.assigned and not self.objection(allocation, allocation.assigned):
            return allocation.assigned
        raise Refused(f"devices {format_ids(begun)} are not part of this pod's set")

    def share(self, devices: Ids, request: ContainerRequest) -> tuple[str, ...]:
        """One container's part of a pod's set, itself a valid set where that is possible."""
        pool = devices & request.available | request.reused
        reused = self.layout.mask(request.reused)
        for choice in self.layout.board.choices(self._all_but(pool), request.size):
            if choice.mask & reused == reused:
                return self.layout.ids(choice.mask)
        others = self.layout.ids(self.layout.mask(pool) & ~reused)
        return (*sorted(request.reused), *others)[: request.size]

    def _closed_to(self, allocation: PodAllocation | None) -> Ids:
        """Nobody backfills here, since only the extender knows when a pod was to start."""
        pod = allocation.pod if allocation else None
        others = (other.devices for other in self.allocations if other is not allocation)
        kept = (hold.devices for hold in self.holds if not (pod and hold.is_open_to(pod, inf)))
        return NOTHING.union(self.withheld, *others, *kept)

    def _all_but(self, devices: Ids) -> int:
        return self.layout.board.everything & ~self.layout.mask(devices)
