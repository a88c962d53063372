"""Finds the valid sets of a node that are cheapest to clear, for any notion of cheap."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from math import inf
from operator import attrgetter
from typing import NamedTuple

from extender.core.board import Board, Mesh
from extender.core.room.node_view import NodeView, RunningPod


class Price(NamedTuple):
    """Compared field by field. Several together cost their highest rank and the other sums."""

    rank: float = -inf
    pods: int = 0
    loss: float = 0.0


FREE = Price()

Pricing = Callable[[RunningPod], Price | None]
"""None for a pod that stays whatever happens."""
Consent = Callable[[Sequence[RunningPod]], bool]
"""Whether these may all go together. If they may not, no larger group may."""


class Candidate(NamedTuple):
    """A valid set and the pods that must go first. Candidates sort cheapest first."""

    price: Price
    crowd: int  # How many must go, counting those that cost nothing.
    node: str
    mask: int
    blockers: tuple[RunningPod, ...]

    @property
    def victims(self) -> tuple[RunningPod, ...]:
        return tuple(each for each in self.blockers if not each.leaving)


def candidates_on(
    view: NodeView, size: int, pricing: Pricing, consent: Consent | None = None
) -> Iterator[Candidate]:
    """Every partition of this size that can be cleared, and the cheapest set of each mesh."""
    prices: dict[str, Price] = {}
    barred = view.barred
    for running in view.residents:
        if (price := pricing(running)) is None:
            barred |= running.mask
        else:
            prices[running.key] = price
    for mask in _partitions(view.board, size):
        if not mask & barred:
            blockers = tuple([each for each in view.residents if each.mask & mask])
            if consent is None or consent(blockers):
                yield Candidate(_total(blockers, prices), len(blockers), view.name, mask, blockers)
    for mesh in view.board.meshes:
        if mesh.fits(barred, size):
            yield from _in_mesh(view.without(barred), mesh, size, prices, consent)


def cheapest(
    view: NodeView, size: int, pricing: Pricing, consent: Consent | None = None
) -> Candidate | None:
    if (free := view.board.best(view.busy, size)) is not None:
        return Candidate(FREE, 0, view.name, free, ())
    return min(candidates_on(view, size, pricing, consent), default=None)


@lru_cache(maxsize=4096)
def _partitions(board: Board, size: int) -> tuple[int, ...]:
    return tuple(sorted(mask for mask in board.partitions if mask.bit_count() == size))


def _total(residents: Iterable[RunningPod], prices: dict[str, Price]) -> Price:
    rank, pods, loss = FREE
    for running in residents:
        price = prices[running.key]
        rank, pods, loss = max(rank, price.rank), pods + price.pods, loss + price.loss
    return Price(rank, pods, loss)


class _Way(NamedTuple):
    """Some cells of a mesh, and the part of their price that adds up."""

    pods: int
    loss: float
    crowd: int
    mask: int
    blockers: tuple[RunningPod, ...]


def _in_mesh(
    view: NodeView, mesh: Mesh, size: int, prices: dict[str, Price], consent: Consent | None
) -> Iterator[Candidate]:
    """Try ever higher ranks, since under a fixed ceiling what is left of the price adds up."""
    for ceiling in sorted({FREE.rank, *map(attrgetter("rank"), prices.values())}):
        barred = view.barred
        for running in view.residents:
            if prices.get(running.key, FREE).rank > ceiling:
                barred |= running.mask
        if not mesh.fits(barred, size):
            continue
        if way := _knapsack(_lots(mesh.free_cells(barred), view), size, prices, consent):
            yield Candidate(
                _total(way.blockers, prices), way.crowd, view.name, way.mask, way.blockers
            )
            return


def _lots(cells: list[int], view: NodeView) -> dict[tuple[RunningPod, ...], dict[int, int]]:
    """Cells with the same pods form a lot. Gives, per lot, a set of each size it can make."""
    lots: dict[tuple[RunningPod, ...], dict[int, int]] = {}
    for cell in cells:
        blockers = tuple([each for each in view.residents if each.mask & cell])
        sets = lots.setdefault(blockers, {0: 0})
        for devices, mask in list(sets.items()):
            sets.setdefault(devices + cell.bit_count(), mask | cell)
    return lots


def _knapsack(
    lots: dict[tuple[RunningPod, ...], dict[int, int]],
    size: int,
    prices: dict[str, Price],
    consent: Consent | None,
) -> _Way | None:
    """Exact where each pod has whole cells or lies within one, and consent is not refused."""
    ways = {0: _Way(0, 0.0, 0, 0, ())}
    for residents, sets in lots.items():
        for have, way in [each for each in ways.items() if each[0] < size]:
            more = tuple([each for each in residents if not each.mask & way.mask])
            blockers = way.blockers + more
            if more and consent and not consent(blockers):
                continue
            _, pods, loss = _total(more, prices)
            cost = way.pods + pods, way.loss + loss, len(blockers)
            for devices, mask in sets.items():
                total = have + devices
                if devices and total <= size and (total not in ways or cost < ways[total][:3]):
                    ways[total] = _Way(*cost, way.mask | mask, blockers)
    return ways.get(size)
