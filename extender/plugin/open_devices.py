"""Finds devices that are still open although their pod has gone."""

from collections.abc import Callable

from cachetools import TTLCache

from extender.plugin.hardware import Hardware
from extender.plugin.pod_cache import NOTHING, PodAllocation, PodCache
from extender.plugin.pod_resources import Ids
from extender.runtime.loops import Clock

CLOSE_POLL = 0.25  # Seconds between looks at a device for which a pod waits.
_RECENT = 60.0
_GRACE_PERIOD = 30.0  # A pod's default grace period.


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
        self._open_since: TTLCache[Ids, float] = TTLCache(256, 2 * _GRACE_PERIOD, clock)

    def waiting(self) -> list[PodAllocation]:
        """The pods that may not start until a device is closed."""
        allocations = self._pod_cache.allocations.values()
        return [
            each for each in allocations if not each.cleared and each.devices & self.since.keys()
        ]

    async def check(self) -> None:
        """Trusts the last discovery unless it may be out of date, since asking can be costly."""
        now, discovered = self._clock(), self._hardware.discovery.open
        recent = {device: at for device, at in self._vacated.items() if now - at < _RECENT}
        fresh = self._pod_cache.take_vacated()
        self._vacated = recent | dict.fromkeys(fresh, now)
        arriving = {
            each: each.devices for each in self._pod_cache.allocations.values() if not each.cleared
        }
        suspects = fresh.union(
            discovered & self._vacated.keys(), self.since.keys() - discovered, *arriving.values()
        )
        suspects &= {device.id for device in self._hardware.layout.devices}
        suspects -= (used_by_pods := self._used_by_pods())
        found = await self._hardware.backend.still_open(suspects) if suspects else NOTHING
        found = (found | discovered - suspects - used_by_pods) - self._used_by_pods()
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
            self._open_since.pop(devices, None)
            return True
        return self._clock() - self._open_since.setdefault(devices, self._clock()) > _GRACE_PERIOD

    async def _are_closed(self, devices: Ids) -> bool:
        return not await self._hardware.backend.still_open(devices)

    def _used_by_pods(self) -> Ids:
        if not self._pod_cache.complete:
            return self._hardware.discovery.open
        cleared = (each.devices for each in self._pod_cache.allocations.values() if each.cleared)
        return NOTHING.union(*cleared, *self._pod_cache.unattributed)
