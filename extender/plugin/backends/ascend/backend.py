"""The `ascend` backend.

`discover` starts the calls that are due and answers from what is already known. The calls run in
the background, at most one job for each chip, and ask for another discovery if anything changed.
"""

import asyncio
import logging
import re
from collections.abc import Collection, Coroutine, Hashable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from extender.plugin.backends.ascend import servers
from extender.plugin.backends.ascend.known_chips import Chip, KnownChips, load_known_chips
from extender.plugin.backends.ascend.monitor import Address, Monitor
from extender.plugin.backends.ascend.npu_smi import NpuSmi, NpuSmiError
from extender.plugin.backends.ascend.output import MappedChip, Slot
from extender.plugin.backends.ascend.settings import AscendSettings, Family
from extender.plugin.backends.base import Backend, ContainerEdits, Context, Discovery, Mount
from extender.plugin.backends.checkpoint import remember
from extender.records.base import MOST_DEVICES

log = logging.getLogger(__name__)

Job = asyncio.Task[None]

_CHIP_NODE = re.compile(r"davinci([0-9]+)")
_SHARED_NODES = ("davinci_manager", "devmm_svm", "hisi_hdc", "dvpp_cmdlist")
_ANSWER_DEADLINE = 5.0  # Seconds for which a caller is kept waiting for fresh answers.
_TURN = 2.0  # Seconds for which one chip may keep the later ones from being switched.


def open_backend(settings: AscendSettings, context: Context) -> Backend:
    return Ascend(settings, context)


