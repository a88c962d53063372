"""What the extender itself records on a node: sets kept for somebody, and restrictions."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender.core.pod import Pod


@dataclass(frozen=True, slots=True, kw_only=True)
class Hold:
    """Keep these devices for a pod that has this key, until the deadline."""

    key: str  # One of `claim_keys`.
    devices: tuple[str, ...]
    holder: str  # For whom, in words.
    why: str  # preemption, starvation, gang, defrag and so on.
    deadline: float
    priority: int | None = None  # A pod of higher priority may take the set. None: nobody may.

    @property
    def identity(self) -> Hashable:
        return self.key, frozenset(self.devices)

    def yields_to(self, pod: Pod) -> bool:
        return self.priority is not None and pod.priority > self.priority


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


HoldOrRestriction = Hold | Restriction


class Edit(NamedTuple):
    entry: HoldOrRestriction
    present: bool


Edits = Mapping[Hashable, Edit]


def edited(entries: Iterable[HoldOrRestriction], edits: Edits) -> tuple[HoldOrRestriction, ...]:
    kept = [entry for entry in entries if entry.identity not in edits]
    return (*kept, *(edit.entry for edit in edits.values() if edit.present))


def is_pod_key(key: str) -> bool:
    """Whether the key is one pod's UID, rather than something that several pods can match."""
    return ":" not in key


def owner_key(controller_uid: str) -> str:
    return f"owner:{controller_uid}"


def gang_key(gang: str) -> str:
    return f"gang:{gang}"


def size_key(resource: str, size: int) -> str:
    return f"size:{resource}={size}"


def hold_owners(pod: Pod) -> list[str]:
    """The keys of the holds that this pod may use, most specific first."""
    if pod.gang:
        return [pod.uid, gang_key(pod.gang.key)]
    by_owner = [owner_key(pod.owner)] if pod.owner else []
    return [pod.uid, *by_owner, size_key(pod.demand.resource, pod.size)]
