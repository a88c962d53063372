"""Which sets of a node's devices work together, and what taking one costs.

A set is a bitmask over the node's devices, in the order its topology lists them. Nothing
here assumes nested sets, powers of two or eight devices.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from typing import NamedTuple

from extender.core.locality import NO_LOCALITY, Locality

_EFFORT = 1 << 15  # The most steps spent on comparing one board's free sets for one pod.


class Damage(NamedTuple):
    """What is wrong with taking a set, in terms that compare across nodes. Less is better."""

    losses: tuple[tuple[int, int], ...]  # (size, how many fewer such pods fit), largest first.
    spread: int = 0  # How much less close its devices are than the board's closest of that size.


class Choice(NamedTuple):
    """A free valid set. Choices sort from best to worst."""

    damage: Damage
    splits: int  # The weight of the free locality groups that it takes a part of.
    free_nearby: int  # Free devices in the sets around it. Crowding lets the other sets drain.
    close_to_free: int  # The same for the locality groups around it.
    mask: int


def bits(mask: int) -> Iterator[int]:
    """The positions of the devices in a set."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


def union(masks: Iterable[int]) -> int:
    total = 0
    for mask in masks:
        total |= mask
    return total


def _can_total(cells: Iterable[int], size: int) -> bool:
    totals = 1
    for cell in cells:
        totals |= totals << cell.bit_count()
    return size >= 0 and bool(totals >> size & 1)


@dataclass(frozen=True, slots=True)
class Mesh:
    """Disjoint cells, any union of which is valid if its size is listed."""

    cells: tuple[int, ...]
    sizes: frozenset[int]

    def is_valid(self, mask: int) -> bool:
        whole = union(cell for cell in self.cells if cell & mask == cell)
        return whole == mask and mask.bit_count() in self.sizes

    def free_cells(self, busy: int) -> list[int]:
        return [cell for cell in self.cells if not cell & busy]

    def fits(self, busy: int, size: int) -> bool:
        return size in self.sizes and _can_total(self.free_cells(busy), size)

    def carve(self, busy: int, size: int) -> Iterator[int]:
        """Disjoint free sets of this size, until no more can be made."""
        cells = sorted(self.free_cells(busy), key=int.bit_count, reverse=True)
        while _can_total(cells, size):
            ways = {0: 0}
            for cell in cells:
                width = cell.bit_count()
                for total, mask in list(ways.items()):
                    ways.setdefault(total + width, mask | cell)
                if size in ways:
                    break
            yield ways[size]
            cells = [cell for cell in cells if not cell & ways[size]]


