"""Looks ahead: holds a set that is about to come clear, before a smaller pod can spoil it.

The scheduler retries small pods within milliseconds of a departure, so filter asks here before it
seats one. A loop does the same for sets whose pods are terminating, where there is more time.
"""

from collections.abc import Collection
from itertools import islice

from cachetools import TTLCache

from extender.core.allocate import Placement
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.room.candidates import Candidate
from extender.core.room.node_view import Why
from extender.core.room.outlook import coming_set, last_chance
from extender.scheduler.room.searching import Search, in_queue_order
from extender.scheduler.room.state import PREEMPTION_TERM, Room
from extender.scheduler.room.wants import Want

_TERMINATING = "the pods on them are terminating"


class Anticipator:
    def __init__(self, room: Room) -> None:
        self._room, self._ledger = room, room.ledger
        # Node to the pod for which it last idled on a guess.
        self._gambles: TTLCache[str, str] = TTLCache(
            1 << 14, 2 * room.settings.patience, room.clock
        )

    def protect(self, pod: Pod, seat: Placement, offered: Collection[str]) -> bool:
        """Hold what this seat would spoil. True if the pod must now be seated afresh."""
        room, info = self._room, self._ledger.node_infos[seat.node]
        if not room.wants.by_uid:
            return False
        # A pod that had to wait is now offered a seat that somebody has just left.
        draining = pod.unschedulable is not None
        if not draining and room.departures.since.keys().isdisjoint(info.allocations):
            return False
        sizes = self._ledger.fleets[pod.demand.resource].waiting
        for size in sorted((each for each in sizes if each > pod.size), reverse=True):
            if size not in info.host.board.sizes or self._is_plentiful(pod, size):
                continue
            want = self._first(size, pod, seat.node)
            if want and self._protect_for(want, pod, seat, offered, draining=draining):
                return True
        return False

    async def anticipate(self) -> None:
        room = self._room
        if not (room.wants.by_uid and room.departures.since):
            return
        now, nodes = room.clock(), room.departures.nodes()
        search = Search(room, self._exposed_set)
        for want in in_queue_order(it for it in room.wants.by_uid.values() if it.pod.size > 1):
            if self._is_unserved(want, now) and await search.best(want, nodes, None):
                await room.surveyor.survey(want)
                candidate = await search.best(want, nodes, None)
                if candidate and self._is_unserved(want, now):
                    room.hold(
                        want.pod, candidate, Why.LOOK_AHEAD, room.due(candidate), _TERMINATING
                    )

    async def adopt_nominees(self) -> None:
        """Hold a set for a pod that the scheduler nominated with no word to us."""
        room, now = self._room, self._room.clock()
        nominees = (it for it in room.wants.by_uid.values() if it.pod.nominated)
        for want in in_queue_order(it for it in nominees if it.pod.may_preempt):
            pod, node = want.pod, want.pod.nominated or ""
            if not (self._is_unserved(want, now) and room.wants.may_use(want, node)):
                continue
            candidate = coming_set(room.view(self._ledger.node_infos[node], pod), pod.size)
            reason = "it is nominated for the node"
            if candidate and candidate.blockers:
                room.hold(pod, candidate, Why.PREEMPTION, now + PREEMPTION_TERM, reason)

    def _exposed_set(self, info: NodeInfo, pod: Pod) -> Candidate | None:
        """A coming set that can be entered piecemeal, unlike one that comes clear at once."""
        candidate = coming_set(self._room.view(info, pod), pod.size)
        if candidate is None or not candidate.blockers:
            return None
        return candidate if candidate.mask & ~candidate.blockers[0].mask else None

    def _is_unserved(self, want: Want, now: float) -> bool:
        room = self._room
        return room.wants.is_open(want, now) and not (
            room.is_served(want.pod) or room.is_room_coming(want.pod)
        )

    def _is_plentiful(self, small: Pod, size: int) -> bool:
        """Whether more nodes have a free set of this size than there are pods that wait for one."""
        fleet = self._ledger.fleets[small.demand.resource]
        hosts = (host for _, tier in fleet.tiers(size) for host in tier)
        return any(True for _ in islice(hosts, fleet.waiting[size], None))

    def _first(self, size: int, small: Pod, node: str) -> Want | None:
        """The first pod of this size that could use the node and need not give way to `small`."""
        wants, now = self._room.wants, self._room.clock()
        starving = now - small.created > self._room.settings.starvation_after
        rivals = [
            want
            for want in wants.by_uid.values()
            if want.pod.demand.size == size
            and want.pod.priority >= small.priority
            and not (starving and small.queue_order < want.pod.queue_order)
        ]
        return next(
            (
                want
                for want in sorted(rivals, key=lambda want: -want.pod.priority)
                if self._is_unserved(want, now) and wants.may_use(want, node)
            ),
            None,
        )

    def _protect_for(
        self, want: Want, small: Pod, seat: Placement, offered: Collection[str], *, draining: bool
    ) -> bool:
        room, pod, info = self._room, want.pod, self._ledger.node_infos[seat.node]
        view, taken = room.view(info, pod), info.layout.mask(seat.devices)
        if coming := coming_set(view, pod.size):
            if not coming.mask & taken:
                return False
            # Another set will do as well as making the small pod wait.
            other = coming_set(view.without(taken), pod.size)
            if other and not self._has_other_seat(small, info, coming.mask, offered):
                coming = other
            reason = _TERMINATING if coming.blockers else "a smaller pod was about to take them"
            room.hold(pod, coming, Why.LOOK_AHEAD, room.due(coming), reason)
            return True
        if not draining or want.gambled or self._gambles.get(seat.node) in self._ledger.pending:
            return False
        if prospect := last_chance(view, pod.size, want.since, taken):
            want.gambled, self._gambles[seat.node] = True, pod.uid
            reason = "they are draining, and smaller pods have entered the node's other sets"
            room.hold(pod, prospect, Why.LOOK_AHEAD, room.clock() + room.settings.patience, reason)
        return prospect is not None

    def _has_other_seat(
        self, small: Pod, info: NodeInfo, spoiled: int, offered: Collection[str]
    ) -> bool:
        host = info.host
        if host.board.fits(host.busy | spoiled, small.size):
            return True
        tiers = self._ledger.fleets[small.demand.resource].tiers(small.size, offered)
        return any(other.name != host.name for _, hosts in tiers for other in hosts)
