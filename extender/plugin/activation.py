"""Brings the fabric's active partitions into line with the pods, one switch at a time.

Only `reconcile` touches the fabric, and only one runs at once. It reads the state back before
every decision, so a restart of either side needs no special case but the handshake.
"""

import asyncio
import logging
from collections.abc import Callable, Collection
from typing import NamedTuple

from extender.plugin.backends.base import (
    AwaitingResume,
    Backend,
    Fabric,
    FabricAway,
    PartitionFault,
)
from extender.plugin.metrics import Metrics
from extender.plugin.ownership import Ownership, Store
from extender.plugin.settings import ActivationSettings
from extender.plugin.usage import Usage
from extender.runtime.loops import Clock

log = logging.getLogger(__name__)

_LONGEST_RETRY = 300.0
_LATE_EFFECT = 300.0  # How long after an unanswered call we allow that it may yet take effect.


class Fault(NamedTuple):
    reason: str
    pause: float
    retry_at: float


class Activator:
    def __init__(
        self,
        fabric: Fabric,
        backend: Backend,
        store: Store,
        settings: ActivationSettings,
        *,
        usage: Callable[[], Usage | None],
        changed: Callable[[], None],
        clock: Clock,
        metrics: Metrics,
    ) -> None:
        """`usage` gives None until the pods are known."""
        self.static = settings.mode == "static"
        self.active: frozenset[int] | None = None  # As last read.
        self.away: str | None = "the plugin has not yet read the fabric's state"
        self.unsaved: str | None = None
        self._fabric, self._backend, self._store, self._settings = fabric, backend, store, settings
        self._usage, self._changed, self._clock, self._metrics = usage, changed, clock, metrics
        self._saved: Ownership | None = None
        self._known = Ownership()
        self._unanswered: dict[int, float] = {}
        self._faults: dict[int, Fault] = {}
        self._open: set[int] = set()  # Idle but for a process that has a device open.
        self._waiters: dict[asyncio.Future[bool], int] = {}

    async def load(self) -> None:
        if not self.static and (saved := await self._store.load()):
            self._saved = self._known = saved
            self.active = saved.active
            self._unanswered = dict.fromkeys(saved.owned - saved.active, self._clock())

    async def confirm(self, partition: int) -> bool:
        """Wait until a fresh read shows it active; False once it is plain that none soon will."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters[waiter] = partition
        self._changed()
        try:
            return bool(await waiter)
        finally:
            del self._waiters[waiter]

    async def reconcile(self) -> None:
        before = self._outlook()
        try:
            while await self._step():
                self._changed()
        except FabricAway as error:
            self.away = str(error) or "the fabric's service does not answer"
        if self._outlook() != before:
            self._changed()

    def unavailable(self, usage: Usage) -> dict[int, str]:
        """The partitions that a pod would wait for in vain, and why."""
        active = self.active or frozenset()
        reasons = {}
        if stalled := self.away or (self.static and "it is inactive, and activation is static"):
            reasons = {p: stalled for p in usage.wanted if p not in active}
        for number in sorted(active & usage.table.keys()):
            if not self.static and (why := self._why_it_stays(number, usage)):
                for other in usage.overlapping(number, usage.table.keys() - active):
                    reasons[other] = f"it overlaps partition {number}, which {why}"
        faults = {p: fault.reason for p, fault in self._faults.items() if p not in active}
        return reasons | faults

    def _outlook(self) -> object:
        return self.active, self.away, self.unsaved, self._known, {*self._open}, {**self._faults}

    async def _step(self) -> bool:
        """Whether a switch was tried, so that there may be more to do."""
        waiters = dict(self._waiters)
        self.active = active = await self._read()
        self.away = None
        for waiter, partition in waiters.items():
            hopeless = self.static or partition in self._faults
            if (partition in active or hopeless) and not waiter.done():
                waiter.set_result(partition in active)
        if self.static or (usage := self._usage()) is None:
            return False
        await self._settle_ownership(active, usage)
        return await self._switch(active, usage)

    async def _read(self) -> frozenset[int]:
        try:
            return await self._fabric.active()
        except AwaitingResume:
            usage = self._usage()
            remembered = usage.occupied if usage and self.active is None else self.active
            if self.static or remembered is None:
                raise
        await self._fabric.resume(sorted(remembered))
        log.info("resumed the fabric", extra={"partitions": sorted(remembered)})
        return await self._fabric.active()

    async def _settle_ownership(self, active: frozenset[int], usage: Usage) -> None:
        now = self._clock()
        self._unanswered = {
            p: at
            for p, at in self._unanswered.items()
            if p not in active and now - at < _LATE_EFFECT
        }
        adopted = (active - self._known.active) & usage.occupied
        owned = self._known.owned & active.union(self._unanswered) | adopted
        # A fault is over once its partition has changed state, whoever changed it.
        settled = active ^ self._known.active
        self._faults = {p: f for p, f in self._faults.items() if p in usage.table.keys() - settled}
        self._open &= active
        await self._remember(Ownership(active, owned))

    async def _switch(self, active: frozenset[int], usage: Usage) -> bool:
        awaited_first = sorted(usage.wanted, key=lambda p: p not in self._waiters.values())
        for number in awaited_first:
            if number in active or not self._is_due(number):
                continue
            in_the_way = usage.overlapping(number, active)
            if not in_the_way:
                return await self._activate(number)
            if all([await self._is_idle(other) for other in in_the_way]):
                return await self._deactivate(in_the_way[0])
        for number in sorted(active & usage.table.keys()):
            if await self._is_idle(number):
                return await self._deactivate(number)
        for number in sorted(self._faults.keys() - active):
            untouched = not usage.table[number] & usage.taken
            if self._is_due(number) and untouched and not usage.overlapping(number, active):
                return await self._activate(number)  # A trial, so that no pod has to be one.
        return False

    def _why_it_stays(self, number: int, usage: Usage) -> str | None:
        """Why an active partition will not make way, other than that it is a pod's own."""
        if number not in self._known.owned and not self._settings.take_over:
            return "somebody else activated; deactivate it or set activation.take_over"
        if number in usage.wanted:
            return None
        if number in self._faults:
            return f"cannot be deactivated: {self._faults[number].reason}"
        if number in self._open or usage.table[number] & usage.running:
            return "is still in use"
        return None

    async def _is_idle(self, number: int) -> bool:
        if not (devices := self._releasable(number)):
            return False
        usage = self._usage()
        opened = await self._backend.still_open(devices)
        if usage and opened - usage.arriving:
            self._open.add(number)
            return False
        self._open.discard(number)
        return bool(self._releasable(number))  # A pod may have come while we looked.

    def _releasable(self, number: int) -> Collection[str]:
        """Its devices, if it is ours and no pod needs it."""
        usage = self._usage()
        if usage is None or number not in usage.table or not self._is_due(number):
            return ()
        ours = number in self._known.owned or self._settings.take_over
        needed = number in usage.wanted or number in usage.awaited
        devices = usage.table[number]
        return devices if ours and not needed and not devices & usage.running else ()

    def _is_due(self, number: int) -> bool:
        return number not in self._faults or self._faults[number].retry_at <= self._clock()

    async def _activate(self, number: int) -> bool:
        self._unanswered[number] = self._clock()
        await self._remember(self._known._replace(owned=self._known.owned | {number}))
        if await self._attempt("activate", number):
            self.active = self._known.active | {number}
        else:
            del self._unanswered[number]
        return True

    async def _deactivate(self, number: int) -> bool:
        if await self._attempt("deactivate", number):
            self.active = self._known.active - {number}
        return True

    async def _attempt(self, verb: str, number: int) -> bool:
        switch = self._fabric.activate if verb == "activate" else self._fabric.deactivate
        began, outcome = self._clock(), "away"
        try:
            await switch(number)
            outcome = "done"
        except PartitionFault as error:
            outcome, last = "fault", self._faults.get(number)
            pause = min(last.pause * 2, _LONGEST_RETRY) if last else self._settings.retry
            self._faults[number] = Fault(str(error), pause, self._clock() + pause)
            log.warning("cannot %s partition %d: %s", verb, number, error)
            return False
        finally:
            self._metrics.switches.labels(verb, outcome).observe(self._clock() - began)
        self._faults.pop(number, None)
        log.info("partition %sd", verb, extra={"partition": number})
        return True

    async def _remember(self, ownership: Ownership) -> None:
        """A full disk must not stop pods from starting, so carry on from memory and say so."""
        self._known = ownership
        if ownership != self._saved:
            try:
                await self._store.save(ownership)
                self._saved, self.unsaved = ownership, None
            except OSError as error:
                self.unsaved = str(error)
