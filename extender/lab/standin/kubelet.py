"""The handle by which a test drives one stand-in kubelet and sees what it did."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from extender.kubelet import podresources_pb2, podresources_pb2_grpc
from extender.lab.api import Api
from extender.lab.errors import LabError
from extender.lab.standin import sockets
from extender.lab.standin.machine import Call, Machine
from extender.lab.standin.run import SOCKET, Run
from extender.lab.standin.workloads import Container, Role, Workload
from extender.lab.waiting import PATIENCE, wait_for


class Kubelet:
    def __init__(self, machine: Machine, connect: Callable[[], Api]) -> None:
        self.name = machine.name
        self.folder = machine.folder
        self.behaviour = machine.behaviour
        self._machine = machine
        self._connect = connect
        self._paused = threading.Event()
        self._run: Run | None = None
        self._earlier_registrations = 0
        machine.plugin_folder.mkdir(parents=True)
        machine.resources_folder.mkdir()

    def start(self, *, plugin_first: bool = True) -> None:
        """On a real node the plugin's return races the first admission. Here the caller decides.

        With `plugin_first`, this waits for every plugin that had registered before.
        """
        if self._run:
            raise LabError(f"the kubelet of {self.name} is already running")
        self._machine.log("starting")
        run = self._run = Run(self._machine, self._connect, self._paused)
        plugins = run.devices.plugins
        if plugin_first:
            run.accept_plugins()
            back = f"the plugin of {self.name} to register again"
            wait_for(lambda: set(plugins.health) <= set(plugins.announced), back)
        run.start_admitting()
        if not self._paused.is_set():
            wait_for(lambda: run.devices.sources_ready, f"{self.name} to admit its first batch")
        if not plugin_first:
            run.accept_plugins()

    def stop(self) -> None:
        """As if killed: containers keep running, and dead sockets stay behind."""
        if run := self._run:
            run.stop()
            self._earlier_registrations = self.registrations
            self._run = None
            self._machine.log("stopped")

    def restart(self, *, plugin_first: bool = True) -> None:
        self.stop()
        self.start(plugin_first=plugin_first)

    def power_off(self) -> None:
        """Also ends every container. Those that may restart will need admission again."""
        self.stop()
        for workload in self._machine.workloads.values():
            running = any(container.running for container in workload.containers)
            if running and workload.pod["spec"]["restartPolicy"] == "Never":
                workload.end("Failed")
            elif not workload.outcome:
                for container in workload.containers:
                    container.wait()

    def pause(self) -> None:
        """Stalls the main loop, as a slow Allocate does: no pod is admitted or deleted."""
        self._paused.set()

    def resume(self, order: Sequence[str] = ()) -> None:
        """Waits for the named pods to be bound here, and admits them first, in that order."""
        if run := self._run:
            wait_for(lambda: run.source.names().issuperset(order), f"{order} to reach {self.name}")
            run.source.put_first(order)
        self._paused.clear()
        if run:
            run.source.changed.set()

    @contextmanager
    def batch(self, *order: str) -> Iterator[None]:
        """Pods bound inside the block are admitted after it, in this order."""
        self.pause()
        yield
        self.resume(order)

    def finish(self, pod: str, phase: str = "Succeeded") -> None:
        """Ends the pod's containers for good, whatever its restart policy."""
        self.workload(pod).end(phase)

    def restart_container(self, pod: str, name: str | None = None) -> None:
        """The container crashes, and is created again with the devices that it had."""
        self.container(pod, name).wait()
        self.workload(pod).changed.set()

    def workload(self, pod: str) -> Workload:
        """The latest pod of that name, even if it is gone."""
        named = [w for w in self.workloads() if w.name == pod.removeprefix("default/")]
        if not named:
            raise LabError(f"the kubelet of {self.name} has not seen pod {pod}")
        return named[-1]

    def workloads(self) -> list[Workload]:
        """Every pod that was ever admitted or rejected, in that order."""
        return list(self._machine.workloads.values())

    def container(self, pod: str, name: str | None = None) -> Container:
        """By default the pod's first app container."""
        for container in self.workload(pod).containers:
            if container.name == name or (name is None and container.role is Role.APP):
                return container
        raise LabError(f"pod {pod} has no container {name}")

    def devices(self, pod: str) -> list[str]:
        """The ids that any of its containers was given, sorted."""
        return sorted({i for container in self.workload(pod).containers for i in container.ids})

    def open_devices(self) -> dict[str, list[str]]:
        """Device id to the pods whose processes have it now, force-deleted ones included."""
        users: dict[str, list[str]] = {}
        for workload in self.workloads():
            for device in {i for c in workload.containers if c.running for i in c.ids}:
                users.setdefault(device, []).append(workload.name)
        return users

    def calls(self, method: str | None = None, pod: str | None = None) -> list[Call]:
        """The RPCs so far, across restarts."""
        calls = list(self._machine.calls)
        return [c for c in calls if method in (None, c.method) and pod in (None, c.pod)]

    @property
    def lists_during_allocate(self) -> int:
        """How often List was called when it could make the kubelet forget devices."""
        return self._machine.lists_during_allocate

    @property
    def registrations(self) -> int:
        """How many times a plugin has registered and sent its devices."""
        current = len(self._run.devices.plugins.announced) if self._run else 0
        return self._earlier_registrations + current

    @property
    def node_status_is_current(self) -> bool:
        return self._run is not None and self._run.node_status_is_current

    def health(self) -> dict[str, bool]:
        """Device id to whether the kubelet takes it for healthy."""
        resources = list(self._run.devices.plugins.health.values()) if self._run else []
        return {device: good for devices in resources for device, good in devices.items()}

    def list_pod_resources(self) -> dict[str, dict[str, list[str]]]:
        """Calls List as a metrics exporter would. Gives ids by pod name and container."""
        with closing(sockets.dial(self._machine.resources_folder / SOCKET)) as channel:
            stub: Any = podresources_pb2_grpc.PodResourcesListerStub(channel)
            reply = stub.List(podresources_pb2.ListPodResourcesRequest(), timeout=PATIENCE)
        return {
            pod.name: {
                container.name: sorted(i for entry in container.devices for i in entry.device_ids)
                for container in pod.containers
            }
            for pod in reply.pod_resources
        }
