"""The nodes that passed kube-scheduler's own filters for a pod.

Thousands of waiting pods may each have thousands of feasible nodes, so each set is a byte per node
against a shared index, and equal sets are one object.
"""

from collections.abc import Collection, Iterator
from itertools import compress
from weakref import WeakValueDictionary

_FEW = 8  # So few names take less room as a plain set.
_SLACK = 1024


class FeasibleNodes(Collection[str]):
    __slots__ = ("__weakref__", "_flags", "_positions", "_size")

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
    def __init__(self) -> None:
        self._positions: dict[str, int] = {}
        self._made: WeakValueDictionary[bytes, FeasibleNodes] = WeakValueDictionary()
        self._last: tuple[set[str], Collection[str]] = set(), ()

    def compact(self, names: set[str], fleet_size: int) -> Collection[str]:
        if len(names) <= _FEW:
            return tuple(sorted(names))
        if names == self._last[0]:
            return self._last[1]
        if len(self._positions) > 2 * fleet_size + _SLACK:  # Most of its nodes have left.
            self._positions, self._made = {}, WeakValueDictionary()
        positions = self._positions
        for name in sorted(names.difference(positions)):
            positions[name] = len(positions)
        marks = bytearray(len(positions))
        for name in names:
            marks[positions[name]] = 1
        flags = bytes(marks)
        self._last = names, self._made.setdefault(flags, FeasibleNodes(positions, flags))
        return self._last[1]
