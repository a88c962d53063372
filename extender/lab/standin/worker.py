"""The life of one pod after admission. Each pod has a thread, as it has a goroutine."""

import threading
import time
from contextlib import suppress

from extender.lab.api import Json
from extender.lab.standin.devices import DeviceManager
from extender.lab.standin.machine import Machine
from extender.lab.standin.plugins import PluginError
from extender.lab.standin.reporter import TICK, Reporter
from extender.lab.standin.workloads import Container, Role, Workload

_SHORTEST_GRACE_SECONDS = 2


class _Stopped(Exception):
    """The kubelet has stopped. The containers stay as they are."""


class PodWorker(threading.Thread):
    def __init__(
        self,
        workload: Workload,
        machine: Machine,
        devices: DeviceManager,
        reporter: Reporter,
        stopped: threading.Event,
    ) -> None:
        super().__init__(name=f"pod {workload.name}", daemon=True)
        self.workload = workload
        self._machine = machine
        self._devices = devices
        self._reporter = reporter
        self._stopped = stopped
        self._reported: Json = {}
        self._running_since: float | None = None

    def run(self) -> None:
        with suppress(_Stopped):
            while self._wanted():
                if container := self._next_to_start():
                    self._start(container)
                else:
                    self._report()
                    self._run_on()
            self._terminate()
            self._report()
            while not self.workload.deleted:
                self._sleep()
            if not self.workload.removed:
                self._reporter.pod_gone(self.workload)

    def _wanted(self) -> bool:
        return not self.workload.outcome and not self.workload.deleted

    def _next_to_start(self) -> Container | None:
        for container in self.workload.containers:
            if container.waiting or (container.running and container.role is Role.INIT):
                return container
        return None

    def _start(self, container: Container) -> None:
        behaviour = self._machine.behaviour
        since = time.monotonic()
        if container.running:
            while self._wanted() and time.monotonic() < since + behaviour.init_seconds:
                self._report()
                self._sleep(TICK)
            if self._wanted():
                container.exit(0)
        elif not self._create(container):
            since = time.monotonic()
            while self._wanted() and time.monotonic() < since + behaviour.retry_seconds:
                self._sleep(TICK)

    def _create(self, container: Container) -> bool:
        try:
            self._devices.pre_start(self.workload, container)
        except PluginError as error:
            self._check_stopped()
            if container.state["waiting"].get("message") != str(error):
                container.wait("CreateContainerConfigError", str(error))
                self._report()
                self._reporter.pod_warning(self.workload, "Failed", f"Error: {error}")
            return False
        self._check_stopped()
        if self._wanted():
            container.start()
            self._machine.log(f"started {container.name} of {self.workload.name}")
        return True

    def _run_on(self) -> None:
        """Sleeps until something changes, and ends the pod when its time is up."""
        self._running_since = self._running_since or time.monotonic()
        ending = self._machine.behaviour.ending(self.workload.pod)
        left = self._running_since + ending.seconds - time.monotonic()
        if left > 0:
            self._sleep(min(left, threading.TIMEOUT_MAX))
        else:
            self.workload.end(ending.phase)

    def _terminate(self) -> None:
        workload = self.workload
        # Forcing the deletion of a pod that is already terminating does not shorten its grace.
        asked = workload.pod["metadata"].get("deletionGracePeriodSeconds", 0)
        grace, since = max(asked, _SHORTEST_GRACE_SECONDS), time.monotonic()
        running = any(container.running for container in workload.containers)
        while running and not workload.outcome:
            waited = time.monotonic() - since
            if waited >= self._machine.behaviour.stop_seconds:
                workload.end("Succeeded")
            elif waited >= grace:
                workload.end("Failed")
            else:
                self._sleep(TICK)
        workload.end("Failed")
        self._machine.log(f"{workload.name} has ended: {workload.outcome}")

    def _report(self) -> None:
        workload, status = self.workload, self.workload.status()
        final = workload.pod["status"].get("phase") in ("Succeeded", "Failed")
        if status == self._reported or workload.removed or final:
            return
        self._reported = status
        self._reporter.pod_status(workload, status)
        if workload.rejection:
            self._reporter.pod_warning(workload, **workload.rejection)

    def _sleep(self, seconds: float | None = None) -> None:
        self._check_stopped()
        self.workload.changed.wait(seconds)
        self.workload.changed.clear()
        self._check_stopped()

    def _check_stopped(self) -> None:
        if self._stopped.is_set():
            raise _Stopped
