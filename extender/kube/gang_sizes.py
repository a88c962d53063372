"""Reads a gang's size from the object that states it."""

from http import HTTPStatus
from urllib.parse import quote

from extender.core.membership import Gang, SizeSource
from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.records import gang_owners
from extender.records.base import Json
from extender.records.gang_conventions import JOBSET_NAME, SIZE
from extender.records.gang_topology import DOMAIN

VERSIONS = {
    ("batch", "Job"): ("v1",),
    ("apps", "StatefulSet"): ("v1",),
    ("jobset.x-k8s.io", "JobSet"): ("v1alpha2",),
    ("kubeflow.org", "PyTorchJob"): ("v1",),
    ("kubeflow.org", "MPIJob"): ("v2beta1", "v1"),
    ("ray.io", "RayCluster"): ("v1",),
    ("kueue.x-k8s.io", "Workload"): ("v1beta2", "v1beta1"),
    ("scheduling.x-k8s.io", "PodGroup"): ("v1alpha1",),
    ("scheduling.volcano.sh", "PodGroup"): ("v1beta1",),
    ("scheduling.k8s.io", "PodGroup"): ("v1beta1", "v1alpha2"),
}
"""Every kind that is read, and its API versions, newest first."""

_SETTLE = f"put {SIZE} on the pods"


class _Unknown(Exception):
    """Its text follows "gang NAME"."""


async def read_gang_size(api: Api, gang: Gang) -> int | str:
    """For a gang whose pods state none: the size, or why there is none and what would settle it.

    The reason follows "gang NAME". An ApiError means that asking again may help.
    """
    if (source := gang.size_source) is None:
        return f"has no size; set {SIZE} on its pods"
    if (source.group, source.kind) not in VERSIONS:
        return f"belongs to a {source.kind}, from which fabricfit reads no size; {_SETTLE}"
    namespace = quote(gang.key.partition("/")[0], safe="")
    try:
        obj = await _get(api, namespace, source)
        jobs = await _jobs_of(api, namespace, obj) if source.kind == "JobSet" else []
        size = _size(obj, jobs, gang, source)
    except _Unknown as error:
        return str(error)
    except (LookupError, TypeError, AttributeError, ValueError):
        size = None  # A custom resource can have any shape.
    if isinstance(size, int) and size > 0:
        return size
    return f"has a {source.kind} that calls for no such pods now; correct it, or {_SETTLE}"


async def _get(api: Api, namespace: str, source: SizeSource) -> Json:
    plural = f"{source.kind.lower()}s"
    for version in VERSIONS[source.group, source.kind]:
        collection = f"/apis/{source.group}/{version}/namespaces/{namespace}/{plural}"
        try:
            obj = await api.find(f"{collection}/{quote(source.name, safe='')}")
        except ApiError as error:
            _raise_if_forbidden(error, source.kind, f"get {plural}.{source.group}")
            raise
        if obj and source.uid in ("", obj["metadata"]["uid"]):
            return obj
    raise _Unknown(f"has no {source.kind}; create it, or {_SETTLE}")


async def _jobs_of(api: Api, namespace: str, jobset: Json) -> list[Json]:
    name, uid = jobset["metadata"]["name"], jobset["metadata"]["uid"]
    path = f"/apis/batch/v1/namespaces/{namespace}/jobs"
    try:
        jobs = [job async for job in api.items(path, {"labelSelector": f"{JOBSET_NAME}={name}"})]
    except ApiError as error:
        _raise_if_forbidden(error, "JobSet", "list jobs.batch")
        raise
    return [
        job
        for job in jobs
        if not job["metadata"].get("deletionTimestamp")
        and any(owner["uid"] == uid for owner in job["metadata"].get("ownerReferences") or ())
    ]


def _raise_if_forbidden(error: ApiError, kind: str, right: str) -> None:
    if error.status == HTTPStatus.FORBIDDEN:
        raise _Unknown(f"has a {kind} that fabricfit may not read; let it {right}, or {_SETTLE}")


def _size(obj: Json, jobs: list[Json], gang: Gang, source: SizeSource) -> int:
    match source.kind:
        case "Job":
            # Its status can be ahead of the pod that still waits.
            return max(1, gang_owners.job_size(obj))
        case "StatefulSet":
            return _stateful_set_size(obj["spec"])
        case "JobSet":
            return gang_owners.jobset_size(obj, jobs, source)
        case "PyTorchJob" | "MPIJob":
            return gang_owners.kubeflow_size(obj, source)
        case "RayCluster":
            return gang_owners.ray_size(obj, source)
        case "Workload":
            return gang_owners.workload_size(obj, source)
        case _:
            return _pod_group_size(obj.get("spec") or {}, gang)


def _stateful_set_size(spec: Json) -> int:
    replicas: int = spec.get("replicas", 1)
    one_by_one = spec.get("podManagementPolicy") != "Parallel" and replicas > 1
    if one_by_one and (spec.get("ordinals") or {}).get("start"):
        raise _Unknown(
            "has a StatefulSet that makes one pod at a time and has no pod 0 to lead them; "
            "set its podManagementPolicy to Parallel"
        )
    return replicas


def _pod_group_size(spec: Json, gang: Gang) -> int:
    kubernetes = (spec.get("schedulingConstraints") or {}).get("topology")
    volcano = spec.get("networkTopology")
    is_hard = kubernetes or (volcano and volcano.get("mode") != "soft")
    if is_hard and not gang.domain_is_stated:
        raise _Unknown(
            "has a PodGroup with a topology constraint, which fabricfit does not follow; put "
            f"{DOMAIN} on the pods, as required for one NVLink domain or else as preferred"
        )
    policy = (spec.get("schedulingPolicy") or {}).get("gang") or {}
    least = spec.get("minMember") or policy.get("minCount")
    return max(1, least) if isinstance(least, int) else 1
