"""Reads how a gang's members are to be spread over NVLink domains."""

from typing import NamedTuple

from extender.core.membership import DomainRule
from extender.records.base import Json
from extender.records.gang_conventions import (
    Group,
    PodMetadata,
    jobset_exclusive_label,
)

DOMAIN = "fabricfit.io/gang-domain"
SEGMENT = "fabricfit.io/gang-segment"

WORKER_INDEX = "leaderworkerset.sigs.k8s.io/worker-index"
COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
ORDINAL = "apps.kubernetes.io/pod-index"
_INDEX_KEYS = (
    WORKER_INDEX,  # Before the ordinal, since these pods belong to StatefulSets.
    "ray.io/replica-host-index",
    "training.kubeflow.org/replica-index",
    COMPLETION_INDEX,
    ORDINAL,
    "volcano.sh/task-index",
    "kueue.x-k8s.io/pod-group-pod-index",
)
_KUEUE_TOPOLOGIES = frozenset(
    f"kueue.x-k8s.io/podset-{request}"
    for request in (
        "required-topology",
        "preferred-topology",
        "unconstrained-topology",  # Kueue adds this one where the author asked for nothing.
        "slice-required-topology",
        "slice-required-topology-constraints",
    )
)
_CLIQUE = "nvidia.com/gpu.clique"
_MOST_DIGITS = 9
_SEGMENTS_PER_JOB = 100_000  # Kubernetes' limit on the parallelism of an Indexed Job.


class Topology(NamedTuple):
    domain: DomainRule
    segment: int | None = None
    segment_size: int | None = None


class BadAnnotation(ValueError):
    """Its text follows "gang NAME"."""


def read_topology(pod: PodMetadata, group: Group, has_devices: bool) -> Topology:
    stated = _stated_domain(pod)
    segment, segment_size = _segment(pod, has_devices)
    if not _KUEUE_TOPOLOGIES.isdisjoint(pod.stated):
        # Kueue has put its choice in each pod's node selector. A preference cannot contradict it.
        return Topology(DomainRule.NONE if stated is DomainRule.NONE else DomainRule.PREFERRED)
    exclusive = exclusive_label(pod)
    whole = exclusive == _CLIQUE or (group.since_0_1 and not segment_size)
    default = DomainRule.REQUIRED if whole else DomainRule.PREFERRED
    return Topology(stated or default, segment, segment_size)


def pinned_by_kueue(obj: Json) -> bool:
    """Whether Kueue's topology-aware scheduling has chosen this pod's node."""
    annotations = (obj.get("metadata") or {}).get("annotations") or {}
    selector = (obj.get("spec") or {}).get("nodeSelector") or {}
    return "kubernetes.io/hostname" in selector and not _KUEUE_TOPOLOGIES.isdisjoint(annotations)


def whole_number(text: str | None) -> int | None:
    return int(text) if text and text.isdecimal() and len(text) <= _MOST_DIGITS else None


def _stated_domain(pod: PodMetadata) -> DomainRule | None:
    if DOMAIN not in pod.stated:
        return None
    try:
        return DomainRule(pod.stated[DOMAIN].lower())
    except ValueError:
        raise BadAnnotation(
            f"has {DOMAIN} {pod.stated[DOMAIN]!r:.40}; set it to required, preferred or none"
        ) from None


def _segment(pod: PodMetadata, has_devices: bool) -> tuple[int | None, int | None]:
    stated = pod.stated
    if SEGMENT not in stated:
        size = whole_number(stated.get("leaderworkerset.sigs.k8s.io/subgroup-size"))
        subgroup = whole_number(stated.get("leaderworkerset.sigs.k8s.io/subgroup-index"))
        return (subgroup, size) if size else (None, None)
    if not (size := whole_number(stated[SEGMENT])):
        raise BadAnnotation(
            f"has {SEGMENT} {stated[SEGMENT]!r:.40}; set it to the number of pods that must "
            'share a domain, such as "16"'
        )
    if (index := _index(pod)) is None:
        if not has_devices:
            return None, size
        raise BadAnnotation(
            f"has {SEGMENT}, but a pod with no index; give a Job completionMode: Indexed, or "
            f"number the pods from 0 in the label {ORDINAL}"
        )
    # Each Job of a JobSet counts from 0.
    job = whole_number(stated.get("jobset.sigs.k8s.io/job-global-index"))
    first = job * _SEGMENTS_PER_JOB if job else 0
    return first + index // size, size


def _index(pod: PodMetadata) -> int | None:
    if pod.controller.get("kind") == "PyTorchJob":
        # Its master and its first worker both have the replica index 0.
        for container in pod.spec.get("containers") or ():
            for variable in container.get("env") or ():
                if variable.get("name") == "PET_NODE_RANK":
                    return whole_number(variable.get("value"))
    return whole_number(next(filter(None, map(pod.stated.get, _INDEX_KEYS)), None))


def exclusive_label(pod: PodMetadata) -> str | None:
    """The node label of which a JobSet's Job or a LeaderWorkerSet's group takes one value."""
    by_leader_worker_set = pod.stated.get("leaderworkerset.sigs.k8s.io/exclusive-topology")
    return jobset_exclusive_label(pod) or by_leader_worker_set
