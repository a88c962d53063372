"""How each workload controller marks the pods that belong together."""

from collections.abc import Callable, Mapping
from hashlib import sha256
from typing import NamedTuple

from extender.core.membership import SizeSource
from extender.records.base import Json

NAME = "fabricfit.io/gang"
SIZE = "fabricfit.io/gang-size"
GANG_BY = "fabricfit.io/gang-by"

FABRICFIT = "fabricfit"
LEADER_WORKER_SET = "leaderworkerset"
KUEUE = "kueue"
COSCHEDULING = "coscheduling"
KUBERNETES = "kubernetes"
VOLCANO = "volcano"
OWNER = "owner"
JOBSET = "jobset"
KUBEFLOW = "kubeflow"
RAY = "ray"
LABELS = "labels"

LWS_NAME = "leaderworkerset.sigs.k8s.io/name"
JOBSET_NAME = "jobset.sigs.k8s.io/jobset-name"
KUEUE_GROUP = "kueue.x-k8s.io/pod-group-name"
KUEUE_FAST_ADMISSION = "kueue.x-k8s.io/pod-group-fast-admission"
_COSCHEDULING_GROUP = "scheduling.x-k8s.io/pod-group"
_VOLCANO_GROUPS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")

DECLARING_KEYS = frozenset([NAME, LWS_NAME, KUEUE_GROUP, _COSCHEDULING_GROUP, *_VOLCANO_GROUPS])
"""The labels and annotations that make a pod a gang's member with no fabricfit.io/gang-by."""

LONGEST_NAME = 253
_UID_SHOWN = 8


class PodMetadata(NamedTuple):
    stated: Mapping[str, str]  # Labels and annotations, trimmed.
    controller: Json  # Its owner reference, or empty.
    spec: Json


class Group(NamedTuple):
    """A gang as one convention names it."""

    source: str
    name: str
    size_keys: tuple[str, ...] = (SIZE,)  # The first that the pod has gives the size.
    size_source: SizeSource | None = None
    since_0_1: bool = False


def read_stated(metadata: Json) -> dict[str, str]:
    """People put the same keys among labels and among annotations, so both count."""
    both = {**(metadata.get("labels") or {}), **(metadata.get("annotations") or {})}
    return {key: text for key, value in both.items() if value and (text := value.strip())}


def declared_group(pod: PodMetadata) -> Group | None:
    """The gang that the workload's author declared, in fabricfit's terms or a scheduler's."""
    stated = pod.stated
    if name := stated.get(NAME):
        return Group(FABRICFIT, name, since_0_1=True)
    # Before Kueue, which labels these pods too but does not tell the leader apart.
    if LWS_NAME in stated and (index := stated.get("leaderworkerset.sigs.k8s.io/group-index")):
        size_keys = ("leaderworkerset.sigs.k8s.io/size", SIZE)
        return Group(LEADER_WORKER_SET, f"{stated[LWS_NAME]}-{index}", size_keys, since_0_1=True)
    if KUEUE_GROUP in stated and not is_kueue_stateful_set(pod):
        return _kueue_pod_group(pod)
    if name := stated.get(_COSCHEDULING_GROUP):
        pod_group = SizeSource("scheduling.x-k8s.io", "PodGroup", name)
        return Group(COSCHEDULING, name, size_source=pod_group, since_0_1=True)
    if name := (pod.spec.get("schedulingGroup") or {}).get("podGroupName"):
        pod_group = SizeSource("scheduling.k8s.io", "PodGroup", name)
        return Group(KUBERNETES, name, size_source=pod_group)
    if name := next(filter(None, map(stated.get, _VOLCANO_GROUPS)), None):
        pod_group = SizeSource("scheduling.volcano.sh", "PodGroup", name)
        return Group(VOLCANO, name, (SIZE, "scheduling.volcano.sh/group-min-member"), pod_group)
    return None


def is_kueue_stateful_set(pod: PodMetadata) -> bool:
    """Kueue makes a pod group of every StatefulSet, although its servers are independent."""
    return pod.stated.get("kueue.x-k8s.io/pod-group-serving") == "true" and (
        pod.controller.get("kind") == "StatefulSet" or KUEUE_FAST_ADMISSION in pod.stated
    )


def jobset_exclusive_label(pod: PodMetadata) -> str | None:
    """With this set, JobSet creates a Job's other pods only once its pod 0 has a node."""
    if "alpha.jobset.sigs.k8s.io/node-selector" in pod.stated:
        return None
    return pod.stated.get("alpha.jobset.sigs.k8s.io/exclusive-topology")


def by_owner(pod: PodMetadata) -> Group | None:
    if not (owner := _controller(pod)):
        return None
    return Group(OWNER, f"{owner.kind.lower()}/{_run_name(owner)}", size_source=owner)


