"""What the tests of making room share."""

from extender.lab import wait_for
from extender.lab.manifests import pod

LOW, HIGH = ["0", "1", "2", "3"], ["4", "5", "6", "7"]


def seat(lab, name, node, devices, **options):
    """A pod that already holds these devices. On a bare node, it stays Terminating if evicted."""
    lab.create_pod(name, len(devices), scheduler="nobody", **options)
    lab.bind(name, node, devices)


def holds(lab, node):
    """Each hold of the node as (for whom, why, devices)."""
    record = lab.node_record(node, "fabricfit.io/hold") or {"holds": []}
    return [(each["for"], each["why"], each["devices"]) for each in record["holds"]]


def terminating(lab):
    metadata = (each["metadata"] for each in lab.pods())
    return {each["name"] for each in metadata if each.get("deletionTimestamp")}


def wait_terminating(lab, names):
    wait_for(
        lambda: terminating(lab) == set(names),
        f"exactly {names} to terminate",
        explain=lambda: terminating(lab),
    )


def mark_ready(lab, name):
    """As a kubelet would, so that a disruption budget counts the pod as healthy."""
    status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
    lab.api.patch(f"/api/v1/namespaces/default/pods/{name}/status", {"status": status})


def add_budget(lab, app, keep, allowed):
    """Needs the disruption controller, and returns once that has counted."""
    spec = {"minAvailable": keep, "selector": {"matchLabels": {"app": app}}}
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    lab.api.apply(kind | {"metadata": {"name": app, "namespace": "default"}, "spec": spec})

    def counted():
        budget = lab.api.get(f"/apis/policy/v1/namespaces/default/poddisruptionbudgets/{app}")
        status = budget["status"]
        current = status.get("observedGeneration") == budget["metadata"]["generation"]
        return current and status["expectedPods"] and status["disruptionsAllowed"] == allowed

    wait_for(counted, f"the budget {app} to allow {allowed}")


def add_replica_set(lab, app, gpus, replicas=1, **options):
    template = pod(app, gpus, labels={"app": app}, **options)
    metadata = {key: template["metadata"][key] for key in ("labels", "annotations")}
    spec = {
        "replicas": replicas,
        "selector": {"matchLabels": {"app": app}},
        "template": {"metadata": metadata, "spec": template["spec"]},
    }
    kind = {"apiVersion": "apps/v1", "kind": "ReplicaSet"}
    lab.api.create(kind | {"metadata": {"name": app, "namespace": "default"}, "spec": spec})
    return wait_for(lambda: len(it := pods_of(lab, app)) == replicas and it, f"the pods of {app}")


def pods_of(lab, app):
    metadata = (each["metadata"] for each in lab.pods(labelSelector=f"app={app}"))
    return [each["name"] for each in metadata if not each.get("deletionTimestamp")]


def add_job(lab, name, pods, gpus, *, annotations=None, **options):
    """A gang, made by the real Job controller. Returns the names of its pods."""
    notes = {"fabricfit.io/gang": name, "fabricfit.io/gang-size": str(pods), **(annotations or {})}
    if "priority" in options:  # Only this makes its PriorityClass.
        lab.create_pod("class", priority=options["priority"], scheduler="nobody")
        lab.force_delete("class")
    template = pod(name, gpus, labels={"app": name}, annotations=notes, **options)
    metadata = {key: template["metadata"][key] for key in ("labels", "annotations")}
    spec = {"parallelism": pods, "completions": pods, "completionMode": "Indexed"}
    spec["template"] = {"metadata": metadata, "spec": template["spec"] | {"restartPolicy": "Never"}}
    kind = {"apiVersion": "batch/v1", "kind": "Job"}
    lab.api.create(kind | {"metadata": {"name": name, "namespace": "default"}, "spec": spec})
    return wait_for(lambda: len(it := pods_of(lab, name)) == pods and it, f"the pods of {name}")


def let_go(lab, count):
    """Wait for so many pods to terminate, and end them as their kubelets would."""
    going = wait_for(
        lambda: len(it := terminating(lab)) == count and it,
        f"{count} pods to terminate",
        explain=lambda: terminating(lab),
    )
    for name in going:
        lab.force_delete(name)
    return going
