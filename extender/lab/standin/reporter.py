"""The kubelet's writes to the API server."""

import threading
import time
from collections.abc import Callable

import httpx

from extender.lab.api import Api, Json
from extender.lab.cluster import pod_path
from extender.lab.errors import ApiError
from extender.lab.standin.machine import Machine
from extender.lab.standin.workloads import Workload, timestamp

TICK = 0.02
"""How often a wait looks again at a setting that a test may change."""

_STRATEGIC_MERGE = "application/strategic-merge-patch+json"
_RETRY_SECONDS = 0.1


class Reporter:
    """Each write blocks its caller through any outage, or until the kubelet stops."""

    def __init__(self, machine: Machine, api: Api, stopped: threading.Event) -> None:
        self._machine = machine
        self._api = api
        self._stopped = stopped

    def node_devices(self, health: dict[str, dict[str, bool]]) -> None:
        status = {
            "capacity": {name: str(len(devices)) for name, devices in health.items()},
            "allocatable": {name: str(sum(devices.values())) for name, devices in health.items()},
        }
        path = f"/api/v1/nodes/{self._machine.name}/status"
        self._write(lambda: self._api.patch(path, {"status": status}))

    def pod_status(self, workload: Workload, status: Json) -> None:
        # With the UID, the patch fails on a later pod of the same name.
        patch = {"metadata": {"uid": workload.uid}, "status": status}
        path = f"{pod_path(workload.name)}/status"
        self._write(lambda: self._api.request("PATCH", path, patch, _STRATEGIC_MERGE))

    def pod_warning(self, workload: Workload, reason: str, message: str) -> None:
        metadata = workload.pod["metadata"]
        event = {
            "metadata": {"generateName": f"{metadata['name']}."},
            "involvedObject": {"kind": "Pod"}
            | {key: metadata[key] for key in ("namespace", "name", "uid")},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "source": {"component": "kubelet", "host": self._machine.name},
            "lastTimestamp": timestamp(),
        }
        path = f"/api/v1/namespaces/{metadata['namespace']}/events"
        self._write(lambda: self._api.post(path, event))

    def pod_gone(self, workload: Workload) -> None:
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": workload.uid}}
        self._write(lambda: self._api.delete(pod_path(workload.name), options))

    def _write(self, request: Callable[[], object]) -> None:
        asked = time.monotonic()
        while time.monotonic() < asked + self._machine.behaviour.status_seconds:
            if self._stopped.wait(TICK):
                return
        while not self._stopped.is_set():
            try:
                request()
                return
            except (ApiError, httpx.TransportError) as error:
                self._machine.log(f"write failed: {error}")
                if isinstance(error, ApiError) and error.status < 500 and error.status != 429:
                    return
            self._stopped.wait(_RETRY_SECONDS)
