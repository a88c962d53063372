"""The infra controller's objects, and what an instance's interfaces add up to."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import AliasChoices, Field, StringConstraints

from extender.records.base import Moment, Part, Whole, write_time
from extender.runtime.errors import clipped

READY, DELETING, ERROR = "Ready", "Deleting", "Error"

Id = Annotated[str, StringConstraints(min_length=1, max_length=128)]
"""Ids go into URLs and into a node's record."""


class Row(Part):
    id: Id


class Instance(Row):
    name: str
    status: str = ""
    labels: dict[str, str] = Field(default_factory=dict)


class Partition(Row):
    name: str
    status: str
    description: str = ""


class Interface(Row):
    """One GPU's membership of a logical partition."""

    instance_id: Id
    # The server spells it one way in full objects and the other in summaries.
    partition: Id = Field(
        validation_alias=AliasChoices("nvLinklogicalPartitionId", "nvLinkLogicalPartitionId")
    )
    domain: str | None = Field(default=None, validation_alias="nvLinkDomainId")
    device_instance: Whole
    status: str
    created: Moment
    updated: Moment

    @property
    def since(self) -> float:
        return (self.updated if self.status in (DELETING, ERROR) else self.created).timestamp()

    def describe(self) -> str:
        return (
            f"NVLink interface {clipped(self.id)} of GPU {self.device_instance} has been "
            f"{clipped(self.status)} since {write_time(self.since)}"
        )


@dataclass(frozen=True)
class Wiring:
    """The interface that counts for each GPU of one instance."""

    interfaces: tuple[Interface, ...] = ()

    @classmethod
    def of(cls, rows: Iterable[Interface]) -> "Wiring":
        """Replaced rows linger for minutes, so a Deleting one counts only with no successor."""
        ranked = sorted(rows, key=lambda row: (row.status != DELETING, row.created))
        latest = {row.device_instance: row for row in ranked}
        return cls(tuple(latest[device] for device in sorted(latest)))

    @property
    def partitions(self) -> dict[int, str]:
        """Where each GPU is, or is going."""
        staying = (row for row in self.interfaces if row.status != DELETING)
        return {row.device_instance: row.partition for row in staying}

    @property
    def unsettled(self) -> Interface | None:
        """The interface most worth naming, among those that are not Ready."""
        rows = (row for row in self.interfaces if row.status != READY)
        return min(rows, key=lambda row: (row.status != ERROR, row.since), default=None)

    @cached_property
    def link(self) -> str | None:
        """Equal for instances that NVLink joins: a partition can span racks that it does not."""
        links = {(row.partition, row.domain) for row in self.interfaces}
        if len(links) != 1:
            return None
        ((partition, domain),) = links
        return f"{domain}/{partition}" if domain else None
