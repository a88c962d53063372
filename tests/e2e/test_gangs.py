"""Gangs under the real kube-scheduler. The nodes are bare: nothing here needs a kubelet."""

import pytest

from extender.lab import h100, hold_true, is_valid_set, pod, wait_for
from tests.e2e.verbs import Caller, metric

CLIQUE = "nvidia.com/gpu.clique"
HOLD = "fabricfit.io/hold"
LWS = "leaderworkerset.sigs.k8s.io"
OWNED = {
    "ownerReferences": [
        {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
    ]
}


def add_rack(lab, name, nodes, **options):
    # Clique ids repeat between racks; only the whole value tells them apart.
    return lab.add_nodes(nodes, prefix=name, labels={CLIQUE: f"{name}.32766"}, **options)


def member(gang, index, size, gpus=8, **options):
    annotations = {"fabricfit.io/gang": gang, "fabricfit.io/gang-size": str(size)}
    return pod(f"{gang}-{index}", gpus, annotations=annotations, **options)


def create_gang(lab, gang, size, gpus=8, **options):
    lab.create_pods(member(gang, index, size, gpus, **options) for index in range(size))
    return [f"{gang}-{index}" for index in range(size)]


def nodes_of(lab, pods):
    return sorted(lab.wait_bound(name)["spec"]["nodeName"] for name in pods)


def racks_of(lab, pods):
    return {node.rpartition("-")[0] for node in nodes_of(lab, pods)}


def held_nodes(lab):
    nodes = (node["metadata"] for node in lab.api.items("/api/v1/nodes"))
    return {node["name"] for node in nodes if HOLD in node.get("annotations", {})}


def unbound(lab, pods):
    return not any(map(lab.node_of, pods))


def test_a_gang_takes_the_tightest_domain_or_nothing(lab):
    add_rack(lab, "big", 5)
    small = add_rack(lab, "small", 3)
    extender, _ = lab.start_fabricfit()

    six = create_gang(lab, "six", 6)
    for name in six:
        lab.wait_refused(
            name, "6 pods at once in one domain; the largest, big.32766, has room for 5"
        )
    assert unbound(lab, six)
    assert not held_nodes(lab)

    lab.create_pods(member("three", index, 3) for index in range(2))
    lab.wait_refused("three-0", "gang default/three has 2 of its 3 pods")
    assert unbound(lab, ["three-0", "three-1"])
    lab.create_pods([member("three", 2, 3)])
    assert nodes_of(lab, ["three-0", "three-1", "three-2"]) == small
    lab.wait_event("three-0", "GangPlaced")
    wait_for(lambda: not held_nodes(lab), "the holds to end")
    assert metric(extender, 'fabricfit_gang_waits{state="no_room"}') == 1
    assert metric(extender, "fabricfit_gang_starts_total") == 1

    lab.add_node("big-6", labels={CLIQUE: "big.32766"})
    assert racks_of(lab, six) == {"big"}


def test_single_pods_leave_an_empty_domain_whole(lab):
    add_rack(lab, "a", 3)
    add_rack(lab, "b", 3)
    add_rack(lab, "c", 3)
    lab.create_pod("first", 8)
    lab.bind("first", "b-2", map(str, range(8)))
    lab.start_fabricfit()

    for name in ("second", "third"):
        lab.create_pod(name, 8)
        assert racks_of(lab, [name]) == {"b"}

    gangs = [create_gang(lab, name, 3) for name in ("x", "y")]
    assert racks_of(lab, gangs[0]) | racks_of(lab, gangs[1]) == {"a", "c"}


def test_with_no_domains_two_gangs_take_turns(lab):
    lab.add_nodes(3)
    lab.start_fabricfit()
    lab.create_pods(member(gang, index, 2) for index in range(2) for gang in "ab")

    winner = wait_for(lambda: next((g for g in "ab" if lab.node_of(f"{g}-0")), None), "one gang")
    loser = "ab".replace(winner, "")
    nodes_of(lab, [f"{winner}-0", f"{winner}-1"])
    lab.wait_refused(f"{loser}-0", "the fleet has room for 1")
    assert unbound(lab, [f"{loser}-0", f"{loser}-1"])

    lab.finish(f"{winner}-0")
    assert len(set(nodes_of(lab, [f"{loser}-0", f"{loser}-1"]))) == 2


def test_a_replacement_gets_the_set_that_was_left_ahead_of_a_waiting_pod(lab):
    rack = add_rack(lab, "rack", 3)
    lab.start_fabricfit()
    gang = create_gang(lab, "train", 3)
    nodes_of(lab, gang)
    lab.create_pod("rival", 8)
    lab.wait_refused("rival")

    lab.finish("train-0", "Failed")
    lab.wait_refused("rival", "held for another pod")
    lab.create_pods([member("train", 3, 3)])
    assert nodes_of(lab, ["train-1", "train-2", "train-3"]) == rack

    # With its own node gone, the next one waits for its domain, although another has room.
    lab.force_delete("rival")
    add_rack(lab, "other", 3)
    lab.delete_node(lab.node_of("train-1"))
    lab.force_delete("train-1")
    lab.create_pods([member("train", 4, 3)])
    lab.wait_refused("train-4", "in its domain, rack.32766, which has room for 0")
    lab.finish("train-2")
    assert racks_of(lab, ["train-4"]) == {"rack"}


def test_no_member_binds_until_every_hold_is_stored_and_a_restart_loses_nothing(lab):
    rack = add_rack(lab, "rack", 3)
    proxy = lab.proxy()
    extender, _ = lab.start_fabricfit(via=proxy)

    with proxy.refuse("PATCH", "/nodes/rack-3", 500):
        gang = create_gang(lab, "train", 3)
        wait_for(lambda: held_nodes(lab) == {"rack-1", "rack-2"}, "two holds to be stored")
        hold_true(lambda: unbound(lab, gang), "no member to bind")
        extender.kill()

    with proxy.refuse("POST", "/train-[12]/binding", 429):
        extender.start()
        lab.wait_bound("train-0")
        extender.kill()
    lab.create_pod("rival", 8)
    extender.start()

    assert nodes_of(lab, gang) == rack
    assert not lab.node_of("rival")


def test_members_share_a_node_only_if_they_can_all_run_there(lab):
    for name in "abcde":
        add_rack(lab, name, 2, taints=[{"key": name, "effect": "NoSchedule"}])
    extender, _ = lab.start_fabricfit()
    term = {"labelSelector": {"matchLabels": {"app": "b"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    listener = pod("", 2)["spec"]["containers"][0] | {
        "ports": [{"containerPort": 80, "hostPort": 80}]
    }
    spread = term | {"labelSelector": {"matchLabels": {"app": "e"}}, "maxSkew": 1}
    spread["whenUnsatisfiable"] = "DoNotSchedule"
    options = {
        "a": {},
        "b": {"labels": {"app": "b"}, "affinity": apart},
        "c": {"containers": [listener]},
        "d": {"limits": {"cpu": 150}},
        "e": {
            "labels": {"app": "e"},
            "topologySpreadConstraints": [spread | {"nodeTaintsPolicy": "Honor"}],
        },
    }

    gangs = {
        name: create_gang(
            lab, name, 2, 2, tolerations=[{"key": name, "operator": "Exists"}], **more
        )
        for name, more in options.items()
    }

    assert {name: len(set(nodes_of(lab, pods))) for name, pods in gangs.items()} == {
        "a": 1,
        "b": 2,
        "c": 2,
        "d": 2,
        "e": 2,
    }
    first, second = (lab.assignment(name)["devices"] for name in gangs["a"])
    assert is_valid_set(h100(), first)
    assert is_valid_set(h100(), second)
    assert set(first).isdisjoint(second)
    assert metric(extender, "fabricfit_gang_plans_lost_total") == 0


def test_a_held_node_that_the_scheduler_stops_offering_leads_to_a_new_plan(lab):
    add_rack(lab, "small", 2)
    add_rack(lab, "big", 3)
    proxy = lab.proxy()
    lab.start_fabricfit(via=proxy)

    with proxy.refuse("PATCH", "/nodes/small-1", 500):
        gang = create_gang(lab, "train", 2)
        wait_for(lambda: held_nodes(lab) == {"small-2"}, "a plan in the small rack")
        taint = {"key": "repair", "effect": "NoSchedule"}
        lab.api.patch("/api/v1/nodes/small-2", {"spec": {"taints": [taint]}})
        assert racks_of(lab, gang) == {"big"}

    wait_for(lambda: not held_nodes(lab), "the holds to end")


def test_members_are_nominated_for_their_nodes_only_while_those_are_held(lab):
    rack = add_rack(lab, "rack", 2)
    extender = lab.start_extender({"plan_ahead_from": 1})
    gang = create_gang(lab, "train", 2)

    def nominations():
        return {lab.pod(name)["status"].get("nominatedNodeName") for name in gang}

    # In place of a scheduler, which would bind them too soon to see.
    caller = Caller(lab, extender)
    for name in gang:
        caller.filter(name, *rack)
    wait_for(lambda: nominations() == set(rack), "both to be nominated")

    lab.delete_node("rack-2")
    wait_for(lambda: nominations() == {None}, "the nominations to be withdrawn")
    wait_for(lambda: not held_nodes(lab), "the holds to end")


def test_a_gang_that_could_start_only_in_part_is_evicted_to_start_afresh(lab):
    add_rack(lab, "rack", 2)
    proxy = lab.proxy()
    lab.start_fabricfit({"gangs": {"stuck_timeout": "1s"}}, via=proxy)

    proxy.refuse("POST", "/train-1/binding", 429)
    create_gang(lab, "train", 2, metadata=OWNED)
    (taken,) = nodes_of(lab, ["train-0"])
    lab.delete_node("rack-1" if taken == "rack-2" else "rack-2")

    lab.wait_event("train-0", "could start only in part")
    assert lab.pod("train-0")["metadata"]["deletionTimestamp"]


def test_of_two_gangs_that_each_lack_the_other_s_gpus_the_younger_gives_way(lab):
    add_rack(lab, "rack", 2)
    for gang, node in [("elder", "rack-1"), ("younger", "rack-2")]:
        lab.create_pods([member(gang, 0, 2, metadata=OWNED)])
        lab.bind(f"{gang}-0", node, map(str, range(8)))
    lab.start_fabricfit({"gangs": {"stuck_timeout": "1s"}})
    bound_at = lab.pod("younger-0")["status"]["conditions"][0]["lastTransitionTime"]
    probe = "/api/v1/namespaces/default/pods?dryRun=All"
    wait_for(
        lambda: (
            lab.api.http.post(probe, json=pod("p")).json()["metadata"]["creationTimestamp"]
            > bound_at
        ),
        "the next second, so that new members count as replacements",
    )

    lab.create_pods(member(gang, 1, 2, metadata=OWNED) for gang in ("elder", "younger"))

    lab.wait_event("younger-0", "has the GPUs that gang default/elder lacks")
    lab.force_delete("younger-0")
    assert nodes_of(lab, ["elder-0", "elder-1"]) == ["rack-1", "rack-2"]


def lws_pod(name, index, size, gpus=8):
    labels = {f"{LWS}/name": name, f"{LWS}/group-index": "0", f"{LWS}/worker-index": str(index)}
    return pod(f"{name}-0-{index}", gpus, labels=labels, annotations={f"{LWS}/size": str(size)})


@pytest.mark.parametrize("worker_gpus", [8, 4])
def test_a_leader_starts_ahead_of_its_workers_with_room_held_for_them(lab, worker_gpus):
    add_rack(lab, "small", 2)
    rack = add_rack(lab, "rack", 3)
    extender, _ = lab.start_fabricfit({"gangs": {"leader_wait": "200ms"}})

    lab.create_pods([lws_pod("llm", 0, 3)])
    (leader,) = nodes_of(lab, ["llm-0-0"])
    wait_for(lambda: held_nodes(lab) == set(rack) - {leader}, "sets to be held for the workers")
    lab.create_pods(pod(f"rival-{index}", 8) for index in range(3))
    if worker_gpus == 8:
        extender.restart()
    wait_for(lambda: sum(bool(lab.node_of(f"rival-{i}")) for i in range(3)) == 2, "two rivals")

    lab.create_pods(lws_pod("llm", index, 3, worker_gpus) for index in (1, 2))
    assert racks_of(lab, ["llm-0-0", "llm-0-1", "llm-0-2"]) == {"rack"}
    wait_for(lambda: not held_nodes(lab), "the holds to end")


def test_kueue_s_groups_wait_for_their_gates_and_count_members_that_need_no_gpu(lab):
    add_rack(lab, "rack", 2)
    lab.start_fabricfit()
    group = {
        "labels": {"kueue.x-k8s.io/pod-group-name": "job"},
        "annotations": {"kueue.x-k8s.io/pod-group-total-count": "3"},
    }
    lab.create_pod("setup", 0, **group)
    lab.wait_bound("setup")
    lab.finish("setup")
    lab.create_pod("a", 8, **group)
    lab.create_pod("b", 8, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}], **group)

    lab.wait_refused("a", "has 2 of its 3 pods, and 1 more behind a scheduling gate")
    lab.api.patch("/api/v1/namespaces/default/pods/b", {"spec": {"schedulingGates": None}})

    assert nodes_of(lab, ["a", "b"]) == ["rack-1", "rack-2"]


def test_a_pod_group_may_be_installed_late_and_may_have_more_pods_than_it_needs(lab):
    add_rack(lab, "rack", 2)
    extender, _ = lab.start_fabricfit()
    names = ["a", "b", "c"]
    lab.create_pods(pod(name, 8, labels={"scheduling.x-k8s.io/pod-group": "mpi"}) for name in names)
    lab.wait_refused("a", "gang default/coscheduling/mpi has no PodGroup; create it")

    group = "scheduling.x-k8s.io"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    approved = {"api-approved.kubernetes.io": "unapproved, for a test"}
    lab.api.create(
        {
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": f"podgroups.{group}", "annotations": approved},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": "PodGroup", "plural": "podgroups"},
                "versions": [
                    {"name": "v1alpha1", "served": True, "storage": True, "schema": schema}
                ],
            },
        }
    )
    lab.api.create(
        {
            "apiVersion": f"{group}/v1alpha1",
            "kind": "PodGroup",
            "metadata": {"name": "mpi"},
            "spec": {"minMember": 2},
        }
    )

    wait_for(lambda: sum(bool(lab.node_of(name)) for name in names) == 2, "two members to bind")
    (spare,) = (name for name in names if not lab.node_of(name))
    lab.wait_event(spare, "needs room for 1 pod in its domain")
    assert "podgroups" not in extender.log()