class Board:
    """A table of valid sets. Make one with `Board.of`, so that equal tables share answers."""

    def __init__(
        self, width: int, partitions: frozenset[int], meshes: tuple[Mesh, ...], locality: Locality
    ) -> None:
        self.width = width
        self.everything = (1 << width) - 1
        self.partitions = partitions
        self.meshes = meshes
        self.locality = locality
        self._by_size: dict[int, list[int]] = {}
        for partition in sorted(partitions):
            self._by_size.setdefault(partition.bit_count(), []).append(partition)
        for peers in self._by_size.values():
            overlaps = {mask: sum(1 for other in peers if other & mask) for mask in peers}
            peers.sort(key=overlaps.__getitem__)
        in_meshes = {size for mesh in meshes for size in mesh.sizes if mesh.fits(0, size)}
        self.sizes = tuple(sorted(in_meshes | self._by_size.keys()))
        self._pieces = sorted(partitions | {cell for mesh in meshes for cell in mesh.cells})
        steps_per_set = len(partitions) + sum(len(m.cells) * len(m.sizes) for m in meshes)
        steps_per_set += len(locality.groups) * sum(len(mesh.cells) for mesh in meshes)
        self._most_choices = max(1, _EFFORT // max(1, steps_per_set))

    @staticmethod
    def of(
        width: int,
        partitions: Iterable[int] = (),
        meshes: Iterable[Mesh] = (),
        locality: Locality = NO_LOCALITY,
    ) -> "Board":
        return _shared_board(width, frozenset(partitions), tuple(meshes), locality)

    def is_valid(self, mask: int) -> bool:
        return mask in self.partitions or any(mesh.is_valid(mask) for mesh in self.meshes)

    def fits(self, busy: int, size: int) -> bool:
        return any(not mask & busy for mask in self._by_size.get(size, ())) or any(
            mesh.fits(busy, size) for mesh in self.meshes
        )

    def choices(self, busy: int, size: int) -> tuple[Choice, ...]:
        """Every free partition of this size and the best few from each mesh, best first.

        A table of hundreds of sets offers only some of them, and none only if nothing fits.
        """
        return _choices(self, busy, size)

    def best(self, busy: int, size: int) -> int | None:
        """The free valid set that destroys the least."""
        choices = _choices(self, busy, size)
        return choices[0].mask if choices else None

    def capacities(self, busy: int) -> dict[int, int]:
        """How many pods of each size still fit, were all of that one size.

        Exact on every shipped table. Where sets cross in other ways it can be an undercount,
        but it is 0 only if nothing fits.
        """
        return dict(zip(self.sizes, _capacities(self, busy), strict=True))

    def _capacity(self, busy: int, size: int) -> int:
        count = 0
        for mask in self._by_size.get(size, ()):
            if not mask & busy:
                busy |= mask
                count += 1
        for mesh in self.meshes:
            if size in mesh.sizes and size <= self.width - busy.bit_count():
                for mask in mesh.carve(busy, size):
                    busy |= mask
                    count += 1
        return count

    def _candidates(self, busy: int, size: int) -> set[int]:
        listed = (mask for mask in self._by_size.get(size, ()) if not mask & busy)
        gathered = (
            mask
            for mesh in self.meshes
            if mesh.fits(busy, size)
            for mask in self._mesh_candidates(mesh, busy, size)
        )
        return set(islice(chain(listed, gathered), self._most_choices))

    def _mesh_candidates(self, mesh: Mesh, busy: int, size: int) -> Iterator[int]:
        """The set that breaks the fewest others, the closest set, and one that tries for both."""
        yield self._gather(mesh, busy, size)
        if self.locality.groups:
            yield (closest := self.locality.closest(mesh.free_cells(busy), busy, size))
            if group := self.locality.smallest_group(closest):
                yield self._gather(mesh, busy | self.everything & ~group, size)

    def _gather(self, mesh: Mesh, busy: int, size: int) -> int:
        """Grow a set cell by cell, each time breaking as little else as possible.

        A mesh has too many subsets to list, so this greedy choice stands in for them all.
        """
        cells = mesh.free_cells(busy)
        intact = [piece for piece in self._pieces if not piece & busy]
        broken_by = {cell: [p for p in intact if p & cell and p & ~cell] for cell in cells}
        taken = 0
        while missing := size - taken.bit_count():
            cells.sort(
                key=lambda cell: (
                    sum(p.bit_count() for p in broken_by[cell] if not p & taken),
                    -cell.bit_count(),
                    cell,
                )
            )
            chosen = next(
                cell
                for cell in cells
                if _can_total((c for c in cells if c != cell), missing - cell.bit_count())
            )
            cells.remove(chosen)
            taken |= chosen
        return taken

    def _choice(self, busy: int, mask: int) -> Choice:
        before, after = _capacities(self, busy), _capacities(self, busy | mask)
        losses = [
            (size, had - has)
            for size, had, has in zip(self.sizes, before, after, strict=True)
            if had > has
        ]
        free_nearby = sum((piece & ~busy).bit_count() for piece in self._pieces if piece & mask)
        spread = splits = close_to_free = 0
        if self.locality.groups:
            distance, splits, close_to_free = self.locality.rank(busy, mask)
            spread = max(0, distance - _least_distance(self, mask.bit_count()))
        damage = Damage(tuple(reversed(losses)), spread)
        return Choice(damage, splits, free_nearby, close_to_free, mask)


@lru_cache(maxsize=4096)
def _shared_board(
    width: int, partitions: frozenset[int], meshes: tuple[Mesh, ...], locality: Locality
) -> Board:
    return Board(width, partitions, meshes, locality)


@lru_cache(maxsize=4096)
def _least_distance(board: Board, size: int) -> int:
    return min(board.locality.rank(0, mask)[0] for mask in board._candidates(0, size))


@lru_cache(maxsize=1 << 16)
def _capacities(board: Board, busy: int) -> tuple[int, ...]:
    return tuple(board._capacity(busy, size) for size in board.sizes)


@lru_cache(maxsize=1 << 16)
def _choices(board: Board, busy: int, size: int) -> tuple[Choice, ...]:
    masks = board._candidates(busy, size)
    return tuple(sorted(board._choice(busy, mask) for mask in masks))
