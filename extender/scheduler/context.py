"""What the verbs and the controllers share.

Concurrency: everything runs on one event loop and no request waits for another pod's I/O. The
ledger can change at any `await` and at no other time, so decide and record without awaiting in
between, and after an await, look again. kube-scheduler makes filter calls one at a time but binds
concurrently, and may never act on an answer: there is no call to undo a reservation.
"""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

from extender.core.feasible import NodeIndex
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.policies.handle import Fabric, Handle
from extender.kube.api import Api, pod_path
from extender.kube.errors import ApiError
from extender.kube.events import Recorder
from extender.kube.transport import Transport
from extender.records.base import Json
from extender.records.pods import TOUCHED
from extender.runtime.loops import Clock, repeat
from extender.scheduler.event_handlers import NodeHandler, PodHandler
from extender.scheduler.leadership import LeaderOnly, Leadership
from extender.scheduler.metrics import Metrics
from extender.scheduler.settings import SchedulerSettings


class TryAgain(Exception):
    """Answered as an error: the scheduler shows it on the pod, and retries with no event needed."""


Loop = Callable[[], Coroutine[Any, Any, object]]
"""Started once we lead and have caught up, and cancelled when the term ends."""


class Context:
    def __init__(self, transport: Transport, settings: SchedulerSettings, clock: Clock) -> None:
        self.settings = settings
        self.clock = clock
        self.leadership = Leadership(Api(transport, settings.api_timeout), settings.lease, clock)
        self.api = Api(LeaderOnly(transport, self.leadership), settings.api_timeout)
        self.events = Recorder(self.api, "fabricfit", clock)
        self.metrics = Metrics()
        self.ledger = Ledger(notify=self.signal)
        self.handle = Handle(self.ledger, settings.options())
        self.nodes = NodeHandler(self.ledger, settings, clock)
        self.pods = PodHandler(self.ledger, settings, clock, self.events)
        self.node_index = NodeIndex()
        self.node_writes: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._signals: list[asyncio.Event] = []
        self._touches = count()

    def begin_term(self, fabric: Fabric | None) -> None:
        self.ledger.begin_term(self.clock())
        self.handle = Handle(self.ledger, self.handle.options, fabric)

    def every(
        self,
        seconds: float,
        step: Callable[[], Awaitable[object]],
        *,
        on_change: float | None = None,
    ) -> Loop:
        """A periodic loop. With `on_change` it also follows the ledger, at most that often."""
        sooner = asyncio.Event()
        if on_change is not None:
            self._signals.append(sooner)
        name = getattr(step, "__qualname__", "a background loop")
        return partial(repeat, name, step, every=seconds, sooner=sooner, spacing=on_change or 0.0)

    def signal(self) -> None:
        """Tell the loops that follow the ledger that something has changed."""
        for event in self._signals:
            event.set()

    def waiting(self) -> list[Pod]:
        """Our pods that have neither a node nor an allocation, in the scheduler's order."""
        pending, allocations = self.ledger.pending.items(), self.ledger.allocations
        pods = [p for uid, p in pending if uid not in allocations and self.handle.is_ours(p)]
        return sorted(pods, key=lambda pod: pod.queue_order)

    async def touch(self, pod: Pod) -> Json | None:
        """Change a pod, and take note of what it has become. None if it is gone.

        The change requeues the pod in kube-scheduler, and voids any Binding sent before it.
        """
        stamp = f"{self.clock():.3f}/{next(self._touches)}"
        reply = await self.api.annotate_pod(pod.namespace, pod.name, pod.uid, {TOUCHED: stamp})
        self.pods.put_reply(pod.uid, reply)
        return reply

    async def fence(self, pod: Pod, sent_by: float) -> None:
        """Returns once no Binding sent by then can still land, and the ledger knows if one did."""
        began = self.clock()
        try:
            await self.touch(pod)
        except ApiError:
            if began < sent_by + self.settings.request_timeout:
                raise
            obj = await self.api.find(pod_path(pod.namespace, pod.name))
            self.pods.put_reply(pod.uid, obj if obj and obj["metadata"]["uid"] == pod.uid else None)

    async def evict(self, pod: Pod, why: str, message: str) -> None:
        """Evict within the pod's PodDisruptionBudget, and say so on the pod."""
        await self.api.evict(pod.namespace, pod.name, pod.uid)
        self.announce_eviction(pod, why, message)

    def announce_eviction(self, pod: Pod, why: str, message: str) -> None:
        self.metrics.evictions.labels(why).inc()
        self.events.pod(pod, "Evicted", message, warning=True)
