"""What virtual machines need: the IOMMU and vfio."""

import os
from collections.abc import Iterator
from pathlib import Path

from extender.plugin.backends.fabric_manager.board import on_baseboard
from extender.plugin.backends.nvidia import vfio
from extender.plugin.backends.nvidia.settings import NvidiaSettings
from extender.plugin.backends.nvidia.sysfs import VFIO_DRIVERS, Sysfs, read_line
from extender.plugin.doctor.checks import (
    Check,
    failed,
    passed,
    warned,
)


def check_passthrough(settings: NvidiaSettings) -> Iterator[Check]:
    if not (gpus := on_baseboard(Sysfs(settings.sys_root).gpus())):
        return
    if any(gpu.group is None for gpu in gpus):
        yield failed(
            "IOMMU",
            "the GPUs have no IOMMU groups",
            "enable VT-d or AMD-Vi in firmware, and on Intel boot with intel_iommu=on",
        )
    elif len({gpu.group for gpu in gpus}) < len(gpus):
        yield failed("IOMMU", "some GPUs share an IOMMU group", "enable ACS in firmware")
    else:
        iommufd = (settings.dev_root / Path(vfio.IOMMUFD).name).exists()
        yield passed("IOMMU", f"a group for each GPU, through {'iommufd' if iommufd else 'vfio'}")
    if unbound := [gpu.address for gpu in gpus if gpu.driver not in VFIO_DRIVERS]:
        yield failed(
            "vfio-pci",
            f"{', '.join(unbound)} are on another driver, or on none",
            "run driverctl set-override ADDRESS vfio-pci, or set runtime to container",
        )
    else:
        yield passed("vfio-pci", f"it has all {len(gpus)} GPUs")
    yield _check_processes(settings.proc_root)


def check_switch_drivers(settings: NvidiaSettings) -> Iterator[Check]:
    switches = Sysfs(settings.sys_root).switches()
    if taken := [each.address for each in switches if each.driver in VFIO_DRIVERS]:
        yield failed(
            "NVSwitch driver",
            f"{', '.join(taken)} are on vfio-pci, where Fabric Manager cannot reach them",
            "run driverctl unset-override ADDRESS, and under the GPU Operator, label the node "
            "nvidia.com/gpu.deploy.vfio-manager=false",
        )


def _check_processes(proc_root: Path) -> Check:
    """Only the host's own PID namespace has the kernel's threads."""
    if read_line(proc_root / "2/comm") == "kthreadd" and os.access(proc_root / "1/fd", os.R_OK):
        return passed("processes", f"{proc_root} shows which GPUs are open")
    return warned(
        "processes",
        f"{proc_root} does not show the host's processes, so a VM that outlives its pod is missed",
        "run as root with hostPID, or mount the host's /proc and set proc_root",
    )
