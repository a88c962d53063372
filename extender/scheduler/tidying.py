"""Ends what has lapsed or served its purpose, even when nothing else happens."""

from extender.core.allocation import Stage
from extender.core.holds import Hold, hold_owners, is_pod_key
from extender.core.node_info import NodeInfo
from extender.scheduler.context import Context

_WATCH_LAG = 60.0  # Filter can see a pod before our watch does.


class Tidier:
    def __init__(self, extender: Context) -> None:
        self._extender = extender
        self._ledger = extender.ledger
        extender.every(0.5, self._end_reservations)
        extender.every(0.5, self._end_marks, on_change=0.05)
        extender.every(5.0, self._forget_attempts)

    async def _end_reservations(self) -> None:
        oldest = self._extender.clock() - self._extender.settings.reservation_timeout
        for allocation in [
            each for each in self._ledger.reservations.values() if each.since <= oldest
        ]:
            self._ledger.abandon(allocation)

    async def _end_marks(self) -> None:
        now = self._extender.clock()
        for name in sorted(self._ledger.held_or_restricted):
            info = self._ledger.node_infos[name]
            for hold in info.holds:
                if hold.deadline <= now or self._is_spent(info, hold):
                    self._ledger.remove_hold(name, hold)
            for restriction in info.restrictions:
                if restriction.deadline is not None and restriction.deadline <= now:
                    self._ledger.remove_restriction(name, restriction)

    def _is_spent(self, info: NodeInfo, hold: Hold) -> bool:
        if is_pod_key(hold.key):
            return hold.key not in self._ledger.pending
        mask = info.layout.mask(hold.devices)
        return any(
            allocation.stage is Stage.BOUND
            and not allocation.pod.terminating
            and info.owners[uid] == mask
            and hold.key in hold_owners(allocation.pod)
            for uid, allocation in info.allocations.items()
        )

    async def _forget_attempts(self) -> None:
        attempts, now = self._extender.attempts, self._extender.clock()
        for uid in attempts.keys() - self._ledger.pending.keys():
            if now - attempts[uid].at > _WATCH_LAG:
                del attempts[uid]
