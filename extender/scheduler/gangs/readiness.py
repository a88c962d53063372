"""Whether a gang is ready to be planned, and if not, what its user should know."""

from collections.abc import Collection

from extender.core.gangs.members import GangMembers
from extender.core.pod import Pod
from extender.records.gangs import BAD_SIZE, COSCHEDULING, LEADER_WORKER_SET, SIZE_KEYS
from extender.scheduler.gangs.cases import State, Wait
from extender.scheduler.gangs.podgroups import PodGroups


def gang_size(key: str, pods: Collection[Pod], pod_groups: PodGroups) -> int | str | None:
    """The size, or what is wrong with it. None until it has been looked up."""
    gangs = {pod.name: pod.gang for pod in pods if pod.gang and not pod.terminating}
    for name, gang in sorted(gangs.items()):
        if gang.size == BAD_SIZE:
            return (
                f"has a bad size on pod {name}; "
                f'set {SIZE_KEYS[gang.source]} to the number of pods, such as "4"'
            )
    sizes = sorted({gang.size for gang in gangs.values() if gang.size})
    if len(sizes) > 1 and not any(pod.node and pod.size for pod in pods):
        return f"has pods that disagree on its size ({sizes[0]} and {sizes[-1]}); give them all one"
    if sizes:
        return sizes[-1]
    sources = sorted({gang.source for gang in gangs.values()})
    if COSCHEDULING in sources:
        return pod_groups.size(key)
    return f"has no size; set {SIZE_KEYS[sources[0]]} on its pods" if sources else None


def why_invalid(roll: GangMembers, largest: int) -> Wait | None:
    if roll.size > largest:
        text = f"has {roll.size} pods, but the limit is {largest}; split it or raise gangs.max_size"
        return Wait(State.INVALID, text)
    if roll.started:
        return None
    for pod in roll.present:
        if pod.demand.problem:
            return Wait(State.INVALID, f"cannot run its pod {pod.name}: {pod.demand.problem}")
    resources = sorted({pod.demand.resource for pod in roll.waiting})
    if len(resources) > 1:
        return Wait(State.INVALID, f"asks for {' and '.join(resources)}; use one kind in a gang")
    return None


def why_incomplete(roll: GangMembers) -> Wait | None:
    """A gang that has started has existed, so a replacement need not wait for other ones."""
    if not roll.missing or (roll.started and not only_leader_runs(roll)):
        return None
    text = f"has {roll.size - roll.missing} of its {roll.size} pods"
    if roll.gated:
        text += f", and {roll.gated} more behind a scheduling gate"
    return Wait(State.INCOMPLETE, text)


def only_leader_runs(roll: GangMembers) -> bool:
    gangs = [pod.gang for pod in roll.present if pod.uid in roll.placed]
    return bool(gangs) and all(g and g.leader and g.source == LEADER_WORKER_SET for g in gangs)
