"""One life of a kubelet. Its checkpoint and its containers belong to the machine."""

import asyncio
from dataclasses import dataclass, field

from extender.lab.topologies import RESOURCE
from extender.plugin.allocator import Refused
from tests.simulation.apiserver import is_finished, is_terminating, name_of, uid_of
from tests.simulation.boards import spell
from tests.simulation.network import Link
from tests.simulation.processes import Gone, Process, later
from tests.simulation.rules import containers_of

_PRE_START_TIMEOUT = 30.0


@dataclass
class _Pod:
    obj: dict
    active: bool
    removed: bool = False
    news: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def must_stop(self):
        return self.removed or is_terminating(self.obj)


class Kubelet:
    def __init__(self, machine):
        self._machine, self._world, self._chance = machine, machine.world, machine.chance
        self.process = Process(f"kubelet-{machine.name}", self._world.journal)
        self.process.link = self._link = Link(self._world, self.process)
        self._pods, self._sources_ready, self._allocating = {}, False, False
        self._plugin = self._agent = None
        self._healthy, self.recount = [], asyncio.Event()
        self.process.spawn(self._main_loop())
        self.process.spawn(self._report_count())

    def register(self, plugin, agent):
        self._plugin, self._agent = plugin, agent
        self.process.spawn(self._list_and_watch(plugin, agent))

    def list_pods(self):
        """PodResources List."""
        self._world.journal.step("list", self.process.name)
        if self._allocating:
            self._world.journal.fail("exclusive", "List was called during an Allocate")
        self._release_finished()
        listing = {}
        for uid, pod in self._pods.items():
            if pod.active or self._machine.lists_finished_pods:
                records = self._machine.records.get(uid, {})
                lasting = {name: ids for name, ids in records.items() if name != "init"}
                listing[f"default/{name_of(pod.obj)}"] = lasting
        return listing

    def nudge(self, uid):
        if pod := self._pods.get(uid):
            pod.news.set()

    async def _list_and_watch(self, plugin, agent):
        async def listen():
            async for health in agent.device_lists():
                self._set_healthy([device for device, healthy in health.items() if healthy])

        try:
            await plugin.ask(listen(), hang_up=True)
        except Gone:
            if self._plugin is plugin:
                self._set_healthy([])

    def _set_healthy(self, devices):
        self._healthy = devices
        self.recount.set()
        self._world.journal.step("healthy", self.process.name, spell(devices))

    async def _report_count(self):
        def write():
            status = {"allocatable": {RESOURCE: str(len(self._healthy))}}
            if self.process.alive:
                self._world.api.patch("nodes", self._machine.name, {"status": status})

        while True:
            await self.recount.wait()
            await asyncio.sleep(self._chance.uniform(0, 3))
            self.recount.clear()
            await self._link.insist("STATUS node", write)

    # Admission.

    async def _main_loop(self):
        machine = self._machine
        async for batch in self._link.follow(("pods",), f"spec.nodeName={machine.name}"):
            arrivals = {}
            for _, old, new in batch:
                self._update(uid_of(new or old), new, arrivals)
            for obj in self._chance.sample(list(arrivals.values()), len(arrivals)):
                pod = self._pods[uid_of(obj)] = _Pod(obj, active=not is_finished(obj))
                if pod.active:
                    await self._take_in(pod)
            if not self._sources_ready:
                self._sources_ready = True
                for orphan in sorted(machine.running.keys() - self._pods.keys()):
                    self._stop(orphan)

    def _update(self, uid, obj, arrivals):
        pod = self._pods.get(uid)
        if pod and obj:
            pod.obj = obj
            pod.active &= not is_finished(obj)
            pod.news.set()
        elif pod:
            self._pods.pop(uid).removed = True
            pod.news.set()
            self._stop(uid)
        elif obj:
            arrivals[uid] = obj
        else:
            arrivals.pop(uid, None)

    async def _take_in(self, pod):
        machine, uid = self._machine, uid_of(pod.obj)
        try:
            if uid not in machine.running and uid not in machine.exited:
                await self._admit(pod.obj)
        except (Refused, Gone) as error:
            pod.active = False
            self._world.auditor.rejected(machine, uid)
            self._world.journal.step("rejected", self.process.name, f"{uid}: {error}")
            self.process.spawn(self._end(pod, "Failed", reason="UnexpectedAdmissionError"))
        else:
            self.process.spawn(self._work(pod))

    async def _admit(self, obj):
        machine, uid, reusable = self._machine, uid_of(obj), set()
        witness = self._world.auditor.admitting(machine, obj)
        for name, size in containers_of(obj):
            self._release_finished()
            ids = machine.records.get(uid, {}).get(name)
            if ids is None:
                ids = await self._pick(size, reusable)
                await self._allocate(uid, ids)
                machine.records.setdefault(uid, {})[name] = ids
                witness(name, ids)
            elif not ids <= set(self._healthy):
                raise Refused("previously allocated devices are no longer healthy")
            reusable = reusable | ids if name == "init" else reusable - ids

    async def _pick(self, size, reusable):
        picked = self._shuffled(reusable)[:size]
        if len(picked) < size:
            in_use = frozenset().union(*map(self._machine.given, self._machine.records))
            free = self._shuffled(set(self._healthy) - in_use)
            if len(picked) + len(free) < size:
                raise Refused("requested number of devices unavailable")
            advice = await self._ask(self._agent.admission.prefer(size, free + picked, picked))
            self._world.journal.step("prefer", self._plugin.name, spell(advice))
            picked += sorted(free, key=lambda device: device not in advice)
        return frozenset(picked[:size])

    async def _allocate(self, uid, ids):
        if self._plugin is None:
            raise Gone("no plugin has registered")
        self._allocating = True
        try:
            await self._ask(self._agent.admission.allocate(self._shuffled(ids)))
        finally:
            self._allocating = False
        self._world.journal.step("allocate", self._plugin.name, f"{uid} {spell(ids)}")

    async def _ask(self, job, timeout=None):
        return await self._plugin.ask(job, timeout, hang_up=True)

    def _release_finished(self):
        records = self._machine.records
        for uid in list(records) if self._sources_ready else ():
            if uid not in self._pods or not self._pods[uid].active:
                del records[uid]

    def _shuffled(self, devices):
        return self._chance.sample(sorted(devices), len(devices))

    # A pod's worker.

    async def _work(self, pod):
        machine, uid = self._machine, uid_of(pod.obj)
        while uid in machine.running or not (uid in machine.exited or pod.must_stop):
            if uid not in machine.running:
                await self._try_to_start(pod)
                continue
            if pod.obj["status"]["phase"] == "Pending":
                self.process.spawn(self._report(pod, "Running"))
            if pod.must_stop:
                self._stop(uid)
            pod.news.clear()
            await pod.news.wait()
        pod.active = False
        await self._end(pod, self._chance.choice(["Succeeded", "Failed"]))

    async def _try_to_start(self, pod):
        machine, uid = self._machine, uid_of(pod.obj)
        await asyncio.sleep(self._chance.uniform(0.01, 0.5))
        try:
            for ids in list(machine.records.get(uid, {}).values()):
                await self._ask(self._agent.prestart.pre_start(ids), _PRE_START_TIMEOUT)
        except (Refused, Gone) as error:
            self._world.journal.step("held back", self.process.name, f"{uid}: {error}")
            await asyncio.sleep(3)
            return
        await asyncio.sleep(self._chance.uniform(0.001, 0.05))
        if pod.active and not pod.must_stop:
            machine.start(uid)

    def _stop(self, uid):
        seconds = self._chance.uniform(0, self._chance.choice([0.5, 3, 18]))
        later(seconds, self._machine.exit, uid)

    async def _end(self, pod, phase, **status):
        await self._report(pod, phase, **status)
        if is_terminating(pod.obj):
            name, uid, api = name_of(pod.obj), uid_of(pod.obj), self._world.api
            await self._link.insist(f"DELETE {name}", lambda: api.delete_pod(name, uid))

    async def _report(self, pod, phase, **status):
        name, uid, api = name_of(pod.obj), uid_of(pod.obj), self._world.api

        def write():
            if not is_finished(api.get("pods", name)):
                patch = {"metadata": {"uid": uid}, "status": {"phase": phase, **status}}
                api.patch("pods", name, patch)

        await self._link.insist(f"STATUS {name} {phase}", write)
