"""How far each gang is, and what the extender's planner says of those that wait."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from extender.core.gangs.members import GangMembers, gang_members
from extender.core.gangs.planner import Shortfall
from extender.core.holds import OwnerKind, gang_owner
from extender.core.ledger import Ledger
from extender.core.pending import PLANNING, PendingGroup, State, Wait
from extender.core.policies import gang, gang_events
from extender.core.policies.turn import Turn
from extender.core.room.prospects import STRIDE, shape
from extender.core.room.ways import FreeOnly
from extender.core.status.observer import Observer
from extender.core.steps import Steps, run

HAS_ROOM = Wait(State.STARTING, "has room, but is not placed yet")
_UNSIZED = Wait(State.STARTING, "has its size in another object, which has not been read yet")
_PARTITIONED = Wait(State.PREPARING, "asks for a logical partition, which only the leader plans")


@dataclass(frozen=True, slots=True)
class GangStatus:
    name: str
    source: str
    size: int | None  # None where another object states it.
    members: int
    bound: int
    waiting: int
    held_sets: int
    domains: list[str]  # Where its bound members and its held sets are.
    state: str  # placed, held, waiting, incomplete, gated or invalid.
    succeeded: int = 0
    problem: str | None = None  # Why it is invalid. It follows "gang NAME".
    waiting_pod: str | None = None  # A member that waits for GPUs,
    reason: str | None = None  # and why it does.

    @property
    def missing(self) -> int:
        return max(0, (self.size or 0) - self.members - self.succeeded)


def gang_status(ledger: Ledger, key: str) -> GangStatus | None:
    """None for a gang that has gone."""
    if key not in ledger.gangs:
        return None
    members, holds = gang_members(ledger, key, lambda _: True), ledger.holds_of(gang_owner(key))
    bound = [pod.node for pod in members.present if pod.node]
    nodes = (ledger.nodes.get(name) for name in {*bound, *(held.node for held in holds)})
    return GangStatus(
        name=key,
        source=next(pod.gang.source for pod in ledger.gangs[key].values() if pod.gang),
        size=members.size or None,
        members=len(members.present) + members.gated,
        bound=len(bound),
        waiting=sum(pod.waits for pod in members.present),
        held_sets=len(holds),
        domains=sorted({node.domain for node in nodes if node and node.domain}),
        state="held" if holds else _state(members),
        succeeded=members.succeeded,
        problem=members.problem,
    )


def _state(members: GangMembers) -> str:
    if not members.gated and all(pod.node for pod in members.present):
        return "placed"
    if members.problem:
        return "invalid"
    if members.gated and (members.missing or not members.size):
        return "gated"
    # A leader's workers may not be created until it runs, so it does not wait for them.
    is_incomplete = members.missing and not (members.lone_leader or members.started)
    return "incomplete" if is_incomplete else "waiting"


def waiting_gangs(ledger: Ledger) -> list[PendingGroup]:
    groups = ledger.groups.items() if ledger.gangs else ()
    return [group for key, group in groups if key.kind is OwnerKind.GANG and group.waiting]


def lacks_room(wait: Wait) -> bool:
    """Whether the planner found no sets. Only such a wait for room has figures to leave out."""
    return wait.state is State.NO_ROOM and bool(wait.summary)


def admitted(observer: Observer, key: str, now: float) -> Turn | Wait:
    """A turn with the members that the gang cannot do without, or why it cannot be planned."""
    if any(p.gang and p.gang.own_partition for p in observer.ledger.gangs.get(key, {}).values()):
        return _PARTITIONED
    turn = Turn(observer, gang_owner(key), now)
    if not (turn.members and turn.waiting):
        return PLANNING
    wait = run(gang.admit(turn, turn.members))
    if wait and wait != PLANNING:
        return wait
    if not turn.members.size:
        return _UNSIZED
    # The extender would first wait for kube-scheduler to try them.
    turn.plan_for((turn.pods or turn.waiting)[: turn.members.needed])
    return turn


class GangWaits:
    """Why gangs wait at one moment. Gangs that are alike share a plan."""

    def __init__(self, observer: Observer, now: float) -> None:
        self._observer, self._now = observer, now
        self._waits: dict[str, Wait] = {}
        self._shortfalls: dict[Hashable, Shortfall | None] = {}

    def of(self, key: str) -> Steps[Wait]:
        """The leader renews its figures only now and then, so those are worked out afresh."""
        if key not in self._waits:
            group = self._observer.ledger.groups.get(gang_owner(key))
            wait = group.wait if group else PLANNING
            if wait == PLANNING or lacks_room(wait):
                fresh = yield from self._plan(key)
                wait = fresh if wait == PLANNING or fresh not in (HAS_ROOM, _PARTITIONED) else wait
            self._waits[key] = wait
        return self._waits[key]

    def without_room(self) -> Steps[list[PendingGroup]]:
        found = []
        for number, group in enumerate(waiting_gangs(self._observer.ledger), 1):
            wait = group.wait
            if wait == PLANNING:
                wait = yield from self.of(group.key.name)
            found += [group] if lacks_room(wait) else []
            if number % STRIDE == 0:
                yield
        return found

    def _plan(self, key: str) -> Steps[Wait]:
        turn = admitted(self._observer, key, self._now)
        if isinstance(turn, Wait):
            return turn
        kind = _likeness(turn)
        if kind not in self._shortfalls:
            plan = yield from turn.plan(FreeOnly(turn.ledger, turn.now))
            self._shortfalls[kind] = None if plan or turn.is_overtaken else turn.shortfall
            yield
        if (shortfall := self._shortfalls[kind]) is None or turn.members is None:
            return HAS_ROOM
        turn.shortfall = shortfall
        return gang_events.describe(turn, turn.members)


def _likeness(turn: Turn) -> Hashable:
    ledger, members = turn.ledger, turn.members
    is_particular = ledger.selected_labels or ledger.holds_of(turn.key) or turn.group.progress.rests
    if not members or members.started or is_particular or any(p.volume_claims for p in turn.pods):
        return turn.key
    kinds = Counter((shape(pod), pod.gang and pod.gang.segment) for pod in turn.pods)
    return frozenset(kinds.items()), members.domain_rule
