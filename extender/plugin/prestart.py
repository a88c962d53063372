"""Holds a container back until its devices are closed and its partition is active."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress

from extender.plugin.allocator import Refused, format_ids
from extender.plugin.node_state import NodeState
from extender.plugin.open_devices import CLOSE_POLL
from extender.plugin.pod_cache import PodAllocation
from extender.plugin.pod_resources import Ids, PausableLister
from extender.plugin.settings import ActivationSettings
from extender.runtime.loops import Transient

log = logging.getLogger(__name__)


class PreStart:
    def __init__(
        self, state: NodeState, lister: PausableLister, settings: ActivationSettings
    ) -> None:
        self.allocate_deadline = settings.allocate_deadline
        self._start_deadline = settings.start_deadline
        self._state, self._lister = state, lister

    async def prepare_early(self, allocation: PodAllocation | None, devices: Ids) -> None:
        """For Allocate, since a Kata VM boots before PreStartContainer. Never fails."""
        try:
            async with asyncio.timeout(self.allocate_deadline):
                if allocation is None or await self._state.open_devices.clear(allocation):
                    await self._activate(devices)
        except Exception as error:
            expected = isinstance(error, Transient | TimeoutError)
            log.warning("admitting a pod that cannot start yet: %r", error, exc_info=not expected)

    async def pre_start(self, ids: Collection[str]) -> None:
        """Raises Refused, which the kubelet shows on the pod before it tries again."""
        devices, allocation = frozenset(ids), None
        with suppress(TimeoutError, Transient):
            async with asyncio.timeout(self._start_deadline):
                allocation = await self._holder(devices)
                if await self._prepare(allocation, devices):
                    return
        obstacle = allocation and self._state.obstacle(allocation, self._state.unavailable())
        away = self._state.activator and self._state.activator.away
        raise Refused(
            obstacle or away or f"the set of devices {format_ids(devices)} is not ready yet"
        )

    async def _holder(self, devices: Ids) -> PodAllocation | None:
        """None for a pod that the API server does not have, such as a static one."""
        pod_cache = self._state.pod_cache
        in_doubt = any(devices & each for each in pod_cache.unattributed)
        if in_doubt or pod_cache.holder(devices) is None:
            with suppress(Transient):
                listing = await self._lister.list_between_admissions(
                    self._state.hardware.layout.resource
                )
                pod_cache.observe(listing, starting=devices)
        return pod_cache.holder(devices)

    async def _prepare(self, allocation: PodAllocation | None, devices: Ids) -> bool:
        if allocation is None:
            orphans = self._state.pod_cache.orphans().values()
            whole = next((each for each in orphans if devices <= each), devices)
            while not await self._state.open_devices.clear_unwatched(devices):
                await asyncio.sleep(CLOSE_POLL)
            return await self._activate(whole)
        if allocation.pod.started and self._was_served(allocation.allocated):
            return True
        layout = self._state.hardware.layout
        is_new = not (allocation.adopted or allocation.pod.started)
        if is_new and not layout.board.is_valid(layout.mask(allocation.allocated)):
            raise Refused(
                f"devices {format_ids(allocation.allocated)} are not a valid set; delete the pod"
            )
        while not await self._state.open_devices.clear(allocation):
            await asyncio.sleep(CLOSE_POLL)
        return await self._activate(allocation.allocated)

    def _was_served(self, devices: Ids) -> bool:
        """Whether a restart may go ahead on a partition that we cannot confirm or did not choose.

        Active partitions carry traffic while their service is down, and an adopted pod may run
        inside a larger one.
        """
        activator, table = self._state.activator, self._state.hardware.table
        if activator is None:
            return True
        around = [table[p] for p in activator.active or () if p in table and table[p] & devices]
        return bool(around) and (bool(activator.away) or devices not in around)

    async def _activate(self, devices: Ids) -> bool:
        number = self._state.hardware.partition_of(devices)
        if self._state.activator is None or number is None:
            return True
        return await self._state.activator.confirm(number)
