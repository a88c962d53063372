"""Discovers an HGX board in Shared NVSwitch mode."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace

from extender.plugin.backends.base import Backend, ContainerEdits, Context, Discovery
from extender.plugin.backends.fabric_manager import board
from extender.plugin.backends.fabric_manager.fabric import FabricManager
from extender.plugin.backends.fabric_manager.libnvfm import Look
from extender.plugin.backends.fabric_manager.memory import Learned, Memory
from extender.plugin.backends.fabric_manager.modules import (
    Finding,
    ModuleFinder,
    check_against_table,
)
from extender.plugin.backends.fabric_manager.runtimes import open_runtime
from extender.plugin.backends.fabric_manager.settings import FabricManagerSettings
from extender.plugin.backends.nvidia.libnvml import FELL_OFF
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.sysfs import PciGpu, Sysfs, read_line
from extender.records.topology import Device, Topology


class FabricManagerBackend(Backend):
    fabric: FabricManager

    def __init__(self, settings: FabricManagerSettings, context: Context) -> None:
        self.tick = settings.tick
        self.fabric = FabricManager(settings)
        self._settings = settings
        self._sysfs = Sysfs(settings.sys_root)
        self._runtime = open_runtime(settings, context)
        self._finder = ModuleFinder(settings, self._sysfs, context.clock)
        self._memory = Memory(context.state_dir)
        self._boot = read_line(settings.proc_root / "sys/kernel/random/boot_id")
        self._product = self._sysfs.product()
        self._look: Look | None = None
        self._gpus: dict[str, PciGpu] = {}  # By device id, as each was last seen usable.
        self._last = Discovery(topology=None)
        self.finding: Finding | None = None
        """Where `discover` last got the module ids from."""

    async def discover(self) -> Discovery:
        """While something is wrong with the whole node, the last good answer stands, blocked."""
        outage = None
        try:
            self._look = await self.fabric.look()
        except Problem as problem:
            outage = str(problem)
        try:
            self._last = await self._read_board()
        except Problem as problem:
            return replace(self._last, blocked=outage or str(problem))
        return replace(self._last, blocked=outage or self._last.blocked)

    def container_edits(self, devices: Sequence[str]) -> ContainerEdits:
        return self._runtime.container_edits(
            {name: self._gpus[name] for name in devices if name in self._gpus}
        )

    async def still_open(self, devices: Collection[str]) -> frozenset[str]:
        in_use = await self._runtime.in_use()
        return frozenset(
            name for name, gpu in self._gpus.items() if name in devices and gpu.address in in_use
        )

    async def close(self) -> None:
        await self.fabric.close()
        await self._runtime.close()

    async def _read_board(self) -> Discovery:
        gpus = board.on_baseboard(await asyncio.to_thread(self._sysfs.gpus))
        before = self._memory.learned.valid_for(
            self._boot, self._product, self._settings.runtime, gpus
        )
        if not gpus and not before.gpus:
            raise Problem(
                f"there is no NVIDIA GPU in {self._settings.sys_root}/bus/pci/devices",
                "run this backend on HGX nodes only, with the host's /sys",
            )
        in_use = await self._runtime.look(gpus, self._in_active_partitions(before))
        learned = await self._learn(gpus, before, in_use)
        if not learned.partitions:
            return Discovery(
                topology=None, blocked="Fabric Manager lists no partitions; read its log"
            )
        layout = board.topology(self._runtime.resource, learned, gpus)
        usable = {name: gpu for gpu in gpus if (name := self._runtime.device_id(gpu))}
        self._gpus |= usable
        unresolved = await self._runtime.publish(usable)
        return Discovery(
            topology=layout,
            withheld={
                device.id: reason
                for device in layout.devices
                if (reason := self._fault(device, layout, gpus) or unresolved.get(device.id))
            },
            open=frozenset(device.id for device in layout.devices if device.pci in in_use),
            unavailable={
                each.id: board.UNSUPPORTED
                for each in layout.partitions
                if self._look and each.id in self._look.unsupported
            },
        )

    def _in_active_partitions(self, learned: Learned) -> set[str]:
        if self._look is None:
            return set()
        table = self._look.table
        modules = {module for number in table.active for module in table.partitions[number]}
        return {pci for pci, module in learned.modules().items() if module in modules}

    async def _learn(self, gpus: list[PciGpu], before: Learned, in_use: set[str]) -> Learned:
        look = self._look
        self.finding = finding = await self._finder.find(
            gpus,
            from_fabric=look.table.modules if look else {},
            from_nvml=self._runtime.modules(),
            remembered=before.modules(),
            in_use=in_use,
        )
        partitions = look.unsupported | look.table.partitions if look else before.partitions
        try:
            check_against_table(finding.modules, partitions)
        except Problem as problem:
            self.finding = finding._replace(problem=problem)
            raise
        ids = {gpu.address: self._runtime.device_id(gpu) for gpu in gpus}
        learned = Learned(
            boot=self._boot,
            product=self._product,
            runtime=self._settings.runtime,
            gpus=board.known_gpus(gpus, ids, finding.modules, before),
            partitions=partitions,
        )
        if finding.modules:
            await self._memory.keep(learned)
        if finding.problem:
            raise finding.problem
        return learned

    def _fault(self, device: Device, layout: Topology, present: list[PciGpu]) -> str | None:
        gpu = next((gpu for gpu in present if gpu.address == device.pci), None)
        if gpu is None:
            return FELL_OFF
        return self._runtime.fault(gpu) or board.fabric_fault(device, layout, self._look)


def open_backend(settings: FabricManagerSettings, context: Context) -> FabricManagerBackend:
    return FabricManagerBackend(settings, context)
