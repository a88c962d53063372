"""Sets the fleet's free GPUs against the pods that wait for them."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender.core.ledger import Ledger
from extender.core.pending import PendingGroup
from extender.core.refusal import Cause
from extender.core.status.summary import DeviceState, Shape, Summary
from extender.core.status.unmet import Kind, Unmet, unmet_demand
from extender.core.words import counted, gpus


@dataclass(frozen=True, slots=True)
class SizeSupply:
    size: int
    fits: int  # How many more pods of this size fit, were all of this size.
    waiting: int
    unplaceable: int  # The waiting pods for which no set that they can use is free or kept clear.
    offered: bool  # Whether any node has sets of this size at all.


@dataclass(frozen=True, slots=True)
class Supply:
    resource: str
    nodes: int
    total: int
    gpus: dict[DeviceState, int]
    withheld: int  # Unlike gpus[WITHHELD], with those that a pod still has.
    stranded: int  # Free GPUs that waiting pods could use if the fleet were one pool.
    sizes: list[SizeSupply]


class Shortage(NamedTuple):
    cause: Cause
    text: str


def supplies(summary: Summary, ledger: Ledger, gangs: Iterable[PendingGroup]) -> list[Supply]:
    """One for each resource that a node has or a pod waits for, the most plentiful first.

    `gangs` are those for which there is no room.
    """
    waiting = {name: fleet.waiting for name, fleet in ledger.fleets.items() if fleet.waiting}
    unmet = unmet_demand(summary, ledger, gangs)
    found = [
        _supply(name, summary.by_resource.get(name, {}), waiting.get(name, Counter()), unmet)
        for name in summary.by_resource.keys() | waiting.keys()
    ]
    return sorted(found, key=lambda supply: (-supply.total, supply.resource))


def _supply(
    resource: str,
    shapes: Mapping[Shape, int],
    waiting: Counter[int],
    unmet: Mapping[Kind, Unmet],
) -> Supply:
    states = dict.fromkeys(DeviceState, 0)
    fits: dict[int, int] = {}
    withheld = 0
    for shape, nodes in shapes.items():
        withheld += nodes * shape.withheld.bit_count()
        for state, mask in shape.masks.items():
            if mask:
                states[state] += nodes * mask.bit_count()
        for size, count in shape.fits.items():
            fits[size] = fits.get(size, 0) + nodes * count
    sizes, wanted = [], 0
    for size in sorted(fits.keys() | waiting.keys()):
        unplaceable, stranding = unmet.get((resource, size), (0, 0))
        sizes.append(SizeSupply(size, fits.get(size, 0), waiting[size], unplaceable, size in fits))
        wanted += size * stranding if size in fits else 0
    free = states[DeviceState.FREE]
    total = sum(states.values())
    return Supply(resource, sum(shapes.values()), total, states, withheld, min(free, wanted), sizes)


_ALL_THAT_STOPS_IT = {
    Cause.HELD: "is held for another pod",
    Cause.WITHHELD: "has a withheld chip",
    Cause.UNAVAILABLE: "is unavailable or not active",
    Cause.BLOCKED: "is out of reach, as the node takes no new pods",
}


def shortage(shapes: Mapping[Shape, int], resource: str, size: int) -> Shortage | None:
    """Why none of these nodes, all of one resource, has a free set. None if one has."""
    if not shapes:
        return Shortage(Cause.OTHER_RESOURCE, f"no node offers {resource}")
    sizes = sorted({each for shape in shapes for each in shape.fits})
    if size not in sizes:
        choices = ", ".join(map(str, sizes)) or "none"
        return Shortage(Cause.NO_SUCH_SIZE, f"no node has a {size}-GPU set; sizes are {choices}")
    if any(shape.fits.get(size) for shape in shapes):
        return None
    obstacles: Counter[Cause] = Counter()
    for shape, nodes in shapes.items():
        obstacles[_obstacle(shape, size)] += nodes
    for cause, text in _ALL_THAT_STOPS_IT.items():
        if obstacles[cause]:
            where = counted(obstacles[cause], "node")
            return Shortage(cause, f"on {where} an idle {size}-GPU set {text}")
    free = sum(shape.free * nodes for shape, nodes in shapes.items())
    if free >= size:
        return Shortage(Cause.FRAGMENTED, f"{free:,} GPUs free, but none usable as a set of {size}")
    return Shortage(Cause.FULL, f"only {gpus(free)} free" if free else "no GPU is free")


def _obstacle(shape: Shape, size: int) -> Cause:
    """What besides running pods keeps a pod of this size off a node that has no room for it."""
    if not shape.table.fits(shape.used, size):
        return Cause.FULL
    if shape.closure:
        return Cause.BLOCKED
    if shape.offered.fits(shape.used | shape.withheld, size):
        return Cause.HELD
    idle = shape.table.fits(shape.used | shape.withheld, size)
    return Cause.UNAVAILABLE if idle else Cause.WITHHELD
