"""The whole plugin, without its sockets.

It is given the API, the clock, the backend, the kubelet's lister and the store, and waits only by
asyncio's timers, so it also runs on a virtual-time event loop. To play the kubelet's part:

1. Start `run()` and await `ready`.
2. Call `connected()` and follow `device_lists()`; call `disconnected()` when the stream ends.
3. Per container, call `admission.prefer`, `admission.allocate` and later `prestart.pre_start`.
"""

import asyncio
import logging
import math
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.kube.events import Recorder
from extender.plugin.admission import Admission
from extender.plugin.backends.base import Backend
from extender.plugin.metrics import Metrics
from extender.plugin.node_state import NodeState, Snapshot
from extender.plugin.open_devices import CLOSE_POLL
from extender.plugin.ownership import Store
from extender.plugin.pod_resources import KubeletAway, Lister, PausableLister
from extender.plugin.prestart import PreStart
from extender.plugin.reporter import Reporter
from extender.plugin.settings import PluginSettings
from extender.plugin.withhold_checkpoint import WithholdCheckpoint
from extender.records.status import Status
from extender.records.topology import Topology
from extender.runtime.loops import Clock, Transient, repeat

log = logging.getLogger(__name__)

STOPPED = "the plugin has stopped"
_RESYNC = 5.0
_LIST_INTERVAL = 30.0
_SHUTDOWN_GRACE = 3.0


