"""One node, as people see it."""

from dataclasses import dataclass

from extender.core.account import Account
from extender.core.claims import Stage
from extender.core.marks import Hold, Restriction
from extender.core.picture.census import Closure, DeviceState, shape_of

_CLOSURES = {Closure.CORDONED: "the node is cordoned", Closure.NOT_READY: "the node is not ready"}


@dataclass(frozen=True, slots=True)
class Tenant:
    """A pod that has devices."""

    pod: str
    devices: tuple[str, ...]  # Empty while they are unknown.
    stage: str  # reserved, binding, bound, terminating, or gone if only the kubelet knows it.
    priority: int = 0
    movable: bool = False

    @property
    def title(self) -> str:
        return self.pod if self.stage == "bound" else f"{self.pod} ({self.stage})"


@dataclass(frozen=True, slots=True)
class HoldPicture:
    node: str
    devices: tuple[str, ...]
    holder: str
    why: str
    expires_in: int  # Seconds.
    leaving: list[str]  # The terminating pods on the set, such as a preemption's victims.
    staying: list[str]
    closed: str | None  # Why the node takes no pod for now, such as a change of its NVLink.


@dataclass(frozen=True, slots=True)
class RestrictionPicture:
    node: str
    source: str
    blocked: str | None
    withheld: dict[str, str]
    expires_in: int | None


@dataclass(frozen=True, slots=True)
class DevicePicture:
    id: str
    module: int | None
    pci: str | None
    state: DeviceState
    pod: str | None
    withheld: str | None
    held_for: str | None


@dataclass(frozen=True, slots=True)
class NodePicture:
    name: str
    resource: str
    domain: str | None
    closed: Closure | None
    reason: str | None
    free: int
    fits: dict[int, int]
    devices: list[DevicePicture]
    pods: list[Tenant]
    unavailable: dict[int, str]  # Partition id to reason.
    holds: list[HoldPicture]
    restrictions: list[RestrictionPicture]


def node_picture(account: Account, now: float) -> NodePicture:
    node, shape, pods = account.node, shape_of(account), tenants(account)
    owner = {device: tenant.pod for tenant in pods for device in tenant.devices}
    holder = {device: hold.holder for hold in account.holds for device in hold.devices}
    devices = [
        DevicePicture(
            device.id,
            device.module,
            device.pci,
            shape.state_of(position),
            owner.get(device.id),
            account.withheld_reasons.get(device.id),
            holder.get(device.id),
        )
        for position, device in enumerate(account.layout.devices)
    ]
    return NodePicture(
        name=node.name,
        resource=shape.resource,
        domain=node.domain,
        closed=shape.closure,
        reason=closed_reason(account),
        free=shape.free,
        fits=shape.fits,
        devices=devices,
        pods=pods,
        unavailable=dict(node.unavailable),
        holds=[hold_picture(account, hold, now) for hold in account.holds],
        restrictions=[restriction_picture(account, each, now) for each in account.restrictions],
    )


def closed_reason(account: Account) -> str | None:
    closure = shape_of(account).closure
    return account.closed.text if account.closed else _CLOSURES[closure] if closure else None


def tenants(account: Account, mask: int | None = None) -> list[Tenant]:
    """The node's pods in the order of their devices, or just those on one set."""
    ordered = sorted(account.owners.items(), key=lambda owner: owner[1] & -owner[1])
    return [_tenant(account, uid) for uid, owned in ordered if mask is None or owned & mask]


def _tenant(account: Account, uid: str) -> Tenant:
    devices = account.layout.ids(account.owners[uid])
    claim = account.claims.get(uid)
    if claim is None:
        return Tenant(f"pod {uid}", devices, "gone")
    pod = claim.pod
    stage = "terminating" if pod.terminating and claim.stage is Stage.BOUND else claim.stage.value
    return Tenant(pod.title, devices, stage, pod.priority, pod.movable)


def hold_picture(account: Account, hold: Hold, now: float) -> HoldPicture:
    pods = tenants(account, account.layout.mask(hold.devices))
    return HoldPicture(
        account.node.name,
        hold.devices,
        hold.holder,
        hold.why,
        round(hold.deadline - now),
        leaving=[each.pod for each in pods if each.stage == "terminating"],
        staying=[each.pod for each in pods if each.stage != "terminating"],
        closed=closed_reason(account),
    )


def restriction_picture(account: Account, mark: Restriction, now: float) -> RestrictionPicture:
    left = None if mark.deadline is None else round(mark.deadline - now)
    return RestrictionPicture(
        account.node.name, mark.source, mark.blocked, dict(mark.withheld), left
    )


def mentions(account: Account, text: str) -> bool:
    """Whether a search for this lower-case text finds the node."""
    node = account.node
    words = [node.name, node.domain or "", *account.withheld_reasons.values()]
    words += [claim.pod.title for claim in account.claims.values()]
    words += [hold.holder for hold in account.holds]
    if account.closed:
        words.append(account.closed.text)
    return text in "\n".join(words).lower()
