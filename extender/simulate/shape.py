"""The nodes that a trace is replayed on."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from extender.core.board import Board, bits
from extender.core.layout import Layout
from extender.core.node import Node
from extender.records.base import BadRecord
from extender.records.boards import board_topology
from extender.records.topology import Topology
from extender.runtime.errors import UserError, clipped
from extender.runtime.files import read_mapping

_NODES_PER_RACK = {"gb200": 18}  # The compute trays of an NVL72.
_MOST_NODES = 100_000
_MOST_FLEETS = 100
_RANGE = re.compile(r"([1-9]\d{0,8})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")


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


def identical(
    layout: Layout, count: int, racks: int | None = None, per_rack: int | None = None
) -> list[Machine]:
    """Each rack is an NVLink domain. Nodes are spread over `racks`, or fill racks of `per_rack`."""

    def rack(index: int) -> str | None:
        if per_rack:
            return f"rack-{index // per_rack}"
        return f"rack-{index * racks // count}" if racks else None

    digits = len(str(count - 1))
    return [
        Machine(f"node-{index:0{digits}}", layout, layout.board, domain=rack(index))
        for index in range(count)
    ]


def fleets(
    board: str, nodes: Sequence[str], racks: int | None, per_rack: int | None
) -> list[list[Machine]]:
    """A fleet for each size that the `--nodes` flags name, from the smallest."""
    if not nodes:
        raise UserError("say how large the fleet is with --nodes, or copy yours with --cluster")
    sizes = sorted({size for each in nodes for part in each.split(",") for size in _sizes(part)})
    if len(sizes) > _MOST_FLEETS:
        raise UserError(f"--nodes names over {_MOST_FLEETS} fleets; take steps, as in 20-200:10")
    if racks and per_rack:
        raise UserError("give either --racks or --nodes-per-rack, not both")
    if racks and racks > sizes[0]:
        raise UserError(f"--racks {racks} is more than --nodes {sizes[0]}; give each rack a node")
    per_rack = per_rack or (None if racks else _NODES_PER_RACK.get(board.lower()))
    layout = _layout(board)
    return [identical(layout, size, racks, per_rack) for size in sizes]


def _sizes(text: str) -> range:
    if match := _RANGE.fullmatch(text.strip()):
        first, last, step = int(match[1]), int(match[2] or match[1]), int(match[3] or 1)
        if first <= last <= _MOST_NODES:
            return range(first, last + 1, step)
    raise UserError(
        f"--nodes takes numbers from 1 to {_MOST_NODES}, as in 24, 20,24,28, 20-28 or 20-28:4, "
        f"not {clipped(text)!r}"
    )


def _layout(board: str) -> Layout:
    path = Path(board)
    if not (path.suffix or path.is_file()):
        return board_topology(board.lower()).to_layout()
    try:
        return Topology.from_document(read_mapping(path)).to_layout()
    except BadRecord as error:
        raise UserError(f"{path}: {error}") from error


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


def room(machines: Iterable[Machine]) -> Counter[int]:
    """How many pods of each size the empty fleet holds. A size that fits nowhere is absent."""
    pods: Counter[int] = Counter()
    for (board, withheld), nodes in Counter((it.board, it.withheld) for it in machines).items():
        pods.update({size: nodes * each for size, each in board.capacities(withheld).items()})
    return +pods
