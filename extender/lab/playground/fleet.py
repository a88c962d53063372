"""The nodes that a playground has."""

from collections import Counter
from dataclasses import dataclass

from extender.core.words import counted
from extender.records.topology import Topology


@dataclass(frozen=True)
class Fleet:
    """Identical nodes, spread as evenly as possible over racks that are NVLink domains."""

    board: str
    topology: Topology
    nodes: int
    racks: int | None = None

    def __str__(self) -> str:
        racks = f" in {counted(self.racks, 'rack')}" if self.racks else ""
        each = f"{len(self.topology.devices)} of {self.topology.resource}"
        return f"{counted(self.nodes, f'{self.board} node')}{racks}, each with {each}"

    @property
    def rack_of(self) -> dict[str, str | None]:
        """Every node's name, in order, and its rack's."""
        prefix = "hgx" if self.board.startswith("hgx") else "node"
        return {f"{prefix}-{index + 1}": self._rack(index) for index in range(self.nodes)}

    @property
    def largest_domain(self) -> int:
        """In nodes. Without racks, gangs treat the whole fleet as one pool."""
        return max(Counter(self.rack_of.values()).values())

    def _rack(self, index: int) -> str | None:
        return f"rack-{index * self.racks // self.nodes + 1}" if self.racks else None
