"""Finds devices that are still open although their pod has gone."""

from collections.abc import Callable

from cachetools import TTLCache

from extender.plugin.hardware import Hardware
from extender.plugin.pod_cache import NOTHING, PodAllocation, PodCache
from extender.plugin.pod_resources import Ids
from extender.runtime.loops import Clock

CLOSE_POLL = 0.25  # Seconds between looks at a device for which a pod waits.
_RECENT = 60.0
_LONGEST_GOODBYE = 30.0  # A pod's default grace period.


class OpenDevices:
    """A force-deleted pod's processes can outlive its record, and its successor comes at once."""

    def __init__(
        self, hardware: Hardware, pod_cache: PodCache, clock: Clock, changed: Callable[[], None]
    ) -> None:
        self.since: dict[str, float] = {}
        """The devices that are open by no pod of ours, and when each was first seen so."""
        self._hardware, self._pod_cache = hardware, pod_cache
        self._clock, self._changed = clock, changed
        self._vacated: dict[str, float] = {}  # When each device's pod left, if that was lately.
        # Since when each unwatched set has been found open.
        self._doubted: TTLCache[Ids, float] = TTLCache(256, 2 * _LONGEST_GOODBYE, clock)

    def waiting(self) -> list[PodAllocation]:
        """The pods that may not start until a device is closed."""
        allocations = self._pod_cache.allocations.values()
        return [t for t in allocations if not t.cleared and t.devices & self.since.keys()]

    async def check(self) -> None:
        """Trusts the survey but where it may be out of date, since asking can be costly."""
        now, surveyed = self._clock(), self._hardware.discover.open
        recent = {device: at for device, at in self._vacated.items() if now - at < _RECENT}
        fresh = self._pod_cache.take_vacated()
        self._vacated = recent | dict.fromkeys(fresh, now)
        arriving = {t: t.devices for t in self._pod_cache.allocations.values() if not t.cleared}
        suspects = fresh.union(
            surveyed & self._vacated.keys(), self.since.keys() - surveyed, *arriving.values()
        )
        suspects &= {device.id for device in self._hardware.layout.devices}
        suspects -= (rightful := self._in_rightful_use())
        found = await self._hardware.backend.still_open(suspects) if suspects else NOTHING
        found = (found | surveyed - suspects - rightful) - self._in_rightful_use()
        if found != self.since.keys():
            self.since = {device: self.since.get(device, self._clock()) for device in sorted(found)}
            self._changed()
        for allocation, devices in arriving.items():
            if devices and devices == allocation.devices and devices <= suspects - found:
                allocation.cleared = True
                self._changed()

    async def clear(self, allocation: PodAllocation) -> bool:
        """Whether this pod's devices have been seen closed, asking now if they have not."""
        if not allocation.cleared:
            devices = allocation.devices
            is_clear = self.clear_unwatched if allocation.unwatched else self._are_closed
            if await is_clear(devices) and devices == allocation.devices:
                allocation.cleared = True
                self._changed()
        return allocation.cleared

    async def clear_unwatched(self, devices: Ids) -> bool:
        """Nothing tells a predecessor from the pod's own VM, except that a predecessor ends."""
        if await self._are_closed(devices):
            self._doubted.pop(devices, None)
            return True
        return self._clock() - self._doubted.setdefault(devices, self._clock()) > _LONGEST_GOODBYE

    async def _are_closed(self, devices: Ids) -> bool:
        return not await self._hardware.backend.still_open(devices)

    def _in_rightful_use(self) -> Ids:
        if not self._pod_cache.complete:
            return self._hardware.discover.open
        cleared = (t.devices for t in self._pod_cache.allocations.values() if t.cleared)
        return NOTHING.union(*cleared, *self._pod_cache.strays)
