"""Who is in a gang at one moment, and whether that is enough to start."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from extender.core.ledger import Ledger
from extender.core.membership import DomainRule, Gang
from extender.core.pending import State, Wait
from extender.core.pod import Pod


@dataclass(frozen=True, slots=True)
class GangMembers:
    key: str
    size: int  # 0 while it is unknown.
    problem: str | None  # What is wrong with its size or its annotations.
    present: list[Pod]  # Neither gated nor on the way out, in the scheduler's order.
    gated: int
    succeeded: int
    waiting: list[Pod]  # Those present that need a set from us.
    placed: dict[str, str]  # UID to node, for those present that have a set.

    @property
    def started(self) -> bool:
        return bool(self.placed)

    @property
    def missing(self) -> int:
        return max(0, self.size - len(self.present) - self.succeeded)

    @property
    def unbound_without_gpus(self) -> list[Pod]:
        return [pod for pod in self.present if not (pod.size or pod.node or pod.demand.problem)]

    @property
    def spare(self) -> int:
        return max(0, len(self.present) + self.succeeded - self.size)

    @property
    def short(self) -> int:
        """How many of the waiting members the gang cannot do without."""
        spare = max(0, self.spare - len(self.unbound_without_gpus))
        return max(0, len(self.waiting) - spare)

    @property
    def needed(self) -> int:
        """How many members the next plan must place. Those beyond the size may go one by one."""
        return max(1, self.short)

    @property
    def lone_leader(self) -> Pod | None:
        """A waiting leader whose workers may not be created until it runs."""
        alone = self.missing and len(self.present) == len(self.waiting) == 1 and not self.gated
        return next((pod for pod in self.waiting if alone and pod.gang and pod.gang.leader), None)

    @property
    def only_leader_runs(self) -> bool:
        gangs = [pod.gang for pod in self.present if pod.uid in self.placed]
        return not self.succeeded and bool(gangs) and all(g and g.leader for g in gangs)

    @property
    def wants_partition(self) -> bool:
        return any(pod.gang and pod.gang.own_partition for pod in self.present)

    @property
    def domain_rule(self) -> DomainRule:
        """The strictest that a member with GPUs states."""
        stated = {pod.gang.domain for pod in self.present if pod.gang and pod.size}
        return next((rule for rule in DomainRule if rule in stated), DomainRule.REQUIRED)

    @property
    def priority(self) -> int:
        """The lowest, so that no member evicts a pod that it could not have alone."""
        return min((pod.priority for pod in self.waiting or self.present), default=0)

    @property
    def seniority(self) -> tuple[int, float, str]:
        return -self.priority, min((pod.created for pod in self.present), default=0.0), self.key


def gang_members(ledger: Ledger, key: str, is_ours: Callable[[Pod], bool]) -> GangMembers:
    leaving = ledger.bound.leaving
    pods = [
        p for p in ledger.gangs.get(key, {}).values() if not (p.terminating or p.uid in leaving)
    ]
    present = sorted((pod for pod in pods if not pod.gated), key=lambda pod: pod.queue_order)
    placed = {p.uid: each.node for p in present if (each := ledger.allocations.get(p.uid))}
    waiting = [p for p in present if p.size and p.uid not in placed and is_ours(p)]
    size, problem = _size(ledger, key, pods)
    done, gated = _succeeded(ledger, key, pods, size), len(pods) - len(present)
    return GangMembers(
        key, size, problem, present, gated, done, waiting, _majority_first(ledger, placed)
    )


def running_members(ledger: Ledger, key: str) -> tuple[list[Pod], int]:
    """A gang's bound members, and how many of them it needs. With no known size, that is all."""
    pods = [p for p in ledger.gangs.get(key, {}).values() if p.uid not in ledger.bound.leaving]
    running = [pod for pod in pods if pod.node]
    size, _ = _size(ledger, key, pods)
    return running, size - _succeeded(ledger, key, pods, size) if size else len(running)


def placeholders(leader: Pod, gang: Gang, count: int) -> list[Pod]:
    """Pods like a leader, for the workers that do not exist yet."""
    first = 0 if gang.segment is None else 1
    return [
        replace(
            leader,
            uid=f"{leader.uid}/{number}",
            gang=gang._replace(segment=gang.segment_size and number // gang.segment_size),
        )
        for number in range(first, first + count)
    ]


def why_invalid(members: GangMembers, largest: int) -> Wait | None:
    resources = sorted({pod.demand.resource for pod in members.waiting})
    unfit = next((pod for pod in members.present if pod.demand.problem), None)
    if members.problem:
        text = members.problem
    elif members.size > largest:
        text = (
            f"has {members.size} pods, but the limit is {largest}; split it or raise gangs.max_size"
        )
    elif unfit and not members.started:
        text = f"cannot run its pod {unfit.name}: {unfit.demand.problem}"
    elif len(resources) > 1:
        text = f"asks for {' and '.join(resources)}; use one kind in a gang"
    else:
        return None
    return Wait(State.INVALID, text)


def why_incomplete(members: GangMembers) -> Wait:
    text = f"has {members.size - members.missing} of its {members.size} pods"
    if members.gated:
        text += f", and {members.gated} more behind a scheduling gate"
    return Wait(State.INCOMPLETE, text, f"has fewer than its {members.size} pods")


def _size(ledger: Ledger, key: str, pods: Sequence[Pod]) -> tuple[int, str | None]:
    gangs = [(pod.created, pod.name, pod.gang) for pod in pods if pod.gang]
    if problems := [(name, gang.problem) for _, name, gang in gangs if gang.problem]:
        return 0, min(problems)[1]
    stated = [(created, gang.size) for created, _, gang in gangs if gang.size]
    sizes = sorted({size for _, size in stated})
    if len(sizes) > 1 and not any(pod.node and pod.size for pod in pods):
        between = f"({sizes[0]} and {sizes[-1]})"
        return 0, f"has pods that disagree on its size {between}; give them all one"
    if stated:
        return max(stated)[1], None  # A gang that runs has the size of its newest pods.
    read = ledger.gangs.sizes.get(key, 0)
    return (read, None) if isinstance(read, int) else (0, read)


def _succeeded(ledger: Ledger, key: str, pods: Collection[Pod], size: int) -> int:
    if not all(pod.gang and pod.gang.counts_succeeded for pod in pods):
        return 0
    seen = ledger.gangs.succeeded(key, {pod.owner for pod in pods if pod.owner}, size)
    return max(seen, ledger.gangs.completed.get(key, 0))


def _majority_first(ledger: Ledger, placed: dict[str, str]) -> dict[str, str]:
    """One node that loses its label, or is deleted, must not move the gang's domain."""
    nodes = {name: node for name in placed.values() if (node := ledger.nodes.get(name))}
    votes = Counter(node.domain for node in nodes.values())

    def rank(entry: tuple[str, str]) -> tuple[bool, bool, int]:
        domain = nodes[entry[1]].domain if entry[1] in nodes else None
        return entry[1] not in nodes, domain is None, -votes[domain]

    return dict(sorted(placed.items(), key=rank))
