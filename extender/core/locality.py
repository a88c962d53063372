"""How close together the devices of a set are. It ranks valid sets, and makes none valid.

Closeness is summed over every two devices of a set. Any direct link counts for more than a shared
NUMA node, and that for more than a shared PCIe switch. Sets are bitmasks, as on a Board.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import comb

# Each weight exceeds all that the smaller ones can add up to on a node of 64 devices.
SWITCH_WEIGHT = 1
NUMA_WEIGHT = 1 << 24
LINK_WEIGHT = 1 << 48

_EFFORT = 1 << 16  # About the most steps spent on one search.

Rank = tuple[int, int, int]
"""(distance, free groups split, closeness to the devices left free). Distance is -closeness."""


@dataclass(frozen=True, slots=True)
class Locality:
    groups: tuple[tuple[int, int], ...] = ()  # (devices, weight), largest group first.

    @classmethod
    def of(cls, width: int, groups: Iterable[tuple[int, int]]) -> "Locality":
        """A group of one device, or of all, tells no two sets apart and is left out."""
        weights: Counter[int] = Counter()
        for mask, weight in groups:
            if 1 < mask.bit_count() < width:
                weights[mask] += weight
        return cls(tuple(sorted(weights.items(), key=lambda each: (-each[0].bit_count(), each))))

    def rank(self, busy: int, mask: int) -> Rank:
        closeness = splits = to_free = 0
        for group, weight in self.groups:
            if taken := (group & mask).bit_count():
                left = (group & ~busy).bit_count() - taken
                closeness += weight * comb(taken, 2)
                to_free += weight * taken * left
                if left and not group & busy:
                    splits += weight
        return -closeness, splits, to_free

    def smallest_group(self, mask: int) -> int | None:
        """The smallest group that contains the whole set."""
        return next((group for group, _ in reversed(self.groups) if group & mask == mask), None)

    def closest(self, cells: Sequence[int], busy: int, size: int) -> int:
        """The union of these free cells that has this size and the best rank. One must exist.

        The cells are decided one by one, a group's together. Two partial sets have the same
        future if they take equally many devices from each group that is still undecided, so only
        the better one is kept. That leaves a handful where groups nest. Where many groups cross,
        the worst partial sets are dropped as well, and the result may fall short of the best.
        """
        ordered = sorted(
            cells, key=lambda cell: ([not cell & group for group, _ in self.groups], cell)
        )
        most = max(1, _EFFORT // (len(cells) * size * len(self.groups)))
        decided, undecided = 0, sum(cells)
        partial = [(self.rank(busy, 0), 0)]
        for cell in ordered:
            decided, undecided = decided | cell, undecided & ~cell
            begun = [group for group, _ in self.groups if group & decided and group & undecided]
            grown = [
                (self.rank(busy, mask | cell), mask | cell)
                for _, mask in partial
                if (mask | cell).bit_count() <= size
            ]
            by_size: dict[int, dict[tuple[int, ...], tuple[Rank, int]]] = {}
            for rank, mask in sorted(partial + grown):
                if (mask | undecided).bit_count() >= size:
                    kept = by_size.setdefault(mask.bit_count(), {})
                    if len(kept) < most:
                        shares = tuple([(mask & group).bit_count() for group in begun])
                        kept.setdefault(shares, (rank, mask))
            partial = [each for kept in by_size.values() for each in kept.values()]
        return partial[0][1]


NO_LOCALITY = Locality()
