"""The kubelet's side of the node."""

import re
from collections.abc import Iterator
from pathlib import Path

from extender.plugin.doctor.checks import Check, failed, passed, warned
from extender.plugin.sockets import is_served

_VENDOR_PLUGIN = re.compile("nvidia|sandbox|kubevirt-G[A-Z][0-9]|ascend|davinci", re.IGNORECASE)


def check_kubelet(kubelet_dir: Path) -> Iterator[Check]:
    for name in ("device-plugins", "pod-resources"):
        socket = kubelet_dir / name / "kubelet.sock"
        if is_served(socket):
            yield passed(f"{name} socket", f"the kubelet serves {socket}")
        else:
            yield failed(
                f"{name} socket",
                f"cannot connect to {socket}",
                "run as root while the kubelet runs, and give its --root-dir as --kubelet-dir",
            )
    sockets = sorted((kubelet_dir / "device-plugins").glob("*"))
    if rivals := [s.name for s in sockets if _VENDOR_PLUGIN.search(s.name) and is_served(s)]:
        yield warned(
            "other plugins",
            f"another GPU plugin serves {', '.join(rivals)}",
            "stop it on this node before fabricfit's starts; its pods keep running",
        )
