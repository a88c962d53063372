"""Keeps track of how each node is wired: quickly while something changes, slowly otherwise."""

import math
from collections.abc import Collection, Iterable
from http import HTTPStatus
from itertools import count

from extender.fabrics.nvlink.client import Controller, ControllerError
from extender.fabrics.nvlink.objects import Interface, Wiring
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.scheduler.context import Context

_BATCH = 8  # Instances whose rows, old and new, nearly always fit on one page.
_UNWIRED = Wiring()


class WiringPoller:
    """While the controller is away, what was last learnt stands."""

    def __init__(self, extender: Context, settings: NvlinkSettings, controller: Controller) -> None:
        self.instances: dict[str, str] = {}  # Node name to instance id.
        self.changing: set[str] = set()  # Instance ids.
        self.surveyed_at = -math.inf
        self.trouble: str | None = None
        self.revision = 0
        self._extender, self._settings, self._controller = extender, settings, controller
        self._wirings: dict[str, Wiring] = {}
        self._reads = count()
        self._last_read: dict[str, int] = {}

    @property
    def is_ready(self) -> bool:
        return self.surveyed_at > -math.inf

    def forget(self) -> None:
        """What an earlier term knew says nothing of what happened since."""
        self.surveyed_at = -math.inf
        self.instances = {}
        self._wirings.clear()
        self.changing.clear()

    def wiring(self, instance: str) -> Wiring:
        return self._wirings.get(instance, _UNWIRED)

    def island(self, node: str) -> str | None:
        wiring = self.wiring(self.instances.get(node, ""))
        return (wiring.link or f"node {node}") if wiring.interfaces else None

    async def poll(self) -> None:
        try:
            if self._extender.clock() - self.surveyed_at >= self._settings.slow_poll:
                await self._survey_site()
            else:
                await self.read(self.changing.intersection(self.instances.values()))
        except ControllerError as error:
            self.trouble = str(error)
            raise
        self.trouble = None

    async def read(self, instances: Collection[str]) -> None:
        """Read these instances afresh."""
        ordered = sorted(instances)
        for start in range(0, len(ordered), _BATCH):
            await self._read_batch(ordered[start : start + _BATCH])

    async def _read_batch(self, batch: list[str]) -> None:
        number = next(self._reads)
        try:
            found = _by_instance(await self._controller.interfaces(batch))
        except ControllerError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            if len(batch) > 1:  # One deleted instance fails the whole request.
                for instance in batch:
                    await self._read_batch([instance])
                return
            if "instance" not in str(error).lower():
                raise  # A gateway's 404, which says nothing of the instance.
            found = {}
        for instance in batch:
            if number > self._last_read.get(instance, -1):
                self._last_read[instance] = number
                self._note(instance, found.get(instance, _UNWIRED))

    async def _survey_site(self) -> None:
        label = self._settings.node_label
        instances = {
            (each.labels.get(label, "") if label else each.name).strip().lower(): each.id
            for each in await self._controller.instances()
            if each.status != "Terminating"
        }
        found = _by_instance(await self._controller.interfaces())
        if not self.is_ready:
            for instance in found.keys() - self._wirings.keys():
                self._note(instance, found[instance])
        # Rows shift between pages as others come and go, so a long list only shows where to look.
        await self.read(
            [
                instance
                for instance in found.keys() | self._wirings.keys()
                if _gist(found.get(instance, _UNWIRED)) != _gist(self.wiring(instance))
            ]
        )
        self.instances = instances
        self.surveyed_at = self._extender.clock()
        self._changed()

    def _note(self, instance: str, wiring: Wiring) -> None:
        before = self._wirings.pop(instance, _UNWIRED)
        self.changing.discard(instance)
        if wiring.interfaces:
            self._wirings[instance] = wiring
        if wiring.unsettled:
            self.changing.add(instance)
        if _gist(wiring) != _gist(before):
            self._changed()

    def _changed(self) -> None:
        self.revision += 1
        self._extender.ledger.touch_fabric()


def _by_instance(rows: Iterable[Interface]) -> dict[str, Wiring]:
    grouped: dict[str, list[Interface]] = {}
    for row in rows:
        grouped.setdefault(row.instance_id, []).append(row)
    return {instance: Wiring.of(own) for instance, own in grouped.items()}


def _gist(wiring: Wiring) -> list[tuple[str, str, str | None]]:
    return [(row.id, row.status, row.domain) for row in wiring.interfaces]
