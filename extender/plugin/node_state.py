"""All that the plugin knows of its node, and the snapshots that it draws from that."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from extender.core.holds import Hold, HoldOrRestriction, Restriction
from extender.core.node import Node
from extender.kube.api import Api
from extender.plugin.activation import Activator
from extender.plugin.allocator import Allocator, format_ids
from extender.plugin.backends.base import Backend
from extender.plugin.damping import Damper
from extender.plugin.hardware import Hardware
from extender.plugin.informers import Informers
from extender.plugin.metrics import Metrics
from extender.plugin.notifier import Notifier
from extender.plugin.open_devices import OpenDevices
from extender.plugin.ownership import Store
from extender.plugin.pod_cache import PodAllocation
from extender.plugin.settings import PluginSettings
from extender.plugin.usage import Usage, read_usage
from extender.plugin.withhold_checkpoint import WithholdCheckpoint
from extender.plugin.withholding import LONGEST_REASON, WithheldDevices, Withholding
from extender.records.base import BadRecord
from extender.records.holds import read_holds_and_restrictions
from extender.records.status import Status
from extender.records.topology import Topology
from extender.runtime.errors import clipped
from extender.runtime.loops import Clock

STARTING = "the plugin is starting"
_LONGEST_CLOSE = 60.0


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    """One moment, from which both the kubelet's list and the node's status are made."""

    topology: Topology | None
    status: Status
    withheld_devices: WithheldDevices
    health: Mapping[str, bool]


class NodeState:
    def __init__(
        self,
        settings: PluginSettings,
        api: Api,
        backend: Backend,
        store: Store,
        clock: Clock,
        metrics: Metrics,
        checkpoint: WithholdCheckpoint,
    ) -> None:
        self.clock = clock
        self.notifier = notifier = Notifier()
        self.informers = Informers(
            api,
            settings.node_name,
            clock,
            notifier.notify,
            lambda node: checkpoint.observe(node, self.hardware.layout.devices),
        )
        self.pod_cache = self.informers.pod_cache
        self.hardware: Hardware = Hardware(
            backend, Damper(settings.damping), clock, notifier.notify
        )
        self.open_devices = OpenDevices(self.hardware, self.pod_cache, clock, notifier.notify)
        self.withholding = Withholding(self.hardware, self.informers, self.open_devices, checkpoint)
        self.activator = None
        if backend.fabric is not None:
            self.activator = Activator(
                backend.fabric,
                backend,
                store,
                settings.activation,
                usage=self.usage,
                changed=notifier.notify,
                clock=clock,
                metrics=metrics,
            )
        self.why_disconnected: str | None = STARTING
        """Why the kubelet cannot reach the plugin."""
        self.unlisted: str | None = STARTING
        """Why the kubelet has never told us what its pods have."""

    def published(self) -> Status:
        """The status now on the node, which may be an earlier plugin's."""
        with suppress(BadRecord):
            return Status.find(self.informers.node.annotations) or Status()
        return Status()

    def usage(self) -> Usage | None:
        if not self.pod_cache.listings:
            return None
        withheld = self.withholding.evaluate(self.clock()).reasons("operator", "hardware")
        return read_usage(self.hardware, self.pod_cache, withheld)

    def snapshot(self) -> Snapshot:
        withheld_devices = self.withholding.evaluate(self.clock())
        layout, activator = self.hardware.layout, self.activator
        reasons = (
            self.hardware.discovery.blocked,
            activator.away if activator else None,
            self.why_disconnected,
            None if self.pod_cache.listings else self.unlisted,
            withheld_devices.fault,
        )
        blocked = next(filter(None, reasons), None)
        status = Status(
            withheld=withheld_devices.reasons(),
            active=tuple(sorted(activator.active or ())) if activator else (),
            activates=activator is not None,
            active_only=bool(activator and activator.static),
            unavailable=self.unavailable(),
            held={uid: tuple(sorted(ids)) for uid, ids in sorted(self.pod_cache.held().items())},
            blocked=blocked and clipped(blocked, LONGEST_REASON),
        )
        if self.hardware.topology is None:
            status = self.published().model_copy(update={"blocked": status.blocked})
        health = {
            device.id: device.id not in withheld_devices.unhealthy for device in layout.devices
        }
        return Snapshot(
            topology=self.hardware.topology,
            status=status,
            withheld_devices=withheld_devices,
            health=health,
        )

    def unavailable(self) -> dict[int, str]:
        reasons = {}
        for allocation in self.open_devices.waiting():
            since = min(
                self.open_devices.since.get(device, self.clock()) for device in allocation.devices
            )
            number = self.hardware.partition_of(allocation.devices)
            if number is not None and self.clock() - since > _LONGEST_CLOSE:
                reasons[number] = "an earlier process keeps one of its devices open"
        if self.activator and (usage := self.usage()):
            reasons |= self.activator.unavailable(usage)
        reasons |= self.hardware.discovery.unavailable
        return {number: clipped(why, LONGEST_REASON) for number, why in sorted(reasons.items())}

    def obstacle(self, allocation: PodAllocation, unavailable: Mapping[int, str]) -> str | None:
        """What is known to keep this pod from starting."""
        if not allocation.cleared and (
            opened := allocation.devices & self.open_devices.since.keys()
        ):
            return f"waiting for an earlier process to close device {format_ids(opened)}"
        number = self.hardware.partition_of(allocation.devices)
        if self.activator and number is not None and number in unavailable:
            return f"waiting for partition {number} to become active: {unavailable[number]}"
        return None

    def allocator(self) -> Allocator:
        now, snapshot = self.clock(), self.snapshot()
        entries: list[HoldOrRestriction] = []
        restricted = None
        try:
            entries += read_holds_and_restrictions(self.informers.node.annotations)
        except BadRecord as error:
            restricted = str(error)
        entries = [entry for entry in entries if entry.deadline is None or entry.deadline > now]
        withheld = snapshot.withheld_devices.reasons("operator", "hardware")
        for entry in entries:
            if isinstance(entry, Restriction):
                withheld = dict(entry.withheld) | withheld
                restricted = restricted or entry.blocked
        node = Node(
            name=self.informers.node.name,
            layout=self.hardware.layout,
            active=frozenset(snapshot.status.active),
            active_only=snapshot.status.active_only,
            unavailable=snapshot.status.unavailable,
        )
        return Allocator(
            layout=self.hardware.layout,
            offered=node.offered_board(),
            allocations=list(self.pod_cache.allocations.values()),
            withheld=withheld,
            still_open=frozenset(self.open_devices.since),
            holds=[entry for entry in entries if isinstance(entry, Hold)],
            closed=snapshot.withheld_devices.fault,
            restricted=restricted,
        )
