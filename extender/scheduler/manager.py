"""Runs an extender: follows the API server, and in each term as leader, catches up and serves."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple, NoReturn

from extender.core.pod import Pod
from extender.core.policies.handle import Fabric
from extender.core.units import format_duration
from extender.kube.api import NODES, PODS
from extender.kube.errors import ApiError
from extender.kube.sinks import BUDGETS, NAMESPACES, VOLUMES, BudgetSink, NamespaceSink, VolumeSink
from extender.kube.watch import Sink, Watcher
from extender.runtime.loops import Backoff, for_each, wait_at_most
from extender.scheduler.context import Context, Loop, TryAgain
from extender.scheduler.controllers.activation_timeout import ActivationTimeout
from extender.scheduler.controllers.evictions import Evictor
from extender.scheduler.controllers.gang_sizes import GangSizes
from extender.scheduler.controllers.holds import HoldStore
from extender.scheduler.controllers.node_backoff import NodeBackoff
from extender.scheduler.controllers.pending import PendingController
from extender.scheduler.controllers.plan_ahead import PlanAhead
from extender.scheduler.controllers.pod_events import PodEvents
from extender.scheduler.controllers.requeue import Requeuer
from extender.scheduler.controllers.reservations import Reservations
from extender.scheduler.event_handlers import PodObserver
from extender.scheduler.leadership import NOT_LEADING
from extender.scheduler.verbs.bind import Binder

log = logging.getLogger(__name__)

_CATCHING_UP = "fabricfit is still catching up with the API server"
_PATIENCE = 2.0  # How long a request waits for us to catch up, rather than fail its pod.
_STALE = 4  # Watch periods with no word from the API server, after which we stop deciding.
_BROKEN = 10  # ...and after which we ask for a restart, which frees the lease for another pair.


class Controller(NamedTuple):
    """Both parts work only while this extender leads."""

    loops: Sequence[Loop] = ()
    observer: PodObserver | None = None


class Manager:
    def __init__(
        self, extender: Context, fabric: Fabric | None = None, integrations: Sequence[Loop] = ()
    ) -> None:
        self.extender = extender
        requeuer, evictor = Requeuer(extender), Evictor(extender)
        holds, sizes, events = HoldStore(extender), GangSizes(extender), PodEvents(extender)
        self.binder = Binder(extender)
        self.pending = PendingController(extender, requeuer, evictor)
        self.plan_ahead = PlanAhead(extender, requeuer)
        self._controllers = {
            "pending": Controller(self.pending.loops, self.pending.observe),
            "holds": Controller(holds.loops),
            "requeue": Controller(requeuer.loops),
            "evictions": Controller(evictor.loops, evictor.observe),
            "gang sizes": Controller(sizes.loops, sizes.observe),
            "reservations": Controller(Reservations(extender).loops),
            "bind": Controller(self.binder.loops),
            "plan ahead": Controller(self.plan_ahead.loops),
            "node backoff": Controller(observer=NodeBackoff(extender).observe),
            "activation timeout": Controller(ActivationTimeout(extender).loops),
            "pod events": Controller(events.loops, events.observe),
            "integrations": Controller(integrations),
        }
        self._fabric = fabric
        self._watchers: list[Watcher] = []
        self._synced = False
        self._delay = _CATCHING_UP
        self._serving = asyncio.Event()
        extender.metrics.cache_age.set_function(self.cache_age)
        extender.metrics.leader.set_function(lambda: self.why_not_serving() is None)

    def cache_age(self) -> float:
        return max((watcher.age for watcher in self._watchers), default=0.0)

    def why_not_live(self) -> str | None:
        return self._silence(_BROKEN)

    def why_not_ready(self) -> str | None:
        """A standby is ready too."""
        if not self._synced:
            return self._delay
        return self._silence(_STALE)

    def why_not_serving(self) -> str | None:
        leadership = self.extender.leadership
        if not leadership.leads():
            return NOT_LEADING
        if leadership.term_changed.is_set() or not self._serving.is_set():
            return self._delay
        return self._silence(_STALE)

    async def admit(self) -> None:
        """Returns when decisions may be made. Make them before awaiting anything else."""
        if self.why_not_serving() is None:
            return
        self.extender.leadership.look_now.set()
        await wait_at_most(_PATIENCE, self._serving)
        if reason := self.why_not_serving():
            raise TryAgain(reason)

    async def run(self) -> NoReturn:
        leadership = self.extender.leadership
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(leadership.follow())
            tasks.create_task(self.extender.events.run())
            while True:
                leadership.term_changed.clear()
                phase = tasks.create_task(self._run_phase(leading=leadership.term is not None))
                await leadership.term_changed.wait()
                self._synced, self._delay = False, _CATCHING_UP
                self._serving.clear()
                self.extender.pods.observers.clear()
                phase.cancel()
                await asyncio.wait([phase])

    async def _run_phase(self, *, leading: bool) -> None:
        """Every term lists afresh: what an earlier one knew says nothing of what happened since."""
        extender, ledger, began = self.extender, self.extender.ledger, self.extender.clock()
        extender.begin_term(self._fabric)
        self._watchers = [
            self._watcher(NODES, extender.nodes, ledger.forget_node_versions),
            self._watcher(PODS, extender.pods, ledger.forget_pod_versions),
        ]
        async with asyncio.TaskGroup() as tasks:
            for watcher in self._watchers:
                tasks.create_task(watcher.run())
            budgets = self._watch_the_rest(tasks)
            for watcher in self._watchers:
                await watcher.synced.wait()
            if leading:
                await self._fence_pending_pods(began)
                await wait_at_most(_PATIENCE, budgets)
                self._serving.set()
                for loops, observer in self._controllers.values():
                    extender.pods.observers += [observer] if observer else []
                    for loop in loops:
                        tasks.create_task(loop())
            else:
                tasks.create_task(extender.every(1.0, self._discard_changes)())
            self._synced, self._delay = True, _CATCHING_UP
            counts = {"nodes": len(ledger.nodes), "pods": len(ledger.pods)}
            log.info("serving" if leading else "standing by", extra=counts)

    def _watcher(
        self, path: str, sink: Sink, before_list: Callable[[], None] = lambda: None
    ) -> Watcher:
        extender, period = self.extender, self.extender.settings.watch_period
        return Watcher(
            extender.api, path, sink, extender.clock, period=period, before_list=before_list
        )

    def _watch_the_rest(self, tasks: asyncio.TaskGroup) -> asyncio.Event:
        """Pods are placed without these, but none is evicted until the budgets are listed."""
        ledger, volumes = self.extender.ledger, VolumeSink()
        ledger.budgets.are_known, ledger.volumes = False, None

        async def follow(watcher: Watcher, once_listed: Callable[[], None]) -> None:
            tasks.create_task(watcher.run())
            await watcher.synced.wait()
            once_listed()

        budgets = self._watcher(BUDGETS, BudgetSink(ledger))
        tasks.create_task(follow(budgets, ledger.trust_budgets))
        tasks.create_task(self._watcher(NAMESPACES, NamespaceSink(ledger)).run())
        if self.extender.settings.room.defrag:
            watcher = self._watcher(VOLUMES, volumes)
            tasks.create_task(follow(watcher, lambda: ledger.trust_volumes(volumes.by_claim)))
        return budgets.synced

    async def _discard_changes(self) -> None:
        """A standby gives no group a turn."""
        self.extender.ledger.take_changed_groups()

    async def _fence_pending_pods(self, began: float) -> None:
        """Void the Bindings that a predecessor, or this process before a crash, left in flight."""
        timeout = format_duration(self.extender.settings.request_timeout)
        unfenced = {pod.uid: pod for pod in self.extender.waiting()}

        async def fence(pod: Pod) -> None:
            try:
                await self.extender.fence(pod, began)
            except ApiError as error:
                if not error.is_about_the_object:
                    self._delay = (
                        f"fabricfit places no pod for up to {timeout} after it starts, since a "
                        f"Binding may be in flight and it cannot patch pod {pod.namespaced_name}: "
                        f"{error}"
                    )
                    raise
                log.warning("cannot fence %s: %s", pod.namespaced_name, error)
            del unfenced[pod.uid]

        backoff = Backoff(longest=2.0)
        while unfenced:
            try:
                await for_each(unfenced.values(), fence)
            except ApiError:
                log.warning("%d pending pods are not yet fenced: %s", len(unfenced), self._delay)
                await backoff.sleep()

    def _silence(self, periods: int) -> str | None:
        age = self.cache_age()
        if age > periods * self.extender.settings.watch_period:
            return f"fabricfit has not heard from the API server for {age:.0f} s; see its log"
        return None
