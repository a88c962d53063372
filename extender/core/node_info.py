"""Who has which of one node's devices."""

from collections.abc import Mapping, Sequence

from extender.core.allocation import Allocation, Stage
from extender.core.board import union
from extender.core.fleet import Host, Occupant
from extender.core.holds import Hold, HoldOrRestriction, Restriction
from extender.core.layout import Layout
from extender.core.node import Node
from extender.core.refusal import Cause, Refusal, diagnose

NO_LAYOUT = Layout("", ())
_UNREPORTED = Refusal(
    Cause.BLOCKED,
    "a GPU pod here has no assignment; waiting for the node's plugin to report its devices",
)
# From Kubernetes 1.36 the scheduler serves such a node through DRA, which knows nothing of sets.
_NOT_ALLOCATABLE = Refusal(
    Cause.BLOCKED, "the kubelet offers none of the node's GPUs; check that its plugin is running"
)


class NodeInfo:
    """A snapshot of one managed node. The ledger replaces it whenever anything in it changes."""

    __slots__ = (
        "allocations",
        "closed",
        "holds",
        "host",
        "layout",
        "node",
        "on_hold",
        "owners",
        "restrictions",
        "used",
        "withheld",
        "withheld_reasons",
    )

    def __init__(
        self,
        node: Node,
        allocations: Mapping[str, Allocation],
        entries: Sequence[HoldOrRestriction],
    ) -> None:
        self.node = node
        self.layout = layout = node.layout or NO_LAYOUT
        self.allocations = {
            uid: allocation
            for uid, allocation in allocations.items()
            if allocation.pod.demand.resource == layout.resource
        }
        self.holds = tuple(entry for entry in entries if isinstance(entry, Hold))
        self.restrictions = tuple(entry for entry in entries if isinstance(entry, Restriction))
        self.withheld_reasons = node.withheld
        for restriction in self.restrictions:
            self.withheld_reasons = {**dict(restriction.withheld), **self.withheld_reasons}

        # Pod UID to devices. The kubelet's record, where the plugin reports one, is the truth.
        self.owners = {uid: layout.mask(c.devices or ()) for uid, c in self.allocations.items()}
        self.owners.update(
            (uid, layout.mask(ids)) for uid, ids in node.reported_allocations.items()
        )
        self.used = union(self.owners.values())
        self.withheld = layout.mask(self.withheld_reasons)
        self.on_hold = union(layout.mask(hold.devices) for hold in self.holds)
        self.closed = self._why_closed()
        self.host = Host(
            node.name,
            node.offered_board(),
            self.used | self.withheld | self.on_hold,
            [
                Occupant(self.owners[uid], c.pod.workload, c.since)
                for uid, c in self.allocations.items()
            ],
            node.domain,
        )

    def is_clear(self, devices: tuple[str, ...], holder: str | None = None) -> bool:
        """Whether this is a set on offer that no pod but the holder has. Holds do not count."""
        mask = self.layout.mask(devices)
        others = union(owned for uid, owned in self.owners.items() if uid != holder)
        return (
            self.closed is None
            and mask.bit_count() == len(devices)
            and self.host.board.is_valid(mask)
            and not mask & (others | self.withheld)
        )

    def refusal(self, resource: str, size: int) -> Refusal:
        """Why a pod does not fit here, given that it does not."""
        if self.closed:
            return self.closed
        if resource != self.layout.resource:
            text = f"the node's topology describes {self.layout.resource}, not {resource}"
            return Refusal(Cause.OTHER_RESOURCE, text)
        table = self.layout.board
        return diagnose(table, self.host.board, self.used, self.withheld, self.on_hold, size)

    def _why_closed(self) -> Refusal | None:
        if self.node.fault:
            return Refusal(Cause.BAD_RECORD, self.node.fault)
        for reason in (self.node.blocked, *(each.blocked for each in self.restrictions)):
            if reason:
                return Refusal(Cause.BLOCKED, f"the node takes no new GPU pods: {reason}")
        allocatable, layout = self.node.allocatable, self.layout
        usable = layout.board.everything & ~self.withheld
        if allocatable and usable and allocatable.get(layout.resource) == 0:
            return _NOT_ALLOCATABLE
        for uid, allocation in self.allocations.items():
            known = (
                uid in self.node.reported_allocations
                or self.owners[uid].bit_count() >= allocation.pod.size
            )
            if allocation.stage is Stage.BOUND and not known:
                return _UNREPORTED
        return None
