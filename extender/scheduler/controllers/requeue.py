"""Wakes the pods that we refused and that now fit.

kube-scheduler parks such a pod for five minutes unless some event arrives, and it sees no event
when a reservation lapses or when our cache learns of a release later than its own did.
"""

import logging
from collections.abc import Hashable

from extender.core import allocate
from extender.core.allocation import Allocation
from extender.core.pod import Pod
from extender.kube.errors import ApiError
from extender.runtime.loops import for_each
from extender.scheduler.attempts import Attempt
from extender.scheduler.context import Context

log = logging.getLogger(__name__)

_HEAD_START = 2.0  # How long a woken pod has the room to itself before the next is woken for it.
_WAKE_AGAIN = 60.0  # A woken pod that stays away was stopped by one of the scheduler's filters.
_MOST_AT_ONCE = 128


class Requeuer:
    def __init__(self, extender: Context) -> None:
        self._extender = extender
        extender.every(1.0, self.wake, on_change=0.05)

    async def wake(self) -> None:
        await for_each(self._due(), self._touch)

    def _due(self) -> list[Attempt]:
        """Seat the sleepers in order, on trial, so that one free pair wakes one pod."""
        ledger, now = self._extender.ledger, self._extender.clock()
        due: list[Attempt] = []
        trials: list[Allocation] = []
        hopeless: set[Hashable] = set()
        for pod, attempt in self._sleepers():
            since_woken = _WAKE_AGAIN if attempt.woken_at is None else now - attempt.woken_at
            if _HEAD_START < since_woken < _WAKE_AGAIN:
                continue
            placement = self._seat(pod, attempt, hopeless)
            if placement and placement.devices:
                trials.append(ledger.reserve(pod, *placement, now))
            if placement and since_woken >= _WAKE_AGAIN:
                due.append(attempt)
            if len(due) == _MOST_AT_ONCE:
                break
        for allocation in trials:
            ledger.abandon(allocation)
        return due

    def _sleepers(self) -> list[tuple[Pod, Attempt]]:
        ledger = self._extender.ledger
        sleepers = [
            (pod, attempt)
            for uid, attempt in self._extender.attempts.items()
            if attempt.refused
            and (pod := ledger.pending.get(uid))
            and uid not in ledger.allocations
            and not pod.demand.problem
        ]
        return sorted(sleepers, key=lambda sleeper: sleeper[0].queue_order)

    def _seat(
        self, pod: Pod, attempt: Attempt, hopeless: set[Hashable]
    ) -> allocate.Placement | None:
        ledger, offer = self._extender.ledger, attempt.offer or ()
        if placement := allocate.held_placement(ledger, pod, offer):
            return placement
        if pod.gang and (gate := self._extender.gang_gate) and gate(pod):
            return None
        alike = (pod.demand.resource, pod.size, pod.priority, attempt.offer)
        if alike in hopeless:
            return None
        if placement := allocate.open_placement(ledger, pod, offer, self._extender.clock()):
            return placement
        if unmanaged := next((name for name in ledger.unmanaged if name in offer), None):
            return allocate.Placement(unmanaged, ())
        hopeless.add(alike)
        return None

    async def _touch(self, attempt: Attempt) -> None:
        attempt.woken_at = self._extender.clock()
        try:
            await self._extender.touch(attempt.pod)
        except ApiError as error:
            if not error.is_about_the_object:
                attempt.woken_at = None
                raise
            log.warning("cannot wake %s: %s", attempt.pod.namespaced_name, error)
        self._extender.metrics.wakes.inc()
