"""Combines every reason to withhold a device. No I/O."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from extender.plugin.hardware import Hardware
from extender.plugin.informers import Informers
from extender.plugin.open_devices import OpenDevices
from extender.plugin.pod_resources import Ids
from extender.plugin.withhold_checkpoint import WithholdCheckpoint
from extender.records import withhold
from extender.records.base import BadRecord
from extender.runtime.errors import clipped

Source = Literal["operator", "hardware", "open"]

STILL_OPEN = "a process outside any running pod still has it open"
LONGEST_REASON = 400
_SUCCESSOR_WINDOW = 10.0


class Cause(NamedTuple):
    source: Source
    reason: str


@dataclass(frozen=True, kw_only=True)
class WithheldDevices:
    causes: Mapping[str, Cause]
    unhealthy: Ids  # What the kubelet is told.
    fault: str | None  # Why the operator's annotation cannot be obeyed.

    def reasons(self, *sources: Source) -> dict[str, str]:
        return {
            device: cause.reason
            for device, cause in self.causes.items()
            if cause.source in sources or not sources
        }


class Withholding:
    """A device returns by itself once no source names it."""

    def __init__(
        self,
        hardware: Hardware,
        informers: Informers,
        open_devices: OpenDevices,
        checkpoint: WithholdCheckpoint,
    ) -> None:
        self._hardware, self._informers, self._open_devices = hardware, informers, open_devices
        self._checkpoint = checkpoint
        self._by_operator: Mapping[str, str] = {}

    def evaluate(self, now: float) -> WithheldDevices:
        fault = self._read_annotation()
        taken = self._informers.pod_cache.taken()
        inherited = self._checkpoint.inherited(self._hardware.layout.devices)
        sources: dict[Source, Mapping[str, str]] = {
            "operator": {**inherited, **self._by_operator},
            "hardware": self._hardware.discovery.withheld,
            "open": dict.fromkeys(self._open_devices.since.keys() - taken, STILL_OPEN),
        }
        causes = {}
        for device in self._hardware.layout.devices:
            found = {name: why[device.id] for name, why in sources.items() if device.id in why}
            if found:
                reason = clipped("; ".join(found.values()), LONGEST_REASON)
                causes[device.id] = Cause(next(iter(found)), reason)
        return WithheldDevices(
            causes=causes, unhealthy=self._unhealthy(causes, now) - taken, fault=fault
        )

    def _unhealthy(self, causes: Mapping[str, Cause], now: float) -> Ids:
        """Only for devices that no pod holds: sooner would count one twice, and could kill its pod
        at a kubelet restart. One that is merely open stays on offer for a while, since a pod may
        have been bound to it before the extender could know.
        """
        if not self._informers.pod_cache.complete:
            return frozenset()
        return frozenset(
            device
            for device, cause in causes.items()
            if cause.source != "open" or now - self._open_devices.since[device] > _SUCCESSOR_WINDOW
        )

    def _read_annotation(self) -> str | None:
        """A mistyped annotation leaves the last good one in force."""
        if self._hardware.topology is None:
            return None
        text = self._informers.node.annotations.get(withhold.KEY, "")
        try:
            self._by_operator = withhold.read_withheld(text, self._hardware.layout.devices)
        except BadRecord as error:
            return str(error)
        return None
