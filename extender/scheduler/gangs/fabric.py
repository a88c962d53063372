"""What gangs ask of an outside controller that can repartition the fabric."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from extender.records.gangs import OWN_PARTITION


class Scope(NamedTuple):
    """Where a gang that wants a partition of its own may be planned."""

    nodes: Collection[str] | None  # None while that is not known; what is held then stays held.
    note: str  # For the user, should the gang not fit there.
    settled: bool = False  # These nodes are its partition, whatever their labels say.


class Fabric(Protocol):
    """No method waits. Whoever implements it calls `Extender.signal` when an answer changes."""

    def island(self, node: str) -> str | None:
        """Equal for nodes that the controller has connected; None for one it does not know."""

    def scope(self, gang: str) -> Scope: ...

    def prepare(self, gang: str, nodes: Collection[str]) -> str | None:
        """Have these nodes put in the gang's partition. Says what is under way, until they are.

        The partition lasts for as long as the gang has a hold or a pod on one of its nodes.
        """


NO_PARTITIONS = (
    "logical partitions for gangs are off; set nvlink.gang_partitions in fabricfit's settings, "
    f"or remove {OWN_PARTITION} from the pods"
)


class NoFabric:
    def island(self, node: str) -> str | None:
        return None

    def scope(self, gang: str) -> Scope:
        return Scope((), NO_PARTITIONS)

    def prepare(self, gang: str, nodes: Collection[str]) -> str | None:
        return NO_PARTITIONS
