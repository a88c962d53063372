"""The nodes that passed kube-scheduler's own filters for a pod.

Thousands of waiting pods may each have been offered thousands of nodes, so an offer is a byte
per node against a roster that they share.
"""

from collections.abc import Collection, Iterator
from itertools import compress


class FeasibleNodes(Collection[str]):
    __slots__ = ("_flags", "_positions", "_size")

    def __init__(self, positions: dict[str, int], flags: bytes) -> None:
        self._positions = positions
        self._flags = flags
        self._size = flags.count(1)

    def __contains__(self, name: object) -> bool:
        position = self._positions.get(str(name), len(self._flags))
        return position < len(self._flags) and self._flags[position] == 1

    def __iter__(self) -> Iterator[str]:
        return compress(self._positions, self._flags)

    def __len__(self) -> int:
        return self._size


class NodeIndex:
    """Makes offers. The same nodes twice running give the same object, which suits a memo."""

    _SLACK = 1024

    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._last = FeasibleNodes(self._positions, b"")
        self._last_names: set[str] = set()

    def offer(self, names: set[str], fleet_size: int) -> FeasibleNodes:
        if names == self._last_names:
            return self._last
        if len(self._positions) > 2 * fleet_size + self._SLACK:
            self._positions = {}  # Mostly nodes that have left. Older offers keep the old roster.
        positions = self._positions
        for name in sorted(names - positions.keys()):
            positions[name] = len(positions)
        flags = bytes(map(names.__contains__, positions))
        self._last, self._last_names = FeasibleNodes(positions, flags), names
        return self._last
