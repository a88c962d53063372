"""Who is in a gang at one moment, and whether that is enough to start."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from extender.core.ledger import Ledger
from extender.core.pod import Pod


@dataclass(frozen=True, slots=True)
class GangMembers:
    key: str
    size: int  # 0 while it is unknown.
    present: list[Pod]  # Neither gated nor on the way out.
    gated: int
    succeeded: int
    waiting: list[Pod]  # Those present that need a set from us, in the scheduler's order.
    placed: dict[str, str]  # UID to node, for those present that have a set.

    @property
    def started(self) -> bool:
        return bool(self.placed)

    @property
    def missing(self) -> int:
        return max(0, self.size - len(self.present) - self.succeeded)

    @property
    def short(self) -> int:
        """How many of the waiting members the gang cannot do without."""
        spare = max(0, len(self.present) + self.succeeded - self.size)
        return max(0, len(self.waiting) - spare)

    @property
    def needed(self) -> int:
        """How many members the next plan must seat. Those beyond the size may go one by one."""
        return max(1, self.short)

    @property
    def lone_leader(self) -> Pod | None:
        """A waiting leader whose workers may not be created until it runs."""
        alone = self.missing and len(self.present) == len(self.waiting) == 1 and not self.gated
        return next((pod for pod in self.waiting if alone and pod.gang and pod.gang.leader), None)

    @property
    def wants_partition(self) -> bool:
        return any(pod.gang and pod.gang.own_partition for pod in self.present)

    @property
    def anchor(self) -> str | None:
        """A node of the gang, if it has started."""
        return next(iter(self.placed.values()), None)

    @property
    def queue_order(self) -> tuple[bool, int, float, str]:
        """Gangs that have started come first, since they waste what they have until whole."""
        priority = max((pod.priority for pod in self.present), default=0)
        created = min((pod.created for pod in self.present), default=0.0)
        return not self.started, -priority, created, self.key


def gang_members(
    ledger: Ledger, key: str, size: int, ours: Collection[str], succeeded: Collection[Pod]
) -> GangMembers:
    """`ours` has the UIDs of the members that our scheduler places."""
    members = [pod for pod in ledger.gangs.get(key, {}).values() if not pod.terminating]
    present = sorted((pod for pod in members if not pod.gated), key=lambda pod: pod.queue_order)
    placed = {
        pod.uid: allocation.node
        for pod in present
        if (allocation := ledger.allocations.get(pod.uid))
    }
    unplaced = [pod for pod in present if pod.size and pod.uid not in placed]
    waiting = [pod for pod in unplaced if pod.uid in ours]
    done = _of_this_run(succeeded, {pod.owner for pod in members if pod.owner}, size)
    gated = len(members) - len(present)
    return GangMembers(key, size, present, gated, done, waiting, _majority_first(ledger, placed))


def _of_this_run(succeeded: Collection[Pod], owners: Collection[str], size: int) -> int:
    """A name can be used again while the pods of earlier runs, a whole gang each, still exist."""
    same_controller = sum(pod.owner in owners for pod in succeeded)
    return same_controller + (len(succeeded) - same_controller) % max(1, size)


def _majority_first(ledger: Ledger, placed: dict[str, str]) -> dict[str, str]:
    """One node that loses its label, or is deleted, must not move the gang's domain."""
    nodes = {name: node for name in placed.values() if (node := ledger.nodes.get(name))}
    votes = Counter(node.domain for node in nodes.values())

    def rank(entry: tuple[str, str]) -> tuple[bool, bool, int]:
        domain = nodes[entry[1]].domain if entry[1] in nodes else None
        return entry[1] not in nodes, domain is None, -votes[domain]

    return dict(sorted(placed.items(), key=rank))
