"""The pods and gangs that wait, and why, as far as the ledger can tell."""

from dataclasses import dataclass

from extender.core.ledger import Ledger
from extender.core.marks import claim_keys, gang_key
from extender.core.picture_census import Census
from extender.core.picture_nodes import HoldPicture, hold_picture
from extender.core.picture_supply import Shortage, counted, shortage
from extender.core.pod import Pod
from extender.core.refusal import Cause

MAKING_ROOM, SCHEDULER = "making_room", "scheduler"


@dataclass(frozen=True, slots=True)
class GangPicture:
    name: str
    source: str
    size: int | None  # None where another object states it.
    members: int
    bound: int
    waiting: int
    held_sets: int
    domains: list[str]  # Where its bound members and its held sets are.
    state: str  # placed, incomplete, gated, held or waiting.

    @property
    def missing(self) -> int:
        return max(0, (self.size or 0) - self.members)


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


def gang_picture(ledger: Ledger, key: str) -> GangPicture:
    members = [pod for pod in ledger.gangs[key].values() if not pod.terminating]
    gangs = [pod.gang for pod in ledger.gangs[key].values() if pod.gang]
    size = max((gang.size for gang in gangs if gang.size), default=None)
    bound = [pod.node for pod in members if pod.node]
    waiting = sum(pod.waits for pod in members)
    held = [account.node.name for account, _ in ledger.holds_for(gang_key(key))]
    nodes = (ledger.nodes.get(name) for name in {*bound, *held})
    domains = sorted({node.domain for node in nodes if node and node.domain})
    if held:
        state = "held"
    elif size and len(members) < size:
        state = "incomplete"
    elif any(pod.gated for pod in members):
        state = "gated"
    else:
        state = "waiting" if waiting else "placed"
    source = gangs[0].source
    return GangPicture(
        key, source, size, len(members), len(bound), waiting, len(held), domains, state
    )


def waiting_gangs(ledger: Ledger) -> set[str]:
    if not ledger.gangs:
        return set()
    return {pod.gang.key for pod in ledger.pending.values() if pod.gang}


def holds_for_pod(ledger: Ledger, pod: Pod, now: float) -> list[HoldPicture]:
    """The sets that this pod may take when they are clear."""
    return [
        hold_picture(account, hold, now)
        for key in claim_keys(pod)
        for account, hold in ledger.holds_for(key)
        if len(hold.devices) == pod.size and account.layout.resource == pod.demand.resource
    ]


def describe_hold(hold: HoldPicture) -> str:
    text = f"GPUs {','.join(hold.devices)} of {hold.node} are held for it ({hold.why})"
    if hold.closed:
        return f"{text}, but {hold.closed}"
    if hold.staying:
        return f"{text}; {counted(len(hold.staying), 'pod')} must finish first"
    if hold.leaving:
        return f"{text}; waiting for {counted(len(hold.leaving), 'pod')} to terminate"
    return f"{text} and are clear"


def describe_gang(gang: GangPicture) -> str:
    if gang.missing:
        return f"its gang {gang.name} has {gang.members} of its {gang.size} pods"
    if gang.state == "gated":
        return f"a member of its gang {gang.name} has a scheduling gate"
    return f"its gang {gang.name} needs room for {counted(gang.waiting, 'pod')} at once"


class Reasons:
    """Says why pods wait. Pods of one size, or of one gang, share the work."""

    def __init__(self, census: Census, ledger: Ledger, now: float) -> None:
        self._census, self._ledger, self._now = census, ledger, now
        self._shortages: dict[tuple[str, int], Shortage | None] = {}
        self._gangs: dict[str, GangPicture] = {}

    def of(self, pod: Pod) -> WaitingPod:
        return WaitingPod(
            pod.title,
            pod.demand.resource,
            pod.size,
            pod.priority,
            max(0, round(self._now - pod.created)),
            pod.gang.key if pod.gang else None,
            *self._why(pod),
            pod.unschedulable,
        )

    def gang(self, key: str) -> GangPicture:
        if key not in self._gangs:
            self._gangs[key] = gang_picture(self._ledger, key)
        return self._gangs[key]

    def _why(self, pod: Pod) -> tuple[str, str]:
        if pod.demand.problem:
            return Cause.BAD_POD.value, pod.demand.problem
        if claim := self._ledger.claims.get(pod.uid):
            return SCHEDULER, f"it is being bound to {claim.node}"
        gang = self.gang(pod.gang.key) if pod.gang else None
        if (not gang or gang.held_sets) and (holds := holds_for_pod(self._ledger, pod, self._now)):
            return MAKING_ROOM, describe_hold(holds[0])
        if gang and gang.state in ("incomplete", "gated"):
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
            shapes = self._census.by_resource.get(resource, {})
            self._shortages[resource, size] = shortage(shapes, resource, size)
        return self._shortages[resource, size]
