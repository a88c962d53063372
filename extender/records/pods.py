"""Turns a Pod object into the core's pod."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from sys import intern
from typing import Any

from extender.core.demand import Demand, read_demand
from extender.core.membership import Gang
from extender.core.pod import Pod, Workload
from extender.core.units import parse_duration
from extender.records.assignment import Assignment
from extender.records.base import BadRecord, Json, read_time, read_version
from extender.records.constraints import read_constraints, read_volume_claims
from extender.records.gangs import pinned_by_kueue, read_gang

RESOURCES = ("nvidia.com/pgpu", "nvidia.com/gpu", "huawei.com/Ascend910")
EXPECTED_DURATION = "fabricfit.io/expected-duration"
MOVABLE = "fabricfit.io/movable"
TOUCHED = "fabricfit.io/touched"

_NO_DEMAND = Demand("", 0, ())
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def read_pod(
    obj: Json, resources: Collection[str] = RESOURCES, infer: Collection[str] = ()
) -> Pod | None:
    """None for a pod that is none of our business. A gang's member with no GPUs has size 0."""
    demand = read_demand(obj.get("spec") or {}, resources)
    gang = read_gang(obj, infer, demand.resource if demand else "")
    return None if demand is None and gang is None else _read(obj, demand or _NO_DEMAND, gang)


def read_neighbour(obj: Json) -> Pod | None:
    """Any other pod, if it takes up room on a node or is about to."""
    spec, status = obj.get("spec") or {}, obj.get("status") or {}
    has_place = spec.get("nodeName") or status.get("nominatedNodeName")
    if not has_place or status.get("phase") in ("Succeeded", "Failed"):
        return None
    pod = _read(obj, _NO_DEMAND, None)
    pod.labels = _shared(tuple(pod.labels.items()))
    return pod


@lru_cache(maxsize=4096)
def _shared(labels: tuple[tuple[str, str], ...]) -> Mapping[str, str]:
    return {intern(key): value for key, value in labels}


def _read(obj: Json, demand: Demand, gang: Gang | None) -> Pod:
    metadata, spec = obj.get("metadata") or {}, obj.get("spec") or {}
    labels, annotations = metadata.get("labels") or {}, metadata.get("annotations") or {}
    namespace = intern(metadata.get("namespace") or "default")
    owners = metadata.get("ownerReferences") or ()
    controller: Json = next((owner for owner in owners if owner.get("controller")), {})
    duration, advice = _expected_duration(annotations)
    limit = spec.get("activeDeadlineSeconds")
    pod = Pod(
        uid=metadata.get("uid", ""),
        namespace=namespace,
        name=metadata.get("name", ""),
        resource_version=read_version(metadata),
        demand=demand,
        workload=Workload(
            demand.size,
            namespace,
            intern(controller.get("kind", "")),
            duration,
            float(limit) if limit else None,
        ),
        created=read_time(metadata.get("creationTimestamp")) or 0.0,
        labels=labels,
        owner=controller.get("uid"),
        owner_name=controller.get("name", ""),
        gang=gang,
        constraints=read_constraints(obj),
        volume_claims=read_volume_claims(obj),
        pinned=pinned_by_kueue(obj),
        touched=annotations.get(TOUCHED),
        movable=annotations.get(MOVABLE, "").strip().lower() == "true",
        advice=advice,
        terminating=bool(metadata.get("deletionTimestamp")),
    )
    _add_scheduling(pod, spec)
    _add_status(pod, obj.get("status") or {})
    pod.devices = _assigned_devices(pod, annotations)
    return pod


def _expected_duration(annotations: Mapping[str, str]) -> tuple[float | None, str | None]:
    if EXPECTED_DURATION not in annotations:
        return None, None
    try:
        return parse_duration(annotations[EXPECTED_DURATION]) or None, None
    except ValueError as error:
        return None, f"{EXPECTED_DURATION} is ignored: {error}"


def _add_scheduling(pod: Pod, spec: Mapping[str, Any]) -> None:
    pod.node = intern(spec["nodeName"]) if spec.get("nodeName") else None
    pod.scheduler = intern(spec.get("schedulerName") or "default-scheduler")
    pod.priority = int(spec.get("priority") or 0)
    pod.may_preempt = spec.get("preemptionPolicy") != "Never"
    pod.gated = bool(spec.get("schedulingGates"))
    if pod.node:
        return  # The rest matters only while a node is being chosen, and costs memory.
    pod.has_preferences = any(
        rules and rules.get(_PREFERRED) for rules in (spec.get("affinity") or {}).values()
    ) or any(
        constraint.get("whenUnsatisfiable") == "ScheduleAnyway"
        for constraint in spec.get("topologySpreadConstraints") or ()
    )


def _add_status(pod: Pod, status: Mapping[str, Any]) -> None:
    phase = status.get("phase")
    pod.finished = phase in ("Succeeded", "Failed")
    pod.succeeded = phase == "Succeeded"
    pod.rejected = status.get("reason") in (
        "UnexpectedAdmissionError",
        f"OutOf{pod.demand.resource}",
    )
    pod.nominated = status.get("nominatedNodeName") or None
    pod.running, restarts = phase == "Running", False
    for condition in status.get("conditions") or ():
        if condition.get("type") == "Ready":
            pod.ready = condition.get("status") == "True"
        restarts |= condition.get("type") == "AllContainersRestarting"
        if condition.get("type") != "PodScheduled":
            continue
        if condition.get("status") == "True":
            pod.bound_at = read_time(condition.get("lastTransitionTime"))
        elif not pod.node:
            pod.unschedulable = condition.get("message") or condition.get("reason")
            pod.scheduler_error = condition.get("reason") == "SchedulerError"
    if isinstance(complaint := pod.unschedulable, str):
        # The scheduler reports only in words. The second are those that start our refusals.
        pod.unschedulable = intern(complaint)
        pod.lacks_gpus = (
            f"Insufficient {pod.demand.resource}" in complaint or "node(s): " in complaint
        )
    mappings = (status.get("extendedResourceClaimStatus") or {}).get("requestMappings") or ()
    pod.served_by_dra = any(each.get("resourceName") == pod.demand.resource for each in mappings)
    if pod.node and not pod.bound_at:
        pod.bound_at = read_time(status.get("startTime")) or pod.created or None
    containers = [
        *(status.get("initContainerStatuses") or ()),
        *(status.get("containerStatuses") or ()),
    ]
    pod.started = restarts or phase in ("Running", "Succeeded") or any(map(_has_run, containers))
    if pod.finished:
        ends = (each.get("state", {}).get("terminated") or {} for each in containers)
        pod.finished_at = (
            max((read_time(e.get("finishedAt")) or 0 for e in ends), default=0) or None
        )


def _has_run(container: Mapping[str, Any]) -> bool:
    state = container.get("state") or {}
    has_ended = "terminated" in state or "terminated" in (container.get("lastState") or {})
    return "running" in state or has_ended or bool(container.get("restartCount"))


def _assigned_devices(pod: Pod, annotations: Mapping[str, str]) -> tuple[str, ...] | None:
    """Anybody who can edit the pod can edit its record, so believe only one that fits it."""
    with suppress(BadRecord):
        record = Assignment.find(annotations) if pod.node else None
        if (
            record
            and (record.uid, record.node) == (pod.uid, pod.node)
            and record.resource == pod.demand.resource
            and len(set(record.devices)) == len(record.devices) == pod.size
        ):
            return record.devices
    return None
