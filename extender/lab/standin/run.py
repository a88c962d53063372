"""One run of the kubelet, from its start to its death: the servers and the admission loop."""

import threading
from collections.abc import Callable

import grpc

from extender.kubelet.deviceplugin_pb2_grpc import add_RegistrationServicer_to_server
from extender.kubelet.podresources_pb2_grpc import add_PodResourcesListerServicer_to_server
from extender.lab.api import Api, Json
from extender.lab.standin import checkpoint, sockets
from extender.lab.standin.devices import DeviceManager
from extender.lab.standin.machine import Machine
from extender.lab.standin.plugins import PluginError
from extender.lab.standin.podresources import PodResources
from extender.lab.standin.reporter import Reporter
from extender.lab.standin.source import PodSource
from extender.lab.standin.worker import PodWorker
from extender.lab.standin.workloads import Workload

SOCKET = "kubelet.sock"
_SPARES_PLAIN_FILES_SINCE = 33


class Run:
    """Nothing is admitted before `start_admitting`, nor while `paused` is set."""

    def __init__(
        self, machine: Machine, connect: Callable[[], Api], paused: threading.Event
    ) -> None:
        self._machine = machine
        self._paused = paused
        self._stopped = threading.Event()
        self.source = PodSource(connect(), machine.name, self._stopped)
        self.pods: dict[str, Workload] = {}
        """A pod enters just before its own admission, so List never shows a later one."""
        self._health_changed = threading.Event()
        self.devices = DeviceManager(machine, self.pods, self._health_changed.set)
        self._reported_health: dict[str, dict[str, bool]] = {}
        self._api = connect()
        self._reporter = Reporter(machine, self._api, self._stopped)
        self._loops: list[threading.Thread] = []
        self._workers: list[PodWorker] = []
        self._clear_plugin_folder()
        self._resources_server = sockets.serve(
            machine.resources_folder / SOCKET,
            add_PodResourcesListerServicer_to_server,
            PodResources(machine, self.pods, self.devices),
        )
        self._registration_server: grpc.Server | None = None
        self._spawn(self._report_health)

    @property
    def node_status_is_current(self) -> bool:
        return self._reported_health == self.devices.plugins.health

    def accept_plugins(self) -> None:
        self._registration_server = sockets.serve(
            self._machine.plugin_folder / SOCKET,
            add_RegistrationServicer_to_server,
            self.devices.plugins,
        )

    def start_admitting(self) -> None:
        self._spawn(self._admit_all)

    def stop(self) -> None:
        self._stopped.set()
        self.source.changed.set()
        self._health_changed.set()
        if self._registration_server:
            sockets.abandon(self._registration_server, self._machine.plugin_folder / SOCKET)
        sockets.abandon(self._resources_server, self._machine.resources_folder / SOCKET)
        self.devices.plugins.close()
        for loop in self._loops:
            loop.join()
        for worker in self._workers:
            worker.workload.changed.set()
            worker.join()
        self._api.close()

    def _spawn(self, loop: Callable[[], None]) -> None:
        self._loops.append(threading.Thread(target=loop, daemon=True))
        self._loops[-1].start()

    def _clear_plugin_folder(self) -> None:
        sockets_only = self._machine.minor_version >= _SPARES_PLAIN_FILES_SINCE
        for path in self._machine.plugin_folder.iterdir():
            plain = path.is_file() and path.name != checkpoint.FILE_NAME
            if path.is_socket() or (plain and not sockets_only):
                path.unlink(missing_ok=True)

    def _report_health(self) -> None:
        while True:
            self._health_changed.clear()
            if self._stopped.is_set():
                return
            health = dict(self.devices.plugins.health)
            if health != self._reported_health:
                self._reporter.node_devices(health)
                self._reported_health = health
            self._health_changed.wait()

    def _admit_all(self) -> None:
        while True:
            self.source.changed.clear()
            if self._stopped.is_set():
                return
            if self._paused.is_set() or not self._step():
                self.source.changed.wait()

    def _step(self) -> bool:
        """Takes in changes and admits at most one pod. Returns whether there was one."""
        bound = self.source.pods
        for uid in list(self.pods):
            self._update(self.pods[uid], bound.get(uid))
        if arrived := next((pod for uid, pod in bound.items() if uid not in self.pods), None):
            self._admit(arrived)
        elif not self.devices.sources_ready:
            self._end_orphans()
            self.devices.sources_ready = True
        return arrived is not None

    def _update(self, workload: Workload, pod: Json | None) -> None:
        if pod is None:
            workload.removed = True
            del self.pods[workload.uid]
        elif pod is workload.pod:
            return
        else:
            workload.pod = pod
        workload.changed.set()

    def _end_orphans(self) -> None:
        """Those deleted while the kubelet was away."""
        for workload in self._machine.workloads.values():
            if workload.uid not in self.pods:
                workload.removed = True
                workload.end("Failed")

    def _admit(self, pod: Json) -> None:
        workload = self._machine.workloads.setdefault(pod["metadata"]["uid"], Workload(pod))
        workload.pod = pod
        self.pods[workload.uid] = workload
        if workload.active and (rejection := self._find_rejection(workload)):
            if self._stopped.is_set():
                return
            self._machine.log(f"rejected {workload.name}: {rejection}")
            workload.reject(*rejection)
        worker = PodWorker(workload, self._machine, self.devices, self._reporter, self._stopped)
        self._workers = [*(other for other in self._workers if other.is_alive()), worker]
        worker.start()

    def _find_rejection(self, workload: Workload) -> tuple[str, str] | None:
        try:
            self.devices.admit(workload)
        except PluginError as error:
            message = f"Allocate failed due to {error}, which is unexpected"
            return "UnexpectedAdmissionError", message
        if reason := self._machine.behaviour.reject.get(workload.name):
            return reason, "a check after Allocate failed"
        return None
