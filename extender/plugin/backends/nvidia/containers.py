"""Gives GPUs to plain containers."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from extender.plugin.backends.base import ContainerEdits
from extender.plugin.backends.nvidia.libnvml import Reading
from extender.plugin.backends.nvidia.settings import NvidiaSettings

RESOURCE = "nvidia.com/gpu"
CDI_KIND = "nvidia.com/gpu"  # What `nvidia-ctk cdi generate` writes.

_VISIBLE = "NVIDIA_VISIBLE_DEVICES"
_CONTROL_NODES = ("nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-modeset")


def control_nodes(dev_root: Path) -> list[str]:
    return [f"/dev/{name}" for name in _CONTROL_NODES if (dev_root / name).exists()]


def container_grant(
    settings: NvidiaSettings, uuids: Sequence[str], gpus: Iterable[Reading], control: Sequence[str]
) -> ContainerEdits:
    if settings.injection == "cdi":
        # CUDA images set the variable to "all", which NVIDIA's runtime would obey as well.
        names = [f"{CDI_KIND}={uuid}" for uuid in uuids]
        return ContainerEdits(variables={_VISIBLE: "void"}, cdi_devices=names)
    variables = {_VISIBLE: ",".join(uuids)}
    if settings.injection == "variable":
        return ContainerEdits(variables=variables)
    own = [f"/dev/nvidia{gpu.minor}" for gpu in gpus if gpu.uuid in uuids and gpu.minor is not None]
    return ContainerEdits(variables=variables, device_nodes=[*control, *own])
