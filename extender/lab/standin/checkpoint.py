"""The file in which the kubelet keeps its allocations across restarts."""

import base64
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

FILE_NAME = "kubelet_internal_checkpoint"
_NO_NUMA_NODE = "-1"


@dataclass(frozen=True)
class Allocation:
    uid: str
    container: str
    resource: str
    ids: tuple[str, ...]
    reply: bytes


def write(
    folder: Path, allocations: Iterable[Allocation], registered: Mapping[str, list[str]]
) -> None:
    entries = [
        {
            "PodUID": allocation.uid,
            "ContainerName": allocation.container,
            "ResourceName": allocation.resource,
            "DeviceIDs": {_NO_NUMA_NODE: allocation.ids},
            "AllocResp": base64.b64encode(allocation.reply).decode(),
        }
        for allocation in allocations
    ]
    # Go writes an empty list as null. The checksum is of Go's own structures, so it is left at 0.
    data = {"PodDeviceEntries": entries or None, "RegisteredDevices": registered}
    draft = folder.parent / f".{FILE_NAME}"
    draft.write_text(json.dumps({"Data": data, "Checksum": 0}))
    draft.replace(folder / FILE_NAME)


def read(folder: Path) -> tuple[list[Allocation], list[str]]:
    """The allocations, and the names of the resources that had registered."""
    if not (folder / FILE_NAME).exists():
        return [], []
    data = json.loads((folder / FILE_NAME).read_text())["Data"]
    allocations = [
        Allocation(
            entry["PodUID"],
            entry["ContainerName"],
            entry["ResourceName"],
            tuple(entry["DeviceIDs"][_NO_NUMA_NODE]),
            base64.b64decode(entry["AllocResp"]),
        )
        for entry in data["PodDeviceEntries"] or []
    ]
    return allocations, list(data["RegisteredDevices"])
