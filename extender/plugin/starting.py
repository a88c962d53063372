"""Holds a container back until its devices are closed and its partition is active."""

import asyncio
import logging
from collections.abc import Collection
from contextlib import suppress

from extender.plugin.guard import Refused, spell
from extender.plugin.lingering import CLOSE_POLL
from extender.plugin.listing import CautiousLister, Ids
from extender.plugin.roster import Tenant
from extender.plugin.settings import ActivationSettings
from extender.plugin.site import Site
from extender.runtime.loops import Transient

log = logging.getLogger(__name__)


class Starter:
    def __init__(self, site: Site, lister: CautiousLister, settings: ActivationSettings) -> None:
        self.allocate_deadline = settings.allocate_deadline
        self._start_deadline = settings.start_deadline
        self._site, self._lister = site, lister

    async def hasten(self, tenant: Tenant | None, devices: Ids) -> None:
        """For Allocate, since a Kata VM boots before PreStartContainer. Never fails."""
        try:
            async with asyncio.timeout(self.allocate_deadline):
                if tenant is None or await self._site.lingering.clear(tenant):
                    await self._activate(devices)
        except Exception as error:
            expected = isinstance(error, Transient | TimeoutError)
            log.warning("admitting a pod that cannot start yet: %r", error, exc_info=not expected)

    async def pre_start(self, ids: Collection[str]) -> None:
        """Raises Refused, which the kubelet shows on the pod before it tries again."""
        devices, tenant = frozenset(ids), None
        with suppress(TimeoutError, Transient):
            async with asyncio.timeout(self._start_deadline):
                tenant = await self._holder(devices)
                if await self._prepare(tenant, devices):
                    return
        obstacle = tenant and self._site.obstacle(tenant, self._site.unavailable())
        away = self._site.activator and self._site.activator.away
        raise Refused(obstacle or away or f"the set of devices {spell(devices)} is not ready yet")

    async def _holder(self, devices: Ids) -> Tenant | None:
        """None for a pod that the API server does not have, such as a static one."""
        roster = self._site.roster
        in_doubt = any(devices & stray for stray in roster.strays)
        if in_doubt or roster.holder(devices) is None:
            with suppress(Transient):
                listing = await self._lister.list_when_calm(self._site.hardware.layout.resource)
                roster.strays.append(devices)
                roster.observe(listing)
        return roster.holder(devices)

    async def _prepare(self, tenant: Tenant | None, devices: Ids) -> bool:
        if tenant is None:
            leftovers = self._site.roster.leftovers().values()
            whole = next((each for each in leftovers if devices <= each), devices)
            while not await self._site.lingering.clear_unwatched(devices):
                await asyncio.sleep(CLOSE_POLL)
            return await self._activate(whole)
        if tenant.pod.started and self._was_served(tenant.given):
            return True
        layout = self._site.hardware.layout
        adopted = tenant.inherited or tenant.pod.started
        if not adopted and not layout.board.is_valid(layout.mask(tenant.given)):
            raise Refused(f"devices {spell(tenant.given)} are not a valid set; delete the pod")
        while not await self._site.lingering.clear(tenant):
            await asyncio.sleep(CLOSE_POLL)
        return await self._activate(tenant.given)

    def _was_served(self, devices: Ids) -> bool:
        """Whether a restart may go ahead on a partition that we cannot confirm or did not choose.

        Active partitions carry traffic while their service is down, and an adopted pod may run
        inside a larger one.
        """
        activator, table = self._site.activator, self._site.hardware.table
        if activator is None:
            return True
        around = [table[p] for p in activator.active or () if p in table and table[p] & devices]
        return bool(around) and (bool(activator.away) or devices not in around)

    async def _activate(self, devices: Ids) -> bool:
        number = self._site.hardware.partition_of(devices)
        if self._site.activator is None or number is None:
            return True
        return await self._site.activator.confirm(number)
