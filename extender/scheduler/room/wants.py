"""The pods that kube-scheduler has failed to place, kept up per event."""

from collections.abc import Collection
from dataclasses import dataclass, field
from math import inf

from extender.core.pod import Pod
from extender.core.room.node_view import lacks_devices
from extender.records.constraints import PodConstraints, welcomes
from extender.scheduler.context import Context

_FIRST_REST = 60.0
_LONGEST_REST = 3600.0


@dataclass(slots=True)
class Want:
    """A waiting pod. Only its holds outlast a restart; the rest is learned again."""

    pod: Pod
    since: float
    footprint: PodConstraints | None = None
    nodes: Collection[str] | None = None  # Those that its selectors match, if it has any.
    vouched: Collection[str] = ()  # Those that the scheduler last passed, which outranks a survey.
    surveyed_at: float = -inf
    declined: set[str] = field(default_factory=set)  # Nodes where it left a clear set untaken.
    rests_until: float = -inf
    held_at: dict[str, float] = field(default_factory=dict)  # By purpose.
    gambled: bool = False  # Whether a set was held for it on a guess.
    proposed: tuple[str, tuple[str, ...]] | None = None  # A node and victims, not yet nominated.
    guarded_until: float = -inf
    guards_at: float = -inf
    preempts_at: float = -inf
    touched_at: float = -inf

    def decline(self, node: str, now: float) -> None:
        """Something that we cannot see keeps the pod out, so do ever less on its behalf."""
        self.rests_until = now + min(_FIRST_REST * 2 ** min(len(self.declined), 16), _LONGEST_REST)
        self.declined.add(node)


class Wants:
    def __init__(self, extender: Context) -> None:
        self._extender, self._ledger = extender, extender.ledger
        self.by_uid: dict[str, Want] = {}
        extender.pods.observers.append(self._observe)

    def of(self, pod: Pod) -> Want:
        want = self.by_uid.get(pod.uid)
        if want is None:
            want = self.by_uid[pod.uid] = Want(pod, self._extender.clock())
        return want

    def leaves_alone(self, pod: Pod) -> bool:
        """Room for one member of a gang is of no use, and would let it start without the rest."""
        return bool(pod.demand.problem or (pod.gang and self._extender.gang_gate))

    def is_open(self, want: Want, now: float) -> bool:
        """Whether the pod still waits, and for devices."""
        pod, uid = want.pod, want.pod.uid
        if (
            uid not in self._ledger.pending
            or uid in self._ledger.allocations
            or now < want.rests_until
        ):
            return False
        attempt = self._extender.attempts.get(uid)
        return bool(lacks_devices(pod) or pod.nominated or (attempt and attempt.refused))

    def may_use(self, want: Want, node: str) -> bool:
        info = self._ledger.node_infos.get(node)
        return (
            info is not None
            and info.closed is None
            and info.layout.resource == want.pod.demand.resource
            and node not in want.declined
            and (want.nodes is None or node in want.nodes or node in want.vouched)
            and welcomes(info.node, want.pod)
        )

    def prune(self) -> list[Want]:
        """Forget the pods that no longer wait, and return them."""
        return [self.by_uid.pop(uid) for uid in self.by_uid.keys() - self._ledger.pending.keys()]

    def _observe(self, before: Pod | None, pod: Pod) -> None:
        if not (pod.unschedulable and pod.waits and pod.size) or self.leaves_alone(pod):
            return
        extender = self._extender
        if extender.is_ours(pod) and extender.leadership.term is not None:
            want = self.of(pod)
            if pod.resource_version >= want.pod.resource_version:
                want.pod = pod
