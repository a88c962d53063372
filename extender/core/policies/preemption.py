"""Evicts pods of lower priority, on nodes where kube-scheduler has said that the pod can run.

When the count is short the scheduler calls the preempt verb, and `revise` swaps its victims for
those that clear a set. When only the shape is wrong, and for every gang, `preempt` evicts.
"""

from collections.abc import Generator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from extender.core.allocate import held_placement
from extender.core.holds import NodeHold, Purpose
from extender.core.ledger import Ledger
from extender.core.pending import Cycle, likeness
from extender.core.pod import Pod
from extender.core.policies import lookahead
from extender.core.policies.actions import Action, Actions, Evict, Propose, Requeue, RetryAt
from extender.core.policies.requeue import is_away
from extender.core.policies.turn import PREEMPTION_TERM, Turn
from extender.core.room.dry_run import DryRun
from extender.core.room.search import Plan
from extender.core.room.ways import Preempting, Waiting
from extender.core.words import listed

SAME_CYCLE = 2.0
"""A filter call this recent belongs to the cycle that is now preempting."""

_WORD_KEEPS = 10.0  # The scheduler's longest backoff. It does not tell us when its word lapses.
_CYCLE_ENDS = 0.5  # After filter, the time for the preempt verb to be called.


class Victims(NamedTuple):
    uids: tuple[str, ...]  # Highest priority first.
    budget_violations: int = 0


def may_evict(turn: Turn) -> bool:
    wanted = turn.options.preemption and all(pod.may_preempt for pod in turn.waiting)
    return wanted and turn.ledger.budgets.are_known and not turn.scope


def preempt(turn: Turn) -> Actions:
    if not may_evict(turn) or turn.priority <= turn.ledger.bound.lowest_priority:
        return
    if turn.is_room_coming() or _scheduler_is_preempting(turn):
        return
    samples = {likeness(pod): pod for pod in reversed(turn.pods) if not needs_no_word(turn, pod)}
    words = {kind: word for kind, pod in samples.items() if (word := turn.group.word_on(pod))}
    if len(words) < len(samples):
        return
    for kind, word in words.items():
        is_over = (
            word.candidates is not None or samples[kind].unschedulable != word.pod.unschedulable
        )
        if not is_over and turn.now < word.at + _CYCLE_ENDS:
            yield RetryAt(word.at + _CYCLE_ENDS)
            return

    def is_vouched(pod: Pod, node: str) -> bool:
        word = words.get(likeness(pod))
        return turn.not_declined(pod, node) if word is None else word.vouches_for(node)

    plan = yield from turn.plan(_preempting(turn), is_vouched)
    if plan is None or not (victims := _victims(turn, plan)):
        if plan and plan.blockers and turn.options.look_ahead:
            yield from lookahead.hold_coming(turn, plan)
        return
    if stale := [samples[kind] for kind, word in words.items() if turn.now > word.at + _WORD_KEEPS]:
        if pods := [pod for pod in stale if not is_away(turn, pod)]:
            yield Requeue(pods, fit=False)
        return
    holds = yield from _hold(turn, plan, victims)
    yield eviction(turn, victims, holds)


def needs_no_word(turn: Turn, pod: Pod) -> bool:
    """Whether the scheduler's word on a member depends on members that are not yet bound.

    `fit` then judges alone, which it can for all but volumes and resource claims.
    """
    return turn.depends_on_members(pod) and not pod.may_wait_to_bind


def eviction(turn: Turn, victims: Sequence[Pod], holds: Sequence[NodeHold]) -> Evict:
    """Those on the sets go last. After a crash they show whose gang is still to be evicted."""
    in_the_way = {pod.uid for held in holds for pod in turn.pods_on(held)}
    (node, hold), *others = holds
    needs = f"{len(holds)} sets of GPUs" if others else f"GPUs {','.join(hold.devices)} of {node}"
    message = f"Preempted for {hold.holder} (priority {turn.priority}), which needs {needs}"
    ordered = sorted(victims, key=lambda pod: pod.uid in in_the_way)
    return Evict(ordered, Purpose.PREEMPTION.value, message, holds)


