"""Runs the checks that the chosen backend calls for, and the backend's own survey."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field, replace
from operator import methodcaller
from pathlib import Path

from extender.plugin.backends.base import Backend, Discovery
from extender.plugin.backends.fabric_manager.backend import FabricManagerBackend
from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.settings import NvidiaSettings
from extender.plugin.backends.registry import open_backend
from extender.plugin.doctor import kata
from extender.plugin.doctor.checks import Check, failed_because
from extender.plugin.doctor.containers import check_containers
from extender.plugin.doctor.devices import check_survey
from extender.plugin.doctor.fabric import (
    check_map,
    check_service,
    check_socket_name,
    check_state_dir,
)
from extender.plugin.doctor.kubelet import USUAL_ROOT, check_kubelet, find_kubelet_root
from extender.plugin.doctor.passthrough import check_passthrough, check_switch_drivers
from extender.plugin.doctor.rivals import check_rivals
from extender.plugin.settings import PluginSettings
from extender.plugin.sockets import is_served
from extender.runtime.errors import UserError

_CDI = "cdi"


@dataclass
class Examination:
    checks: list[Check]
    discover: Discovery = field(default_factory=lambda: Discovery(topology=None))

    @property
    def failures(self) -> int:
        return sum(check.outcome == "failed" for check in self.checks)


async def examine(settings: PluginSettings) -> Examination:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            backend = _open_harmless(settings, Path(scratch))
        except UserError as error:
            examination = Examination([failed_because("backend", str(error))])
        else:
            try:
                examination = await _examine_hardware(backend, settings, Path(scratch, _CDI))
            finally:
                await backend.close()
    examination.checks += await _check_neighbours(settings)
    return examination


def _nvidia_section(settings: PluginSettings) -> NvidiaSettings | None:
    return {"nvml": settings.nvml, "fabric-manager": settings.fabric_manager}.get(settings.backend)


def _uses_kata(settings: PluginSettings) -> bool:
    return settings.backend == "fabric-manager" and settings.fabric_manager.runtime == "kata"


def _open_harmless(settings: PluginSettings, scratch: Path) -> Backend:
    """What a survey would write goes to the scratch folder, and it switches nothing."""
    for file in settings.state_dir.glob("*.json"):
        with suppress(OSError):
            shutil.copy(file, scratch)
    harmless = {
        "state_dir": scratch,
        "ascend": settings.ascend.model_copy(update={"device_share": False}),
    }
    nvidia = _nvidia_section(settings)
    if nvidia and (nvidia.generates_cdi_spec or _uses_kata(settings)):
        with suppress(OSError):
            shutil.copytree(nvidia.cdi_dir, scratch / _CDI)
        section = settings.backend.replace("-", "_")
        harmless[section] = nvidia.model_copy(update={"cdi_dir": scratch / _CDI})
    return open_backend(settings.model_copy(update=harmless), changed=lambda: None)


async def _examine_hardware(
    backend: Backend, settings: PluginSettings, scratch_cdi_dir: Path
) -> Examination:
    discover = await backend.discover()
    may_be_empty = settings.backend == "nvml" and settings.nvml.composable
    checks = []
    if isinstance(backend, FabricManagerBackend):
        checks = await _check_board(backend, discover, settings, scratch_cdi_dir)
    elif settings.backend == "nvml":
        checks = await check_containers(settings.nvml, scratch_cdi_dir, may_be_empty=may_be_empty)
    said = {f"{check.detail}; {check.remedy}" for check in checks}
    if discover.blocked not in said:
        checks += check_survey(discover, may_be_empty=may_be_empty)
    if nvidia := _nvidia_section(settings):
        # A spec that was read from its copy goes by its own name.
        rename = methodcaller("replace", str(scratch_cdi_dir), str(nvidia.cdi_dir))
        checks = [replace(check, detail=rename(check.detail)) for check in checks]
        withheld = {device: rename(why) for device, why in discover.withheld.items()}
        discover = replace(discover, withheld=withheld)
    return Examination(checks, discover)


async def _check_board(
    backend: FabricManagerBackend,
    discover: Discovery,
    settings: PluginSettings,
    scratch_cdi_dir: Path,
) -> list[Check]:
    own = settings.fabric_manager
    checks = [*check_switch_drivers(own), *await check_service(backend.fabric, settings)]
    if backend.finding:
        checks.append(check_map(backend.finding))
    if own.runtime == "container":
        checks += check_socket_name(own.address)
        checks += await check_containers(own, scratch_cdi_dir, may_be_empty=False)
    else:
        checks += check_passthrough(own)
    if own.runtime == "kata":
        checks += kata.check_configuration(Host(own.host_root))
        if topology := discover.topology:
            ids = [device.id for device in topology.devices]
            nodes = {each: backend.container_edits([each]).device_nodes for each in ids}
            checks.append(kata.check_cdi(own, topology.resource, nodes))
    return [*checks, check_state_dir(settings)]


async def _check_neighbours(settings: PluginSettings) -> list[Check]:
    """The kubelet, and whatever else offers it devices."""
    roots, on_host = [settings.kubelet_dir, settings.pod_resources_folder.parent], None
    if nvidia := _nvidia_section(settings):
        # A pod mounts two of the kubelet's folders, and sees the rest through the host's /.
        on_host = find_kubelet_root(nvidia.proc_root)
        if nvidia.host_root:
            roots += map(Host(nvidia.host_root).path, filter(None, [USUAL_ROOT, on_host]))
    checks = list(check_kubelet(settings, on_host))
    socket = settings.pod_resources_folder / "kubelet.sock"
    if _uses_kata(settings) and is_served(socket):
        checks.append(await kata.check_pod_resources_get(socket))
    return checks + check_rivals(settings, roots)
