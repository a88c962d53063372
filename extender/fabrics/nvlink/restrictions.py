"""Closes the nodes that are being rewired, or that are in some gang's own partition."""

from extender.core.board import union
from extender.core.holds import Restriction, gang_source
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.fabrics.nvlink.gang_partitions import GangPartition, GangPartitions
from extender.fabrics.nvlink.wiring_poller import WiringPoller
from extender.fabrics.restrictions import replace_entries
from extender.records.logical_partition import Phase

SOURCE = "nvlink"


def _is_ours(restriction: Restriction) -> bool:
    return restriction.source == SOURCE or restriction.source.startswith(gang_source(""))


def close_nodes(ledger: Ledger, poller: WiringPoller, register: GangPartitions) -> None:
    """Bring our restrictions in line. Until both sources are read, the stored ones stand."""
    if not (poller.is_ready and register.is_loaded):
        return
    wanted = _wanted(ledger, poller, register)
    for node in sorted((wanted.keys() | ledger.held_or_restricted) & ledger.node_infos.keys()):
        present = [each for each in ledger.node_infos[node].restrictions if _is_ours(each)]
        replace_entries(ledger, node, present, wanted.get(node, ()))


def changing_nodes(ledger: Ledger, poller: WiringPoller) -> list[str]:
    if not poller.changing:
        return []
    named = poller.instances.items()
    return [node for node, each in named if each in poller.changing and node in ledger.node_infos]


def _wanted(
    ledger: Ledger, poller: WiringPoller, register: GangPartitions
) -> dict[str, list[Restriction]]:
    reasons = {
        node: row.describe()
        for node in changing_nodes(ledger, poller)
        if (row := poller.wiring(poller.instances[node]).unsettled)
    }
    reasons.update((node, complaint) for node, (_, complaint) in register.unreadable.items())
    wanted: dict[str, list[Restriction]] = {}
    for gang_partition in register.gang_partitions.values():
        for node in gang_partition.members.keys() & ledger.node_infos.keys():
            if gang_partition.phase is Phase.RESTORING:
                reasons.setdefault(
                    node, f"it is leaving NVLink logical partition {gang_partition.name}"
                )
                continue
            wanted[node] = [_kept_for_gang(ledger, ledger.node_infos[node], gang_partition)]
            if gang_partition.phase is Phase.ATTACHING:
                reasons.pop(node, None)
    for node, reason in reasons.items():
        wanted.setdefault(node, []).append(Restriction(source=SOURCE, blocked=reason))
    return wanted


def _kept_for_gang(ledger: Ledger, info: NodeInfo, gang_partition: GangPartition) -> Restriction:
    """Closed outright, except while a member is on its way in.

    So the node stays closed through a crash, and in the instant after the gang's pods end.
    """
    source = gang_source(gang_partition.gang)
    verb = "is in" if gang_partition.phase is Phase.SERVING else "is joining"
    reason = f"it {verb} the NVLink logical partition of gang {gang_partition.gang}"
    opened = union(
        info.layout.mask(hold.devices)
        for hold in info.holds
        if hold.gang == gang_partition.gang and not hold.staged
    )
    expected = not ledger.pending.keys().isdisjoint(ledger.gangs.get(gang_partition.gang, ()))
    if not (opened and expected and gang_partition.phase is Phase.SERVING):
        return Restriction(source=source, blocked=reason)
    others = info.layout.ids(info.layout.board.everything & ~opened)
    return Restriction(source=source, withheld=tuple((device, reason) for device in others))
