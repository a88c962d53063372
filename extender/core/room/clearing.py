"""Finds the valid sets of a site that are cheapest to clear, for any notion of cheap."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from math import inf
from operator import attrgetter
from typing import NamedTuple

from extender.core.board import Board, Mesh
from extender.core.room.sites import Resident, Site


class Price(NamedTuple):
    """Compared field by field. Several together cost their highest rank and the other sums."""

    rank: float = -inf
    pods: int = 0
    loss: float = 0.0


FREE = Price()

Pricing = Callable[[Resident], Price | None]
"""None for a resident that stays whatever happens."""
Consent = Callable[[Sequence[Resident]], bool]
"""Whether these may all go together. If they may not, no larger group may."""


class Clearing(NamedTuple):
    """A valid set and the residents that must go first. Clearings sort cheapest first."""

    price: Price
    crowd: int  # How many must go, counting those that cost nothing.
    node: str
    mask: int
    blockers: tuple[Resident, ...]

    @property
    def victims(self) -> tuple[Resident, ...]:
        return tuple(each for each in self.blockers if not each.leaving)


def clearings(
    site: Site, size: int, pricing: Pricing, consent: Consent | None = None
) -> Iterator[Clearing]:
    """Every partition of this size that can be cleared, and the cheapest set of each mesh."""
    prices: dict[str, Price] = {}
    barred = site.barred
    for resident in site.residents:
        if (price := pricing(resident)) is None:
            barred |= resident.mask
        else:
            prices[resident.key] = price
    for mask in _partitions(site.board, size):
        if not mask & barred:
            blockers = tuple([each for each in site.residents if each.mask & mask])
            if consent is None or consent(blockers):
                yield Clearing(_total(blockers, prices), len(blockers), site.name, mask, blockers)
    for mesh in site.board.meshes:
        if mesh.fits(barred, size):
            yield from _in_mesh(site.without(barred), mesh, size, prices, consent)


def cheapest(
    site: Site, size: int, pricing: Pricing, consent: Consent | None = None
) -> Clearing | None:
    if (free := site.board.best(site.busy, size)) is not None:
        return Clearing(FREE, 0, site.name, free, ())
    return min(clearings(site, size, pricing, consent), default=None)


@lru_cache(maxsize=4096)
def _partitions(board: Board, size: int) -> tuple[int, ...]:
    return tuple(sorted(mask for mask in board.partitions if mask.bit_count() == size))


def _total(residents: Iterable[Resident], prices: dict[str, Price]) -> Price:
    rank, pods, loss = FREE
    for resident in residents:
        price = prices[resident.key]
        rank, pods, loss = max(rank, price.rank), pods + price.pods, loss + price.loss
    return Price(rank, pods, loss)


class _Way(NamedTuple):
    """Some cells of a mesh, and the part of their price that adds up."""

    pods: int
    loss: float
    crowd: int
    mask: int
    blockers: tuple[Resident, ...]


def _in_mesh(
    site: Site, mesh: Mesh, size: int, prices: dict[str, Price], consent: Consent | None
) -> Iterator[Clearing]:
    """Try ever higher ranks, since under a fixed ceiling what is left of the price adds up."""
    for ceiling in sorted({FREE.rank, *map(attrgetter("rank"), prices.values())}):
        barred = site.barred
        for resident in site.residents:
            if prices.get(resident.key, FREE).rank > ceiling:
                barred |= resident.mask
        if not mesh.fits(barred, size):
            continue
        if way := _knapsack(_lots(mesh.free_cells(barred), site), size, prices, consent):
            yield Clearing(
                _total(way.blockers, prices), way.crowd, site.name, way.mask, way.blockers
            )
            return


def _lots(cells: list[int], site: Site) -> dict[tuple[Resident, ...], dict[int, int]]:
    """Cells with the same residents form a lot. Gives, per lot, a set of each size it can make."""
    lots: dict[tuple[Resident, ...], dict[int, int]] = {}
    for cell in cells:
        blockers = tuple([each for each in site.residents if each.mask & cell])
        sets = lots.setdefault(blockers, {0: 0})
        for devices, mask in list(sets.items()):
            sets.setdefault(devices + cell.bit_count(), mask | cell)
    return lots


def _knapsack(
    lots: dict[tuple[Resident, ...], dict[int, int]],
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
