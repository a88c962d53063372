"""What this node's pods need of the fabric. No I/O."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from extender.plugin.hardware import Hardware
from extender.plugin.pod_cache import NOTHING, PodCache
from extender.plugin.pod_resources import Ids


@dataclass(frozen=True, kw_only=True)
class Usage:
    table: Mapping[int, Ids]
    wanted: tuple[int, ...] = ()  # Disjoint partitions that must be active.
    awaited: frozenset[int] = frozenset()  # Wanted as soon as an earlier process lets go.
    occupied: frozenset[int] = frozenset()  # The kubelet has given exactly these to a pod.
    running: Ids = NOTHING  # Whatever partition holds one of these devices must stay.
    arriving: Ids = NOTHING  # A new pod's VM may have these open, waiting for its own partition.
    taken: Ids = NOTHING  # No trial activation may touch these.

    def overlapping(self, partition: int, others: Collection[int]) -> list[int]:
        members = self.table[partition]
        return sorted(p for p in others if p != partition and self.table.get(p, NOTHING) & members)


def read_usage(hardware: Hardware, pod_cache: PodCache, withheld: Collection[str]) -> Usage:
    """An assignment that Allocate would not honour asks for nothing."""
    allocations = sorted(
        pod_cache.allocations.values(), key=lambda each: (not each.in_use, each.first_version)
    )
    orphans = list(pod_cache.orphans().values())
    served = [each.in_use for each in allocations if each.in_use] + pod_cache.unattributed + orphans
    ready: list[Ids] = []
    waiting: list[Ids] = []
    taken = NOTHING.union(withheld, *served)
    for allocation in allocations:
        if allocation.in_use or not allocation.devices & taken:
            (ready if allocation.cleared else waiting).append(allocation.devices)
            taken |= allocation.devices

    def numbers(sets: list[Ids]) -> list[int]:
        return [number for number in map(hardware.partition_of, sets) if number is not None]

    # Once the kubelet has given a device to another pod, it has done with the one before.
    deleted = (old for old in pod_cache.of_deleted_pods if not any(old & new for new in served))
    running = NOTHING.union(
        *(each.devices for each in allocations if each.pod.started), *orphans, *deleted
    )
    if not pod_cache.complete:
        running = frozenset(device.id for device in hardware.layout.devices)
    return Usage(
        table=hardware.table,
        wanted=tuple(dict.fromkeys(numbers(ready + pod_cache.unattributed + orphans))),
        awaited=frozenset(numbers(waiting)),
        occupied=frozenset(numbers(served)),
        running=running,
        arriving=NOTHING.union(*(each.allocated for each in allocations if each.cleared)) - running,
        taken=taken | running,
    )
