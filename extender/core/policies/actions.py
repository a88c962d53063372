"""What a policy can ask for, and the part of each that is done in memory.

The rest, such as writing to the API server, is for whoever runs the policies.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from extender.core.allocate import Placement
from extender.core.holds import NodeHold, Owner, Purpose
from extender.core.node import PastMove
from extender.core.pending import PendingGroup, Progress, Wait
from extender.core.pod import Pod
from extender.core.policies.handle import Handle
from extender.core.queue import Entry


@dataclass(frozen=True)
class PlaceHolds:
    holds: Sequence[NodeHold]
    replaced: Sequence[NodeHold] = ()
    reason: str | None = None  # None for a change that users need not hear of.
    pod: Pod | None = None  # Who hears of it.


@dataclass(frozen=True)
class DropHolds:
    holds: Sequence[NodeHold]
    reason: str | None = None  # None where they have served or lapsed.
    pod: Pod | None = None


@dataclass(frozen=True)
class OpenHolds:
    """Let a gang's members take the sets of its plan."""

    holds: Sequence[NodeHold]
    replaced: Sequence[NodeHold]


@dataclass(frozen=True)
class Evict:
    """In this order, once all have passed a dry run and these holds are stored."""

    victims: Sequence[Pod]
    why: str
    message: str
    holds: Sequence[NodeHold] = ()
    moves: Sequence[PastMove] = ()  # For each victim, if they are moved.


@dataclass(frozen=True)
class Propose:
    """Answer the preempt verb with these victims, for kube-scheduler to evict."""

    node: str
    victims: Sequence[Pod]  # Highest priority first, with those that are leaving already.
    budget_violations: int
    message: str


@dataclass(frozen=True)
class Requeue:
    """Have kube-scheduler try these pods again."""

    pods: Sequence[Pod]
    placement: Placement | None = None  # The free set that a lone pod is woken for.
    fit: bool = True  # False if it is only asked for its word.


@dataclass(frozen=True)
class Nominate:
    pod: Pod
    node: str | None  # None withdraws the nomination.


@dataclass(frozen=True)
class Prepare:
    """Have the fabric make these nodes the gang's logical partition."""

    nodes: Collection[str]


@dataclass(frozen=True)
class Tell:
    """An event for a pod."""

    pod: Pod
    reason: str
    message: str
    warning: bool = False
    requeue: bool = False  # The scheduler repeats our last refusal until it has cause to ask again.


@dataclass(frozen=True)
class SetWait:
    wait: Wait


@dataclass(frozen=True)
class Remember:
    progress: Progress


@dataclass(frozen=True)
class File:
    entry: Entry | None


@dataclass(frozen=True)
class RetryAt:
    """Give the group another turn then, even if nothing changes."""

    moment: float


Action = (
    PlaceHolds
    | DropHolds
    | OpenHolds
    | Evict
    | Propose
    | Requeue
    | Nominate
    | Prepare
    | Tell
    | SetWait
    | Remember
    | File
    | RetryAt
)
Actions = Iterator[Action | None]
"""None is a pause. Between two pauses nothing else may change the ledger."""


def apply(handle: Handle, group: PendingGroup, action: Action, now: float) -> None:
    ledger = handle.ledger
    match action:
        case PlaceHolds(holds, replaced) | OpenHolds(holds, replaced):
            ledger.replace_holds(replaced, holds)
        case DropHolds(holds):
            _reprieve(handle, holds)
            ledger.replace_holds(holds, ())
            group.denial = None
        case Evict(victims) | Propose(_, victims):
            for victim in victims:
                ledger.expect_eviction(victim, now)
            ledger.recent_moves.extend(action.moves if isinstance(action, Evict) else ())
        case Requeue(pods, placement):
            group.woken_at.update((pod.uid, now) for pod in pods)
            if placement and placement.node in ledger.node_infos:
                handle.queue.promise(pods[0], placement, now)
        case Prepare(nodes):
            handle.fabric.prepare(group.key.name, nodes)
        case Tell(pod, _, message):
            group.told = group.told or {}
            group.told[pod.uid] = message
        case SetWait(wait):
            group.wait = wait
        case Remember(progress):
            group.progress = progress
        case File(entry):
            handle.queue.file(group.key, entry)


def applying(handle: Handle, key: Owner, actions: Actions, now: float) -> Actions:
    """Each action has taken effect in memory when it is yielded, and before the next is decided."""
    group = handle.ledger.groups.get(key) or PendingGroup(key, now)
    for action in actions:
        if action is not None:
            apply(handle, group, action, now)
        yield action


def _reprieve(handle: Handle, holds: Sequence[NodeHold]) -> None:
    """Nobody is evicted for a set that is no longer held."""
    for node, hold in holds:
        info = handle.ledger.node_infos.get(node)
        if info and hold.purpose in (Purpose.PREEMPTION, Purpose.DEFRAG):
            mask = info.layout.mask(hold.devices)
            for uid in [uid for uid, owned in info.owners.items() if owned & mask]:
                if uid in handle.ledger.bound.leaving:
                    handle.ledger.retract_eviction(uid)
