"""The nodes that a trace is replayed on."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from extender.core.board import Board, bits
from extender.core.layout import Layout
from extender.core.node import Node
from extender.runtime.errors import UserError


class Machine(NamedTuple):
    name: str
    layout: Layout
    board: Board  # The sets on offer.
    withheld: int = 0
    domain: str | None = None

    @property
    def gpus(self) -> int:
        return self.board.width - self.withheld.bit_count()

    def physical_ids(self, mask: int) -> list[str]:
        devices = (self.layout.devices[position] for position in bits(mask))
        return [device.id if device.module is None else str(device.module) for device in devices]


def identical(layout: Layout, count: int) -> list[Machine]:
    digits = len(str(count - 1))
    return [Machine(f"node-{index:0{digits}}", layout, layout.board) for index in range(count)]


def like_cluster(nodes: Iterable[Node], resource: str | None = None) -> list[Machine]:
    """A cluster's usable nodes, emptied of pods. Withheld devices stay withheld."""
    machines = [
        Machine(
            node.name,
            node.layout,
            node.offered_board(),
            node.layout.mask(node.withheld),
            node.domain,
        )
        for node in sorted(nodes, key=lambda node: node.name)
        if node.layout and not (node.fault or node.cordoned)
    ]
    resources = Counter(machine.layout.resource for machine in machines)
    if not resources:
        raise UserError(
            "no schedulable node of the cluster has a readable fabricfit.io/topology; "
            "run the plugin on the GPU nodes, or name a fleet with --board and --nodes"
        )
    if resource not in resources and (resource or len(resources) > 1):
        raise UserError(
            f"the cluster's nodes offer {' and '.join(sorted(resources))}; "
            "choose one with --resource"
        )
    return [machine for machine in machines if resource in (None, machine.layout.resource)]


def sizes_offered(machines: Iterable[Machine]) -> set[int]:
    kinds = {(machine.board, machine.withheld) for machine in machines}
    return {size for board, withheld in kinds for size in board.sizes if board.fits(withheld, size)}
