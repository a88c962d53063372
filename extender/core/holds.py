"""What the extender itself records on a node: sets held for somebody, and restrictions."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import inf
from typing import NamedTuple

from extender.core.pod import Pod


class Purpose(StrEnum):
    """docs/architecture.md has the table of how each kind of hold begins and ends."""

    PREEMPTION = "preemption"
    LOOK_AHEAD = "lookahead"
    STARVATION = "starvation"
    DEFRAG = "defrag"
    GANG = "gang"
    COMPOSING = "composing"
    OTHER = "other"  # Written by a later release. It is obeyed until its deadline.


class OwnerKind(StrEnum):
    POD = "pod"
    CONTROLLER = "owner"  # Any pod of one controller.
    GANG = "gang"  # Any member.
    SIZE = "size"  # Any pod of one size.


class Owner(NamedTuple):
    kind: OwnerKind
    name: str


def pod_owner(pod: Pod) -> Owner:
    return Owner(OwnerKind.POD, pod.uid)


def gang_owner(gang: str) -> Owner:
    return Owner(OwnerKind.GANG, gang)


def size_owner(resource: str, size: int) -> Owner:
    return Owner(OwnerKind.SIZE, f"{resource}={size}")


def group_of(pod: Pod) -> Owner:
    """The key of the pod's pending group."""
    return gang_owner(pod.gang.key) if pod.gang else pod_owner(pod)


def hold_owners(pod: Pod) -> list[Owner]:
    """Whose holds the pod may take by itself, most specific first."""
    if pod.gang:  # A member of a segment needs a plan, which keeps it in that segment's domain.
        return [pod_owner(pod), *([gang_owner(pod.gang.key)] if pod.gang.segment is None else [])]
    by_controller = [Owner(OwnerKind.CONTROLLER, pod.owner)] if pod.owner else []
    return [pod_owner(pod), *by_controller, size_owner(pod.demand.resource, pod.size)]


@dataclass(frozen=True, slots=True, kw_only=True)
class Hold:
    """Keeps these devices for an owner until the deadline."""

    owner: Owner
    purpose: Purpose
    devices: tuple[str, ...]
    holder: str  # For whom, in words.
    deadline: float
    priority: int | None = None  # None where the holder is no particular pod.
    since: float | None = None  # Release 0.1 did not record it.
    gang: str | None = None  # The gang whose plan this is part of.
    staged: bool = False  # Closed to its owner too, until the whole plan is stored and clear.
    backfill_until: float | None = None  # When the pods in the plan's way are due to have ended.
    awaited: int = 0  # How many devices are still to be composed, beyond those named.
    stated_purpose: str = ""  # The word that was stored, where the purpose is OTHER.

    @property
    def identity(self) -> Hashable:
        return self.owner, self.purpose, self.staged, frozenset(self.devices)

    @property
    def group(self) -> Owner:
        return gang_owner(self.gang) if self.gang else self.owner

    @property
    def why(self) -> str:
        return self.stated_purpose or self.purpose.value

    @property
    def drains(self) -> bool:
        """Whether it counts against `starvation_share`."""
        return self.purpose is Purpose.STARVATION or bool(
            self.gang and self.purpose is Purpose.LOOK_AHEAD
        )

    def is_for(self, pod: Pod) -> bool:
        if self.owner.kind is OwnerKind.POD:
            return self.owner.name == pod.uid and not self.staged
        fits = len(self.devices) == pod.size and not self.staged
        return fits and (self.owner in hold_owners(pod) or self.is_for_size_of(pod))

    def is_for_size_of(self, pod: Pod) -> bool:
        return self.owner == size_owner(pod.demand.resource, pod.size)

    def is_outranked_by(self, priority: int) -> bool:
        return self.priority is not None and priority > self.priority

    def is_open_to(self, pod: Pod, now: float) -> bool:
        """The one rule for who may have held devices: the owner, a higher priority, or backfill."""
        outranked = self.is_outranked_by(pod.priority)
        return outranked or self.is_for(pod) or self.allows_backfill(pod, now)

    def allows_backfill(self, pod: Pod, start: float) -> bool:
        """Whether the pod's `activeDeadlineSeconds` ends it before the plan's sets have drained."""
        limit = pod.workload.limit
        if limit is None or self.backfill_until is None:
            return False
        return start + limit + pod.constraints.grace <= self.backfill_until


class IdleHolds(NamedTuple):
    """Of the holds that keep idle devices of one node, enough to tell whom they might let in."""

    lowest_priority: float
    allow_backfill: bool
    look_ahead: bool

    @classmethod
    def of(cls, holds: Sequence[Hold]) -> "IdleHolds":
        return cls(
            min(inf if hold.priority is None else hold.priority for hold in holds),
            any(hold.backfill_until for hold in holds),
            any(hold.purpose is Purpose.LOOK_AHEAD for hold in holds),
        )


class NodeHold(NamedTuple):
    node: str
    hold: Hold


@dataclass(frozen=True, slots=True, kw_only=True)
class Restriction:
    """Closes a node to new GPU pods, or withholds devices, on behalf of one source."""

    source: str
    blocked: str | None = None
    withheld: tuple[tuple[str, str], ...] = ()  # (device id, reason)
    deadline: float | None = None

    @property
    def identity(self) -> Hashable:
        return self.source


def gang_source(gang: str) -> str:
    """The source of a restriction that keeps a node for one gang."""
    return f"gang:{gang}"


HoldOrRestriction = Hold | Restriction


class Edit(NamedTuple):
    entry: HoldOrRestriction
    present: bool


Edits = Mapping[Hashable, Edit]


def edited(entries: Iterable[HoldOrRestriction], edits: Edits) -> tuple[HoldOrRestriction, ...]:
    kept = [entry for entry in entries if entry.identity not in edits]
    return (*kept, *(edit.entry for edit in edits.values() if edit.present))
