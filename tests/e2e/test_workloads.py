"""The manifests of docs/workloads.md and docs/gb200.md under the real kube-scheduler."""

from collections import Counter

import pytest

from extender.lab import h100, is_valid_set
from extender.records.boards import board_topology
from tests.doubles.workloads import (
    CLIQUE,
    LWS,
    create,
    leader_worker_set_pods,
    manifests,
    publish_channels,
    with_annotations,
    workload,
)
from tests.e2e.room import mark_ready
from tests.e2e.workloads import (
    GPU,
    add_racks,
    apply,
    members,
    wait_held_back,
    wait_placed,
    wait_racks,
)

DOMAIN = "fabricfit.io/gang-domain"
INFERRED = ["finetune", "instruct", "bert", "allreduce", "rollout"]
GANGS_OF_FOUR = ["pretrain", "shards", *INFERRED, "llm", "distill"]


@pytest.mark.report(59)
def test_each_tool_s_job_starts_whole_in_one_rack_and_never_in_part(lab):
    add_racks(lab, small=3)
    lab.start_controllers("job", "statefulset")
    extender, _ = lab.start_fabricfit()
    apply(lab, *map(workload, GANGS_OF_FOUR))
    for name in GANGS_OF_FOUR:
        wait_held_back(lab, name, 4, "room for 3")

    # A gang would not wait for a rack to be complete, so the extender sees them all at once.
    extender.kill()
    add_racks(lab, tiny=2, **{f"rack{number}": 4 for number in range(len(GANGS_OF_FOUR))})
    extender.start()

    racks = {name: set(wait_racks(lab, name, 4)) for name in GANGS_OF_FOUR}
    assert {name: len(each) for name, each in racks.items()} == dict.fromkeys(GANGS_OF_FOUR, 1)


@pytest.mark.report(59)
def test_an_inferred_gang_spans_racks_unless_it_requires_one(lab):
    add_racks(lab, a=3, b=2)
    lab.start_controllers("job")
    (settings,) = manifests("workloads.md", "infer:")
    lab.start_fabricfit(settings)
    apply(lab, *(with_annotations(workload(name), {DOMAIN: "required"}) for name in INFERRED))
    for name in INFERRED:
        wait_held_back(lab, name, 4, "in one domain")

    (first,), (second,) = workload("pretrain"), workload("pretrain")
    second["metadata"]["name"] = "again"
    apply(lab, [first])
    assert set(wait_racks(lab, "pretrain", 4)) == {"a", "b"}
    apply(lab, [second])
    wait_held_back(lab, "again", 4, "room for 1")


def test_a_gang_waits_whole_while_its_owner_cannot_be_read(lab):
    add_racks(lab, a=4)
    proxy = lab.proxy()
    lab.start_fabricfit(via=proxy)
    with proxy.refuse("GET", "/pytorchjobs/", 403):
        apply(lab, workload("bert"))
        remedy = "let it get pytorchjobs.kubeflow.org, or put fabricfit.io/gang-size on the pods"
        wait_held_back(lab, "bert", 4, remedy)
    assert wait_racks(lab, "bert", 4) == ["a"] * 4


def test_a_stateful_set_that_makes_one_pod_at_a_time_is_led_to_a_rack_that_holds_it(lab):
    add_racks(lab, small=3, rack=4)
    lab.start_controllers("statefulset")
    lab.start_fabricfit({"gangs": {"leader_wait": "200ms"}})
    (servers,) = workload("shards")
    del servers["spec"]["podManagementPolicy"]
    apply(lab, [servers])
    for index in range(4):
        assert wait_racks(lab, "shards", index + 1) == ["rack"] * (index + 1)
        mark_ready(lab, f"shards-{index}")


@pytest.mark.report(60)
def test_the_subgroups_of_a_leader_worker_set_take_a_rack_each(lab):
    add_racks(lab, a=3, b=2)
    lab.start_fabricfit()
    (lws,) = workload("llm")
    lws["metadata"]["annotations"] = {f"{LWS}/subgroup-exclusive-topology": CLIQUE}
    lws["spec"]["leaderWorkerTemplate"]["subGroupPolicy"] = {"subGroupSize": 2}
    apply(lab, [lws])
    assert wait_racks(lab, "llm", 4) in (list("aabb"), list("bbaa"))


