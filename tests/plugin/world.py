"""One node in memory, with the real agent on it. The test plays the extender and the kubelet.

Device ids are single digits, so a set is written as a string: "01" is a pair. On this board the
pairs 01, 23, 45 and 67 are partitions 4, 3, 5 and 6, the halves are 1 and 2, and all eight are 0.
"""

import asyncio
import itertools
import json
from contextlib import suppress

from extender.core.demand import Role, read_demand
from extender.kube.api import PODS, Api
from extender.lab import h100, pod
from extender.plugin.agent import Agent
from extender.plugin.allocator import Refused
from extender.plugin.pod_resources import KubeletAway
from extender.plugin.settings import PluginSettings
from extender.records.status import Status
from extender.records.topology import Topology
from tests.doubles.fabric import MemoryBackend, MemoryFabric
from tests.plugin.memory_api import NODE, MemoryApi
from tests.plugin.virtual import clock

RESOURCE = "nvidia.com/pgpu"


class MemoryStore:
    def __init__(self):
        self.ownership, self.full = None, False

    async def load(self):
        return self.ownership

    async def save(self, ownership):
        if self.full:
            raise OSError("No space left on device")
        self.ownership = ownership


class MemoryLister:
    def __init__(self):
        self.pods = {}
        self.by_uid = {}
        self.away = False
        self.allocating = False
        self.calls_during_allocate = 0

    async def list(self, resource):
        self.calls_during_allocate += self.allocating
        await asyncio.sleep(0.002)
        if self.away:
            raise KubeletAway("the kubelet does not answer")
        return {f"default/{name}": dict(containers) for name, containers in self.pods.items()}

    async def checkpoint(self, resource):
        return self.by_uid


class World:
    def __init__(self, topology=None, *, active=None, running=None, **settings):
        """`active` gives the node a fabric. `running` are pods that another plugin served."""
        topology = Topology.from_document(topology or h100())
        self.fabric = None if active is None else MemoryFabric(topology, active)
        self.backend = MemoryBackend(topology, self.fabric)
        self.api, self.lister, self.store = MemoryApi(), MemoryLister(), MemoryStore()
        self.settings = PluginSettings(backend="file", node_name=NODE, **settings)
        self.health = {}
        self.given = {}
        self._uids = itertools.count()
        self._tasks = []
        for name, devices in (running or {}).items():
            self.bind(name, gpus=len(devices))
            self.lister.pods[name] = {"main": frozenset(devices)}
            self.given[name] = set(devices)
            self.set_phase(name, "Running")

    async def __aenter__(self):
        await self.start_plugin()
        return self

    async def __aexit__(self, *_):
        await self.kill_plugin()

    async def start_plugin(self):
        self.agent = Agent(
            self.settings,
            api=Api(self.api),
            backend=self.backend,
            lister=self.lister,
            store=self.store,
            clock=clock,
        )
        self._tasks = [asyncio.create_task(job) for job in (self.agent.run(), self._follow())]
        await asyncio.sleep(1)

    async def kill_plugin(self):
        for task in self._tasks:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def restart_plugin(self):
        await self.kill_plugin()
        await self.start_plugin()

    async def _follow(self):
        await self.agent.ready.wait()
        self.agent.connected()
        async for health in self.agent.device_lists():
            self.health = health

    @property
    def status(self):
        return Status.find(self.api.node["metadata"]["annotations"])

    @property
    def held(self):
        """By pod name."""
        return {uid.split("@")[0]: "".join(ids) for uid, ids in self.status.held.items()}

    @property
    def unhealthy(self):
        return "".join(device for device, healthy in self.health.items() if not healthy)

    def events(self, subject=NODE):
        about = (event for event in self.api.events if event["involvedObject"]["name"] == subject)
        return [f"{event['reason']}: {event['message']}" for event in about]

    async def annotate(self, key, value):
        text = value if value is None or isinstance(value, str) else json.dumps(value)
        self.api.annotate_node({f"fabricfit.io/{key}": text})
        await asyncio.sleep(0.5)

    def uid(self, name):
        return self.api.pods[name]["metadata"]["uid"]

    def bind(self, name, devices="", *, gpus=0, **options):
        """With no devices, the pod has bypassed the extender."""
        uid = f"{name}@{next(self._uids)}"
        built = pod(name, gpus or len(devices), node=NODE, metadata={"uid": uid}, **options)
        self.api.pods[name] = built
        self.assign(name, devices)

    def assign(self, name, devices):
        annotations = self.api.pods[name]["metadata"]["annotations"]
        annotations.pop("fabricfit.io/assignment", None)
        if devices:
            record = {"version": 1, "uid": self.uid(name), "node": NODE, "resource": RESOURCE}
            annotations["fabricfit.io/assignment"] = json.dumps(record | {"devices": list(devices)})
        self.api.store(PODS, self.api.pods[name])

    def assigned(self, name):
        text = self.api.pods[name]["metadata"]["annotations"]["fabricfit.io/assignment"]
        return "".join(json.loads(text)["devices"])

    def set_phase(self, name, phase):
        self.api.pods[name]["status"] = {"phase": phase}
        self.api.store(PODS, self.api.pods[name])

    def finish(self, name, phase="Succeeded"):
        self.release(name)
        self.set_phase(name, phase)

    def delete(self, name, *, kubelet_knows=True):
        if kubelet_knows:
            self.release(name)
        self.api.store(PODS, self.api.pods.pop(name), "DELETED")

    def release(self, name):
        self.lister.pods.pop(name, None)
        self.given.pop(name, None)

    async def admit(self, name, *, without="", overrule=""):
        """The kubelet's calls for each container. Gives the pod's devices, or raises Refused."""
        listed, given, reusable = {}, set(), set()
        self.lister.pods[name], self.given[name] = listed, given
        for need in read_demand(self.api.pods[name]["spec"], [RESOURCE]).needs:
            ids = sorted(reusable, reverse=True)[: need.size]
            if len(ids) < need.size:
                taken = set(without).union(*self.given.values())
                free = [d for d, healthy in self.health.items() if healthy and d not in taken]
                if len(free + ids) < need.size:
                    self.release(name)
                    raise Refused("the kubelet has too few devices to ask the plugin")
                preferred = await self.agent.admission.prefer(need.size, free + ids, ids)
                ids = list(dict.fromkeys([*ids, *(overrule or preferred), *free]))[: need.size]
            await self._allocate(name, ids)
            given.update(ids)
            if need.role is Role.INIT:
                reusable.update(ids)
            else:
                reusable.difference_update(ids)
                listed[need.container] = frozenset(ids)
        return "".join(sorted(given))

    async def _allocate(self, name, ids):
        self.lister.allocating = True
        try:
            edits = await self.agent.admission.allocate(ids[::-1])
        except Refused:
            self.release(name)
            raise
        finally:
            self.lister.allocating = False
        assert edits.variables["FABRICFIT_DEVICES"] == ",".join(sorted(ids))
        assert edits.device_nodes == [f"/dev/gpu{device}" for device in sorted(ids)]

    async def start(self, name):
        for ids in self.lister.pods[name].values():
            await self.agent.prestart.pre_start(ids)
        self.set_phase(name, "Running")

    async def run(self, name, devices="", **options):
        self.bind(name, devices, **options)
        given = await self.admit(name)
        await self.start(name)
        await asyncio.sleep(0.5)
        return given
