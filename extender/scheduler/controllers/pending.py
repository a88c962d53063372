"""Gives each waiting group its turns with the policies, and carries out what they decide."""

import asyncio
import logging
from collections import Counter

from extender.core.holds import NodeHold, Owner, OwnerKind, Purpose, group_of
from extender.core.pending import State
from extender.core.pod import Pod
from extender.core.policies import gang
from extender.core.policies.actions import (
    Action,
    Actions,
    DropHolds,
    Evict,
    Nominate,
    OpenHolds,
    PlaceHolds,
    Propose,
    Requeue,
    RetryAt,
    Tell,
)
from extender.core.policies.reconcile import needs_turn, reconcile
from extender.core.queue import Order
from extender.core.words import counted
from extender.runtime.workqueue import WorkQueue
from extender.scheduler.context import Context
from extender.scheduler.controllers.evictions import Evictor
from extender.scheduler.controllers.requeue import Requeuer

log = logging.getLogger(__name__)

_PAUSE_PER_MEMBER = 0.0001  # Each member's event asks for a turn that looks at them all.
_GONE: Order = (-(2**32), 0.0, "")  # A group that no longer waits has only holds to give up.


class PendingController:
    def __init__(self, extender: Context, requeuer: Requeuer, evictor: Evictor) -> None:
        self._extender, self._ledger = extender, extender.ledger
        self._requeuer, self._evictor = requeuer, evictor
        self._queue = WorkQueue("a pending group's turn", self._take_turn, priority=self._order)
        self._states: dict[Owner, State] = {}  # Of the gangs that wait.
        self.loops = [self._run, extender.every(1.0, self._enqueue, on_change=0.01)]
        metrics = extender.metrics
        self._placed = metrics.counter("holds_placed", "Sets held to make room, by purpose", "why")
        self._dropped = metrics.counter(
            "holds_dropped", "Holds given up before their pod landed, by purpose", "why"
        )
        self._starts = metrics.counter("gang_starts", "Plans opened to their members")
        self._lost = metrics.counter("gang_plans_lost", "Plans given up before all were bound")
        self._waits = metrics.gauge("gang_waits", "Gangs with a waiting member, by cause", "state")
        for state in State:
            self._waits.labels(state.value)

    def observe(self, before: Pod | None, pod: Pod) -> None:
        """At once, or a waiting pod would have a lost member's set ahead of its replacement."""
        if before and pod.gang:
            now = self._extender.clock()
            if action := gang.keep_for_replacement(self._extender.handle, before, pod, now):
                self._ledger.replace_holds((), action.holds)

    async def follow(self, key: Owner, actions: Actions) -> list[Action]:
        done = []
        for action in actions:
            if action is None:
                await asyncio.sleep(0)
            else:
                self.perform(key, action)
                done.append(action)
        return done

    def perform(self, key: Owner, action: Action) -> None:
        """The part of an action that is not in memory."""
        match action:
            case PlaceHolds():
                self._announce_holds(action)
            case DropHolds():
                self._announce_drop(action)
            case OpenHolds(holds):
                self._announce_start(key, list(holds))
            case Evict():
                self._evictor.evict(key, action)
            case Propose():
                self._evictor.expect(action)
            case Requeue(pods, _, fit):
                self._requeuer.requeue(pods)
                self._extender.metrics.wakes.inc(len(pods) if fit else 0)
            case Nominate(pod, node):
                self._requeuer.nominate(pod, node)
            case Tell(pod, reason, message, warning, requeue):
                topic = "gang" if reason.startswith("Gang") else reason
                self._extender.events.pod(pod, reason, message, warning=warning, topic=topic)
                self._requeuer.requeue([pod] if requeue else [])
            case RetryAt(moment):
                self._queue.add_after(key, moment - self._extender.clock())

    async def _run(self) -> None:
        try:
            await self._queue.run()
        finally:
            for key in list(self._states):
                self._set_state(key, None)

    async def _enqueue(self) -> None:
        handle = self._extender.handle
        for key in handle.queue.due(self._extender.clock()):
            if key is None:
                await asyncio.sleep(0)
            elif needs_turn(handle, key):
                self._queue.add(key)

    def _order(self, key: Owner) -> Order:
        group = self._ledger.groups.get(key)
        first = next(iter(group.waiting.values()), None) if group else None
        return self._extender.handle.queue.order_of(key) or (first.queue_order if first else _GONE)

    async def _take_turn(self, key: Owner) -> None:
        extender = self._extender
        self._queue.forget(key)
        await self.follow(key, reconcile(extender.handle, key, extender.clock()))
        if key.kind is OwnerKind.GANG:
            group = self._ledger.groups.get(key)
            waits = group and any(map(extender.handle.is_ours, group.waiting.values()))
            self._set_state(key, group.wait.state if group and waits else None)
            self._queue.pause(key, _PAUSE_PER_MEMBER * len(self._ledger.gangs.get(key.name, ())))
        if extender.handle.queue.has_news:
            extender.signal()

    def _set_state(self, key: Owner, state: State | None) -> None:
        if old := self._states.pop(key, None):
            self._waits.labels(old.value).dec()
        if state:
            self._states[key] = state
            self._waits.labels(state.value).inc()

    def _announce_holds(self, action: PlaceHolds) -> None:
        (node, hold), *others = action.holds
        if any(_is_for_a_member(held) for held in action.replaced) and action.pod:
            self._lost.inc()
        if hold.purpose is Purpose.GANG and action.pod:
            domain = self._ledger.nodes[node].domain
            fields = {"gang": hold.gang, "domain": domain, "pods": len(action.holds)}
            log.info("gang planned", extra=fields)
        if action.reason and action.pod:
            self._placed.labels(hold.why).inc(len(action.holds))
            message = f"{_sets(list(action.holds))} are held for {hold.holder}: {action.reason}"
            self._extender.events.pod(action.pod, "SetHeld", message)
            if not others:
                self._extender.events.node(node, "SetHeld", message)

    def _announce_drop(self, action: DropHolds) -> None:
        if not (action.reason and action.holds):
            return
        if any(map(_is_for_a_member, action.holds)):
            self._lost.inc()
        for why, count in Counter(
            h.why for _, h in action.holds if h.purpose is not Purpose.GANG
        ).items():
            self._dropped.labels(why).inc(count)
        if action.pod:
            message = f"{_sets(list(action.holds))} are no longer held for it: {action.reason}"
            self._extender.events.pod(action.pod, "HoldDropped", message)

    def _announce_start(self, key: Owner, holds: list[NodeHold]) -> None:
        self._starts.inc()
        domains = {self._ledger.nodes[node].domain for node, _ in holds} - {None}
        where = f" in {counted(len(domains), 'domain')}" if domains else ""
        where = f" in domain {domains.pop()}" if len(domains) == 1 else where
        message = f"The gang {key.name} has sets for {len(holds)} of its pods{where}"
        for pod in filter(None, (self._ledger.pending.get(h.owner.name) for _, h in holds)):
            if group_of(pod) == key:
                self._extender.events.pod(pod, "GangPlaced", message, topic="gang")


def _is_for_a_member(held: NodeHold) -> bool:
    return held.hold.purpose is Purpose.GANG and held.hold.owner.kind is OwnerKind.POD


def _sets(holds: list[NodeHold]) -> str:
    (node, hold), *others = holds
    if not others:
        return f"GPUs {','.join(hold.devices)} of {node}"
    return f"{len(holds)} sets on {counted(len({node for node, _ in holds}), 'node')}"
