"""Makes a gang's plan from the ledger and the scheduler's offers, and checks it afterwards."""

import math
from collections.abc import Collection, Iterator, Sequence

from extender.core.allocate import avoided_nodes
from extender.core.gangs.domains import Domain, Domains, link_of
from extender.core.gangs.holds import GangHold, without_own_holds
from extender.core.gangs.members import GangMembers
from extender.core.gangs.packing import MayShare, Member, Plan, Seater
from extender.core.holds import gang_key
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.scheduler.context import Context
from extender.scheduler.gangs.cases import Case, State, Wait
from extender.scheduler.gangs.fabric import Fabric, Scope


class Planner:
    def __init__(self, extender: Context, fabric: Fabric) -> None:
        self.fabric = fabric
        self._extender, self._ledger = extender, extender.ledger
        self._domains: dict[str, Domains] = {}
        self.revision = -1  # The ledger's, when the domains were last forgotten.

    def refresh(self) -> None:
        self.revision = self._ledger.revision
        self._domains.clear()

    def offer(self, case: Case, pod: Pod) -> Collection[str] | None:
        """The nodes that last passed the scheduler's filters for a member, if that is known."""
        attempt = self._extender.attempts.get(pod.uid)
        if attempt is None or case.outdated.get(pod.uid) is attempt:
            return None
        offer = attempt.offer
        # A nominated node is tried alone first, which says nothing of the others.
        return None if offer and len(offer) == 1 and attempt.pod.nominated in offer else offer

    def plan(
        self, case: Case, holds: Sequence[GangHold], scope: Scope | None, may_share: MayShare
    ) -> Plan:
        """A complete plan is always made from the ledger as it is now.

        Any other may come from an earlier snapshot, which the gangs that do not fit share.
        """
        if holds:
            self.refresh()
        plan = self._plan(case, holds, scope, may_share)
        if plan.complete and self.revision != self._ledger.revision:
            self.refresh()
            return self._plan(case, holds, scope, may_share)
        return plan

    def explain(
        self, case: Case, holds: Sequence[GangHold], scope: Scope | None, plan: Plan
    ) -> Wait:
        """Why there is no plan, and what the roomiest domain offers."""
        roll = case.roll
        if scope and not scope.nodes:
            return Wait(State.NO_ROOM, f"waits because {scope.note}")
        workers_to_come = [roll.lone_leader] * roll.missing if roll.lone_leader else []
        pods = roll.waiting[: roll.needed] + workers_to_come
        unoffered = [pod for pod in roll.waiting if not self.offer(case, pod)]
        if len(roll.waiting) - len(unoffered) < roll.needed:
            # The scheduler never calls filter for a pod that its own filters reject everywhere.
            seater = Seater(self._ledger.placer, case.sharing.perhaps, self._extender.clock())
            anywhere = [Member(pod.uid, pod, None) for pod in pods]
            plan = seater.plan(self._open_domains(roll, holds, scope), anywhere)
            if plan.complete:
                text = f"waits because kube-scheduler finds no node for its pod {unoffered[0].name}"
                return Wait(State.NO_ROOM, text)
        wanted = "1 pod" if len(pods) == 1 else f"{len(pods)} pods at once"
        text = f"needs room for {wanted}{self._what_is_offered(roll, plan)}"
        return Wait(State.NO_ROOM, f"{text}; {scope.note}" if scope else text)

    def covers(self, case: Case, holds: Sequence[GangHold], scope: Scope | None) -> bool:
        """Whether these holds still seat the gang."""
        roll = case.roll
        usable = [held for held in holds if self._is_usable(roll, held, scope)]
        nodes = map(self._ledger.nodes.get, [roll.anchor or "", *(held.node for held in usable)])
        links = {link_of(node, self.fabric.island) for node in nodes if node}
        if len(links) > 1 and not (scope and scope.settled):
            return False
        own = {held.key: held for held in usable}
        spare = [held for held in usable if held.key == gang_key(roll.key)]
        promised = {held.key for held in holds}
        seated = 0
        for pod in roll.waiting:
            offer = self.offer(case, pod)
            for held in [own[pod.uid]] if pod.uid in own else spare:
                if len(held.hold.devices) == pod.size and (offer is None or held.node in offer):
                    spare = [each for each in spare if each is not held]
                    seated += 1
                    break
            else:
                if pod.uid in promised:
                    return False
        return seated >= roll.needed and (not roll.lone_leader or len(spare) >= roll.missing)

    def would_fit_without(self, roll: GangMembers, other: GangMembers) -> bool:
        """Whether a gang that has started could be completed if another were gone."""
        self.refresh()
        views = {
            name: NodeInfo(
                info.node,
                {
                    uid: allocation
                    for uid, allocation in info.allocations.items()
                    if uid not in other.placed
                },
                info.restrictions,
            )
            for name in other.placed.values()
            if (info := self._ledger.node_infos.get(name))
        }
        members = [Member(pod.uid, pod, None) for pod in roll.waiting[: roll.needed]]
        seater = Seater(self._ledger.placer, lambda *_: True, self._extender.clock())
        domains = self._domains_for(roll)
        return (
            seater.plan(domains.seen_by(views, roll.anchor, None), members).complete
            and not seater.plan(domains.seen_by({}, roll.anchor, None), members).complete
        )

    def _plan(
        self, case: Case, holds: Sequence[GangHold], scope: Scope | None, may_share: MayShare
    ) -> Plan:
        seater = Seater(self._ledger.placer, may_share, self._extender.clock())
        domains = self._open_domains(case.roll, holds, scope)
        plan = Plan(None, [])
        for members in self._line_ups(case):
            nodes = max(1, len(members[0].allowed or ()))
            case.sharing.even_share = math.ceil(case.roll.size / nodes)
            if (plan := seater.plan(domains, members)).complete:
                break
        return plan

    def _line_ups(self, case: Case) -> Iterator[list[Member]]:
        """From the most wished for to the least that will do."""
        roll = case.roll
        members = [
            Member(pod.uid, pod, offer) for pod in roll.waiting if (offer := self.offer(case, pod))
        ]
        if len(members) < roll.needed:
            return
        if roll.lone_leader:
            members += [members[0]._replace(key=gang_key(roll.key))] * roll.missing
        if shunned := avoided_nodes(self._ledger, members[0].pod):
            offers = {id(member.allowed): member.allowed or () for member in members}
            welcoming = {key: set(offer) - shunned for key, offer in offers.items()}
            yield [member._replace(allowed=welcoming[id(member.allowed)]) for member in members]
        yield members
        if len(members) > roll.needed and not roll.lone_leader:
            yield members[: roll.needed]

    def _is_usable(self, roll: GangMembers, held: GangHold, scope: Scope | None) -> bool:
        if scope and held.node not in (scope.nodes or ()):
            return False
        view = without_own_holds(self._ledger.node_infos[held.node], roll.key)
        taken = view.layout.mask(held.hold.devices) & view.on_hold
        return view.is_clear(held.hold.devices) and not (taken or view.node.cordoned)

    def _domains_for(self, roll: GangMembers) -> Domains:
        resource = roll.waiting[0].demand.resource
        if resource not in self._domains:
            node_infos = self._ledger.node_infos.values()
            self._domains[resource] = Domains(node_infos, resource, self.fabric.island)
        return self._domains[resource]

    def _open_domains(
        self, roll: GangMembers, holds: Sequence[GangHold], scope: Scope | None
    ) -> list[Domain]:
        node_infos = self._ledger.node_infos
        if scope and scope.settled:
            nodes = sorted(node_infos.keys() & (scope.nodes or ()))
            views = [without_own_holds(node_infos[name], roll.key) for name in nodes]
            return [Domain("its logical partition", views)]
        own = {held.node: without_own_holds(node_infos[held.node], roll.key) for held in holds}
        within = (scope.nodes or ()) if scope else None
        return self._domains_for(roll).seen_by(own, roll.anchor, within)

    def _what_is_offered(self, roll: GangMembers, plan: Plan) -> str:
        domains, room = self._domains_for(roll), len(plan.places)
        if roll.started:
            home = domains.of.get(roll.anchor or "")
            where = f" in its domain, {home.name}, which" if home and home.name else "; the fleet"
            return f"{where} has room for {room}"
        if plan.domain and plan.domain.name:
            return f" in one domain; the largest, {plan.domain.name}, has room for {room}"
        if plan.domain or not any(domain.name for domain in domains.all):
            return f"; the fleet has room for {room}"
        return " in one domain; the largest has room for 0"
