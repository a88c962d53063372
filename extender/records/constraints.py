"""Reads what a pod asks of a node apart from GPUs. It sees every pod, so it parses few."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import orjson

from extender.core.constraints import (
    Amounts,
    HostPort,
    NodeRules,
    NodeTerm,
    PodConstraints,
    PodTerm,
    Spread,
    Toleration,
)
from extender.core.selector import Requirement, Selector
from extender.core.units import parse_quantity
from extender.records.base import Json

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_BOUNDLESS = 10**30
_SPEC_KEYS = (
    "nodeSelector",
    "affinity",
    "tolerations",
    "topologySpreadConstraints",
    "resources",
    "overhead",
    "terminationGracePeriodSeconds",
)


def read_constraints(obj: Json) -> PodConstraints:
    """Pods that ask alike get the same object."""
    metadata, spec, status = (
        obj.get("metadata") or {},
        obj.get("spec") or {},
        obj.get("status") or {},
    )
    gist = {key: spec[key] for key in _SPEC_KEYS if key in spec}
    gist["claims"] = bool(spec.get("resourceClaims"))
    for kind, statuses in (
        ("initContainers", "initContainerStatuses"),
        ("containers", "containerStatuses"),
    ):
        gist[kind] = [_container(each, status, statuses) for each in spec.get(kind) or ()]
    if "affinity" in gist or "topologySpreadConstraints" in gist:
        labels, spreads = metadata.get("labels") or {}, gist.get("topologySpreadConstraints") or ()
        keys = [key for spread in spreads for key in spread.get("matchLabelKeys") or ()]
        gist["labels"] = {key: labels[key] for key in keys if key in labels}
        gist["namespace"] = metadata.get("namespace") or "default"
    return _parse(orjson.dumps(gist))


def read_volume_claims(obj: Json) -> tuple[str, ...]:
    return tuple(
        claim["claimName"] if claim else f"{obj['metadata']['name']}-{volume['name']}"
        for volume in (obj.get("spec") or {}).get("volumes") or ()
        if (claim := volume.get("persistentVolumeClaim")) or "ephemeral" in volume
    )


def read_amounts(quantities: Mapping[str, object] | None) -> Amounts:
    return {name: _thousandths(str(value)) for name, value in (quantities or {}).items()}


def read_node_terms(node_selector: Json | None) -> tuple[NodeTerm, ...] | None:
    if not node_selector:
        return None
    return tuple(
        NodeTerm(
            Selector.from_object(term),
            Selector.from_object({"matchExpressions": term.get("matchFields")}),
        )
        for term in node_selector.get("nodeSelectorTerms") or ()
        # Unlike an empty selector, an empty term matches nothing.
        if term.get("matchExpressions") or term.get("matchFields")
    )


def _container(container: Json, status: Json, statuses: str) -> list[Any]:
    """During an in-place resize the scheduler counts the largest of three amounts."""
    stated = [(container.get("resources") or {}).get("requests")]
    for each in status.get(statuses) or ():
        if each.get("name") == container.get("name") and each.get("resources"):
            actual = [each.get("allocatedResources"), each["resources"].get("requests")]
            if actual != stated * 2:
                stated = actual if _resize_is_infeasible(status) else stated + actual
    ports = [port for port in container.get("ports") or () if port.get("hostPort")]
    return [stated, container.get("restartPolicy") == "Always", ports]


def _resize_is_infeasible(status: Json) -> bool:
    return any(
        (each.get("type"), each.get("reason")) == ("PodResizePending", "Infeasible")
        for each in status.get("conditions") or ()
    )


@lru_cache(maxsize=4096)
def _parse(text: bytes) -> PodConstraints:
    gist = orjson.loads(text)
    affinity = gist.get("affinity") or {}

    def required(kind: str) -> Any:
        return (affinity.get(kind) or {}).get(_REQUIRED)

    def pod_terms(kind: str) -> tuple[PodTerm, ...]:
        return tuple(_pod_term(term, gist["namespace"]) for term in required(kind) or ())

    running = [each for each in gist["initContainers"] if each[1]] + gist["containers"]
    return PodConstraints(
        requests=_requests(gist),
        node_rules=NodeRules(
            Selector.from_object({"matchLabels": gist.get("nodeSelector")}),
            read_node_terms(required("nodeAffinity")),
            tuple(map(_toleration, gist.get("tolerations") or ())),
        ),
        affinity=pod_terms("podAffinity"),
        anti_affinity=pod_terms("podAntiAffinity"),
        spreads=tuple(
            _spread(each, gist["namespace"], gist["labels"])
            for each in gist.get("topologySpreadConstraints") or ()
            if each.get("whenUnsatisfiable") == "DoNotSchedule"
        ),
        ports=tuple(_host_port(port) for _, _, ports in running for port in ports),
        has_resource_claims=gist["claims"],
        grace=float(gist.get("terminationGracePeriodSeconds", 30)),
    )


def _requests(gist: Json) -> Amounts:
    """What the scheduler counts for a pod: the most that it needs at any stage, plus overhead."""
    running: Amounts = {}
    peak: Amounts = {}
    for stated, is_sidecar, _ in gist["initContainers"]:
        stage = _total([running, _largest(map(read_amounts, stated))])
        running = stage if is_sidecar else running
        peak = _largest([peak, stage])
    apps = (_largest(map(read_amounts, stated)) for stated, _, _ in gist["containers"])
    needed = {
        **_largest([peak, _total([running, *apps])]),
        **read_amounts((gist.get("resources") or {}).get("requests")),
    }
    return _total([needed, read_amounts(gist.get("overhead")), {"pods": 1000}])


def _total(amounts: Iterable[Amounts]) -> Amounts:
    sums: dict[str, int] = {}
    for each in amounts:
        sums.update((name, sums.get(name, 0) + amount) for name, amount in each.items())
    return sums


def _largest(amounts: Iterable[Amounts]) -> Amounts:
    most: dict[str, int] = {}
    for each in amounts:
        most.update((name, max(most.get(name, 0), amount)) for name, amount in each.items())
    return most


@lru_cache(maxsize=4096)
def _thousandths(quantity: str) -> int:
    try:
        return int(parse_quantity(quantity) * 1000)
    except ValueError:  # The API server accepted it, so it is one like 1e300, too large to read.
        return _BOUNDLESS


def _toleration(each: Json) -> Toleration:
    key, value, effect = (str(each.get(name, "")) for name in ("key", "value", "effect"))
    return Toleration(key, value, effect, str(each.get("operator") or "Equal"))


def _host_port(port: Json) -> HostPort:
    address = str(port.get("hostIP", "")).removeprefix("0.0.0.0")
    return HostPort(str(port.get("protocol", "TCP")), int(port["hostPort"]), address)


def _pod_term(term: Json, namespace: str) -> PodTerm:
    labels, namespaces = term.get("labelSelector"), term.get("namespaceSelector")
    listed = frozenset(term.get("namespaces") or ([namespace] if namespaces is None else []))
    if labels is None:  # Unlike an empty selector, an absent one matches nothing.
        return PodTerm(Selector(), str(term["topologyKey"]), frozenset())
    return PodTerm(
        Selector.from_object(labels),
        str(term["topologyKey"]),
        listed,
        None if namespaces is None else Selector.from_object(namespaces),
    )


def _spread(rule: Json, namespace: str, labels: Mapping[str, str]) -> Spread:
    term = _pod_term(rule, namespace)
    keys = (key for key in rule.get("matchLabelKeys") or () if key in labels)
    same = (Requirement(key, "In", frozenset([labels[key]])) for key in keys)
    return Spread(
        term._replace(pods=Selector((*term.pods.requirements, *same))),
        int(rule["maxSkew"]),
        int(rule.get("minDomains") or 1),
        honors_affinity=rule.get("nodeAffinityPolicy") != "Ignore",
        honors_taints=rule.get("nodeTaintsPolicy") == "Honor",
    )
