"""CoHDI's two kinds, and the record that we keep on a request of ours."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from extender.records.base import (
    BadRecord,
    Json,
    Moment,
    Record,
    read_time,
    read_version,
    write_time,
)
from extender.runtime.errors import clipped

GROUP = "cro.hpsys.ibm.ie.com"
API_VERSION = f"{GROUP}/v1alpha1"
RESOURCES = f"/apis/{API_VERSION}/composableresources"
REQUESTS = f"/apis/{API_VERSION}/composabilityrequests"

MANAGED_BY = "app.kubernetes.io/managed-by"
US = "fabricfit"
DELETE_DEVICE = "cohdi.io/delete-device"
ONLINE, DETACHING, DELETING = "Online", "Detaching", "Deleting"

_ORPHAN = "cohdi.io/ready-to-detach-device-id"
_LONGEST_ERROR = 240


class Growth(Record):
    """Whom a request was last raised for. It is written with the size, so neither exists alone."""

    KEY = "fabricfit.io/growth"

    uid: str
    pod: str
    deadline: Moment


@dataclass(frozen=True, slots=True, kw_only=True)
class Resource:
    """A ComposableResource: one device, at some stage of joining or leaving a node."""

    name: str
    version: int
    node: str
    is_gpu: bool
    model: str
    request: str
    state: str
    error: str
    uuid: str  # Empty until the fabric has answered, and again at the end of a detach.
    since: float  # Its deletion, or else its creation.
    deleted: bool
    unwanted: bool  # Marked to go at the next shrink, or made only to detach an orphan.

    @classmethod
    def read(cls, obj: Json) -> Self:
        metadata, spec, status = obj["metadata"], obj.get("spec") or {}, obj.get("status") or {}
        labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
        deleted = metadata.get("deletionTimestamp")
        return cls(
            name=metadata["name"],
            version=read_version(metadata),
            node=spec.get("target_node", ""),
            is_gpu=spec.get("type") == "gpu",
            model=spec.get("model", ""),
            request=labels.get(MANAGED_BY, ""),
            state=status.get("state", ""),
            error=status.get("error", ""),
            uuid=(status.get("device_id") or labels.get(_ORPHAN, "")).strip(),
            since=read_time(deleted or metadata.get("creationTimestamp")) or 0.0,
            deleted=bool(deleted),
            unwanted=annotations.get(DELETE_DEVICE) == "true" or _ORPHAN in labels,
        )

    @property
    def is_leaving(self) -> bool:
        return self.deleted or self.state in (DETACHING, DELETING)

    @property
    def is_arriving(self) -> bool:
        return self.state != ONLINE and not self.is_leaving

    @property
    def is_settled(self) -> bool:
        return self.state == ONLINE and not (self.deleted or self.unwanted)

    @property
    def complaint(self) -> str:
        return clipped(self.error, _LONGEST_ERROR)

    def describe(self) -> str:
        """Its stage, in words that stay the same for as long as the stage does."""
        if self.state == ONLINE and not self.deleted:
            stage = "marked for removal" if self.unwanted else ONLINE
        else:
            verb = "detaching" if self.is_leaving else "attaching"
            stage = f"{verb} since {write_time(self.since)}"
        return f"{stage}: {self.complaint}" if self.error else stage


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """A ComposabilityRequest: how many devices of one model a node should have in all."""

    name: str
    version: int
    node: str
    is_gpu: bool
    model: str
    size: int
    is_ours: bool
    deleted: bool
    error: str
    planned: frozenset[str]  # The resources that the operator may still be making.
    growth: Growth | None

    @classmethod
    def read(cls, obj: Json) -> Self:
        metadata, status = obj["metadata"], obj.get("status") or {}
        wanted = (obj.get("spec") or {}).get("resource") or {}
        planned = status.get("resources") if status.get("state") == "Updating" else ()
        growth = None
        with suppress(BadRecord):  # Its GPUs then count as idle ones, and go back as such.
            growth = Growth.find(metadata.get("annotations") or {})
        return cls(
            name=metadata["name"],
            version=read_version(metadata),
            node=wanted.get("target_node", ""),
            is_gpu=wanted.get("type") == "gpu",
            model=wanted.get("model", ""),
            size=wanted.get("size", 0),
            is_ours=(metadata.get("labels") or {}).get(MANAGED_BY) == US,
            deleted=bool(metadata.get("deletionTimestamp")),
            error=clipped(status.get("error", ""), _LONGEST_ERROR),
            planned=frozenset(planned or ()),
            growth=growth,
        )
