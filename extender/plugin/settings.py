"""The settings of `fabricfit plugin`."""

import os
import socket
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import Field, PositiveInt, model_validator

from extender.plugin.backends.ascend.settings import AscendSettings
from extender.plugin.backends.fabric_manager.settings import FabricManagerSettings
from extender.plugin.backends.nvml.settings import NvmlSettings
from extender.runtime.logs import LogSettings
from extender.runtime.settings import Listen, Seconds, Section


class ActivationSettings(Section):
    mode: Literal["managed", "static"] = "managed"
    """Managed switches partitions on and off. Static changes nothing and offers the active ones."""
    take_over: bool = False
    """Treat partitions that somebody else activated as ours, and so release the idle ones."""
    allocate_deadline: Seconds = Field(default=5.0, le=60)
    """How long Allocate waits for a partition. It then succeeds, and activation goes on."""
    start_deadline: Seconds = Field(default=20.0, lt=30)
    """How long a container's start waits for its partition before the kubelet must try again."""
    interval: Seconds = Field(default=2.0, le=30)
    """The time between looks at the fabric."""
    retry: Seconds = 5.0
    """The wait before a partition that failed is tried again. It doubles, up to 5 minutes."""


class DampingSettings(Section):
    faults: PositiveInt = 3
    """A device flaps from this many faults on, each within `window` of its last return."""
    window: Seconds = 600.0
    """How long a device must serve for its faults to be forgotten; also the longest probation."""
    probation: Seconds = 30.0
    """How long a flapping device must stay well before it returns. Each fault doubles it."""


BackendName = Literal["fabric-manager", "nvml", "ascend", "file"]


def _this_node() -> str:
    return os.environ.get("NODE_NAME") or socket.gethostname().lower()


class PluginSettings(Section):
    backend: BackendName
    """The kind of hardware."""
    node_name: str = Field(default_factory=_this_node, min_length=1)
    """This node's name in the cluster. By default $NODE_NAME, or else the host name."""
    kubelet_dir: Path = Path("/var/lib/kubelet")
    """The folder that holds device-plugins/. The kubelet's --root-dir does not move that."""
    pod_resources_dir: Path | None = None
    """For a kubelet with its own --root-dir: ROOT/pod-resources. By default in `kubelet_dir`."""
    kubeconfig: Path | None = None
    """By default $KUBECONFIG, then ~/.kube/config, then the pod's service account."""
    resource: str | None = Field(default=None, pattern=r"^[a-z0-9.-]+/[\w.-]+$")
    """The resource that pods ask for. By default the backend's usual one."""
    topology: Path | None = None
    """The file backend's topology record, as JSON or YAML."""
    state_dir: Path = Path("/var/lib/fabricfit")
    """A folder that outlasts reboots, for the withheld chips and what the backend has learned."""
    listen: Listen | None = None
    """Where to serve /metrics, /healthz and /readyz. By default nowhere."""
    log: LogSettings = LogSettings()
    activation: ActivationSettings = ActivationSettings()
    damping: DampingSettings = DampingSettings()
    fabric_manager: FabricManagerSettings = FabricManagerSettings()
    nvml: NvmlSettings = NvmlSettings()
    ascend: AscendSettings = AscendSettings()

    @property
    def pod_resources_folder(self) -> Path:
        return self.pod_resources_dir or self.kubelet_dir / "pod-resources"

    @model_validator(mode="before")
    @classmethod
    def _name_the_backends(cls, given: Any) -> Any:
        if isinstance(given, dict) and "backend" not in given:
            raise ValueError(
                f"name the hardware with --backend: {', '.join(get_args(BackendName))}"
            )
        return given
