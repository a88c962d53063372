"""What the verbs and the background loops share.

Concurrency: everything runs on one event loop and no request waits for another pod's I/O. The
ledger can change at any `await` and at no other time, so decide and record without awaiting in
between, and after an await, look again. kube-scheduler makes filter calls one at a time but binds
concurrently, and may never act on an answer: there is no call to undo a reservation.
"""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping
from functools import partial
from itertools import count
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from extender.core.allocate import Placement
from extender.core.feasible import NodeIndex
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.refusal import Refusal
from extender.kube.api import Api
from extender.kube.events import Recorder
from extender.kube.transport import Transport
from extender.records.base import Json
from extender.runtime.loops import Clock, repeat
from extender.scheduler.attempts import Attempt
from extender.scheduler.event_handlers import NodeHandler, PodHandler
from extender.scheduler.leadership import LeaderOnly, Leadership
from extender.scheduler.metrics import Metrics
from extender.scheduler.settings import SchedulerSettings

TOUCHED = "fabricfit.io/touched"


class TryAgain(Exception):
    """Answered as an error: the scheduler shows it on the pod, and retries with no event needed."""


class Victims(NamedTuple):
    uids: tuple[str, ...]  # Highest priority first.
    budget_violations: int = 0


Duty = Callable[[], Coroutine[Any, Any, object]]
Gate = Callable[[Pod], Refusal | None]
"""Asked in filter, once the pod's attempt has its offer. With a refusal, the pod may take a set
that is held for it and no other; the refusal says why it waits if there is none. The waker and
bind ask too, often and perhaps with no attempt on record, so it must be cheap to repeat."""
Lookout = Callable[[Pod, Placement, Collection[str]], bool]
"""Shown a pod's seat and the nodes on offer. True if it has just held a set against the pod."""
Reviser = Callable[[Pod, Mapping[str, Victims]], Awaitable[Mapping[str, Victims]]]
"""Revises the scheduler's candidates for preemption, by node."""


async def _unrevised(pod: Pod, candidates: Mapping[str, Victims]) -> Mapping[str, Victims]:
    return candidates


class Context:
    def __init__(self, transport: Transport, settings: SchedulerSettings, clock: Clock) -> None:
        self.settings = settings
        self.clock = clock
        self.leadership = Leadership(Api(transport, settings.api_timeout), settings.lease, clock)
        self.api = Api(LeaderOnly(transport, self.leadership), settings.api_timeout)
        self.events = Recorder(self.api, "fabricfit", clock)
        self.metrics = Metrics()
        self.ledger = Ledger()
        self.nodes = NodeHandler(self.ledger, settings)
        self.pods = PodHandler(self.ledger, settings, clock)
        self.attempts: dict[str, Attempt] = {}
        self.node_index = NodeIndex()
        self.node_writes: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

        # Where the optional parts attach themselves.
        self.duties: list[Duty] = []  # Started once we lead and have caught up; cancelled after.
        self.gang_gate: Gate | None = None
        self.lookout: Lookout | None = None
        self.revise_victims: Reviser = _unrevised

        self._signals: list[asyncio.Event] = []
        self._touches = count()
        self.ledger.on_change = self.signal

    def every(
        self,
        seconds: float,
        step: Callable[[], Awaitable[object]],
        *,
        on_change: float | None = None,
    ) -> None:
        """Add a periodic duty. With `on_change` it also follows changes, at most that often."""
        sooner = asyncio.Event()
        if on_change is not None:
            self._signals.append(sooner)
        name = getattr(step, "__qualname__", "a background loop")
        self.duties.append(
            partial(repeat, name, step, every=seconds, sooner=sooner, spacing=on_change or 0.0)
        )

    def signal(self) -> None:
        """Tell the duties that the ledger or an attempt has changed."""
        for event in self._signals:
            event.set()

    def is_ours(self, pod: Pod) -> bool:
        return pod.scheduler in self.settings.scheduler_names or pod.uid in self.attempts

    def waiting(self) -> list[Pod]:
        """Our pods that have neither a node nor a claim, in the scheduler's order."""
        allocations = self.ledger.allocations
        pods = [
            p
            for uid, p in self.ledger.pending.items()
            if uid not in allocations and self.is_ours(p)
        ]
        return sorted(pods, key=lambda pod: pod.queue_order)

    async def touch(self, pod: Pod) -> Json | None:
        """Change a pod, and take note of what it has become. None if it is gone.

        The change requeues the pod in kube-scheduler, and voids any Binding sent before it.
        """
        stamp = f"{self.clock():.3f}/{next(self._touches)}"
        reply = await self.api.annotate_pod(pod.namespace, pod.name, pod.uid, {TOUCHED: stamp})
        self.pods.put_reply(pod.uid, reply)
        return reply

    async def evict(self, pod: Pod, why: str, message: str) -> None:
        """Evict within the pod's disruption budget, and say so on the pod."""
        await self.api.evict(pod.namespace, pod.name, pod.uid)
        self.metrics.evictions.labels(why).inc()
        self.events.pod(pod, "Evicted", message, warning=True)
