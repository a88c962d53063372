"""Fabric Manager as the plugin's `Fabric`."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial

from extender.plugin.backends.base import AwaitingResume, FabricAway, PartitionFault
from extender.plugin.backends.fabric_manager import abi
from extender.plugin.backends.fabric_manager.libnvfm import Look, NotReady, Nvfm, Table
from extender.plugin.backends.fabric_manager.settings import FabricManagerSettings
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.worker import Worker


class FabricManager:
    def __init__(self, settings: FabricManagerSettings) -> None:
        load = partial(Nvfm, settings.library, settings.address)
        self._worker = Worker("Fabric Manager", load, settings.call_timeout)

    async def look(self) -> Look:
        """Raises a Problem."""
        return await self._worker.call(Nvfm.look)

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
