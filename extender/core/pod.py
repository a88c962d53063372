"""A pod, reduced to what placement and the plugin need to know."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.core.demand import Demand
from extender.core.membership import Gang


class Workload(NamedTuple):
    """All that placement may know about a pod, live or in a replay."""

    size: int
    tenant: str = ""  # The namespace.
    kind: str = ""  # The controller's kind.
    duration: float | None = None  # Seconds, as declared by the user.
    limit: float | None = None  # activeDeadlineSeconds.


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str
    value: str | None  # None tolerates any value.
    effect: str

    def covers(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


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
    gang: Gang | None = None
    movable: bool = False
    advice: str | None = None  # What is wrong with an optional annotation that we ignore.

    scheduler: str = ""
    priority: int = 0
    may_preempt: bool = True
    has_preferences: bool = False
    tolerations: tuple[Toleration, ...] = ()
    node_rules: bytes | None = None  # Equal for equal selectors; None if other pods have a say.
    gated: bool = False
    unschedulable: str | None = None  # The scheduler's latest complaint.
    nominated: str | None = None

    node: str | None = None
    devices: tuple[str, ...] | None = None  # From an assignment that is the pod's own.
    bound_at: float | None = None
    started: bool = False  # Some container has run.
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

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.covers(taint) for toleration in self.tolerations)
