"""Why one pod is where it is, what is in its way, and what would let it run."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.core.account import Account
from extender.core.explanation import remedies
from extender.core.explanation.sets import NearSet, nearest_sets
from extender.core.gangs.domains import Domains
from extender.core.ledger import Ledger
from extender.core.picture.census import Census, Closure, shape_of
from extender.core.picture.nodes import HoldPicture
from extender.core.picture.supply import counted, shortage
from extender.core.picture.waits import (
    MAKING_ROOM,
    SCHEDULER,
    GangPicture,
    Reasons,
    describe_gang,
    describe_hold,
)
from extender.core.pod import Pod
from extender.core.refusal import Cause, gpus
from extender.core.seating import held_against

WRONG_SCHEDULER, NO_NODE_ALLOWED = "wrong_scheduler", "no_node_allowed"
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
    holds: list[HoldPicture] = field(default_factory=list)  # For this pod.
    gang: GangPicture | None = None
    scheduler_says: str | None = None


@dataclass(frozen=True)
class Circumstances:
    """What the ledger does not know."""

    objections: Mapping[str, str]  # The nodes that the pod's own rules exclude, and why.
    schedulers: Collection[str]  # The names known to use the extender.
    gates: Collection[str] = ()


class _Finding(NamedTuple):
    cause: str
    summary: str
    remedies: list[str]


def explain_other(title: str, resources: Collection[str]) -> Explanation:
    summary = f"it asks for none of {', '.join(resources)}, so fabricfit has no say in it"
    return Explanation(title, "no_gpus", summary)


def explain_pod(ledger: Ledger, pod: Pod, around: Circumstances, now: float) -> Explanation:
    told = Explanation(
        pod.title,
        *_state(pod),
        resource=pod.demand.resource or None,
        size=pod.size,
        age=max(0, round(now - pod.created)),
        node=pod.node,
        devices=pod.devices or (),
        notes=[pod.advice] if pod.advice else [],
        scheduler_says=pod.unschedulable,
    )
    reasons = Reasons(Census().update(ledger), ledger, now)
    if pod.gang and pod.gang.key in ledger.gangs:
        told.gang = reasons.gang(pod.gang.key)
    if told.state == "gated":
        told.remedies = [f"Whoever set {remedies.listed([*around.gates])} must remove it."]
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
    account = ledger.accounts.get(node)
    if account is None:
        told.notes.append(f"{node} is gone, or fabricfit does not manage it.")
        return
    mask = account.owners.get(pod.uid, 0)
    told.devices = account.layout.ids(mask)
    if mask and told.state == "bound":
        told.summary = f"it has GPUs {','.join(told.devices)} of {node}"
        told.summary += "" if pod.started else ", and has not started yet"
    if pod.devices is None:
        told.notes.append("It was bound with no assignment, so it did not pass through fabricfit.")
    elif mask != account.layout.mask(pod.devices):
        told.notes.append(f"It was assigned {','.join(pod.devices)}; the kubelet's record differs.")
    if mask and not account.layout.board.is_valid(mask):
        told.notes.append("Its GPUs are not a valid set, so they may not reach each other.")
    for device in account.layout.ids(mask & account.withheld):
        told.notes.append(f"Its chip {device} is withheld: {account.withheld_reasons[device]}")
    for hold in account.holds:
        if account.layout.mask(hold.devices) & mask and hold.key != pod.uid:
            told.notes.append(f"Its GPUs go to {hold.holder} next ({hold.why}).")
    if account.closed:
        told.notes.append(f"On {node}: {account.closed.text}")


def _add_wait(
    told: Explanation, ledger: Ledger, pod: Pod, around: Circumstances, now: float
) -> None:
    allowed = [each for name, each in ledger.accounts.items() if name not in around.objections]
    if pod.size and not pod.demand.problem:
        told.nearest = nearest_sets(allowed, pod, _NEAREST, now)
        told.nodes = _tallies(ledger, pod, around.objections)
    if pod.nominated:
        told.notes.append(f"The scheduler has nominated {pod.nominated} for it.")
    told.cause, told.summary, told.remedies = (
        _own_fault(pod, around)
        or _room_coming(told)
        or _gang_not_ready(told.gang)
        or _no_room(ledger, pod, allowed, told.nearest)
        or _no_room_for_gang(ledger, pod, allowed, told.gang)
        or _up_to_the_scheduler(pod, told.nearest)
    )


def _tallies(ledger: Ledger, pod: Pod, objections: Mapping[str, str]) -> list[Tally]:
    reasons = Counter(objections.get(name) or _verdict(ledger, pod, name) for name in ledger.nodes)
    return [Tally(nodes, reason) for reason, nodes in reasons.most_common()]


def _verdict(ledger: Ledger, pod: Pod, node: str) -> str:
    account = ledger.accounts.get(node)
    if account is None:
        return "not managed by fabricfit; the scheduler only counts GPUs there"
    if _room(account, pod):
        return "a set is free"
    return account.refusal(pod.demand.resource, pod.size).text


def _room(account: Account, pod: Pod) -> int:
    """How many pods like this one the node could take."""
    if account.closed or account.layout.resource != pod.demand.resource:
        return 0
    busy = account.used | account.withheld | held_against(account, pod)
    return account.host.board.capacities(busy).get(pod.size, 0)


def _own_fault(pod: Pod, around: Circumstances) -> _Finding | None:
    if pod.demand.problem:
        remedy = "Correct its resources and recreate it."
        return _Finding(Cause.BAD_POD.value, pod.demand.problem, [remedy])
    if pod.size and pod.scheduler not in around.schedulers:
        return _Finding(
            WRONG_SCHEDULER,
            f"it names the scheduler {pod.scheduler}, which is not known to use fabricfit",
            [f"Recreate it with `schedulerName: {next(iter(around.schedulers))}` in its spec."],
        )
    return None


def _room_coming(told: Explanation) -> _Finding | None:
    if not told.holds:
        return None
    hold = told.holds[0]
    pods = remedies.listed(hold.staying + hold.leaving)
    remedy = [f"Wait: the set is its own once it is clear of {pods}."] if pods else []
    return _Finding(MAKING_ROOM, describe_hold(hold), remedy)


def _gang_not_ready(gang: GangPicture | None) -> _Finding | None:
    if gang is None or gang.ready:
        return None
    remedy = {
        "invalid": "Correct the gang's size on its pods.",
        "gated": "Remove the members' scheduling gates.",
        "incomplete": f"Create the {counted(gang.missing, 'missing pod')}, or correct the size.",
    }[gang.state]
    return _Finding(Cause.GANG.value, describe_gang(gang), [remedy])


def _no_room(
    ledger: Ledger, pod: Pod, allowed: list[Account], nearest: list[NearSet]
) -> _Finding | None:
    if not pod.size or any(near.clear for near in nearest):
        return None
    resource = pod.demand.resource
    shapes = Counter(shape_of(each) for each in allowed if each.layout.resource == resource)
    if not shapes:
        return _no_node(ledger, resource, allowed)
    short = shortage(shapes, resource, pod.size)
    if short is None:
        return None
    if short.cause is Cause.NO_SUCH_SIZE:
        sizes = sorted({size for shape in shapes for size in shape.fits})
        return _Finding(short.cause.value, short.text, remedies.for_size(pod, sizes))
    return _Finding(short.cause.value, short.text, remedies.for_room(pod, short.cause, nearest))


def _no_node(ledger: Ledger, resource: str, allowed: list[Account]) -> _Finding:
    for account in allowed:
        if account.closed and shape_of(account).closure is Closure.BAD_RECORD:
            remedy = f"Repair the record of {account.node.name}: {account.closed.text}"
            summary = f"no node that it allows has a readable record of {resource}"
            return _Finding(Cause.BAD_RECORD.value, summary, [remedy])
    offered = sorted({each.layout.resource for each in ledger.accounts.values()} - {""})
    if resource in offered:
        remedy = "Loosen its nodeSelector or affinity, add a toleration, or uncordon a node."
        return _Finding(NO_NODE_ALLOWED, f"every node with {resource} is ruled out", [remedy])
    advice = [f"Ask for {' or '.join(offered)}, which the fleet has."] if offered else []
    advice.append(f"Run the fabricfit plugin on a node that has {resource}.")
    return _Finding(Cause.OTHER_RESOURCE.value, f"no managed node offers {resource}", advice)


def _no_room_for_gang(
    ledger: Ledger, pod: Pod, allowed: list[Account], gang: GangPicture | None
) -> _Finding | None:
    if gang is None:
        return None
    if not pod.size:
        remedy = "Run `fabricfit explain` on a member that asks for GPUs."
        return _Finding(Cause.GANG.value, describe_gang(gang), [remedy])
    if gang.size is None:  # Perhaps fewer than all of its pods are enough.
        return None
    members = ledger.gangs[gang.name].values()
    alike = gang.missing + sum(each.waits and each.size == pod.size for each in members)
    needed = min(alike, gang.size - gang.bound)
    room = {
        domain.name: sum(_room(account, pod) for account in domain.accounts)
        for domain in Domains(allowed, pod.demand.resource, island=lambda _: None).all
        if not gang.domains or domain.name in gang.domains
    }
    domain, most = max(room.items(), key=lambda each: each[1], default=(None, 0))
    if most >= needed:
        return None
    where = "its domain" if gang.domains else f"the roomiest domain, {domain}," if domain else ""
    return _Finding(
        Cause.GANG.value,
        f"its gang {gang.name} needs {counted(needed, 'set')} of {gpus(pod.size)} at once, "
        f"and {where or 'the fleet'} has {most}",
        [f"Free {counted(needed - most, 'more set')} there, or make the gang smaller."],
    )


def _up_to_the_scheduler(pod: Pod, nearest: list[NearSet]) -> _Finding:
    free = f"a set is free on {nearest[0].node}" if nearest else "fabricfit has no objection"
    if pod.unschedulable and pod.gang:
        remedy = "See the scheduler's message and the events: every member must exist and fit."
        return _Finding(Cause.GANG.value, f"{free}, but its gang is not placed yet", [remedy])
    if pod.unschedulable:
        remedy = "See the scheduler's message: CPU, memory, volumes and pod affinity count too."
        return _Finding(SCHEDULER, f"{free}, but the scheduler has not taken it", [remedy])
    remedy = f"If this lasts, check that the scheduler {pod.scheduler} is running."
    return _Finding(SCHEDULER, f"{free}, and no scheduler has reported on the pod yet", [remedy])
