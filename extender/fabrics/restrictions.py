"""How an integration keeps its own holds and restrictions on the nodes."""

from collections.abc import Collection

from extender.core.holds import Edit, HoldOrRestriction, Restriction
from extender.core.ledger import Ledger


def is_from(source: str, restriction: Restriction) -> bool:
    """A source with several kinds of restriction names them "source:kind"."""
    return restriction.source.partition(":")[0] == source


def replace_entries(
    ledger: Ledger,
    node: str,
    present: Collection[HoldOrRestriction],
    wanted: Collection[HoldOrRestriction],
) -> None:
    """Changes only what differs, since every change is a write to the node."""
    for entry in present:
        if entry not in wanted:
            ledger.edit(node, Edit(entry, present=False))
    for entry in wanted:
        if entry not in present:
            ledger.edit(node, Edit(entry, present=True))


async def lift_restrictions(ledger: Ledger, source: str) -> None:
    """The one task of an integration that is off, since nobody else would."""
    for node in sorted(ledger.held_or_restricted):
        for restriction in ledger.node_infos[node].restrictions:
            if is_from(source, restriction):
                ledger.remove_restriction(node, restriction)
