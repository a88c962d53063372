"""Gives GPUs to virtual machines, through IOMMU groups or iommufd."""

from collections.abc import Collection, Iterable, Sequence

from extender.plugin.backends.base import ContainerEdits
from extender.plugin.backends.nvidia.libnvml import FELL_OFF
from extender.plugin.backends.nvidia.sysfs import VFIO_DRIVERS, Function, PciGpu

RESOURCE = "nvidia.com/pgpu"
IOMMUFD = "/dev/iommu"
CONTAINER = "/dev/vfio/vfio"
SHARED_NODES = frozenset({CONTAINER, IOMMUFD})

_PERMISSIONS = "mrw"
_SHARE_A_GROUP = VFIO_DRIVERS | {None, "pci-stub", "pcieport"}


def _cdev_nodes(functions: Iterable[Function]) -> list[str]:
    return [f"/dev/vfio/devices/{each.cdev}" for each in functions if each.cdev]


def own_nodes(gpu: PciGpu) -> list[str]:
    """The nodes through which a process can hold this GPU."""
    return [f"/dev/vfio/{gpu.group}", *_cdev_nodes([gpu])]


def kata_id(gpu: PciGpu, iommufd: bool) -> str | None:
    return (gpu.cdev and gpu.cdev.removeprefix("vfio")) if iommufd else gpu.group


def kata_nodes(gpu: PciGpu, iommufd: bool) -> list[str]:
    return _cdev_nodes([gpu]) if iommufd else [CONTAINER, f"/dev/vfio/{gpu.group}"]


def kubevirt_nodes(gpu: PciGpu, iommufd: bool) -> list[str]:
    modern = [IOMMUFD, *_cdev_nodes([gpu, *gpu.companions])] if iommufd else []
    return [CONTAINER, f"/dev/vfio/{gpu.group}", *modern]


def kubevirt_variable(resource: str) -> str:
    return f"PCI_RESOURCE_{resource.upper().replace('/', '_').replace('.', '_')}"


def vfio_grant(nodes: Iterable[Sequence[str]], variables: dict[str, str]) -> ContainerEdits:
    once = dict.fromkeys(node for group in nodes for node in group)
    return ContainerEdits(variables=variables, device_nodes=list(once), permissions=_PERMISSIONS)


def passthrough_fault(gpu: PciGpu, all_gpus: Collection[str]) -> str | None:
    """Why the kernel would not hand this GPU to a VM."""
    if not gpu.answers:
        return FELL_OFF
    if gpu.group is None:
        return "it has no IOMMU group; enable the IOMMU in firmware and on the kernel command line"
    if gpu.driver not in VFIO_DRIVERS:
        return f"it is bound to {gpu.driver or 'no driver'}; bind it to vfio-pci"
    for other in gpu.companions:
        shared = f"it shares IOMMU group {gpu.group} with {other.address}"
        if other.address in all_gpus:
            return f"{shared}, another GPU; enable ACS in firmware"
        if other.driver not in _SHARE_A_GROUP:
            return f"{shared}, which is bound to {other.driver}; bind that to vfio-pci too"
    return None
