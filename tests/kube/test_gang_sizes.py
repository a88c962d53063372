"""From a workload's manifest to its gang's size, in memory."""

import asyncio
from copy import deepcopy

import pytest

from extender.core.demand import read_demand
from extender.kube.api import Api
from extender.kube.errors import ApiError
from extender.kube.gang_sizes import read_gang_size
from extender.records.gangs import read_gang
from tests.doubles.workloads import (
    job_pods,
    jobset_jobs,
    manifests,
    pod_of,
    submit,
    with_annotations,
    workload,
)

BY = "fabricfit.io/gang-by"
GPU = "nvidia.com/gpu"
NO_GPUS = {"spec": {"containers": [{"name": "main"}]}}


class Objects:
    """Stored objects, and a transport that serves them."""

    def __init__(self, *objects):
        self.by_path, self.pods, self.refusals = {}, [], {}
        submit(self.store, objects)

    def store(self, obj):
        obj["metadata"].setdefault("uid", f"uid-{len(self.by_path)}")
        if obj["kind"] == "Pod":
            self.pods.append(obj)
            return obj
        collection = f"/apis/{obj['apiVersion']}/namespaces/default/{obj['kind'].lower()}s"
        self.by_path[f"{collection}/{obj['metadata']['name']}"] = obj
        if (obj["apiVersion"], obj["kind"]) == ("batch/v1", "Job"):
            self.pods += job_pods(obj)
        return obj

    async def request(self, method, path, *, params, **_):
        if status := next((code for part, code in self.refusals.items() if part in path), None):
            raise ApiError(status, "refused")
        if selector := params.get("labelSelector"):
            label = tuple(selector.split("="))
            listed = (obj for at, obj in self.by_path.items() if at.startswith(path))
            items = [obj for obj in listed if label in obj["metadata"].get("labels", {}).items()]
            return {"metadata": {}, "items": items}
        if path not in self.by_path:
            raise ApiError(404, "not found")
        return self.by_path[path]

    def gangs(self, infer=()):
        """Each gang's number of members, and the size that is read for it."""
        members = {}
        for pod in self.pods:
            demand = read_demand(pod["spec"], [GPU])
            if gang := read_gang(pod, infer, demand.resource if demand else ""):
                members.setdefault(gang.key, []).append(gang)
        assert all(len({gang.size_source for gang in each}) == 1 for each in members.values())
        return [
            (len(each), each[0].size or asyncio.run(read_gang_size(Api(self), each[0])))
            for each in members.values()
        ]

    def size(self):
        ((_, size),) = self.gangs()
        return size


@pytest.mark.parametrize("name", ["finetune", "instruct", "bert", "allreduce", "rollout"])
def test_the_manual_s_setting_finds_the_gangs_that_the_annotations_do(name):
    (settings,) = manifests("workloads.md", "infer:")
    assert Objects(*workload(name)).gangs() == [(4, 4)]
    plain = Objects(*with_annotations(workload(name), {}))
    assert plain.gangs() == []
    assert plain.gangs(settings["gangs"]["infer"]) == [(4, 4)]


@pytest.mark.parametrize(
    ("spec", "status", "size"),
    [
        ({}, {}, 4),
        ({"completions": 2}, {}, 2),
        ({"completions": 10}, {"succeeded": 5}, 4),
        ({}, {"succeeded": 3}, 1),
        ({}, {"succeeded": 4}, 1),
        ({"completions": 7}, {"succeeded": 1, "failedIndexes": "1,3-5"}, 2),
        ({"completions": None}, {"active": 1}, 4),
        ({"completions": None}, {"active": 2, "succeeded": 1}, 2),
    ],
)
def test_a_job_needs_its_parallelism_or_what_remains(spec, status, size):
    (job,) = workload("pretrain")
    assert Objects(job | {"spec": job["spec"] | spec, "status": status}).size() == size


