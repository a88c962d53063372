"""Which of a node's GPUs to withhold, given its resources and the last verdict. No I/O."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum

from extender.core.holds import Restriction
from extender.core.layout import Layout
from extender.fabrics.composable.objects import ONLINE, Resource
from extender.fabrics.restrictions import is_from
from extender.records.base import MOST_DEVICES
from extender.runtime.errors import clipped

SOURCE = "composable"
HEALTH = f"{SOURCE}:health"
TRANSIT = f"{SOURCE}:transit"
UNCLAIMED = f"{SOURCE}:unclaimed"
UNSURE = f"{SOURCE}:unsure"
RETURNING = f"{SOURCE}:returning"
JUDGED = (HEALTH, TRANSIT, UNCLAIMED, UNSURE)

ORPHAN_TERM = 900.0
"""The operator detaches a GPU that has had no resource for ten minutes. This allows for that."""

_LONGEST_ID = 128
_FAULTS = (
    "is showing a Critical status",
    "has unknown status",
    "has empty status",
    "cannot be found in CDI system",
    "resource is not healthy",
)
_DETACHED = "CoHDI has let it go, but the node's plugin still lists it"
_UNCLAIMED = "it has just turned up, and no ComposableResource names it yet"
_UNSURE = "it may be the GPU that CoHDI is attaching, which has no id yet"


class Health(Enum):
    GOOD = "good"
    WARNING = "warning"
    FAULTY = "faulty"
    UNCHECKED = "unchecked"  # The fabric did not answer, which says nothing of the GPU.

    @classmethod
    def of(cls, resource: Resource) -> "Health":
        """The operator reports health only as the text of an error."""
        if not resource.error:
            return cls.GOOD
        if any(fault in resource.error for fault in _FAULTS):
            return cls.FAULTY
        return cls.WARNING if "is showing a Warning status" in resource.error else cls.UNCHECKED


def is_composable(restriction: Restriction) -> bool:
    return is_from(SOURCE, restriction)


def device_of(layout: Layout, resource: Resource) -> str:
    """The plugin's id for the resource's GPU, or a stand-in for one that the node lacks."""
    uuid = resource.uuid.lower()
    for device in layout.devices if uuid else ():
        if uuid in (device.id.lower(), (device.uuid or "").lower()):
            return device.id
    return clipped(resource.uuid or resource.name, _LONGEST_ID)


@dataclass(frozen=True, kw_only=True)
class HealthCheck:
    """All that is known of one node."""

    layout: Layout
    resources: Sequence[Resource]
    last: Mapping[str, Restriction]  # By source.
    arrivals: Collection[str] = ()  # Devices that have turned up since the last verdict.
    watching_since: float = 0.0  # From when we would have seen a device turn up.
    withhold_warning: bool = False
    patience: float  # How long an attachment may take.
    now: float

    def verdict(self) -> list[Restriction]:
        named = self._named()
        unnamed = {device.id for device in self.layout.devices} - named.keys()
        unclaimed = self._unclaimed(unnamed)
        found = [
            (HEALTH, self._unhealthy(named), None),
            (TRANSIT, self._in_transit(named, unnamed), None),
            (UNCLAIMED, dict.fromkeys(unclaimed, _UNCLAIMED), self._unclaimed_until(unclaimed)),
            (UNSURE, dict.fromkeys(unnamed - unclaimed if self._missed() else (), _UNSURE), None),
        ]
        return [
            Restriction(source=source, withheld=tuple(sorted(reasons.items())), deadline=deadline)
            for source, reasons, deadline in found
            if reasons
        ]

    def _named(self) -> dict[str, Resource]:
        """By device. Of those that the node lacks, only as many as its record has room for."""
        named = {device_of(self.layout, resource): resource for resource in self.resources}
        lacking = [device for device in named if not self.layout.mask([device])]
        for device in lacking[MOST_DEVICES:]:
            del named[device]
        return named

    def _unhealthy(self, named: Mapping[str, Resource]) -> dict[str, str]:
        reasons, before = {}, self._withheld_by(HEALTH)
        for device, resource in named.items():
            health = Health.of(resource) if resource.state == ONLINE else Health.GOOD
            if health is Health.FAULTY or (health is Health.WARNING and self.withhold_warning):
                reasons[device] = f"CoHDI reports: {resource.complaint}"
            elif health is Health.UNCHECKED and device in before:
                reasons[device] = before[device]
        return reasons

    def _in_transit(self, named: Mapping[str, Resource], unnamed: set[str]) -> dict[str, str]:
        reasons = {
            device: f"CoHDI has it {resource.describe()}"
            for device, resource in named.items()
            if not resource.is_settled
        }
        were_leaving = {*self._withheld_by(TRANSIT), *self._withheld_by(RETURNING)}
        return reasons | dict.fromkeys(were_leaving & unnamed, _DETACHED)

    def _unclaimed(self, unnamed: set[str]) -> set[str]:
        """A GPU can reach the node before its id reaches the resource, or with no resource left."""
        nameless = [each for each in self.resources if not each.uuid]
        if nameless and all(each.state == ONLINE for each in nameless):
            return set()  # Some fabrics never give an id.
        return unnamed & {*self.arrivals, *self._withheld_by(UNCLAIMED)}

    def _unclaimed_until(self, unclaimed: set[str]) -> float | None:
        if self._awaiting_ids():
            return None
        last = self.last.get(UNCLAIMED)
        if last and last.deadline and unclaimed.isdisjoint(self.arrivals):
            return last.deadline
        return math.ceil(self.now + ORPHAN_TERM)

    def _missed(self) -> bool:
        """Whether a GPU may have turned up while we were not running, and pass for a fixed one."""
        return any(
            self.now - self.patience < each.since < self.watching_since and not each.error
            for each in self._awaiting_ids()
        )

    def _awaiting_ids(self) -> list[Resource]:
        return [each for each in self.resources if each.is_arriving and not each.uuid]

    def _withheld_by(self, source: str) -> dict[str, str]:
        return dict(self.last[source].withheld) if source in self.last else {}