def by_jobset(pod: PodMetadata) -> Group | None:
    if not (name := pod.stated.get(JOBSET_NAME)):
        return None
    if jobset_exclusive_label(pod):
        return by_owner(pod)  # Each Job has a leader and a domain of its own.
    uid = pod.stated.get("jobset.sigs.k8s.io/jobset-uid", "")
    jobset = SizeSource("jobset.x-k8s.io", "JobSet", name, uid)
    return Group(JOBSET, _run_name(jobset), size_source=jobset)


def by_kubeflow(pod: PodMetadata) -> Group | None:
    if not (name := pod.stated.get("training.kubeflow.org/job-name")):
        return None
    owner = _controller(pod)
    if owner and owner.kind == "PyTorchJob":
        return Group(KUBEFLOW, f"pytorchjob/{_run_name(owner)}", size_source=owner)
    # The launcher's owner is a Job, so it does not know the UID of its MPIJob.
    operator = pod.stated.get("training.kubeflow.org/operator-name")
    if operator == "mpi-operator" or (owner and owner.kind == "MPIJob"):
        mpi_job = SizeSource("kubeflow.org", "MPIJob", name)
        return Group(KUBEFLOW, f"mpijob/{name}", size_source=mpi_job)
    return None


def by_ray(pod: PodMetadata) -> Group | None:
    cluster = pod.stated.get("ray.io/cluster")
    if not cluster or not (replica := pod.stated.get("ray.io/worker-group-replica-name")):
        return None
    source = SizeSource("ray.io", "RayCluster", cluster, part=pod.stated.get("ray.io/group", ""))
    return Group(RAY, f"{cluster}/{replica}", size_source=source)


def is_lone_ray_pod(pod: PodMetadata) -> bool:
    """Whether KubeRay says that it is a head, or a worker of a group with one host a replica."""
    stated = pod.stated
    return stated.get("ray.io/node-type") == "head" or "ray.io/worker-group-replica-index" in stated


def by_kueue(pod: PodMetadata) -> Group | None:
    if KUEUE_GROUP in pod.stated:
        return _kueue_pod_group(pod)
    workload = pod.stated.get("kueue.x-k8s.io/workload")
    if not workload and "kueue.x-k8s.io/podset" not in pod.stated:
        return None
    # A Workload does not say which of its pods are created only once others are ready.
    if group := by_jobset(pod) or by_kubeflow(pod):
        return group
    # Kueue names the Workload only with its gate TopologyAwareScheduling on, and an elastic job
    # has a new Workload for each size.
    if not workload or "kueue.x-k8s.io/workload-slice-name" in pod.stated:
        return by_owner(pod)
    source = SizeSource("kueue.x-k8s.io", "Workload", workload)
    return Group(KUEUE, f"workload/{workload}", size_source=source)


def by_labels(pod: PodMetadata, keys: list[str]) -> Group | None:
    if not all(key in pod.stated for key in keys):
        return None
    name = ",".join(f"{key}={pod.stated[key]}" for key in keys)
    if len(name) > LONGEST_NAME:
        name = sha256(name.encode()).hexdigest()
    return Group(LABELS, name, size_source=_controller(pod))


class Finder(NamedTuple):
    find: Callable[[PodMetadata], Group | None]
    needs: str  # Completes "its pod lacks".


FINDERS = {
    JOBSET: Finder(by_jobset, f"the label {JOBSET_NAME}"),
    KUBEFLOW: Finder(by_kubeflow, "the labels of a PyTorchJob or an MPIJob"),
    RAY: Finder(
        by_ray,
        "the label ray.io/worker-group-replica-name, which KubeRay sets with its feature gate "
        "RayMultiHostIndexing on",
    ),
    KUEUE: Finder(by_kueue, "the labels that Kueue gives to the pods of a workload"),
    OWNER: Finder(by_owner, "a controller"),
}
"""In the order in which `gangs.infer` tries them: a JobSet's pod has an owner too."""


def _kueue_pod_group(pod: PodMetadata) -> Group:
    size_keys = ("kueue.x-k8s.io/pod-group-total-count", SIZE)
    return Group(KUEUE, pod.stated[KUEUE_GROUP], size_keys, since_0_1=True)


def _controller(pod: PodMetadata) -> SizeSource | None:
    if not (owner := pod.controller):
        return None
    group = owner.get("apiVersion", "").rpartition("/")[0]
    return SizeSource(group, owner.get("kind", ""), owner.get("name", ""), owner.get("uid", ""))


def _run_name(owner: SizeSource) -> str:
    """An object can be made again under its name while the old one's pods still run."""
    return f"{owner.name}@{owner.uid[:_UID_SHOWN]}" if owner.uid else owner.name
