"""Arranges a board's devices so that the sets that work together stand side by side."""

from functools import lru_cache
from typing import NamedTuple

from extender.core.board import Board, bits, union


class Group(NamedTuple):
    """Devices that belong together. One with no parts is a single device."""

    mask: int
    parts: tuple["Group", ...] = ()

    def positions(self) -> list[int]:
        """Its devices, in drawing order."""
        if not self.parts:
            return list(bits(self.mask))
        return [position for part in self.parts for position in part.positions()]


@lru_cache(maxsize=1024)
def arrange(board: Board) -> Group:
    """The whole board as nested groups.

    Sets may cross, and a drawing cannot. Meshes and then the larger partitions get their place
    first, and a set that crosses one already placed is left out.
    """
    meshes = [union(mesh.cells) for mesh in board.meshes]
    cells = [cell for mesh in board.meshes for cell in mesh.cells]
    partitions = sorted(board.partitions, key=lambda mask: (-mask.bit_count(), mask))
    placed: list[int] = []
    for mask in dict.fromkeys([*meshes, *cells, *partitions]):
        if mask.bit_count() > 1 and all(mask & other in (0, mask, other) for other in placed):
            placed.append(mask)
    return _group(board.everything, sorted(placed, key=int.bit_count, reverse=True))


def _group(mask: int, largest_first: list[int]) -> Group:
    if mask.bit_count() < 2:
        return Group(mask)
    inside = [other for other in largest_first if other & mask == other != mask]
    parts, left = [], mask
    for other in inside:
        if other & left:
            parts.append(_group(other, inside))
            left &= ~other
    parts += [Group(1 << position) for position in bits(left)]
    return Group(mask, tuple(sorted(parts, key=lambda part: part.mask & -part.mask)))
