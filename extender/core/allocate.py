"""Finds a pod its set in the ledger, with the holds taken into account. It changes nothing."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from extender.core.allocation import Allocation
from extender.core.board import union
from extender.core.fleet import Fleet
from extender.core.holds import Purpose, hold_owners, pod_owner
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.refusal import Cause, Refusal
from extender.core.refusal_index import Refused


class Placement(NamedTuple):
    node: str
    devices: tuple[str, ...]


def placement_of(allocation: Allocation) -> Placement:
    return Placement(allocation.node, allocation.devices or ())


def held_placement(
    ledger: Ledger, pod: Pod, allowed: Collection[str] | None, now: float
) -> Placement | None:
    """A set that is held for this pod and has come clear."""
    if not ledger.held_or_restricted:
        return None
    for key in hold_owners(pod):
        for node, hold in ledger.holds_for(key):
            placement = Placement(node, hold.devices)
            is_open = hold.is_for(pod) and (hold.gang or not pod.gang)
            if (
                is_open
                and (allowed is None or node in allowed)
                and may_take(ledger, pod, placement, now)
            ):
                return placement
    return None


def open_placement(
    ledger: Ledger, pod: Pod, allowed: Collection[str] | None, now: float
) -> Placement | None:
    """The best set that is held for nobody, or else one whose hold gives way to this pod."""
    fleet = ledger.fleets[pod.demand.resource]
    spot = None
    if avoided := avoided_nodes(ledger, pod):
        welcoming = set(fleet.hosts if allowed is None else allowed) - avoided
        spot = ledger.placer.place(fleet, pod.workload, now, welcoming)
    spot = spot or ledger.placer.place(fleet, pod.workload, now, allowed)
    if spot is None and (through := through_holds(ledger, pod, allowed, now)):
        spot = ledger.placer.place(through, pod.workload, now)
    if spot is None:
        return None
    return Placement(spot.host.name, ledger.node_infos[spot.host.name].layout.ids(spot.mask))


def find_placement(
    ledger: Ledger, pod: Pod, allowed: Collection[str] | None, now: float
) -> Placement | None:
    return held_placement(ledger, pod, allowed, now) or open_placement(ledger, pod, allowed, now)


def may_take(ledger: Ledger, pod: Pod, placement: Placement, now: float) -> bool:
    """Whether giving the pod this set right now keeps every guarantee."""
    info = ledger.node_infos.get(placement.node)
    return (
        info is not None
        and info.layout.resource == pod.demand.resource
        and len(placement.devices) == pod.size
        and info.is_clear(placement.devices, pod.uid)
        and not info.layout.mask(placement.devices) & held_against(ledger, info, pod, now)
    )


def held_against(ledger: Ledger, info: NodeInfo, pod: Pod, now: float) -> int:
    """The devices that are held for others and do not give way to this pod."""
    impatient = info.holds and is_out_of_patience(ledger, pod)
    return union(
        info.layout.mask(hold.devices)
        for hold in info.holds
        if not (hold.is_open_to(pod, now) or (impatient and hold.purpose is Purpose.LOOK_AHEAD))
    )


def is_out_of_patience(ledger: Ledger, pod: Pod) -> bool:
    """Whether look-ahead has kept idle sets from the pod for as long as it may."""
    group = ledger.groups.get(pod_owner(pod))
    return bool(group and group.progress.out_of_patience)


def avoided_nodes(ledger: Ledger, pod: Pod) -> set[str]:
    """The nodes with a PreferNoSchedule taint that the pod does not tolerate."""
    return {
        name
        for name in ledger.prefer_no_schedule
        for taint in ledger.nodes[name].taints
        if taint.effect == "PreferNoSchedule" and not pod.constraints.node_rules.tolerates(taint)
    }


def refusal(ledger: Ledger, pod: Pod, node: str) -> Refusal:
    """Why a managed node has no set for the pod."""
    (reason,) = refusals(ledger, pod, {node})
    return reason


def refusals(ledger: Ledger, pod: Pod, nodes: set[str]) -> Refused:
    """The same for many nodes, as filter needs it for a whole fleet."""
    if pod.demand.problem:
        return {Refusal(Cause.BAD_POD, pod.demand.problem): nodes}
    return ledger.refusal_index(pod.demand.resource, pod.size).among(nodes)


def through_holds(
    ledger: Ledger, pod: Pod, allowed: Collection[str] | None, now: float
) -> Fleet | None:
    """The nodes on which the pod has a set only because some hold gives way to it."""
    if not ledger.idle_holds:
        return None
    priority, impatient = pod.priority, is_out_of_patience(ledger, pod)
    backfills, hosts = bool(pod.workload.limit), ledger.fleets[pod.demand.resource].hosts
    names = {held.node for held in ledger.holds_for(pod_owner(pod))}
    names.update(
        name
        for name, (lowest, allow_backfill, look_ahead) in ledger.idle_holds.items()
        if lowest < priority or (backfills and allow_backfill) or (impatient and look_ahead)
    )
    fleet = Fleet()
    for name in sorted(n for n in names if n in hosts and (allowed is None or n in allowed)):
        info = ledger.node_infos[name]
        if info.host.board.fits(info.used, pod.size):
            busy = info.used | info.withheld | held_against(ledger, info, pod, now)
            fleet.put(replace(info.host, busy=busy))
    return fleet if fleet.hosts else None
