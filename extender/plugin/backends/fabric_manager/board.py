"""Joins Fabric Manager's table to the GPUs, on their module ids."""

from collections import Counter
from collections.abc import Mapping, Sequence

from extender.plugin.backends.fabric_manager.libnvfm import Look
from extender.plugin.backends.fabric_manager.memory import KnownGpu, Learned
from extender.plugin.backends.nvidia.sysfs import PciGpu
from extender.records.topology import Device, Partition, Topology

UNSUPPORTED = "Fabric Manager does not support it, after a failure of a GPU, link or switch"


def on_baseboard(gpus: Sequence[PciGpu]) -> list[PciGpu]:
    """A baseboard's GPUs are of one model. Any other is a card in a slot."""
    usual = Counter(gpu.model for gpu in gpus).most_common(1)
    return [gpu for gpu in gpus if gpu.model == usual[0][0]]


def known_gpus(
    present: Sequence[PciGpu],
    ids: Mapping[str, str | None],
    modules: Mapping[str, int],
    before: Learned,
) -> tuple[KnownGpu, ...]:
    """Every GPU that is or should be there, in PCI order.

    One that cannot tell its id keeps the last, unless another has been given that since.
    """
    last = {gpu.pci: gpu for gpu in before.gpus}
    models = {gpu.pci: gpu.model for gpu in before.gpus} | {g.address: g.model for g in present}

    def name(address: str) -> str:
        kept = last[address].id if address in last else None
        return ids.get(address) or (kept if kept and kept not in ids.values() else address)

    return tuple(
        KnownGpu(pci=pci, model=models.get(pci), module=modules.get(pci), id=name(pci))
        for pci in sorted({*ids, *modules})
    )


def topology(resource: str, board: Learned, present: Sequence[PciGpu]) -> Topology:
    numa = {gpu.address: gpu.numa for gpu in present}
    devices = tuple(
        Device(id=gpu.id or gpu.pci, module=gpu.module, pci=gpu.pci, numa=numa.get(gpu.pci))
        for gpu in board.gpus
    )
    by_module = {device.module: device.id for device in devices}
    partitions = tuple(
        Partition(id=number, devices=tuple(by_module[module] for module in members))
        for number, members in sorted(board.partitions.items())
        if members and by_module.keys() >= set(members)
    )
    return Topology(resource=resource, devices=devices, partitions=partitions)


def fabric_fault(device: Device, layout: Topology, look: Look | None) -> str | None:
    if look and (ports := look.failed_gpus.get(device.pci or "")):
        return f"Fabric Manager found its NVLinks {', '.join(map(str, ports))} failed"
    unsupported = look.unsupported if look else {}
    if not any(
        device.id in each.devices for each in layout.partitions if each.id not in unsupported
    ):
        return "it is in no partition that Fabric Manager supports"
    return None
