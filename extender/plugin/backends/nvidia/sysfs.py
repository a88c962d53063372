"""The node's NVIDIA GPUs as the kernel sees them. Every call here may block."""

import os
from dataclasses import dataclass
from pathlib import Path

from extender.records.pci import normalise_pci

VFIO_DRIVERS = frozenset({"vfio-pci", "nvgrace_gpu_vfio_pci"})

_NVIDIA = "0x10de"
_GPU_CLASSES = ("0x030000", "0x030200")
_NVSWITCH_CLASS = "0x068000"
_SILENCE = b"\xff\xff"


@dataclass(frozen=True)
class Function:
    """One PCI function."""

    address: str
    driver: str | None
    cdev: str | None  # Its iommufd node, such as vfio3. The number is not the IOMMU group's.


@dataclass(frozen=True)
class PciGpu(Function):
    model: str
    numa: int | None
    group: str | None
    companions: tuple[Function, ...]  # The other members of its IOMMU group.
    answers: bool
    bridges: tuple[str, ...]  # The PCI bridges above it: its root port, then any switches' ports.


class Sysfs:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._devices = root / "bus/pci/devices"
        self._is_gpu: dict[tuple[str, int], bool] = {}

    def gpus(self) -> list[PciGpu]:
        """In PCI order. A server has hundreds of functions, so each is classified only once."""
        try:
            with os.scandir(self._devices) as entries:
                present = [(entry.name, entry.inode()) for entry in entries]
        except OSError:
            present = []
        known = self._is_gpu
        self._is_gpu = {
            entry: known[entry] if entry in known else self._classify(entry[0]) for entry in present
        }
        return [self._gpu(address) for (address, _), gpu in sorted(self._is_gpu.items()) if gpu]

    def switches(self) -> list[Function]:
        """The NVSwitches. From Blackwell on they are not on the bus."""
        return [
            self._function(address)
            for address in sorted(_names(self._devices))
            if read_line(self.folder(address) / "vendor") == _NVIDIA
            and read_line(self.folder(address) / "class") == _NVSWITCH_CLASS
        ]

    def product(self) -> str:
        return read_line(self._root / "class/dmi/id/product_name")

    def folder(self, address: str) -> Path:
        return self._devices / address

    def _classify(self, address: str) -> bool:
        folder = self.folder(address)
        return (
            read_line(folder / "vendor") == _NVIDIA
            and read_line(folder / "class") in _GPU_CLASSES
            and not (folder / "physfn").is_symlink()
        )

    def _function(self, address: str) -> Function:
        folder = self.folder(address)
        cdev = min(_names(folder / "vfio-dev"), default=None)
        return Function(address, _link_name(folder / "driver"), cdev)

    def _gpu(self, address: str) -> PciGpu:
        folder = self.folder(address)
        itself = self._function(address)
        numa = read_line(folder / "numa_node")
        members = sorted(_names(folder / "iommu_group/devices"))
        return PciGpu(
            address,
            itself.driver,
            itself.cdev,
            model=read_line(folder / "device").removeprefix("0x"),
            numa=int(numa) if numa.isdecimal() else None,
            group=_link_name(folder / "iommu_group"),
            companions=tuple(self._function(other) for other in members if other != address),
            answers=_live_vendor(folder) != _SILENCE,
            bridges=_bridges(folder),
        )


def read_line(path: Path) -> str:
    """A kernel attribute, or "" where there is none."""
    try:
        return path.read_bytes().decode(errors="replace").strip()
    except OSError:
        return ""


def _live_vendor(folder: Path) -> bytes:
    """`vendor` is a copy from boot. `config` asks the device, and reads all ones if it has left."""
    try:
        with (folder / "config").open("rb", buffering=0) as config:
            return config.read(2)
    except OSError:
        return b""


def _bridges(folder: Path) -> tuple[str, ...]:
    try:
        return tuple(part for part in folder.readlink().parent.parts if normalise_pci(part))
    except OSError:
        return ()


def _link_name(path: Path) -> str | None:
    try:
        return path.readlink().name
    except OSError:
        return None


def _names(folder: Path) -> list[str]:
    try:
        return [entry.name for entry in folder.iterdir()]
    except OSError:
        return []
