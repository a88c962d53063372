"""What a pod asks of a node apart from GPUs, in kube-scheduler's terms."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from extender.core.selector import Requirement, Selector

HOSTNAME = "kubernetes.io/hostname"

Amounts = Mapping[str, int]
"""Thousandths of each resource."""


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


class Toleration(NamedTuple):
    key: str
    value: str
    effect: str
    operator: str = "Equal"

    def covers(self, taint: Taint) -> bool:
        if self.key not in ("", taint.key) or self.effect not in ("", taint.effect):
            return False
        if self.operator in ("Lt", "Gt"):
            return Requirement("", self.operator, frozenset([self.value])).accepts(taint.value)
        return self.operator == "Exists" or self.value == taint.value


class NodeTerm(NamedTuple):
    """One of the `nodeSelectorTerms` of a pod or a volume. A node must match any one."""

    labels: Selector
    fields: Selector

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return self.labels.matches(labels) and self.fields.matches({"metadata.name": name})


class NodeRules(NamedTuple):
    """The rules that depend on the Node object alone."""

    selector: Selector = Selector()
    affinity: tuple[NodeTerm, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.covers(taint) for toleration in self.tolerations)

    def mismatch(self, name: str, labels: Mapping[str, str]) -> str | None:
        if not self.selector.matches(labels):
            return "outside the pod's nodeSelector"
        if self.affinity is not None and not any(t.matches(name, labels) for t in self.affinity):
            return "outside the pod's node affinity"
        return None

    def untolerated(self, taints: tuple[Taint, ...]) -> str | None:
        for taint in taints:
            if taint.effect != "PreferNoSchedule" and not self.tolerates(taint):
                text = f"the pod does not tolerate the taint {taint.key}"
                return "cordoned" if taint.key == CORDON.key else text
        return None


class PodTerm(NamedTuple):
    """A required term of pod affinity or anti-affinity."""

    pods: Selector
    topology_key: str
    namespaces: frozenset[str]
    namespace_selector: Selector | None = None  # Selects namespaces besides those listed.


class Spread(NamedTuple):
    """A topology spread constraint with `DoNotSchedule`."""

    pods: PodTerm
    max_skew: int
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class HostPort(NamedTuple):
    protocol: str
    port: int
    address: str = ""  # Empty for every address.

    def conflicts_with(self, other: "HostPort") -> bool:
        same_address = self.address == other.address or not (self.address and other.address)
        return self[:2] == other[:2] and same_address


@dataclass(frozen=True, slots=True, eq=False)
class PodConstraints:
    """Pods from one template share one of these, so they compare by identity."""

    requests: Amounts = field(default_factory=dict)
    node_rules: NodeRules = field(default_factory=NodeRules)
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    ports: tuple[HostPort, ...] = ()
    has_resource_claims: bool = False
    grace: float = 30.0

    @property
    def terms(self) -> tuple[PodTerm, ...]:
        """Every rule about other pods."""
        return (*self.affinity, *self.anti_affinity, *(spread.pods for spread in self.spreads))


UNCONSTRAINED = PodConstraints()
