"""One node: its hardware, its containers, its disk, and the real plugin on it."""

import asyncio
from random import Random

from extender.kube.api import Api
from extender.lab.manifests import node
from extender.lab.topologies import RESOURCE, device_ids
from extender.plugin.agent import Agent
from extender.plugin.allocator import Refused
from extender.plugin.backends.base import FabricAway, PartitionFault
from extender.plugin.ownership import Ownership
from extender.plugin.pod_resources import KubeletAway
from extender.plugin.settings import PluginSettings
from extender.plugin.withhold_checkpoint import WithholdCheckpoint
from extender.records.topology import Topology
from tests.doubles.fabric import MemoryBackend, MemoryFabric
from tests.plugin.virtual import clock
from tests.plugin.world import MemoryStore
from tests.simulation.boards import BOARDS, spell, valid_sets
from tests.simulation.kubelet import Kubelet
from tests.simulation.network import Link
from tests.simulation.processes import Process

WITHHOLD = "fabricfit.io/withhold"


class Machine:
    def __init__(self, world, name, board, labels):
        self.world, self.name, self.chance = world, name, Random(world.chance.random())
        document = BOARDS[board]()
        self.devices, self.sets = device_ids(document), valid_sets(document)
        topology = Topology.from_document(document)
        self.fabric = None if board == "mesh" else _Fabric(topology, self)
        self.backend, self._store = MemoryBackend(topology, self.fabric), MemoryStore()
        self.withheld_file = None
        self.faulty_since = {}
        self.records = {}
        """The kubelet's checkpoint: by pod UID, each container's devices."""
        self.running, self.exited = {}, set()
        """By pod UID, the devices that its processes have open; and the pods that have ended."""
        self.cut_off = set()
        """The pods that had their devices when the fabric lost its state."""
        self.lists_finished_pods = self.chance.random() < 0.5  # As kubelets do up to 1.33.
        self._labels = {"board": board, **labels}
        self.kubelet = self.plugin = None
        self.register()
        self.revive()

    def register(self):
        obj = node(self.name, allocatable={RESOURCE: 0}, labels=self._labels)
        obj["metadata"]["uid"] = f"{self.name}.{self.world.api.version}"
        self.world.api.store("nodes", self.name, obj)
        if self.kubelet:
            self.kubelet.recount.set()

    def revive(self):
        """Start whichever of the kubelet and the plugin is dead."""
        if not (self.kubelet and self.kubelet.process.alive):
            self.kubelet = Kubelet(self)
        if not (self.plugin and self.plugin.alive):
            self.plugin = plugin = Process(f"plugin-{self.name}", self.world.journal, Refused)
            plugin.link = Link(self.world, plugin)
            self.agent = Agent(
                PluginSettings(backend="file", node_name=self.name),
                api=Api(plugin.link),
                backend=self.backend,
                lister=_Lister(self),
                store=self._store,
                clock=clock,
                checkpoint=_Checkpoint(self),
            )
            plugin.spawn(self.agent.run())
            plugin.spawn(self._stay_registered(plugin, self.agent))

    def given(self, uid):
        return frozenset().union(*self.records.get(uid, {}).values())

    def start(self, uid):
        devices = self.given(uid)
        self.world.auditor.starting(self, uid, devices)
        self.running[uid] = devices
        self.backend.open |= devices
        self.world.journal.step("start", self.name, f"{uid} on {spell(devices)}")

    def exit(self, uid, *, for_good=True):
        if uid in self.running:
            self.backend.open -= self.running.pop(uid)
            if for_good:
                self.exited.add(uid)
            self.kubelet.nudge(uid)
            self.world.journal.step("exit", self.name, uid)

    def wipe_fabric(self):
        """Every partition goes down under its pod, which no plugin could have prevented."""
        if self.fabric:
            self.cut_off.update(self.records, self.running)
            self.fabric.restart(resilient=False)

    def reboot(self):
        for process in (self.plugin, self.kubelet.process):
            process.kill()
        for uid in list(self.running):
            self.exit(uid, for_good=False)
        if self.fabric:
            self.fabric.lose_power()
        self._store.ownership = Ownership()

    def withhold(self, devices):
        patch = {"metadata": {"annotations": {WITHHOLD: ",".join(devices) or None}}}
        self.world.api.patch("nodes", self.name, patch)

    def set_faulty(self, devices):
        self.faulty_since = {device: self.faulty_since.get(device, clock()) for device in devices}
        self.backend.withheld = dict.fromkeys(devices, "it has fallen off the bus")

    async def _stay_registered(self, plugin, agent):
        await agent.ready.wait()
        while True:
            await asyncio.sleep(self.chance.uniform(0.005, 0.05))
            kubelet = self.kubelet
            if kubelet.process.alive:
                kubelet.register(plugin, agent)
                agent.connected()
                await kubelet.process.died.wait()
                agent.disconnected()


class _Checkpoint(WithholdCheckpoint):
    """The same, with the machine for a disk."""

    def __init__(self, machine):
        super().__init__()
        self._disk, self._known = machine, machine.withheld_file or self._known

    async def save(self):
        self._disk.withheld_file = self._known


class _Lister:
    def __init__(self, machine):
        self._machine = machine

    async def list(self, resource):
        kubelet = self._machine.kubelet
        await asyncio.sleep(0.001)
        if not kubelet.process.alive:
            raise KubeletAway("the kubelet does not answer")
        listing = kubelet.list_pods()
        await asyncio.sleep(0.001)
        return listing

    async def checkpoint(self, resource):
        return {uid: self._machine.given(uid) for uid in self._machine.records}


class _Fabric(MemoryFabric):
    """A switch that has begun is carried out even if the plugin dies."""

    def __init__(self, topology, machine):
        super().__init__(topology)
        self._machine, self.seconds = machine, 0.05
        self._switching = {}

    def lose_power(self):
        for switching in self._switching:
            switching.cancel()
        self.restart(resilient=False)

    def active_sets(self):
        return [self.table[number] for number in self.on]

    async def activate(self, partition):
        await self._switch(super().activate, partition)

    async def deactivate(self, partition):
        await self._switch(super().deactivate, partition)

    async def _switch(self, switch, partition):
        async def carry_out():
            try:
                await switch(partition)
            except (FabricAway, PartitionFault) as error:
                return error
            self.switches.clear()
            devices = spell(self.table[partition])
            self._machine.world.journal.step(switch.__name__, self._machine.name, devices)
            return None

        if not self._machine.plugin.alive:  # Its tasks get a last turn before they are cancelled.
            raise FabricAway("the plugin is dead")
        self._switching[task := asyncio.create_task(carry_out())] = None
        task.add_done_callback(self._switching.pop)
        if error := await asyncio.shield(task):
            raise error
