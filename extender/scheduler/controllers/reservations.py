"""Ends the reservations that kube-scheduler has given up. It never says that it has."""

from extender.core.allocation import Allocation
from extender.core.holds import group_of
from extender.scheduler.context import Context

_LONGEST_PREBIND = 660.0  # The scheduler waits 10 minutes for a volume or a ResourceClaim.
_WATCH_LAG = 60.0  # Filter can see a pod before our watch does.


class Reservations:
    def __init__(self, extender: Context) -> None:
        self._extender, self._ledger = extender, extender.ledger
        self.loops = [extender.every(0.5, self._expire), extender.every(10.0, self._forget_cycles)]

    async def _expire(self) -> None:
        now, timeout = self._extender.clock(), self._extender.settings.reservation_timeout
        for allocation in list(self._ledger.reservations.values()):
            age = now - allocation.since
            if age >= timeout and not (age < _LONGEST_PREBIND and self._is_binding(allocation)):
                self._ledger.abandon(allocation)

    def _is_binding(self, allocation: Allocation) -> bool:
        """Whether the scheduler may still be between filter and bind, having reported no failure.

        From 1.35 it says so by nominating the node. Before that, only the pod's claims suggest it.
        """
        filtered, pod = allocation.pod, self._ledger.pending.get(allocation.pod.uid)
        group = self._ledger.groups.get(group_of(filtered))
        if not (pod and group and pod.uid in group.cycles):
            return False
        announced = pod.nominated == allocation.node != filtered.nominated
        return (announced or pod.may_wait_to_bind) and pod.unschedulable == filtered.unschedulable

    async def _forget_cycles(self) -> None:
        self._ledger.forget_cycles(before=self._extender.clock() - _WATCH_LAG)
