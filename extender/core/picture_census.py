"""Counts the fleet. Nodes in the same state share one Shape, so a count costs a look-up a node."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache
from itertools import starmap
from operator import attrgetter

from extender.core.account import Account
from extender.core.board import Board
from extender.core.ledger import Ledger
from extender.core.pod import Taint
from extender.core.refusal import Cause, Refusal

_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_NO_TOPOLOGY = "the node has no "  # How that fault begins. Every node without GPUs has it.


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
        return 2 if self.withheld else 1 if self.held or self.closure is Closure.CORDONED else 0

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
    closed: Refusal | None,
    cordoned: bool,
    taints: tuple[Taint, ...],
) -> Shape:
    closure = _closure(closed, cordoned, taints)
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
    return Shape(resource, table, offered, used, withheld, held, closure, masks, fits, free)


_shape_arguments = attrgetter(
    *("layout.resource", "layout.board", "host.board", "used", "withheld", "held", "closed"),
    *("node.cordoned", "node.taints"),
)


def _closure(closed: Refusal | None, cordoned: bool, taints: Iterable[Taint]) -> Closure | None:
    if closed and closed.cause is Cause.BAD_RECORD:
        return Closure.NO_TOPOLOGY if closed.text.startswith(_NO_TOPOLOGY) else Closure.BAD_RECORD
    if closed:
        return Closure.BLOCKED
    if any(taint.key in _DOWN for taint in taints):
        return Closure.NOT_READY
    return Closure.CORDONED if cordoned else None


def shape_of(account: Account) -> Shape:
    return _shape(*_shape_arguments(account))


class Census:
    """The shape of each managed node at one revision of the ledger."""

    def __init__(self, ledger: Ledger) -> None:
        self.revision = ledger.revision
        self.accounts = dict(ledger.accounts)
        # No Python runs for a node whose shape is known, which keeps the event loop free.
        shapes = starmap(_shape, map(_shape_arguments, self.accounts.values()))
        self.shapes = dict(zip(self.accounts, shapes, strict=True))
        self.by_resource: defaultdict[str, Counter[Shape]] = defaultdict(Counter)
        self.closed: Counter[Closure] = Counter()
        for shape, nodes in Counter(self.shapes.values()).items():
            if shape.resource:
                self.by_resource[shape.resource][shape] = nodes
            if shape.closure:
                self.closed[shape.closure] += nodes