@pytest.mark.report(60)
@pytest.mark.parametrize("exclusive", [True, False])
def test_a_leader_without_gpus_does_not_choose_its_workers_rack(lab, exclusive):
    add_racks(lab, a=3, b=2)
    lab.start_fabricfit()
    (lws,) = manifests("workloads.md", "name: routed")
    if not exclusive:
        del lws["metadata"]["annotations"], lws["spec"]["leaderWorkerTemplate"]["subGroupPolicy"]
    first, *workers = leader_worker_set_pods(create(lab.api, lws))
    first["spec"]["nodeSelector"] = {CLIQUE: "b.1"}
    lab.create_pods([first])
    lab.wait_bound("routed-0")
    lab.create_pods(workers)
    assert wait_racks(lab, "routed", 3) == ["a"] * 3


@pytest.mark.report(60)
def test_an_exclusive_leader_without_gpus_takes_a_rack_that_has_room_for_its_workers(lab):
    add_racks(lab, a=3, b=2, c=4)
    lab.start_fabricfit()
    (lws,) = manifests("workloads.md", "name: routed")
    del lws["spec"]["leaderWorkerTemplate"]["subGroupPolicy"]
    lws["metadata"]["annotations"] = {f"{LWS}/exclusive-topology": CLIQUE}
    first, *workers = leader_worker_set_pods(create(lab.api, lws))
    term = {"matchExpressions": [{"key": CLIQUE, "operator": "In", "values": ["b.1"]}]}
    first["spec"]["affinity"]["nodeAffinity"] = {  # Or it would take the right rack by luck.
        "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "preference": term}]
    }
    lab.create_pods([first])
    node = lab.node(lab.wait_bound("routed-0")["spec"]["nodeName"])
    assert node["metadata"]["labels"][CLIQUE] == "a.1"
    for worker in workers:  # As the controller does.
        worker["spec"]["nodeSelector"] = {CLIQUE: "a.1"}
    lab.create_pods(workers)
    assert wait_racks(lab, "routed", 3) == ["a"] * 3


@pytest.mark.report(60)
def test_a_lone_pod_leaves_an_idle_rack_whole(lab):
    add_racks(lab, tray(), rack=2)
    lab.add_node("spare", h100(GPU))
    lab.start_fabricfit()
    lab.create_pod("lone", 1, resource=GPU)
    assert lab.wait_bound("lone")["spec"]["nodeName"] == "spare"


def test_a_virtual_machine_and_a_kata_pod_get_valid_sets(lab):
    lab.add_node("hgx")
    lab.start_fabricfit()
    kata = {"metadata": {"name": "kata-qemu-nvidia-gpu"}, "handler": "kata-qemu-nvidia-gpu"}
    lab.api.create({"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"} | kata)
    apply(lab, workload("workstation"), workload("sandbox"))
    for name, size in {"virt-launcher-workstation": 2, "sandbox": 4}.items():
        devices = lab.wait_assignment(name)["devices"]
        assert len(devices) == size
        assert is_valid_set(h100(), devices)


def tray():
    return board_topology("gb200", resource=GPU).model_dump(mode="json", by_alias=True)


def test_a_job_of_64_trays_takes_four_racks_under_one_spine_and_a_channel_on_each_tray(lab):
    if lab.plane.minor_version < 34:
        pytest.skip("ResourceClaims are stable from Kubernetes 1.34")
    arm = {"key": "kubernetes.io/arch", "value": "arm64", "effect": "NoSchedule"}
    trays = []
    # The racks of 16 are the tighter fit, but there are too few of them.
    for rack, size in {"n1": 18, "n2": 18, "n3": 18, "n4": 18, "s1": 16, "s2": 16}.items():
        labels = {CLIQUE: f"{rack}.1", "example.com/spine": rack[0], arm["key"]: "arm64"}
        trays += lab.add_nodes(size, tray(), prefix=rack, labels=labels, taints=[arm])
    repair = {"key": "repair", "effect": "NoSchedule"}
    lab.api.patch("/api/v1/nodes/n1-1", {"spec": {"taints": [repair]}})
    publish_channels(lab.api, trays)
    lab.start_controllers("job", "resourceclaim-controller")
    (settings,) = manifests("gb200.md", "topology_labels:")
    lab.start_fabricfit(settings)

    apply(lab, manifests("gb200.md", "kind: ComputeDomain"))

    assert "n1-1" not in wait_placed(lab, "frontier", 64)
    segments = Counter(
        (
            int(pod["metadata"]["annotations"]["batch.kubernetes.io/job-completion-index"]) // 16,
            pod["spec"]["nodeName"].partition("-")[0],
        )
        for pod in members(lab, "frontier")
    )
    assert list(segments.values()) == [16] * 4
    assert {rack for _, rack in segments} == {"n1", "n2", "n3", "n4"}
    claims = lab.api.items("/apis/resource.k8s.io/v1/resourceclaims")
    assert sum("allocation" in claim["status"] for claim in claims) == 64
