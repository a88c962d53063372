"""The sets that are closest to serving a pod, and what stands in the way of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from extender.core.account import Account
from extender.core.board import Mesh
from extender.core.picture.nodes import HoldPicture, Tenant, hold_picture, tenants
from extender.core.pod import Pod
from extender.core.seating import held_against

# A pod ends by itself, while a chip or a node comes back only when somebody acts.
_LEAVING_POD, _POD, _HOLD, _OPERATOR = 1, 10, 12, 15


@dataclass(frozen=True, slots=True)
class NearSet:
    node: str
    devices: tuple[str, ...]
    pods: list[Tenant]
    withheld: dict[str, str]
    holds: list[HoldPicture]  # For others.
    unavailable: str | None  # Why the fabric does not offer this set.
    closed: str | None  # Why the node takes no new pods.

    @property
    def clear(self) -> bool:
        return not (self.pods or self.withheld or self.holds or self.unavailable or self.closed)


class _Cost(NamedTuple):
    effort: int
    in_use: int


def nearest_sets(accounts: Iterable[Account], pod: Pod, count: int, now: float) -> list[NearSet]:
    """The best set of each of the nearest nodes, and the best that no pod uses if there is one."""
    by_name = {a.node.name: a for a in accounts if a.layout.resource == pod.demand.resource}
    ranked = sorted(
        (_cost(account, pod, mask), name, mask)
        for name, account in by_name.items()
        for mask in _candidates(account, pod)
    )
    best: dict[str, int] = {}
    for _, name, mask in ranked:
        best.setdefault(name, mask)
    idle = [(name, mask) for cost, name, mask in ranked if not cost.in_use]
    chosen = dict.fromkeys([*islice(best.items(), count), *idle[:1]])
    return [_near_set(by_name[name], pod, mask, now) for name, mask in chosen]


def _candidates(account: Account, pod: Pod) -> Iterator[int]:
    table = account.layout.board
    yield from (mask for mask in table.partitions if mask.bit_count() == pod.size)
    for mesh in table.meshes:
        if mesh.fits(0, pod.size):
            yield _cheapest_cells(account, pod, mesh)


def _cheapest_cells(account: Account, pod: Pod, mesh: Mesh) -> int:
    """A mesh has too many subsets to list, so keep only the cheapest of each size so far."""
    cheapest = {0: (_Cost(0, 0), 0)}
    for cell in mesh.cells:
        for size, (_, mask) in list(cheapest.items()):
            if (larger := size + cell.bit_count()) <= pod.size:
                grown = _busy_cost(account, pod, mask | cell), mask | cell
                cheapest[larger] = min(grown, cheapest.get(larger, grown))
    return cheapest[pod.size][1]


def _cost(account: Account, pod: Pod, mask: int) -> _Cost:
    effort, in_use = _busy_cost(account, pod, mask)
    barriers = (account.closed is not None) + (not account.host.board.is_valid(mask))
    return _Cost(effort + _OPERATOR * barriers, in_use)


def _busy_cost(account: Account, pod: Pod, mask: int) -> _Cost:
    effort = _OPERATOR * (mask & account.withheld).bit_count()
    if mask & account.held and mask & held_against(account, pod):
        effort += _HOLD
    for uid, owned in account.owners.items():
        if owned & mask:
            claim = account.claims.get(uid)
            effort += _POD if claim and not claim.pod.terminating else _LEAVING_POD
    return _Cost(effort, (mask & account.used).bit_count())


def _near_set(account: Account, pod: Pod, mask: int, now: float) -> NearSet:
    layout, devices = account.layout, account.layout.ids(mask)
    against = mask & held_against(account, pod)
    return NearSet(
        account.node.name,
        devices,
        tenants(account, mask),
        {each: why for each, why in account.withheld_reasons.items() if each in devices},
        [hold_picture(account, h, now) for h in account.holds if layout.mask(h.devices) & against],
        _why_unavailable(account, mask),
        account.closed.text if account.closed else None,
    )


def _why_unavailable(account: Account, mask: int) -> str | None:
    if account.host.board.is_valid(mask):
        return None
    numbers = {each.id for each in account.layout.partitions if each.mask == mask}
    reasons = (why for number, why in account.node.unavailable.items() if number in numbers)
    return next(reasons, "it is not active, and something else activates this node's partitions")
