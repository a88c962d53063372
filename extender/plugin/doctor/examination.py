"""Runs the checks that the chosen backend calls for, and the backend's own survey."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from extender.plugin.backends.base import Backend, Discovery
from extender.plugin.backends.fabric_manager.backend import FabricManagerBackend
from extender.plugin.backends.registry import open_backend
from extender.plugin.doctor.checks import Check, failed_because
from extender.plugin.doctor.containers import check_containers
from extender.plugin.doctor.devices import check_survey
from extender.plugin.doctor.fabric import check_map, check_service, check_state_dir
from extender.plugin.doctor.kubelet import check_kubelet
from extender.plugin.doctor.passthrough import check_cdi, check_passthrough
from extender.plugin.settings import PluginSettings
from extender.runtime.errors import UserError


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
                examination = await _examine_hardware(backend, settings)
            finally:
                await backend.close()
    examination.checks += check_kubelet(settings.kubelet_dir)
    return examination


def _open_harmless(settings: PluginSettings, scratch: Path) -> Backend:
    """What a survey would write goes to the scratch folder, and it switches nothing."""
    for file in settings.state_dir.glob("*.json"):
        with suppress(OSError):
            shutil.copy(file, scratch)
    own = settings.nvml if settings.backend == "nvml" else settings.fabric_manager
    with suppress(OSError):
        shutil.copytree(own.cdi_dir, scratch / "cdi")
    harmless = {
        "state_dir": scratch,
        "fabric_manager": settings.fabric_manager.model_copy(update={"cdi_dir": scratch / "cdi"}),
        "nvml": settings.nvml.model_copy(update={"cdi_dir": scratch / "cdi"}),
        "ascend": settings.ascend.model_copy(update={"device_share": False}),
    }
    return open_backend(settings.model_copy(update=harmless), changed=lambda: None)


async def _examine_hardware(backend: Backend, settings: PluginSettings) -> Examination:
    discover = await backend.discover()
    may_be_empty = settings.backend == "nvml" and settings.nvml.composable
    checks = []
    if isinstance(backend, FabricManagerBackend):
        checks = await _check_board(backend, discover, settings)
    elif settings.backend == "nvml":
        checks = await check_containers(settings.nvml, may_be_empty=may_be_empty)
    said = {f"{check.detail}; {check.remedy}" for check in checks}
    if discover.blocked not in said:
        checks += check_survey(discover, may_be_empty=may_be_empty)
    return Examination(checks, discover)


async def _check_board(
    backend: FabricManagerBackend, discover: Discovery, settings: PluginSettings
) -> list[Check]:
    own = settings.fabric_manager
    checks = await check_service(backend.fabric, settings)
    if backend.finding:
        checks.append(check_map(backend.finding))
    if own.runtime == "container":
        checks += await check_containers(own, may_be_empty=False)
    else:
        checks += check_passthrough(own)
    if own.runtime == "kata" and (topology := discover.topology):
        nodes = {
            each.id: backend.container_edits([each.id]).device_nodes for each in topology.devices
        }
        checks.append(check_cdi(own, topology.resource, nodes))
    return [*checks, check_state_dir(settings)]
