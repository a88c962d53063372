"""Polls one chip: its card, its health, its processes and its sharing flag."""

import asyncio
import logging
from collections.abc import Mapping
from typing import NamedTuple

from cachetools import TTLCache

from extender.plugin.backends.ascend.known_chips import Chip
from extender.plugin.backends.ascend.npu_smi import BUSY, NOT_SUPPORTED, NpuSmi, NpuSmiError
from extender.plugin.backends.ascend.output import Health, Process, Slot
from extender.plugin.backends.ascend.settings import AscendSettings

log = logging.getLogger(__name__)

_NAMED_PROCESSES = 3
_LOG_AGAIN_AFTER = 3600


class Address(NamedTuple):
    pci: str | None = None
    numa: int | None = None


class ChipState(NamedTuple):
    withheld: str | None = None
    open: bool = False
    busy: bool = False  # Withheld for no fault of the chip's.


class Monitor:
    """Asks only about its own chip, so that a faulty chip's calls hold up no other's."""

    def __init__(self, chip: Chip, npu_smi: NpuSmi, settings: AscendSettings, node: str) -> None:
        self.chip = chip
        self.state = ChipState("npu-smi has not yet answered for this chip", busy=True)
        self._npu_smi, self._settings, self._node = npu_smi, settings, node
        self._slot: Slot | None = None  # Unlike the remembered one, confirmed by the driver.
        self._list_hangs = False  # Callers wait in vain once, not every time.
        self._logged: TTLCache[str, None] = TTLCache(8, _LOG_AGAIN_AFTER)

    async def refresh(self, turn: asyncio.Event) -> None:
        """Renew `state`. Nothing is switched until `turn` is set."""
        try:
            self.state = await self._examine(self._slot or await self._locate(), turn)
            self._list_hangs = False
        except NpuSmiError as error:
            self.state = ChipState(self._log_problem(str(error)), self.state.open)
            self._slot = None  # A chip can come back from a reset under other ids.

    def mark_missing(self) -> None:
        self.state = ChipState(f"/dev/davinci{self.chip.physical} has vanished")
        self._slot = None

    def find_address(self, addresses: Mapping[Slot, Address]) -> None:
        if self._slot and (address := addresses.get(self._slot)) and address.pci:
            self.chip = self.chip.model_copy(update=address._asdict())

    async def is_open(self, deadline: float) -> bool:
        """By a fresh process list if one comes in time, or else by the last."""
        if self._slot and not self._list_hangs:
            try:
                async with asyncio.timeout(deadline):
                    processes = await self._npu_smi.processes(self._slot)
                self.state = self.state._replace(open=bool(processes))
            except TimeoutError:
                self._list_hangs = True
            except NpuSmiError as error:
                log.debug("no process list for %s: %s", self._slot, error)
        return self.state.open

    async def _locate(self) -> Slot:
        slot, logic = await self._npu_smi.locate(self.chip.physical)
        self.chip = self.chip.model_copy(update={"slot": slot, "logic": logic})
        self._slot = slot
        return slot

    async def _examine(self, slot: Slot, turn: asyncio.Event) -> ChipState:
        health = await self._npu_smi.health(slot)
        if not self._may_serve(health):
            detail = f" ({health.detail})" if health.detail else ""
            return ChipState(f"{slot}: health is {health.state}{detail}", self.state.open)
        shared = await self._share_flag(slot) if self._settings.device_share else None
        if shared is None:
            return ChipState(open=bool(await self._npu_smi.processes(slot)))
        if shared:
            return ChipState(open=bool(await self._visible_processes(slot)))
        return await self._share(slot, turn)

    def _may_serve(self, health: Health) -> bool:
        if health.state == "OK" or (health.state == "Warning" and self._settings.tolerate_warning):
            return True
        explained = health.state != "UNKNOWN" and bool(health.codes)
        return explained and health.codes.issubset(self._settings.ignored_codes)

    async def _share_flag(self, slot: Slot) -> bool | None:
        """None for a chip that has no such mode. Whole chips work without it, so it serves."""
        try:
            return await self._npu_smi.is_shared(slot)
        except NpuSmiError as error:
            if error.status != NOT_SUPPORTED:
                raise
            self._log_problem(f"{error}; serving the chip unshared")
            return None

    async def _share(self, slot: Slot, turn: asyncio.Event) -> ChipState:
        processes = await self._visible_processes(slot)
        if not processes:
            await turn.wait()
            try:
                await self._npu_smi.share(slot)
            except NpuSmiError as error:
                if error.status != BUSY:
                    raise
                # The driver refuses while a container holds the chip, with or without a process.
                processes = await self._visible_processes(slot)
            else:
                log.info("device sharing is on for %s", slot)
                return ChipState()
        obstacle = f"in use by {_listed(processes)}" if processes else "a container holds it"
        reason = f"{slot} is busy ({obstacle}), so sharing is not on yet"
        return ChipState(reason, open=bool(processes), busy=True)

    async def _visible_processes(self, slot: Slot) -> tuple[Process, ...]:
        """Empty if the list is unreadable: with sharing, the flag and the switch decide."""
        try:
            return await self._npu_smi.processes(slot)
        except NpuSmiError as error:
            log.debug("no process list for %s: %s", slot, error)
            return ()

    def _log_problem(self, problem: str) -> str:
        place = self.chip.slot or f"physical id {self.chip.physical}"
        message = f"node {self._node}, {place}: {problem}"
        if message not in self._logged:
            self._logged[message] = None
            log.error("%s", message, extra={"physical": self.chip.physical})
        return message


def _listed(processes: tuple[Process, ...]) -> str:
    named = ", ".join(map(str, processes[:_NAMED_PROCESSES]))
    return f"{named} and others" if len(processes) > _NAMED_PROCESSES else named
