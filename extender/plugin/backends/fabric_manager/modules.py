"""Finds out which module id each PCI address has. PCI order is never taken for an answer."""

import asyncio
import logging
from collections.abc import Collection, Mapping, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

from extender.plugin.backends.fabric_manager.settings import FabricManagerSettings
from extender.plugin.backends.nvidia.driver import DRIVER, Driver
from extender.plugin.backends.nvidia.module_maps import HOW_TO_GET_ONE, ModuleMap, choose_map
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.registers import read_module
from extender.plugin.backends.nvidia.sysfs import PciGpu, Sysfs
from extender.runtime.loops import Clock

log = logging.getLogger(__name__)


class Finding(NamedTuple):
    modules: ModuleMap
    source: str
    problem: Problem | None = None
    """With a problem the map must not be used, though what it has so far is worth keeping."""
    bad_file: Problem | None = None
    """The module_map setting did not serve, but something else did."""


class ModuleFinder:
    def __init__(self, settings: FabricManagerSettings, sysfs: Sysfs, clock: Clock) -> None:
        self._settings = settings
        self._sysfs = sysfs
        self._clock = clock
        self._complaint = ""

    async def find(
        self,
        gpus: Sequence[PciGpu],
        *,
        from_fabric: ModuleMap,
        from_nvml: ModuleMap,
        remembered: ModuleMap,
        in_use: Collection[str],
    ) -> Finding:
        if from_fabric:
            return Finding(_overlay(remembered, from_fabric), "Fabric Manager")
        bad_file = None
        try:
            if filed := await asyncio.to_thread(self._from_file, gpus, from_nvml):
                return filed
        except Problem as problem:
            bad_file = problem
        modules = _overlay(remembered, from_nvml)
        source = "NVML" if from_nvml else "an earlier run"
        try:
            if asked := await self._ask_driver(_unmapped(gpus, modules)):
                modules, source = _overlay(modules, asked), "NVML"
            if self._settings.read_registers and (unmapped := _unmapped(gpus, modules)):
                read = await asyncio.to_thread(self._from_registers, unmapped, in_use)
                modules, source = _overlay(modules, read), "the GPUs' registers"
        except Problem as problem:
            return Finding(modules, source, problem)
        # A GPU that has failed cannot tell its id, and must not take the others with it.
        if not modules or any(gpu.answers for gpu in _unmapped(gpus, modules)):
            addresses = ", ".join(gpu.address for gpu in _unmapped(gpus, modules))
            unknown = Problem(f"the module ids of {addresses} are unknown", HOW_TO_GET_ONE)
            return Finding(modules, source, bad_file or unknown)
        self._complain(bad_file, source)
        return Finding(modules, source, bad_file=bad_file)

    def _from_file(self, gpus: Sequence[PciGpu], from_nvml: ModuleMap) -> Finding | None:
        if self._settings.module_map is None:
            return None
        addresses = [gpu.address for gpu in gpus]
        chosen = choose_map(self._settings.module_map, self._sysfs.product(), addresses)
        for address, module in from_nvml.items():
            if (filed := chosen.modules.get(address, module)) != module:
                raise Problem(
                    f"{chosen.origin} gives {address} module id {filed}, but NVML says {module}",
                    "correct the file",
                )
        return Finding(chosen.modules, chosen.origin)

    async def _ask_driver(self, unmapped: Sequence[PciGpu]) -> ModuleMap:
        """A VM's GPUs may be on the driver for a while. Let go at once, or unbinding hangs."""
        if self._settings.runtime == "container" or all(gpu.driver != DRIVER for gpu in unmapped):
            return {}
        async with aclosing(Driver(self._settings, self._clock, hold=False)) as driver:
            with suppress(Problem):
                await driver.poll(unmapped)
            return driver.modules()

    def _from_registers(self, unmapped: Sequence[PciGpu], in_use: Collection[str]) -> ModuleMap:
        if busy := [gpu.address for gpu in unmapped if gpu.address in in_use]:
            raise Problem(
                f"the registers of {', '.join(busy)} are not read while a VM uses the GPU",
                "wait for it to end, or name a map in module_map",
            )
        return {
            gpu.address: read_module(self._sysfs.folder(gpu.address), gpu.model)
            for gpu in unmapped
            if gpu.answers
        }

    def _complain(self, bad_file: Problem | None, source: str) -> None:
        complaint = str(bad_file or "")
        if complaint and complaint != self._complaint:
            log.warning("using the module ids from %s, because %s", source, complaint)
        self._complaint = complaint


def check_against_table(modules: ModuleMap, partitions: Mapping[int, Sequence[int]]) -> None:
    """Either side may lack a GPU. If each has ids that the other lacks, they count differently."""
    mapped = set(modules.values())
    listed = {module for members in partitions.values() for module in members}
    if mapped - listed and listed - mapped:
        raise Problem(
            f"the module map has ids {sorted(mapped)}, but Fabric Manager has {sorted(listed)}",
            "correct the map: it takes module ids, not GPU indices",
        )


def _unmapped(gpus: Sequence[PciGpu], modules: ModuleMap) -> list[PciGpu]:
    return [gpu for gpu in gpus if gpu.address not in modules]


def _overlay(older: ModuleMap, newer: ModuleMap) -> ModuleMap:
    """GPUs that claim the same id are left without one."""
    claims = list(newer.values())
    kept = {address: module for address, module in older.items() if module not in claims}
    merged = kept | newer
    return {address: module for address, module in merged.items() if claims.count(module) < 2}