def revise(turn: Turn, cycle: Cycle, candidates: Mapping[str, Victims]) -> Actions:
    """Propose the cheapest node alone, so that its set can be held before the first victim goes.

    The scheduler overlooks the nodes where the count fits. If one is cheaper, we evict there.
    """
    ledger, (pod,) = turn.ledger, turn.pods
    by_shape = cycle.feasible if turn.options.preemption else ()
    nodes = {*candidates, *by_shape}
    # A pod whose set has just come clear must not start over elsewhere while caches differ.
    held = held_placement(ledger, pod, None, turn.now)
    if held and held.node in nodes:
        nodes = {held.node}
    way = _preempting(turn, nominates=True)
    plan = yield from turn.plan(way, lambda _, node: node in nodes)
    # The scheduler may overdraw a budget as a last resort, but only for its own victims.
    if plan is None and (last := {n: v for n, v in candidates.items() if v.budget_violations}):
        way.excused = {uid for each in last.values() for uid in each.uids}
        plan = yield from turn.plan(way, lambda _, node: node in nodes and node in last)
    if plan is None or turn.is_room_coming(unless_clear=True):
        return
    if not plan.blockers:  # The pod fits as things are, and the scheduler's cache is behind.
        yield Propose(plan.sets[0].node, [], 0, "")
        return
    node = plan.sets[0].node
    extra = for_volumes(ledger, pod, candidates[node]) if node in candidates else []
    going = list({each.uid: each for each in (*plan.blockers, *extra)}.values())
    victims = [each for each in going if each.uid not in ledger.bound.leaving]
    proposes = node in candidates and all(each.node == node for each in victims)
    lower = [each for each in going if each.priority < pod.priority and each.node == node]
    if proposes:  # The scheduler also evicts those that we only expect to leave.
        victims = victims or [each for each in lower if not each.terminating]
    if not victims:
        yield from lookahead.hold_coming(turn, plan)
    holds = (yield from _hold(turn, plan, victims)) if victims else []
    if proposes:
        ordered = sorted(lower, key=lambda each: (-each.priority, way.started(each)))
        message = f"Preempted for {turn.name} (priority {pod.priority}), which needs room on {node}"
        yield Propose(node, ordered, _violations(turn, way, plan), message)
    elif victims:
        yield eviction(turn, victims, holds)


def for_volumes(ledger: Ledger, pod: Pod, proposed: Victims) -> list[Pod]:
    """The scheduler's victims that may have been chosen for a volume, which `fit` cannot judge."""
    known = map(ledger.bound.by_uid.get, proposed.uids if pod.volume_claims else ())
    shares = partial(_shares_a_claim, pod)
    return [p for p in known if p and p.volume_claims and (not p.size or shares(p))]


def adopt_nomination(turn: Turn) -> Actions:
    """Hold a set for a pod that the scheduler nominated with no word to us."""
    pod = turn.pods[0]
    if turn.members or not (pod.nominated and pod.may_preempt) or turn.is_served():
        return
    way = Waiting(turn.ledger, turn.now, turn.options.patience)
    allowed = turn.ledger.node_labels.eligible(pod.constraints.node_rules)
    planned = pod.nominated in allowed and DryRun(way, turn.key, pod.priority).best_on(
        pod, pod.nominated
    )
    if planned and planned.blockers:
        holds = turn.holds_for(Plan([planned]), Purpose.PREEMPTION, turn.now + PREEMPTION_TERM)
        yield turn.place(holds, "it is nominated for the node")


def _preempting(turn: Turn, *, nominates: bool = False) -> Preempting:
    patience, whole = turn.options.patience, turn.options.preemption
    return Preempting(
        turn.ledger, turn.now, patience, turn.priority, whole_gangs=whole, nominates=nominates
    )


def _victims(turn: Turn, plan: Plan) -> list[Pod]:
    return [pod for pod in plan.blockers if pod.uid not in turn.ledger.bound.leaving]


def _hold(
    turn: Turn, plan: Plan, victims: Sequence[Pod]
) -> Generator[Action, None, list[NodeHold]]:
    holds = turn.holds_for(plan, Purpose.PREEMPTION, turn.now + PREEMPTION_TERM)
    yield turn.place(holds, f"it preempts {listed([pod.namespaced_name for pod in victims])}")
    return holds


def _violations(turn: Turn, way: Preempting, plan: Plan) -> int:
    dry = DryRun(way, turn.key, turn.priority)
    dry.take(plan.sets[0])
    return sum(map(dry.breaks_budget, plan.blockers))


def _scheduler_is_preempting(turn: Turn) -> bool:
    """For a lone pod, on a node that is not ours."""
    return not turn.members and turn.pods[0].nominated in turn.ledger.unmanaged


def _shares_a_claim(pod: Pod, other: Pod) -> bool:
    return pod.namespace == other.namespace and not {*pod.volume_claims}.isdisjoint(
        other.volume_claims
    )
