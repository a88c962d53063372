"""What the ways of making room share: who waits, who leaves, and the holds."""

from math import inf

from extender.core.account import Account
from extender.core.marks import Hold
from extender.core.pod import Pod
from extender.core.room.clearing import Clearing
from extender.core.room.sites import Resident, Site, Why, as_resident, site_of
from extender.core.seating import held_against
from extender.scheduler.room.budgets import Budgets
from extender.scheduler.room.departures import Departures
from extender.scheduler.room.settings import RoomSettings
from extender.scheduler.room.surveying import Surveyor
from extender.scheduler.room.wants import Want, Wants
from extender.scheduler.state import Extender

PREEMPTION_TERM = 900.0
"""Such a hold is renewed while its pod waits. The deadline only matters if no extender runs."""


class Room:
    def __init__(self, extender: Extender, settings: RoomSettings) -> None:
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

    def site(self, account: Account, pod: Pod, budgets: Budgets | None = None) -> Site:
        """The node as a plan for this pod sees it. A pod that is stuck terminating is barred."""
        leaving, stuck = self.departures.since, self.clock() - self.settings.patience

        def describe(bound: Pod, mask: int, since: float) -> Resident | None:
            if bound.uid in leaving:
                overdue = leaving[bound.uid] <= stuck
                return None if overdue else as_resident(bound, mask, since, leaving=True)
            covering = budgets.covering(bound.namespace, bound.labels) if budgets else ()
            return as_resident(bound, mask, since, budgets=covering)

        return site_of(account, held_against(account, pod) if account.holds else 0, describe)

    def is_room_coming(self, pod: Pod) -> bool:
        """Whether a set is held for this pod that only pods which are leaving still use.

        Its own victims count for however long they take, and other pods until they seem stuck.
        """
        leaving, stuck = self.departures.since, self.clock() - self.settings.patience
        for account, hold in self.ledger.holds_for(pod.uid):
            mask = account.layout.mask(hold.devices)
            users = [
                uid for uid, owned in account.owners.items() if owned & mask and uid != pod.uid
            ]
            since = -inf if hold.why in (Why.PREEMPTION, Why.DEFRAG) else stuck
            # The plugin may still report a pod that has gone.
            present = (uid for uid in users if uid in account.claims)
            if users and all(leaving.get(uid, -inf) > since for uid in present):
                return True
        return False

    def is_served(self, pod: Pod) -> bool:
        """Whether anything surer than the starvation guard has been done for this pod."""
        return any(hold.why != Why.STARVATION for _, hold in self.ledger.holds_for(pod.uid))

    def staying_in(self, account: Account, hold: Hold) -> list[Pod]:
        mask = account.layout.mask(hold.devices)
        return [
            claim.pod
            for uid, claim in account.claims.items()
            if account.owners[uid] & mask and uid != hold.key and uid not in self.departures.since
        ]

    def still_stands(self, want: Want, clearing: Clearing) -> bool:
        """Whether a plan that was made before an await may still be carried out."""
        if want.pod.uid in self.ledger.claims or not self.wants.may_use(want, clearing.node):
            return False
        site = self.site(self.ledger.accounts[clearing.node], want.pod)
        in_the_way = {each.key for each in site.residents if each.mask & clearing.mask}
        return (
            site.board.is_valid(clearing.mask)
            and not site.barred & clearing.mask
            and in_the_way <= {each.key for each in clearing.blockers}
        )

    def due(self, clearing: Clearing) -> float:
        """When to stop waiting for a set that is draining."""
        now, leaving = self.clock(), self.departures.since
        began = min((leaving.get(each.key, now) for each in clearing.blockers), default=now)
        return began + self.settings.patience

    def hold(self, pod: Pod, clearing: Clearing, why: Why, deadline: float, reason: str) -> Hold:
        """In force at once. Only a preemption displaces the pod's holds of other purposes."""
        for account, earlier in self.ledger.holds_for(pod.uid):
            if why in (earlier.why, Why.PREEMPTION):
                self.ledger.unmark(account.node.name, earlier)
        node = clearing.node
        hold = Hold(
            key=pod.uid,
            devices=self.ledger.accounts[node].layout.ids(clearing.mask),
            holder=pod.title,
            why=why.value,
            deadline=deadline,
            priority=pod.priority,
        )
        self.ledger.mark(node, hold)
        self.wants.of(pod).held_at[why.value] = self.clock()
        self._placed.labels(why.value).inc()
        message = f"GPUs {','.join(hold.devices)} of {node} are held for {pod.title}: {reason}"
        self.extender.events.pod(pod, "SetHeld", message)
        self.extender.events.node(node, "SetHeld", message)
        return hold

    def withdraw_proposal(self, want: Want) -> None:
        """The scheduler did not act on the victims that the preempt verb gave it."""
        for uid in want.proposed[1] if want.proposed else ():
            self.departures.retract(uid)
        want.proposed = None

    def drop(self, pod: Pod, node: str, hold: Hold, reason: str) -> None:
        self.ledger.unmark(node, hold)
        self._dropped.labels(hold.why).inc()
        message = f"GPUs {','.join(hold.devices)} of {node} are no longer held for it: {reason}"
        self.extender.events.pod(pod, "HoldDropped", message)
