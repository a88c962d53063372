"""The holds that keep a gang's sets.

A plan is first *staged*: its holds have keys that no pod matches. Only once all of them are stored
do they get their members' keys. So no member can bind on a plan that a crash would cut in half.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from extender.core.gangs.members import GangMembers
from extender.core.gangs.packing import Plan
from extender.core.holds import Hold, gang_key, is_pod_key
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo

WHY = "gang"

_HOLDER = "gang "
_STAGED = "staged:"


class GangHold(NamedTuple):
    node: str
    hold: Hold

    @property
    def is_staged(self) -> bool:
        return self.hold.key.startswith(_STAGED)

    @property
    def key(self) -> str:
        """A member's UID, or the gang's key for a member that is yet to come."""
        return self.hold.key.removeprefix(_STAGED)

    def opened(self, deadline: float) -> Hold:
        return replace(self.hold, key=self.key, deadline=deadline)


def gang_hold(gang: str, key: str, devices: tuple[str, ...], deadline: float) -> Hold:
    return Hold(key=key, devices=devices, holder=_HOLDER + gang, why=WHY, deadline=deadline)


def staged_hold(gang: str, key: str, devices: tuple[str, ...], deadline: float) -> Hold:
    return gang_hold(gang, _STAGED + key, devices, deadline)


def gang_of(hold: Hold) -> str | None:
    return hold.holder.removeprefix(_HOLDER) if hold.why == WHY else None


def holds_by_gang(ledger: Ledger) -> dict[str, list[GangHold]]:
    found: dict[str, list[GangHold]] = {}
    for info, hold in ledger.holds():
        if gang := gang_of(hold):
            found.setdefault(gang, []).append(GangHold(info.node.name, hold))
    return found


def is_stored(ledger: Ledger, held: GangHold) -> bool:
    return held.hold.identity not in ledger.edits.get(held.node, {})


def stage(
    ledger: Ledger, roll: GangMembers, plan: Plan, old: Sequence[GangHold], deadline: float
) -> None:
    """Hold a plan's sets in place of the old ones, but for those that other members still need."""
    new = [
        GangHold(node, staged_hold(roll.key, member.key, ids, deadline))
        for member, node, mask in plan.places
        if (ids := ledger.node_infos[node].layout.ids(mask))
    ]
    taken = {(held.node, device) for held in new for device in held.hold.devices}
    for held in old:
        for_absentee = roll.started and roll.missing and not is_pod_key(held.key)
        untouched = taken.isdisjoint((held.node, device) for device in held.hold.devices)
        if not (held.key in roll.placed or (for_absentee and untouched)):
            ledger.remove_hold(*held)
    for held in new:
        ledger.add_hold(*held)


def drop_holds(ledger: Ledger, holds: Iterable[GangHold]) -> None:
    for node, hold in holds:
        ledger.remove_hold(node, hold)


def without_own_holds(info: NodeInfo, gang: str) -> NodeInfo:
    """The node as one gang sees it: what is kept for that gang is free."""
    holds = [hold for hold in info.holds if gang_of(hold) != gang]
    restrictions = [each for each in info.restrictions if each.source != gang_key(gang)]
    return NodeInfo(info.node, info.allocations, [*holds, *restrictions])
