"""fabricfit.io/topology: a node's devices and the sets of them that work."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Annotated, Self

from pydantic import Field, PositiveInt, field_validator, model_validator

from extender.core import layout
from extender.records.base import MOST_DEVICES, DeviceId, Part, Record, Whole
from extender.records.pci import normalise_pci

MOST_PARTITIONS = 1024
MOST_MESHES = 32
MOST_GROUPS = 256

DeviceSet = Annotated[tuple[DeviceId, ...], Field(min_length=1, max_length=MOST_DEVICES)]


class Device(Part):
    id: DeviceId
    module: Whole | None = None
    pci: str | None = Field(default=None, max_length=128)
    numa: Whole | None = None
    uuid: str | None = Field(default=None, max_length=128)

    @field_validator("pci")
    @classmethod
    def _as_sysfs_spells_it(cls, pci: str) -> str:
        return normalise_pci(pci) or pci

    def to_layout(self) -> layout.Device:
        numa = None if self.numa is None or self.numa < 0 else self.numa  # sysfs says -1 for none.
        return layout.Device(self.id, self.module, self.pci, self.uuid, numa)


class Partition(Part):
    id: Whole | None = None
    devices: DeviceSet


class Mesh(Part):
    cells: tuple[DeviceSet, ...] = Field(max_length=MOST_DEVICES)
    sizes: tuple[PositiveInt, ...] = Field(max_length=MOST_DEVICES)


class Group(Part):
    """Devices that reach each other faster than they reach the rest. It makes no set valid."""

    devices: DeviceSet
    links: int = Field(default=0, ge=0, le=1024)
    """The direct links, such as NVLinks, between each two. With none, they share a PCIe switch."""


class Topology(Record):
    KEY = "fabricfit.io/topology"

    resource: str = Field(min_length=1, max_length=317)
    devices: tuple[Device, ...] = Field(max_length=MOST_DEVICES, fail_fast=True)
    partitions: tuple[Partition, ...] = Field(
        default=(), max_length=MOST_PARTITIONS, fail_fast=True
    )
    meshes: tuple[Mesh, ...] = Field(default=(), max_length=MOST_MESHES, fail_fast=True)
    groups: tuple[Group, ...] = Field(default=(), max_length=MOST_GROUPS, fail_fast=True)

    @model_validator(mode="after")
    def _sets_name_real_devices_once(self) -> Self:
        _refuse_repeats("devices lists device", (device.id for device in self.devices))
        _refuse_repeats("partitions lists id", (p.id for p in self.partitions if p.id is not None))
        known = {device.id for device in self.devices}
        sets = [(f"partition {p.id}", p.devices) for p in self.partitions]
        sets += [("a mesh", sum(mesh.cells, ())) for mesh in self.meshes]
        sets += [("a group", group.devices) for group in self.groups]
        for name, members in sets:
            _refuse_repeats(f"{name} lists device", members)
            if strangers := set(members) - known:
                raise ValueError(f"{name} names device {min(strangers)!r}, which is not in devices")
        return self

    def to_layout(self) -> layout.Layout:
        return layout.Layout(
            self.resource,
            [device.to_layout() for device in self.devices],
            [(partition.id, partition.devices) for partition in self.partitions],
            [(mesh.cells, mesh.sizes) for mesh in self.meshes],
            [(group.devices, group.links) for group in self.groups],
        )


def _refuse_repeats(what: str, items: Iterable[Hashable]) -> None:
    listed = list(items)
    if len(set(listed)) < len(listed):
        raise ValueError(f"{what} {Counter(listed).most_common(1)[0][0]!r} more than once")
