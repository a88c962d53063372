"""What would let a waiting pod run."""

from collections.abc import Iterator, Sequence
from shlex import quote

from extender.core.explanation.sets import NearSet
from extender.core.pod import Pod
from extender.core.refusal import Cause
from extender.core.units import format_duration
from extender.core.words import listed


def for_size(pod: Pod, sizes: Sequence[int]) -> list[str]:
    smaller = [size for size in sizes if size < pod.size][-1:]
    larger = [size for size in sizes if size > pod.size][:1]
    remedies = []
    if choices := " or ".join(map(str, smaller + larger)):
        remedies.append(f"Ask for {choices} of {pod.demand.resource}.")
    if smaller and not larger:
        remedies.append("To span nodes, split the work into the pods of a gang.")
    return remedies


def for_room(pod: Pod, cause: Cause, nearest: Sequence[NearSet]) -> list[str]:
    idle = [near for near in nearest[1:] if not near.pods]
    remedies = [_clearing(near) for near in (*nearest[:1], *idle[:1]) if not near.clear]
    evictable = (
        near
        for near in nearest
        if not (near.withheld or near.holds or near.unavailable or near.closed) and near.pods
    )
    if near := next(evictable, None):
        remedies += _by_priority(pod, near)
    if cause is Cause.FRAGMENTED:
        remedies.append(
            "Run `fabricfit defrag` for the fewest moves that free a set. It moves only pods "
            'annotated fabricfit.io/movable: "true".'
        )
        remedies.append("Add a node yourself: the Cluster Autoscaler cannot see partitions.")
    return remedies


def _clearing(near: NearSet) -> str:
    return f"For GPUs {','.join(near.devices)} of {near.node}: {'; '.join(_steps(near))}."


def _steps(near: NearSet) -> Iterator[str]:
    if near.closed:
        yield f"reopen the node ({near.closed})"
    if near.unavailable:
        yield f"make the partition available ({near.unavailable})"
    for device in near.withheld:
        command = f"fabricfit release {near.node} {quote(device)}"
        yield f"return chip {device} to service (if an operator withheld it, `{command}`)"
    for hold in near.holds:
        yield f"wait up to {format_duration(hold.expires_in)} for the hold for {hold.holder} to end"
    if staying := [each.pod for each in near.pods if each.stage not in ("terminating", "gone")]:
        yield f"end or move {listed(staying)}"
    if leaving := [each.pod for each in near.pods if each.stage in ("terminating", "gone")]:
        yield f"wait for {listed(leaving)} to terminate"


def _by_priority(pod: Pod, near: NearSet) -> list[str]:
    highest = max((each.priority for each in near.pods if each.stage == "bound"), default=None)
    if highest is None or pod.gang:
        return []
    if highest >= pod.priority:
        return [f"Recreate it with a priority above {highest}, to preempt on {near.node}."]
    if not pod.may_preempt:
        return [f"Drop its preemptionPolicy: Never; it outranks the pods on {near.node}."]
    return [
        f"It outranks the pods on {near.node}. If they stay, look for a disruption budget "
        "that protects them, and check that preemption is on."
    ]
