"""The preempt verb: kube-scheduler chose victims by count, and we choose them by shape.

Of the managed nodes only the cheapest is returned. The scheduler then has no choice among them,
so the set can be held before the first victim goes, and no hold is left on a node not picked.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

from extender.core.allocate import held_placement
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.room.candidates import FREE, Candidate, Price
from extender.core.room.node_view import RunningPod, Why, overdrawn
from extender.core.room.victims import choose_victims, eviction_price, within
from extender.kube.errors import ApiError
from extender.scheduler.context import Victims
from extender.scheduler.controllers.holds import store_holds
from extender.scheduler.room.budgets import PodDisruptionBudgets
from extender.scheduler.room.preempting import Preemptor
from extender.scheduler.room.searching import Search
from extender.scheduler.room.state import PREEMPTION_TERM, Room
from extender.scheduler.room.tenancy import Tenancy
from extender.scheduler.room.wants import Want

_SHORTLIST = 4  # Nodes read from the API and priced in full, once one of them will do.
_MOST_READ = 32  # The scheduler places no pod while it waits for us.
_SAME_CYCLE = 2.0  # A filter call this recent belongs to the cycle that is now preempting.


class _Revision(NamedTuple):
    violations: int
    price: Price
    candidate: Candidate
    victims: tuple[RunningPod, ...]  # Highest priority first, and with those already leaving.


class Reviser:
    def __init__(self, room: Room, preemptor: Preemptor | None) -> None:
        self._room, self._ledger, self._preemptor = room, room.ledger, preemptor
        room.extender.pods.observers.append(self._observe)

    async def revise(self, pod: Pod, candidates: Mapping[str, Victims]) -> Mapping[str, Victims]:
        room = self._room
        attempt = room.extender.attempts.get(pod.uid)
        waits_for_gang = pod.gang and room.extender.gang_gate and attempt and attempt.refused
        if waits_for_gang or room.is_room_coming(pod):
            return {}
        candidates = self._near_its_hold(pod, candidates)
        passed = {node: each for node, each in candidates.items() if node in self._ledger.unmanaged}
        if len(passed) == len(candidates) or room.wants.leaves_alone(pod) or not pod.may_preempt:
            return passed
        want, budgets = room.wants.of(pod), await PodDisruptionBudgets.read(room.extender.api)
        want.vouched = frozenset(candidates)
        if room.clock() >= want.rests_until:
            want.declined -= want.vouched  # The scheduler's dry run has just passed them.
        await room.surveyor.read_pod(want)
        best = await self._best(want, candidates, budgets)
        if best and await self._shape_is_cheaper(want, best, budgets):
            best = None
        # With no victims, the pod fits as things are and the scheduler's cache is behind.
        if room.is_room_coming(pod) or (best and not best.victims):
            return {}
        if best is None or not room.still_stands(want, best.candidate):
            return passed
        uids = await self._hold(pod, best)
        return {**passed, best.candidate.node: Victims(uids, best.violations)}

    def _near_its_hold(self, pod: Pod, candidates: Mapping[str, Victims]) -> Mapping[str, Victims]:
        """A pod whose set has just come clear must not start over elsewhere while caches differ."""
        seat = held_placement(self._ledger, pod, None)
        if seat is None:
            return candidates
        if seat.node in candidates:
            return {seat.node: candidates[seat.node]}
        attempt = self._room.extender.attempts.get(pod.uid)
        offered = attempt and self._room.clock() - attempt.at <= _SAME_CYCLE and attempt.offer
        return {} if offered and seat.node in offered else candidates

    async def _best(
        self, want: Want, candidates: Mapping[str, Victims], budgets: PodDisruptionBudgets
    ) -> _Revision | None:
        now, revisions = self._room.clock(), []
        unread = dict.fromkeys(candidates)

        def plan(info: NodeInfo, pod: Pod) -> Candidate | None:
            candidate = self._clear(info, pod, budgets, now)
            proposed = candidates[info.node.name]
            if candidate or not proposed.budget_violations:
                return candidate
            candidate = self._clear(info, pod, budgets, now, proposed.uids)
            return candidate and candidate._replace(price=candidate.price._replace(rank=inf))

        search = Search(self._room, plan)
        for _ in range(_MOST_READ):
            if (candidate := await search.best(want, unread, len(unread))) is None:
                break
            del unread[candidate.node]
            tenancy = await Tenancy.read(self._room, candidate.node, want.pod, budgets)
            proposed = candidates[candidate.node]
            if revision := self._complete(want, candidate, proposed, tenancy, budgets):
                revisions.append(revision)
            if len(revisions) == _SHORTLIST:
                break
        return min(revisions, default=None)

    def _clear(
        self,
        info: NodeInfo,
        pod: Pod,
        budgets: PodDisruptionBudgets,
        now: float,
        doomed: Sequence[str] = (),
    ) -> Candidate | None:
        """The scheduler may overdraw a budget as a last resort, but only for its own victims."""
        view = self._room.view(info, pod, budgets)
        last_resort = partial(_adds_no_violation, excused=doomed, budgets=budgets)
        consent = last_resort if doomed else within(budgets.allowance)
        return choose_victims(view, pod.size, pod.priority, now, consent)

    def _complete(
        self,
        want: Want,
        candidate: Candidate,
        proposed: Victims,
        tenancy: Tenancy,
        budgets: PodDisruptionBudgets,
    ) -> _Revision | None:
        """Add the scheduler's victims that the pod needs gone for anything but devices."""
        pod, now = want.pod, self._room.clock()
        kept = tenancy.still_needed(want, proposed.uids, [each.key for each in candidate.blockers])
        going = [*candidate.blockers, *kept]
        victims = [each for each in going if each.priority < pod.priority]
        evicted = [each for each in victims if not each.leaving]
        excused = proposed.uids if proposed.budget_violations else ()
        if not _adds_no_violation(evicted, excused, budgets):
            return None
        if tenancy.would_miss(want, evicted):
            return None
        broken = overdrawn(budgets.allowance, evicted)
        prices = [FREE, *(eviction_price(each, now) for each in evicted)]
        return _Revision(
            sum(not broken.isdisjoint(each.budgets) for each in evicted),
            Price(max(prices).rank, len(evicted), sum(price.loss for price in prices)),
            candidate,
            tuple(sorted(victims, key=lambda each: (-each.priority, each.since))),
        )

    async def _shape_is_cheaper(
        self, want: Want, best: _Revision, budgets: PodDisruptionBudgets
    ) -> bool:
        """The scheduler overlooks nodes where the count fits, and we may preempt there instead."""
        if self._preemptor is None:
            return False
        attempt = self._preemptor.refusal_of(want.pod)
        if attempt is None or self._room.clock() - attempt.at > _SAME_CYCLE:
            return False
        rival = await self._preemptor.search(budgets).best(want, attempt.offer or (), None)
        return rival is not None and (0, rival.price) <= (best.violations, best.price)

    async def _hold(self, pod: Pod, revision: _Revision) -> tuple[str, ...]:
        room, candidate = self._room, revision.candidate
        evicted = [each.key for each in revision.victims if not each.leaving]
        if evicted:
            why, deadline = Why.PREEMPTION, room.clock() + PREEMPTION_TERM
            titles = [
                self._ledger.pods[uid].namespaced_name
                for uid in evicted
                if uid in self._ledger.pods
            ]
            others = ["pods with no GPUs"] if len(titles) < len(evicted) else []
            reason = f"it preempts {', '.join(titles + others)}"
        else:
            why, deadline = Why.LOOK_AHEAD, room.due(candidate)
            reason = "the pods on them are terminating, so nobody need be evicted"
        hold = room.hold(pod, candidate, why, deadline, reason)
        for uid in evicted:
            room.departures.expect(uid)
        room.wants.of(pod).proposed = candidate.node, tuple(evicted)
        try:
            await store_holds(room.extender, candidate.node)
        except ApiError:
            room.withdraw_proposal(room.wants.of(pod))
            room.drop(pod, candidate.node, hold, "the hold could not be stored")
            raise
        return tuple(each.key for each in revision.victims)

    def _observe(self, before: Pod | None, pod: Pod) -> None:
        """The nomination shows whether the scheduler took our node or an unmanaged one."""
        want = self._room.wants.by_uid.get(pod.uid)
        if not (want and want.proposed and pod.nominated):
            return
        node, victims = want.proposed
        if pod.nominated == node:
            want.proposed = None
            self._announce(pod, node, victims)
        elif before is None or before.nominated != pod.nominated:
            self._room.withdraw_proposal(want)
            for info, hold in self._ledger.holds_for(pod.uid):
                if info.node.name == node:
                    self._room.drop(pod, node, hold, f"kube-scheduler chose {pod.nominated}")

    def _announce(self, pod: Pod, node: str, victims: Sequence[str]) -> None:
        """The scheduler's own event names the preemptor only by its UID."""
        extender = self._room.extender
        extender.metrics.evictions.labels(Why.PREEMPTION.value).inc(len(victims))
        name = pod.namespaced_name
        message = f"Preempted for {name} (priority {pod.priority}), which needs room on {node}"
        for victim in filter(None, map(self._ledger.pods.get, victims)):
            extender.events.pod(victim, "Evicted", message, warning=True)


def _adds_no_violation(
    residents: Sequence[RunningPod], excused: Sequence[str], budgets: PodDisruptionBudgets
) -> bool:
    broken = overdrawn(budgets.allowance, residents)
    return all(
        each.leaving or each.key in excused or broken.isdisjoint(each.budgets) for each in residents
    )
