"""Nodes and pods as the API takes them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from extender.lab.api import Json
from extender.lab.topologies import RESOURCE

TOPOLOGY = "fabricfit.io/topology"
ASSIGNMENT = "fabricfit.io/assignment"
STOCK_SCHEDULER = "default-scheduler"


def node(
    name: str,
    topology: Json | None = None,
    *,
    allocatable: Mapping[str, object] | None = None,
    annotations: Mapping[str, object] | None = None,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Json] = (),
) -> Json:
    """A ready node. A topology gives it the annotation and the count of its devices."""
    resources: dict[str, object] = {"cpu": 224, "memory": "2Ti", "pods": 250}
    notes: dict[str, object] = {}
    if topology:
        resources[topology["resource"]] = len(topology["devices"])
        notes[TOPOLOGY] = topology
    amounts = _quantities(resources | dict(allocatable or {}))
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}
            | dict(labels or {}),
            "annotations": as_annotations(notes | dict(annotations or {})),
        },
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": amounts,
            "allocatable": amounts,
            "conditions": [{"type": "Ready", "status": "True", "reason": "KubeletReady"}],
        },
    }


def container(
    name: str,
    gpus: int | str = 0,
    *,
    resource: str = RESOURCE,
    sidecar: bool = False,
    limits: Mapping[str, object] | None = None,
) -> Json:
    amounts = ({resource: gpus} if gpus else {}) | dict(limits or {})
    built = {"name": name, "image": "lab/workload", "resources": {"limits": _quantities(amounts)}}
    return built | ({"restartPolicy": "Always"} if sidecar else {})


def pod(
    name: str,
    gpus: int | str = 0,
    *,
    resource: str = RESOURCE,
    limits: Mapping[str, object] | None = None,
    containers: Sequence[Json] = (),
    init: Sequence[Json] = (),
    namespace: str = "default",
    scheduler: str = "fabricfit",
    node: str | None = None,
    priority: int | None = None,
    annotations: Mapping[str, object] | None = None,
    labels: Mapping[str, str] | None = None,
    metadata: Json | None = None,
    **spec: Any,
) -> Json:
    """A pod with one container, "main", unless given others. Further keywords go in its spec."""
    main = container("main", gpus, resource=resource, limits=limits)
    base: Json = {"schedulerName": scheduler, "containers": list(containers) or [main]}
    if init:
        base["initContainers"] = list(init)
    if node:
        base["nodeName"] = node
    if priority is not None:
        base |= {"priority": priority, "priorityClassName": f"priority-{priority}"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "labels": dict(labels or {}),
            "annotations": as_annotations(annotations or {}),
            **(metadata or {}),
        },
        "spec": base | spec,
    }


def priority_class(name: str, value: int, preemption_policy: str | None = None) -> Json:
    return {
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": name},
        "value": value,
        "preemptionPolicy": preemption_policy or "PreemptLowerPriority",
    }


def as_annotations(values: Mapping[str, object]) -> dict[str, str | None]:
    """Text stays as it is, None removes a key in a patch, and anything else becomes JSON."""
    return {
        key: value if value is None or isinstance(value, str) else json.dumps(value)
        for key, value in values.items()
    }


def _quantities(amounts: Mapping[str, object]) -> dict[str, str]:
    return {resource: str(amount) for resource, amount in amounts.items()}
