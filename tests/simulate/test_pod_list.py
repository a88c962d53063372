import json
import subprocess
import sys

import pytest

from extender.core.pod import Workload
from extender.lab.binaries import kubernetes_binary
from extender.runtime.errors import UserError
from extender.simulate.trace import Task

JOBSET = {"jobset.sigs.k8s.io/jobset-name": "train"}


def at(hour):
    return f"2025-03-03T{hour:02}:00:00Z"


def pod(name, created=0, start=1, end=2, labels=None, **limits):
    limits = limits or {"nvidia.com/gpu": "8"}
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": at(start or 0)}
    state = {"terminated": {"finishedAt": at(end)}} if end else {"running": {}}
    ran = {
        "phase": "Succeeded" if end else "Running",
        "conditions": [scheduled],
        "containerStatuses": [{"state": state}],
    }
    metadata = {"name": name, "uid": name, "namespace": "vision", "labels": labels}
    return {
        "kind": "Pod",
        "metadata": metadata | {"creationTimestamp": at(created)},
        "spec": {"nodeName": start and "hgx-1", "containers": [{"resources": {"limits": limits}}]},
        "status": ran if start else {"phase": "Pending"},
    }


def listed(*items):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": items}, indent=4)


def test_a_pod_arrives_when_created_and_runs_from_its_binding(read):
    trace = read(listed(pod("a"), pod("b", 2, 3, 6, **{"amd.com/gpu": "2"})))
    assert trace.tasks == [
        Task(0, 0, 3600, Workload(8, "vision")),
        Task(1, 7200, 10_800, Workload(2, "vision")),
    ]


def test_what_is_left_out_or_cut_short_is_counted(read):
    mig = "nvidia.com/mig-1g.10gb"
    text = listed(
        pod("running", end=None),
        pod("pending", created=4, start=None),
        pod("web", cpu="1"),
        pod("sliced", **{mig: "2"}),
    )
    trace = read(text)
    assert trace.adjusted == {"still running, and taken to end where the trace does": (1, 24)}
    assert trace.left_out == {
        "never ran in the trace": (1, 0),
        "asked for no GPU": (1, 0),
        f"asked for {mig}, which --column gpus={mig} would read": (1, 2),
    }
    assert [task.gpus for task in read(text, columns=[f"gpus={mig}"]).tasks] == [2]


def test_a_gpus_memory_is_not_taken_for_a_count(read):
    shared = pod("a", **{"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3000"})
    assert [task.gpus for task in read(listed(shared)).tasks] == [1]


@pytest.mark.parametrize(
    "labels", [JOBSET, {"fabricfit.io/gang": "train", "fabricfit.io/gang-size": "2"}]
)
def test_the_pods_of_a_gang_that_ran_side_by_side_are_one_job(read, labels):
    first = [pod(name, labels=labels) for name in "ab"]
    retry = [pod(name, 2, 3, 5, labels) for name in "cd"]
    tasks = read(listed(*first, *retry)).tasks
    assert [(task.submit, task.runtime, task.pods) for task in tasks] == [
        (0, 3600, 2),
        (7200, 7200, 2),
    ]


def test_lists_taken_on_several_days_may_be_joined_and_the_last_word_counts(read):
    text = listed(pod("a", end=None)) + listed(pod("a", end=5), pod("b"))
    assert [task.runtime for task in read(text).tasks] == [4 * 3600, 3600]


def test_only_pods_are_read_whether_or_not_they_name_their_kind(read):
    bare = {key: value for key, value in pod("a").items() if key != "kind"}
    template = {key: pod("b")[key] for key in ("metadata", "spec")}
    owner = {"kind": "Job", "metadata": {}, "spec": {"template": template}, "status": {}}
    assert len(read(listed(bare, owner)).tasks) == 1


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (listed(), "no pods in it"),
        (listed(pod("a"))[:-9], "is not JSON"),
        (listed(pod("a") | {"spec": None}), "pod 'a' is not as the API server gives it"),
        (listed(pod("a", **{"nvidia.com/gpu": "many"})), "pod 'a' is not as the API server"),
        (listed(pod("a")).replace('"nodeName"', '"priority": Infinity, "x"'), "pod 'a' is not"),
    ],
    ids=["empty", "cut off", "no spec", "no count", "no priority"],
)
def test_a_damaged_list_is_refused(read, text, complaint):
    with pytest.raises(UserError, match=complaint):
        read(text)


def test_the_real_kubectl_can_be_piped_in(lab):
    lab.add_node("hgx-1")
    lab.create_pod("bound", 4, node="hgx-1")
    lab.create_pod("waiting", 8)
    kubectl = kubernetes_binary("kubectl", "kubernetes-client")
    listing = [kubectl, "--kubeconfig", lab.kubeconfig, "get", "pods", "-A", "-o", "json"]
    command = [sys.executable, "-m", "extender", "simulate", "-", "--nodes", "1", "-o", "json"]

    result = json.loads(subprocess.check_output(command, input=subprocess.check_output(listing)))

    assert (result["trace"], result["jobs"]) == ("standard input", 1)
    assert result["not_replayed"] == {"never ran in the trace": 1}