class Ascend(Backend):
    def __init__(self, settings: AscendSettings, context: Context) -> None:
        self.tick = settings.tick
        self._settings, self._context = settings, context
        self._npu_smi = NpuSmi(settings.npu_smi, settings.timeout)
        self._saved = load_known_chips(context.state_dir)
        self._family: Family | None = settings.family
        self._no_family = "npu-smi has not yet listed the chips"
        self._identified = False
        self._unsupported: str | None = None
        self._monitors: dict[int, Monitor] = {}
        self._addresses: dict[Slot, Address] = {}
        self._device_nodes: frozenset[str] = frozenset()
        self._jobs: dict[Job, Hashable] = {}
        self._reported: Discovery | None = None
        for chip in self._saved.chips:
            self._add_monitor(chip)

    async def discover(self) -> Discovery:
        self._device_nodes = await asyncio.to_thread(_list_nodes, self._settings.dev_dir)
        for match in filter(None, map(_CHIP_NODE.fullmatch, self._device_nodes)):
            self._add_monitor(Chip(physical=int(match[1])))
        self._start_jobs()
        if self._reported is None:
            # A restarted plugin should not withhold every chip for want of a first answer.
            await asyncio.wait(list(self._jobs), timeout=_ANSWER_DEADLINE)
        await self._save()
        self._reported = self._summary()
        return self._reported

    def container_edits(self, devices: Sequence[str]) -> ContainerEdits:
        physical = sorted(map(_physical_id, devices))
        mounts = [Mount(path, path) for path in self._settings.mounts]
        if self._settings.runtime:
            visible = ",".join(map(str, physical))
            variables = {"ASCEND_VISIBLE_DEVICES": visible, "ASCEND_RUNTIME_OPTIONS": ""}
            return ContainerEdits(variables=variables, mounts=mounts)
        nodes = [f"davinci{number}" for number in physical]
        nodes += [name for name in _SHARED_NODES if name in self._device_nodes]
        return ContainerEdits(device_nodes=[f"/dev/{name}" for name in nodes], mounts=mounts)

    async def still_open(self, devices: Collection[str]) -> frozenset[str]:
        answers = await asyncio.gather(
            *(self._monitors[_physical_id(device)].is_open(_ANSWER_DEADLINE) for device in devices)
        )
        return frozenset(each for each, is_open in zip(devices, answers, strict=True) if is_open)

    async def close(self) -> None:
        for job in self._jobs:
            job.cancel()
        await asyncio.gather(*self._jobs, return_exceptions=True)

    def _add_monitor(self, chip: Chip) -> None:
        if chip.physical not in self._monitors and chip.physical < MOST_DEVICES:
            node = self._context.node_name
            self._monitors[chip.physical] = Monitor(chip, self._npu_smi, self._settings, node)

    def _start_jobs(self) -> None:
        if self._unsupported:
            return
        under_way = set(self._jobs.values())
        if not self._identified and "family" not in under_way:
            self._start("family", self._identify())
        present = {}
        for physical, monitor in sorted(self._monitors.items()):
            if f"davinci{physical}" in self._device_nodes:
                present[physical] = monitor
            else:
                self._abandon(physical)
                monitor.mark_missing()
        unaddressed = any(each.chip.slot not in self._addresses for each in present.values())
        if unaddressed and "addresses" not in under_way:
            self._start("addresses", self._read_addresses())
        turns = {physical: asyncio.Event() for physical in present if physical not in under_way}
        queue = [(turn, self._start(n, present[n].refresh(turn))) for n, turn in turns.items()]
        self._start("turns", _give_turns(queue))

    def _start(self, subject: Hashable, work: Coroutine[Any, Any, None]) -> Job:
        job = asyncio.create_task(work)
        self._jobs[job] = subject
        job.add_done_callback(self._report)
        return job

    def _abandon(self, subject: Hashable) -> None:
        for job, concerned in self._jobs.items():
            if concerned == subject:
                job.cancel()

    def _report(self, job: Job) -> None:
        del self._jobs[job]
        if not job.cancelled():
            job.result()
            for monitor in self._monitors.values():
                monitor.find_address(self._addresses)
            if self._reported and self._summary() != self._reported:
                self._context.changed()

    async def _identify(self) -> None:
        try:
            chip = (await self._npu_smi.chips())[0]
            if servers.is_unsupported(chip):
                self._unsupported = (
                    f"the ascend backend does not support the Ascend 950 ({chip.name!r}), "
                    "whatever ascend.family says; use the file backend, or Huawei's own plugin"
                )
            self._family = self._family or await self._family_of(chip)
            self._identified = self._family is not None
            self._no_family = (
                f"the valid sets of {chip.name!r} chips are unknown; "
                "set ascend.family to 910A, 910B, 910C or 310P, or use the file backend"
            )
        except NpuSmiError as error:
            self._no_family = f"node {self._context.node_name}: {error}"

    async def _family_of(self, chip: MappedChip) -> Family | None:
        if servers.plain_name(chip) == "910B" and chip.physical is None:
            return servers.family_by_wiring(await self._npu_smi.links())
        return servers.family_by_name(chip)

    async def _read_addresses(self) -> None:
        try:
            listed = await self._npu_smi.addresses()
            self._addresses = await asyncio.to_thread(_with_numa, listed, self._settings.sys_root)
        except NpuSmiError as error:
            log.warning("the chips' PCI addresses are not known yet: %s", error)

    def _known_chips(self) -> KnownChips:
        """What the driver has said since the start, and from memory whatever it has not."""
        chips = tuple(monitor.chip for _, monitor in sorted(self._monitors.items()))
        return KnownChips(family=self._family or self._saved.family, chips=chips)

    async def _save(self) -> None:
        if (known_chips := self._known_chips()) != self._saved:
            self._saved = known_chips
            await asyncio.to_thread(remember, known_chips, self._context.state_dir)

    def _summary(self) -> Discovery:
        known_chips = self._known_chips()
        if not known_chips.chips:
            return Discovery(
                topology=None,
                blocked=f"{self._settings.dev_dir} has no davinci device nodes; "
                "load the Ascend driver, and mount the host's /dev for the plugin",
            )
        if self._unsupported or known_chips.family is None:
            return Discovery(topology=None, blocked=self._unsupported or self._no_family)
        states = {
            servers.device_id(known_chips.family, physical): monitor.state
            for physical, monitor in sorted(self._monitors.items())
        }
        return Discovery(
            topology=servers.describe(
                known_chips.family, known_chips.chips, self._settings, self._context.resource
            ),
            withheld={device: each.withheld for device, each in states.items() if each.withheld},
            open=frozenset(device for device, each in states.items() if each.open),
            busy=frozenset(device for device, each in states.items() if each.busy),
        )


async def _give_turns(queue: Sequence[tuple[asyncio.Event, Job]]) -> None:
    """Chips are switched one at a time in the order of their physical ids, bar a hung one."""
    for turn, job in queue:
        turn.set()
        await asyncio.wait([job], timeout=_TURN)


def _list_nodes(dev_dir: Path) -> frozenset[str]:
    with suppress(OSError):
        return frozenset(node.name for node in dev_dir.iterdir())
    return frozenset()


def _with_numa(addresses: Mapping[Slot, str | None], sys_root: Path) -> dict[Slot, Address]:
    def numa_node(pci: str) -> int | None:
        with suppress(OSError):
            text = (sys_root / "bus/pci/devices" / pci / "numa_node").read_text().strip()
            return int(text) if text.isdecimal() else None  # It is -1 where there is none.
        return None

    return {slot: Address(pci, numa_node(pci) if pci else None) for slot, pci in addresses.items()}


def _physical_id(device: str) -> int:
    return int(device.rpartition("-")[2])
