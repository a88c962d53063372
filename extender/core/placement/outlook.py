"""When a node's devices are likely to come clear, judging by the pods on them."""

from collections.abc import Sequence
from operator import mul
from typing import NamedTuple

from extender.core.placement.lifetimes import (
    ENDED,
    ENDLESS,
    PERIODS,
    Curve,
    Group,
    Lifetimes,
    group_of,
)
from extender.core.pod import Workload

_SHORTEST_VALIDITY = 60.0
_DRIFT = 0.5  # An outlook stands until some pod's age, or time left, has changed by this share.
_BATCH = 3600.0  # Pods of one group that start this far apart count half as one batch.


class Occupant(NamedTuple):
    mask: int
    workload: Workload
    since: float


def reach(curve: Curve) -> float:
    """How far ahead something lasts, from 0 to 1 on the logarithmic scale of the periods."""
    return 1 - sum(curve) / len(PERIODS)


class Outlook:
    """One node's, at one moment. It serves while the pods stay the same, until it `expires`."""

    __slots__ = ("_clear", "_curves", "_starts", "empty", "expires", "newest", "reach", "used")

    def __init__(
        self, busy: int, occupants: Sequence[Occupant], lifetimes: Lifetimes, now: float
    ) -> None:
        self._curves: list[tuple[int, Curve]] = []
        self._clear: dict[int, Curve] = {}
        self._starts: list[tuple[Group, float]] = []
        self.used = 0
        self.newest, shortest = -float("inf"), float("inf")
        for mask, workload, since in occupants:
            age = now - since
            self._curves.append((mask, lifetimes.curve(workload, age)))
            self._starts.append((group_of(workload), since))
            self.used |= mask
            self.newest = max(self.newest, since)
            shortest = min(
                shortest, age if workload.duration is None else abs(workload.duration - age)
            )
        self.expires = now + max(_SHORTEST_VALIDITY, _DRIFT * shortest)
        self.empty = self.clear(busy)
        self.reach = reach(self.empty)

    def clear(self, devices: int) -> Curve:
        """The chance that these busy devices are all free. Those that no pod has never will be."""
        if devices & ~self.used:
            return ENDLESS
        curve = self._clear.get(devices)
        if curve is None:
            curve = ENDED
            for mask, ended in self._curves:
                if mask & devices:
                    curve = ended if curve is ENDED else tuple(map(mul, curve, ended))
            self._clear[devices] = curve
        return curve

    def batch_share(self, group: Group, now: float) -> float:
        """How far these pods are of one batch with a pod of this group starting now, 0 to 1."""
        batch_share = 0.0
        for other, since in self._starts:
            if other == group:
                batch_share += _BATCH / (_BATCH + abs(now - since))
        return batch_share and batch_share / len(self._starts)

    def reaches(self) -> list[float]:
        """Each pod's own."""
        return [reach(curve) for _, curve in self._curves]
