"""How an integration keeps its own marks on the nodes."""

from collections.abc import Collection

from extender.core.ledger import Ledger
from extender.core.marks import Mark, Restriction


def is_from(source: str, restriction: Restriction) -> bool:
    """A source with several kinds of restriction names them "source:kind"."""
    return restriction.source.partition(":")[0] == source


def replace_marks(
    ledger: Ledger, node: str, present: Collection[Mark], wanted: Collection[Mark]
) -> None:
    """Changes only what differs, since every change is a write to the node."""
    for mark in present:
        if mark not in wanted:
            ledger.unmark(node, mark)
    for mark in wanted:
        if mark not in present:
            ledger.mark(node, mark)


async def lift_restrictions(ledger: Ledger, source: str) -> None:
    """The one duty of an integration that is off, since nobody else would."""
    for node in sorted(ledger.marked):
        for restriction in ledger.accounts[node].restrictions:
            if is_from(source, restriction):
                ledger.unmark(node, restriction)
