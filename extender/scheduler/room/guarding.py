"""The starvation guard: lets a set drain for a large pod that smaller ones keep passing."""

from collections import Counter

from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.room.candidates import Candidate
from extender.core.room.node_view import Why
from extender.core.room.outlook import first_to_drain, may_hold
from extender.core.units import format_duration
from extender.scheduler.room.searching import Search, in_queue_order
from extender.scheduler.room.state import Room
from extender.scheduler.room.wants import Want

_RETRY = 10.0


class Guard:
    def __init__(self, room: Room) -> None:
        self._room, self._ledger, self._settings = room, room.ledger, room.settings

    async def guard(self) -> None:
        room, now = self._room, self._room.clock()
        starving = [want for want in room.wants.by_uid.values() if self._is_starving(want, now)]
        if not starving:
            return
        held, fleet = self._held(), Counter[str]()
        for info in self._ledger.node_infos.values():
            fleet[info.layout.resource] += len(info.layout.devices)

        def plan(info: NodeInfo, pod: Pod) -> Candidate | None:
            # Two pods gain nothing by waiting for one set, whatever their priorities.
            return first_to_drain(room.view(info, pod).without(info.on_hold), pod.size, now)

        search = Search(room, plan)
        for want in in_queue_order(starving):
            size, resource = want.pod.size, want.pod.demand.resource
            want.guards_at = now + _RETRY
            if not may_hold(held[resource], size, fleet[resource], self._settings.starvation_share):
                continue
            await room.surveyor.survey(want)
            candidate = await search.best(want, self._ledger.node_infos, None)
            if candidate and room.wants.is_open(want, now) and not room.is_served(want.pod):
                self._hold(want, candidate)
                held[resource] += size

    def _is_starving(self, want: Want, now: float) -> bool:
        pod, after = want.pod, self._settings.starvation_after
        return (
            now - pod.created >= after
            and now >= want.guards_at
            and pod.size > 1
            and not want.guarded_until <= now < want.guarded_until + after
            and self._room.wants.is_open(want, now)
            and not self._ledger.holds_for(pod.uid)
        )

    def _held(self) -> Counter[str]:
        held = Counter[str]()
        for info, hold in self._ledger.holds():
            if hold.why == Why.STARVATION:
                held[info.layout.resource] += len(hold.devices)
        return held

    def _hold(self, want: Want, candidate: Candidate) -> None:
        now = self._room.clock()
        # A hold that replaces a spoiled one keeps its deadline.
        if want.guarded_until <= now:
            want.guarded_until = now + self._settings.starvation_hold
        want.guards_at = now
        reason = f"it has waited {format_duration(now - want.pod.created)}, so they are to drain"
        self._room.hold(want.pod, candidate, Why.STARVATION, want.guarded_until, reason)
