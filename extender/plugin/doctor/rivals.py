"""Finds the device plugins and DRA drivers that would hand out the same devices.

They are known by their sockets' names. Asking one for its devices would not be harmless, since
NVIDIA's plugin sends each change of health to only one of those who listen.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from extender.plugin.doctor.checks import Check, failed, passed, warned
from extender.plugin.settings import PluginSettings
from extender.plugin.sockets import is_served


class Rival(NamedTuple):
    socket: str  # A pattern for the start of its name.
    backends: tuple[str, ...]
    remedy: str


def _stop(operand: str) -> str:
    return f"stop it on this node (under the GPU Operator, nvidia.com/gpu.deploy.{operand}=false)"


_NVIDIA = ("fabric-manager", "nvml")
_PLUGINS = (
    Rival("nvidia-|nvidiaGPU", _NVIDIA, _stop("device-plugin")),
    Rival("sandbox-", _NVIDIA, _stop("kata-sandbox-device-plugin")),
    Rival("kubevirt-[A-Z]{2}[0-9]{3}", _NVIDIA, _stop("sandbox-device-plugin")),
    Rival(
        r"kubevirt-nvidia\.com",
        _NVIDIA,
        "drain the node, since KubeVirt has other device ids, and set externalResourceProvider",
    ),
    Rival("(?i).*(ascend|davinci)|npu[.-]", ("ascend",), "stop it on this node"),
)
# NVIDIA's other DRA driver, compute-domain.nvidia.com, hands out no GPU.
_DRA_DRIVERS = (
    Rival(
        r"gpu\.nvidia\.com-",
        _NVIDIA,
        f"{_stop('dra-driver')}, or set resources.gpus.enabled=false in its chart",
    ),
)


def check_rivals(settings: PluginSettings, kubelet_roots: Iterable[Path]) -> list[Check]:
    registries = dict.fromkeys(root / "plugins_registry" for root in kubelet_roots)
    plugins = [settings.kubelet_dir / "device-plugins"]
    checks = [
        *_check("other plugins", _PLUGINS, plugins, settings.backend),
        *_check("DRA driver", _DRA_DRIVERS, registries, settings.backend),
    ]
    if checks or not is_served(plugins[0] / "kubelet.sock"):
        return checks
    return [passed("other plugins", "no vendor's plugin for these devices was found")]


def _check(
    name: str, rivals: Iterable[Rival], folders: Iterable[Path], backend: str
) -> Iterator[Check]:
    sockets = [socket for folder in folders for socket in folder.glob("*.sock")]
    for rival in rivals:
        live = {s.name for s in sockets if re.match(rival.socket, s.name) and is_served(s)}
        detail = f"{', '.join(sorted(live))} is served, so two would hand out the same devices"
        if live and backend in rival.backends:
            yield failed(name, detail, rival.remedy)
        elif live and backend == "file":  # Its devices may be of any kind.
            yield warned(name, f"{detail}, if they are the file's", rival.remedy)
