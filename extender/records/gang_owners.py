"""How many of an owner's pods must run at once now. Pods that have succeeded are left out."""

from collections.abc import Iterable, Mapping, Sequence

from extender.core.demand import read_demand
from extender.core.membership import SizeSource
from extender.records.base import Json
from extender.records.gang_conventions import DECLARING_KEYS, GANG_BY, read_stated
from extender.records.gangs import check_gang_by


def job_size(job: Json) -> int:
    spec, status = job["spec"], job.get("status") or {}
    if any(
        condition["type"] in ("Complete", "Failed") and condition["status"] == "True"
        for condition in status.get("conditions") or ()
    ):
        return 0
    parallelism: int = spec.get("parallelism", 1)
    succeeded: int = status.get("succeeded", 0)
    if (completions := spec.get("completions")) is None:
        # A work queue: once any pod has succeeded, no more are made.
        return int(status.get("active", 0)) if succeeded else parallelism
    ended = succeeded + _count_indexes(status.get("failedIndexes") or "")
    return max(0, min(parallelism, int(completions) - ended))


def jobset_size(jobset: Json, jobs: Iterable[Json], source: SizeSource) -> int:
    """Counts the replicated Jobs that have begun, and those that begin together with them.

    The Jobs themselves are the evidence, since a JobSet's status lags behind its pods.
    """
    made: dict[str, list[Json]] = {}
    for job in jobs:
        name = job["metadata"]["labels"].get("jobset.sigs.k8s.io/replicatedjob-name")
        made.setdefault(name, []).append(job)
    spec = jobset["spec"]
    replicated = {each["name"]: each for each in spec["replicatedJobs"]}
    in_order = (spec.get("startupPolicy") or {}).get("startupPolicyOrder") == "InOrder"
    awaits = {
        name: set(list(replicated)[:place])
        if in_order
        else {(each["name"], each["status"]) for each in replicated[name].get("dependsOn") or ()}
        for place, name in enumerate(replicated)
    }
    met = set().union(*(awaits[name] for name in made if name in awaits))
    templates = {name: each["template"]["spec"]["template"] for name, each in replicated.items()}
    size = 0
    for name in _members(templates, source):
        if awaits[name] <= met:
            existing = made.get(name, [])
            to_come = max(0, replicated[name].get("replicas", 1) - len(existing))
            size += sum(map(job_size, existing)) + to_come * job_size(replicated[name]["template"])
    return size


def kubeflow_size(job: Json, source: SizeSource) -> int:
    spec = job["spec"]
    roles = spec.get("pytorchReplicaSpecs") or spec["mpiReplicaSpecs"]
    statuses = (job.get("status") or {}).get("replicaStatuses") or {}
    launcher_is_late = spec.get("launcherCreationPolicy") == "WaitForWorkersReady"
    size = succeeded = 0
    for role in _members({role: each["template"] for role, each in roles.items()}, source):
        status = statuses.get(role) or {}
        if role != "Launcher" or not launcher_is_late or status.get("active"):
            size += roles[role].get("replicas", 1)
            succeeded += status.get("succeeded", 0)
    enough = (spec.get("elasticPolicy") or {}).get("minReplicas") or (
        ((spec.get("runPolicy") or {}).get("schedulingPolicy") or {}).get("minAvailable")
    )
    return min(size - succeeded, enough or size)


def ray_size(cluster: Json, source: SizeSource) -> int:
    groups = cluster["spec"].get("workerGroupSpecs") or ()
    return sum(each.get("numOfHosts", 1) for each in groups if each["groupName"] == source.part)


def workload_size(workload: Json, source: SizeSource) -> int:
    """Kueue may admit fewer pods than were asked for, and gives back those no longer needed."""
    status = workload.get("status") or {}
    pod_sets = {each["name"]: each for each in workload["spec"]["podSets"]}
    admitted = _counts((status.get("admission") or {}).get("podSetAssignments") or ())
    reclaimed = _counts(status.get("reclaimablePods") or ())
    size = 0
    for name in _members({name: each["template"] for name, each in pod_sets.items()}, source):
        asked = pod_sets[name].get("count", 1)
        size += min(admitted.get(name, asked), asked - reclaimed.get(name, 0))
    return size


def _counts(entries: Sequence[Json]) -> dict[str, int]:
    return {entry["name"]: entry["count"] for entry in entries if "count" in entry}


def _count_indexes(text: str) -> int:
    """The text is a list such as "1,3-5"."""
    runs = (run.split("-") for run in text.split(",") if run)
    return sum(int(run[-1]) - int(run[0]) + 1 for run in runs)


def _members(templates: Mapping[str, Json], source: SizeSource) -> list[str]:
    """The names of the pod templates whose pods join this gang."""
    annotated, plain = [], []
    for name, template in templates.items():
        if not read_demand(template.get("spec") or {}, [source.resource]):
            continue
        stated = read_stated(template.get("metadata") or {})
        if GANG_BY not in stated:
            if DECLARING_KEYS.isdisjoint(stated):
                plain.append(name)
        elif _is_kind(stated[GANG_BY], source.gang_by):
            annotated.append(name)
    # If no template has the annotation, an admission policy adds it to the pods.
    return annotated + plain if source.inferred or not annotated else annotated


def _is_kind(text: str, kind: str) -> bool:
    try:
        return check_gang_by(text) == kind
    except ValueError:
        return False
