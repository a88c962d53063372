"""The sets that are closest to serving a pod, and what stands in the way of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from extender.core.allocate import held_against
from extender.core.board import Mesh
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.room.candidates import room_for
from extender.core.status.nodes import HoldStatus, PodOnNode, hold_status, pods_on
from extender.core.steps import Steps

# A pod ends by itself, while a chip or a node comes back only when somebody acts.
_LEAVING_POD, _POD, _HOLD, _OPERATOR = 1, 10, 12, 15
_STRIDE = 32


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
    ledger: Ledger, nodes: Iterable[str], pod: Pod, count: int, now: float
) -> Steps[list[NearSet]]:
    """The best set of each of the nearest nodes, and the best that no pod uses if there is one."""
    best: list[tuple[_Cost, str, int, int, NodeInfo]] = []
    idle: list[tuple[_Cost, str, int, int, NodeInfo]] = []
    for number, name in enumerate(list(nodes), 1):
        info = ledger.node_infos.get(name)
        if info and info.layout.resource == pod.demand.resource:
            against = held_against(ledger, info, pod, now)
            masks = set(_candidates(info, against, pod))
            here = sorted((_cost(info, against, m), name, m, against, info) for m in masks)
            best = sorted([*best, *here[:1]])[:count]
            idle = sorted([*idle, *(each for each in here if not each[0].in_use)])[:1]
        if number % _STRIDE == 0:
            yield
    chosen = dict.fromkeys([*best, *idle])
    return [near_set(info, against, mask, now) for _, _, mask, against, info in chosen]


def out_of_service(info: NodeInfo, against: int, pod: Pod, now: float) -> NearSet | None:
    """What besides running pods costs a node some of its sets of this pod's size."""
    closed = info.closed.text if info.closed else None
    closed = closed or pod.constraints.node_rules.untolerated(info.node.all_taints)
    table, offered, barred = info.layout.board, info.host.board, info.withheld | against
    whole = room_for(table, 0, pod.size)
    if not whole or (not closed and room_for(offered, barred, pod.size) == whole):
        return None
    near = near_set(info, against, table.everything, now)
    lost = (mask for mask in sorted(table.partitions) if mask.bit_count() == pod.size)
    unavailable = next(filter(None, (_why_unavailable(info, mask) for mask in lost)), None)
    return replace(near, pods=[], unavailable=unavailable, closed=closed)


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


def near_set(info: NodeInfo, against: int, mask: int, now: float) -> NearSet:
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
