"""What the policies work with, for one term of a leader."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from extender.core.holds import group_of
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.queue import Queue
from extender.core.room.moves import MoveLimits
from extender.core.room.prospects import Prospects


@dataclass(frozen=True, kw_only=True)
class Options:
    """docs/settings.md explains each of these, under `room` and `gangs`."""

    schedulers: Collection[str] = ("fabricfit",)
    nominate_from: float = float("inf")  # The number of nodes.

    preemption: bool = True
    look_ahead: bool = True
    patience: float = 60.0
    starvation_after: float = 1800.0
    starvation_hold: float = 4 * 3600.0
    starvation_share: float = 0.1
    defrag: bool = False
    move_limits: MoveLimits = MoveLimits()  # noqa: RUF009
    defrag_every: float = 30.0

    max_size: int = 4096
    topology_labels: Sequence[str] = ()
    hold_timeout: float = 120.0
    leader_wait: float = 3.0
    worker_timeout: float = 1800.0
    replacement_timeout: float = 120.0
    evict_stuck: bool = True
    stuck_timeout: float = 300.0


class Scope(NamedTuple):
    """Where a gang that wants a logical partition of its own may be planned."""

    nodes: Collection[str] | None  # None while that is not known; what is held then stays held.
    note: str  # For the user, should the gang not fit there.
    settled: bool = False  # These nodes are its partition, whatever their labels say.


class Fabric(Protocol):
    """An outside controller that can repartition the fabric. No method waits.

    Whoever implements it calls `Ledger.touch_fabric` when an answer changes.
    """

    def island(self, node: str) -> str | None:
        """Equal for nodes that the controller has connected; None for one it does not know."""

    def scope(self, gang: str) -> Scope: ...

    def prepare(self, gang: str, nodes: Collection[str]) -> None:
        """Have these nodes put in the gang's partition.

        The partition lasts for as long as the gang has a hold or a pod on one of its nodes.
        """

    def under_way(self, gang: str) -> str | None:
        """What is being done, until the gang's partition serves."""


NO_PARTITIONS = (
    "logical partitions for gangs are off; set nvlink.gang_partitions in fabricfit's settings, "
    "or remove fabricfit.io/own-partition from the pods"
)


class NoFabric:
    def island(self, node: str) -> str | None:
        return None

    def scope(self, gang: str) -> Scope:
        return Scope((), NO_PARTITIONS)

    def prepare(self, gang: str, nodes: Collection[str]) -> None:
        """Its scope is empty, so no plan gets this far."""

    def under_way(self, gang: str) -> str | None:
        return NO_PARTITIONS


class Handle:
    def __init__(self, ledger: Ledger, options: Options, fabric: Fabric | None = None) -> None:
        self.ledger, self.options, self.fabric = ledger, options, fabric or NoFabric()
        self.queue = Queue(ledger)
        self.prospects = Prospects()

    def is_ours(self, pod: Pod) -> bool:
        return is_ours(self.ledger, pod, self.options.schedulers)


def is_ours(ledger: Ledger, pod: Pod, schedulers: Collection[str]) -> bool:
    """Whether its scheduler calls this extender: by its name, or because it has."""
    if pod.scheduler in schedulers:
        return True
    group = ledger.groups.get(group_of(pod))
    return group is not None and pod.uid in group.cycles
