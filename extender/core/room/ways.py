"""What a plan may do about the pods that are in its way, and what each of them then costs."""

from collections.abc import Collection, Hashable
from enum import StrEnum
from math import ceil, inf

from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.room.candidates import FREE, Price

_SETTLING = 600.0  # A pod that has just started is not about to end, whatever its age suggests.


class Obstacle(StrEnum):
    """Why there is no plan, from the least telling reason to the most."""

    IMMOVABLE = "no set can be freed by moving only movable pods onto free sets"
    NO_LANDING = "the pods in the way have nowhere to land"
    BUDGET = "a disruption budget protects the pods in the way"
    LIMIT = "it would take more moves than the limit allows"


class Waiting:
    """Wait for the pods that are leaving, unless they have been for longer than `patience`."""

    evicts = False  # If so, PodDisruptionBudgets apply.
    takes_gangs_whole = False
    moves = False
    prices_keep = 0.0  # If prices change with time, they do so in steps this far apart.
    excused: Collection[str] = ()  # Pods that may go although their budget cannot spare them.

    def __init__(self, ledger: Ledger, now: float, patience: float = inf) -> None:
        self.ledger, self.now, self.patience = ledger, now, patience
        self.obstacles: set[Obstacle] = set()
        self.priced_at = (
            ceil(now / self.prices_keep) * self.prices_keep if self.prices_keep else now
        )

    @property
    def key(self) -> Hashable | None:
        """Equal for ways that find the same on a node until it changes. None if there is none."""
        return type(self).__name__, self.patience

    def price(self, pod: Pod) -> Price | None:
        """None for a pod that stays whatever happens."""
        since = self.ledger.bound.leaving.get(pod.uid)
        if since is None:
            return self.price_to_go(pod)
        return FREE if since > self.now - self.patience else None

    def price_to_go(self, pod: Pod) -> Price | None:
        return None

    def started(self, pod: Pod) -> float:
        allocation = self.ledger.allocations.get(pod.uid)
        return allocation.since if allocation else pod.bound_at or pod.created

    def work_done(self, pod: Pod) -> float:
        return pod.size * max(0.0, self.priced_at - self.started(pod))


class FreeOnly(Waiting):
    """Take only what is free now."""

    def price(self, pod: Pod) -> Price | None:
        return None


class Draining(Waiting):
    """Wait for pods to end by themselves. The cheapest set is the one expected to clear first."""

    prices_keep = 300.0

    def price_to_go(self, pod: Pod) -> Price | None:
        return Price(self._time_left(pod), 1) if pod.size else None

    def _time_left(self, pod: Pod) -> float:
        """What the pod declared, if that may still be true; else as long again as it has run."""
        duration, limit = pod.workload.duration, pod.workload.limit
        age = max(0.0, self.priced_at - self.prices_keep - self.started(pod))
        left = duration - age if duration and duration > age else age + _SETTLING
        return min(left, limit - age) if limit and limit > age else left

    def declared_end(self, pod: Pod) -> float:
        """When the pod is due to have ended, or now if it has not said or has overrun."""
        spans = [span for span in (pod.workload.duration, pod.workload.limit) if span]
        return max(self.now, self.started(pod) + min(spans)) if spans else self.now


class Preempting(Waiting):
    """Evict the lowest priority, then the fewest pods, then those with the least work done."""

    evicts = True
    prices_keep = 30.0

    def __init__(
        self,
        ledger: Ledger,
        now: float,
        patience: float,
        priority: int,
        *,
        whole_gangs: bool = True,
        nominates: bool = False,
    ) -> None:
        super().__init__(ledger, now, patience)
        self.takes_gangs_whole = whole_gangs
        self._priority, self._nominates = priority, nominates

    @property
    def key(self) -> Hashable | None:
        return None if self.excused else (super().key, self._nominates)

    def price_to_go(self, pod: Pod) -> Price | None:
        # The kubelet restores a mirror pod, which its Node owns, and never stops the real one.
        stays = pod.workload.kind == "Node" or pod.uid in self.ledger.bound.spared
        # Only the scheduler's nomination keeps a DaemonSet's pod from coming straight back.
        returns = pod.workload.kind == "DaemonSet" and not (pod.size or self._nominates)
        if stays or returns or pod.priority >= self._priority:
            return None
        return Price(pod.priority, 1, self.work_done(pod))
