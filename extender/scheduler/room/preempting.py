"""Preempts when enough GPUs are free in the wrong shape, which kube-scheduler never does."""

import logging
from http import HTTPStatus

from cachetools import TTLCache

from extender.core.board import union
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.room.candidates import Candidate
from extender.core.room.node_view import Why, drawn_by
from extender.core.room.victims import choose_victims, within
from extender.kube.errors import ApiError
from extender.scheduler.attempts import Attempt
from extender.scheduler.controllers.holds import store_holds
from extender.scheduler.room.budgets import PodDisruptionBudgets
from extender.scheduler.room.searching import Search, in_queue_order
from extender.scheduler.room.state import PREEMPTION_TERM, Room
from extender.scheduler.room.wants import Want

log = logging.getLogger(__name__)

_RETRY = 5.0  # A budget can open with no event that we see.
_OFFER_KEEPS = 10.0  # The scheduler's longest backoff. It does not tell us when an offer lapses.
_ASK_AGAIN = 30.0  # Between two requests for a fresh offer.
_SPARED_FOR = 30.0  # How long a pod whose eviction was refused is planned around.
_BUDGETS_KEEP = 2.0  # How long one reading of the budgets serves.
_SOON = 0.5  # The retry after a step that should have changed something.


class Preemptor:
    def __init__(self, room: Room) -> None:
        self._room, self._extender, self._ledger = room, room.extender, room.ledger
        self._spared: TTLCache[str, bool] = TTLCache(1 << 14, _SPARED_FOR, room.clock)

    def search(self, budgets: PodDisruptionBudgets) -> Search:
        consent, now = within(budgets.allowance), self._room.clock()

        def plan(info: NodeInfo, pod: Pod) -> Candidate | None:
            view = self._room.view(info, pod, budgets).without(self._untouchable(info, pod))
            return choose_victims(view, pod.size, pod.priority, now, consent)

        return Search(self._room, plan)

    def refusal_of(self, pod: Pod) -> Attempt | None:
        """The pod's latest filter call, if it was refused there and may preempt."""
        attempt = self._extender.attempts.get(pod.uid)
        return (
            attempt if attempt and attempt.refused and attempt.offer and pod.may_preempt else None
        )

    async def preempt(self) -> None:
        wants = self._contenders()
        while wants:
            budgets = await PodDisruptionBudgets.read(self._extender.api)
            search, stale_at = self.search(budgets), self._room.clock() + _BUDGETS_KEEP
            while wants:
                await self._serve(wants.pop(), search, budgets)
                if self._room.clock() > stale_at:
                    break

    def _contenders(self) -> list[Want]:
        """The most urgent last. Their first cycle is over, so the verb has had its say."""
        now = self._room.clock()
        wants = [
            want
            for want in self._room.wants.by_uid.values()
            if now >= want.preempts_at and self._is_contending(want)
        ]
        if not wants:
            return []
        lowest = min(
            (allocation.pod.priority for allocation in self._ledger.allocations.values()), default=0
        )
        for want in wants:
            if want.pod.priority <= lowest:
                want.preempts_at = now + _RETRY
        return in_queue_order(want for want in wants if want.pod.priority > lowest)[::-1]

    def _is_contending(self, want: Want) -> bool:
        pod, room = want.pod, self._room
        return (
            self.refusal_of(pod) is not None
            and room.wants.is_open(want, room.clock())
            and not any(hold.why == Why.PREEMPTION for _, hold in self._ledger.holds_for(pod.uid))
            and not room.is_room_coming(pod)
            and not (pod.nominated and self._scheduler_is_preempting(pod.nominated))
        )

    def _scheduler_is_preempting(self, node: str) -> bool:
        info = self._ledger.node_infos.get(node)
        return info is None or not self._room.departures.since.keys().isdisjoint(info.allocations)

    async def _serve(self, want: Want, search: Search, budgets: PodDisruptionBudgets) -> None:
        room, pod = self._room, want.pod
        want.preempts_at = room.clock() + _RETRY
        await room.surveyor.read_pod(want)
        if (attempt := self.refusal_of(pod)) is None:
            return
        want.vouched = attempt.offer or ()
        candidate = await search.best(want, want.vouched, attempt.offer)
        if candidate is None or not candidate.blockers or not self._is_contending(want):
            return
        if not candidate.victims:
            if room.settings.look_ahead:
                reason = "the pods on them are terminating, so nobody need be evicted"
                room.hold(pod, candidate, Why.LOOK_AHEAD, room.due(candidate), reason)
        elif room.clock() - attempt.at > _OFFER_KEEPS:
            await self._ask_for_an_offer(want)
        else:
            victims = [self._ledger.allocations[each.key].pod for each in candidate.victims]
            if await self._may_all_go(victims) and self._still_stands(want, candidate):
                budgets.allowance.subtract(drawn_by(candidate.victims))
                await self._evict(pod, candidate, victims)
            want.preempts_at = room.clock() + _SOON

    async def _ask_for_an_offer(self, want: Want) -> None:
        """A change to the pod makes the scheduler run its filters again."""
        now = self._room.clock()
        if now - want.touched_at > _ASK_AGAIN:
            want.touched_at, want.preempts_at = now, now + _SOON
            await self._extender.touch(want.pod)

    async def _may_all_go(self, victims: list[Pod]) -> bool:
        for victim in victims:
            try:
                await self._extender.api.evict(
                    victim.namespace, victim.name, victim.uid, dry_run=True
                )
            except ApiError as error:
                self._spare(victim, error)
                return False
        return True

    def _still_stands(self, want: Want, candidate: Candidate) -> bool:
        """Whether nothing that the plan rests on changed during the dry runs."""
        attempt = self.refusal_of(want.pod)
        offered = attempt is not None and candidate.node in (attempt.offer or ())
        return offered and self._is_contending(want) and self._room.still_stands(want, candidate)

    async def _evict(self, pod: Pod, candidate: Candidate, victims: list[Pod]) -> None:
        room, node = self._room, candidate.node
        reason = f"it preempts {', '.join(victim.namespaced_name for victim in victims)}"
        hold = room.hold(pod, candidate, Why.PREEMPTION, room.clock() + PREEMPTION_TERM, reason)
        message = (
            f"Preempted for {pod.namespaced_name} (priority {pod.priority}), "
            f"which needs GPUs {','.join(hold.devices)} of {node}"
        )
        untouched = list(victims)
        for victim in victims:
            room.departures.expect(victim.uid)
        try:
            await store_holds(self._extender, node)
            while untouched and self._awaits(pod, node):
                await self._evict_one(untouched.pop(), message)
        except ApiError as error:
            log.warning("preemption for %s stopped: %s", pod.namespaced_name, error)
        finally:
            # The review drops the hold if anybody stays, and the next plan starts from there.
            for victim in untouched:
                room.departures.retract(victim.uid)

    async def _evict_one(self, victim: Pod, message: str) -> None:
        try:
            await self._extender.evict(victim, Why.PREEMPTION.value, message)
        except ApiError as error:
            if not error.may_have_happened:
                self._room.departures.retract(victim.uid)
                self._spare(victim, error)
            raise
        self._room.departures.confirm(victim.uid)

    def _awaits(self, pod: Pod, node: str) -> bool:
        held = any(info.node.name == node for info, _ in self._ledger.holds_for(pod.uid))
        return held and pod.uid in self._ledger.pending and pod.uid not in self._ledger.allocations

    def _spare(self, victim: Pod, error: ApiError) -> None:
        """Plan around a pod that may not go. The API answers 500 for a pod under two budgets."""
        if not error.status:
            raise error
        self._spared[victim.uid] = True
        if error.status != HTTPStatus.TOO_MANY_REQUESTS:
            log.warning("cannot evict %s: %s", victim.namespaced_name, error)

    def _untouchable(self, info: NodeInfo, pod: Pod) -> int:
        """The devices of pods that were refused eviction, or that this pod must be near."""
        want = self._room.wants.by_uid.get(pod.uid)
        seeks = want.footprint.seeks if want and want.footprint else ()
        if not (seeks or self._spared):
            return 0
        return union(
            info.owners[uid]
            for uid, allocation in info.allocations.items()
            if uid in self._spared or any(each.matches(allocation.pod.labels) for each in seeks)
        )
