"""Placement under the real scheduler, on nodes with no kubelet."""

import json
import random

import pytest

from extender.lab import container, h100, hold_true, pod, wait_for
from extender.lab.components import shipped_scheduler_config
from extender.records.boards import board_topology
from tests.e2e.verbs import assert_valid_and_exclusive, metric, occupy


def prefer(node):
    term = {
        "matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]
    }
    rules = [{"weight": 100, "preference": term}]
    return {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": rules}}


def test_a_shuffled_burst_that_needs_exactly_200_boards_lands_completely(lab):
    sizes = [8] * 60 + [4] * 140 + [2] * 160 + [1] * 240
    random.Random(2).shuffle(sizes)
    lab.add_nodes(200)
    extender, scheduler = lab.start_fabricfit()
    lab.create_pods(pod(f"p{number}", size) for number, size in enumerate(sizes))

    assert len(assert_valid_and_exclusive(lab.wait_all_bound(), h100())) == 200 * 8
    attempts = lab.api.http.get(f"{scheduler.url}/metrics").text.splitlines()
    failed = sum(
        float(line.split()[-1])
        for line in attempts
        if line.startswith("scheduler_schedule_attempts_total") and '"scheduled"' not in line
    )
    assert failed <= 6
    assert metric(extender, 'fabricfit_binds_total{outcome="bound"}') == 600


@pytest.mark.report(36)
def test_boards_of_different_kinds_each_give_their_own_sets(lab):
    interleaved = json.loads(board_topology("hgx-h100").dump())  # Pairs 0+2, 1+3, 4+6, 5+7.
    crossing = json.loads(board_topology("hgx-a100-16gpu").dump())
    mesh = h100() | {
        "partitions": [],
        "meshes": [{"cells": [list("012"), list("345")], "sizes": [3]}],
    }
    for name, topology in {"a": interleaved, "b": crossing, "c": mesh}.items():
        lab.add_node(name, topology)
    occupy(lab, "a", "0")
    occupy(lab, "b", "0", "8")
    occupy(lab, "c", "012")
    lab.start_fabricfit()
    for name, size in {"a": 2, "b": 8, "c": 3}.items():
        lab.create_pod(name, size, nodeSelector={"kubernetes.io/hostname": name})

    assert lab.wait_assignment("a") | {"uid": ""} == {
        "version": 1,
        "uid": "",
        "node": "a",
        "resource": "nvidia.com/pgpu",
        "devices": ["1", "3"],
        "partition": 4,
    }
    assert lab.wait_assignment("b")["devices"] == ["4", "5", "6", "7", "12", "13", "14", "15"]
    assert lab.wait_assignment("c")["devices"] == ["3", "4", "5"]


@pytest.mark.report(12, 13, 14, 37)
def test_refusals_read_well_on_the_pod(lab):
    lab.add_node("a")
    occupy(lab, "a", "0", "2", "4", "6")
    lab.start_fabricfit()
    lab.create_pod("three", 3)
    lab.create_pod("four", "4000m")
    lab.create_pod("shrinking", 1, init=[container("warm-up", 2)])

    lab.wait_refused("three", "1 node(s): no 3-GPU partition; sizes are 1, 2, 4, 8")
    lab.wait_refused("four", "free, but not as one partition")
    lab.wait_refused("shrinking", "ask for 2 in both")
    # Only now, since it leaves "four" short by count, and that is another message.
    lab.create_pod("turns", 1, init=[container(f"step-{number}", 1) for number in range(3)])
    assert len(lab.wait_assignment("turns")["devices"]) == 1
    assert [lab.node_of(name) for name in ("three", "four", "shrinking")] == [None] * 3


def test_a_malformed_annotation_closes_only_its_node_and_mending_it_wakes_the_pod(lab):
    lab.add_node("bad", annotations={"fabricfit.io/withhold": "module:12"})
    lab.add_node("good")
    lab.start_fabricfit()
    lab.create_pod("first", 8)
    assert lab.wait_assignment("first")["node"] == "good"
    lab.create_pod("second", 8)
    lab.wait_refused("second", "fabricfit.io/withhold names 'module:12', which matches no device")
    lab.wait_event("bad", "module:12", kind="Node")
    lab.annotate_node("bad", {"fabricfit.io/withhold": None})
    assert lab.wait_assignment("second")["node"] == "bad"


def test_every_key_of_the_status_is_obeyed(lab):
    status = {
        "version": 1,
        "withheld": {"0": "Xid 79"},
        "held": {"some-other-pod": ["2"]},
        "activeOnly": True,
        "active": [3, 4, 5, 6],
        "unavailable": {"5": "training failed"},
        "blocked": "Fabric Manager is away",
    }
    lab.add_node("a", annotations={"fabricfit.io/status": status})
    lab.start_fabricfit()
    lab.create_pod("pair", 2)
    lab.wait_refused("pair", "Fabric Manager is away")
    lab.annotate_node("a", {"fabricfit.io/status": status | {"blocked": None}})
    assert lab.wait_assignment("pair")["devices"] == ["6", "7"]
    lab.create_pod("single", 1)
    lab.wait_refused("single", "not active")


def test_a_pod_that_the_scheduler_only_calls_insufficient_is_told_of_the_withheld_chip(lab):
    status = {"version": 1, "withheld": {"3": "Xid 79"}}
    lab.add_node(
        "a", annotations={"fabricfit.io/status": status}, allocatable={"nvidia.com/pgpu": 7}
    )
    lab.start_fabricfit()
    lab.create_pod("whole", 8, annotations={"fabricfit.io/expected-duration": "long"})
    lab.wait_refused("whole", "Insufficient")
    assert "on a, chip 3 (Xid 79)" in lab.wait_event("whole", "ChipWithheld")["message"]
    lab.wait_event("whole", "'long' is not a duration")


@pytest.mark.report(33)
def test_pods_are_packed_unless_they_prefer_otherwise_or_the_node_does(lab):
    shunned = [{"key": "retiring", "effect": "PreferNoSchedule"}]
    lab.add_node("shunned", taints=shunned)
    lab.add_node("busy")
    lab.add_nodes(3, prefix="idle")
    occupy(lab, "shunned", "0")
    occupy(lab, "busy", "0123")
    lab.start_fabricfit()

    def node_given(name, **spec):
        lab.create_pod(name, 1, **spec)
        return lab.wait_assignment(name)["node"]

    assert node_given("plain") == "busy"
    assert node_given("prefers-what-is-absent", affinity=prefer("nowhere")) == "busy"
    assert (
        node_given("tolerant", tolerations=[{"key": "retiring", "operator": "Exists"}]) == "shunned"
    )
    assert node_given("prefers-idle", affinity=prefer("idle-2")) == "idle-2"


@pytest.mark.report(33)
def test_the_shipped_configuration_sends_names_and_not_whole_nodes():
    assert shipped_scheduler_config()["extenders"][0]["nodeCacheCapable"] is True


def test_the_scheduler_may_send_whole_nodes_and_have_every_pod_scored(lab):
    lab.add_nodes(3)
    occupy(lab, "hgx-2", "0")
    lab.start_fabricfit(
        {"always_score": True}, edit=lambda c: c["extenders"][0].update(nodeCacheCapable=False)
    )
    lab.create_pod("pair", 2)
    assignment = lab.wait_assignment("pair")
    assert (assignment["node"], assignment["devices"]) == ("hgx-2", ["2", "3"])


@pytest.mark.report(32)
def test_the_one_node_that_fits_is_found_among_500_with_enough_free(lab):
    scattered = {"version": 1, "held": {"others": list("0246")}}
    lab.add_nodes(499, annotations={"fabricfit.io/status": scattered})
    lab.start_fabricfit()
    for name in ("a", "m", "z"):
        lab.add_node(name, annotations={"fabricfit.io/withhold": "0"})
        lab.create_pod(name, 4)
        assert lab.wait_assignment(name, timeout=20)["node"] == name
    assert shipped_scheduler_config()["percentageOfNodesToScore"] == 100


def test_unmanaged_nodes_pass_by_count_and_other_pods_are_left_alone(lab):
    lab.add_node("canary", labels={"fabricfit": "on"})
    lab.add_node("legacy", annotations={"fabricfit.io/topology": None})
    lab.start_fabricfit({"node_selector": "fabricfit=on"})
    lab.create_pod("three", 3)
    lab.create_pod("none", limits={"nvidia.com/pgpu": 0})
    lab.create_pod("pair", 2)
    assert lab.wait_assignment("pair")["node"] == "canary"
    assert lab.wait_bound("three")["spec"]["nodeName"] == "legacy"
    lab.wait_bound("none")
    assert lab.assignment("three") is lab.assignment("none") is None


@pytest.mark.report(31)
@pytest.mark.parametrize("release", ["finish", "force_delete", "unwithhold"])
def test_a_pod_is_woken_when_our_cache_hears_of_room_later_than_the_scheduler(lab, release):
    lab.add_node("a", annotations={"fabricfit.io/withhold": "2"})
    occupy(lab, "a", "0", "4", "6")
    proxy = lab.proxy()
    extender, _ = lab.start_fabricfit(via=proxy)
    lab.create_pods([pod("pair", 2), pod("also-a-pair", 2), pod("half", 4)])
    for name in ("pair", "also-a-pair", "half"):
        lab.wait_refused(name)

    def filter_calls():
        return metric(extender, 'fabricfit_request_duration_seconds_count{verb="filter"}')

    with proxy.hold_watches():
        before = filter_calls()
        if release == "unwithhold":
            lab.annotate_node("a", {"fabricfit.io/withhold": None})
        else:
            getattr(lab, release)("a-0")
        wait_for(lambda: filter_calls() >= before + 3, "the scheduler's retries, all in vain")
        hold_true(lambda: not lab.node_of("pair"), "a stale refusal", 0.5)

    wait_for(lambda: lab.node_of("pair") or lab.node_of("also-a-pair"), "one pair to land", 20)
    assert proxy.count("PATCH", "/pods/half/") == 0


@pytest.mark.report(19)
def test_a_node_that_keeps_rejecting_pods_is_rested(lab):
    lab.add_nodes(2)
    occupy(lab, "hgx-1", "0123")
    lab.start_fabricfit()
    rejection = {"status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"}}
    for name in ("first", "second"):
        lab.create_pod(name, 4)
        assert lab.wait_assignment(name)["node"] == "hgx-1"
        lab.api.patch(f"/api/v1/namespaces/default/pods/{name}/status", rejection)
    lab.wait_event("hgx-1", "Resting", kind="Node")
    lab.create_pod("third", 4)
    assert lab.wait_assignment("third")["node"] == "hgx-2"
    lab.create_pod("pinned", 4, nodeSelector={"kubernetes.io/hostname": "hgx-1"})
    lab.wait_refused("pinned", "resting because its kubelet keeps rejecting pods")
    assert lab.wait_assignment("pinned")["node"] == "hgx-1"


