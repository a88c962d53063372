"""What would let a waiting pod run."""

from collections.abc import Iterator, Sequence
from shlex import quote

from extender.core.explanation.sets import NearSet
from extender.core.fit import node_objection
from extender.core.ledger import Ledger
from extender.core.pod import Pod
from extender.core.refusal import Cause
from extender.core.status.observer import Observer
from extender.core.status.summary import Closure
from extender.core.status.waits import NO_NODE_ALLOWED, PINNED, SCHEDULER, WRONG_SCHEDULER
from extender.core.units import format_duration
from extender.core.words import listed

KUEUE_PIN_REMEDY = (
    "Kueue chose this node by its count of free GPUs, and no other can be used; remove "
    "topologyName from the ResourceFlavor, so that Kueue keeps the quota and fabricfit chooses "
    "the node"
)
_LOOSEN = "Loosen its nodeSelector or affinity, add a toleration, or uncordon a node."


def for_cause(observer: Observer, pod: Pod, cause: str, nearest: Sequence[NearSet]) -> list[str]:
    """For any cause but a gang's, or a set that is held for the pod."""
    if cause == WRONG_SCHEDULER:
        return for_bypass(observer, pod)
    if cause == SCHEDULER and pod.unschedulable:
        return ["See the scheduler's message: CPU, memory, volumes and pod affinity count too."]
    if cause == SCHEDULER:
        return [f"If this lasts, check that the scheduler {pod.scheduler} is running."]
    if cause == PINNED:
        return [*map(clearing, nearest[:1]), f"{KUEUE_PIN_REMEDY}."]
    if cause == NO_NODE_ALLOWED:
        return [_LOOSEN]
    return _for_refusal(observer, pod, Cause(cause), nearest)


def for_bypass(observer: Observer, pod: Pod) -> list[str]:
    """A controller would only make another pod like this one, so the template must change."""
    where = f"its {pod.workload.kind}'s pod template" if pod.workload.kind else "its spec"
    if observer.is_ours(pod):
        return [f"Leave nodeName out of {where}; a nodeSelector can choose the node instead."]
    name = next(iter(observer.options.schedulers))
    remedies = [f"Recreate it with `schedulerName: {name}` in {where}."]
    if pod.scheduler == "default-scheduler":
        remedies.append("Or install the chart with admission.inject.enabled=true, which sets it.")
    return remedies


def for_held(pods: Sequence[str]) -> list[str]:
    names = listed(list(dict.fromkeys(pods)))
    return [f"Wait: the held GPUs are its own once they are clear of {names}."] if pods else []


def _for_refusal(
    observer: Observer, pod: Pod, cause: Cause, nearest: Sequence[NearSet]
) -> list[str]:
    ledger, summary, resource = observer.ledger, observer.summary, pod.demand.resource
    allowed = ledger.node_labels.eligible(pod.constraints.node_rules)
    if cause is Cause.BAD_POD:
        return ["Correct its resources and recreate it."]
    if cause is Cause.BAD_RECORD:
        bad = sorted(
            n for n, shape in summary.shapes.items() if shape.closure is Closure.BAD_RECORD
        )
        faults = [(n, summary.node_infos[n].node.fault) for n in bad if n in allowed]
        return [f"Repair the record of {node}: {fault}" for node, fault in faults[:1]]
    if cause is Cause.OTHER_RESOURCE:
        offered = " or ".join(sorted(summary.by_resource))
        advice = [f"Ask for {offered}, which the fleet has."] if offered else []
        return [*advice, f"Run the fabricfit plugin on a node that has {resource}."]
    if cause is Cause.NO_SUCH_SIZE:
        shapes = (each for each in summary.shapes_of(allowed) if each.resource == resource)
        remedies = _for_size(pod, sorted({size for shape in shapes for size in shape.fits}))
    else:
        remedies = _for_room(pod, cause, nearest)
    free = (n for n, s in summary.shapes.items() if s.resource == resource and s.fits.get(pod.size))
    return remedies + _elsewhere(ledger, pod, min(free, default=""))


def _elsewhere(ledger: Ledger, pod: Pod, name: str) -> list[str]:
    node = ledger.nodes.get(name)
    why = node and node_objection(ledger, pod, node)
    return [f"A set is free on {name}, which is ruled out ({why}). {_LOOSEN}"] if why else []


def _for_size(pod: Pod, sizes: Sequence[int]) -> list[str]:
    smaller = [size for size in sizes if size < pod.size][-1:]
    larger = [size for size in sizes if size > pod.size][:1]
    remedies = []
    if choices := " or ".join(map(str, smaller + larger)):
        remedies.append(f"Ask for {choices} of {pod.demand.resource}.")
    if smaller and not larger:
        remedies.append("To span nodes, split the work into the pods of a gang.")
    return remedies


def _for_room(pod: Pod, cause: Cause, nearest: Sequence[NearSet]) -> list[str]:
    idle = [near for near in nearest[1:] if not near.pods]
    remedies = [clearing(near) for near in (*nearest[:1], *idle[:1]) if not near.clear]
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


def clearing(near: NearSet) -> str:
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
    if highest is None:
        return []
    if highest >= pod.priority:
        return [f"Recreate it with a priority above {highest}, to preempt on {near.node}."]
    if not pod.may_preempt:
        return [f"Drop its preemptionPolicy: Never; it outranks the pods on {near.node}."]
    return [
        f"It outranks the pods on {near.node}. If they stay, look for a disruption budget "
        "that protects them, and check that preemption is on."
    ]
