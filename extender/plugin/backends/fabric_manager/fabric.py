"""Fabric Manager as the plugin's `Fabric`."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from extender.plugin.backends.base import AwaitingResume, FabricAway, PartitionFault
from extender.plugin.backends.fabric_manager import abi
from extender.plugin.backends.fabric_manager.libnvfm import (
    GET_THE_LIBRARY,
    Look,
    NoLibrary,
    NotReady,
    Nvfm,
    Table,
    Unreachable,
    WrongMode,
)
from extender.plugin.backends.fabric_manager.settings import FabricManagerSettings
from extender.plugin.backends.nvidia.host import ROOT, Host
from extender.plugin.backends.nvidia.installation import (
    DRIVER_CONTAINER,
    USE_THE_OPERATOR,
    LibraryFile,
    find_library,
    validator_report,
)
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.worker import Worker

API_SOCKET = "/run/nvidia-fabricmanager/fmpm.sock"

_IN_DRIVER_POD: dict[type[Problem], str] = {
    NoLibrary: "wait for the GPU Operator's driver pod; images from before August 2026 lack it",
    WrongMode: "add NVFM_CONFIG_FABRIC_MODE=1 to the GPU Operator's driver.env, or use nvml",
    Unreachable: f"add NVFM_CONFIG_FM_CMD_UNIX_SOCKET_PATH={API_SOCKET} to the GPU Operator's "
    "driver.env, give that path as the address, and wait for the driver pod",
}


def find_libnvfm(settings: FabricManagerSettings) -> LibraryFile:
    """It does not wait for the operator's validator: a restarted service wants us within 60 s."""
    root = settings.driver_root
    if settings.gpu_operator and root == ROOT:
        root = DRIVER_CONTAINER
    if found := find_library(settings, settings.library, [root, ROOT]):
        return found
    raise NoLibrary(f"{settings.library} is in none of the host's library folders", GET_THE_LIBRARY)


def _remedy(settings: FabricManagerSettings, problem: Problem) -> str:
    """Fabric Manager is set up in another way where it runs in the GPU Operator's driver pod."""
    on_host = validator_report(Host(settings.host_root)).get("IS_HOST_DRIVER")
    if type(problem) not in _IN_DRIVER_POD or on_host == "true":
        return problem.remedy
    if settings.gpu_operator and settings.runtime == "container":
        return _IN_DRIVER_POD[type(problem)]
    if on_host == "false":
        return (
            f"the GPU Operator runs the driver here, so {USE_THE_OPERATOR} and runtime: container"
        )
    return problem.remedy


class FabricManager:
    def __init__(self, settings: FabricManagerSettings) -> None:
        find, load = partial(find_libnvfm, settings), partial(Nvfm, address=settings.address)
        self._worker = Worker("Fabric Manager", find, load, settings.call_timeout)
        self._settings = settings

    async def look(self) -> Look:
        """Raises a Problem."""
        try:
            return await self._worker.call(Nvfm.look)
        except Problem as problem:
            remedy = await asyncio.to_thread(_remedy, self._settings, problem)
            raise type(problem)(problem.cause, remedy) from None

    async def active(self) -> frozenset[int]:
        with _as_outage():
            return await self._worker.call(Nvfm.active)

    async def activate(self, partition: int) -> None:
        with _as_outage():
            code, table = await self._worker.call(Nvfm.switch, partition, True)
        if partition not in table.active:
            why = _why_inactive(partition, code, table)
            raise PartitionFault(f"Fabric Manager did not activate partition {partition}: {why}")

    async def deactivate(self, partition: int) -> None:
        with _as_outage():
            code, table = await self._worker.call(Nvfm.switch, partition, False)
        if partition in table.active:
            why = _answer(code)
            raise PartitionFault(f"Fabric Manager did not deactivate partition {partition}: {why}")

    async def resume(self, active: Collection[int]) -> None:
        with _as_outage():
            await self._worker.call(Nvfm.resume, sorted(set(active)))

    async def close(self) -> None:
        await self._worker.stop()


@contextmanager
def _as_outage() -> Iterator[None]:
    try:
        yield
    except NotReady as problem:
        raise AwaitingResume(str(problem)) from problem
    except Problem as problem:
        raise FabricAway(str(problem)) from problem


def _why_inactive(partition: int, code: int, table: Table) -> str:
    if partition not in table.partitions:
        return "it is not among the supported ones"
    wanted = set(table.partitions[partition])
    overlapping = [other for other in sorted(table.active) if wanted & set(table.partitions[other])]
    return f"it overlaps active partition {overlapping[0]}" if overlapping else _answer(code)


def _answer(code: int) -> str:
    return abi.explain(code) if code else "the call succeeded but changed nothing"
