"""What differs between Kata, KubeVirt and plain containers: ids, health and replies.

The device ids are those of NVIDIA's plugin for the same runtime, so that the kubelet's records of
running pods keep their meaning when that plugin is replaced.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from extender.plugin.backends.base import ContainerEdits, Context
from extender.plugin.backends.fabric_manager.settings import FabricManagerSettings
from extender.plugin.backends.nvidia import cdi, containers, vfio
from extender.plugin.backends.nvidia.driver import DRIVER, Driver
from extender.plugin.backends.nvidia.holders import Holders
from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.module_maps import ModuleMap
from extender.plugin.backends.nvidia.sysfs import PciGpu


class Runtime(ABC):
    resource: str

    @abstractmethod
    async def look(self, gpus: Sequence[PciGpu], active: Collection[str]) -> set[str]:
        """Learn what the other methods answer from. Returns the addresses of the GPUs in use.

        `active` has the addresses of the GPUs in active partitions.
        """

    @abstractmethod
    async def in_use(self) -> set[str]: ...

    @abstractmethod
    def device_id(self, gpu: PciGpu) -> str | None:
        """None while the GPU is not in a state to have one."""

    @abstractmethod
    def fault(self, gpu: PciGpu) -> str | None: ...

    @abstractmethod
    def container_edits(self, devices: Mapping[str, PciGpu]) -> ContainerEdits: ...

    def modules(self) -> ModuleMap:
        return {}

    async def publish(self, devices: Mapping[str, PciGpu]) -> dict[str, str]:
        """Tell the runtime about the devices. Returns those that it cannot use, with the reason."""
        return {}

    async def close(self) -> None:  # noqa: B027
        pass


class Passthrough(Runtime):
    def __init__(self, settings: FabricManagerSettings, context: Context) -> None:
        self.resource = context.resource or vfio.RESOURCE
        self._settings = settings
        self._holders = Holders(settings.proc_root, settings.dev_root, context.clock)
        self._gpus: dict[str, PciGpu] = {}
        self._missing: set[str] = set()
        self._iommufd = False

    @abstractmethod
    def _nodes(self, gpu: PciGpu) -> list[str]: ...

    async def look(self, gpus: Sequence[PciGpu], active: Collection[str]) -> set[str]:
        self._gpus = {gpu.address: gpu for gpu in gpus}
        return await asyncio.to_thread(self._look)

    async def in_use(self) -> set[str]:
        return await asyncio.to_thread(self._in_use)

    def fault(self, gpu: PciGpu) -> str | None:
        if fault := vfio.passthrough_fault(gpu, self._gpus):
            return fault
        missing = [node for node in self._nodes(gpu) if node in self._missing]
        return f"{missing[0]} is missing" if missing else None

    def _look(self) -> set[str]:
        self._iommufd = self._exists(vfio.IOMMUFD)
        nodes = {node for gpu in self._gpus.values() for node in self._nodes(gpu)}
        self._missing = {node for node in nodes if not self._exists(node)}
        self._holders.sweep()
        return self._in_use()

    def _in_use(self) -> set[str]:
        held = self._holders.open_nodes()
        return {pci for pci, gpu in self._gpus.items() if not held.isdisjoint(vfio.own_nodes(gpu))}

    def _exists(self, node: str) -> bool:
        return (self._settings.dev_root / node.removeprefix("/dev/")).exists()


class Kata(Passthrough):
    def device_id(self, gpu: PciGpu) -> str | None:
        shared = any(other.address in self._gpus for other in gpu.companions)
        return None if shared else vfio.kata_id(gpu, self._iommufd)

    def fault(self, gpu: PciGpu) -> str | None:
        if (fault := super().fault(gpu)) or gpu.cdev or not self._iommufd:
            return fault
        return f"{vfio.IOMMUFD} exists, but the kernel gives this GPU no iommufd node"

    def container_edits(self, devices: Mapping[str, PciGpu]) -> ContainerEdits:
        return vfio.vfio_grant(map(self._nodes, devices.values()), {})

    async def publish(self, devices: Mapping[str, PciGpu]) -> dict[str, str]:
        nodes = {name: self._nodes(gpu) for name, gpu in devices.items()}
        return await asyncio.to_thread(self._publish, nodes)

    def _publish(self, nodes: Mapping[str, Sequence[str]]) -> dict[str, str]:
        # Kata's Rust runtime, unlike the CDI library, lets /etc/cdi override the other folder.
        static_dir = Host(self._settings.host_root).path(cdi.STATIC_DIR)
        overridden = cdi.misdefined(static_dir, self.resource, nodes)
        return overridden | cdi.publish(self._settings.cdi_dir, self.resource, nodes)

    def _nodes(self, gpu: PciGpu) -> list[str]:
        return vfio.kata_nodes(gpu, self._iommufd)


class KubeVirt(Passthrough):
    _with_iommufd: frozenset[str] = frozenset()

    def device_id(self, gpu: PciGpu) -> str:
        return gpu.address

    def container_edits(self, devices: Mapping[str, PciGpu]) -> ContainerEdits:
        addresses = {vfio.kubevirt_variable(self.resource): ",".join(devices)}
        return vfio.vfio_grant(map(self._nodes, devices.values()), addresses)

    def _nodes(self, gpu: PciGpu) -> list[str]:
        return vfio.kubevirt_nodes(gpu, gpu.address in self._with_iommufd)

    def _look(self) -> set[str]:
        """A kernel can have iommufd but no vfio nodes for it, and KubeVirt does without them."""
        self._with_iommufd = frozenset(
            pci
            for pci, gpu in self._gpus.items()
            if gpu.cdev and all(map(self._exists, vfio.kubevirt_nodes(gpu, iommufd=True)))
        )
        return super()._look()


class Container(Runtime):
    def __init__(self, settings: FabricManagerSettings, context: Context) -> None:
        self.resource = context.resource or containers.RESOURCE
        self._driver = Driver(settings, context.clock, hold=True)
        self._injector = containers.Injector(settings, context.clock)
        self._active: Collection[str] = ()

    async def look(self, gpus: Sequence[PciGpu], active: Collection[str]) -> set[str]:
        # A GPU joins the fabric a little after its partition is activated.
        unsettled = active != self._active or any(
            self._driver.registering(gpu) or self._driver.fabric_fault(gpu)
            for pci, gpu in self._driver.gpus.items()
            if pci in active
        )
        await self._driver.poll(gpus, detailed=unsettled)
        self._active = active
        return {pci for pci, gpu in self._driver.gpus.items() if gpu.busy}

    async def in_use(self) -> set[str]:
        busy = await self._driver.busy()
        return {pci for pci, gpu in self._driver.gpus.items() if gpu.uuid in busy}

    def device_id(self, gpu: PciGpu) -> str | None:
        reading = self._driver.gpus.get(gpu.address)
        return reading.uuid if reading and reading.uuid != gpu.address else None

    def fault(self, gpu: PciGpu) -> str | None:
        if (reading := self._driver.gpus.get(gpu.address)) is None:
            return f"it is bound to {gpu.driver or 'no driver'}; bind it to {DRIVER}"
        if (fault := self._driver.fault(reading)) or gpu.address not in self._active:
            return fault
        return self._driver.fabric_fault(reading)

    def container_edits(self, devices: Mapping[str, PciGpu]) -> ContainerEdits:
        return self._injector.container_edits(list(devices))

    async def publish(self, devices: Mapping[str, PciGpu]) -> dict[str, str]:
        return await self._injector.prepare(self._driver.gpus.values())

    def modules(self) -> ModuleMap:
        return self._driver.modules()

    async def close(self) -> None:
        await self._driver.aclose()


def open_runtime(settings: FabricManagerSettings, context: Context) -> Runtime:
    match settings.runtime:
        case "kata":
            return Kata(settings, context)
        case "kubevirt":
            return KubeVirt(settings, context)
        case "container":
            return Container(settings, context)
