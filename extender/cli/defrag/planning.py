"""Decides which sets `fabricfit defrag` is after and which pods it may move, and plans."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from extender.cli.defrag.cluster import Cluster
from extender.core.board import union
from extender.core.holds import owner_key, size_key
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.room.defrag import Plan, Wish, plan_moves
from extender.core.room.node_view import (
    NodeView,
    RunningPod,
    Why,
    drawn_by,
    lacks_devices,
    running_pod,
    view_of,
)
from extender.core.units import format_duration
from extender.records.moves import MoveEntry
from extender.runtime.errors import UserError, suggestion

HOUR = 3600.0
_STAY_PUT = ("DaemonSet", "Node")  # Controllers that recreate a pod where it was.


@dataclass(frozen=True, kw_only=True)
class Request:
    sizes: Sequence[int]  # With none, the sets for the pods that wait.
    resource: str | None
    schedulers: Collection[str]
    moves_per_hour: int
    cooldown: float
    hold: float


@dataclass
class Proposal:
    plan: Plan = field(default_factory=Plan)
    resource_of: dict[str, str] = field(default_factory=dict)  # By wish.
    left_alone: dict[str, str] = field(default_factory=dict)  # A pod's title, to why.


class Planner:
    def __init__(self, cluster: Cluster, request: Request) -> None:
        self._cluster, self._ledger, self._request = cluster, cluster.ledger, request
        self._proposal = Proposal()
        self._lately_moved: defaultdict[str | None, list[MoveEntry]] = defaultdict(list)
        for entry in cluster.history:
            if cluster.now - entry.at.timestamp() < request.cooldown:
                self._lately_moved[entry.owner].append(entry)

    def propose(self) -> Proposal:
        cluster, proposal = self._cluster, self._proposal
        recent = sum(cluster.now - entry.at.timestamp() < HOUR for entry in cluster.history)
        allowance = cluster.budgets.allowance.copy()
        for resource in self._resources():
            wishes = self._sized(resource) if self._request.sizes else self._waiting(resource)
            if not wishes:
                continue
            limit = max(0, self._request.moves_per_hour - recent - proposal.plan.moves)
            plan = plan_moves(self._views(resource), wishes, cluster.now, limit, allowance, cluster)
            allowance -= drawn_by(move.running for freed in plan.freed for move in freed.moves)
            proposal.plan.freed += plan.freed
            proposal.plan.unmet += plan.unmet
            proposal.resource_of |= {wish.key: resource for wish in wishes}
        return proposal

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

    def _sized(self, resource: str) -> list[Wish]:
        hosts = self._ledger.fleets[resource].hosts.values()
        known = sorted({size for host in hosts for size in host.board.sizes})
        wishes = []
        for size in sorted(set(self._request.sizes), reverse=True):
            if size not in known:
                choices = ", ".join(map(str, known))
                raise UserError(f"no node has a set of {size}; --size may be {choices}")
            held = len(self._ledger.holds_for(size_key(resource, size)))
            numbers = range(held, self._request.sizes.count(size))
            wishes += [Wish(f"size:{size}:{number}", size) for number in numbers]
        return wishes

    def _waiting(self, resource: str) -> list[Wish]:
        wishes = []
        for pod in sorted(self._ledger.pending.values(), key=lambda pod: pod.queue_order):
            if pod.demand.resource != resource or pod.scheduler not in self._request.schedulers:
                continue
            holds = self._ledger.holds_for(pod.uid)
            if reason := self._why_not_served(pod):
                self._proposal.left_alone[pod.namespaced_name] = reason
            else:
                kind = pod.uid if holds else self._cluster.kind_of(pod.uid)
                wishes.append(Wish(pod.uid, pod.size, kind))
        return wishes

    def _why_not_served(self, pod: Pod) -> str | None:
        holds = self._ledger.holds_for(pod.uid) + self._ledger.holds_for(owner_key(pod.owner or ""))
        if any(hold.why != Why.STARVATION for _, hold in holds):
            return "a set is already held for it"
        if pod.gang:
            return "it waits with its gang"
        if pod.unschedulable and not lacks_devices(pod):
            return "it waits for something other than GPUs"
        return pod.demand.problem or self._cluster.why_unknowable(pod.uid)

    def _views(self, resource: str) -> list[NodeView]:
        node_infos = (self._ledger.node_infos[name] for name in self._ledger.fleets[resource].hosts)
        return [view_of(info, _firmly_held(info), self._describe) for info in node_infos]

    def _describe(self, pod: Pod, mask: int, since: float) -> RunningPod | None:
        if pod.terminating:
            return running_pod(pod, mask, since, leaving=True)
        if not pod.movable:
            return None
        if reason := self._why_not_moved(pod):
            self._proposal.left_alone[pod.namespaced_name] = f"marked movable, but {reason}"
            return None
        budgets = self._cluster.budgets.covering(pod.namespace, pod.labels)
        return running_pod(pod, mask, since, movable=True, budgets=budgets)

    def _why_not_moved(self, pod: Pod) -> str | None:
        if not pod.owner or pod.workload.kind in _STAY_PUT:
            return "no controller would recreate it elsewhere"
        if pod.gang:
            return "it belongs to a gang"
        if pod.devices is None:
            return "fabricfit did not place it, and would not place its replacement"
        for entry in self._lately_moved.get(pod.owner, ()):
            at = entry.at.timestamp()
            if pod.created >= at or (pod.node, pod.devices) == (entry.node, entry.devices):
                return f"it was moved {format_duration(self._cluster.now - at)} ago"
        return self._cluster.why_unknowable(pod.uid)


def _firmly_held(info: NodeInfo) -> int:
    """A set that drains for a starving pod may still be cleared for that pod."""
    holds = (hold for hold in info.holds if hold.why != Why.STARVATION)
    return union(info.layout.mask(hold.devices) for hold in holds)
