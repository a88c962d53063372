"""One node, as people see it."""

from dataclasses import dataclass

from extender.core.allocation import Stage
from extender.core.holds import Hold, Restriction
from extender.core.node_info import NodeInfo
from extender.core.pod import Pod
from extender.core.status.summary import Closure, DeviceState, shape_of

_CLOSURES = {Closure.CORDONED: "the node is cordoned", Closure.NOT_READY: "the node is not ready"}


@dataclass(frozen=True, slots=True)
class PodOnNode:
    """A pod that has devices."""

    pod: str
    devices: tuple[str, ...]  # Empty while they are unknown.
    stage: str  # reserved, binding, bound, terminating, or gone if only the kubelet knows it.
    priority: int = 0
    movable: bool = False

    @property
    def namespaced_name(self) -> str:
        return self.pod if self.stage == "bound" else f"{self.pod} ({self.stage})"


@dataclass(frozen=True, slots=True)
class HoldStatus:
    node: str
    devices: tuple[str, ...]
    holder: str
    why: str
    expires_in: int  # Seconds.
    leaving: list[str]  # The terminating pods on the set, such as a preemption's victims.
    staying: list[str]
    closed: str | None  # Why the node takes no pod for now, such as a change of its NVLink.


@dataclass(frozen=True, slots=True)
class RestrictionStatus:
    node: str
    source: str
    blocked: str | None
    withheld: dict[str, str]
    expires_in: int | None


@dataclass(frozen=True, slots=True)
class DeviceStatus:
    id: str
    module: int | None
    pci: str | None
    state: DeviceState
    pod: str | None
    withheld: str | None
    held_for: str | None
    withheld_by: str | None  # These two are known if `fabricfit withhold` did it.
    withheld_since: str | None


@dataclass(frozen=True, slots=True)
class NodeStatus:
    name: str
    resource: str
    domain: str | None
    closed: Closure | None
    reason: str | None
    free: int
    fits: dict[int, int]
    devices: list[DeviceStatus]
    pods: list[PodOnNode]
    unavailable: dict[int, str]  # Partition id to reason.
    holds: list[HoldStatus]
    restrictions: list[RestrictionStatus]


def node_status(info: NodeInfo, now: float) -> NodeStatus:
    node, shape, pods = info.node, shape_of(info), pods_on(info)
    owner = {device: pod_on_node.pod for pod_on_node in pods for device in pod_on_node.devices}
    holder = {device: hold.holder for hold in info.holds for device in hold.devices}
    devices = [
        DeviceStatus(
            device.id,
            device.module,
            device.pci,
            shape.state_of(position),
            owner.get(device.id),
            info.withheld_reasons.get(device.id),
            holder.get(device.id),
            *node.withholders.get(device.id, (None, None)),
        )
        for position, device in enumerate(info.layout.devices)
    ]
    return NodeStatus(
        name=node.name,
        resource=shape.resource,
        domain=node.domain,
        closed=shape.closure,
        reason=closed_reason(info),
        free=shape.free,
        fits=shape.fits,
        devices=devices,
        pods=pods,
        unavailable=dict(node.unavailable),
        holds=[hold_status(info, hold, now) for hold in info.holds],
        restrictions=[restriction_status(info, each, now) for each in info.restrictions],
    )


def withheld_words(info: NodeInfo) -> dict[str, str]:
    """Each withheld chip's reason, with who withheld it and when if that is known."""
    words = dict(info.withheld_reasons)
    for device, (user, since) in info.node.withholders.items():
        words[device] += f" (by {user}, since {since})" if user else f" (since {since})"
    return words


def closed_reason(info: NodeInfo) -> str | None:
    closure = shape_of(info).closure
    return info.closed.text if info.closed else _CLOSURES[closure] if closure else None


def pods_on(info: NodeInfo, mask: int | None = None) -> list[PodOnNode]:
    """The node's pods in the order of their devices, or just those on one set."""
    ordered = sorted(info.owners.items(), key=lambda owner: owner[1] & -owner[1])
    return [_tenant(info, uid) for uid, owned in ordered if mask is None or owned & mask]


def _tenant(info: NodeInfo, uid: str) -> PodOnNode:
    devices = info.layout.ids(info.owners[uid])
    allocation = info.allocations.get(uid)
    if allocation is None:
        return PodOnNode(f"pod {uid}", devices, "gone")
    pod = allocation.pod
    stage = (
        "terminating"
        if pod.terminating and allocation.stage is Stage.BOUND
        else allocation.stage.value
    )
    return PodOnNode(pod.namespaced_name, devices, stage, pod.priority, pod.movable)


def hold_status(info: NodeInfo, hold: Hold, now: float) -> HoldStatus:
    pods = pods_on(info, info.layout.mask(hold.devices))
    return HoldStatus(
        info.node.name,
        hold.devices,
        hold.holder,
        hold.why,
        round(hold.deadline - now),
        leaving=[each.pod for each in pods if each.stage == "terminating"],
        staying=[each.pod for each in pods if each.stage != "terminating"],
        closed=closed_reason(info),
    )


def restriction_status(info: NodeInfo, mark: Restriction, now: float) -> RestrictionStatus:
    left = None if mark.deadline is None else round(mark.deadline - now)
    return RestrictionStatus(info.node.name, mark.source, mark.blocked, dict(mark.withheld), left)


def pod_words(pod: Pod) -> str:
    """What a search may find a pod by."""
    name = f"{pod.namespace}/{pod.name}"
    return f"{name}\n{pod.gang.key.lower()}" if pod.gang else name


def mentions(info: NodeInfo, text: str) -> bool:
    """Whether a search for this lower-case text finds the node itself, apart from its pods."""
    node = info.node
    words = [node.name, node.domain or "", info.layout.resource]
    words += [*info.withheld_reasons.values(), *node.unavailable.values()]
    words += [f"{device.id}\n{device.pci or ''}" for device in info.layout.devices]
    words += [hold.holder for hold in info.holds]
    if info.closed:
        words.append(info.closed.text)
    return text in "\n".join(words).lower()
