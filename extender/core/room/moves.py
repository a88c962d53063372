"""Which pods defragmentation may move, and how many."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cached_property
from typing import NamedTuple

from extender.core.ledger import Ledger
from extender.core.node import PastMove
from extender.core.pod import Pod
from extender.core.room.candidates import FREE, Price
from extender.core.room.ways import Waiting
from extender.core.units import format_duration

HOUR = 3600.0

_COOLING = 300.0  # No node changes when a pod's cooldown ends, so look afresh this often.
_STAY_PUT = ("DaemonSet", "Node")  # Controllers that recreate a pod where it was.


class MoveLimits(NamedTuple):
    per_hour: int = 20
    cooldown: float = HOUR  # How long a pod that was moved stays put.
    hold: float = 600.0  # How long sets stay held, beyond the moved pods' grace period.


class Moving(Waiting):
    """Evict the fewest movable pods, each with a free set held for its replacement."""

    evicts = moves = True

    def __init__(self, ledger: Ledger, now: float, limits: MoveLimits, largest: int) -> None:
        super().__init__(ledger, now)
        self.limits = limits
        self._largest = largest

    @property
    def key(self) -> Hashable:
        return type(self).__name__, self.limits, self._largest, self.now // _COOLING

    @cached_property
    def moves_left(self) -> int:
        recent = sum(self.now - m.at < HOUR for moves in self._history.values() for m in moves)
        return max(0, self.limits.per_hour - recent)

    def price_to_go(self, pod: Pod) -> Price | None:
        if not pod.movable or not 0 < pod.size <= self._largest or self.why_not(pod):
            return None
        return Price(FREE.rank, 1, self.work_done(pod))

    def why_not(self, pod: Pod) -> str | None:
        """Why a pod that is marked movable stays."""
        if not pod.owner or pod.workload.kind in _STAY_PUT:
            return "no controller would recreate it elsewhere"
        if pod.gang:
            return "it belongs to a gang"
        if pod.devices is None:
            return "fabricfit did not place it, and would not place its replacement"
        if (node := self.ledger.nodes.get(pod.node or "")) and isinstance(node.moves, str):
            return f"its node's record of moves is damaged: {node.moves}"
        if pod.uid in self.ledger.bound.spared:
            return "the API server refused to evict it"
        for move in self._history.get(pod.owner, ()):
            landed = pod.created >= move.at or (pod.node, pod.devices) == (move.node, move.devices)
            if landed and self.now - move.at < self.limits.cooldown:
                return f"it was moved {format_duration(self.now - move.at)} ago"
        return why_unknowable(self.ledger, pod)

    @cached_property
    def _history(self) -> dict[str, list[PastMove]]:
        history: defaultdict[str, list[PastMove]] = defaultdict(list)
        for move in self.ledger.past_moves():
            history[move.owner].append(move)
        return history


def why_unknowable(ledger: Ledger, pod: Pod) -> str | None:
    """Why there is no telling where this pod can run, without asking kube-scheduler."""
    if pod.constraints.has_resource_claims:
        return "its resource claims cannot be checked"
    if pod.volume_claims and ledger.volumes is None:
        return "it has volumes; allow defrag to list persistentvolumes"
    return None
