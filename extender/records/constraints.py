"""What a pod needs of a node apart from devices, read from the whole Pod object.

This only narrows plans down. kube-scheduler's own filters still decide where a pod may run.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from extender.core.node import Node
from extender.core.pod import Pod, Taint, Toleration
from extender.core.selector import Selector
from extender.core.units import parse_quantity
from extender.records.base import Json
from extender.records.pods import read_tolerations

Amounts = dict[str, int]
"""Thousandths of each resource."""

_BOUNDLESS = 10**30
_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
_HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Term(NamedTuple):
    """One way for a node to qualify."""

    labels: Selector
    fields: Selector

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        return self.labels.matches(labels) and self.fields.matches({"metadata.name": name})


class Spread(NamedTuple):
    """A topology spread constraint that the scheduler enforces."""

    pods: Selector
    skew: int
    over_hosts: bool


@dataclass(frozen=True, slots=True)
class PodConstraints:
    uid: str
    namespace: str
    labels: Mapping[str, str]
    requests: Amounts
    terms: tuple[Term, ...]  # A node must match one of these, if there are any.
    tolerations: tuple[Toleration, ...]
    seeks: tuple[Selector, ...]  # Pods that it must be near.
    shuns: tuple[Selector, ...]  # Pods that it must be apart from.
    spreads: tuple[Spread, ...]
    ports: frozenset[tuple[str, int]]  # On the host, with their protocols.
    volume_claims: frozenset[str]
    grace: float
    reaches_beyond_node: bool  # Whether its fit depends on more than a node and the pods on it.

    def excludes(self, other: "PodConstraints") -> bool:
        """Whether anti-affinity or a host port keeps the two apart."""
        return (
            any(selector.matches(other.labels) for selector in self.shuns)
            or any(selector.matches(self.labels) for selector in other.shuns)
            or bool(self.ports & other.ports)
        )

    def clashes_with(self, other: "PodConstraints") -> bool:
        """Whether the two may be unable to share a node, however large it is."""
        return (
            self.excludes(other)
            or any(spread.pods.matches(other.labels) for spread in self.spreads)
            or any(spread.pods.matches(self.labels) for spread in other.spreads)
        )


def read_constraints(obj: Json) -> PodConstraints:
    metadata, spec = obj["metadata"], obj["spec"]
    affinity = spec.get("affinity") or {}
    spreading = [
        each
        for each in spec.get("topologySpreadConstraints") or ()
        if each.get("whenUnsatisfiable") == "DoNotSchedule"
    ]
    containers = [*(spec.get("initContainers") or ()), *spec["containers"]]
    ports = (port for each in containers for port in each.get("ports") or ())
    claims = (volume.get("persistentVolumeClaim") for volume in spec.get("volumes") or ())
    seeking, shunning = _required(affinity, "podAffinity"), _required(affinity, "podAntiAffinity")
    wide = any(term.get("topologyKey") != _HOSTNAME for term in shunning + spreading)
    return PodConstraints(
        uid=metadata["uid"],
        namespace=metadata["namespace"],
        labels=metadata.get("labels") or {},
        requests=read_requests(spec),
        terms=_node_terms(spec.get("nodeSelector") or {}, affinity.get("nodeAffinity") or {}),
        tolerations=read_tolerations(spec),
        seeks=_pod_selectors(seeking),
        shuns=_pod_selectors(shunning),
        spreads=tuple(
            Spread(pods, rule["maxSkew"], rule["topologyKey"] == _HOSTNAME)
            for rule in spreading
            for pods in _pod_selectors([rule])
        ),
        ports=frozenset(
            (port.get("protocol", "TCP"), port["hostPort"])
            for port in ports
            if port.get("hostPort")
        ),
        volume_claims=frozenset(claim["claimName"] for claim in claims if claim),
        grace=spec.get("terminationGracePeriodSeconds", 30),
        reaches_beyond_node=bool(wide or seeking or spec.get("resourceClaims")),
    )


def read_amounts(quantities: Mapping[str, object] | None) -> Amounts:
    return {name: _thousandths(value) for name, value in (quantities or {}).items()}


def read_requests(spec: Json) -> Amounts:
    """What the scheduler counts for a pod: the most that it needs at any stage, plus overhead."""
    running: Amounts = {}
    peak: Amounts = {}
    for container in spec.get("initContainers") or ():
        stage = total([running, _own_requests(container)])
        if container.get("restartPolicy") == "Always":
            running = stage
        peak = _larger(peak, stage)
    running = total([running, *map(_own_requests, spec["containers"])])
    needed = _larger(peak, running) | _own_requests(spec)
    return total([needed, read_amounts(spec.get("overhead")), read_amounts({"pods": 1})])


def read_terms(node_selector: Json) -> tuple[Term, ...]:
    return tuple(
        Term(
            Selector.from_object(term),
            Selector.from_object({"matchExpressions": term.get("matchFields")}),
        )
        for term in node_selector.get("nodeSelectorTerms") or ()
        # Unlike an empty selector, an empty term matches nothing.
        if term.get("matchExpressions") or term.get("matchFields")
    )


def total(amounts: Iterable[Amounts]) -> Amounts:
    sums: Amounts = {}
    for each in amounts:
        for name, amount in each.items():
            sums[name] = sums.get(name, 0) + amount
    return sums


def barrier(node: Node, tolerations: Collection[Toleration]) -> str | None:
    """The cordon or taint that keeps off a pod with these tolerations, in words."""
    for taint in (_CORDON, *node.taints) if node.cordoned else node.taints:
        if taint.effect != "PreferNoSchedule" and not any(t.covers(taint) for t in tolerations):
            untolerated = f"the pod does not tolerate the taint {taint.key}"
            return "cordoned" if taint is _CORDON else untolerated
    return None


def welcomes(node: Node, pod: Pod | PodConstraints) -> bool:
    return barrier(node, pod.tolerations) is None


def _thousandths(quantity: object) -> int:
    try:
        return int(parse_quantity(quantity) * 1000)
    except ValueError:  # The API server accepted it, so it is one like 1e300, too large to read.
        return _BOUNDLESS


def _own_requests(holder: Json) -> Amounts:
    return read_amounts((holder.get("resources") or {}).get("requests"))


def _larger(one: Amounts, other: Amounts) -> Amounts:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in {**one, **other}}


def _node_terms(labels: Mapping[str, str], affinity: Json) -> tuple[Term, ...]:
    shared = Selector.from_object({"matchLabels": labels})
    if terms := read_terms(affinity.get(REQUIRED) or {}):
        return tuple(
            Term(Selector(shared.requirements + term.labels.requirements), term.fields)
            for term in terms
        )
    return (Term(shared, Selector()),) if labels else ()


def _required(affinity: Json, kind: str) -> list[Json]:
    return (affinity.get(kind) or {}).get(REQUIRED) or []


def _pod_selectors(terms: Iterable[Json]) -> tuple[Selector, ...]:
    selectors = (term.get("labelSelector") for term in terms)
    return tuple(Selector.from_object(each) for each in selectors if each is not None)
