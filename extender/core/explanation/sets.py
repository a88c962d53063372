"""The sets that are closest to serving a pod, and what stands in the way of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from extender.core.allocate import held_against
from extender.core.board import Mesh
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.status.nodes import HoldStatus, PodOnNode, hold_status, pods_on

# A pod ends by itself, while a chip or a node comes back only when somebody acts.
_LEAVING_POD, _POD, _HOLD, _OPERATOR = 1, 10, 12, 15


@dataclass(frozen=True, slots=True)
class NearSet:
    node: str
    devices: tuple[str, ...]
    pods: list[PodOnNode]
    withheld: dict[str, str]
    holds: list[HoldStatus]  # For others.
    unavailable: str | None  # Why the fabric does not offer this set.
    closed: str | None  # Why the node takes no new pods.

    @property
    def clear(self) -> bool:
        return not (self.pods or self.withheld or self.holds or self.unavailable or self.closed)


class _Cost(NamedTuple):
    effort: int
    in_use: int


def nearest_sets(
    ledger: Ledger, node_infos: Iterable[NodeInfo], pod: Pod, count: int, now: float
) -> list[NearSet]:
    """The best set of each of the nearest nodes, and the best that no pod uses if there is one."""
    by_name = {a.node.name: a for a in node_infos if a.layout.resource == pod.demand.resource}
    against = {name: held_against(ledger, info, pod, now) for name, info in by_name.items()}
    ranked = sorted(
        (_cost(info, against[name], mask), name, mask)
        for name, info in by_name.items()
        for mask in _candidates(info, against[name], pod)
    )
    best: dict[str, int] = {}
    for _, name, mask in ranked:
        best.setdefault(name, mask)
    idle = [(name, mask) for cost, name, mask in ranked if not cost.in_use]
    chosen = dict.fromkeys([*islice(best.items(), count), *idle[:1]])
    return [_near_set(by_name[name], against[name], mask, now) for name, mask in chosen]


def _candidates(info: NodeInfo, against: int, pod: Pod) -> Iterator[int]:
    table = info.layout.board
    yield from (mask for mask in table.partitions if mask.bit_count() == pod.size)
    for mesh in table.meshes:
        if mesh.fits(0, pod.size):
            yield _cheapest_cells(info, against, pod, mesh)


def _cheapest_cells(info: NodeInfo, against: int, pod: Pod, mesh: Mesh) -> int:
    """A mesh has too many subsets to list, so keep only the cheapest of each size so far."""
    cheapest = {0: (_Cost(0, 0), 0)}
    for cell in mesh.cells:
        for size, (_, mask) in list(cheapest.items()):
            if (larger := size + cell.bit_count()) <= pod.size:
                grown = _busy_cost(info, against, mask | cell), mask | cell
                cheapest[larger] = min(grown, cheapest.get(larger, grown))
    return cheapest[pod.size][1]


def _cost(info: NodeInfo, against: int, mask: int) -> _Cost:
    effort, in_use = _busy_cost(info, against, mask)
    barriers = (info.closed is not None) + (not info.host.board.is_valid(mask))
    return _Cost(effort + _OPERATOR * barriers, in_use)


def _busy_cost(info: NodeInfo, against: int, mask: int) -> _Cost:
    effort = _OPERATOR * (mask & info.withheld).bit_count()
    if mask & against:
        effort += _HOLD
    for uid, owned in info.owners.items():
        if owned & mask:
            allocation = info.allocations.get(uid)
            effort += _POD if allocation and not allocation.pod.terminating else _LEAVING_POD
    return _Cost(effort, (mask & info.used).bit_count())


def _near_set(info: NodeInfo, against: int, mask: int, now: float) -> NearSet:
    layout, devices = info.layout, info.layout.ids(mask)
    against &= mask
    return NearSet(
        info.node.name,
        devices,
        pods_on(info, mask),
        {each: why for each, why in info.withheld_reasons.items() if each in devices},
        [hold_status(info, h, now) for h in info.holds if layout.mask(h.devices) & against],
        _why_unavailable(info, mask),
        info.closed.text if info.closed else None,
    )


def _why_unavailable(info: NodeInfo, mask: int) -> str | None:
    if info.host.board.is_valid(mask):
        return None
    numbers = {each.id for each in info.layout.partitions if each.mask == mask}
    reasons = (why for number, why in info.node.unavailable.items() if number in numbers)
    return next(reasons, "it is not active, and something else activates this node's partitions")
