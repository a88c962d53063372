"""fabricfit.io/hold and fabricfit.io/restrictions: what the extender records on a node."""

import math
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from pydantic import Field

from extender.core.holds import Hold, HoldOrRestriction, Owner, OwnerKind, Purpose, Restriction
from extender.records.base import MOST_ENTRIES, DeviceId, Moment, Part, Record, Whole
from extender.records.topology import DeviceSet

_STAGED = "staged:"
_AWAITED = re.compile(r"awaited-\d+")
_PURPOSES = {purpose.value: purpose for purpose in Purpose}
_PREFIXED = {kind.value: kind for kind in OwnerKind if kind is not OwnerKind.POD}


class HoldEntry(Part):
    devices: DeviceSet
    holder: str = Field(alias="for")
    key: str
    why: str
    deadline: Moment
    priority: Whole | None = None
    since: Moment | None = None
    gang: str | None = None
    backfill_until: Moment | None = None

    @classmethod
    def of(cls, hold: Hold) -> "HoldEntry":
        kind, name = hold.owner
        key = name if kind is OwnerKind.POD else f"{kind}:{name}"
        awaited = (f"awaited-{number + 1}" for number in range(hold.awaited))
        until = hold.backfill_until
        fields = {
            "devices": (*hold.devices, *awaited),
            "holder": hold.holder,
            "key": _STAGED + key if hold.staged else key,
            "why": hold.why,
            "deadline": _moment(hold.deadline),
            "priority": hold.priority,
            "since": None if hold.since is None else datetime.fromtimestamp(hold.since, UTC),
            "gang": hold.gang,
            "backfill_until": None if until is None else _moment(min(until, hold.deadline)),
        }
        return cls.model_validate(fields)

    def to_hold(self) -> Hold:
        key, purpose = self.key.removeprefix(_STAGED), _PURPOSES.get(self.why, Purpose.OTHER)
        prefix, _, name = key.partition(":")
        owner = Owner(_PREFIXED[prefix], name) if prefix in _PREFIXED else Owner(OwnerKind.POD, key)
        composing = purpose is Purpose.COMPOSING
        devices = tuple(d for d in self.devices if not (composing and _AWAITED.fullmatch(d)))
        # Release 0.1 names the gang only in the words for people.
        named = self.holder.removeprefix("gang ") if purpose is Purpose.GANG else None
        return Hold(
            owner=owner,
            purpose=purpose,
            devices=devices,
            holder=self.holder,
            deadline=self.deadline.timestamp(),
            priority=self.priority,
            since=self.since.timestamp() if self.since else None,
            gang=self.gang or named,
            staged=self.key.startswith(_STAGED),
            backfill_until=self.backfill_until.timestamp() if self.backfill_until else None,
            awaited=len(self.devices) - len(devices),
            stated_purpose=self.why if purpose is Purpose.OTHER else "",
        )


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
        entries += [entry.to_hold() for entry in holds.holds]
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
    holds = tuple(HoldEntry.of(entry) for entry in entries if isinstance(entry, Hold))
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
