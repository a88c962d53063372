"""Ends what has lapsed or served its purpose, even when nothing else happens."""

from extender.core.account import Account
from extender.core.claims import Stage
from extender.core.marks import Hold, claim_keys, is_pod_key
from extender.scheduler.state import Extender

_WATCH_LAG = 60.0  # Filter can see a pod before our watch does.


class Tidier:
    def __init__(self, extender: Extender) -> None:
        self._extender = extender
        self._ledger = extender.ledger
        extender.every(0.5, self._end_reservations)
        extender.every(0.5, self._end_marks, on_change=0.05)
        extender.every(5.0, self._forget_attempts)

    async def _end_reservations(self) -> None:
        oldest = self._extender.clock() - self._extender.settings.reservation_timeout
        for claim in [each for each in self._ledger.reservations.values() if each.since <= oldest]:
            self._ledger.abandon(claim)

    async def _end_marks(self) -> None:
        now = self._extender.clock()
        for name in sorted(self._ledger.marked):
            account = self._ledger.accounts[name]
            for hold in account.holds:
                if hold.deadline <= now or self._is_spent(account, hold):
                    self._ledger.unmark(name, hold)
            for restriction in account.restrictions:
                if restriction.deadline is not None and restriction.deadline <= now:
                    self._ledger.unmark(name, restriction)

    def _is_spent(self, account: Account, hold: Hold) -> bool:
        if is_pod_key(hold.key):
            return hold.key not in self._ledger.pending
        mask = account.layout.mask(hold.devices)
        return any(
            claim.stage is Stage.BOUND
            and not claim.pod.terminating
            and account.owners[uid] == mask
            and hold.key in claim_keys(claim.pod)
            for uid, claim in account.claims.items()
        )

    async def _forget_attempts(self) -> None:
        attempts, now = self._extender.attempts, self._extender.clock()
        for uid in attempts.keys() - self._ledger.pending.keys():
            if now - attempts[uid].at > _WATCH_LAG:
                del attempts[uid]
