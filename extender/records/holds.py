"""fabricfit.io/hold and fabricfit.io/restrictions: what the extender records on a node."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from pydantic import Field

from extender.core.holds import Hold, HoldOrRestriction, Restriction
from extender.records.base import MOST_ENTRIES, DeviceId, Moment, Part, Record, Whole
from extender.records.topology import DeviceSet


class HoldEntry(Part):
    devices: DeviceSet
    holder: str = Field(alias="for")
    key: str
    why: str
    deadline: Moment
    priority: Whole | None = None


class Holds(Record):
    KEY = "fabricfit.io/hold"

    holds: tuple[HoldEntry, ...] = Field(default=(), max_length=MOST_ENTRIES, fail_fast=True)


class RestrictionEntry(Part):
    source: str
    blocked: str | None = None
    withheld: dict[DeviceId, str] = Field(default_factory=dict)
    deadline: Moment | None = None


class Restrictions(Record):
    KEY = "fabricfit.io/restrictions"

    restrictions: tuple[RestrictionEntry, ...] = Field(
        default=(), max_length=MOST_ENTRIES, fail_fast=True
    )


def read_holds_and_restrictions(annotations: Mapping[str, str]) -> tuple[HoldOrRestriction, ...]:
    entries: list[HoldOrRestriction] = []
    if holds := Holds.find(annotations):
        entries += [
            Hold(**{**dict(entry), "deadline": entry.deadline.timestamp()}) for entry in holds.holds
        ]
    if restrictions := Restrictions.find(annotations):
        entries += [
            Restriction(
                source=entry.source,
                blocked=entry.blocked,
                withheld=tuple(entry.withheld.items()),
                deadline=entry.deadline.timestamp() if entry.deadline else None,
            )
            for entry in restrictions.restrictions
        ]
    return tuple(entries)


def write_holds_and_restrictions(entries: Sequence[HoldOrRestriction]) -> dict[str, str | None]:
    """The annotations that store these. None removes an annotation that would be empty."""
    holds = tuple(
        HoldEntry.model_validate({**asdict(entry), "deadline": _moment(entry.deadline)})
        for entry in entries
        if isinstance(entry, Hold)
    )
    restrictions = tuple(
        RestrictionEntry(
            source=entry.source,
            blocked=entry.blocked,
            withheld=dict(entry.withheld),
            deadline=None if entry.deadline is None else _moment(entry.deadline),
        )
        for entry in entries
        if isinstance(entry, Restriction)
    )
    # Unchecked: a list that is too long must close its own node, not fail the writer of them all.
    kept = Holds.model_construct(holds=holds)
    restricted = Restrictions.model_construct(restrictions=restrictions)
    return {
        Holds.KEY: kept.dump() if holds else None,
        Restrictions.KEY: restricted.dump() if restrictions else None,
    }


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(math.ceil(seconds), UTC)
