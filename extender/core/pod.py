"""A pod, reduced to what placement and the plugin need to know."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.core.constraints import UNCONSTRAINED, PodConstraints
from extender.core.demand import Demand
from extender.core.membership import Gang

_RULES_ABOUT_PODS = ("match pod affinity rules", "match pod topology spread constraints")
_BEFORE_FILTERS = re.compile(r"nodes are available: \D")  # With no count of nodes for the reason.


class Workload(NamedTuple):
    """All that placement may know about a pod, live or in a replay."""

    size: int
    tenant: str = ""  # The namespace.
    kind: str = ""  # The controller's kind.
    duration: float | None = None  # Seconds, as declared by the user.
    limit: float | None = None  # activeDeadlineSeconds.


@dataclass(slots=True, kw_only=True)
class Pod:
    """One version of a pod. Treat it as read-only; it is unfrozen only for speed."""

    uid: str
    namespace: str
    name: str
    resource_version: int = 0  # resourceVersion; 0 if unknown.
    demand: Demand
    workload: Workload
    created: float = 0.0
    labels: Mapping[str, str] = field(default_factory=dict)
    owner: str | None = None  # The controller's UID.
    owner_name: str = ""
    gang: Gang | None = None
    movable: bool = False
    advice: str | None = None  # What is wrong with an optional annotation that we ignore.

    scheduler: str = ""
    priority: int = 0
    may_preempt: bool = True
    has_preferences: bool = False
    constraints: PodConstraints = UNCONSTRAINED
    volume_claims: tuple[str, ...] = ()
    pinned: bool = False  # Kueue has chosen its node.
    gated: bool = False
    unschedulable: str | None = None  # The scheduler's latest complaint.
    lacks_gpus: bool = False  # That complaint is about GPUs, in the scheduler's words or in ours.
    scheduler_error: bool = False  # It is an error, which says nothing of whether the pod fits.
    nominated: str | None = None
    touched: str | None = None  # The stamp of the latest change that an extender made to it.
    served_by_dra: bool = False  # The scheduler has turned its request into a ResourceClaim.

    node: str | None = None
    devices: tuple[str, ...] | None = None  # From an assignment that is the pod's own.
    bound_at: float | None = None
    started: bool = False  # Some container has run.
    running: bool = False  # Its phase.
    ready: bool = False
    terminating: bool = False
    finished: bool = False
    succeeded: bool = False
    finished_at: float | None = None
    rejected: bool = False  # The kubelet refused to admit it for want of devices.

    @property
    def size(self) -> int:
        return self.demand.size

    @property
    def namespaced_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def waits(self) -> bool:
        """Whether a scheduler is trying to find it a node."""
        return not (self.node or self.gated or self.terminating or self.finished)

    @property
    def queue_order(self) -> tuple[int, float, str]:
        return -self.priority, self.created, self.name

    @property
    def blames_other_pods(self) -> bool:
        """Whether the scheduler's complaint names a rule that binding other pods can satisfy."""
        return any(rule in (self.unschedulable or "") for rule in _RULES_ABOUT_PODS)

    @property
    def may_await_victims(self) -> bool:
        """A pod that fails before any node is tried keeps its nomination, but preempts nobody."""
        complaint = self.unschedulable
        return bool(self.nominated and complaint and not _BEFORE_FILTERS.search(complaint))

    @property
    def may_wait_to_bind(self) -> bool:
        """Whether kube-scheduler may provision something for it between filter and bind."""
        return bool(self.volume_claims) or self.constraints.has_resource_claims
