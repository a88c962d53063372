"""The preempt verb: kube-scheduler chose victims by count, and we choose them by shape.

For a gang its candidates serve only as its word on where a member could run.
"""

from collections.abc import Mapping
from dataclasses import replace

from extender.core.holds import Owner, group_of
from extender.core.pending import Cycle
from extender.core.pod import Pod
from extender.core.policies import preemption
from extender.core.policies.actions import DropHolds, PlaceHolds, Propose, applying
from extender.core.policies.preemption import SAME_CYCLE, Victims
from extender.core.policies.turn import Turn
from extender.kube.errors import ApiError
from extender.scheduler.context import Context, TryAgain
from extender.scheduler.controllers.holds import store_holds
from extender.scheduler.controllers.pending import PendingController

Candidates = Mapping[str, Victims]


async def revise_victims(
    extender: Context, pending: PendingController, pod: Pod, candidates: Candidates
) -> Candidates:
    ledger, key, now = extender.ledger, group_of(pod), extender.clock()
    passed = {node: each for node, each in candidates.items() if node in ledger.unmanaged}
    if pod.demand.problem or not pod.may_preempt:
        return passed
    if not ledger.budgets.are_known:
        raise TryAgain("fabricfit has not read the PodDisruptionBudgets yet; see its log")
    group = ledger.begin_cycle(pod, now)
    last = group.cycles.get(pod.uid)
    same = last and last.refused and last.candidates is None and now - last.at <= SAME_CYCLE
    cycle = last if last and same else Cycle(pod, now)
    group.cycles[pod.uid] = cycle
    try:
        if pod.gang:
            is_ours = cycle.refused or len(passed) < len(candidates) or ledger.holds_of(key)
            return {} if is_ours else passed
        return await _revise(extender, pending, cycle, candidates, passed)
    finally:
        judged = set(candidates)
        if pod.volume_claims:
            judged -= {n for n, v in candidates.items() if preemption.for_volumes(ledger, pod, v)}
        if group.cycles.get(pod.uid) is cycle:
            vouched = extender.node_index.compact(judged, len(ledger.nodes))
            group.record(replace(cycle, candidates=vouched))
            ledger.touch_group(key)


async def _revise(
    extender: Context,
    pending: PendingController,
    cycle: Cycle,
    candidates: Candidates,
    passed: Candidates,
) -> Candidates:
    handle, key, now = extender.handle, group_of(cycle.pod), extender.clock()
    turn = Turn(handle, key, now)
    if not turn.waiting or turn.is_room_coming(unless_clear=True):
        return {}
    if turn.is_resting:
        return passed
    turn.plan_for(turn.waiting)
    revising = preemption.revise(turn, cycle, candidates)
    actions = await pending.follow(key, applying(handle, key, revising, now))
    if proposal := next((each for each in actions if isinstance(each, Propose)), None):
        if not proposal.victims:
            return {}
        await _store(extender, pending, key, proposal.node)
        uids = tuple(victim.uid for victim in proposal.victims)
        return {**passed, proposal.node: Victims(uids, proposal.budget_violations)}
    is_served = any(isinstance(each, PlaceHolds) for each in actions)
    return {} if is_served or turn.is_room_coming(unless_clear=True) else passed


async def _store(extender: Context, pending: PendingController, key: Owner, node: str) -> None:
    try:
        await store_holds(extender, node)
    except ApiError:
        holds = [held for held in extender.ledger.holds_of(key) if held.node == node]
        dropping = iter([DropHolds(holds, "the hold could not be stored")])
        await pending.follow(key, applying(extender.handle, key, dropping, extender.clock()))
        raise
