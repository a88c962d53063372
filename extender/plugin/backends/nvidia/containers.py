"""Gives GPUs to plain containers, and finds the GPUs that a container would not really get."""

import asyncio
from collections.abc import Collection, Hashable, Sequence
from pathlib import Path

from extender.plugin.backends.base import ContainerEdits, Mount
from extender.plugin.backends.nvidia import cdi
from extender.plugin.backends.nvidia.cdi_generator import CdiGenerator
from extender.plugin.backends.nvidia.container_runtime import runtime_problem
from extender.plugin.backends.nvidia.extras import Extras, find_extras
from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.installation import (
    Installation,
    find_device_nodes,
    find_installation,
    find_nvml,
)
from extender.plugin.backends.nvidia.libnvml import Reading
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.settings import NvidiaSettings
from extender.runtime.files import stamp
from extender.runtime.loops import Clock

RESOURCE = "nvidia.com/gpu"

_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_REQUESTS = "/var/run/nvidia-container-devices"  # NVIDIA's runtime reads the names mounted here.
_NEEDED_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm")
_CONTROL_NODES = (*_NEEDED_NODES, "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")


class Injector:
    def __init__(self, settings: NvidiaSettings, clock: Clock) -> None:
        self._settings = settings
        self._verifies = settings.verify_injection and settings.host_root is not None
        self._generator = None
        if settings.nvidia_ctk and settings.generates_cdi_spec:
            self._generator = CdiGenerator(settings, settings.nvidia_ctk, clock)
        self._own_node: dict[str, str] = {}  # By UUID.
        self._nodes: dict[str, str] = {}  # The driver's, with the host's path of each.
        self._extras = Extras()

    async def prepare(self, gpus: Collection[Reading]) -> dict[str, str]:
        """Returns why a container would not get a GPU, by UUID. A Problem concerns them all."""
        self._own_node |= {g.uuid: f"/dev/nvidia{g.minor}" for g in gpus if g.minor is not None}
        # The rest are withheld anyway, and nvidia-ctk would fail on them.
        uuids = [gpu.uuid for gpu in gpus if gpu.reachable and not gpu.mig]
        if not uuids:
            return {}
        driver = await asyncio.to_thread(self._look)
        faults = await asyncio.to_thread(self._faults, uuids)
        if self._generator:
            files = await asyncio.to_thread(self._driver_files)
            state = driver, files, *((uuid, self._own_node.get(uuid)) for uuid in uuids)
            if await self._generator.refresh(driver, uuids, state, faulty=bool(faults)):
                faults = await asyncio.to_thread(self._faults, uuids)
            if self._generator.problem:
                faults = dict.fromkeys(faults, str(self._generator.problem))
        if self._verifies:
            await asyncio.to_thread(self._verify_node)
        return faults

    def container_edits(self, uuids: Sequence[str]) -> ContainerEdits:
        settings, extras = self._settings, self._extras
        variables, nodes = {_VISIBLE: ",".join(uuids)}, dict(extras.device_nodes)
        mounts, cdi_devices = list(extras.mounts), list(settings.extra.cdi_devices)
        match settings.injection:
            case "variable" if settings.imex_channels:
                variables["NVIDIA_IMEX_CHANNELS"] = ",".join(map(str, settings.imex_channels))
            case "cdi":
                # CUDA images set the variable to "all", which NVIDIA's runtime would obey as well.
                variables[_VISIBLE] = "void"
                cdi_devices[:0] = (f"{settings.cdi_kind}={uuid}" for uuid in uuids)
            case "volume-mounts":
                variables[_VISIBLE] = _REQUESTS
                names = [*uuids, *(f"imex/{channel}" for channel in settings.imex_channels)]
                mounts += [Mount("/dev/null", f"{_REQUESTS}/{name}") for name in names]
            case "device-nodes":
                wanted = [node for node in _CONTROL_NODES if node in self._nodes]
                wanted += [self._own_node[uuid] for uuid in uuids if uuid in self._own_node]
                nodes = {node: self._nodes.get(node, node) for node in wanted} | nodes
        return ContainerEdits(
            variables=variables | extras.variables,
            device_nodes=list(nodes),
            host_paths={node: on_host for node, on_host in nodes.items() if on_host != node},
            cdi_devices=cdi_devices,
            mounts=mounts,
        )

    def _look(self) -> Installation:
        driver = find_installation(self._settings)
        self._nodes = find_device_nodes(self._settings, driver, "/dev/nvidia*")
        self._extras = find_extras(self._settings, driver)
        return driver

    def _driver_files(self) -> Hashable:
        """A spec has the nodes' numbers, and nvidia-uvm gets a new one whenever it is loaded."""
        host = Host(self._settings.host_root)
        nodes = {node: stamp(host.path(on_host)) for node, on_host in self._nodes.items()}
        return find_nvml(self._settings), *nodes.items()

    def _faults(self, uuids: Sequence[str]) -> dict[str, str]:
        settings, own = self._settings, self._own_node
        if not (self._verifies or self._generator):
            return {}
        if settings.injection == "device-nodes":
            return {
                uuid: f"the host has no {own.get(uuid, 'device node')} for it; run nvidia-smi there"
                for uuid in uuids
                if own.get(uuid) not in self._nodes
            }
        if settings.injection != "cdi":
            return {}
        resolver = self._resolver()
        remedy = "delete that spec" if self._generator else _regenerate(settings.cdi_dir)
        return {
            uuid: f"{fault}; {remedy}"
            for uuid in uuids
            if (fault := resolver.fault(f"{settings.cdi_kind}={uuid}", own.get(uuid)))
        }

    def _verify_node(self) -> None:
        if problem := runtime_problem(self._settings) or next(iter(self._extras.missing), None):
            raise problem
        for node in _NEEDED_NODES if self._settings.injection == "device-nodes" else ():
            if node not in self._nodes:
                raise Problem(f"the host has no {node}", "run nvidia-modprobe -u -c 0 there")
        resolver = self._resolver()
        for device in self._settings.extra.cdi_devices:
            if fault := resolver.fault(device):
                raise Problem(fault, "generate its spec, or correct extra.cdi_devices")

    def _resolver(self) -> cdi.Resolver:
        return cdi.Resolver(Host(self._settings.host_root), self._settings.cdi_dir)


def _regenerate(folder: Path) -> str:
    return (
        f"keep one spec, from nvidia-ctk cdi generate --output={folder}/nvidia.yaml, "
        "or set nvidia_ctk or gpu_operator to have the plugin write it"
    )
