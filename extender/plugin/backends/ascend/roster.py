"""The chips that this node has ever shown, kept across reboots.

A chip that has died must stay in the topology. Otherwise an operator's entry for it would match
nothing and block the node, and a server of eight could pass for one of four.
"""

import logging
from pathlib import Path

from extender.plugin.backends.ascend.output import Slot
from extender.plugin.backends.ascend.settings import Family
from extender.records.base import BadRecord, Part, Record
from extender.runtime.durable import replace_file

log = logging.getLogger(__name__)


class Chip(Part):
    physical: int  # N in /dev/davinciN. It alone names the chip and decides its ring.
    slot: Slot | None = None
    logic: int | None = None
    pci: str | None = None


class Roster(Record):
    KEY = "ascend-chips.json"

    family: Family | None = None
    chips: tuple[Chip, ...] = ()


def load_roster(state_dir: Path) -> Roster:
    try:
        return Roster.parse((state_dir / Roster.KEY).read_text(errors="replace"))
    except FileNotFoundError:
        return Roster()
    except (OSError, BadRecord) as error:
        log.warning("starting with no memory of earlier chips: %s", error)
        return Roster()


def save_roster(state_dir: Path, roster: Roster) -> None:
    try:
        replace_file(state_dir / Roster.KEY, roster.dump().encode())
    except OSError as error:
        log.warning("the chips will not be remembered after a restart: %s", error)