def test_only_a_pod_that_never_started_is_evicted_from_a_partition_that_will_not_activate(lab):
    status = {"version": 1, "unavailable": {"3": "training failed", "4": "training failed"}}
    lab.add_node("a", annotations={"fabricfit.io/status": status})
    occupy(lab, "a", "01", "23", "45")
    lab.api.patch("/api/v1/namespaces/default/pods/a-23/status", {"status": {"phase": "Running"}})
    away = {"version": 1, "blocked": "the fabric is away"}
    lab.add_node("b", annotations={"fabricfit.io/status": away | {"activates": True}})
    lab.add_node("needs-no-fabric", annotations={"fabricfit.io/status": away})
    occupy(lab, "b", "01")
    occupy(lab, "needs-no-fabric", "01")
    lab.start_extender({"activation_deadline": "1s"})
    assert "training failed" in lab.wait_event("a-01", "Evicted")["message"]
    assert "the fabric is away" in lab.wait_event("b-01", "Evicted")["message"]
    going = [
        each["metadata"]["name"] for each in lab.pods() if "deletionTimestamp" in each["metadata"]
    ]
    assert going == ["a-01", "b-01"]


def test_a_gang_that_is_pinned_to_unmanaged_nodes_passes_by_count(lab):
    lab.add_node("canary", labels={"fabricfit": "on"})
    lab.add_node("legacy", labels={"pool": "old"})
    lab.start_fabricfit({"node_selector": "fabricfit=on"})
    gang = {"fabricfit.io/gang": "g", "fabricfit.io/gang-size": "2"}
    lab.create_pods(pod(name, 2, annotations=gang, nodeSelector={"pool": "old"}) for name in "ab")
    assert {lab.wait_bound(name)["spec"]["nodeName"] for name in "ab"} == {"legacy"}
