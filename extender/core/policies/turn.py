"""One group, as the policies see it during one turn."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from extender.core.allocation import Stage
from extender.core.constraints import PodTerm
from extender.core.fit import Fit
from extender.core.gangs.domains import domains_of
from extender.core.gangs.members import GangMembers, gang_members, placeholders
from extender.core.gangs.planner import Bounds, GangPlanner, Shortfall
from extender.core.holds import Hold, NodeHold, Owner, OwnerKind, Purpose, pod_owner
from extender.core.membership import DomainRule
from extender.core.pending import PendingGroup
from extender.core.pod import Pod
from extender.core.policies.actions import PlaceHolds, Remember
from extender.core.policies.handle import Handle, Scope
from extender.core.queue import Order
from extender.core.room.search import Admits, Plan, Search
from extender.core.room.ways import FreeOnly, Waiting
from extender.core.steps import Steps

PREEMPTION_TERM = 900.0
"""Such a hold is renewed while its pod waits. The deadline only matters if no extender runs."""
PAID_FOR = (Purpose.PREEMPTION, Purpose.DEFRAG)
"""Pods have been evicted for these, so they outlast what would end another hold."""

_FIRST_REST = 60.0
_LONGEST_REST = 3600.0
_DECLINED_FOR = 900.0
_OURS = frozenset(Purpose) - {Purpose.COMPOSING, Purpose.OTHER}


class Turn:
    def __init__(self, handle: Handle, key: Owner, now: float) -> None:
        self.handle, self.ledger, self.options = handle, handle.ledger, handle.options
        self.key, self.now = key, now
        self.group = self.ledger.groups.get(key) or PendingGroup(key, now)
        self.members: GangMembers | None = None
        self.scope: Scope | None = None
        if key.kind is OwnerKind.GANG:
            self.members = gang_members(self.ledger, key.name, handle.is_ours)
            self.waiting = self.members.waiting
            if self.members.wants_partition:
                self.scope = handle.fabric.scope(key.name)
        else:
            pods = self.group.waiting.values()
            self.waiting = [p for p in pods if self.is_unplaced(p) and handle.is_ours(p)]
        self.pods: list[Pod] = []  # Those for which room is to be made, all at once.
        self.shortfall = Shortfall(None, 0)  # How near it came to fitting on free sets.
        self.is_overtaken = False  # The ledger changed under a plan.
        self.awaits_share = False
        self._selects_member: dict[tuple[PodTerm, ...], bool] = {}

    def plan_for(self, pods: Sequence[Pod]) -> None:
        """With a lone leader come its workers."""
        self.pods = list(pods)
        if pods and self.members and (leader := self.members.lone_leader) and leader.gang:
            self.pods += placeholders(leader, leader.gang, self.members.missing)

    # Who it is.

    @property
    def name(self) -> str:
        return f"gang {self.key.name}" if self.members else self.pods[0].namespaced_name

    @property
    def priority(self) -> int:
        return self.members.priority if self.members else self.waiting[0].priority

    @property
    def order(self) -> Order:
        return self.members.seniority if self.members else self.waiting[0].queue_order

    @property
    def resource(self) -> str:
        return self.waiting[0].demand.resource

    @property
    def gpus(self) -> int:
        return sum(pod.size for pod in self.pods)

    def is_unplaced(self, pod: Pod) -> bool:
        return pod.uid in self.ledger.pending and pod.uid not in self.ledger.allocations

    # What it has.

    def plans(self) -> dict[Purpose, list[NodeHold]]:
        """By purpose, the holds for its waiting members, and those staged for members to come."""
        plans: dict[Purpose, list[NodeHold]] = {}
        for held in self.ledger.holds_of(self.key):
            (kind, uid), staged = held.hold.owner, held.hold.staged
            waits = uid in self.ledger.pending and uid not in self.ledger.allocations
            if held.hold.purpose in _OURS and (waits if kind is OwnerKind.POD else staged):
                plans.setdefault(held.hold.purpose, []).append(held)
        return plans

    def spare_holds(self) -> list[NodeHold]:
        """Those that any member may take: for workers to come, and for replacements."""
        holds = self.ledger.holds_for(self.key) if self.members else ()
        return [held for held in holds if not held.hold.staged]

    def is_served(self) -> bool:
        """Whether anything surer than the starvation guard has been done for it."""
        if self.members:
            return any(purpose is not Purpose.STARVATION for purpose in self.plans())
        return any(h.hold.purpose is not Purpose.STARVATION for h in self.ledger.holds_of(self.key))

    def is_room_coming(self, *, unless_clear: bool = False) -> bool:
        """Whether it has sets that are paid for, or that only pods which are leaving still use."""
        way = Waiting(self.ledger, self.now, self.options.patience)
        for purpose, holds in self.plans().items():
            pods = [pod for held in holds for pod in self.pods_on(held)]
            if (pods or not unless_clear) and (purpose in PAID_FOR or all(map(way.price, pods))):
                return True
        return False

    def pods_on(self, held: NodeHold) -> list[Pod]:
        info = self.ledger.node_infos[held.node]
        mask = info.layout.mask(held.hold.devices)
        return [each.pod for uid, each in info.allocations.items() if info.owners[uid] & mask]

    @property
    def is_resting(self) -> bool:
        return self.now < self.group.progress.rests_until

    def has_bound_member(self) -> bool:
        placed = map(self.ledger.allocations.get, self.members.placed if self.members else ())
        return any(each and each.stage is not Stage.RESERVED for each in placed)

    def is_within_share(self, without: int = 0) -> bool:
        """Whether sets may be kept idle for it. One pod or gang always may have them."""
        own = sum(len(h.hold.devices) for h in self.ledger.holds_of(self.key) if h.hold.drains)
        held = self.ledger.draining_gpus[self.resource] - own - without
        share = self.options.starvation_share * self.ledger.gpus[self.resource]
        return held <= 0 or held + self.gpus <= share

    def keeps_to_its_domain(self, holds: Sequence[NodeHold]) -> bool:
        """A node's label can change after a plan is made."""
        members = self.members
        if not members or (self.scope and self.scope.settled):
            return True
        domain_of = domains_of(self.ledger, self.resource, self.handle.fabric.island).of.get
        homes: dict[int | None, object] = {}
        whole = members.domain_rule is DomainRule.REQUIRED
        for uid, node in (*members.placed.items(), *((h.owner.name, n) for n, h in holds)):
            pod = self.ledger.pods.get(uid)
            segment = pod.gang.segment if pod and pod.gang and not whole else None
            domain = domain_of(node) if whole or segment is not None else None
            if domain and homes.setdefault(segment, domain) != domain and uid not in members.placed:
                return False
        return True

    def depends_on_members(self, pod: Pod) -> bool:
        """Whether the nodes that the scheduler passes for a member widen as others are bound."""
        affinity, spreads = pod.constraints.affinity, pod.constraints.spreads
        if not (self.members and (affinity or spreads)):
            return False
        selects = Fit(self.ledger, self.key, pod.priority).all_select
        rules = [(each.pods,) for each in spreads] + ([] if selects(affinity, pod) else [affinity])
        for terms in set(rules) - self._selects_member.keys():
            self._selects_member[terms] = any(selects(terms, other) for other in self.waiting)
        return any(map(self._selects_member.__getitem__, rules))

    def awaits_members(self, pod: Pod) -> bool:
        """Whether the scheduler's complaint of a member may end when others are bound."""
        return pod.blames_other_pods and self.depends_on_members(pod)

    # Planning.

    def not_declined(self, pod: Pod, node: str) -> bool:
        return node not in self.group.progress.declined

    def plan(self, way: Waiting, admits: Admits | None = None) -> Steps[Plan | None]:
        """Sets for all of `pods`. The plan is true of the ledger until the next pause."""
        pods, scope = self.pods, self.scope
        admits = admits or self.not_declined
        if scope:
            admits = partial(_is_within, scope.nodes or (), admits)
        search = Search(way, self.key, self.priority, admits)
        survey = partial(search.survey, self.handle.prospects, pods)
        also = (scope.nodes or ()) if scope and scope.settled else ()
        yield from survey(also, reprice=not self.members)
        if self.members:
            if way.prices_keep and (yield from self._planner(search, self.members).could_fit()):
                yield from survey(also, reprice=True)
            planner = self._planner(search, self.members)
            plan = yield from planner.plan()
            if isinstance(way, FreeOnly):
                self.shortfall = planner.shortfall
        else:
            plan = search.conclude() if (yield from search.greedy(pods)) else None
        if plan and search.revision != self.ledger.revision and not search.still_stands(plan):
            self.is_overtaken = True
        if plan and not all(map(self.is_unplaced, self.waiting)):
            self.is_overtaken = True
        return None if self.is_overtaken else plan

    def _planner(self, search: Search, members: GangMembers) -> GangPlanner:
        domains = domains_of(self.ledger, self.resource, self.handle.fabric.island)
        rule = members.domain_rule
        if self.scope:
            rule = DomainRule.NONE if self.scope.settled else DomainRule.REQUIRED
        known = self.ledger.pods
        placed = [(known[uid], node) for uid, node in members.placed.items() if uid in known]
        bounds = Bounds(domains, rule, placed, self.options.topology_labels)
        return GangPlanner(search, self.pods, bounds)

    # The actions that several policies share.

    def holds_for(
        self, plan: Plan, purpose: Purpose, deadline: float, backfill_until: float | None = None
    ) -> list[NodeHold]:
        """A gang's are staged, so that no member can bind on a plan that a crash would halve."""
        hold: Callable[..., Hold] = partial(
            Hold,
            purpose=purpose,
            holder=self.name,
            deadline=deadline,
            priority=self.priority,
            since=self.now,
            gang=self.key.name if self.members else None,
            staged=bool(self.members),
            backfill_until=backfill_until,
        )
        infos, known = self.ledger.node_infos, self.ledger.pods
        return [
            NodeHold(
                each.node,
                hold(
                    owner=pod_owner(each.pod) if each.pod.uid in known else self.key,
                    devices=infos[each.node].layout.ids(each.mask),
                ),
            )
            for each in plan.sets
        ]

    def place(self, holds: list[NodeHold], reason: str | None) -> PlaceHolds:
        """A gang has one plan. A lone pod keeps a set draining while it has another on a guess."""
        purpose = holds[0].hold.purpose
        replaces_all = self.members or purpose in PAID_FOR
        plans = self.plans().items()
        replaced = [held for p, old in plans if replaces_all or p is purpose for held in old]
        if self.members:
            taken = {(node, device) for node, hold in holds for device in hold.devices}
            replaced += [
                held
                for held in self.spare_holds()
                if not (self.members.started and self.members.missing)
                or not taken.isdisjoint((held.node, device) for device in held.hold.devices)
            ]
        return PlaceHolds(holds, replaced, reason, self.pods[0])

    def remember(self, **changes: Any) -> Remember:
        return Remember(self.group.progress._replace(**changes))

    def rest(self, reason: str, declined: Collection[str] = ()) -> Remember:
        before = self.group.progress
        rest = min(_FIRST_REST * 2 ** min(before.rests, 16), _LONGEST_REST)
        return self.remember(
            rests=before.rests + 1,
            rests_until=self.now + rest,
            rest_reason=reason,
            declined=before.declined.union(declined),
            declined_until=self.now + rest + _DECLINED_FOR,
            clear_since=None,
            newcomers=0,
        )

    def decline(self, node: str) -> Remember:
        declined = self.group.progress.declined | {node}
        until = self.now + _DECLINED_FOR
        return self.remember(declined=declined, declined_until=until, clear_since=None)


def _is_within(nodes: Collection[str], admits: Admits, pod: Pod, node: str) -> bool:
    return node in nodes and admits(pod, node)
