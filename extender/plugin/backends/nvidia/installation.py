"""Finds the driver on the host: its root, its libraries and its device nodes. Calls may block."""

import platform
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from extender.plugin.backends.nvidia.host import ROOT, Host
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.settings import NvidiaSettings
from extender.runtime.files import Stamp, stamp

DRIVER_READY = Path("/run/nvidia/validations/driver-ready")
"""The GPU Operator's validator writes it, and removes it before the driver is unloaded."""
DRIVER_CONTAINER = Path("/run/nvidia/driver")
USE_THE_OPERATOR = "set gpu_operator (in the chart, platform: gpu-operator)"

_LIBRARY_FOLDERS = (
    "usr/lib/{machine}-linux-gnu",  # Debian and Ubuntu
    "usr/lib/{machine}-linux-gnu/nvidia/current",
    "usr/lib64",  # RPM systems
    "lib64",  # A driver root of GKE's kind
    "home/kubernetes/bin/nvidia/lib64",
    "{machine}-bottlerocket-linux-gnu/sys-root/usr/lib/nvidia/tesla",
    "{machine}-bottlerocket-linux-gnu/sys-root/usr/lib/nvidia",
    "usr/local/glibc/usr/lib",  # Talos
    "usr/local/lib",
    "usr/local/lib/containers/nvidia-fabricmanager/usr/lib",
    "usr/lib",  # Last, because RPM systems keep their 32-bit libraries here.
)


class Installation(NamedTuple):
    """Both roots are paths on the host."""

    driver_root: Path
    dev_root: Path  # It holds dev/. A driver container has device nodes of its own.
    validated: Stamp = None


class LibraryFile(NamedTuple):
    """It differs from the last one whenever the library has to be loaded again."""

    path: str
    version: tuple[Stamp, ...] = ()


def validator_report(host: Host) -> dict[str, str]:
    """The variables in DRIVER_READY."""
    return dict(line.partition("=")[::2] for line in host.text(DRIVER_READY).splitlines())


def find_installation(settings: NvidiaSettings) -> Installation:
    host = Host(settings.host_root)
    if not settings.gpu_operator:
        root = settings.driver_root
        return Installation(root, root if host.has(root / "dev/nvidiactl") else ROOT)
    if (validated := stamp(host.path(DRIVER_READY))) is None:
        raise Problem(
            f"the GPU Operator's driver is not ready (the host has no {DRIVER_READY})",
            "wait for its driver and validator pods, and if they are ready, check host_root",
        )
    said = validator_report(host)
    root = Path(said.get("NVIDIA_DRIVER_ROOT") or DRIVER_CONTAINER)
    return Installation(root, Path(said.get("NVIDIA_DEV_ROOT") or root), validated)


def find_nvml(settings: NvidiaSettings) -> LibraryFile:
    driver = find_installation(settings)
    if found := find_library(settings, settings.nvml_library, [driver.driver_root]):
        return LibraryFile(found.path, (*found.version, driver.validated))
    if settings.gpu_operator:
        remedy = "wait for the driver pod, and mount the host's / with HostToContainer propagation"
    elif Host(settings.host_root).has(DRIVER_READY):
        remedy = USE_THE_OPERATOR
    else:
        remedy = "install the NVIDIA driver, or set driver_root or nvml_library"
    cause = f"{settings.nvml_library} is in no library folder under the host's {driver.driver_root}"
    raise Problem(cause, remedy)


def find_library(settings: NvidiaSettings, name: str, roots: Sequence[Path]) -> LibraryFile | None:
    host = Host(settings.host_root)
    if "/" in name:
        return LibraryFile(name, (stamp(Path(name)),))
    if host.root == ROOT and set(roots) == {ROOT}:
        return LibraryFile(name)  # The dynamic loader knows this system's folders best.
    for root in roots:
        for folder in _LIBRARY_FOLDERS:
            file = host.path(root / folder.format(machine=platform.machine()) / name)
            if version := stamp(file):
                return LibraryFile(str(file), (version,))
    return None


def find_device_nodes(settings: NvidiaSettings, driver: Installation, name: str) -> dict[str, str]:
    """For a name such as /dev/nvidia-fs*, the host's path of each node that matches."""
    relative = name.removeprefix("/dev/")
    nodes = sorted(node.relative_to(settings.dev_root) for node in settings.dev_root.glob(relative))
    found = {f"/dev/{node}": f"/dev/{node}" for node in nodes}
    if driver.dev_root != ROOT:
        for node in Host(settings.host_root).matching(f"{driver.dev_root}{name}"):
            found[f"/{node.relative_to(driver.dev_root)}"] = str(node)
    return found
