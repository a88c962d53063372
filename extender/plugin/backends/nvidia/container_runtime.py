"""Reads from the host's configuration whether the container runtime will honour `injection`.

The files of containerd, CRI-O and NVIDIA's runtime lie in many places and can import each other.
So only what a file says outright counts as a fault, and doctor warns of the rest. Calls may block.
"""

import re
from pathlib import Path

from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.installation import DRIVER_READY, USE_THE_OPERATOR
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.settings import OPERATOR_TOOLKIT, NvidiaSettings

MANAGEMENT_KIND = "management.nvidia.com/gpu"
"""The only CDI kind that the GPU Operator's toolkit defines. It has no names for single GPUs."""

_ENGINE_CONFIGS = (
    # A distribution that brings its own containerd ignores the files of the host's.
    ("/var/lib/rancher/k3s/agent/etc/containerd/config.toml",),
    ("/var/lib/rancher/rke2/agent/etc/containerd/config.toml",),
    ("/var/snap/microk8s/current/args/containerd.toml",),
    ("/run/k0s/containerd-cri.toml", "/etc/k0s/containerd.d/*.toml"),
    (
        "/etc/containerd/config.toml",
        "/etc/containerd/conf.d/*.toml",
        "/etc/cri/conf.d/*.toml",
        "/etc/crio/crio.conf",
        "/etc/crio/crio.conf.d/*",
        "/etc/docker/daemon.json",
    ),
)
_RUNTIME_CONFIG = "nvidia-container-runtime/config.toml"
_HOOKS = "/usr/share/containers/oci/hooks.d/*nvidia*"
_UNLESS = "; if pods do get their GPUs, turn off verify_injection"


class Config:
    """Settings by their own key, whatever table they are in. The last one wins."""

    def __init__(self, host: Host, patterns: tuple[str, ...]) -> None:
        self.files = [file for pattern in patterns for file in host.matching(pattern)]
        self.text = re.sub(r"(?m)^\s*#.*", "", "\n".join(map(host.text, self.files)))

    def get(self, key: str) -> str | None:
        values = re.findall(rf"""(?m)^\s*"?{key}"?\s*[=:]\s*["']?([^"'\s,#]*)""", self.text)
        return values[-1] if values else None


def engine_config(host: Host) -> Config:
    """That of containerd, CRI-O or Docker."""
    configs = (Config(host, patterns) for patterns in _ENGINE_CONFIGS)
    return next((config for config in configs if config.files), Config(host, ()))


def needs_nvidia_runtime(settings: NvidiaSettings) -> bool:
    """Device nodes alone bring no libraries."""
    if settings.injection == "device-nodes":
        return not (settings.extra.mounts or settings.extra.cdi_devices)
    return settings.injection != "cdi"


def runtime_problem(settings: NvidiaSettings) -> Problem | None:
    """Why every container would start without its GPUs, or not start at all."""
    host = Host(settings.host_root)
    engine = engine_config(host)
    uses_cdi = settings.injection == "cdi" or settings.extra.cdi_devices
    if uses_cdi and engine.get("enable_cdi") == "false":
        return Problem(
            "containerd ignores CDI devices, because its configuration has enable_cdi = false",
            f"set that to true and restart containerd{_UNLESS}",
        )
    if not needs_nvidia_runtime(settings):
        return None
    runtime = Config(host, (str(_runtime_config(settings, host)),))
    if runtime.get("mode") == "cdi" and runtime.get("default-kind") == MANAGEMENT_KIND:
        return Problem(
            f"the GPU Operator uses CDI here, so injection: {settings.injection} gives pods no GPU",
            f"{USE_THE_OPERATOR}, and leave injection at its default{_UNLESS}",
        )
    if settings.injection == "device-nodes":
        return None  # Its pods may bring or mount the libraries themselves.
    if engine.files and not ("nvidia" in engine.text or runtime.files or host.matching(_HOOKS)):
        return Problem(
            f"injection: {settings.injection} needs NVIDIA's container runtime, which "
            f"{engine.files[0]} does not name",
            "install the NVIDIA Container Toolkit, or use injection: device-nodes with the "
            f"driver's libraries in extra.mounts{_UNLESS}",
        )
    return _unread_request(settings, runtime)


def _runtime_config(settings: NvidiaSettings, host: Host) -> Path:
    """The operator's toolkit stays on the disk after the operator has gone."""
    toolkit = settings.nvidia_ctk.parent if settings.nvidia_ctk else OPERATOR_TOOLKIT
    operators = toolkit / ".config" / _RUNTIME_CONFIG
    in_use = host.has(DRIVER_READY) and host.has(operators)
    return operators if in_use else Path("/etc", _RUNTIME_CONFIG)


def _unread_request(settings: NvidiaSettings, runtime: Config) -> Problem | None:
    reads_mounts = runtime.get("accept-nvidia-visible-devices-as-volume-mounts") == "true"
    if settings.injection == "volume-mounts":
        if runtime.files and not reads_mounts:
            return Problem(
                f"{runtime.files[0]} lacks accept-nvidia-visible-devices-as-volume-mounts = true",
                f"add that, or choose another injection{_UNLESS}",
            )
    elif runtime.get("accept-nvidia-visible-devices-envvar-when-unprivileged") == "false":
        return Problem(
            f"{runtime.files[0]} has NVIDIA_VISIBLE_DEVICES ignored in unprivileged containers",
            f"set injection to {'volume-mounts' if reads_mounts else 'cdi'}{_UNLESS}",
        )
    return None