class Agent:
    def __init__(
        self,
        settings: PluginSettings,
        *,
        api: Api,
        backend: Backend,
        lister: Lister,
        store: Store,
        clock: Clock,
        metrics: Metrics | None = None,
        rediscover: asyncio.Event | None = None,
        checkpoint: WithholdCheckpoint | None = None,
    ) -> None:
        """`rediscover` is the event that the backend's `Context.changed` sets."""
        self.metrics = metrics = metrics or Metrics()
        self._checkpoint = checkpoint = checkpoint or WithholdCheckpoint()
        self.state = state = NodeState(settings, api, backend, store, clock, metrics, checkpoint)
        self.ready = asyncio.Event()
        """Set once there is a device list to give to the kubelet."""
        self._settings, self._api, self._clock = settings, api, clock
        self._events = Recorder(api, "fabricfit-plugin", clock)
        self._lister = PausableLister(lister)
        self.prestart = PreStart(state, self._lister, settings.activation)
        self.admission = Admission(state, self._lister, self.prestart, self._events, metrics)
        self._reporter = Reporter(state, self._events, metrics)
        self._rediscover = rediscover or asyncio.Event()
        self._snapshot: Snapshot | None = None
        self._next_list = asyncio.Event()  # Set, and replaced, when the device list changes.
        self._unpublished = asyncio.Event()
        self._publishing = asyncio.Lock()
        self._listed_at = -math.inf
        metrics.cache_age.set_function(lambda: state.informers.age)

    @property
    def resource(self) -> str:
        return self.state.hardware.layout.resource

    async def run(self) -> NoReturn:
        state = self.state
        if state.activator:
            await state.activator.load()
        async with asyncio.TaskGroup() as tasks:
            for job in (self._events.run(), *(each.run() for each in state.informers.watchers)):
                tasks.create_task(job)
            if state.activator:  # The handshake after a restart cannot wait for the API server.
                interval = self._settings.activation.interval
                tasks.create_task(self._loop("activation", state.activator.reconcile, interval))
            await state.hardware.refresh()
            await state.informers.synced()
            self._serve_resource()
            with suppress(KubeletAway):
                await self._list()
            tick = state.hardware.backend.tick
            tasks.create_task(
                repeat("discovery", self._discover, every=tick, sooner=self._rediscover)
            )
            tasks.create_task(self._loop("review", self._review, _RESYNC))
            tasks.create_task(self._loop("list", self._list_if_due, 1.0, spacing=0.25))
            tasks.create_task(
                self._loop("open devices", self._check_open_devices, 1.0, spacing=0.02)
            )
            await repeat(
                "publish", self._publish, every=_RESYNC, sooner=self._unpublished, spacing=0.05
            )

    def connected(self) -> None:
        self._listed_at = -math.inf
        self._set_disconnected(None)

    def disconnected(self, why: str = "the kubelet is not connected to the plugin") -> None:
        self._set_disconnected(why)

    async def device_lists(self) -> AsyncIterator[Mapping[str, bool]]:
        """Whether each device is healthy: now, and again at every change."""
        await self.ready.wait()
        while self._snapshot:
            changed = self._next_list
            yield self._snapshot.health
            await changed.wait()

    async def shut_down(self) -> None:
        """Close the node, then finish admitting the pods that are already bound to it."""
        self._set_disconnected(STOPPED)
        with suppress(TimeoutError, Transient):
            async with asyncio.timeout(_SHUTDOWN_GRACE):
                if self._snapshot:
                    await self._review()
                    await self._publish()
                await self._events.flush()
                allocations = self.state.pod_cache.allocations.values()
                while any(
                    each.devices and not (each.allocated or each.pod.started)
                    for each in allocations
                ):
                    await asyncio.sleep(0.05)

    def _set_disconnected(self, why: str | None) -> None:
        if self.state.why_disconnected != STOPPED:
            self.state.why_disconnected = why
            self.state.notifier.notify()

    def _loop(
        self, name: str, step: Callable[[], Awaitable[None]], every: float, spacing: float = 0.0
    ) -> Coroutine[Any, Any, NoReturn]:
        return repeat(name, step, every=every, sooner=self.state.notifier.listen(), spacing=spacing)

    async def _discover(self) -> None:
        await self.state.hardware.refresh()
        self._serve_resource()

    def _serve_resource(self) -> None:
        if self.state.pod_cache.serve(self.resource):
            self.state.pod_cache.restore(self.state.published().held)

    async def _list_if_due(self) -> None:
        if self.state.pod_cache.in_doubt or self._clock() - self._listed_at >= _LIST_INTERVAL:
            with suppress(KubeletAway):
                await self._list()

    async def _list(self) -> None:
        pod_cache = self.state.pod_cache
        if not self.resource:
            return
        try:
            pod_cache.observe(await self._lister.list_between_admissions(self.resource))
        except KubeletAway as error:
            self.state.unlisted = str(error)
            raise
        self._listed_at = self._clock()
        if pod_cache.partly_listed():
            pod_cache.observe_checkpoint(await self._lister.checkpoint(self.resource))

    async def _check_open_devices(self) -> None:
        """Nothing announces a close, so it is polled for while a pod waits."""
        open_devices = self.state.open_devices
        await open_devices.check()
        while open_devices.waiting():
            await asyncio.sleep(CLOSE_POLL)
            await open_devices.check()

    async def _review(self) -> None:
        """The kubelet is told first. A withheld chip is then off its list before the extender
        can know, and one that returns is on it before the extender can assign it.
        """
        before, self._snapshot = self._snapshot, self.state.snapshot()
        if before is None or before.health != self._snapshot.health:
            self._next_list.set()
            self._next_list = asyncio.Event()
        if self._snapshot.topology:
            self.ready.set()
        self._reporter.report(self._snapshot)
        self._unpublished.set()

    async def _keep_withheld(self) -> None:
        node = self.state.informers.node
        await self._checkpoint.save()
        if node.exists and await self._checkpoint.restore(self._api, node.name, node.put):
            self.state.notifier.notify()

    async def _publish(self) -> None:
        """Compares with the node as watched, so it also undoes what others remove or edit."""
        async with self._publishing:
            await self._keep_withheld()
            node, snapshot = self.state.informers.node, self._snapshot
            if snapshot is None:
                return
            wanted = {Status.KEY: snapshot.status.dump()}
            if snapshot.topology:
                wanted[Topology.KEY] = snapshot.topology.dump()
            changes = {
                key: text for key, text in wanted.items() if node.annotations.get(key) != text
            }
            if not changes:
                return
            try:
                await self.state.informers.annotate_node(changes)
            except ApiError as error:
                if error.status == 404:
                    raise Transient(f"there is no node {node.name}; check --node-name") from error
                raise
