"""What the ways of making room share: who waits, who leaves, and the holds."""

from math import inf

from extender.core.allocate import held_against
from extender.core.holds import Hold
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.room.candidates import Candidate
from extender.core.room.node_view import NodeView, RunningPod, Why, running_pod, view_of
from extender.scheduler.context import Context
from extender.scheduler.room.budgets import PodDisruptionBudgets
from extender.scheduler.room.departures import Departures
from extender.scheduler.room.settings import RoomSettings
from extender.scheduler.room.surveying import Surveyor
from extender.scheduler.room.wants import Want, Wants

PREEMPTION_TERM = 900.0
"""Such a hold is renewed while its pod waits. The deadline only matters if no extender runs."""


class Room:
    def __init__(self, extender: Context, settings: RoomSettings) -> None:
        self.extender, self.ledger, self.clock = extender, extender.ledger, extender.clock
        self.settings = settings
        self.wants = Wants(extender)
        self.departures = Departures(extender)
        self.surveyor = Surveyor(extender)
        metrics = extender.metrics
        self._placed = metrics.counter("holds_placed", "Sets held to make room, by purpose", "why")
        self._dropped = metrics.counter(
            "holds_dropped", "Holds given up before their pod landed, by purpose", "why"
        )

    def view(
        self, info: NodeInfo, pod: Pod, budgets: PodDisruptionBudgets | None = None
    ) -> NodeView:
        """The node as a plan for this pod sees it. A pod that is stuck terminating is barred."""
        leaving, stuck = self.departures.since, self.clock() - self.settings.patience

        def describe(bound: Pod, mask: int, since: float) -> RunningPod | None:
            if bound.uid in leaving:
                overdue = leaving[bound.uid] <= stuck
                return None if overdue else running_pod(bound, mask, since, leaving=True)
            covering = budgets.covering(bound.namespace, bound.labels) if budgets else ()
            return running_pod(bound, mask, since, budgets=covering)

        return view_of(info, held_against(info, pod) if info.holds else 0, describe)

    def is_room_coming(self, pod: Pod) -> bool:
        """Whether a set is held for this pod that only pods which are leaving still use.

        Its own victims count for however long they take, and other pods until they seem stuck.
        """
        leaving, stuck = self.departures.since, self.clock() - self.settings.patience
        for info, hold in self.ledger.holds_for(pod.uid):
            mask = info.layout.mask(hold.devices)
            users = [uid for uid, owned in info.owners.items() if owned & mask and uid != pod.uid]
            since = -inf if hold.why in (Why.PREEMPTION, Why.DEFRAG) else stuck
            # The plugin may still report a pod that has gone.
            present = (uid for uid in users if uid in info.allocations)
            if users and all(leaving.get(uid, -inf) > since for uid in present):
                return True
        return False

    def is_served(self, pod: Pod) -> bool:
        """Whether anything surer than the starvation guard has been done for this pod."""
        return any(hold.why != Why.STARVATION for _, hold in self.ledger.holds_for(pod.uid))

    def staying_in(self, info: NodeInfo, hold: Hold) -> list[Pod]:
        mask = info.layout.mask(hold.devices)
        return [
            allocation.pod
            for uid, allocation in info.allocations.items()
            if info.owners[uid] & mask and uid != hold.key and uid not in self.departures.since
        ]

    def still_stands(self, want: Want, candidate: Candidate) -> bool:
        """Whether a plan that was made before an await may still be carried out."""
        if want.pod.uid in self.ledger.allocations or not self.wants.may_use(want, candidate.node):
            return False
        view = self.view(self.ledger.node_infos[candidate.node], want.pod)
        in_the_way = {each.key for each in view.residents if each.mask & candidate.mask}
        return (
            view.board.is_valid(candidate.mask)
            and not view.barred & candidate.mask
            and in_the_way <= {each.key for each in candidate.blockers}
        )

    def due(self, candidate: Candidate) -> float:
        """When to stop waiting for a set that is draining."""
        now, leaving = self.clock(), self.departures.since
        began = min((leaving.get(each.key, now) for each in candidate.blockers), default=now)
        return began + self.settings.patience

    def hold(self, pod: Pod, candidate: Candidate, why: Why, deadline: float, reason: str) -> Hold:
        """In force at once. Only a preemption displaces the pod's holds of other purposes."""
        for info, earlier in self.ledger.holds_for(pod.uid):
            if why in (earlier.why, Why.PREEMPTION):
                self.ledger.remove_hold(info.node.name, earlier)
        node = candidate.node
        hold = Hold(
            key=pod.uid,
            devices=self.ledger.node_infos[node].layout.ids(candidate.mask),
            holder=pod.namespaced_name,
            why=why.value,
            deadline=deadline,
            priority=pod.priority,
        )
        self.ledger.add_hold(node, hold)
        self.wants.of(pod).held_at[why.value] = self.clock()
        self._placed.labels(why.value).inc()
        message = (
            f"GPUs {','.join(hold.devices)} of {node} are held for {pod.namespaced_name}: {reason}"
        )
        self.extender.events.pod(pod, "SetHeld", message)
        self.extender.events.node(node, "SetHeld", message)
        return hold

    def withdraw_proposal(self, want: Want) -> None:
        """The scheduler did not act on the victims that the preempt verb gave it."""
        for uid in want.proposed[1] if want.proposed else ():
            self.departures.retract(uid)
        want.proposed = None

    def drop(self, pod: Pod, node: str, hold: Hold, reason: str) -> None:
        self.ledger.remove_hold(node, hold)
        self._dropped.labels(hold.why).inc()
        message = f"GPUs {','.join(hold.devices)} of {node} are no longer held for it: {reason}"
        self.extender.events.pod(pod, "HoldDropped", message)
