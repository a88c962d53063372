"""Plans a backlog ahead of kube-scheduler, to spare it a search of every node for each pod.

The scheduler tries a pod's `status.nominatedNodeName` first and searches only if that node fails.
Its filters and ours still run on that node, so a wrong guess costs time and nothing else.
"""

import asyncio
from collections import deque
from collections.abc import Hashable

from cachetools import TTLCache

from extender.core import allocate
from extender.core.allocation import Allocation
from extender.core.pod import Pod
from extender.core.refusal import Cause
from extender.runtime.loops import for_each
from extender.scheduler.context import Context
from extender.scheduler.controllers.requeue import Requeuer
from extender.scheduler.verbs.filter import FilterResult

BACKLOG = 8  # With fewer pods waiting, the scheduler would get to them before our write did.
_BATCH = 256
_MOST_PLANS = 2048  # What the scheduler gets through well within a reservation's life.
WAVE = 32  # Pods that are nominated at once.
_MEMORY = 15.0
_EXPIRY_LAG = 1.0  # A reservation is gone this long after its timeout.
PAUSE = 0.1
MOST_PAUSES = 10
LEAD = 256  # Plans that keep the scheduler busy for a while.


class PlanAhead:
    def __init__(self, extender: Context, requeuer: Requeuer) -> None:
        self._extender, self._ledger, self._requeuer = extender, extender.ledger, requeuer
        self._plans: dict[str, Allocation] = {}
        self._arrived = ""  # The pod of the latest filter call, for which a plan comes too late.
        self._nominees: deque[tuple[float, str]] = deque()  # When, and the pod's UID.
        # For each kind of pod, the nodes with room that the scheduler's own filters turned down.
        self._shut: TTLCache[Hashable, set[str]] = TTLCache(256, _MEMORY, extender.clock)
        self._nominations = extender.metrics.counter("nominations", "Pods planned ahead")
        self.loops = [extender.every(1.0, self._plan, on_change=0.05)]

    async def hand_over(self, pod: Pod) -> None:
        """Leave the pod's reservation to filter.

        A scheduler that has outrun the nominations is paused, to spare it the next searches.
        """
        was_planned, self._arrived = self._plans.pop(pod.uid, None), pod.uid
        if pod.nominated or not (was_planned or self._is_gaining()):
            return
        for _ in range(MOST_PAUSES):
            await asyncio.sleep(PAUSE)
            if not self._is_gaining():
                break

    def learn(self, pod: Pod, offered: set[str]) -> None:
        """Note which nodes the scheduler allows for pods like this one."""
        kind = None if pod.nominated else _kind(pod)
        if kind is None or kind in self._shut or not self._is_worthwhile():
            return
        tiers = self._ledger.fleets[pod.demand.resource].index(pod.size, None)
        self._shut[kind] = {name for _, hosts in tiers for name in hosts.keys() - offered}

    def give_way(self, verdict: FilterResult) -> bool:
        """Free the planned sets if they may be why a pod was refused. True if there were any."""
        crowded = (Cause.FULL, Cause.FRAGMENTED)
        if not (self._plans and any(each.cause in crowded for each in verdict.refused)):
            return False
        for allocation in self._plans.values():
            if self._is_only_a_plan(allocation):
                self._ledger.abandon(allocation)
        self._plans.clear()
        return True

    def _is_worthwhile(self) -> bool:
        settings = self._extender.settings
        return (
            settings.plans_ahead_on(len(self._ledger.nodes))
            and not settings.always_score
            and len(self._ledger.untried) >= BACKLOG
        )

    def _is_gaining(self) -> bool:
        """Whether nominations are being stored, and the scheduler needs more of them."""
        planned = len(self._plans)
        if not self._nominees or planned >= min(LEAD, len(self._ledger.untried) - BACKLOG):
            return False
        return self._extender.clock() - self._nominees[-1][0] < 2 * PAUSE

    def _is_only_a_plan(self, allocation: Allocation) -> bool:
        uid = allocation.pod.uid
        return self._plans.get(uid) is allocation is self._ledger.reservations.get(uid)

    async def _plan(self) -> None:
        self._drop_stale_plans()
        self._withdraw_unanswered()
        fleets = self._ledger.fleets.values()
        has_room = any(fleet.fits(size) for fleet in fleets for size in fleet.waiting)
        if not (self._shut and has_room and self._is_worthwhile()):
            return
        untried = (pod for uid, pod in self._ledger.untried.items() if uid not in self._plans)
        unplanned = [pod for pod in untried if self._may_plan(pod)]
        # The sort is stable, and leaves equals in order of arrival, as the scheduler's queue does.
        unplanned.sort(key=lambda pod: -pod.priority)
        batch = unplanned[: min(_BATCH, _MOST_PLANS - len(self._plans))]
        allowed = {kind: self._allowed(pod) for kind, pod in {_kind(p): p for p in batch}.items()}
        kinds = len(self._shut)

        async def plan_wave(first: int) -> None:
            """One step for many pods in a row keeps the processor's caches warm."""
            if len(self._shut) > kinds:
                return  # Pods of the new kind may come before these.
            plans = [self._reserve(pod, allowed[_kind(pod)]) for pod in batch[first : first + WAVE]]
            await for_each(filter(None, plans), self._nominate, WAVE)

        await for_each(range(0, len(batch), WAVE), plan_wave, 1)

    def _drop_stale_plans(self) -> None:
        for uid, allocation in list(self._plans.items()):
            pod = self._ledger.pending.get(uid)
            if self._is_only_a_plan(allocation) and (pod is None or pod.unschedulable):
                self._ledger.abandon(allocation)
            if not self._is_only_a_plan(allocation):
                del self._plans[uid]

    def _withdraw_unanswered(self) -> None:
        """A nomination otherwise ends on the scheduler's complaint, whose write can be lost."""
        ledger, timeout = self._ledger, self._extender.settings.reservation_timeout
        lapsed = self._extender.clock() - timeout - _EXPIRY_LAG
        while self._nominees and self._nominees[0][0] <= lapsed:
            pod = ledger.untried.get(self._nominees.popleft()[1])
            if pod and pod.nominated and pod.uid not in ledger.allocations:
                self._requeuer.nominate(pod, None)

    def _may_plan(self, pod: Pod) -> bool:
        return (
            not pod.nominated
            and pod.uid != self._arrived
            and pod.uid not in self._ledger.allocations
            and self._extender.handle.is_ours(pod)
            and self._ledger.fleets[pod.demand.resource].fits(pod.size)
            and _kind(pod) in self._shut
        )

    def _allowed(self, pod: Pod) -> set[str] | None:
        shut = self._shut.get(_kind(pod))
        return self._ledger.fleets[pod.demand.resource].hosts.keys() - shut if shut else None

    def _reserve(self, pod: Pod, allowed: set[str] | None) -> Allocation | None:
        ledger, now = self._ledger, self._extender.clock()
        if ledger.untried.get(pod.uid) is not pod or not self._may_plan(pod):
            return None
        if (placement := allocate.find_placement(ledger, pod, allowed, now)) is None:
            return None
        plan = self._plans[pod.uid] = ledger.reserve(pod, *placement, now)
        return plan

    async def _nominate(self, plan: Allocation) -> None:
        reply = None
        try:
            reply = await self._requeuer.nominate_now(plan.pod, plan.node)
        finally:
            if not reply and self._is_only_a_plan(plan):
                self._ledger.abandon(plan)
        if reply:
            self._nominations.inc()
            self._nominees.append((self._extender.clock(), plan.pod.uid))
            # The watch brings this version more cheaply, but too late for a Binding that is due.
            if not self._is_only_a_plan(plan):
                self._extender.pods.put_reply(plan.pod.uid, reply)


def _kind(pod: Pod) -> Hashable | None:
    """What the pods have in common that the scheduler will allow on the same nodes."""
    constraints = pod.constraints
    if constraints.terms or pod.has_preferences or pod.gang or pod.demand.problem:
        return None
    return pod.demand.resource, pod.size, constraints.node_rules
