"""Drops the holds that have lost their purpose, and renews those of preemptions.

The tidier ends a hold at its deadline or when its pod is gone. This looks at the set itself.
"""

from collections.abc import Hashable
from dataclasses import replace

from extender.core.allocate import held_against
from extender.core.holds import Hold
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.room.node_view import Why
from extender.records.constraints import welcomes
from extender.scheduler.room.state import PREEMPTION_TERM, Room
from extender.scheduler.room.wants import Want

_UNTAKEN = 25.0  # The scheduler's longest backoff, and time to spare.
_OURS = frozenset(Why)


class Reviewer:
    def __init__(self, room: Room) -> None:
        self._room, self._ledger = room, room.ledger
        self._clear_since: dict[Hashable, float] = {}
        room.extender.pods.observers.append(self._count_moves)

    async def review(self) -> None:
        room, now = self._room, self._room.clock()
        for gone in room.wants.prune():
            room.withdraw_proposal(gone)
        room.departures.prune()
        clear_since, self._clear_since = self._clear_since, {}
        holders = []
        for info, hold in list(self._ledger.holds()):
            pod = self._ledger.pending.get(hold.key)
            if pod and hold.why in _OURS and pod.uid not in self._ledger.allocations:
                want = room.wants.of(pod)
                holders.append(want)
                self._review(want, info, hold, clear_since.get(hold.identity, now))
        # Filter holds sets without asking the API whether the pod's selectors match the node.
        for want in holders:
            await room.surveyor.survey(want)

    def _review(self, want: Want, info: NodeInfo, hold: Hold, clear_since: float) -> None:
        room, pod, node, now = self._room, want.pod, info.node.name, self._room.clock()
        if hold.why == Why.STARVATION:
            want.guarded_until = hold.deadline
        if reason := self._why_useless(want, info, hold):
            room.drop(pod, node, hold, reason)
            return
        if info.is_clear(hold.devices):
            self._clear_since[hold.identity] = clear_since
            # A nominee may be waiting for victims that have no devices.
            nominee = hold.why == Why.PREEMPTION and pod.nominated == node
            if now - clear_since > (PREEMPTION_TERM if nominee else _UNTAKEN):
                want.decline(node, now)
                room.drop(pod, node, hold, "they are clear, yet the scheduler did not place it")
                return
        expiring = hold.deadline - now < PREEMPTION_TERM / 2
        if hold.why == Why.PREEMPTION and expiring and not info.closed:
            self._ledger.add_hold(node, replace(hold, deadline=now + PREEMPTION_TERM))

    def _why_useless(self, want: Want, info: NodeInfo, hold: Hold) -> str | None:
        room, mask = self._room, info.layout.mask(hold.devices)
        # Victims have paid for this set, and a node is often closed for a moment only.
        paid_for = hold.why in (Why.PREEMPTION, Why.DEFRAG)
        if info.closed and paid_for and welcomes(info.node, want.pod):
            return None
        if not room.wants.may_use(want, info.node.name):
            return "the pod cannot run on the node"
        if mask & info.withheld or not info.host.board.is_valid(mask):
            return "the set is withheld or unavailable"
        if mask & held_against(info, want.pod):
            return "they are held for a pod of higher priority"
        staying = room.staying_in(info, hold)
        if hold.why == Why.PREEMPTION and staying:
            return f"{staying[0].namespaced_name} is on them and is not leaving"
        for pod in staying:
            if info.allocations[pod.uid].since > want.held_at.get(hold.why, room.clock()):
                return f"{pod.namespaced_name} has taken some of them"
        return None

    def _count_moves(self, before: Pod | None, pod: Pod) -> None:
        """`fabricfit defrag` has no metrics of its own, so count the evictions that we see."""
        if not (before and pod.terminating and not before.terminating and pod.movable):
            return
        info = self._ledger.node_infos.get(pod.node or "")
        for hold in info.holds if info and self._room.extender.leadership.leads() else ():
            if hold.why == Why.DEFRAG and not set(hold.devices).isdisjoint(pod.devices or ()):
                self._room.extender.metrics.evictions.labels(Why.DEFRAG.value).inc()
                return
