"""What every GPU container gets besides its GPUs: GDS, RDMA, GDRCopy, IMEX and `extra`."""

from dataclasses import dataclass, field
from typing import NamedTuple

from extender.plugin.backends.base import Mount
from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.installation import Installation, find_device_nodes
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.settings import NvidiaSettings, parse_mount

IMEX_CHANNEL = "/dev/nvidia-caps-imex-channels/channel"


class Feature(NamedTuple):
    setting: str
    module: str  # The GPU Operator turns the feature on when this kernel module is loaded.
    device_nodes: tuple[str, ...]
    files: tuple[str, ...] = ()  # Mounted from the driver's root, where it has them.


FEATURES = (
    Feature("gds", "nvidia_fs", ("/dev/nvidia-fs*",), ("run/udev", "etc/cufile.json")),
    Feature("mofed", "nvidia_fs", ("/dev/infiniband/uverbs*", "/dev/infiniband/rdma_cm")),
    Feature("gdrcopy", "gdrdrv", ("/dev/gdrdrv",)),
)


@dataclass
class Extras:
    variables: dict[str, str] = field(default_factory=dict)
    device_nodes: dict[str, str] = field(default_factory=dict)  # With the host's path of each.
    mounts: list[Mount] = field(default_factory=list)
    missing: list[Problem] = field(default_factory=list)
    """What the settings ask for and the host lacks."""


def is_loaded(settings: NvidiaSettings, feature: Feature) -> bool:
    return (settings.sys_root / "module" / feature.module).exists()


def is_on(settings: NvidiaSettings, feature: Feature) -> bool:
    chosen: bool | None = getattr(settings, feature.setting)
    return settings.gpu_operator and is_loaded(settings, feature) if chosen is None else chosen


def find_extras(settings: NvidiaSettings, driver: Installation) -> Extras:
    """It may block."""
    host, extras = Host(settings.host_root), Extras()
    # Otherwise NVIDIA's runtime makes the container, and adds whatever the variables ask for.
    by_ourselves = settings.injection in ("cdi", "device-nodes")

    def add_nodes(name: str, asked_by: str | None) -> None:
        found = find_device_nodes(settings, driver, name)
        extras.device_nodes |= found
        if asked_by and not found:
            remedy = f"load the driver that makes it, or change the setting {asked_by}"
            extras.missing.append(Problem(f"the host has no {name}", remedy))

    for feature in (each for each in FEATURES if is_on(settings, each)):
        extras.variables[f"NVIDIA_{feature.setting.upper()}"] = "enabled"
        if by_ourselves:
            for name in feature.device_nodes:
                add_nodes(name, feature.setting if getattr(settings, feature.setting) else None)
            files = {f"/{file}": driver.driver_root / file for file in feature.files}
            extras.mounts += [Mount(str(at), to) for to, at in files.items() if host.has(at)]
    for channel in settings.imex_channels if by_ourselves else ():
        add_nodes(f"{IMEX_CHANNEL}{channel}", "imex_channels")
    for name in settings.extra.device_nodes:
        add_nodes(name, "extra.device_nodes")
    for mount in map(parse_mount, settings.extra.mounts):
        extras.mounts.append(mount)
        if not host.has(mount.host_path):
            cause = f"the host has no {mount.host_path}"
            extras.missing.append(Problem(cause, "correct the setting extra.mounts"))
    extras.variables |= settings.extra.variables
    return extras
