"""Serves the devices that a topology file lists, and follows the file as it changes."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, ValidationError

from extender.plugin.backends.base import Backend, ContainerEdits, Context, Discovery
from extender.records.base import LARGEST_RECORD, BadRecord, DeviceId, Part
from extender.records.topology import Topology
from extender.runtime.errors import UserError, describe
from extender.runtime.files import read_mapping, stamp


class _Exposure(Part):
    device_nodes: tuple[str, ...] = ()
    variables: dict[str, str] = Field(default_factory=dict)


class _DeviceExtras(_Exposure):
    id: DeviceId
    withheld: str = ""


class _Extras(_Exposure):
    """The keys that a file may have beyond those of the record."""

    devices: tuple[_DeviceExtras, ...]


def _read(path: Path, resource: str | None) -> tuple[Topology, _Extras]:
    document = read_mapping(path)
    if not document:
        raise UserError(f"{path} is empty; it must hold a topology record")
    if resource:
        document["resource"] = resource
    try:
        topology, extras = Topology.from_document(document), _Extras.model_validate(document)
    except BadRecord as error:
        raise UserError(f"{path}{str(error).removeprefix(Topology.KEY)}") from error
    except ValidationError as error:
        raise UserError(f"{path} is invalid ({describe(error)}); correct it") from error
    if flaw := _flaw(topology):
        raise UserError(f"{path} {flaw}")
    return topology, extras


def _flaw(topology: Topology) -> str | None:
    """What would make a well-formed record useless to a kubelet or a container."""
    if "/" not in topology.resource:
        return "names a resource with no domain; write one such as nvidia.com/gpu"
    if any("," in device.id for device in topology.devices):
        return "has a comma in a device's id, and FABRICFIT_DEVICES separates ids by commas"
    if topology.devices and not (topology.partitions or topology.meshes):
        return "lists no valid set; add partitions or meshes, or check how those keys are spelled"
    if len(topology.dump()) > LARGEST_RECORD:
        return f"makes a record larger than {LARGEST_RECORD >> 10} KiB; list fewer sets, or a mesh"
    return None


class FileBackend(Backend):
    tick = 1.0

    def __init__(self, path: Path, resource: str | None) -> None:
        self._path, self._resource = path, resource
        self._stamp = stamp(path)
        self._topology, self._extras = _read(path, resource)
        self._fault: str | None = None

    async def discover(self) -> Discovery:
        await asyncio.to_thread(self._follow)
        return Discovery(
            topology=self._topology,
            withheld={each.id: each.withheld for each in self._extras.devices if each.withheld},
            blocked=self._fault,
        )

    def container_edits(self, devices: Sequence[str]) -> ContainerEdits:
        """A variable that several devices set gets their values, separated by commas."""
        parts = [self._extras, *(each for each in self._extras.devices if each.id in devices)]
        values: dict[str, list[str]] = {}
        for part in parts:
            for name, value in part.variables.items():
                values.setdefault(name, []).append(value)
        return ContainerEdits(
            variables={name: ",".join(each) for name, each in values.items()},
            device_nodes=list(dict.fromkeys(node for part in parts for node in part.device_nodes)),
        )

    def _follow(self) -> None:
        """A file that has turned bad blocks the node; the last good one stays in force."""
        before, self._stamp = self._stamp, stamp(self._path)
        if before == self._stamp and not self._fault:
            return
        try:
            self._topology, self._extras = _read(self._path, self._resource)
            self._fault = None
        except UserError as error:
            self._fault = str(error)


def open_backend(settings: Path | None, context: Context) -> Backend:
    if settings is None:
        raise UserError("the file backend needs a topology record; name it with --topology")
    return FileBackend(settings, context.resource)
