"""A node as the plans see it: a board, and the pods that could be waited for or made to go."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from extender.core.account import Account
from extender.core.board import Board, union
from extender.core.claims import Stage
from extender.core.pod import Job, Pod


class Why(StrEnum):
    """The purposes for which these plans hold a set."""

    PREEMPTION = "preemption"
    LOOK_AHEAD = "lookahead"
    STARVATION = "starvation"
    DEFRAG = "defrag"


class Resident(NamedTuple):
    key: str  # A pod's UID.
    mask: int
    job: Job
    since: float
    priority: int = 0
    leaving: bool = False
    in_gang: bool = False
    movable: bool = False
    budgets: tuple[str, ...] = ()  # The disruption budgets that its eviction would draw on.


class Site(NamedTuple):
    name: str
    board: Board
    barred: int  # Devices that no plan may count on.
    residents: tuple[Resident, ...]

    @property
    def busy(self) -> int:
        return self.barred | union(resident.mask for resident in self.residents)

    def without(self, mask: int) -> "Site":
        return self._replace(barred=self.barred | mask)


Describe = Callable[[Pod, int, float], Resident | None]
"""Makes a resident of a bound pod, its set and its start. None if it must be planned around."""

Allowance = Mapping[str, int]
"""How many more disruptions each budget allows."""


def as_resident(
    pod: Pod,
    mask: int,
    since: float,
    *,
    leaving: bool = False,
    movable: bool = False,
    budgets: tuple[str, ...] = (),
) -> Resident:
    in_gang = pod.gang is not None
    return Resident(pod.uid, mask, pod.job, since, pod.priority, leaving, in_gang, movable, budgets)


def site_of(account: Account, held: int, describe: Describe) -> Site:
    """Devices that are withheld, in `held`, in mid-bind or with an unknown pod are barred."""
    barred, residents = account.withheld | held, []
    for uid, mask in account.owners.items():
        claim = account.claims.get(uid)
        if claim and claim.stage is Stage.BOUND and (it := describe(claim.pod, mask, claim.since)):
            residents.append(it)
        else:
            barred |= mask
    return Site(account.node.name, account.host.board, barred, tuple(residents))


def drawn_by(residents: Iterable[Resident]) -> Counter[str]:
    """What evicting these would take from each budget."""
    return Counter(name for each in residents if not each.leaving for name in each.budgets)


def overdrawn(allowance: Allowance, residents: Iterable[Resident]) -> set[str]:
    """The budgets that cannot spare all of these at once, even if they could spare each."""
    return {name for name, pods in drawn_by(residents).items() if pods > allowance.get(name, 0)}


def lacks_devices(pod: Pod) -> bool:
    """Whether the scheduler's latest complaint is about devices, in its words or in ours."""
    complaint = pod.unschedulable or ""
    return f"Insufficient {pod.demand.resource}" in complaint or "node(s): " in complaint
