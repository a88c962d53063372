"""Why one pod is where it is, what is in its way, and what would let it run."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from extender.core.allocate import held_against
from extender.core.explanation import remedies
from extender.core.explanation.gangs import gang_outlook
from extender.core.explanation.sets import NearSet, nearest_sets
from extender.core.fit import node_objection
from extender.core.holds import pod_owner
from extender.core.ledger import Ledger
from extender.core.node import Node
from extender.core.pod import Pod
from extender.core.refusal import Cause
from extender.core.status.gangs import GangStatus, gang_status
from extender.core.status.nodes import HoldStatus, withheld_words
from extender.core.status.observer import Observer
from extender.core.status.waits import GATE, MAKING_ROOM, PINNED, Reasons
from extender.core.steps import Steps
from extender.core.words import listed

BYPASSED = "bypassed"

_NEAREST = 3
_STRIDE = 128


@dataclass(frozen=True, slots=True)
class Tally:
    nodes: int
    reason: str


@dataclass(slots=True)
class Explanation:
    pod: str
    state: str  # waiting, gated, bound, terminating, finished or no_gpus.
    summary: str
    cause: str | None = None  # Why it waits, or was refused.
    resource: str | None = None
    size: int = 0
    age: int | None = None  # Seconds.
    node: str | None = None
    devices: tuple[str, ...] = ()
    remedies: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    nodes: list[Tally] = field(default_factory=list)
    nearest: list[NearSet] = field(default_factory=list)
    holds: list[HoldStatus] = field(default_factory=list)  # For this pod.
    gang: GangStatus | None = None
    scheduler_says: str | None = None
    needs: str | None = None  # What its whole gang does.
    nearest_domains: list[str] = field(default_factory=list)  # For its gang.


def explain_other(title: str, resources: Collection[str]) -> Explanation:
    summary = f"it asks for none of {', '.join(resources)}, so fabricfit has no say in it"
    return Explanation(title, "no_gpus", summary)


def explain_pod(reasons: Reasons, pod: Pod, gates: Collection[str] = ()) -> Steps[Explanation]:
    """The ledger does not keep the names of a pod's scheduling gates."""
    observer, ledger, now = reasons.observer, reasons.observer.ledger, reasons.now
    told = Explanation(
        pod.namespaced_name,
        *_state(pod),
        resource=pod.demand.resource or None,
        size=pod.size,
        age=max(0, round(now - pod.created)),
        node=pod.node,
        devices=pod.devices or (),
        notes=[pod.advice] if pod.advice else [],
        scheduler_says=pod.unschedulable,
    )
    if pod.gang:
        told.gang = gang_status(ledger, pod.gang.key)
    if told.state == "gated":
        told.remedies = [f"Whoever set {listed([*gates]) or 'the gate'} must remove it."]
    elif told.state == "waiting":
        yield from _add_wait(told, reasons, pod)
    elif pod.finished and pod.rejected:
        _add_refusal(told, observer, pod)
    elif pod.node and pod.size and not pod.finished:
        _add_seat(told, ledger, pod, pod.node)
    return told


def _state(pod: Pod) -> tuple[str, str]:
    if pod.finished and pod.rejected:
        return "finished", f"the kubelet of {pod.node} refused to admit it"
    if pod.finished:
        return "finished", "it has finished, and holds no GPUs"
    if pod.terminating:
        keeps = f"; it keeps its GPUs on {pod.node} until it is gone" if pod.node else ""
        return "terminating", f"it is being deleted{keeps if pod.size else ''}"
    if pod.node:
        return "bound", f"it is bound to {pod.node}"
    if pod.gated:
        return "gated", GATE
    return "waiting", "it waits for a node"


