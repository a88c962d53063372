"""Counts the fleet. Nodes in the same state share one Shape, and with it every answer."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from typing import Self

from extender.core.board import Board
from extender.core.constraints import Taint
from extender.core.ledger import Ledger
from extender.core.node import NO_TOPOLOGY
from extender.core.node_info import NodeInfo
from extender.core.refusal import Cause, Refusal

_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


class DeviceState(StrEnum):
    """A device is in the first of these that applies."""

    USED = "used"
    WITHHELD = "withheld"
    HELD = "held"
    CLOSED = "closed"  # Idle, on a node that takes no new pods.
    FREE = "free"


class Closure(StrEnum):
    """Why a node takes no new GPU pods."""

    NO_TOPOLOGY = "no_topology"
    BAD_RECORD = "bad_record"
    BLOCKED = "blocked"
    NOT_READY = "not_ready"
    CORDONED = "cordoned"


@dataclass(frozen=True, slots=True, eq=False)
class Shape:
    """The state of a node, less every name."""

    resource: str
    table: Board
    offered: Board
    used: int
    withheld: int
    held: int
    closure: Closure | None
    unavailable: int  # How many partitions the fabric does not offer.
    masks: dict[DeviceState, int]
    fits: dict[int, int]  # Size to how many more pods of it.
    free: int

    @property
    def fragmented(self) -> bool:
        """Whether a pod could be refused here although enough GPUs are free."""
        return any(size <= self.free and not count for size, count in self.fits.items())

    @property
    def urgency(self) -> int:
        """How much the node needs an operator's eye; 0 for not at all."""
        if self.closure in (Closure.BAD_RECORD, Closure.BLOCKED, Closure.NOT_READY):
            return 3
        if self.withheld or self.unavailable:
            return 2
        return 1 if self.held or self.closure is Closure.CORDONED else 0

    def state_of(self, position: int) -> DeviceState:
        return next(state for state, mask in self.masks.items() if mask >> position & 1)


@lru_cache(maxsize=1 << 14)
def _shape(
    resource: str,
    table: Board,
    offered: Board,
    used: int,
    withheld: int,
    held: int,
    closure: Closure | None,
    unavailable: int,
) -> Shape:
    busy = used | withheld | held
    idle = table.everything & ~busy
    masks = {
        DeviceState.USED: used,
        DeviceState.WITHHELD: withheld & ~used,
        DeviceState.HELD: held & ~used & ~withheld,
        DeviceState.CLOSED: idle if closure else 0,
        DeviceState.FREE: 0 if closure else idle,
    }
    fits = dict.fromkeys(table.sizes, 0) | ({} if closure else offered.capacities(busy))
    free = masks[DeviceState.FREE].bit_count()
    return Shape(
        resource, table, offered, used, withheld, held, closure, unavailable, masks, fits, free
    )


def _closure(closed: Refusal | None, cordoned: bool, taints: Sequence[Taint]) -> Closure | None:
    if closed and closed.cause is Cause.BAD_RECORD:
        return Closure.NO_TOPOLOGY if closed.text == NO_TOPOLOGY else Closure.BAD_RECORD
    if closed:
        return Closure.BLOCKED
    if taints and any(taint.key in _DOWN for taint in taints):
        return Closure.NOT_READY
    return Closure.CORDONED if cordoned else None


def shape_of(info: NodeInfo) -> Shape:
    layout, node = info.layout, info.node
    closure = _closure(info.closed, node.cordoned, node.taints)
    masks = info.used, info.withheld, info.on_hold
    return _shape(
        layout.resource, layout.board, info.host.board, *masks, closure, len(node.unavailable)
    )


@dataclass(slots=True)
class DomainStatus:
    name: str
    nodes: int = 0
    idle_nodes: int = 0  # Open, with every GPU free and every partition available.
    gpus: int = 0
    free: int = 0


class Summary:
    """The managed nodes, counted. An update recounts only those that changed since the last."""

    def __init__(self) -> None:
        self.revision = -1
        self.node_infos: dict[str, NodeInfo] = {}
        self.shapes: dict[str, Shape] = {}  # By node.
        self.by_resource: dict[str, dict[Shape, int]] = {}
        self.closed: Counter[Closure] = Counter()
        self.domains: dict[str, DomainStatus] = {}

    def update(self, ledger: Ledger, most: int | None = None) -> Self:
        """With `most`, recount no more nodes than that; `revision` says whether it sufficed."""
        if self.revision == ledger.revision:
            return self
        known, current = self.node_infos, ledger.node_infos
        for name in known.keys() - current.keys():
            self._count(self.shapes.pop(name), known.pop(name).node.domain, -1)
        # The ledger replaces a NodeInfo whenever anything in it changes.
        changed = [name for name, each in current.items() if known.get(name) is not each]
        if most is None or len(changed) <= most:
            self.revision = ledger.revision
        for name in changed[:most]:
            if name in known:
                self._count(self.shapes[name], known[name].node.domain, -1)
            known[name], self.shapes[name] = current[name], shape_of(current[name])
            self._count(self.shapes[name], known[name].node.domain, 1)
        return self

    def shapes_of(self, nodes: Iterable[str]) -> Counter[Shape]:
        return Counter(filter(None, map(self.shapes.get, nodes)))

    def _count(self, shape: Shape, domain: str | None, change: int) -> None:
        if shape.closure:
            self.closed[shape.closure] += change
        if shape.resource:
            shapes = self.by_resource.setdefault(shape.resource, {})
            shapes[shape] = shapes.get(shape, 0) + change
            if not shapes[shape]:
                del shapes[shape]
            if not shapes:
                del self.by_resource[shape.resource]
        if domain and (width := shape.table.width):
            sums = self.domains[domain] = self.domains.get(domain) or DomainStatus(domain)
            sums.nodes += change
            sums.idle_nodes += change * (shape.free == width and not shape.unavailable)
            sums.gpus += change * width
            sums.free += change * shape.free
            if not sums.nodes:
                del self.domains[domain]
