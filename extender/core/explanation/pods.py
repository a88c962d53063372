"""Why one pod is where it is, what is in its way, and what would let it run."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from extender.core.explanation import findings
from extender.core.explanation.sets import NearSet, nearest_sets
from extender.core.holds import pod_owner
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.status.nodes import HoldStatus
from extender.core.status.summary import Summary
from extender.core.status.waits import GangStatus, Reasons
from extender.core.words import listed

_NEAREST = 3


@dataclass(frozen=True, slots=True)
class Tally:
    nodes: int
    reason: str


@dataclass(slots=True)
class Explanation:
    pod: str
    state: str  # waiting, gated, bound, terminating, finished or no_gpus.
    summary: str
    cause: str | None = None  # Why it waits.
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


@dataclass(frozen=True)
class Circumstances:
    """What the ledger does not know."""

    objections: Mapping[str, str]  # The nodes that the pod's own rules exclude, and why.
    schedulers: Sequence[str]  # The names known to use the extender, the one to advise first.
    gates: Collection[str] = ()


def explain_other(title: str, resources: Collection[str]) -> Explanation:
    summary = f"it asks for none of {', '.join(resources)}, so fabricfit has no say in it"
    return Explanation(title, "no_gpus", summary)


def explain_pod(ledger: Ledger, pod: Pod, around: Circumstances, now: float) -> Explanation:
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
    reasons = Reasons(Summary().update(ledger), ledger, now)
    if pod.gang and pod.gang.key in ledger.gangs:
        told.gang = reasons.gang(pod.gang.key)
    if told.state == "gated":
        told.remedies = [f"Whoever set {listed([*around.gates])} must remove it."]
    elif told.state == "waiting":
        told.holds = reasons.holds(pod)
        _add_wait(told, ledger, pod, around, now)
    elif pod.node and pod.size and not pod.finished:
        _add_seat(told, ledger, pod, pod.node)
    return told


def _state(pod: Pod) -> tuple[str, str]:
    if pod.finished and pod.rejected:
        return "finished", f"the kubelet of {pod.node} refused to admit it; recreate it"
    if pod.finished:
        return "finished", "it has finished, and holds no GPUs"
    if pod.terminating:
        keeps = f"; it keeps its GPUs on {pod.node} until it is gone" if pod.node else ""
        return "terminating", f"it is being deleted{keeps if pod.size else ''}"
    if pod.node:
        return "bound", f"it is bound to {pod.node}"
    if pod.gated:
        return "gated", "it has a scheduling gate, so no scheduler looks at it yet"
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
        told.notes.append(f"Its chip {device} is withheld: {info.withheld_reasons[device]}")
    for hold in info.holds:
        if info.layout.mask(hold.devices) & mask and hold.owner != pod_owner(pod):
            told.notes.append(f"Its GPUs go to {hold.holder} next ({hold.why}).")
    if info.closed:
        told.notes.append(f"On {node}: {info.closed.text}")


def _add_wait(
    told: Explanation, ledger: Ledger, pod: Pod, around: Circumstances, now: float
) -> None:
    allowed = [each for name, each in ledger.node_infos.items() if name not in around.objections]
    if pod.size and not pod.demand.problem:
        told.nearest = nearest_sets(ledger, allowed, pod, _NEAREST, now)
        told.nodes = _tallies(ledger, pod, around.objections, now)
    if pod.nominated:
        told.notes.append(f"The scheduler has nominated {pod.nominated} for it.")
    told.cause, told.summary, told.remedies = (
        findings.own_fault(pod, around.schedulers)
        or findings.room_coming(told.holds)
        or findings.gang_not_ready(told.gang)
        or findings.no_room(ledger, pod, allowed, told.nearest)
        or findings.no_room_for_gang(ledger, pod, allowed, told.gang, now)
        or findings.up_to_the_scheduler(pod, told.nearest)
    )


def _tallies(ledger: Ledger, pod: Pod, objections: Mapping[str, str], now: float) -> list[Tally]:
    reasons = Counter(
        objections.get(name) or _verdict(ledger, pod, name, now) for name in ledger.nodes
    )
    return [Tally(nodes, reason) for reason, nodes in reasons.most_common()]


def _verdict(ledger: Ledger, pod: Pod, node: str, now: float) -> str:
    info = ledger.node_infos.get(node)
    if info is None:
        return "not managed by fabricfit; the scheduler only counts GPUs there"
    if findings.room_for(ledger, info, pod, now):
        return "a set is free"
    return info.refusal(pod.demand.resource, pod.size).text
