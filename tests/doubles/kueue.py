"""What Kueue 0.19.2 was seen to make of a Job or a StatefulSet once it had admitted it."""

from copy import deepcopy

KUEUE = "kueue.x-k8s.io"


def admitted(owner, node=None):
    """Its Workload, and itself with the keys that its pods then had.

    `node` is the choice of topology-aware scheduling, which ends up in each pod's node selector.
    """
    owner = deepcopy(owner)
    spec, queue = owner["spec"], owner["metadata"]["labels"][f"{KUEUE}/queue-name"]
    name = f"{owner['kind'].lower()}-{owner['metadata']['name']}-8ab79"
    count = spec.get("parallelism") or spec["replicas"]
    pod_set = {"name": "main", "count": count}
    workload = {
        "apiVersion": f"{KUEUE}/v1beta2",
        "kind": "Workload",
        "metadata": {"name": name},
        "spec": {"podSets": [pod_set | {"template": deepcopy(spec["template"])}]},
        "status": {"admission": {"clusterQueue": queue, "podSetAssignments": [pod_set]}},
    }
    metadata = spec["template"]["metadata"]
    labels, annotations = (metadata.setdefault(key, {}) for key in ("labels", "annotations"))
    labels |= {f"{KUEUE}/{kind}-queue-name": queue for kind in ("cluster", "local")}
    labels[f"{KUEUE}/podset"] = "main"
    annotations[f"{KUEUE}/workload"] = name
    if owner["kind"] == "StatefulSet":
        labels |= {f"{KUEUE}/managed": "true", f"{KUEUE}/queue-name": queue}
        annotations |= {
            f"{KUEUE}/pod-group-name": name,
            f"{KUEUE}/pod-group-total-count": str(count),
            f"{KUEUE}/pod-group-fast-admission": "true",
            f"{KUEUE}/pod-group-serving": "true",
            f"{KUEUE}/pod-group-pod-index-label": "apps.kubernetes.io/pod-index",
            f"{KUEUE}/pod-suspending-parent": "statefulset",
            f"{KUEUE}/prebuilt-workload-name": name,
            f"{KUEUE}/role-hash": "main",
        }
    if node:
        annotations[f"{KUEUE}/podset-unconstrained-topology"] = "true"
        spec["template"]["spec"]["nodeSelector"] = {"kubernetes.io/hostname": node}
    return [workload, owner]
