"""Decides which sets `fabricfit defrag` is after, and runs the extender's planner for each."""

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from extender.core.constraints import CORDON, NodeRules, PodConstraints, Toleration
from extender.core.demand import Demand
from extender.core.holds import NodeHold, Owner, OwnerKind, pod_owner, size_owner
from extender.core.ledger import Ledger
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod, Workload
from extender.core.policies import gang
from extender.core.policies.actions import applying
from extender.core.policies.defrag import MovePlan, carry_out, plan_moves
from extender.core.policies.handle import Handle, Options
from extender.core.policies.turn import Turn
from extender.core.room.moves import MoveLimits, Moving, why_unknowable
from extender.core.room.prospects import shape
from extender.core.room.ways import Obstacle
from extender.core.steps import run
from extender.runtime.errors import UserError, suggestion

_LOWEST_PRIORITY = -(2**31)


@dataclass(frozen=True, kw_only=True)
class Request:
    sizes: Sequence[int]  # With none, the sets for the pods and gangs that wait.
    resource: str | None
    schedulers: Collection[str]
    limits: MoveLimits


class Wish(NamedTuple):
    """A pod or a gang that waits, or one set that --size asks for."""

    key: Owner
    name: str
    pods: Sequence[Pod]
    is_real: bool = True


class Freed(NamedTuple):
    wish: Wish
    plan: MovePlan


@dataclass
class Proposal:
    nodes: Mapping[str, NodeInfo]  # As they were before any plan.
    freed: list[Freed] = field(default_factory=list)
    unmet: list[tuple[Wish, Obstacle]] = field(default_factory=list)
    left_alone: dict[str, str] = field(default_factory=dict)  # A pod's name, to why.


class Planner:
    """Each plan is entered in the ledger, so that the next one is made around it."""

    def __init__(self, ledger: Ledger, request: Request, now: float) -> None:
        self._ledger, self._request, self._now = ledger, request, now
        self._handle = Handle(
            ledger, Options(schedulers=request.schedulers, move_limits=request.limits)
        )
        self._proposal = Proposal(dict(ledger.node_infos))
        self._failed: dict[Hashable, Obstacle] = {}

    def propose(self) -> Proposal:
        resources = self._resources()
        turns = list(self._sized(resources[0]) if self._request.sizes else self._waiting(resources))
        way = Moving(self._ledger, self._now, self._request.limits, 0)
        for pod in self._ledger.pods.values() if turns else ():
            is_concerned = pod.movable and pod.node and pod.demand.resource in resources
            if is_concerned and not pod.terminating and (why := way.why_not(pod)):
                self._proposal.left_alone[pod.namespaced_name] = f"marked movable, but {why}"
        for turn in turns:
            self._plan(turn)
        return self._proposal

    def _plan(self, turn: Turn) -> None:
        pod = turn.pods[0]
        is_plain = not (
            turn.members or turn.plans() or pod.volume_claims or self._ledger.selected_labels
        )
        kind = shape(pod) if is_plain else turn.key
        plan = self._failed.get(kind) or run(plan_moves(turn))
        wish = Wish(turn.key, turn.name, turn.pods)
        if self._request.sizes:
            wish = wish._replace(name=f"any {pod.size}-GPU pod", is_real=False)
        if isinstance(plan, Obstacle):
            self._failed[kind] = plan
            self._proposal.unmet.append((wish, plan))
            return
        list(applying(self._handle, turn.key, carry_out(turn, plan), self._now))
        if not wish.is_real:
            ((node, hold),), owner = plan.holds, size_owner(turn.resource, pod.size)
            hold = replace(hold, owner=owner, holder=wish.name, priority=None)
            plan = plan._replace(holds=[NodeHold(node, hold)])
        self._proposal.freed.append(Freed(wish, plan))

    def _resources(self) -> list[str]:
        offered = sorted(name for name, fleet in self._ledger.fleets.items() if fleet.hosts)
        wanted = self._request.resource
        if not offered and (wanted or self._request.sizes):
            raise UserError("no node is open to GPU pods; `fabricfit status` says why")
        if wanted and wanted not in offered:
            raise UserError(f"no open node offers {wanted}; {suggestion(wanted, offered)}")
        if self._request.sizes and not wanted and len(offered) > 1:
            raise UserError(f"the nodes offer {' and '.join(offered)}; choose with --resource")
        return [wanted] if wanted else offered

    def _sized(self, resource: str) -> Iterator[Turn]:
        """Each set is planned for a made-up pod that may run on any node but a cordoned one."""
        ledger = self._ledger
        known = sorted(
            {n for host in ledger.fleets[resource].hosts.values() for n in host.board.sizes}
        )
        taints = {taint.key for node in ledger.nodes.values() for taint in node.taints} - {
            CORDON.key
        }
        tolerations = tuple(Toleration(key, "", "", "Exists") for key in taints)
        anywhere = PodConstraints(node_rules=NodeRules(tolerations=tolerations))
        for size in sorted(set(self._request.sizes), reverse=True):
            if size not in known:
                choices = ", ".join(map(str, known))
                raise UserError(f"no node has a set of {size}; --size may be {choices}")
            held = ledger.holds_for(size_owner(resource, size))
            # The sets that an earlier run freed count, and are not to be counted twice.
            taken = [NodeHold(node, replace(h, owner=Owner(OwnerKind.POD, ""))) for node, h in held]
            ledger.replace_holds(held, taken)
            for number in range(len(held), self._request.sizes.count(size)):
                pod = Pod(
                    uid=f"{size}/{number}",
                    namespace="",
                    name="",
                    demand=Demand(resource, size, ()),
                    workload=Workload(size),
                    scheduler=min(self._request.schedulers, default=""),
                    priority=_LOWEST_PRIORITY,
                    constraints=anywhere,
                )
                ledger.observe_pod(pod, self._now)
                turn = Turn(self._handle, pod_owner(pod), self._now)
                turn.waiting = turn.pods = [pod]
                yield turn

    def _waiting(self, resources: Collection[str]) -> Iterator[Turn]:
        turns = (Turn(self._handle, key, self._now) for key in self._ledger.groups)
        ours = (turn for turn in turns if turn.waiting and turn.resource in resources)
        for turn in sorted(ours, key=lambda each: each.order):
            if reason := self._why_not_served(turn):
                self._proposal.left_alone[turn.waiting[0].namespaced_name] = reason
            else:
                yield turn

    def _why_not_served(self, turn: Turn) -> str | None:
        """If it is to be served, this gives the turn its pods."""
        pod = turn.waiting[0]
        if turn.is_served() or self._ledger.holds_for(Owner(OwnerKind.CONTROLLER, pod.owner or "")):
            return "a set is already held for it"
        if turn.scope:
            return "its gang asks for a logical partition, which only the extender can plan"
        if turn.members:
            wait = run(gang.admit(turn, turn.members))
            if wait or not turn.pods:
                return f"its {turn.name} {(wait or turn.group.wait).text}"
        elif pod.unschedulable and not pod.lacks_gpus:
            return "it waits for something other than GPUs"
        else:
            turn.plan_for([pod])
        reasons = (each.demand.problem or why_unknowable(self._ledger, each) for each in turn.pods)
        return next(filter(None, reasons), None)
