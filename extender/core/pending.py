"""The one record of pods that wait: a gang, or a lone pod as a group of one."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from enum import Enum
from math import inf
from typing import NamedTuple

from extender.core.holds import Owner
from extender.core.pod import Pod


@dataclass(slots=True)
class Cycle:
    """What kube-scheduler said of a pod in its latest scheduling cycle."""

    pod: Pod  # As the call carried it. Bind does not carry the pod.
    at: float
    refused: bool = False  # If so, the scheduler has parked the pod until some event.
    feasible: Collection[str] = ()  # From filter. Kept only where the pod was refused.
    candidates: Collection[str] | None = None  # From preempt: where it fits once victims go.
    complaint: str | None = None  # What the scheduler then wrote on the pod, if that was new.

    @property
    def is_full_search(self) -> bool:
        """A nominated node is tried alone first, which says nothing of the others."""
        alone = len(self.feasible) == 1 and self.pod.nominated in self.feasible
        return self.candidates is not None or (self.refused and not alone)

    def vouches_for(self, node: str) -> bool:
        return node in self.feasible or node in (self.candidates or ())


class State(Enum):
    """Why a gang waits. A bounded set, fit for a metric's label."""

    INVALID = "invalid"
    INCOMPLETE = "incomplete"
    NO_ROOM = "no_room"
    PREPARING = "preparing"
    STARTING = "starting"


class Wait(NamedTuple):
    state: State
    text: str  # Follows "gang NAME".
    summary: str = ""  # The same without the figures that keep changing, if it has any.


PLANNING = Wait(State.STARTING, "is being planned")

_TOLD_IN_FULL = 8
_COMPLAINS_WITHIN = 5.0  # Of the end of a cycle.


class Progress(NamedTuple):
    """What the policies remember of a group from one turn to the next."""

    clear_since: float | None = None  # Since when its held sets have been clear.
    partial_since: float | None = None  # Since when it has run with members short.
    starved_until: float = -inf  # The deadline of its latest starvation hold.
    replans_at: float = -inf  # When better sets to drain may next be sought.
    moves_at: float = -inf  # When moves may next be planned.
    gambled: bool = False  # Whether look-ahead has held a set for it on a guess.

    kept_since: float | None = None  # Since when look-ahead has kept an idle set from it.
    kept_for: float = 0.0  # How long it did so before.
    out_of_patience: bool = False

    # Something that we cannot see keeps it off sets that are clear, so we do ever less for it.
    rests: int = 0
    rests_until: float = -inf
    rest_reason: str = ""
    declined: frozenset[str] = frozenset()  # Nodes.
    declined_until: float = -inf
    silent: frozenset[str] = frozenset()  # Members for which the scheduler was asked in vain.

    newcomers: int = 0  # How often pods have taken the place of its victims.
    drops: int = 0  # Of its plans, in quick succession.
    dropped_at: float = -inf

    wait_since: float = -inf  # When it entered its state.
    described_at: float = -inf  # When the figures of its wait were last renewed.
    told_at: float = -inf


@dataclass(slots=True, eq=False)
class PendingGroup:
    """Only its holds outlast a restart. The rest is learned again."""

    key: Owner
    since: float
    waiting: dict[str, Pod] = field(default_factory=dict)  # The members that have no node, by UID.
    cycles: dict[str, Cycle] = field(default_factory=dict)  # By UID.
    woken_at: dict[str, float] = field(default_factory=dict)  # Until the scheduler answers.
    denial: str | None = None  # Why the API server refused a member's Binding.
    progress: Progress = Progress()  # noqa: RUF009
    wait: Wait = PLANNING
    told: dict[str, str] | None = None  # What each member was last told.
    _latest: dict[Hashable, Cycle] | None = None  # Of the members that are alike.

    def put(self, pod: Pod, now: float) -> None:
        self.waiting[pod.uid] = pod
        cycle = self.cycles.get(pod.uid)
        is_recent = cycle and not cycle.complaint and now < cycle.at + _COMPLAINS_WITHIN
        if cycle and is_recent and pod.unschedulable != cycle.pod.unschedulable:
            cycle.complaint = pod.unschedulable

    def is_news(self, refusal: Cycle) -> bool:
        """The scheduler tries a whole queue again whenever a pod ends, mostly to the same end."""
        pod, last = refusal.pod, self.cycles.get(refusal.pod.uid)
        if last is None or pod.gang or pod.nominated or pod.uid in self.woken_at:
            return True
        is_same = last.refused and last.pod.resource_version == pod.resource_version
        return not (is_same and last.feasible == refusal.feasible)

    def record(self, cycle: Cycle) -> None:
        pod = cycle.pod
        self.cycles[pod.uid] = cycle
        self.woken_at.pop(pod.uid, None)
        if pod.gang and cycle.is_full_search:
            self._latest = self._latest or {}
            self._latest[likeness(pod)] = cycle

    def word_on(self, pod: Pod) -> Cycle | None:
        """The latest full search for this pod, or for a member that the scheduler treats alike."""
        if self._latest:
            return self._latest.get(likeness(pod))
        cycle = self.cycles.get(pod.uid)
        return cycle if cycle and cycle.is_full_search else None

    def lacks_gpus(self, pod: Pod) -> bool:
        """Whether GPUs are what the pod waits for, as far as the scheduler has said."""
        cycle = self.cycles.get(pod.uid)
        is_latest = cycle and pod.unschedulable in (cycle.pod.unschedulable, cycle.complaint)
        return pod.lacks_gpus or bool(is_latest and cycle and cycle.is_full_search)

    def sentence(self, pod: Pod) -> str:
        """In a large gang one member has the figures, since each change of them costs writes."""
        in_full = len(self.waiting) <= _TOLD_IN_FULL or pod.uid == next(iter(self.waiting))
        _, text, summary = self.wait
        return f"gang {self.key.name} {text if in_full else summary or text}"

    def forget(self, uid: str) -> None:
        for table in (self.waiting, self.cycles, self.woken_at, self.told or {}):
            table.pop(uid, None)


def likeness(pod: Pod) -> Hashable:
    """Equal for members of one group that kube-scheduler's filters pass on the same nodes."""
    return pod.constraints, pod.size, pod.priority, pod.volume_claims
