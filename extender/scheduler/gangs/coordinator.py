"""Takes each gang from its first pod to its last binding.

    incomplete ──all exist──▶ planned ──holds stored, offers fresh, fabric ready──▶ opened ──▶ bound
                               ▲  │                                                   │
                               └──┴────────── a set or an offer is lost ──────────────┘

Filter gives a member only a set that is held for it, and the waker wakes it when there is one. A
gang takes all of its holds in one step or none, so waiting gangs cannot block each other. The
holds are the only state that matters, and they are stored on the nodes.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence

from extender.core.gangs.holds import (
    GangHold,
    drop_holds,
    gang_of,
    holds_by_gang,
    stage,
)
from extender.core.gangs.members import GangMembers, gang_members
from extender.core.gangs.packing import Plan
from extender.core.holds import is_pod_key
from extender.core.pod import Pod
from extender.core.refusal import Cause, Refusal
from extender.kube.errors import ApiError
from extender.scheduler.context import Context
from extender.scheduler.gangs.cases import PLANNING, Case, State, Wait, sentence
from extender.scheduler.gangs.departures import Departures
from extender.scheduler.gangs.fabric import NoFabric, Scope
from extender.scheduler.gangs.planning import Planner
from extender.scheduler.gangs.podgroups import PodGroups
from extender.scheduler.gangs.readiness import gang_size, why_incomplete, why_invalid
from extender.scheduler.gangs.settings import GangSettings
from extender.scheduler.gangs.sharing import Sharing
from extender.scheduler.gangs.starting import Starter
from extender.scheduler.gangs.telling import Teller
from extender.scheduler.gangs.unsticking import Unsticker

log = logging.getLogger(__name__)

_LOOK_UPS = 2  # Rounds of reading nodes for one plan; after them, unread nodes are not shared.
_RETRY = 5.0  # How often a gang that did not fit is planned again even if nothing has changed.
_REST = 0.2  # After a plan has failed, so that a busy fleet is not replanned at every event.


class Coordinator:
    """It is also the extender's gang gate."""

    def __init__(self, extender: Context, settings: GangSettings) -> None:
        self.planner = Planner(extender, NoFabric())
        self._extender, self._ledger, self._settings = extender, extender.ledger, settings
        self._cases: dict[str, Case] = {}
        self._holds: dict[str, list[GangHold]] = {}
        self._holds_revision = -1
        self._term: str | None = None
        self._failed = False
        self._pod_groups = PodGroups(extender)
        self._departures = Departures(extender, settings)
        self._starter = Starter(extender, settings, Teller(extender, self._cases))
        if settings.evict_stuck:
            Unsticker(extender, settings, self._cases, self.planner)
        metrics = extender.metrics
        self._waiting = metrics.gauge(
            "gang_waits", "Gangs with a waiting member, by cause", "state"
        )
        self._replans = metrics.counter("gang_plans_lost", "Plans given up before all were bound")
        extender.every(0.5, self._tend_all, on_change=0.01)

    def __call__(self, pod: Pod) -> Refusal:
        key = pod.gang.key if pod.gang else ""
        case = self._cases.get(key)
        if case:
            self._stop_if_seat_is_lost(case, pod)
        return Refusal(Cause.GANG, sentence(key, case.wait if case else PLANNING))

    def _stop_if_seat_is_lost(self, case: Case, pod: Pod) -> None:
        """At once, since the next member's filter call can come before the next pass."""
        offer, key = self.planner.offer(case, pod), case.roll.key
        lost = offer is not None and any(
            gang_of(hold) and info.node.name not in offer
            for info, hold in self._ledger.holds_for(pod.uid)
        )
        if lost and self._ledger.allocations.keys().isdisjoint(self._ledger.gangs.get(key, ())):
            self._replans.inc()
            drop_holds(self._ledger, self._holds_of(key))

    async def _tend_all(self) -> None:
        if self._term != self._extender.leadership.term:
            self._term = self._extender.leadership.term
            self._cases.clear()
        self.planner.refresh()
        self._failed = False
        keys = self._gangs_to_tend()
        for key in self._cases.keys() - keys:
            del self._cases[key]
            self._pod_groups.forget(key)
        for key in sorted(keys, key=lambda key: self._roll(key)[0].queue_order):
            for rounds_left in range(_LOOK_UPS, -1, -1):
                if not (unread := self._tend(key, may_look_up=rounds_left > 0)):
                    break
                await self._look_up(self._cases[key], unread)
            await asyncio.sleep(0)
        states = Counter(case.wait.state for case in self._cases.values() if case.roll.waiting)
        for state in State:
            self._waiting.labels(state.value).set(states[state])
        if self._failed:
            await asyncio.sleep(_REST)

    def _gangs_to_tend(self) -> set[str]:
        is_ours, keys = self._extender.is_ours, set(holds_by_gang(self._ledger))
        if self._ledger.gangs:
            keys.update(p.gang.key for p in self._ledger.pending.values() if p.gang and is_ours(p))
        return keys

    def _holds_of(self, key: str) -> list[GangHold]:
        if self._holds_revision != self._ledger.revision:
            self._holds, self._holds_revision = holds_by_gang(self._ledger), self._ledger.revision
        return self._holds.get(key, [])

    def _roll(self, key: str) -> tuple[GangMembers, str | None]:
        """The gang as it is now, and what is wrong with its size."""
        pods = self._ledger.gangs.get(key, {}).values()
        size = gang_size(key, pods, self._pod_groups)
        ours = {pod.uid for pod in pods if self._extender.is_ours(pod)}
        known, problem = (size, None) if isinstance(size, int) else (0, size)
        return gang_members(
            self._ledger, key, known, ours, self._departures.succeeded(key)
        ), problem

    def _tend(self, key: str, *, may_look_up: bool) -> Sequence[str]:
        """Take a gang as far as it can go now. Returns any nodes that must be read first."""
        now, holds = self._extender.clock(), self._holds_of(key)
        roll, problem = self._roll(key)
        if key not in self._cases:
            self._cases[key] = Case(roll, now, Sharing(self._extender.api))
        case = self._cases[key]
        case.roll = roll
        case.partial_since = (case.partial_since or now) if roll.started and roll.short else None
        if not roll.waiting:
            case.wait = PLANNING
            if not (roll.started and (roll.missing or not roll.size)):
                drop_holds(self._ledger, (held for held in holds if held.key not in roll.placed))
        elif obstacle := Wait(State.INVALID, problem) if problem else self._obstacle(case, holds):
            case.wait = obstacle
            if not roll.started and obstacle.state in (State.INVALID, State.INCOMPLETE):
                drop_holds(self._ledger, holds)
        else:
            return self._advance(case, holds, may_look_up)
        return ()

    def _obstacle(self, case: Case, holds: Sequence[GangHold]) -> Wait | None:
        roll = case.roll
        if not roll.size:
            return PLANNING
        waited = self._extender.clock() - case.opened >= self._settings.leader_wait
        goes_ahead = roll.lone_leader and (waited or holds)
        return why_invalid(roll, self._settings.max_size) or (
            None if goes_ahead else why_incomplete(roll)
        )

    def _advance(self, case: Case, holds: Sequence[GangHold], may_look_up: bool) -> Sequence[str]:
        roll, fabric = case.roll, self.planner.fabric
        scope = fabric.scope(roll.key) if roll.wants_partition else None
        if scope and scope.nodes is None:
            self._starter.keep_waiting(case, holds, scope.note)
            return ()
        # While nodes are repartitioned their labels and GPUs come and go, so judge them afterwards.
        under_way = scope and scope.settled and holds and self._is_being_prepared(case, holds)
        if under_way:
            return ()
        if not self.planner.covers(case, holds, scope):
            return self._plan(case, holds, scope, may_look_up)
        if not (scope and self._is_being_prepared(case, holds)):
            self._starter.start(case, holds)
        return ()

    def _is_being_prepared(self, case: Case, holds: Sequence[GangHold]) -> bool:
        doing = self.planner.fabric.prepare(case.roll.key, {held.node for held in holds})
        if doing:
            self._starter.keep_waiting(case, holds, doing)
        return doing is not None

    def _plan(
        self, case: Case, holds: Sequence[GangHold], scope: Scope | None, may_look_up: bool
    ) -> Sequence[str]:
        roll, now = case.roll, self._extender.clock()
        offers = [self.planner.offer(case, pod) for pod in roll.waiting]
        untried = sum(
            offer is None and not pod.unschedulable
            for offer, pod in zip(offers, roll.waiting, strict=True)
        )
        if len(offers) - untried < roll.needed:
            case.wait = PLANNING
            self._give_up(roll, holds)
            return ()
        inputs = (self.planner.revision, offers, roll.needed, scope, now // _RETRY)
        if inputs == case.failed_on and case.wait.state is State.NO_ROOM:
            return ()
        sharing = case.sharing
        sharing.forget_old(now)
        may_share = sharing.perhaps if may_look_up else sharing.surely
        plan = self.planner.plan(case, holds, scope, may_share)
        if not plan.complete:
            case.wait = self.planner.explain(case, holds, scope, plan)
            case.failed_on, self._failed = inputs, True
            self._give_up(roll, holds)
            return ()
        shared = plan.shared_nodes()
        if unread := [node for node, pods in shared.items() if not sharing.knows(node, pods)]:
            return unread
        self._stage(case, holds, plan)
        if scope:
            self._is_being_prepared(case, self._holds_of(roll.key))
        return ()

    def _give_up(self, roll: GangMembers, holds: Sequence[GangHold]) -> None:
        """A gang that has started keeps its holds until they lapse: they may yet come clear."""
        if holds and not roll.started:
            self._replans.inc()
            drop_holds(self._ledger, holds)

    def _stage(self, case: Case, old: Sequence[GangHold], plan: Plan) -> None:
        roll, deadline = case.roll, self._extender.clock() + self._settings.hold_timeout
        stage(self._ledger, roll, plan, old, deadline)
        if any(is_pod_key(held.key) and held.key not in roll.placed for held in old):
            self._replans.inc()
        case.wait, case.asked_at = PLANNING, None
        domain, pods = plan.domain.name if plan.domain else None, len(plan.places)
        log.info("gang planned", extra={"gang": roll.key, "domain": domain, "pods": pods})

    async def _look_up(self, case: Case, nodes: Sequence[str]) -> None:
        try:
            await case.sharing.look_up(case.roll.waiting, nodes, self._extender.clock())
        except ApiError as error:
            log.warning("cannot tell whether gang %s may share nodes: %s", case.roll.key, error)
