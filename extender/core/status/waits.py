"""The pods and gangs that wait, and why, as far as the ledger can tell."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from extender.core.gangs.holds import GangHold, holds_by_gang
from extender.core.holds import hold_owners
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.refusal import Cause
from extender.core.status.nodes import HoldStatus, hold_status
from extender.core.status.summary import Summary
from extender.core.status.supply import Shortage, shortage
from extender.core.words import counted

MAKING_ROOM, SCHEDULER = "making_room", "scheduler"


@dataclass(frozen=True, slots=True)
class GangStatus:
    name: str
    source: str
    size: int | None  # None where another object states it.
    members: int
    bound: int
    waiting: int
    held_sets: int
    domains: list[str]  # Where its bound members and its held sets are.
    state: str  # placed, held, waiting, incomplete, gated or invalid.

    @property
    def missing(self) -> int:
        return max(0, (self.size or 0) - self.members)

    @property
    def needed(self) -> int:
        """How many pods must find room at once."""
        return self.waiting + self.missing

    @property
    def ready(self) -> bool:
        """Whether room is all that it could lack."""
        return self.state not in ("incomplete", "gated", "invalid")


@dataclass(frozen=True, slots=True)
class WaitingPod:
    pod: str
    resource: str
    size: int
    priority: int
    waited: int  # Seconds since its creation.
    gang: str | None
    cause: str  # A refusal's cause, MAKING_ROOM or SCHEDULER.
    reason: str
    scheduler_says: str | None


def gang_status(ledger: Ledger, key: str, holds: Sequence[GangHold]) -> GangStatus:
    members = [pod for pod in ledger.gangs[key].values() if not pod.terminating]
    gangs = [pod.gang for pod in ledger.gangs[key].values() if pod.gang]
    size = max((gang.size for gang in gangs if gang.size is not None), default=None)
    bound = [pod.node for pod in members if pod.node]
    nodes = (ledger.nodes.get(name) for name in {*bound, *(held.node for held in holds)})
    return GangStatus(
        name=key,
        source=gangs[0].source,
        size=size or None,
        members=len(members),
        bound=len(bound),
        waiting=sum(pod.waits for pod in members),
        held_sets=len(holds),
        domains=sorted({node.domain for node in nodes if node and node.domain}),
        state="held" if holds else _gang_state(members, size),
    )


def _gang_state(members: Sequence[Pod], size: int | None) -> str:
    if all(pod.node for pod in members):
        return "placed"
    if size == 0:
        return "invalid"
    if any(pod.gated for pod in members):
        return "gated"
    # A leader's workers may not be created until it runs, so it does not wait for them.
    lone_leader = len(members) == 1 and members[0].gang and members[0].gang.leader
    return "incomplete" if size and len(members) < size and not lone_leader else "waiting"


def waiting_gangs(ledger: Ledger) -> set[str]:
    if not ledger.gangs:
        return set()
    return {pod.gang.key for pod in ledger.pending.values() if pod.gang}


def describe_hold(hold: HoldStatus) -> str:
    text = f"GPUs {','.join(hold.devices)} of {hold.node} are held for it ({hold.why})"
    if hold.closed:
        return f"{text}, but {hold.closed}"
    if hold.staying:
        return f"{text}; {counted(len(hold.staying), 'pod')} must finish first"
    if hold.leaving:
        return f"{text}; waiting for {counted(len(hold.leaving), 'pod')} to terminate"
    if hold.why == "composing":
        return f"{text}; CoHDI is composing GPUs for it"
    return f"{text} and are clear"


def describe_gang(gang: GangStatus) -> str:
    return {
        "invalid": f"the size of its gang {gang.name} is not a positive whole number",
        "gated": f"a member of its gang {gang.name} has a scheduling gate",
        "incomplete": f"its gang {gang.name} has {gang.members} of its {gang.size} pods",
    }.get(gang.state, f"its gang {gang.name} needs room for {counted(gang.needed, 'pod')} at once")


class Reasons:
    """Says why pods wait. Pods of one size, or of one gang, share the work."""

    def __init__(self, summary: Summary, ledger: Ledger, now: float) -> None:
        self._summary, self._ledger, self._now = summary, ledger, now
        self._shortages: dict[tuple[str, int], Shortage | None] = {}
        self._gangs: dict[str, GangStatus] = {}

    def of(self, pod: Pod) -> WaitingPod:
        return WaitingPod(
            pod.namespaced_name,
            pod.demand.resource,
            pod.size,
            pod.priority,
            max(0, round(self._now - pod.created)),
            pod.gang.key if pod.gang else None,
            *self._why(pod),
            pod.unschedulable,
        )

    def gang(self, key: str) -> GangStatus:
        if key not in self._gangs:
            self._gangs[key] = gang_status(self._ledger, key, self._gang_holds.get(key, ()))
        return self._gangs[key]

    def holds(self, pod: Pod) -> list[HoldStatus]:
        """The sets that this pod may take when they are clear."""
        keys, ledger = hold_owners(pod), self._ledger
        if pod.gang:  # With those of a plan that is not yet open to its members.
            own = self._gang_holds.get(pod.gang.key, ())
            holds = [(ledger.node_infos[each.node], each.hold) for each in own if each.key in keys]
        else:
            holds = [found for key in keys for found in ledger.holds_for(key)]
        return [
            hold_status(info, hold, self._now)
            for info, hold in holds
            if len(hold.devices) == pod.size and info.layout.resource == pod.demand.resource
        ]

    @cached_property
    def _gang_holds(self) -> dict[str, list[GangHold]]:
        return holds_by_gang(self._ledger)

    def _why(self, pod: Pod) -> tuple[str, str]:
        if pod.demand.problem:
            return Cause.BAD_POD.value, pod.demand.problem
        if allocation := self._ledger.allocations.get(pod.uid):
            return SCHEDULER, f"it is being bound to {allocation.node}"
        gang = self.gang(pod.gang.key) if pod.gang else None
        if holds := self.holds(pod):
            return MAKING_ROOM, describe_hold(holds[0])
        if gang and not gang.ready:
            return Cause.GANG.value, describe_gang(gang)
        if short := self._shortage(pod.demand.resource, pod.size):
            return short.cause.value, short.text
        if gang:
            return Cause.GANG.value, describe_gang(gang)
        if pod.unschedulable:
            return SCHEDULER, f"a set is free, but the scheduler says: {pod.unschedulable}"
        return SCHEDULER, f"a set is free; the scheduler {pod.scheduler} has not tried it yet"

    def _shortage(self, resource: str, size: int) -> Shortage | None:
        if (resource, size) not in self._shortages:
            shapes = self._summary.by_resource.get(resource, {})
            self._shortages[resource, size] = shortage(shapes, resource, size)
        return self._shortages[resource, size]
