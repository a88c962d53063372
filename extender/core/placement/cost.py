"""What it costs to put a pod on a node that is already in use.

The main cost is delay: the share of the pod's life for which the node, or a large set in it,
would otherwise have been clear. The weights were fitted on replays; docs/placement.md says how.
"""

from functools import lru_cache
from operator import mul
from typing import NamedTuple

from extender.core.board import Board, Damage
from extender.core.fleet import Host
from extender.core.placement.lifetimes import PERIODS, Curve, group_of
from extender.core.placement.outlook import Outlook, reach
from extender.core.pod import Workload

_HORIZON = 28 * 86_400.0  # Time this far ahead counts half.
_PERIOD_WEIGHTS = tuple((end - start) / (1 + end / 2**0.5 / _HORIZON) for start, end in PERIODS)

# The weights are relative to delaying the whole node for all of the pod's life.
_DELAYING_HALF = 0.7
_BREAKING_HALF = 0.15


class Weights(NamedTuple):
    """What draws a pod to a node, each measured from 0 to 1."""

    full: float  # Its devices are in use.
    lasting: float  # It will be in use for long.
    same_batch: float  # Its pods are of the pod's own batch, which tend to end together.
    similar_end: float  # It will not far outlast the pod, so a longer pod has no use for it.


_UNDECLARED = Weights(full=0.3, lasting=0.8, same_batch=1.3, similar_end=0.0)
_DECLARED = Weights(full=0.15, lasting=0.0, same_batch=0.0, similar_end=1.3)


class Option(NamedTuple):
    """A free set, and what taking it does to the valid sets around it."""

    mask: int
    damage: Damage
    breaking: float  # The cost to those that are clear now.
    delaying: tuple[tuple[float, int], ...]  # The weight and the busy devices of each other one.


class CostModel:
    """Prices the placements of one pod. Lower is better."""

    def __init__(self, workload: Workload, ended: Curve, now: float) -> None:
        self._size, self._group, self._now = workload.size, group_of(workload), now
        self._weights = _UNDECLARED if workload.duration is None else _DECLARED
        self._reach = reach(ended)
        alive = [weight * (1 - gone) for weight, gone in zip(_PERIOD_WEIGHTS, ended, strict=True)]
        life = sum(alive) or 1.0
        self._life = [part / life for part in alive]

    def node_cost(self, host: Host, outlook: Outlook) -> float:
        full, lasting, same_batch, similar_end = self._weights
        return (
            sum(map(mul, self._life, outlook.empty))
            - full * host.busy.bit_count() / host.board.width
            - lasting * outlook.reach
            - same_batch * outlook.batch_share(self._group, self._now)
            - similar_end * (1 - max(0.0, outlook.reach - self._reach))
        )

    def best_set(
        self, host: Host, outlook: Outlook, *, least_damage: bool
    ) -> tuple[int, float, int]:
        """The spread, the cost, never negative, and the set. The host must have one free."""
        options = _options(host.board, host.busy, self._size)
        spread, lowest, best = options[0].damage.spread, float("inf"), 0
        for mask, damage, cost, delaying in options:
            if least_damage and damage != options[0].damage:
                break
            for weight, devices in delaying:
                cost += weight * sum(map(mul, self._life, outlook.clear(devices)))
            if damage.spread < spread or (damage.spread == spread and cost < lowest):
                spread, lowest, best = damage.spread, cost, mask
        return spread, lowest, best


@lru_cache(maxsize=1 << 14)
def _options(board: Board, busy: int, size: int) -> tuple[Option, ...]:
    """The free sets from least damage to most, keeping one of those that are alike."""
    options: dict[object, Option] = {}
    fewest_splits: dict[Damage, int] = {}
    for damage, splits, _, _, mask in board.choices(busy, size):
        if splits > fewest_splits.setdefault(damage, splits):
            continue
        touched = [p for p in sorted(board.partitions) if p & mask and p & busy]
        around = [p for p in touched if size < p.bit_count() < board.width]
        sizes = [p.bit_count() for p in around]
        delaying = tuple(
            (_DELAYING_HALF * _worth(board, p.bit_count()) / sizes.count(p.bit_count()), p & busy)
            for p in around
        )
        broken = sum(
            lost * _worth(board, each) for each, lost in damage.losses if size < each < board.width
        )
        option = Option(mask, damage, (_DELAYING_HALF + _BREAKING_HALF) * broken, delaying)
        options.setdefault(option[1:], option)
    return tuple(options.values())


def _worth(board: Board, size: int) -> float:
    """A set's worth against half a board's. Small sets come clear often, and count little."""
    return min(1.0, 2 * size / board.width) ** 3
