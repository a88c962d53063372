"""Finds a pod its set in the ledger, with the holds taken into account. It changes nothing."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from extender.core.board import union
from extender.core.fleet import Fleet
from extender.core.holds import hold_owners
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.refusal import Cause, Refusal
from extender.core.refusal_index import Refused


class Placement(NamedTuple):
    node: str
    devices: tuple[str, ...]


def held_placement(ledger: Ledger, pod: Pod, allowed: Collection[str] | None) -> Placement | None:
    """A set that is held for this pod and has come clear."""
    if not ledger.held_or_restricted:
        return None
    for key in hold_owners(pod):
        for info, hold in ledger.holds_for(key):
            placement = Placement(info.node.name, hold.devices)
            if (allowed is None or placement.node in allowed) and may_take(ledger, pod, placement):
                return placement
    return None


def open_placement(
    ledger: Ledger, pod: Pod, allowed: Collection[str] | None, now: float
) -> Placement | None:
    """The best set that is held for nobody, or else one whose hold gives way to this pod."""
    fleet = ledger.fleets[pod.demand.resource]
    spot = None
    if shunned := avoided_nodes(ledger, pod):
        welcoming = set(fleet.hosts if allowed is None else allowed) - shunned
        spot = ledger.placer.place(fleet, pod.workload, now, welcoming)
    spot = spot or ledger.placer.place(fleet, pod.workload, now, allowed)
    if spot is None and ledger.held_or_restricted:
        spot = ledger.placer.place(_through_holds(ledger, pod), pod.workload, now, allowed)
    if spot is None:
        return None
    return Placement(spot.host.name, ledger.node_infos[spot.host.name].layout.ids(spot.mask))


def find_placement(
    ledger: Ledger, pod: Pod, allowed: Collection[str] | None, now: float
) -> Placement | None:
    return held_placement(ledger, pod, allowed) or open_placement(ledger, pod, allowed, now)


def may_take(ledger: Ledger, pod: Pod, placement: Placement) -> bool:
    """Whether giving the pod this set right now keeps every guarantee."""
    info = ledger.node_infos.get(placement.node)
    return (
        info is not None
        and info.layout.resource == pod.demand.resource
        and len(placement.devices) == pod.size
        and info.is_clear(placement.devices, pod.uid)
        and not info.layout.mask(placement.devices) & held_against(info, pod)
    )


def held_against(info: NodeInfo, pod: Pod) -> int:
    """The devices that are held for others and do not give way to this pod."""
    keys = hold_owners(pod)
    return union(
        info.layout.mask(hold.devices)
        for hold in info.holds
        if not hold.yields_to(pod)
        and not (hold.key == pod.uid or (hold.key in keys and len(hold.devices) == pod.size))
    )


def busy_for(info: NodeInfo, pod: Pod) -> int:
    """The devices that this pod may not have."""
    return info.used | info.withheld | held_against(info, pod)


def avoided_nodes(ledger: Ledger, pod: Pod) -> set[str]:
    """The nodes with a PreferNoSchedule taint that the pod does not tolerate."""
    return {
        name
        for name in ledger.prefer_no_schedule
        for taint in ledger.nodes[name].taints
        if taint.effect == "PreferNoSchedule" and not pod.tolerates(taint)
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


def _through_holds(ledger: Ledger, pod: Pod) -> Fleet:
    fleet = Fleet()
    open_hosts = ledger.fleets[pod.demand.resource].hosts
    for name in sorted(ledger.held_or_restricted & open_hosts.keys()):
        info = ledger.node_infos[name]
        busy = busy_for(info, pod)
        if busy != info.host.busy:
            fleet.put(replace(info.host, busy=busy))
    return fleet
