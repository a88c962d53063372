"""Pods as a node knows them, and the statuses that it reports for them."""

import datetime
import threading
from dataclasses import dataclass, field
from enum import Enum, auto

from extender.kubelet import deviceplugin_pb2 as pb
from extender.lab.api import Json
from extender.lab.cluster import name_of

_DECIMAL_SUFFIXES = {"k": "e3", "M": "e6", "G": "e9"}


def timestamp() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


class Role(Enum):
    INIT = auto()
    SIDECAR = auto()
    APP = auto()


@dataclass
class Container:
    """A container, and what the device plugins gave it."""

    name: str
    image: str
    role: Role
    limits: dict[str, int]
    ids: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    devices: list[str] = field(default_factory=list)
    """Host paths of device nodes."""
    mounts: list[str] = field(default_factory=list)
    """Host paths."""
    cdi: list[str] = field(default_factory=list)
    annotations: dict[str, str] = field(default_factory=dict)
    starts: int = 0
    state: Json = field(default_factory=lambda: {"waiting": {"reason": "ContainerCreating"}})

    @property
    def running(self) -> bool:
        return "running" in self.state

    @property
    def waiting(self) -> bool:
        return "waiting" in self.state

    def receive(self, ids: list[str], reply: pb.ContainerAllocateResponse) -> None:
        self.ids = sorted(self.ids + ids)
        self.env |= reply.envs
        self.annotations |= reply.annotations
        self.devices += [device.host_path for device in reply.devices]
        self.mounts += [mount.host_path for mount in reply.mounts]
        self.cdi += [device.name for device in reply.cdi_devices]

    def wait(self, reason: str = "ContainerCreating", message: str = "") -> None:
        self.state = {"waiting": {"reason": reason, "message": message}}

    def start(self) -> None:
        self.starts += 1
        self.state = {"running": {"startedAt": timestamp()}}

    def exit(self, code: int) -> None:
        ending = {"exitCode": code, "reason": "Error" if code else "Completed"}
        started = self.state.get("running", {})
        self.state = {"terminated": ending | started | {"finishedAt": timestamp()}}

    def status(self) -> Json:
        return {
            "name": self.name,
            "image": self.image,
            "imageID": "",
            "state": self.state,
            "started": self.running,
            "ready": "terminated" in self.state if self.role is Role.INIT else self.running,
            "restartCount": max(self.starts - 1, 0),
        }


class Workload:
    """One pod on the node. Set `changed` after altering it, to wake its worker."""

    def __init__(self, pod: Json) -> None:
        self.pod = pod
        self.uid: str = pod["metadata"]["uid"]
        self.name = name_of(pod)
        self.containers = [
            *(
                _container(spec, Role.SIDECAR if spec.get("restartPolicy") else Role.INIT)
                for spec in pod["spec"].get("initContainers", [])
            ),
            *(_container(spec, Role.APP) for spec in pod["spec"]["containers"]),
        ]
        if pod["spec"].get("initContainers"):
            for container in self.containers:
                container.wait("PodInitializing")
        self.start_time = timestamp()
        phase = pod["status"].get("phase")
        self.outcome: str | None = phase if phase in ("Succeeded", "Failed") else None
        self.rejection: Json = {}
        self.removed = False
        """Gone from the API, although its processes may live on."""
        self.changed = threading.Event()

    @property
    def active(self) -> bool:
        """Whether the kubelet counts its devices as taken."""
        return not self.outcome and not self.removed

    @property
    def deleted(self) -> bool:
        return self.removed or "deletionTimestamp" in self.pod["metadata"]

    def end(self, phase: str) -> None:
        for container in self.containers:
            if container.running:
                container.exit(0 if phase == "Succeeded" else 1)
        self.outcome = self.outcome or phase
        self.changed.set()

    def reject(self, reason: str, message: str) -> None:
        self.rejection = {"reason": reason, "message": message}
        self.end("Failed")

    def status(self) -> Json:
        status: Json = {"phase": self._phase(), "startTime": self.start_time, **self.rejection}
        if self.rejection:
            status["message"] = f"Pod was rejected: {status['message']}"  # But not in the event.
        if self.rejection and not any(container.starts for container in self.containers):
            return status
        apps = [c for c in self.containers if c.role is Role.APP]
        inits = [c for c in self.containers if c.role is not Role.APP]
        ready = all(container.running for container in apps)
        conditions = {
            "PodScheduled": True,
            "PodReadyToStartContainers": not self.outcome,
            "Initialized": all(container.status()["ready"] for container in inits),
            "ContainersReady": ready,
            "Ready": ready,
        }
        return status | {
            "conditions": [{"type": kind, "status": str(met)} for kind, met in conditions.items()],
            "initContainerStatuses": [container.status() for container in inits],
            "containerStatuses": [container.status() for container in apps],
        }

    def _phase(self) -> str:
        started = all(c.starts for c in self.containers if c.role is Role.APP)
        return self.outcome or ("Running" if started else "Pending")


def _container(spec: Json, role: Role) -> Container:
    limits = spec.get("resources", {}).get("limits", {})
    extended = {name: _count(amount) for name, amount in limits.items() if "/" in name}
    return Container(spec["name"], spec["image"], role, {r: n for r, n in extended.items() if n})


def _count(quantity: str) -> int:
    """The API server stores whole numbers in a canonical form, such as 8, 1k or 1Ki."""
    if quantity.endswith("i"):
        return int(quantity[:-2]) << 10 * ("KMGTPE".index(quantity[-2]) + 1)
    return int(float(quantity.translate(str.maketrans(_DECIMAL_SUFFIXES))))
