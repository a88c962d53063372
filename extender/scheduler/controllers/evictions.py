"""Checks that every victim of a plan may go, stores its holds, and only then evicts."""

import logging
from http import HTTPStatus

from extender.core.holds import Owner, Purpose
from extender.core.node import PastMove
from extender.core.pod import Pod
from extender.core.policies.actions import Evict, Propose
from extender.core.room.moves import HOUR
from extender.kube.errors import ApiError
from extender.records.moves import with_move
from extender.runtime.loops import for_each
from extender.runtime.workqueue import WorkQueue
from extender.scheduler.context import Context
from extender.scheduler.controllers.holds import store_holds

log = logging.getLogger(__name__)

_TAKES_EFFECT = 15.0  # How long an eviction that was only asked for is believed in.
_SPARED_FOR = 30.0  # How long a pod whose eviction was refused is planned around.


class _Refused(Exception):
    """A victim may not go, or need not, so nobody else does."""


class Evictor:
    def __init__(self, extender: Context) -> None:
        self._extender, self._ledger = extender, extender.ledger
        self._jobs: dict[Owner, list[Evict]] = {}
        self._asked: dict[Owner, set[str]] = {}  # Who has been evicted for the first of them.
        self._own: set[str] = set()  # The victims of those jobs, until they are seen to go.
        self._proposed: dict[str, str] = {}  # The scheduler's victims, and what to tell each.
        self._queue = WorkQueue("eviction", self._work, workers=8)
        self._lapses: WorkQueue[str] = WorkQueue("the end of an eviction", self._lapse)
        self.loops = [self._run, self._lapses.run]

    def evict(self, group: Owner, job: Evict) -> None:
        self._jobs.setdefault(group, []).append(job)
        for victim in job.victims:
            self._own.add(victim.uid)
            self._lapses.forget(victim.uid)
        self._queue.add(group)

    def expect(self, proposal: Propose) -> None:
        """kube-scheduler evicts these, unless it prefers a node that is not ours."""
        for victim in (each for each in proposal.victims if not each.terminating):
            self._proposed[victim.uid] = proposal.message
            self._lapses.add_after(victim.uid, _TAKES_EFFECT)

    def observe(self, before: Pod | None, pod: Pod) -> None:
        """Counts the evictions that others make for us."""
        if not (before and pod.terminating and not before.terminating) or pod.uid in self._own:
            return
        info = self._ledger.node_infos.get(pod.node or "")
        if message := self._proposed.pop(pod.uid, None):
            # The scheduler's own event names the preemptor only by its UID.
            self._extender.announce_eviction(pod, Purpose.PREEMPTION.value, message)
        elif pod.movable and info:
            held = (hold.devices for hold in info.holds if hold.purpose is Purpose.DEFRAG)
            if any(not {*devices}.isdisjoint(pod.devices or ()) for devices in held):
                self._extender.metrics.evictions.labels(Purpose.DEFRAG.value).inc()

    async def _run(self) -> None:
        try:
            await self._queue.run()
        finally:
            for table in (self._jobs, self._asked, self._own, self._proposed):
                table.clear()

    async def _lapse(self, uid: str) -> None:
        self._own.discard(uid)
        self._proposed.pop(uid, None)
        self._ledger.retract_eviction(uid)

    async def _work(self, group: Owner) -> None:
        """If the API server does not answer, the queue tries the same job again."""
        while jobs := self._jobs.get(group):
            asked = self._asked.setdefault(group, set())
            try:
                await self._carry_out(jobs[0], asked)
            except _Refused:
                self._give_up(jobs[0], asked)
            del self._asked[group]
            for victim in jobs.pop(0).victims:
                spared = victim.uid in self._ledger.bound.spared
                self._lapses.add_after(victim.uid, _SPARED_FOR if spared else _TAKES_EFFECT)
        self._jobs.pop(group, None)

    async def _carry_out(self, job: Evict, asked: set[str]) -> None:
        extender = self._extender

        async def ask(victim: Pod, *, dry_run: bool = True) -> None:
            try:
                if dry_run:
                    await extender.api.evict(
                        victim.namespace, victim.name, victim.uid, dry_run=True
                    )
                else:
                    await extender.evict(victim, job.why, job.message)
            except ApiError as error:
                # A server error after the dry run has passed is no verdict on the pod.
                if error.status and (dry_run or error.status < HTTPStatus.INTERNAL_SERVER_ERROR):
                    self._spare(victim, error)
                raise

        def is_left(victim: Pod) -> bool:
            return victim.uid not in asked and self._is_there(victim)

        await for_each(filter(is_left, job.victims), ask)
        await for_each(
            sorted({held.node for held in job.holds}), lambda n: store_holds(extender, n)
        )
        for number, victim in enumerate(job.victims):
            if not is_left(victim):
                continue
            if job.moves:
                await self._record(victim.node or "", job.moves[number])
            if not self._is_wanted(job, victim):
                raise _Refused
            await ask(victim, dry_run=False)
            asked.add(victim.uid)

    def _is_there(self, victim: Pod) -> bool:
        known = self._ledger.bound.by_uid.get(victim.uid)
        return known is not None and not known.terminating

    def _is_wanted(self, job: Evict, victim: Pod) -> bool:
        """A plan goes whole, so its first hold speaks for it."""
        for node, hold in job.holds[:1]:
            info = self._ledger.node_infos.get(node)
            if not (info and any(hold.identity == each.identity for each in info.holds)):
                return False
            if hold.owner.name in self._ledger.allocations:
                return False
        return victim.uid in self._ledger.bound.leaving

    async def _record(self, node: str, move: PastMove) -> None:
        """Before the eviction, so that a crash cannot hide a move from the limits."""
        keep = max(HOUR, self._extender.handle.options.move_limits.cooldown)
        reply = await self._extender.api.edit_node(
            node, lambda obj: with_move(obj["metadata"].get("annotations") or {}, move, keep)
        )
        self._extender.nodes.put_reply(reply)

    def _spare(self, victim: Pod, error: ApiError) -> None:
        if error.status != HTTPStatus.TOO_MANY_REQUESTS:
            log.warning("cannot evict %s: %s", victim.namespaced_name, error)
        self._ledger.retract_eviction(victim.uid, spare=True)
        raise _Refused from error

    def _give_up(self, job: Evict, asked: set[str]) -> None:
        """The group's next turn finds who stays, and plans around them."""
        for victim in job.victims:
            if victim.uid not in asked and victim.uid not in self._ledger.bound.spared:
                self._ledger.retract_eviction(victim.uid)
        if job.moves:
            moved = len(job.holds) - len(job.moves)
            landings = zip(job.victims, job.holds[moved:], strict=True)
            unused = [held for victim, held in landings if victim.uid not in asked]
            self._ledger.replace_holds([*job.holds[:moved], *unused], ())
