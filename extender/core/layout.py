"""The names that one node gives to the positions and sets of its board."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from extender.core.board import Board, Mesh, bits


class Device(NamedTuple):
    id: str
    module: int | None = None
    pci: str | None = None
    uuid: str | None = None


class Partition(NamedTuple):
    id: int | None
    mask: int


class Layout:
    __slots__ = ("_bit", "board", "devices", "partitions", "resource")

    def __init__(
        self,
        resource: str,
        devices: Sequence[Device],
        partitions: Iterable[tuple[int | None, Iterable[str]]] = (),
        meshes: Iterable[tuple[Iterable[Iterable[str]], Iterable[int]]] = (),
    ) -> None:
        self.resource = resource
        self.devices = tuple(devices)
        self._bit = {device.id: 1 << position for position, device in enumerate(devices)}
        self.partitions = tuple(Partition(number, self.mask(ids)) for number, ids in partitions)
        self.board = Board.of(
            len(devices),
            (partition.mask for partition in self.partitions),
            (Mesh(tuple(map(self.mask, cells)), frozenset(sizes)) for cells, sizes in meshes),
        )

    def mask(self, ids: Iterable[str]) -> int:
        """The set of these devices, less any that the node does not have."""
        mask = 0
        for device in ids:
            mask |= self._bit.get(device, 0)
        return mask

    def ids(self, mask: int) -> tuple[str, ...]:
        return tuple(self.devices[position].id for position in bits(mask))
