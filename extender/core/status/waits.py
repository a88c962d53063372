"""The pods and gangs that wait, and why, as far as the ledger can tell."""

from dataclasses import dataclass

from extender.core.gangs.members import GangMembers, gang_members
from extender.core.holds import gang_owner, hold_owners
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
    succeeded: int = 0
    problem: str | None = None  # Why it is invalid. It follows "gang NAME".

    @property
    def missing(self) -> int:
        return max(0, (self.size or 0) - self.members - self.succeeded)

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


def gang_status(ledger: Ledger, key: str) -> GangStatus:
    members, holds = gang_members(ledger, key, lambda _: True), ledger.holds_of(gang_owner(key))
    bound = [pod.node for pod in members.present if pod.node]
    nodes = (ledger.nodes.get(name) for name in {*bound, *(held.node for held in holds)})
    return GangStatus(
        name=key,
        source=next(pod.gang.source for pod in ledger.gangs[key].values() if pod.gang),
        size=members.size or None,
        members=len(members.present) + members.gated,
        bound=len(bound),
        waiting=sum(pod.waits for pod in members.present),
        held_sets=len(holds),
        domains=sorted({node.domain for node in nodes if node and node.domain}),
        state="held" if holds else _gang_state(members),
        succeeded=members.succeeded,
        problem=members.problem,
    )


def _gang_state(members: GangMembers) -> str:
    if not members.gated and all(pod.node for pod in members.present):
        return "placed"
    if members.problem:
        return "invalid"
    if members.gated and (members.missing or not members.size):
        return "gated"
    # A leader's workers may not be created until it runs, so it does not wait for them.
    is_incomplete = members.missing and not (members.lone_leader or members.started)
    return "incomplete" if is_incomplete else "waiting"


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
        "invalid": f"its gang {gang.name} {gang.problem}",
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
            self._gangs[key] = gang_status(self._ledger, key)
        return self._gangs[key]

    def holds(self, pod: Pod) -> list[HoldStatus]:
        """The sets that this pod may take when they are clear."""
        ledger = self._ledger
        holds = [held for owner in hold_owners(pod) for held in ledger.holds_for(owner)]
        return [
            hold_status(info, hold, self._now)
            for info, hold in ((ledger.node_infos[node], hold) for node, hold in holds)
            if len(hold.devices) + hold.awaited == pod.size
            and info.layout.resource == pod.demand.resource
        ]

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
