"""What the fabric-manager backend needs of Fabric Manager and of the module map."""

from collections.abc import Iterator

from extender.plugin.backends.fabric_manager.fabric import API_SOCKET, FabricManager
from extender.plugin.backends.fabric_manager.libnvfm import Look, NoLibrary, WrongMode
from extender.plugin.backends.fabric_manager.modules import Finding
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.doctor.checks import (
    Check,
    can_create_in,
    failed,
    failed_with,
    passed,
    warned,
)
from extender.plugin.ownership import STATE_FILE
from extender.plugin.settings import PluginSettings


async def check_service(fabric: FabricManager, settings: PluginSettings) -> list[Check]:
    """Each check needs the one before it, so they stop at the first failure."""
    library = passed("libnvfm", f"{settings.fabric_manager.library} loads")
    service = passed("Fabric Manager", f"it answers at {settings.fabric_manager.address}")
    try:
        look = await fabric.look()
    except NoLibrary as problem:
        return [failed_with("libnvfm", problem)]
    except WrongMode as problem:
        return [library, service, failed_with("fabric mode", problem)]
    except Problem as problem:
        return [library, failed_with("Fabric Manager", problem)]
    mode = passed("fabric mode", f"Shared NVSwitch, with {len(look.table.partitions)} partitions")
    return [library, service, mode, *_check_switches(look), _check_active(look, settings)]


def check_socket_name(address: str) -> Iterator[Check]:
    if address.endswith("/run/nvidia-fabricmanager/socket"):
        yield warned(
            "API socket",
            f"NVIDIA's toolkit mounts {address} into GPU containers, which could switch partitions",
            f"make FM_CMD_UNIX_SOCKET_PATH and the address {API_SOCKET}",
        )


def check_map(finding: Finding) -> Check:
    if problem := finding.problem or finding.bad_file:
        return failed_with("module map", problem)
    return passed("module map", f"{len(finding.modules)} module ids from {finding.source}")


def check_state_dir(settings: PluginSettings) -> Check:
    if can_create_in(settings.state_dir):
        return passed("state folder", f"{settings.state_dir} is writable")
    return failed(
        "state folder",
        f"cannot write to {settings.state_dir}",
        "run as root, or set state_dir to a folder that outlasts reboots",
    )


def _check_switches(look: Look) -> Iterator[Check]:
    if look.failed_switches:
        yield warned(
            "NVSwitches",
            f"{', '.join(look.failed_switches)} have failed links, which costs bandwidth",
            "read Fabric Manager's log, and restart it after the repair",
        )


def _check_active(look: Look, settings: PluginSettings) -> Check:
    name, activation = "active partitions", settings.activation
    numbers = ", ".join(map(str, sorted(look.table.active)))
    if activation.mode == "static" and not numbers:
        remedy = "activate some with fmpm -a, or set activation.mode to managed"
        return failed(name, "none, and static mode offers only active ones", remedy)
    # Once the plugin has run here, it knows which are its own and reports the others itself.
    first_run = not (settings.state_dir / STATE_FILE).exists()
    if numbers and first_run and activation.mode == "managed" and not activation.take_over:
        return warned(
            name,
            f"{numbers} stay active unless a pod has them, and rule out the sets that they overlap",
            "set activation.take_over to release them, or activation.mode to static to keep them",
        )
    return passed(name, numbers or "none")
