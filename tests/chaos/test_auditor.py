"""The auditor finds each kind of violation, in a history written by hand on the real API server."""

import time

import pytest

from extender.lab import ControlPlane, Lab
from tests.chaos.auditor import Rest, audit
from tests.chaos.room_auditor import RoomAuditor
from tests.chaos.world import READABLE_HISTORY

PODS = "/api/v1/namespaces/default/pods"


@pytest.fixture
def lab():
    """On a control plane of its own, since the auditor reads the history from the start."""
    with ControlPlane(READABLE_HISTORY) as plane, Lab(plane) as lab:
        yield lab


def verdict(lab):
    lab.add_namespace("drained")
    return audit(lab.plane.etcd.url, RoomAuditor())


def test_bad_assignments_leftovers_and_rests_with_nothing_to_judge_are_found(lab):
    lab.add_node("a", annotations={"fabricfit.io/withhold": {"7": str(time.time() - 100)}})
    for name, devices in {"fine": "01", "crooked": "34", "twice": "1", "late": "7"}.items():
        lab.create_pod(name, len(devices))
        lab.bind(name, "a", devices)
    lab.add_namespace("saturated")
    lab.annotate_node("a", {"fabricfit.io/status": {"version": 1, "active": [4]}})

    assert [" ".join(each.split()[:3]) for each in verdict(lab).violations] == [
        "crooked has the",
        "twice shares a",
        "late got the",
        "too few waited",
        "a is left",
    ]


def test_a_pod_that_sleeps_on_when_its_set_comes_free_is_found(lab):
    withheld = {"fabricfit.io/withhold": {"3": str(time.time())}}
    lab.add_node("a", annotations=withheld, labels={"nvidia.com/gpu.clique": "r.1"})
    for name, devices in {"half": "4567", "lone": "0"}.items():
        lab.create_pod(name, len(devices))
        lab.bind(name, "a", devices)
    pair = lab.create_pod("pair", 2)
    lab.create_pod("whole", 8)
    for name in ("gang-0", "gang-1"):
        lab.create_pod(name, 2, annotations={"fabricfit.io/gang": "g", "fabricfit.io/gang-size": 2})
    lab.add_namespace("saturated")

    hold = {"holds": [{"devices": ["2", "3"], "key": pair["metadata"]["uid"]}]}
    lab.annotate_node("a", {"fabricfit.io/withhold": None, "fabricfit.io/hold": hold})
    lab.add_namespace("released")

    lab.bind("pair", "a", "23")
    lab.annotate_node("a", {"fabricfit.io/hold": None})
    lab.force_delete("half")
    lab.add_namespace("fragmented")

    auditor = verdict(lab)
    assert auditor.violations == [
        "pair waits beside a set that fits, once released",
        "nobody was woken once released",
        "gang-0 waits beside a set that fits, once fragmented",
    ]
    assert auditor.rests["saturated"] == Rest(judged={2: 3, 8: 1}, woken=0, idle=2)
    assert auditor.rests["fragmented"] == Rest(judged={2: 2, 8: 1}, woken=1, idle=5)


def test_a_useless_hold_a_vain_eviction_and_gangs_that_are_wronged_are_found(lab):
    for node in "ab":
        lab.add_node(node, labels={"nvidia.com/gpu.clique": "r.1", "pool": node})
    for name, node, chip in [("victim", "a", "0"), ("low-a", "a", "1"), ("low-b", "b", "1")]:
        lab.create_pod(name, 1)
        lab.bind(name, node, chip)
    stranger = lab.create_pod("stranger", 8, nodeSelector={"pool": "none"})
    hold = {"holds": [{"devices": ["7"], "key": stranger["metadata"]["uid"]}]}
    for stored in (hold, None):
        lab.annotate_node("b", {"fabricfit.io/hold": stored})
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": "victim"}}
    lab.api.post(f"{PODS}/victim/eviction", eviction)
    lab.delete("low-a")
    marked = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
    lab.api.patch(f"{PODS}/low-a/status", {"status": {"conditions": [marked]}})
    for gang, size, priority in [("urgent", 8, 100), ("half", 1, 0)]:
        notes = {"fabricfit.io/gang": gang, "fabricfit.io/gang-size": 2}
        for number in range(2):
            lab.create_pod(f"{gang}-{number}", size, annotations=notes, priority=priority)
    lab.bind("half-0", "b", "2")
    lab.add_namespace("saturated")

    assert [each for each in verdict(lab).violations if "too few" not in each] == [
        "b is held for stranger, which cannot run there",
        "victim was evicted in vain",
        "gang half runs in part, once saturated",
        "urgent-0 could preempt for 8 GPUs, once saturated",
    ]
