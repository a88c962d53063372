"""Carries an operator's withheld chips over from a deleted Node to the one that replaces it.

The annotation goes with its Node, and the plugin's own pod often does too, so a copy is kept on
disk. Only a Node with another UID inherits: on the same one, an entry that goes was released.
"""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from extender.core.layout import Device
from extender.kube.api import Annotations, Api
from extender.kube.errors import ApiError
from extender.plugin.backends.checkpoint import recall, remember
from extender.records import withhold
from extender.records.base import BadRecord, Json, Record
from extender.records.withheld_by import WithheldBy
from extender.records.withhold import Entry

log = logging.getLogger(__name__)

_NOT_RESTORED = (
    "kept from before the Node was re-created; to end that, `fabricfit withhold` it and release it"
)


class _Saved(Record):
    KEY = "withheld.json"

    machine: str = ""
    uid: str = ""
    entries: tuple[Entry, ...] = ()
    inherited: tuple[Entry, ...] = ()  # From earlier Nodes, and not yet in this one's annotation.
    withheld_by: str | None = None


class WithholdCheckpoint:
    def __init__(self, state_dir: Path | None = None, machine: str = "") -> None:
        """`machine` tells apart plugins that share a folder. With no folder, nothing is saved."""
        self._state_dir, self._machine = state_dir, machine
        saved = recall(_Saved, state_dir) if state_dir else _Saved()
        self._saved = self._known = saved if saved.machine == machine else _Saved()
        self._stuck = self._has_seen_node = False

    def observe(self, node: Json, devices: Sequence[Device]) -> None:
        """Takes in each version of the Node."""
        self._has_seen_node = True
        known, uid = self._known, node["metadata"].get("uid", "")
        annotations = node["metadata"].get("annotations") or {}
        entries, inherited = known.entries, known.inherited
        if uid != known.uid:
            entries, inherited, self._stuck = (), (*inherited, *entries), False
        with suppress(BadRecord):
            entries = tuple(withhold.read_entries(annotations.get(withhold.KEY, "")))
        inherited = tuple(each for each in inherited if not _covers(entries, each, devices))
        withheld_by = annotations.get(WithheldBy.KEY, known.withheld_by if inherited else None)
        self._known = _Saved()
        if entries or inherited:
            self._known = _Saved(
                machine=self._machine,
                uid=uid,
                entries=entries,
                inherited=inherited,
                withheld_by=withheld_by,
            )

    def inherited(self, devices: Sequence[Device]) -> dict[str, str]:
        """Device id to reason, for the chips that only an earlier Node named."""
        unconfirmed = () if self._has_seen_node else self._known.entries
        reasons = withhold.withheld_by((*self._known.inherited, *unconfirmed), devices)
        suffix = f" ({_NOT_RESTORED})" if self._stuck else ""
        return {device: why + suffix for device, why in reasons.items()}

    async def restore(self, api: Api, name: str, observe: Callable[[Json], None]) -> bool:
        """Puts the annotations back, and says whether it tried.

        The plugin has the right only to add them, so it leaves a Node's own entries as they are.
        """
        if not self._known.inherited or self._stuck:
            return False

        def missing(node: Json) -> Annotations:
            observe(node)
            present, known = node["metadata"].get("annotations") or {}, self._known
            if withhold.KEY in present or not known.inherited:
                return {}
            return {
                withhold.KEY: withhold.write_entries(known.inherited),
                WithheldBy.KEY: present.get(WithheldBy.KEY, known.withheld_by),
            }

        try:
            observe(await api.edit_node(name, missing))
        except ApiError as error:
            if error.status not in (403, 422):
                raise
            log.warning("cannot put %s back on the re-created Node: %s", withhold.KEY, error)
        self._stuck = bool(self._known.inherited)
        return True

    async def save(self) -> None:
        if self._state_dir and self._known != self._saved:
            self._saved = self._known
            await asyncio.to_thread(remember, self._saved, self._state_dir)


def _covers(entries: Sequence[Entry], entry: Entry, devices: Sequence[Device]) -> bool:
    chips = {device.id for device in withhold.match_devices(entry.name, devices)}
    if chips:
        return chips <= withhold.withheld_by(entries, devices).keys()
    return any(each.name == entry.name for each in entries)
