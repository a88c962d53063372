"""A node as the plans see it: a board, and the pods that could be waited for or made to go."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from extender.core.allocation import Stage
from extender.core.board import Board, union
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod, Workload


class Why(StrEnum):
    """The purposes for which these plans hold a set."""

    PREEMPTION = "preemption"
    LOOK_AHEAD = "lookahead"
    STARVATION = "starvation"
    DEFRAG = "defrag"


class RunningPod(NamedTuple):
    key: str  # A pod's UID.
    mask: int
    workload: Workload
    since: float
    priority: int = 0
    leaving: bool = False
    in_gang: bool = False
    movable: bool = False
    budgets: tuple[str, ...] = ()  # The disruption budgets that its eviction would draw on.


class NodeView(NamedTuple):
    name: str
    board: Board
    barred: int  # Devices that no plan may count on.
    residents: tuple[RunningPod, ...]

    @property
    def busy(self) -> int:
        return self.barred | union(running.mask for running in self.residents)

    def without(self, mask: int) -> "NodeView":
        return self._replace(barred=self.barred | mask)


Describe = Callable[[Pod, int, float], RunningPod | None]
"""Makes a resident of a bound pod, its set and its start. None if it must be planned around."""

Allowance = Mapping[str, int]
"""How many more disruptions each budget allows."""


def running_pod(
    pod: Pod,
    mask: int,
    since: float,
    *,
    leaving: bool = False,
    movable: bool = False,
    budgets: tuple[str, ...] = (),
) -> RunningPod:
    in_gang = pod.gang is not None
    return RunningPod(
        pod.uid, mask, pod.workload, since, pod.priority, leaving, in_gang, movable, budgets
    )


def view_of(info: NodeInfo, held: int, describe: Describe) -> NodeView:
    """Devices that are withheld, in `held`, in mid-bind or with an unknown pod are barred."""
    barred, residents = info.withheld | held, []
    for uid, mask in info.owners.items():
        allocation = info.allocations.get(uid)
        if (
            allocation
            and allocation.stage is Stage.BOUND
            and (it := describe(allocation.pod, mask, allocation.since))
        ):
            residents.append(it)
        else:
            barred |= mask
    return NodeView(info.node.name, info.host.board, barred, tuple(residents))


def drawn_by(residents: Iterable[RunningPod]) -> Counter[str]:
    """What evicting these would take from each budget."""
    return Counter(name for each in residents if not each.leaving for name in each.budgets)


def overdrawn(allowance: Allowance, residents: Iterable[RunningPod]) -> set[str]:
    """The budgets that cannot spare all of these at once, even if they could spare each."""
    return {name for name, pods in drawn_by(residents).items() if pods > allowance.get(name, 0)}


def lacks_devices(pod: Pod) -> bool:
    """Whether the scheduler's latest complaint is about devices, in its words or in ours."""
    complaint = pod.unschedulable or ""
    return f"Insufficient {pod.demand.resource}" in complaint or "node(s): " in complaint
