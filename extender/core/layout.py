"""The names that one node gives to the positions and sets of its board."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from extender.core.board import Board, Mesh, bits
from extender.core.locality import LINK_WEIGHT, NUMA_WEIGHT, SWITCH_WEIGHT, Locality


class Device(NamedTuple):
    id: str
    module: int | None = None
    pci: str | None = None
    uuid: str | None = None
    numa: int | None = None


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
        groups: Iterable[tuple[Iterable[str], int]] = (),
    ) -> None:
        """A group is its devices and the links between each two; 0 for a shared PCIe switch."""
        self.resource = resource
        self.devices = tuple(devices)
        self._bit = {device.id: 1 << position for position, device in enumerate(devices)}
        self.partitions = tuple(Partition(number, self.mask(ids)) for number, ids in partitions)
        self.board = Board.of(
            len(devices),
            (partition.mask for partition in self.partitions),
            (Mesh(tuple(map(self.mask, cells)), frozenset(sizes)) for cells, sizes in meshes),
            self._locality(groups),
        )

    def mask(self, ids: Iterable[str]) -> int:
        """The set of these devices, less any that the node does not have."""
        mask = 0
        for device in ids:
            mask |= self._bit.get(device, 0)
        return mask

    def ids(self, mask: int) -> tuple[str, ...]:
        return tuple(self.devices[position].id for position in bits(mask))

    def numa_nodes(self, mask: int) -> list[int]:
        """The NUMA nodes of a set, or none if that of any device is unknown."""
        known = [node for at in bits(mask) if (node := self.devices[at].numa) is not None]
        return sorted(set(known)) if len(known) == mask.bit_count() else []

    def _locality(self, groups: Iterable[tuple[Iterable[str], int]]) -> Locality:
        numa_nodes: dict[int, int] = {}
        for device in self.devices:
            if device.numa is not None:
                numa_nodes[device.numa] = numa_nodes.get(device.numa, 0) | self._bit[device.id]
        weighted = [(mask, NUMA_WEIGHT) for mask in numa_nodes.values()]
        weighted += [
            (self.mask(ids), links * LINK_WEIGHT or SWITCH_WEIGHT) for ids, links in groups
        ]
        return Locality.of(len(self.devices), weighted)
