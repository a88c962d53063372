"""The kubelet's side of the node."""

import re
from collections.abc import Iterator
from pathlib import Path

from extender.plugin.backends.nvidia.sysfs import read_line
from extender.plugin.doctor.checks import Check, failed, passed
from extender.plugin.settings import PluginSettings
from extender.plugin.sockets import is_served

USUAL_ROOT = Path("/var/lib/kubelet")


def find_kubelet_root(proc_root: Path) -> Path | None:
    """The kubelet's --root-dir on the host, from the sockets in the host's network namespace."""
    found = re.search(r"(?m) (/\S*)/pod-resources/[^/\s]+$", read_line(proc_root / "1/net/unix"))
    return Path(found[1]) if found else None


def check_kubelet(settings: PluginSettings, kubelet_root: Path | None) -> Iterator[Check]:
    yield _check_socket(
        "device-plugins",
        settings.kubelet_dir / "device-plugins",
        "give --kubelet-dir the folder that holds device-plugins/, which --root-dir does not move",
    )
    root = kubelet_root or "ROOT"
    yield _check_socket(
        "pod-resources",
        settings.pod_resources_folder,
        f"for a kubelet with --root-dir={root}, give --pod-resources-dir {root}/pod-resources "
        f"(in the chart, hostPaths.kubeletRootDir: {root})",
    )


def _check_socket(name: str, folder: Path, remedy: str) -> Check:
    socket = folder / "kubelet.sock"
    if is_served(socket):
        return passed(f"{name} socket", f"the kubelet serves {socket}")
    remedy = f"run as root while the kubelet runs, and {remedy}"
    return failed(f"{name} socket", f"cannot connect to {socket}", remedy)