def _add_seat(told: Explanation, ledger: Ledger, pod: Pod, node: str) -> None:
    info = ledger.node_infos.get(node)
    if info is None:
        told.notes.append(f"{node} is gone, or fabricfit does not manage it.")
        return
    mask = info.owners.get(pod.uid, 0)
    told.devices = info.layout.ids(mask)
    if mask and told.state == "bound":
        told.summary = f"it has GPUs {','.join(told.devices)} of {node}"
        told.summary += "" if pod.started else ", and has not started yet"
    if pod.devices is None:
        told.notes.append("It was bound with no assignment, so it did not pass through fabricfit.")
    elif mask != info.layout.mask(pod.devices):
        told.notes.append(f"It was assigned {','.join(pod.devices)}; the kubelet's record differs.")
    if mask and not info.layout.board.is_valid(mask):
        told.notes.append("Its GPUs are not a valid set, so they may not reach each other.")
    for device in info.layout.ids(mask & info.withheld):
        told.notes.append(f"Its chip {device} is withheld: {withheld_words(info)[device]}")
    for hold in info.holds:
        if info.layout.mask(hold.devices) & mask and hold.owner != pod_owner(pod):
            told.notes.append(f"Its GPUs go to {hold.holder} next ({hold.why}).")
    if info.closed:
        told.notes.append(f"On {node}: {info.closed.text}")


def _add_refusal(told: Explanation, observer: Observer, pod: Pod) -> None:
    if pod.devices or pod.node not in observer.ledger.node_infos:
        told.remedies = ["Recreate it. `kubectl describe pod` has the kubelet's reason."]
        return
    how = f"its schedulerName is {pod.scheduler}"
    how = "it was bound with no assignment" if observer.is_ours(pod) else how
    told.cause, told.remedies = BYPASSED, remedies.for_bypass(observer, pod)
    told.summary += f", since it did not pass through fabricfit: {how}"


def _add_wait(told: Explanation, reasons: Reasons, pod: Pod) -> Steps[None]:
    ledger, now = reasons.observer.ledger, reasons.now
    cause, told.summary = yield from reasons.why(pod)
    told.cause, told.holds = cause, reasons.holds(pod)
    if pod.nominated:
        told.notes.append(f"The scheduler has nominated {pod.nominated} for it.")
    if pod.size and not pod.demand.problem:
        told.nodes = yield from _tallies(ledger, pod, now)
    outlook = None
    if pod.gang and cause in (Cause.GANG.value, MAKING_ROOM):
        outlook = yield from gang_outlook(reasons, pod.gang.key)
        told.needs, told.nearest_domains = outlook.needs, outlook.domains
        told.nearest = outlook.nearest
    if pod.gang and cause == PINNED:
        pod = reasons.pinned_member(pod) or pod
    if pod.size and not (pod.demand.problem or told.needs):
        allowed = ledger.node_labels.eligible(pod.constraints.node_rules)
        told.nearest = yield from nearest_sets(ledger, allowed, pod, _NEAREST, now)
    if outlook:
        told.remedies = outlook.remedies
    elif cause == MAKING_ROOM:
        told.remedies = remedies.for_held(
            [p for h in told.holds[:1] for p in h.staying + h.leaving]
        )
    else:
        told.remedies = remedies.for_cause(reasons.observer, pod, cause, told.nearest)


def _tallies(ledger: Ledger, pod: Pod, now: float) -> Steps[list[Tally]]:
    verdicts: Counter[str] = Counter()
    for number, node in enumerate(list(ledger.nodes.values()), 1):
        verdicts[_verdict(ledger, pod, node, now)] += 1
        if number % _STRIDE == 0:
            yield
    ranked = sorted(verdicts.items(), key=lambda each: (-each[1], each[0]))
    return [Tally(nodes, reason) for reason, nodes in ranked]


def _verdict(ledger: Ledger, pod: Pod, node: Node, now: float) -> str:
    if objection := node_objection(ledger, pod, node):
        return objection
    info = ledger.node_infos.get(node.name)
    if info is None:
        return "not managed by fabricfit; the scheduler only counts GPUs there"
    if not info.closed and info.layout.resource == pod.demand.resource:
        busy = info.used | info.withheld | held_against(ledger, info, pod, now)
        if info.host.board.fits(busy, pod.size):
            return "a set is free"
    return info.refusal(pod.demand.resource, pod.size).text
