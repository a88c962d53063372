"""Finds the valid sets of a node that are cheapest to clear, for any notion of cheap."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from math import inf
from typing import NamedTuple

from extender.core.board import Board, Mesh, union

_FEW = 12


class Price(NamedTuple):
    """Compared field by field. Several together cost their highest rank and the other sums."""

    rank: float = -inf
    pods: int = 0
    loss: float = 0.0


FREE = Price()


def total(prices: Iterable[Price]) -> Price:
    rank, pods, loss = FREE
    for price in prices:
        rank, pods, loss = max(rank, price.rank), pods + price.pods, loss + price.loss
    return Price(rank, pods, loss)


class RunningPod(NamedTuple):
    uid: str
    mask: int
    price: Price


class NodeView(NamedTuple):
    board: Board
    barred: int  # Devices that the plan may not count on.
    pods: Sequence[RunningPod]  # Those that could be waited for or made to go.

    @property
    def busy(self) -> int:
        return self.barred | union(pod.mask for pod in self.pods)


Consent = Callable[[Sequence[RunningPod]], bool]
"""Whether these may all go together. If they may not, no larger group may."""


class Candidate(NamedTuple):
    """A valid set and the pods that must go first. Candidates sort cheapest first."""

    price: Price
    crowd: int  # How many must go, counting those that cost nothing.
    mask: int
    blockers: tuple[RunningPod, ...]


def candidate_at(view: NodeView, mask: int) -> Candidate:
    blockers = tuple([each for each in view.pods if each.mask & mask])
    return Candidate(total([each.price for each in blockers]), len(blockers), mask, blockers)


def candidates_on(view: NodeView, size: int, consent: Consent) -> Iterator[Candidate]:
    """Every partition of this size that is not barred, and the cheapest set of each mesh."""
    for mask in _partitions(view.board, size):
        if not mask & view.barred:
            yield candidate_at(view, mask)
    for mesh in view.board.meshes:
        if mesh.fits(view.barred, size) and (cells := _in_mesh(view, mesh, size, consent)):
            yield candidate_at(view, cells)


@lru_cache(maxsize=1 << 14)
def room_for(board: Board, busy: int, size: int) -> int:
    """How many pods of one size fit. Unlike `capacities`, it is exact where a few sets cross."""
    most = board.capacities(busy).get(size, 0)
    free = [mask for mask in _partitions(board, size) if not mask & busy]
    if most * size + size > (board.everything & ~busy).bit_count() or len(free) > _FEW:
        return most
    return max([most, *(1 + room_for(board, busy | mask, size) for mask in free)])


@lru_cache(maxsize=4096)
def _partitions(board: Board, size: int) -> tuple[int, ...]:
    return tuple(sorted(mask for mask in board.partitions if mask.bit_count() == size))


class _Cells(NamedTuple):
    """Some cells of a mesh, and the part of their price that adds up."""

    pods: int
    loss: float
    crowd: int
    mask: int
    blockers: tuple[RunningPod, ...]


def _in_mesh(view: NodeView, mesh: Mesh, size: int, consent: Consent) -> int | None:
    """Try ever higher ranks, since under a fixed ceiling what is left of the price adds up."""
    for ceiling in sorted({FREE.rank, *(pod.price.rank for pod in view.pods)}):
        barred = view.barred | union(pod.mask for pod in view.pods if pod.price.rank > ceiling)
        if not mesh.fits(barred, size):
            continue
        if cells := _knapsack(_lots(mesh.free_cells(barred), view), size, consent):
            return cells.mask
    return None


def _lots(cells: list[int], view: NodeView) -> dict[tuple[RunningPod, ...], dict[int, int]]:
    """Cells with the same pods form a lot. Gives, per lot, a set of each size it can make."""
    lots: dict[tuple[RunningPod, ...], dict[int, int]] = {}
    for cell in cells:
        blockers = tuple([each for each in view.pods if each.mask & cell])
        sets = lots.setdefault(blockers, {0: 0})
        for devices, mask in list(sets.items()):
            sets.setdefault(devices + cell.bit_count(), mask | cell)
    return lots


def _knapsack(
    lots: dict[tuple[RunningPod, ...], dict[int, int]], size: int, consent: Consent
) -> _Cells | None:
    """Exact where each pod has whole cells or lies within one, and consent is not refused."""
    best = {0: _Cells(0, 0.0, 0, 0, ())}
    for running, sets in lots.items():
        for have, cells in [each for each in best.items() if each[0] < size]:
            more = tuple([each for each in running if not each.mask & cells.mask])
            blockers = cells.blockers + more
            if more and not consent(blockers):
                continue
            _, pods, loss = total(each.price for each in more)
            cost = cells.pods + pods, cells.loss + loss, len(blockers)
            for devices, mask in sets.items():
                grown = have + devices
                if devices and grown <= size and (grown not in best or cost < best[grown][:3]):
                    best[grown] = _Cells(*cost, cells.mask | mask, blockers)
    return best.get(size)
