"""A replay's nodes and pods in a real ledger, as the API server's watches would put them there."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import accumulate

from extender.core import allocate
from extender.core.allocate import Placement
from extender.core.demand import Demand
from extender.core.holds import Owner, group_of
from extender.core.ledger import Ledger
from extender.core.membership import DomainRule, Gang
from extender.core.node import Node
from extender.core.placement.placer import Placer
from extender.core.pod import Pod
from extender.core.policies.handle import Handle, Options
from extender.core.policies.turn import Turn
from extender.core.room.candidates import room_for
from extender.core.room.ways import FreeOnly
from extender.core.steps import run
from extender.simulate.peers import Peer
from extender.simulate.shape import Machine
from extender.simulate.trace import Task

_demand = cache(Demand)


@dataclass(slots=True, eq=False)
class Job:
    """One attempt at a task. After an eviction there is another, with new pods."""

    ticket: int  # Lower is older.
    task: Task
    since: float
    remaining: float
    pods: list[Pod] = field(default_factory=list)

    @property
    def key(self) -> Owner:
        return group_of(self.pods[0])


class Cluster:
    def __init__(self, machines: Sequence[Machine], policy: Placer, options: Options) -> None:
        self.ledger = Ledger(policy)
        self.handle = Handle(self.ledger, options)
        self.jobs: dict[str, Job] = {}  # By the UID of each of its pods.
        self._resource = machines[0].layout.resource
        self._peer = policy if isinstance(policy, Peer) else None
        self._scheduler = next(iter(options.schedulers))
        for machine in machines:
            self.ledger.observe_node(_node(machine))
        self.fleet = self.ledger.fleets[self._resource]

    def create(self, job: Job) -> None:
        task, name = job.task, f"{job.ticket:09}"
        gang = Gang(name, task.pods, "", domain=DomainRule.PREFERRED) if task.pods > 1 else None
        job.pods = [self._pod(job, f"{name}-{index}", gang) for index in range(task.pods)]
        for pod in job.pods:
            self.jobs[pod.uid] = job
            self.ledger.observe_pod(pod, job.since)

    def bind(self, job: Job, placements: Sequence[Placement], now: float) -> None:
        job.pods = [self._pod(job, pod.uid, pod.gang) for pod in job.pods]
        for pod, (node, devices) in zip(job.pods, placements, strict=True):
            info = self.ledger.node_infos[node]
            if info.layout.mask(devices) & (info.used | info.withheld):
                raise ValueError(f"job {job.task.number} was given busy devices of {node}")
            pod.node, pod.devices, pod.bound_at, pod.started = node, devices, now, True
            self.ledger.observe_pod(pod, now)

    def terminate(self, job: Job, now: float) -> None:
        for pod in job.pods:
            self.ledger.observe_pod(replace(pod, terminating=True), now)

    def delete(self, job: Job, now: float) -> None:
        for pod in job.pods:
            del self.jobs[pod.uid]
            self.ledger.forget_pod(pod.uid, now)

    @property
    def free_gpus(self) -> int:
        """Those that are neither in use nor held."""
        return self.ledger.free_gpus[self._resource]

    def may_have_room(self, job: Job) -> bool:
        """A quick test. A job that needs no set but those held for it may fail it."""
        size, pods = job.task.workload.size, job.task.pods
        if self._peer:
            return self._peer.may_fit(self.fleet, size)
        if not (fits := self.fleet.fits(size)) or pods == 1:
            return fits
        infos = self.ledger.node_infos
        pods -= sum(infos[n].is_clear(hold.devices) for n, hold in self.ledger.holds_of(job.key))
        hosts = (host for _, tier in self.fleet.tiers(size) for host in tier)
        rooms = (room_for(host.board, host.busy, size) for host in hosts)
        return any(room >= pods for room in accumulate(rooms))

    def place(self, job: Job, now: float) -> list[Placement] | None:
        """A free set for each pod, by the rule under trial."""
        if job.task.pods == 1:
            placement = allocate.find_placement(self.ledger, job.pods[0], None, now)
            return [placement] if placement else None
        if self._peer and not self.ledger.holds_of(job.key):
            sets = self._peer.place_gang(self.fleet, job.task.workload, job.task.pods, now)
            return [self._placement(host.name, mask) for host, mask in sets] if sets else None
        turn = Turn(self.handle, job.key, now)
        turn.plan_for(job.pods)
        plan = run(turn.plan(FreeOnly(self.ledger, now)))
        return plan and [self._placement(each.node, each.mask) for each in plan.sets]

    def _placement(self, node: str, mask: int) -> Placement:
        return Placement(node, self.ledger.node_infos[node].layout.ids(mask))

    def _pod(self, job: Job, uid: str, gang: Gang | None) -> Pod:
        task = job.task
        return Pod(
            uid=uid,
            namespace=task.workload.tenant,
            name=uid,
            demand=_demand(self._resource, task.workload.size, ()),
            workload=task.workload,
            created=job.since,
            owner=str(task.number),
            gang=gang,
            movable=task.movable,
            scheduler=self._scheduler,
            priority=task.priority,
        )


def _node(machine: Machine) -> Node:
    layout, board = machine.layout, machine.board
    numbered = {each.id: each.mask for each in layout.partitions if each.id is not None}
    return Node(
        name=machine.name,
        layout=layout,
        withheld=dict.fromkeys(layout.ids(machine.withheld), "withheld"),
        unavailable={n: "not on offer" for n, mask in numbered.items() if not board.is_valid(mask)},
        active=frozenset(numbered),
        active_only=board.meshes != layout.board.meshes,
        domain=machine.domain,
    )
