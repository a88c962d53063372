"""Why pods wait. `status`, `explain` and the page all take the cause and its words from here."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from extender.core.allocate import through_holds
from extender.core.holds import NodeHold, group_of, hold_owners
from extender.core.pending import PLANNING, State
from extender.core.pod import Pod
from extender.core.refusal import Cause
from extender.core.status.gangs import GangWaits
from extender.core.status.nodes import HoldStatus, hold_status
from extender.core.status.observer import Observer
from extender.core.status.summary import Closure, Shape
from extender.core.status.supply import shortage
from extender.core.steps import Steps
from extender.core.words import counted, listed

MAKING_ROOM, SCHEDULER, WRONG_SCHEDULER = "making_room", "scheduler", "wrong_scheduler"
NO_NODE_ALLOWED, PINNED, GATED = "no_node_allowed", "pinned", "gated"
GATE = "it has a scheduling gate, so no scheduler looks at it yet"

# No plan for its gang could help a pod that waits for one of these.
_ITS_OWN = (
    NO_NODE_ALLOWED,
    PINNED,
    Cause.OTHER_RESOURCE.value,
    Cause.NO_SUCH_SIZE.value,
    Cause.BAD_RECORD.value,
)


class Reason(NamedTuple):
    cause: str  # A refusal's cause, or one of those above.
    text: str


@dataclass(frozen=True, slots=True)
class WaitingPod:
    pod: str
    resource: str
    size: int
    priority: int
    waited: int  # Seconds since its creation.
    gang: str | None
    cause: str
    reason: str
    scheduler_says: str | None


class Reasons:
    """For one moment. Pods of one size and one choice of nodes, or of one gang, share the work."""

    def __init__(self, observer: Observer, now: float) -> None:
        self.observer, self.now = observer, now
        self.gangs = GangWaits(observer, now)
        self._ledger, self._summary = observer.ledger, observer.summary
        self._shortages: dict[object, Reason | None] = {}
        self._of_gangs: dict[str, tuple[list[HoldStatus], Pod | None]] = {}

    def describe(self, pod: Pod) -> Steps[WaitingPod]:
        reason = Reason(GATED, GATE) if pod.gated else (yield from self.why(pod))
        return WaitingPod(
            pod.namespaced_name,
            pod.demand.resource,
            pod.size,
            pod.priority,
            max(0, round(self.now - pod.created)),
            pod.gang.key if pod.gang else None,
            *reason,
            pod.unschedulable,
        )

    def why(self, pod: Pod) -> Steps[Reason]:
        if pod.demand.problem:
            return Reason(Cause.BAD_POD.value, pod.demand.problem)
        if pod.size and not self.observer.is_ours(pod):
            text = f"it names the scheduler {pod.scheduler}, which is not known to use fabricfit"
            return Reason(WRONG_SCHEDULER, text)
        if allocation := self._ledger.allocations.get(pod.uid):
            return Reason(SCHEDULER, f"it is being bound to {allocation.node}")
        if pod.gang and (reason := (yield from self._as_member(pod, pod.gang.key))):
            return reason
        if holds := self.holds(pod):
            held = f"GPUs {','.join(holds[0].devices)} of {holds[0].node} are held for it"
            return Reason(MAKING_ROOM, held + _progress(holds[:1]))
        if short := self._shortage(pod):
            return short
        free = "a set is free" if pod.size else "fabricfit has no objection"
        if pod.unschedulable:
            return Reason(SCHEDULER, f"{free}, but the scheduler says: {pod.unschedulable}")
        return Reason(SCHEDULER, f"{free}; the scheduler {pod.scheduler} has not tried it yet")

    def holds(self, pod: Pod) -> list[HoldStatus]:
        """The sets that this pod may take when they are clear."""
        infos = self._ledger.node_infos
        return self._described(
            [
                NodeHold(node, hold)
                for owner in hold_owners(pod)
                for node, hold in self._ledger.holds_for(owner)
                if len(hold.devices) + hold.awaited == pod.size
                and infos[node].layout.resource == pod.demand.resource
            ]
        )

    def pinned_member(self, pod: Pod) -> Pod | None:
        """The member of this pod's gang, if any, that Kueue has pinned to a node with no set."""
        return self._of_gang(pod)[1]

    def _of_gang(self, pod: Pod) -> tuple[list[HoldStatus], Pod | None]:
        key = group_of(pod)
        if key.name not in self._of_gangs:
            group = self._ledger.groups.get(key)
            pinned = [each for each in group.waiting.values() if each.pinned] if group else []
            pinned.sort(key=lambda each: each.name)
            short = ((p, self._shortage(p)) for p in pinned if not self.holds(p))
            stuck = next((p for p, why in short if why and why.cause == PINNED), None)
            self._of_gangs[key.name] = self._described(self._ledger.holds_of(key)), stuck
        return self._of_gangs[key.name]

    def _as_member(self, pod: Pod, key: str) -> Steps[Reason | None]:
        if self.holds(pod) and (holds := self._of_gang(pod)[0]):
            nodes = filter(None, (self._ledger.nodes.get(hold.node) for hold in holds))
            domains = sorted({node.domain for node in nodes if node.domain})
            where = f" in {listed(domains)}" if domains else ""
            held = f"its gang {key} has {counted(len(holds), 'set')} held{where}"
            return Reason(MAKING_ROOM, held + _progress(holds))
        wait = yield from self.gangs.of(key)
        if wait.state not in (State.INVALID, State.INCOMPLETE):
            if (own := self._shortage(pod)) and own.cause in _ITS_OWN:
                return own
            if (mate := self.pinned_member(pod)) and (its := self._shortage(mate)):
                text = f"its gang {key} waits for its pod {mate.name}. {its.text}"
                return Reason(PINNED, text)
        return None if wait == PLANNING else Reason(Cause.GANG.value, f"its gang {key} {wait.text}")

    def _described(self, holds: Sequence[NodeHold]) -> list[HoldStatus]:
        return [hold_status(self._ledger.node_infos[n], hold, self.now) for n, hold in holds]

    def _shortage(self, pod: Pod) -> Reason | None:
        """Why no node that the pod allows has a set for it."""
        if not pod.size:
            return None
        key = pod.constraints.node_rules, pod.demand.resource, pod.size, pod.pinned
        if key not in self._shortages:
            self._shortages[key] = self._find_shortage(pod)
        if self._shortages[key] and self._ledger.idle_holds and not pod.gang:
            allowed = self._ledger.node_labels.eligible(pod.constraints.node_rules)
            opened = through_holds(self._ledger, pod, allowed, self.now)
            if opened and any(h.board.fits(h.busy, pod.size) for h in opened.hosts.values()):
                return None
        return self._shortages[key]

    def _find_shortage(self, pod: Pod) -> Reason | None:
        resource, summary = pod.demand.resource, self._summary
        allowed = self._ledger.node_labels.eligible(pod.constraints.node_rules)
        every_kind, fleet = summary.shapes_of(allowed), summary.by_resource.get(resource, {})
        shapes = {shape: n for shape, n in every_kind.items() if shape.resource == resource}
        if not shapes:
            return _no_node(every_kind, resource, is_offered=bool(fleet))
        if (short := shortage(shapes, resource, pod.size)) is None:
            return None
        if pod.pinned:
            text = f"Kueue has pinned it to {min(allowed)}, which has no set for it: {short.text}"
            return Reason(PINNED, text)
        nodes = sum(shapes.values())
        if nodes < sum(count for shape, count in fleet.items() if not shape.closure):
            return Reason(short.cause.value, f"it allows {counted(nodes, 'node')}: {short.text}")
        return Reason(short.cause.value, short.text)


def _no_node(allowed: Counter[Shape], resource: str, *, is_offered: bool) -> Reason:
    if any(shape.closure is Closure.BAD_RECORD for shape in allowed):
        text = f"no node that it allows has a readable record of {resource}"
        return Reason(Cause.BAD_RECORD.value, text)
    if is_offered:
        return Reason(NO_NODE_ALLOWED, f"every node with {resource} is ruled out")
    return Reason(Cause.OTHER_RESOURCE.value, f"no managed node offers {resource}")


def _progress(holds: Sequence[HoldStatus]) -> str:
    """Follows the words for these sets."""
    why = f" ({holds[0].why})"
    if closed := next((hold.closed for hold in holds if hold.closed), None):
        return f"{why}, but {closed}"
    if staying := {pod for hold in holds for pod in hold.staying}:
        return f"{why}; {counted(len(staying), 'pod')} must finish first"
    if leaving := {pod for hold in holds for pod in hold.leaving}:
        return f"{why}; waiting for {counted(len(leaving), 'pod')} to terminate"
    if holds[0].why == "composing":
        return f"{why}; CoHDI is composing GPUs for it"
    return f"{why}, with no pod in the way"
