"""Runs an extender: follows the API server, and in each term as leader, catches up and serves."""

import asyncio
import logging
from typing import NoReturn

from extender.core.allocation import Stage
from extender.core.pod import Pod
from extender.kube.api import NODES, PODS
from extender.kube.errors import ApiError
from extender.kube.watch import Watcher
from extender.runtime.loops import Backoff, for_each, wait_at_most
from extender.scheduler.context import Context, TryAgain
from extender.scheduler.controllers.activation_timeout import ActivationTimeout
from extender.scheduler.controllers.holds import HoldStore
from extender.scheduler.controllers.node_backoff import NodeBackoff
from extender.scheduler.controllers.plan_ahead import Nominator
from extender.scheduler.controllers.pod_events import PodEvents
from extender.scheduler.controllers.requeue import Requeuer
from extender.scheduler.leadership import NOT_LEADING
from extender.scheduler.tidying import Tidier
from extender.scheduler.verbs.bind import Binder

log = logging.getLogger(__name__)

_CATCHING_UP = "fabricfit is still catching up with the API server"
_PATIENCE = 2.0  # How long a request waits for us to catch up, rather than fail its pod.
_STALE = 4  # Watch periods with no word from the API server, after which we stop deciding.
_BROKEN = 10  # ...and after which we ask for a restart, which frees the lease for another pair.


class Manager:
    def __init__(self, extender: Context) -> None:
        self.extender = extender
        self.binder = Binder(extender)
        self.nominator = Nominator(extender)
        for duty in (Requeuer, HoldStore, Tidier, NodeBackoff, ActivationTimeout, PodEvents):
            duty(extender)
        self._watchers: list[Watcher] = []
        self._synced = False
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
            return _CATCHING_UP
        return self._silence(_STALE)

    def why_not_serving(self) -> str | None:
        leadership = self.extender.leadership
        if not leadership.leads():
            return NOT_LEADING
        if leadership.term_changed.is_set() or not self._serving.is_set():
            return _CATCHING_UP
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
                self._synced = False
                self._serving.clear()
                phase.cancel()
                await asyncio.wait([phase])

    async def _run_phase(self, *, leading: bool) -> None:
        """Every term lists afresh: what an earlier one knew says nothing of what happened since."""
        extender = self.extender
        self._forget_earlier_term()
        period = extender.settings.watch_period
        self._watchers = [
            Watcher(extender.api, NODES, extender.nodes, extender.clock, period=period),
            Watcher(extender.api, PODS, extender.pods, extender.clock, period=period),
        ]
        async with asyncio.TaskGroup() as tasks:
            for watcher in self._watchers:
                tasks.create_task(watcher.run())
            for watcher in self._watchers:
                await watcher.synced.wait()
            if leading:
                await self._fence_pending_pods()
                self._serving.set()
                for duty in extender.duties:
                    tasks.create_task(duty())
            self._synced = True
            counts = {"nodes": len(extender.ledger.nodes), "pods": len(extender.ledger.pods)}
            log.info("serving" if leading else "standing by", extra=counts)

    def _forget_earlier_term(self) -> None:
        ledger = self.extender.ledger
        self.extender.attempts.clear()
        for allocation in [
            each for each in ledger.allocations.values() if each.stage is not Stage.BOUND
        ]:
            ledger.abandon(allocation)
        for node, edits in list(ledger.edits.items()):
            ledger.discard_edits(node, edits)

    async def _fence_pending_pods(self) -> None:
        """Void the Bindings that a predecessor, or this process before a crash, left in flight."""
        unfenced = {pod.uid: pod for pod in self.extender.waiting()}

        async def fence(pod: Pod) -> None:
            try:
                await self.extender.touch(pod)
            except ApiError as error:
                if not error.is_about_the_object:
                    raise
                log.warning("cannot fence %s: %s", pod.namespaced_name, error)
            del unfenced[pod.uid]

        backoff = Backoff(longest=5.0)
        while unfenced:
            try:
                await for_each(unfenced.values(), fence)
            except ApiError as error:
                log.warning("%d pending pods are not yet fenced: %s", len(unfenced), error)
                await backoff.sleep()

    def _silence(self, periods: int) -> str | None:
        age = self.cache_age()
        if age > periods * self.extender.settings.watch_period:
            return f"fabricfit has not heard from the API server for {age:.0f} s; see its log"
        return None
