"""Opens a staged plan to its members, once nothing stands in the way of any of them."""

from collections.abc import Sequence
from dataclasses import replace

from extender.core.gangs.holds import GangHold, drop_holds, is_stored
from extender.core.holds import is_pod_key
from extender.core.pod import Pod
from extender.scheduler.context import Context
from extender.scheduler.gangs.cases import Case, State, Wait
from extender.scheduler.gangs.pointing import Pointer
from extender.scheduler.gangs.settings import GangSettings
from extender.scheduler.gangs.telling import Teller

_FRESH = 3.0  # An older offer may name a node that the scheduler would no longer pass.
_PATIENCE = 15.0  # Longer than the scheduler's longest backoff.
_STARTING = Wait(State.STARTING, "has room and is about to start")


class Starter:
    def __init__(self, extender: Context, settings: GangSettings, teller: Teller) -> None:
        self._extender, self._settings, self._teller = extender, settings, teller
        self._ledger, self._pointer = extender.ledger, Pointer(extender)
        self._started = extender.metrics.counter("gang_starts", "Plans opened to their members")

    def keep_waiting(self, case: Case, holds: Sequence[GangHold], doing: str) -> None:
        """Renew the staged holds while the fabric works, since it has a deadline of its own."""
        case.wait, case.asked_at = Wait(State.PREPARING, f"waits because {doing}"), None
        now, timeout = self._extender.clock(), self._settings.hold_timeout
        for held in holds:
            if held.is_staged and held.hold.deadline - now < timeout / 2:
                self._ledger.add_hold(held.node, replace(held.hold, deadline=now + timeout))

    def start(self, case: Case, holds: Sequence[GangHold]) -> None:
        case.wait = _STARTING
        staged = [held for held in holds if held.is_staged]
        keys = {held.key for held in staged}
        members = [pod for pod in case.roll.waiting if pod.uid in keys]
        stored = all(is_stored(self._ledger, held) for held in holds)
        if staged and self._offers_are_fresh(case, members, staged) and stored:
            self._open(case, members, staged)

    def _offers_are_fresh(
        self, case: Case, members: Sequence[Pod], staged: Sequence[GangHold]
    ) -> bool:
        attempts, now = self._extender.attempts, self._extender.clock()
        # Giving up would also throw away a partition that took minutes to make.
        patience = self._settings.hold_timeout / 2 if case.roll.wants_partition else _PATIENCE
        oldest = (case.asked_at or now) - _FRESH
        stale = [p for p in members if p.uid not in attempts or attempts[p.uid].at < oldest]
        if case.asked_at is None:
            case.asked_at = now
            self._teller.requeue(stale)
        elif stale and now - case.asked_at > patience:
            # The scheduler does not call us for a pod that its own filters reject everywhere.
            case.outdated.update((pod.uid, attempts.get(pod.uid)) for pod in stale)
            case.asked_at = None
            drop_holds(self._ledger, staged)
        return not stale

    def _open(self, case: Case, members: Sequence[Pod], staged: Sequence[GangHold]) -> None:
        settings, now = self._settings, self._extender.clock()
        for held in staged:
            timeout = settings.hold_timeout if is_pod_key(held.key) else settings.worker_timeout
            self._ledger.remove_hold(*held)
            self._ledger.add_hold(held.node, held.opened(now + timeout))
        case.asked_at = None
        self._started.inc()
        domain = self._ledger.nodes[staged[0].node].domain
        where = f" in domain {domain}" if domain else ""
        message = f"The gang {case.roll.key} has sets for {len(staged)} of its pods{where}"
        nodes = {held.key: held.node for held in staged}
        for pod in members:
            self._pointer.point(pod, nodes[pod.uid])
            self._extender.events.pod(pod, "GangPlaced", message, topic="gang")
