import pytest

from extender.lab import ApiError, Lab, WaitTimeout, free_port, h100, is_valid_set, pod, wait_for
from extender.lab.manifests import STOCK_SCHEDULER


def test_the_stock_scheduler_counts_the_gpus_of_a_bare_node(lab):
    lab.add_node("hgx-1")
    lab.start_stock_scheduler()

    lab.create_pod("fits", 6, scheduler=STOCK_SCHEDULER)
    assert lab.wait_bound("fits")["spec"]["nodeName"] == "hgx-1"
    lab.create_pod("waits", 4, scheduler=STOCK_SCHEDULER)
    lab.wait_refused("waits", "Insufficient nvidia.com/pgpu")
    lab.wait_event("waits", "FailedScheduling")

    lab.finish("fits")
    assert len(lab.wait_all_bound()) == 2


def test_a_scheduler_does_not_wait_for_the_lease_of_a_killed_one(lab):
    lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/fabricfit"
    lab.add_node("hgx-1")
    scheduler = lab.start_scheduler(f"http://127.0.0.1:{free_port()}")
    first = lab.api.get(lease)["spec"]["holderIdentity"]

    scheduler.kill()
    scheduler.start()

    assert lab.api.get(lease)["spec"]["holderIdentity"] != first
    lab.create_pod("no-gpus")
    lab.wait_bound("no-gpus")


def test_chosen_controllers_run(lab):
    lab.start_controllers("job")
    template = {"spec": pod("", 2, restartPolicy="Never")["spec"]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "train"}}

    lab.api.create(job | {"spec": {"parallelism": 2, "template": template}})

    wait_for(lambda: len(lab.pods()) == 2, "the job's pods")


def test_nothing_is_left_of_an_earlier_lab(control_plane):
    with Lab(control_plane) as lab:
        lab.add_nodes(150)
        lab.add_namespace("team")
        stubborn = {"finalizers": ["example.com/never"]}
        lab.create_pod("a", 2, namespace="team", node="hgx-1", priority=7, metadata=stubborn)
        child = lab.run("sleeper", ["sleep", "600"])

    assert not child.running
    assert not lab.folder.exists()
    assert lab.pods() == lab.api.items("/api/v1/nodes") == []
    assert lab.api.find("/api/v1/namespaces/team") is None
    assert lab.api.find("/apis/scheduling.k8s.io/v1/priorityclasses/priority-7") is None
    assert lab.api.find("/apis/rbac.authorization.k8s.io/v1/clusterroles/system:kube-scheduler")


def test_a_pod_bound_token_names_its_node_and_has_no_rights_of_its_own(lab):
    lab.add_node("hgx-1")
    lab.api.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "agent"}})
    lab.create_pod("agent", node="hgx-1", serviceAccountName="agent")

    agent = lab.plane.client(lab.api.token("agent", pod="agent"))

    review = agent.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    extra = review["status"]["userInfo"]["extra"]
    assert extra["authentication.kubernetes.io/node-name"] == ["hgx-1"]
    with pytest.raises(ApiError, match=r"403.*cannot list"):
        agent.items("/api/v1/nodes")


def test_a_bound_pod_on_a_bare_node_terminates_until_it_is_forced(lab):
    lab.create_pod("a", 2)
    lab.bind("a", "hgx-1", ["0", "1"], partition=4)
    assert lab.assignment("a")["uid"] == lab.pod("a")["metadata"]["uid"]

    lab.delete("a")
    assert "deletionTimestamp" in lab.pod("a")["metadata"]
    lab.force_delete("a")
    assert not lab.exists("a")


def test_a_wait_that_times_out_says_what_it_wanted_and_what_it_saw(lab):
    lab.create_pod("a", 2)

    with pytest.raises(WaitTimeout, match="for pod a to be bound: it is Pending on no node"):
        lab.wait_bound("a", timeout=0.05)


@pytest.mark.parametrize(
    ("devices", "valid"),
    [("01", True), ("02", False), ("0123", True), ("2345", False), ("012", False), ("00", False)],
)
def test_the_judge_knows_partitions(devices, valid):
    assert is_valid_set(h100(), list(devices)) is valid


@pytest.mark.parametrize(
    ("devices", "valid"), [("ab", True), ("abef", True), ("bc", False), ("abcdef", False)]
)
def test_the_judge_knows_meshes(devices, valid):
    mesh = {"cells": [["a", "b"], ["c", "d"], ["e", "f"]], "sizes": [2, 4]}
    assert is_valid_set({"meshes": [mesh]}, list(devices)) is valid