def test_a_gang_that_cannot_start_is_told_why(lab):
    add_rack(lab, "rack", 2)
    proxy = lab.proxy()
    proxy.refuse("GET", "/podgroups/", 403)
    lab.start_fabricfit({"gangs": {"max_size": 4}}, via=proxy)
    isolated = member("isolated", 0, 1)
    isolated["metadata"]["annotations"]["fabricfit.io/own-partition"] = "true"

    lab.create_pods(
        [
            member("typo", 0, "two"),
            member("huge", 0, 5),
            member("split", 0, 2),
            member("split", 1, 3),
            member("picky", 0, 2),
            member("picky", 1, 2, nodeSelector={"no": "such"}),
            *(member("wide", index, 2, 16) for index in range(2)),
            pod("bare", 8, annotations={"fabricfit.io/gang": "bare"}),
            pod("unread", 8, labels={"scheduling.x-k8s.io/pod-group": "mpi"}),
            isolated,
        ]
    )

    for name, reason in {
        "typo-0": "bad size on pod typo-0; set fabricfit.io/gang-size to the number of pods",
        "huge-0": "has 5 pods, but the limit is 4",
        "split-0": "disagree on its size (2 and 3)",
        "picky-0": "kube-scheduler finds no node for its pod picky-1",
        "bare": "has no size; set fabricfit.io/gang-size",
        "unread": "let it get podgroups.scheduling.x-k8s.io",
        "isolated-0": "set nvlink.gang_partitions",
    }.items():
        lab.wait_refused(name, reason)
    # The scheduler's own count rejects these everywhere, so only an event can say it.
    lab.wait_event("wide-0", "the largest has room for 0")
    assert not held_nodes(lab)

    lab.annotate_pod("typo-0", {"fabricfit.io/gang-size": "1"})
    lab.wait_bound("typo-0")
