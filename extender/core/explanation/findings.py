"""The reasons for which a pod may wait. Each function gives None where its own does not apply."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from extender.core.allocate import held_against
from extender.core.explanation import remedies
from extender.core.explanation.sets import NearSet
from extender.core.gangs.domains import domains_of
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.refusal import Cause
from extender.core.status.nodes import HoldStatus
from extender.core.status.summary import Closure, shape_of
from extender.core.status.supply import shortage
from extender.core.status.waits import (
    MAKING_ROOM,
    SCHEDULER,
    GangStatus,
    describe_gang,
    describe_hold,
)
from extender.core.words import counted, gpus, listed

WRONG_SCHEDULER, NO_NODE_ALLOWED = "wrong_scheduler", "no_node_allowed"


class Finding(NamedTuple):
    cause: str
    summary: str
    remedies: list[str]


def room_for(ledger: Ledger, info: NodeInfo, pod: Pod, now: float) -> int:
    """How many pods like this one the node could take."""
    if info.closed or info.layout.resource != pod.demand.resource:
        return 0
    busy = info.used | info.withheld | held_against(ledger, info, pod, now)
    return info.host.board.capacities(busy).get(pod.size, 0)


def own_fault(pod: Pod, schedulers: Sequence[str]) -> Finding | None:
    if pod.demand.problem:
        remedy = "Correct its resources and recreate it."
        return Finding(Cause.BAD_POD.value, pod.demand.problem, [remedy])
    if pod.size and pod.scheduler not in schedulers:
        return Finding(
            WRONG_SCHEDULER,
            f"it names the scheduler {pod.scheduler}, which is not known to use fabricfit",
            [f"Recreate it with `schedulerName: {schedulers[0]}` in its spec."],
        )
    return None


def room_coming(holds: Sequence[HoldStatus]) -> Finding | None:
    if not holds:
        return None
    hold = holds[0]
    pods = listed(hold.staying + hold.leaving)
    remedy = [f"Wait: the set is its own once it is clear of {pods}."] if pods else []
    return Finding(MAKING_ROOM, describe_hold(hold), remedy)


def gang_not_ready(gang: GangStatus | None) -> Finding | None:
    if gang is None or gang.ready:
        return None
    remedy = {
        "invalid": "Correct what the message names.",
        "gated": "Remove the members' scheduling gates.",
        "incomplete": f"Create the {counted(gang.missing, 'missing pod')}, or correct the size.",
    }[gang.state]
    return Finding(Cause.GANG.value, describe_gang(gang), [remedy])


def no_room(
    ledger: Ledger, pod: Pod, allowed: list[NodeInfo], nearest: list[NearSet]
) -> Finding | None:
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
        return Finding(short.cause.value, short.text, remedies.for_size(pod, sizes))
    return Finding(short.cause.value, short.text, remedies.for_room(pod, short.cause, nearest))


def _no_node(ledger: Ledger, resource: str, allowed: list[NodeInfo]) -> Finding:
    for info in allowed:
        if info.closed and shape_of(info).closure is Closure.BAD_RECORD:
            remedy = f"Repair the record of {info.node.name}: {info.closed.text}"
            summary = f"no node that it allows has a readable record of {resource}"
            return Finding(Cause.BAD_RECORD.value, summary, [remedy])
    offered = sorted({each.layout.resource for each in ledger.node_infos.values()} - {""})
    if resource in offered:
        remedy = "Loosen its nodeSelector or affinity, add a toleration, or uncordon a node."
        return Finding(NO_NODE_ALLOWED, f"every node with {resource} is ruled out", [remedy])
    advice = [f"Ask for {' or '.join(offered)}, which the fleet has."] if offered else []
    advice.append(f"Run the fabricfit plugin on a node that has {resource}.")
    return Finding(Cause.OTHER_RESOURCE.value, f"no managed node offers {resource}", advice)


def no_room_for_gang(
    ledger: Ledger, pod: Pod, allowed: list[NodeInfo], gang: GangStatus | None, now: float
) -> Finding | None:
    if gang is None:
        return None
    if not pod.size:
        remedy = "Run `fabricfit explain` on a member that asks for GPUs."
        return Finding(Cause.GANG.value, describe_gang(gang), [remedy])
    if gang.size is None:  # Perhaps fewer than all of its pods are enough.
        return None
    members = ledger.gangs[gang.name].values()
    alike = gang.missing + sum(each.waits and each.size == pod.size for each in members)
    needed = min(alike, gang.size - gang.bound)
    domain_of = domains_of(ledger, pod.demand.resource, lambda _: None).of
    room: Counter[str] = Counter()
    for info in allowed:
        home = domain_of.get(info.node.name)
        if home and (not gang.domains or home.name in gang.domains):
            room[home.name] += room_for(ledger, info, pod, now)
    domain, most = max(room.items(), key=lambda each: each[1], default=(None, 0))
    if most >= needed:
        return None
    where = "its domain" if gang.domains else f"the roomiest domain, {domain}," if domain else ""
    return Finding(
        Cause.GANG.value,
        f"its gang {gang.name} needs {counted(needed, 'set')} of {gpus(pod.size)} at once, "
        f"and {where or 'the fleet'} has {most}",
        [f"Free {counted(needed - most, 'more set')} there, or make the gang smaller."],
    )


def up_to_the_scheduler(pod: Pod, nearest: list[NearSet]) -> Finding:
    free = f"a set is free on {nearest[0].node}" if nearest else "fabricfit has no objection"
    if pod.unschedulable and pod.gang:
        remedy = "See the scheduler's message and the events: every member must exist and fit."
        return Finding(Cause.GANG.value, f"{free}, but its gang is not placed yet", [remedy])
    if pod.unschedulable:
        remedy = "See the scheduler's message: CPU, memory, volumes and pod affinity count too."
        return Finding(SCHEDULER, f"{free}, but the scheduler has not taken it", [remedy])
    remedy = f"If this lasts, check that the scheduler {pod.scheduler} is running."
    return Finding(SCHEDULER, f"{free}, and no scheduler has reported on the pod yet", [remedy])
