"""Who has which of one node's devices."""

from collections.abc import Mapping, Sequence

from extender.core.board import union
from extender.core.claims import Claim, Stage
from extender.core.fleet import Host, Occupant
from extender.core.layout import Layout
from extender.core.marks import Hold, Mark, Restriction
from extender.core.node import Node
from extender.core.refusal import Cause, Refusal, diagnose

NO_LAYOUT = Layout("", ())
_UNREPORTED = Refusal(
    Cause.BLOCKED,
    "a GPU pod here has no assignment; waiting for the node's plugin to report its devices",
)


class Account:
    """A snapshot of one managed node. The ledger replaces it whenever anything in it changes."""

    __slots__ = (
        "claims",
        "closed",
        "held",
        "holds",
        "host",
        "layout",
        "node",
        "owners",
        "restrictions",
        "used",
        "withheld",
        "withheld_reasons",
    )

    def __init__(self, node: Node, claims: Mapping[str, Claim], marks: Sequence[Mark]) -> None:
        self.node = node
        self.layout = layout = node.layout or NO_LAYOUT
        self.claims = {
            uid: claim
            for uid, claim in claims.items()
            if claim.pod.demand.resource == layout.resource
        }
        self.holds = tuple(mark for mark in marks if isinstance(mark, Hold))
        self.restrictions = tuple(mark for mark in marks if isinstance(mark, Restriction))
        self.withheld_reasons = node.withheld
        for restriction in self.restrictions:
            self.withheld_reasons = {**dict(restriction.withheld), **self.withheld_reasons}

        # Pod UID to devices. The kubelet's record, where the plugin reports one, is the truth.
        self.owners = {uid: layout.mask(c.devices or ()) for uid, c in self.claims.items()}
        self.owners.update((uid, layout.mask(ids)) for uid, ids in node.held.items())
        self.used = union(self.owners.values())
        self.withheld = layout.mask(self.withheld_reasons)
        self.held = union(layout.mask(hold.devices) for hold in self.holds)
        self.closed = self._why_closed()
        self.host = Host(
            node.name,
            node.offered_board(),
            self.used | self.withheld | self.held,
            [Occupant(self.owners[uid], c.pod.job, c.since) for uid, c in self.claims.items()],
            node.domain,
        )

    def is_clear(self, devices: tuple[str, ...], claimant: str | None = None) -> bool:
        """Whether this is a set on offer that no pod but the claimant has. Holds do not count."""
        mask = self.layout.mask(devices)
        others = union(owned for uid, owned in self.owners.items() if uid != claimant)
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
        return diagnose(table, self.host.board, self.used, self.withheld, self.held, size)

    def _why_closed(self) -> Refusal | None:
        if self.node.fault:
            return Refusal(Cause.BAD_RECORD, self.node.fault)
        for reason in (self.node.blocked, *(each.blocked for each in self.restrictions)):
            if reason:
                return Refusal(Cause.BLOCKED, f"the node takes no new GPU pods: {reason}")
        for uid, claim in self.claims.items():
            known = uid in self.node.held or self.owners[uid].bit_count() >= claim.pod.size
            if claim.stage is Stage.BOUND and not known:
                return _UNREPORTED
        return None
