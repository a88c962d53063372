"""What Kata needs in order to find a pod's GPUs: PodResources, its own settings and CDI."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import grpc

from extender.kubelet import podresources_pb2 as pb
from extender.kubelet.channels import open_channel
from extender.kubelet.podresources_pb2_grpc import PodResourcesListerStub
from extender.plugin.backends.nvidia import cdi
from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.settings import NvidiaSettings
from extender.plugin.backends.nvidia.sysfs import read_line
from extender.plugin.doctor.checks import (
    Check,
    can_create_in,
    failed,
    failed_because,
    passed,
    warned,
)

_CONFIG_FOLDERS = (
    "/etc/kata-containers",
    "/opt/kata/share/defaults/kata-containers",
    "/usr/share/defaults/kata-containers",
)
_NEEDED_KEYS = ("cold_plug_vfio", "pod_resource_api_sock")
_TIMEOUT = 5.0


def check_cdi(settings: NvidiaSettings, kind: str, nodes: Mapping[str, Sequence[str]]) -> Check:
    folder = settings.cdi_dir
    if not can_create_in(folder):
        return failed("CDI", f"cannot write to {folder}", "run as root, or correct cdi_dir")
    static_dir = Host(settings.host_root).path(cdi.STATIC_DIR)
    if wrong := cdi.misdefined(static_dir, kind, nodes) | cdi.misdefined(folder, kind, nodes):
        return failed_because("CDI", f"{kind}={min(wrong)}: {wrong[min(wrong)]}")
    return passed("CDI", f"the spec for {kind} can be written to {folder}")


def check_configuration(host: Host) -> Iterator[Check]:
    """Which file a pod's runtime class uses cannot be seen from here, so any will do."""
    files = [file for folder in _CONFIG_FOLDERS for file in host.path(folder).rglob("*.toml")]
    text = "\n".join(map(read_line, files))
    unset = [
        key for key in _NEEDED_KEYS if not re.search(rf'(?m)^\s*{key}\s*=\s*"(?!"|no-port)', text)
    ]
    if files and unset:
        yield warned(
            "Kata",
            f"none of its configurations sets {' or '.join(unset)}, so VMs would get no GPU",
            "use one of Kata's runtime classes for NVIDIA GPUs, such as kata-qemu-nvidia-gpu",
        )


async def check_pod_resources_get(socket: Path) -> Check:
    name = "PodResources Get"
    async with open_channel(socket) as channel:
        try:
            await PodResourcesListerStub(channel).Get(pb.GetPodResourcesRequest(), timeout=_TIMEOUT)
        except grpc.aio.AioRpcError as error:
            if error.code() == grpc.StatusCode.UNIMPLEMENTED or "disabled" in str(error.details()):
                return failed(
                    name,
                    "the kubelet refuses the call with which Kata finds a pod's GPUs",
                    "turn on its feature gate KubeletPodResourcesGet, or use Kubernetes 1.34",
                )
            if "not found" not in str(error.details()):  # The request names no pod.
                detail = f"the kubelet gave no answer ({error.code().name})"
                return warned(name, detail, "run doctor again, and read the kubelet's log")
    return passed(name, "the kubelet answers it")
