"""Nominating nodes for a backlog, under the real scheduler."""

import random

import pytest

from extender.lab import h100, hold_true, pod, wait_for
from tests.e2e.verbs import Caller, assert_valid_and_exclusive, metric

ON_ANY_FLEET = {"plan_ahead_from": 1}


def nominated(lab):
    return {
        each["metadata"]["name"]: each["status"].get("nominatedNodeName") for each in lab.pods()
    }


def plan(lab, pods, *offered, timeout="1h"):
    """Have a backlog planned before any scheduler runs, by asking about its first pod."""
    extender = lab.start_extender(ON_ANY_FLEET | {"reservation_timeout": timeout})
    first, *rest = lab.create_pods(pods)

    def all_planned():
        Caller(lab, extender).filter(first, *offered)
        return metric(extender, "fabricfit_nominations_total") >= len(rest)

    wait_for(all_planned, "the backlog to be planned")
    return extender


def test_a_planned_burst_still_fills_every_board_exactly(lab):
    sizes = [1, 1, 2, 4] * 30 + [8] * 10
    random.Random(1).shuffle(sizes)
    lab.add_nodes(40)
    extender = lab.start_extender(ON_ANY_FLEET)
    lab.create_pods(pod(f"p{number}", size) for number, size in enumerate(sizes))
    lab.start_scheduler(extender)
    assert len(assert_valid_and_exclusive(lab.wait_all_bound(), h100())) == 40 * 8


def test_plans_keep_to_the_nodes_that_the_scheduler_allowed_for_such_pods(lab):
    nodes = lab.add_nodes(4)
    plan(lab, [pod(f"p{number}", 1) for number in range(12)], *nodes[2:])
    assert set(nominated(lab).values()) == {None, *nodes[2:]}


def test_a_wrong_guess_only_falls_back_to_the_search(lab):
    nodes = lab.add_nodes(4)
    extender = plan(lab, [pod(f"p{number}", 1) for number in range(12)], *nodes)
    guessed = set(nominated(lab).values()) - {None}
    for node in guessed:
        lab.api.patch(f"/api/v1/nodes/{node}", {"spec": {"unschedulable": True}})
    lab.start_scheduler(extender)
    taken = assert_valid_and_exclusive(lab.wait_all_bound(), h100())
    assert {node for node, _ in taken} == set(nodes) - guessed


def test_plans_give_way_to_a_pod_that_the_scheduler_takes_first(lab):
    lab.add_node("a")
    lab.add_node("b")
    extender = plan(lab, [pod(f"p{number}", 1) for number in range(16)], "a", "b")
    lab.create_pod("urgent", 4, priority=100)
    caller = Caller(lab, extender)
    assert caller.passes("urgent", "a") == ["a"]
    assert caller.bind("urgent", "a") == ""


def test_a_scheduler_that_has_not_seen_a_nomination_yet_binds_at_the_first_try(lab):
    nodes = lab.add_nodes(2)
    extender = plan(lab, [pod(f"p{number}", 1) for number in range(12)], *nodes)
    stale, caller = lab.pod("p5"), Caller(lab, extender)
    del stale["status"]["nominatedNodeName"]
    stale["metadata"]["resourceVersion"] = "1"
    (node,) = caller.passes(stale, *nodes)
    assert caller.bind(stale, node) == ""
    assert metric(extender, 'fabricfit_binds_total{outcome="conflict"}') == 0


def test_filter_does_not_confirm_a_plan_for_a_chip_that_was_withheld_since(lab):
    nodes = lab.add_nodes(12)
    extender = plan(lab, [pod(f"p{number}", 8) for number in range(12)], *nodes)
    caller, homes = Caller(lab, extender), nominated(lab)
    lab.annotate_node(homes["p5"], {"fabricfit.io/withhold": "0"})
    withheld = 'fabricfit_withheld_gpus{resource="nvidia.com/pgpu"}'
    wait_for(lambda: metric(extender, withheld) == 1, "the extender to hear of the chip")
    assert caller.passes("p4", homes["p4"]) == [homes["p4"]]
    assert caller.passes("p5", homes["p5"]) == []


def test_filter_does_not_confirm_a_plan_for_a_pod_that_has_joined_a_gang_since(lab):
    nodes = lab.add_nodes(2)
    extender = plan(lab, [pod(f"p{number}", 1) for number in range(12)], *nodes)
    lab.annotate_pod("p5", {"fabricfit.io/gang": "late", "fabricfit.io/gang-size": "2"})
    assert Caller(lab, extender).passes("p5", nominated(lab)["p5"]) == []


def test_no_plan_takes_a_set_that_is_held_for_a_lower_priority(lab):
    nodes = lab.add_nodes(3)
    hold = {"devices": list("01234567"), "for": "spare", "key": "size:nvidia.com/pgpu=4"}
    hold |= {"why": "defrag", "deadline": "2999-01-01T00:00:00Z", "priority": 0}
    lab.annotate_node(nodes[2], {"fabricfit.io/hold": {"version": 1, "holds": [hold]}})
    extender = lab.start_extender(ON_ANY_FLEET)
    first, *_ = lab.create_pods(pod(f"p{number}", 8, priority=10) for number in range(12))

    def planned():
        Caller(lab, extender).filter(first, *nodes)
        return set(nominated(lab).values()) - {None}

    wait_for(planned, "a plan")
    hold_true(lambda: nodes[2] not in nominated(lab).values(), "no plan for the held set")


def test_a_nomination_is_withdrawn_if_the_scheduler_says_nothing_of_the_pod(lab):
    plan(lab, [pod(f"p{number}", 1) for number in range(12)], *lab.add_nodes(2), timeout="3s")
    for number in range(8):  # What is left is no backlog, so it is not planned again.
        lab.force_delete(f"p{number}")
    wait_for(lambda: not any(nominated(lab).values()), "the nominations to be withdrawn", 20)


MISSING_VOLUME = [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]


@pytest.mark.report(41)
def test_pods_that_cannot_run_lose_their_nominations_and_free_the_boards(lab):
    nodes = lab.add_nodes(13)
    stuck = [pod(f"stuck{number}", 8, volumes=MISSING_VOLUME) for number in range(12)]
    extender = plan(lab, [pod("first", 8), *stuck], *nodes)
    lab.start_scheduler(extender)
    lab.create_pods(pod(f"late{number}", 8) for number in range(12))
    for number in range(12):
        lab.wait_bound(f"late{number}")


@pytest.mark.report(41)
def test_a_nomination_left_by_an_earlier_process_is_withdrawn(lab):
    lab.add_node("a")
    lab.create_pod("stuck", 8, volumes=MISSING_VOLUME, preemptionPolicy="Never", priority=0)
    nomination = {"status": {"nominatedNodeName": "a"}}
    lab.api.patch("/api/v1/namespaces/default/pods/stuck/status", nomination)
    lab.start_scheduler(lab.start_extender())
    lab.wait_refused("stuck")
    lab.create_pod("late", 8)
    lab.wait_bound("late")
    assert nominated(lab)["stuck"] is None
