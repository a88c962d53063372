"""Finds a pod its set in the ledger, with the holds taken into account. It changes nothing."""

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from extender.core.account import Account
from extender.core.board import union
from extender.core.fleet import Fleet
from extender.core.ledger import Ledger
from extender.core.marks import claim_keys
from extender.core.pod import Pod
from extender.core.refusal import Cause, Refusal
from extender.core.tally import Refused


class Seat(NamedTuple):
    node: str
    devices: tuple[str, ...]


def held_seat(ledger: Ledger, pod: Pod, allowed: Collection[str] | None) -> Seat | None:
    """A set that is held for this pod and has come clear."""
    if not ledger.marked:
        return None
    for key in claim_keys(pod):
        for account, hold in ledger.holds_for(key):
            seat = Seat(account.node.name, hold.devices)
            if (allowed is None or seat.node in allowed) and may_take(ledger, pod, seat):
                return seat
    return None


def open_seat(ledger: Ledger, pod: Pod, allowed: Collection[str] | None, now: float) -> Seat | None:
    """The best set that is held for nobody, or else one whose hold gives way to this pod."""
    fleet = ledger.fleets[pod.demand.resource]
    spot = None
    if shunned := shunned_by(ledger, pod):
        welcoming = set(fleet.hosts if allowed is None else allowed) - shunned
        spot = ledger.placer.place(fleet, pod.job, now, welcoming)
    spot = spot or ledger.placer.place(fleet, pod.job, now, allowed)
    if spot is None and ledger.marked:
        spot = ledger.placer.place(_through_holds(ledger, pod), pod.job, now, allowed)
    if spot is None:
        return None
    return Seat(spot.host.name, ledger.accounts[spot.host.name].layout.ids(spot.mask))


def find_seat(ledger: Ledger, pod: Pod, allowed: Collection[str] | None, now: float) -> Seat | None:
    return held_seat(ledger, pod, allowed) or open_seat(ledger, pod, allowed, now)


def may_take(ledger: Ledger, pod: Pod, seat: Seat) -> bool:
    """Whether giving the pod this set right now keeps every guarantee."""
    account = ledger.accounts.get(seat.node)
    return (
        account is not None
        and account.layout.resource == pod.demand.resource
        and len(seat.devices) == pod.size
        and account.is_clear(seat.devices, pod.uid)
        and not account.layout.mask(seat.devices) & held_against(account, pod)
    )


def held_against(account: Account, pod: Pod) -> int:
    """The devices that are held for others and do not give way to this pod."""
    keys = claim_keys(pod)
    return union(
        account.layout.mask(hold.devices)
        for hold in account.holds
        if not hold.yields_to(pod)
        and not (hold.key == pod.uid or (hold.key in keys and len(hold.devices) == pod.size))
    )


def busy_for(account: Account, pod: Pod) -> int:
    """The devices that this pod may not have."""
    return account.used | account.withheld | held_against(account, pod)


def shunned_by(ledger: Ledger, pod: Pod) -> set[str]:
    """The nodes with a PreferNoSchedule taint that the pod does not tolerate."""
    return {
        name
        for name in ledger.shunned
        for taint in ledger.nodes[name].taints
        if taint.effect == "PreferNoSchedule" and not pod.tolerates(taint)
    }


def refusal(ledger: Ledger, pod: Pod, node: str) -> Refusal:
    """Why a managed node has no seat for the pod."""
    (reason,) = refusals(ledger, pod, {node})
    return reason


def refusals(ledger: Ledger, pod: Pod, nodes: set[str]) -> Refused:
    """The same for many nodes, as filter needs it for a whole fleet."""
    if pod.demand.problem:
        return {Refusal(Cause.BAD_POD, pod.demand.problem): nodes}
    return ledger.tally(pod.demand.resource, pod.size).among(nodes)


def _through_holds(ledger: Ledger, pod: Pod) -> Fleet:
    fleet = Fleet()
    open_hosts = ledger.fleets[pod.demand.resource].hosts
    for name in sorted(ledger.marked & open_hosts.keys()):
        account = ledger.accounts[name]
        busy = busy_for(account, pod)
        if busy != account.host.busy:
            fleet.put(replace(account.host, busy=busy))
    return fleet
