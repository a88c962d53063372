"""The kubelet's record of who has which devices, and when it is safe to ask for it."""

import asyncio
from collections.abc import Mapping
from typing import Protocol

from extender.runtime.loops import Transient

Ids = frozenset[str]

Listing = Mapping[str, Mapping[str, Ids]]
"""By "namespace/name", each container that has devices. Plain init containers are left out."""


class KubeletAway(Transient):
    """The kubelet did not answer."""


class Lister(Protocol):
    async def list(self, resource: str) -> Listing:
        """Every pod that the kubelet knows, with or without devices. Raises KubeletAway."""

    async def checkpoint(self, resource: str) -> Mapping[str, Ids]:
        """Devices by pod UID, init containers included. Empty where that cannot be read."""


def devices_of(containers: Mapping[str, Ids]) -> Ids:
    return frozenset().union(*containers.values())


class PausableLister:
    """Keeps List calls out of the span in which the kubelet has an allocation in flight.

    A List in that span can make the kubelet forget the devices and give them out again. The span
    opens when GetPreferredAllocation returns and closes just after Allocate has.
    """

    def __init__(self, lister: Lister) -> None:
        self._lister = lister
        self._lock = asyncio.Lock()
        self._resumed = asyncio.Event()
        self._resumed.set()
        self._timer: asyncio.TimerHandle | None = None

    def pause(self, seconds: float) -> None:
        """Hold background calls back for this long from now, in place of any earlier request."""
        self._resumed.clear()
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._resumed.set)

    async def list_now(self, resource: str) -> Listing:
        """For GetPreferredAllocation only, where the kubelet has reserved nothing yet."""
        async with self._lock:
            return await self._lister.list(resource)

    async def list_between_admissions(self, resource: str) -> Listing:
        while True:
            await self._resumed.wait()
            async with self._lock:
                if self._resumed.is_set():
                    return await self._lister.list(resource)

    async def checkpoint(self, resource: str) -> Mapping[str, Ids]:
        return await self._lister.checkpoint(resource)
