"""The lab's usual topology, and a judge of sets that owes nothing to the core."""

from collections.abc import Collection

from extender.lab.api import Json
from extender.records.boards import TABLES

RESOURCE = "nvidia.com/pgpu"

_H100_MODULES = (2, 4, 1, 3, 7, 5, 6, 8)
_H100_BUSES = ("19", "3b", "4c", "5d", "9b", "bb", "cb", "db")


def h100(resource: str = RESOURCE) -> Json:
    """An HGX H100 whose devices "0" to "7" are modules 2 4 1 3 7 5 6 8.

    By device id its pairs are therefore 0+1, 2+3, 4+5 and 6+7.
    """
    id_of = {module: str(index) for index, module in enumerate(_H100_MODULES)}
    return {
        "version": 1,
        "resource": resource,
        "devices": [
            {"id": str(index), "module": module, "pci": f"0000:{bus}:00.0", "numa": index // 4}
            for index, (module, bus) in enumerate(zip(_H100_MODULES, _H100_BUSES, strict=True))
        ],
        "partitions": [
            {"id": number, "devices": sorted(id_of[module] for module in modules)}
            for number, modules in TABLES["hgx-h100"].items()
        ],
    }


def device_ids(topology: Json) -> list[str]:
    return [device["id"] for device in topology["devices"]]


def is_valid_set(topology: Json, devices: Collection[str]) -> bool:
    """Whether these are a listed partition, or whole cells of one mesh in a listed size."""
    wanted = set(devices)
    if len(wanted) != len(devices):
        return False
    if any(wanted == set(partition["devices"]) for partition in topology.get("partitions", [])):
        return True
    return any(
        len(wanted) in mesh["sizes"]
        and wanted == {device for cell in mesh["cells"] if wanted >= set(cell) for device in cell}
        for mesh in topology.get("meshes", [])
    )
