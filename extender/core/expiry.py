"""Ends the holds and restrictions that have lapsed or served. It needs no policy's word."""

from extender.core.allocation import Stage
from extender.core.holds import Hold, OwnerKind, Purpose
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo


def end_holds(ledger: Ledger, node: str, now: float) -> None:
    """Those that are past their deadline, or are for a pod that has landed or gone."""
    info = ledger.node_infos[node]
    for hold in info.holds:
        if hold.deadline <= now and hold.purpose is Purpose.STARVATION:
            ledger.note_failed_drain(node, now)
        if hold.deadline <= now or _is_spent(ledger, info, hold):
            ledger.remove_hold(node, hold)
    for restriction in info.restrictions:
        if restriction.deadline is not None and restriction.deadline <= now:
            ledger.remove_restriction(node, restriction)


def _is_spent(ledger: Ledger, info: NodeInfo, hold: Hold) -> bool:
    if hold.owner.kind is OwnerKind.POD:
        return hold.owner.name not in ledger.pending
    mask = info.layout.mask(hold.devices)
    return any(
        allocation.stage is Stage.BOUND
        and not allocation.pod.terminating
        and uid not in ledger.bound.leaving
        and info.owners[uid] == mask
        and hold.is_for(allocation.pod)
        for uid, allocation in info.allocations.items()
    )
