"""Hardware in memory: a fabric that behaves as Fabric Manager does, and a backend around it."""

import asyncio

from extender.plugin.backends.base import (
    AwaitingResume,
    Backend,
    ContainerEdits,
    Discovery,
    FabricAway,
    PartitionFault,
)


class MemoryFabric:
    def __init__(self, topology, active=()):
        self.table = {partition.id: set(partition.devices) for partition in topology.partitions}
        self.on = set(active)
        self.switches = []
        """Each one that took effect, as "+4" or "-4"."""
        self.resumes = []
        self.untrainable = set()
        self.attempts = 0
        self.seconds = 0.0
        """How long a switch takes."""
        self.away = False
        self.awaiting_resume = False
        self._turn = asyncio.Lock()

    def restart(self, *, resilient):
        """A resilient restart keeps traffic flowing, but answers nothing until it is resumed."""
        self.away, self.awaiting_resume = False, resilient
        if not resilient:
            self.on.clear()

    async def active(self):
        async with self._turn:
            self._answer()
            return frozenset(self.on)

    async def activate(self, partition):
        async with self._turn:
            self._answer()
            self.attempts += 1
            await asyncio.sleep(self.seconds)
            if partition in self.on:
                return
            if any(self.table[other] & self.table[partition] for other in self.on):
                raise PartitionFault("it overlaps an active partition")
            if partition in self.untrainable:
                raise PartitionFault("NVLink training failed")
            self.on.add(partition)
            self.switches.append(f"+{partition}")

    async def deactivate(self, partition):
        async with self._turn:
            self._answer()
            await asyncio.sleep(self.seconds)
            if partition in self.on:
                self.on.remove(partition)
                self.switches.append(f"-{partition}")

    async def resume(self, active):
        if self.away or not self.awaiting_resume:
            raise FabricAway("the service expects no handshake")
        self.resumes.append(set(active))
        self.on &= set(active)
        self.awaiting_resume = False

    def _answer(self):
        if self.away:
            raise FabricAway("the service is unreachable")
        if self.awaiting_resume:
            raise AwaitingResume("the service is not configured")


class MemoryBackend(Backend):
    def __init__(self, topology, fabric=None):
        self.topology, self.fabric = topology, fabric
        self.withheld = {}
        self.busy = set()
        self.open = set()
        self.blocked = None

    async def discover(self):
        return Discovery(
            topology=self.topology,
            withheld=dict(self.withheld),
            busy=frozenset(self.busy),
            open=frozenset(self.open),
            blocked=self.blocked,
        )

    def container_edits(self, devices):
        return ContainerEdits(device_nodes=[f"/dev/gpu{device}" for device in devices])

    async def still_open(self, devices):
        return frozenset(self.open.intersection(devices))
