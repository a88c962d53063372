"""The chips that this node has ever shown, kept across reboots.

A chip that has died must stay in the topology. Otherwise an operator's entry for it would match
nothing and block the node, and a server of eight could pass for one of four.
"""

from pathlib import Path

from extender.plugin.backends.ascend.output import Slot
from extender.plugin.backends.ascend.settings import Family
from extender.plugin.backends.checkpoint import recall
from extender.records.base import Part, Record


class Chip(Part):
    physical: int  # N in /dev/davinciN. It alone names the chip and decides its ring.
    slot: Slot | None = None
    logic: int | None = None
    pci: str | None = None
    numa: int | None = None


class KnownChips(Record):
    KEY = "ascend-chips.json"

    family: Family | None = None
    chips: tuple[Chip, ...] = ()


def load_known_chips(state_dir: Path) -> KnownChips:
    return recall(KnownChips, state_dir)
