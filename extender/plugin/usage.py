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
    spoken_for: Ids = NOTHING  # No trial activation may touch these.

    def overlapping(self, partition: int, others: Collection[int]) -> list[int]:
        members = self.table[partition]
        return sorted(p for p in others if p != partition and self.table.get(p, NOTHING) & members)


def read_usage(hardware: Hardware, pod_cache: PodCache, withheld: Collection[str]) -> Usage:
    """An assignment that Allocate would not honour asks for nothing."""
    allocations = sorted(pod_cache.allocations.values(), key=lambda t: (not t.in_hand, t.seniority))
    leftovers = list(pod_cache.leftovers().values())
    served = [t.in_hand for t in allocations if t.in_hand] + pod_cache.strays + leftovers
    ready: list[Ids] = []
    waiting: list[Ids] = []
    taken = NOTHING.union(withheld, *served)
    for allocation in allocations:
        if allocation.in_hand or not allocation.devices & taken:
            (ready if allocation.cleared else waiting).append(allocation.devices)
            taken |= allocation.devices

    def numbers(sets: list[Ids]) -> list[int]:
        return [number for number in map(hardware.partition_of, sets) if number is not None]

    # Once the kubelet has given a device to another pod, it has done with the one before.
    vanished = (old for old in pod_cache.vanished if not any(old & new for new in served))
    running = NOTHING.union(
        *(t.devices for t in allocations if t.pod.started), *leftovers, *vanished
    )
    if not pod_cache.complete:
        running = frozenset(device.id for device in hardware.layout.devices)
    return Usage(
        table=hardware.table,
        wanted=tuple(dict.fromkeys(numbers(ready + pod_cache.strays + leftovers))),
        awaited=frozenset(numbers(waiting)),
        occupied=frozenset(numbers(served)),
        running=running,
        arriving=NOTHING.union(*(t.given for t in allocations if t.cleared)) - running,
        spoken_for=taken | running,
    )