def staged_jobset():
    """As Trainer's runtimes for MPI: an initializer, the nodes, and then a launcher with GPUs."""
    (jobset,) = workload("finetune")
    (workers,) = jobset["spec"]["replicatedJobs"]
    launcher = deepcopy(workers) | {"name": "launcher", "replicas": 1}
    launcher["template"]["spec"] |= {"parallelism": 1, "completions": 1}
    jobset["spec"]["replicatedJobs"] = [
        {"name": "data", "template": {"spec": {"template": NO_GPUS}}},
        workers | {"dependsOn": [{"name": "data", "status": "Complete"}]},
        launcher | {"dependsOn": [{"name": "workers", "status": "Ready"}]},
    ]
    return jobset


def test_a_jobset_needs_the_stages_that_have_begun_and_not_ended():
    jobset = staged_jobset()
    objects = Objects(jobset)
    _, first, second, launcher = jobset_jobs(jobset, also=["workers", "launcher"])
    assert objects.gangs() == []
    objects.store(first)
    assert objects.gangs() == [(2, 4)]
    objects.store(second)
    assert objects.gangs() == [(4, 4)]
    objects.store(launcher)
    assert objects.gangs() == [(5, 5)]
    first["status"] = {"succeeded": 1}
    second["status"] = {"conditions": [{"type": "Failed", "status": "True"}]}
    assert objects.size() == 2
    first["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z"
    assert objects.size() == 3


def test_a_jobset_that_starts_in_order_does_not_wait_for_its_later_jobs():
    (jobset,) = workload("finetune")
    objects = Objects(jobset)
    jobset["spec"]["replicatedJobs"].append(jobset["spec"]["replicatedJobs"][0] | {"name": "late"})
    assert objects.size() == 8
    jobset["spec"]["startupPolicy"] = {"startupPolicyOrder": "InOrder"}
    assert objects.size() == 4


@pytest.mark.parametrize(
    ("master", "infer", "size"),
    [
        ({}, (), 3),
        ({}, ["kubeflow"], 4),
        ({BY: "none"}, ["kubeflow"], 3),
        ({BY: " Kubeflow"}, (), 4),
    ],
)
def test_only_the_templates_whose_pods_join_are_counted(master, infer, size):
    (job,) = workload("bert")
    role = job["spec"]["pytorchReplicaSpecs"]["Master"]
    role["template"] = role["template"] | {"metadata": {"annotations": master}}
    assert Objects(job).gangs(infer) == [(size, size)]


def test_an_annotation_that_admission_adds_counts_every_template():
    objects = Objects(*with_annotations(workload("bert"), {}))
    for pod in objects.pods:
        pod["metadata"]["annotations"][BY] = "kubeflow"
    assert objects.gangs() == [(4, 4)]


@pytest.mark.parametrize(
    ("spec", "status", "size"),
    [
        ({"elasticPolicy": {"minReplicas": 2}}, {}, 2),
        ({"runPolicy": {"schedulingPolicy": {"minAvailable": 3}}}, {}, 3),
        ({}, {"replicaStatuses": {"Worker": {"succeeded": 2}}}, 2),
    ],
)
def test_a_pytorch_job_may_need_fewer_than_its_replicas(spec, status, size):
    (job,) = workload("bert")
    assert Objects(job | {"spec": job["spec"] | spec, "status": status}).size() == size


@pytest.mark.parametrize(("policy", "size"), [("AtStartup", 5), ("WaitForWorkersReady", 4)])
def test_a_launcher_with_gpus_is_awaited_unless_it_waits_for_the_workers(policy, size):
    (job,) = workload("allreduce")
    roles = job["spec"]["mpiReplicaSpecs"]
    roles["Launcher"]["template"] = roles["Worker"]["template"]
    job["spec"]["launcherCreationPolicy"] = policy
    assert Objects(job).gangs() == [(size, size)]


def test_each_replica_of_a_ray_group_is_a_gang():
    (cluster,) = workload("rollout")
    (group,) = cluster["spec"]["workerGroupSpecs"]
    cluster["spec"]["workerGroupSpecs"] += [
        group | {"groupName": "pairs", "replicas": 2, "numOfHosts": 2},
        group | {"groupName": "lone", "numOfHosts": 1},
    ]
    assert Objects(cluster).gangs() == [(4, 4), (2, 2), (2, 2)]


@pytest.mark.parametrize("version", ["v1beta2", "v1beta1"])
@pytest.mark.parametrize(
    ("status", "size"),
    [
        ({}, 4),
        ({"admission": {"podSetAssignments": [{"name": "main", "count": 3}]}}, 3),
        ({"reclaimablePods": [{"name": "main", "count": 3}]}, 1),
    ],
)
def test_a_workload_needs_what_kueue_admitted_and_has_not_taken_back(version, status, size):
    (job,) = manifests("kueue.md", "{name: main, image")
    template = job["spec"]["template"]
    template["metadata"]["annotations"]["kueue.x-k8s.io/workload"] = "w"
    pod_sets = [
        {"name": "main", "count": 4, "template": template},
        {"name": "submitter", "count": 1, "template": NO_GPUS},
    ]
    admitted = {"apiVersion": f"kueue.x-k8s.io/{version}", "kind": "Workload", "status": status}
    admitted |= {"metadata": {"name": "w"}, "spec": {"podSets": pod_sets}}
    assert Objects(job, admitted).size() == size


@pytest.mark.parametrize("version", ["v1beta1", "v1alpha2"])
def test_kubernetes_own_pod_group_gives_its_least_count(version):
    group, pod = workload("ring")
    objects = Objects(group | {"apiVersion": f"scheduling.k8s.io/{version}"}, pod, pod)
    assert objects.gangs() == [(2, 2)]
    group["spec"]["schedulingPolicy"] = {"basic": {}}
    assert objects.size() == 1


def test_a_pod_group_s_own_topology_is_not_silently_dropped():
    group, pod = workload("ring")
    group["spec"]["schedulingConstraints"] = {"topology": [{"key": "rack"}]}
    assert "put fabricfit.io/gang-domain on the pods" in Objects(group, pod).size()
    pod["metadata"]["annotations"] = {"fabricfit.io/gang-domain": "required"}
    assert Objects(group, pod).size() == 2

    objects = Objects(*workload("distill"))
    (group,) = (each for each in objects.by_path.values() if each["kind"] == "PodGroup")
    group["spec"]["networkTopology"] = {"mode": "soft"}
    assert objects.size() == 4
    group["spec"]["networkTopology"] = {"mode": "hard"}
    assert "topology constraint" in objects.size()


def test_a_stateful_set_that_could_never_be_led_is_told_so():
    (servers,) = workload("shards")
    objects = Objects(servers)
    objects.store(pod_of(servers, "shards-1", servers["spec"]["template"]))
    servers["spec"]["ordinals"] = {"start": 1}
    assert objects.size() == 4
    servers["spec"]["podManagementPolicy"] = "OrderedReady"
    assert "set its podManagementPolicy to Parallel" in objects.size()


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda it, _: it.by_path.clear(), "has no JobSet"),
        (lambda _, jobset: jobset["metadata"].update(uid="another"), "has no JobSet"),
        (lambda it, _: it.refusals.update(jobsets=403), "let it get jobsets.jobset.x-k8s.io"),
        (lambda it, _: it.refusals.update(batch=403), "let it list jobs.batch"),
        (lambda _, jobset: jobset["spec"].update(replicatedJobs=[]), "calls for no such pods"),
        (lambda _, jobset: jobset["spec"].update(replicatedJobs=7), "calls for no such pods"),
    ],
)
def test_a_size_that_cannot_be_read_gives_the_reason_and_the_annotation(spoil, told):
    (jobset,) = workload("finetune")
    objects = Objects(jobset)
    spoil(objects, jobset)
    assert told in objects.size()
    assert objects.size().endswith("put fabricfit.io/gang-size on the pods")


def test_an_owner_of_another_kind_needs_a_stated_size():
    objects = Objects(*workload("pretrain"))
    for pod in objects.pods:
        pod["metadata"]["ownerReferences"][0] |= {"apiVersion": "apps/v1", "kind": "ReplicaSet"}
    assert objects.size().startswith("belongs to a ReplicaSet")


def test_a_passing_failure_is_left_for_the_caller_to_retry():
    objects = Objects(*workload("pretrain"))
    objects.refusals["jobs"] = 503
    with pytest.raises(ApiError):
        objects.size()
