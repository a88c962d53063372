"""Workload controllers that the lab does not run: their kinds, and the objects that they make.

Labels, annotations, owners and affinity follow each project's source of August 2026. Nothing here
reconciles, so an object's children are made once.
"""

from copy import deepcopy

import yaml

from tests.deploy.manual import example

CLIQUE = "nvidia.com/gpu.clique"
LWS = "leaderworkerset.sigs.k8s.io"
JOBSET = "jobset.sigs.k8s.io"
KUBEFLOW = "training.kubeflow.org"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

_CHANNELS = "compute-domain-default-channel.nvidia.com"


def manifests(page, containing):
    """The objects of one example in the manual."""
    return list(yaml.safe_load_all(example(page, containing)))


def workload(name):
    return manifests("workloads.md", f"{{name: {name}}}")


def with_annotations(value, annotations):
    """A copy of some manifests in which these take the place of fabricfit.io/gang-by."""
    if isinstance(value, list):
        return [with_annotations(each, annotations) for each in value]
    if not isinstance(value, dict):
        return value
    if "fabricfit.io/gang-by" in value:
        return dict(annotations)
    return {key: with_annotations(each, annotations) for key, each in value.items()}


def publish_channels(api, nodes):
    """As NVIDIA's DRA driver does for ComputeDomains: one IMEX channel on each node."""
    version, driver = {"apiVersion": "resource.k8s.io/v1"}, "compute-domain.nvidia.com"
    api.create(version | {"kind": "DeviceClass", "metadata": {"name": _CHANNELS}, "spec": {}})

    def resource_slice(node):
        spec = {"driver": driver, "nodeName": node, "devices": [{"name": "channel-0"}]}
        spec["pool"] = {"name": node, "generation": 1, "resourceSliceCount": 1}
        return version | {"kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec}

    api.create_all(map(resource_slice, nodes))


def create(api, manifest):
    """Creates an object, after a definition that accepts anything if its kind is not built in."""
    group, _, version = manifest["apiVersion"].rpartition("/")
    if "." in group and group not in ("scheduling.k8s.io", "resource.k8s.io", "node.k8s.io"):
        plural = f"{manifest['kind'].lower()}s"
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        served = {"name": version, "served": True, "storage": True}
        api.apply(
            {
                "apiVersion": "apiextensions.k8s.io/v1",
                "kind": "CustomResourceDefinition",
                "metadata": {"name": f"{plural}.{group}"},
                "spec": {
                    "group": group,
                    "scope": "Namespaced",
                    "names": {"kind": manifest["kind"], "plural": plural},
                    "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
                },
            }
        )
    return api.create(manifest)


def submit(store, objects):
    """Stores each object, and then whatever its controller would make of it."""
    stored = [store(each) for each in objects]
    for obj in stored:
        if obj["kind"] == "TrainJob":
            submit(store, [_train_job(obj, runtime=stored[0])])
        elif make := _CONTROLLERS.get((obj["apiVersion"].partition("/")[0], obj["kind"])):
            submit(store, make(obj))


def pod_of(owner, name, template, labels=None, annotations=None):
    template = deepcopy(template)
    metadata = _child(owner, name, template.get("metadata", {}), labels, annotations)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


def job_pods(job):
    """For tests in memory. In the lab the real controller does this."""
    name, spec = job["metadata"]["name"], job["spec"]
    for index in range(spec.get("parallelism", 1)):
        indexed = spec.get("completionMode") == "Indexed"
        stated = {"batch.kubernetes.io/job-completion-index": str(index)} if indexed else {}
        labels = stated | {"batch.kubernetes.io/job-name": name}
        yield pod_of(job, f"{name}-{index}", spec["template"], labels, stated)


def leader_worker_set_pods(lws):
    """The first group, leader first. The StatefulSets that own them are left out."""
    name, group = lws["metadata"]["name"], lws["spec"]["leaderWorkerTemplate"]
    stated = lws["metadata"].get("annotations", {})
    size, policy = group["size"], group.get("subGroupPolicy", {})
    subgroup_size = policy.get("subGroupSize")
    for index in range(size):
        labels = {
            f"{LWS}/name": name,
            f"{LWS}/group-index": "0",
            f"{LWS}/group-key": f"{name}-0",
            f"{LWS}/worker-index": str(index),
            "apps.kubernetes.io/pod-index": str(index),
        }
        annotations = stated | {f"{LWS}/size": str(size)}
        if subgroup_size:
            annotations[f"{LWS}/subgroup-size"] = str(subgroup_size)
        is_excluded = index == 0 and policy.get("subGroupPolicyType") == "LeaderExcluded"
        if subgroup_size and not is_excluded:
            leader_is_extra = size % subgroup_size != 0
            subgroup = max(0, index - leader_is_extra) // subgroup_size
            labels[f"{LWS}/subgroup-index"] = str(subgroup)
            labels[f"{LWS}/subgroup-key"] = f"{name}-0-{subgroup}"
        template = (index == 0 and group.get("leaderTemplate")) or group["workerTemplate"]
        pod_name = f"{name}-0-{index}" if index else f"{name}-0"
        pod = pod_of(lws, pod_name, template, labels, annotations)
        if not is_excluded and (topology := stated.get(f"{LWS}/subgroup-exclusive-topology")):
            make_exclusive(pod, f"{LWS}/subgroup-key", topology)
        if index == 0 and (topology := stated.get(f"{LWS}/exclusive-topology")):
            make_exclusive(pod, f"{LWS}/group-key", topology)
        yield pod


def make_exclusive(pod, label, topology):
    """Pods with this pod's value of the label share a domain, and keep the other values out."""
    own = [pod["metadata"]["labels"][label]]

    def rule(*expressions):
        selector = {"matchExpressions": [{"key": label} | each for each in expressions]}
        return {REQUIRED: [{"labelSelector": selector, "topologyKey": topology}]}

    pod["spec"]["affinity"] = {
        "podAffinity": rule({"operator": "In", "values": own}),
        "podAntiAffinity": rule({"operator": "Exists"}, {"operator": "NotIn", "values": own}),
    }


def _child(owner, name, metadata=None, labels=None, annotations=None):
    metadata = metadata or {}
    reference = {key: owner[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    return {
        "name": name,
        "namespace": "default",
        "labels": metadata.get("labels", {}) | (labels or {}),
        "annotations": metadata.get("annotations", {}) | (annotations or {}),
        "ownerReferences": [reference | {"controller": True}],
    }


def _train_job(job, runtime):
    spec, trainer = deepcopy(runtime["spec"]["template"]["spec"]), job["spec"]["trainer"]
    nodes = spec["replicatedJobs"][0]["template"]["spec"]
    nodes["parallelism"] = nodes["completions"] = trainer["numNodes"]
    nodes["template"]["spec"]["containers"][0]["resources"] = trainer["resourcesPerNode"]
    metadata = _child(job, job["metadata"]["name"])
    kind = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    return kind | {"metadata": metadata, "spec": spec}


def jobset_jobs(jobset, also=()):
    """The Jobs that wait for no other, and those of the replicated Jobs named in `also`."""
    name = jobset["metadata"]["name"]
    replicated = jobset["spec"]["replicatedJobs"]
    replicas = [(each, index) for each in replicated for index in range(each.get("replicas", 1))]
    for global_index, (each, index) in enumerate(replicas):
        if each.get("dependsOn") and each["name"] not in also:
            continue
        job_name = f"{name}-{each['name']}-{index}"
        labels = {
            f"{JOBSET}/jobset-name": name,
            f"{JOBSET}/jobset-uid": jobset["metadata"]["uid"],
            f"{JOBSET}/replicatedjob-name": each["name"],
            f"{JOBSET}/job-index": str(index),
            f"{JOBSET}/job-global-index": str(global_index),
            f"{JOBSET}/job-key": job_name,
            f"{JOBSET}/restart-attempt": "0",
        }
        annotations = labels | jobset["metadata"].get("annotations", {})
        spec = {"completionMode": "Indexed", "completions": 1} | deepcopy(each["template"]["spec"])
        spec["template"]["spec"].setdefault("restartPolicy", "OnFailure")
        template = spec["template"].setdefault("metadata", {})
        template["labels"] = template.get("labels", {}) | labels
        template["annotations"] = template.get("annotations", {}) | annotations
        metadata = _child(jobset, job_name, {}, labels, annotations)
        yield {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _pytorch_pods(job):
    name, roles = job["metadata"]["name"], job["spec"]["pytorchReplicaSpecs"]
    for role, spec in roles.items():
        for index in range(spec["replicas"]):
            labels = {
                f"{KUBEFLOW}/operator-name": "pytorchjob-controller",
                f"{KUBEFLOW}/job-name": name,
                f"{KUBEFLOW}/replica-type": role.lower(),
                f"{KUBEFLOW}/replica-index": str(index),
            }
            pod = pod_of(job, f"{name}-{role.lower()}-{index}", spec["template"], labels)
            if "Master" in roles:
                rank = {"name": "PET_NODE_RANK", "value": str(index + (role == "Worker"))}
                pod["spec"]["containers"][0]["env"] = [rank]
            yield pod


def _mpi_children(job):
    name, roles = job["metadata"]["name"], job["spec"]["mpiReplicaSpecs"]
    labels = {f"{KUBEFLOW}/operator-name": "mpi-operator", f"{KUBEFLOW}/job-name": name}
    for index in range(roles["Worker"]["replicas"]):
        own = {f"{KUBEFLOW}/job-role": "worker", f"{KUBEFLOW}/replica-index": str(index)}
        yield pod_of(job, f"{name}-worker-{index}", roles["Worker"]["template"], labels | own)
    if job["spec"].get("launcherCreationPolicy") != "WaitForWorkersReady":
        template = deepcopy(roles["Launcher"]["template"])
        template.setdefault("metadata", {})["labels"] = labels | {
            f"{KUBEFLOW}/job-role": "launcher"
        }
        template["spec"]["restartPolicy"] = "OnFailure"
        kind = {"apiVersion": "batch/v1", "kind": "Job"}
        yield kind | {"metadata": _child(job, f"{name}-launcher"), "spec": {"template": template}}


def _ray_pods(cluster):
    name, spec = cluster["metadata"]["name"], cluster["spec"]
    head = {"ray.io/cluster": name, "ray.io/node-type": "head", "ray.io/group": "headgroup"}
    yield pod_of(cluster, f"{name}-head", spec["headGroupSpec"]["template"], head)
    for group in spec["workerGroupSpecs"]:
        for replica in range(group["replicas"]):
            replica_name = f"{group['groupName']}-x7k2{replica}"
            for host in range(group["numOfHosts"]):
                labels = head | {
                    "ray.io/node-type": "worker",
                    "ray.io/group": group["groupName"],
                    "ray.io/worker-group-replica-index": str(replica),
                }
                if group["numOfHosts"] > 1:
                    labels["ray.io/worker-group-replica-name"] = replica_name
                    labels["ray.io/replica-host-index"] = str(host)
                yield pod_of(cluster, f"{name}-{replica_name}-{host}", group["template"], labels)


def _volcano_children(job):
    name, spec = job["metadata"]["name"], job["spec"]
    group = f"{name}-{job['metadata']['uid']}"
    kind = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup"}
    yield kind | {"metadata": _child(job, group), "spec": {"minMember": spec["minAvailable"]}}
    for task in spec["tasks"]:
        for index in range(task["replicas"]):
            labels = {"volcano.sh/job-name": name, "volcano.sh/task-index": str(index)}
            annotations = labels | {"scheduling.k8s.io/group-name": group}
            pod_name = f"{name}-{task['name']}-{index}"
            pod = pod_of(job, pod_name, task["template"], labels, annotations)
            pod["spec"].setdefault("schedulerName", spec["schedulerName"])
            yield pod


def _launcher_pods(machine):
    spec = machine["spec"]["template"]["spec"]
    wanted = [gpu["deviceName"] for gpu in spec["domain"]["devices"]["gpus"]]
    limits = {resource: wanted.count(resource) for resource in wanted}
    compute = {"name": "compute", "image": "virt-launcher", "resources": {"limits": limits}}
    template = {"spec": {"schedulerName": spec["schedulerName"], "containers": [compute]}}
    name = f"virt-launcher-{machine['metadata']['name']}"
    yield pod_of(machine, name, template, {"kubevirt.io": "virt-launcher"})


def _channel_templates(domain):
    request = {"deviceClassName": _CHANNELS}
    yield {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": {"name": domain["spec"]["channel"]["resourceClaimTemplate"]["name"]},
        "spec": {"spec": {"devices": {"requests": [{"name": "channel", "exactly": request}]}}},
    }


_CONTROLLERS = {
    ("jobset.x-k8s.io", "JobSet"): jobset_jobs,
    ("kubeflow.org", "PyTorchJob"): _pytorch_pods,
    ("kubeflow.org", "MPIJob"): _mpi_children,
    ("ray.io", "RayCluster"): _ray_pods,
    ("leaderworkerset.x-k8s.io", "LeaderWorkerSet"): leader_worker_set_pods,
    ("batch.volcano.sh", "Job"): _volcano_children,
    ("kubevirt.io", "VirtualMachine"): _launcher_pods,
    ("resource.nvidia.com", "ComputeDomain"): _channel_templates,
}
