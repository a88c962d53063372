"""Discovers the GPUs on the NVIDIA driver, which may come and go."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace

from extender.plugin.backends.base import Backend, ContainerEdits, Context, Discovery
from extender.plugin.backends.nvidia import containers
from extender.plugin.backends.nvidia.driver import DRIVER, Driver
from extender.plugin.backends.nvidia.libnvml import FELL_OFF, Reading
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.sysfs import PciGpu, Sysfs
from extender.plugin.backends.nvidia.worker import NoAnswer
from extender.plugin.backends.nvml.islands import valid_sets
from extender.plugin.backends.nvml.locality import locality_groups
from extender.plugin.backends.nvml.settings import NvmlSettings
from extender.plugin.backends.nvml.wiring import Wiring
from extender.records.topology import Device, Topology

_UNREGISTERED = "it has not joined the NVSwitch fabric; Fabric Manager must run with FABRIC_MODE=0"


class NvmlBackend(Backend):
    def __init__(self, settings: NvmlSettings, context: Context) -> None:
        self.tick = settings.tick
        self._settings = settings
        self._resource = context.resource or containers.RESOURCE
        self._sysfs = Sysfs(settings.sys_root)
        self._driver = Driver(settings, context.clock, hold=not settings.composable)
        self._wiring = Wiring()
        self._gpus: dict[str, Reading] = {}
        self._injector = containers.Injector(settings, context.clock)
        self._last = Discovery(topology=None)

    async def discover(self) -> Discovery:
        on_bus = await asyncio.to_thread(self._sysfs.gpus)
        try:
            await self._driver.poll(on_bus, detailed=bool(self._last.withheld))
            gpus = self._driver.gpus
        except Problem as problem:
            # The driver unloads with its last GPU, so NVML failing is then no fault.
            if isinstance(problem, NoAnswer) or any(self._should_serve(gpu) for gpu in on_bus):
                return replace(self._last, blocked=str(problem))
            gpus = {}
        self._gpus = dict(sorted((self._fallen(gpus) | gpus).items()))
        self._wiring.update(self._gpus, self._driver.details)
        blocked, not_injected = None, {}
        try:
            not_injected = await self._injector.prepare(self._gpus.values())
        except Problem as problem:
            blocked = str(problem)
        faults = {gpu.uuid: why for gpu in self._gpus.values() if (why := self._fault(gpu))}
        self._last = Discovery(
            topology=self._topology(on_bus),
            withheld=not_injected | faults,
            blocked=blocked,
            open=frozenset(gpu.uuid for gpu in self._gpus.values() if gpu.busy),
        )
        return self._last

    def container_edits(self, devices: Sequence[str]) -> ContainerEdits:
        return self._injector.container_edits(devices)

    async def still_open(self, devices: Collection[str]) -> frozenset[str]:
        return frozenset(await self._driver.busy()).intersection(devices)

    async def close(self) -> None:
        await self._driver.aclose()

    def _should_serve(self, gpu: PciGpu) -> bool:
        return gpu.driver == DRIVER or (gpu.driver is None and not self._settings.composable)

    def _fallen(self, present: dict[str, Reading]) -> dict[str, Reading]:
        """A card that is gone has been detached. A module of a baseboard cannot have been."""
        return {
            pci: gpu._replace(fault=FELL_OFF, busy=False)
            for pci, gpu in self._gpus.items()
            if pci not in present and self._wiring.on_switch(gpu.uuid)
        }

    def _fault(self, gpu: Reading) -> str | None:
        if fault := self._driver.fault(gpu):
            return fault
        if self._driver.registering(gpu):
            return _UNREGISTERED
        return self._wiring.fault(gpu.uuid) or self._driver.fabric_fault(gpu)

    def _topology(self, on_bus: Sequence[PciGpu]) -> Topology:
        numa = {gpu.address: gpu.numa for gpu in on_bus}
        modules = [gpu.module for gpu in self._gpus.values()]
        devices = tuple(
            Device(
                id=gpu.uuid,
                uuid=gpu.uuid if gpu.uuid != pci else None,
                pci=pci,
                numa=numa.get(pci),
                # Cards in slots may all report the same id.
                module=gpu.module if modules.count(gpu.module) == 1 else None,
            )
            for pci, gpu in self._gpus.items()
        )
        any_set = self._settings.links == "preferred"
        partitions, meshes = valid_sets(self._wiring.peers(), any_set=any_set)
        above = {gpu.address: gpu.bridges for gpu in on_bus}
        bridges = {gpu.uuid: above.get(pci, ()) for pci, gpu in self._gpus.items()}
        return Topology(
            resource=self._resource,
            devices=devices,
            partitions=partitions,
            meshes=meshes,
            groups=locality_groups(bridges, self._wiring.link_counts()),
        )


def open_backend(settings: NvmlSettings, context: Context) -> NvmlBackend:
    return NvmlBackend(settings, context)
