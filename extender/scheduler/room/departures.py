"""The pods that are on their way out, kept up per event so that none need be searched for."""

from extender.core.pod import Pod
from extender.scheduler.context import Context

_TAKES_EFFECT = 15.0  # How long an eviction that was only asked for is believed in.


class Departures:
    """When each bound pod began to leave, as far as this process knows."""

    def __init__(self, extender: Context) -> None:
        self._extender = extender
        self.since: dict[str, float] = {}
        self._unconfirmed: set[str] = set()
        extender.pods.observers.append(self._observe)

    def expect(self, uid: str) -> None:
        """The pod is about to be evicted. This lapses unless it is confirmed."""
        if uid not in self.since:
            self.since[uid] = self._extender.clock()
            self._unconfirmed.add(uid)

    def confirm(self, uid: str) -> None:
        self.since.setdefault(uid, self._extender.clock())
        self._unconfirmed.discard(uid)

    def retract(self, uid: str) -> None:
        if uid in self._unconfirmed:
            self._unconfirmed.remove(uid)
            del self.since[uid]

    def nodes(self) -> list[str]:
        allocations = self._extender.ledger.allocations
        return sorted({allocations[uid].node for uid in self.since if uid in allocations})

    def prune(self) -> None:
        oldest, allocations = (
            self._extender.clock() - _TAKES_EFFECT,
            self._extender.ledger.allocations,
        )
        for uid in [each for each in self._unconfirmed if self.since[each] < oldest]:
            self.retract(uid)
        for uid in [each for each in self.since if each not in allocations]:
            del self.since[uid]
            self._unconfirmed.discard(uid)

    def _observe(self, before: Pod | None, pod: Pod) -> None:
        leaving = pod.terminating and pod.node and pod.size and not pod.finished
        if leaving and self._extender.leadership.term is not None:
            self.confirm(pod.uid)
