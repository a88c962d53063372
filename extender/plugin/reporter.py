"""Reports what changed between two snapshots, as events, logs and gauges."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import get_args

from extender.kube.events import Recorder
from extender.plugin.metrics import Metrics
from extender.plugin.node_state import STARTING, NodeState, Snapshot
from extender.plugin.withholding import Source
from extender.records.status import Status

log = logging.getLogger(__name__)


class Reporter:
    def __init__(self, state: NodeState, events: Recorder, metrics: Metrics) -> None:
        self._state, self._events, self._metrics = state, events, metrics
        self._last: Status | None = None

    def report(self, snapshot: Snapshot) -> None:
        """The first snapshot is compared with what the previous plugin left on the node."""
        before, status = self._last or self._state.published(), snapshot.status
        if status.blocked == STARTING:
            status = status.model_copy(update={"blocked": before.blocked})
        self._last = status
        self._devices(before.withheld, status.withheld)
        self._partitions(before.unavailable, status.unavailable)
        if status.blocked and status.blocked != before.blocked:
            self._emit("GPUsBlocked", f"no new GPU pods: {status.blocked}", "blocked", warning=True)
        elif before.blocked not in (None, STARTING) and not status.blocked:
            self._emit("GPUsUnblocked", "the node takes new GPU pods again", "blocked")
        if (activator := self._state.activator) and activator.unsaved:
            message = f"cannot record which partitions are active: {activator.unsaved}"
            self._events.node(
                self._state.informers.node.name, "StateNotSaved", message, warning=True
            )
        self._pods(status)
        self._gauges(snapshot)

    def _devices(self, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        for device, reason in after.items():
            if before.get(device) != reason:
                message = f"device {self._name(device)} is withheld: {reason}"
                self._emit("DeviceWithheld", message, f"device {device}", warning=True)
        present = {device.id for device in self._state.hardware.layout.devices}
        for device in sorted(before.keys() & present - after.keys()):
            message = f"device {self._name(device)} is back in service"
            self._emit("DeviceReturned", message, f"device {device}")

    def _partitions(self, before: Mapping[int, str], after: Mapping[int, str]) -> None:
        """One event per cause, since one cause often takes many partitions."""
        causes: dict[str, list[str]] = {}
        for number, reason in after.items():
            if before.get(number) != reason:
                causes.setdefault(reason, []).append(str(number))
        for reason, numbers in causes.items():
            message = f"partition {', '.join(numbers)} is unavailable: {reason}"
            self._emit("PartitionUnavailable", message, "partitions", warning=True)
        if regained := sorted(before.keys() - after.keys()):
            message = f"partition {', '.join(map(str, regained))} is available again"
            self._emit("PartitionAvailable", message, "partitions")

    def _pods(self, status: Status) -> None:
        waiting = 0
        for allocation in self._state.pod_cache.allocations.values():
            if not allocation.pod.started and (
                why := self._state.obstacle(allocation, status.unavailable)
            ):
                self._events.pod(allocation.pod, "WaitingForDevices", why, warning=True)
                waiting += 1
        self._metrics.waiting.set(waiting)

    def _gauges(self, snapshot: Snapshot) -> None:
        metrics, status = self._metrics, snapshot.status
        metrics.devices.set(len(snapshot.health))
        metrics.active.set(len(status.active))
        metrics.unavailable.set(len(status.unavailable))
        metrics.held.set(len(status.held))
        metrics.blocked.set(status.blocked is not None)
        metrics.registered.set(self._state.why_disconnected is None)
        counts = Counter(cause.source for cause in snapshot.withheld_devices.causes.values())
        for source in get_args(Source):
            metrics.withheld.labels(source).set(counts[source])

    def _name(self, device_id: str) -> str:
        addresses = {device.id: device.pci for device in self._state.hardware.layout.devices}
        address = addresses.get(device_id)
        return device_id if address in (None, device_id) else f"{device_id} ({address})"

    def _emit(self, reason: str, message: str, topic: str, *, warning: bool = False) -> None:
        log.log(
            logging.WARNING if warning else logging.INFO, "%s", message, extra={"event": reason}
        )
        self._events.node(
            self._state.informers.node.name, reason, message, warning=warning, topic=topic
        )
