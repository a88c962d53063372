"""Closes the nodes that are being rewired, or that are in some gang's own partition."""

from extender.core.account import Account
from extender.core.board import union
from extender.core.gangs.holds import GangHold, gang_of
from extender.core.ledger import Ledger
from extender.core.marks import Restriction, gang_key
from extender.fabrics.marks import replace_marks
from extender.fabrics.nvlink.survey import Survey
from extender.fabrics.nvlink.tenancies import Register, Tenancy
from extender.records.logical_partition import Phase

SOURCE = "nvlink"


def _is_ours(restriction: Restriction) -> bool:
    return restriction.source == SOURCE or restriction.source.startswith(gang_key(""))


def close_nodes(ledger: Ledger, survey: Survey, register: Register) -> None:
    """Bring our restrictions in line. Until both sources are read, the stored ones stand."""
    if not (survey.is_ready and register.is_loaded):
        return
    wanted = _wanted(ledger, survey, register)
    for node in sorted((wanted.keys() | ledger.marked) & ledger.accounts.keys()):
        present = [each for each in ledger.accounts[node].restrictions if _is_ours(each)]
        replace_marks(ledger, node, present, wanted.get(node, ()))


def changing_nodes(ledger: Ledger, survey: Survey) -> list[str]:
    if not survey.changing:
        return []
    named = survey.instances.items()
    return [node for node, each in named if each in survey.changing and node in ledger.accounts]


def _wanted(ledger: Ledger, survey: Survey, register: Register) -> dict[str, list[Restriction]]:
    reasons = {
        node: row.describe()
        for node in changing_nodes(ledger, survey)
        if (row := survey.wiring(survey.instances[node]).unsettled)
    }
    reasons.update((node, complaint) for node, (_, complaint) in register.unreadable.items())
    wanted: dict[str, list[Restriction]] = {}
    for tenancy in register.tenancies.values():
        for node in tenancy.lodgers.keys() & ledger.accounts.keys():
            if tenancy.phase is Phase.RESTORING:
                reasons.setdefault(node, f"it is leaving NVLink logical partition {tenancy.name}")
                continue
            wanted[node] = [_kept_for_gang(ledger, ledger.accounts[node], tenancy)]
            if tenancy.phase is Phase.ATTACHING:
                reasons.pop(node, None)
    for node, reason in reasons.items():
        wanted.setdefault(node, []).append(Restriction(source=SOURCE, blocked=reason))
    return wanted


def _kept_for_gang(ledger: Ledger, account: Account, tenancy: Tenancy) -> Restriction:
    """Closed outright, except while a member is on its way in.

    So the node stays closed through a crash, and in the instant after the gang's pods end.
    """
    source = gang_key(tenancy.gang)
    verb = "is in" if tenancy.phase is Phase.SERVING else "is joining"
    reason = f"it {verb} the NVLink logical partition of gang {tenancy.gang}"
    seats = union(
        account.layout.mask(hold.devices)
        for hold in account.holds
        if gang_of(hold) == tenancy.gang and not GangHold(account.node.name, hold).is_staged
    )
    expected = not ledger.pending.keys().isdisjoint(ledger.gangs.get(tenancy.gang, ()))
    if not (seats and expected and tenancy.phase is Phase.SERVING):
        return Restriction(source=source, blocked=reason)
    others = account.layout.ids(account.layout.board.everything & ~seats)
    return Restriction(source=source, withheld=tuple((device, reason) for device in others))
