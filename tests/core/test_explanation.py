from functools import partial
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.cli.explain import explain_object
from extender.core.allocate import find_placement
from extender.core.explanation.remedies import KUEUE_PIN_REMEDY
from extender.core.holds import Restriction
from extender.lab import container, h100
from tests.doubles.holds import make_hold
from tests.doubles.pictured import NOW, World, gang_of, pinned_to, scattered, withholding

MESH = {
    "version": 1,
    "resource": "nvidia.com/pgpu",
    "devices": [{"id": str(number)} for number in range(8)],
    "meshes": [{"cells": [[str(number)] for number in range(8)], "sizes": [1, 2, 3, 4]}],
}

LEADER_OF_THREE = {
    f"leaderworkerset.sigs.k8s.io/{key}": value
    for key, value in {"name": "s", "group-index": "0", "worker-index": "0", "size": "3"}.items()
}


def told(world, pod="p", schedulers=""):
    return explain_object(world.snapshot, world.objects[pod], world.reasons(schedulers))


def one_node(**options):
    world = World()
    world.node("a", **options)
    return world


def status(**fields):
    return {"fabricfit.io/status": {"version": 1, **fields}}


@pytest.mark.report(40)
def test_a_pod_among_scattered_gpus_learns_the_smallest_pod_in_its_way():
    answer = told(scattered(), "big")
    assert (answer.state, answer.cause) == ("waiting", "fragmented")
    assert "4 GPUs free, but none usable" in answer.summary
    assert (answer.nearest[0].node, answer.nearest[0].devices) == ("b", ("4", "5", "6", "7"))
    assert "end or move default/b-2" in answer.remedies[0]
    assert any("fabricfit defrag" in remedy for remedy in answer.remedies)


@pytest.mark.parametrize(
    ("annotations", "cause", "remedy"),
    [
        (withholding("5=Xid 79"), "withheld", "fabricfit release a 5"),
        (status(blocked="the kubelet is away"), "blocked", "the kubelet is away"),
        (status(unavailable={"0": "a trunk link is down"}), "unavailable", "a trunk link is down"),
        (status(activeOnly=True, active=[1, 2]), "unavailable", "not active"),
        (withholding("gpu9"), "blocked", "matches no device"),
        ({"fabricfit.io/topology": "{"}, "bad_record", "Repair the record of a"),
    ],
)
def test_an_idle_node_that_cannot_serve_says_what_to_put_right(annotations, cause, remedy):
    world = one_node(annotations=annotations)
    world.pod("p", 8)
    answer = told(world)
    assert answer.cause == cause
    assert remedy in answer.remedies[0]


def test_the_idle_set_that_the_summary_speaks_of_is_named_even_if_others_are_nearer():
    world = one_node(annotations=withholding("5"))
    for name in "bcde":
        world.node(name)
        world.running(name, name, "0")
    world.pod("p", 8)
    answer = told(world)
    assert answer.cause == "withheld"
    assert [near.node for near in answer.nearest] == ["b", "c", "d", "a"]
    assert "chip 5" in answer.remedies[1]


@pytest.mark.parametrize(
    ("options", "cause", "remedy"),
    [
        ({"gpus": 3}, "no_such_size", "Ask for 2 or 4"),
        ({"gpus": 16}, "no_such_size", "gang"),
        ({"gpus": 1, "init": [container("i", 4)]}, "bad_pod", "Correct its resources"),
        ({"gpus": 1, "resource": "nvidia.com/gpu"}, "other_resource", "Ask for nvidia.com/pgpu"),
        ({"gpus": 1, "scheduler": "volcano"}, "wrong_scheduler", "schedulerName: fabricfit"),
        ({"gpus": 1, "nodeSelector": {"zone": "x"}}, "no_node_allowed", "nodeSelector"),
        ({"gpus": 1, "says": "Insufficient cpu"}, "scheduler", "scheduler's message"),
        ({"gpus": 1}, "scheduler", "is running"),
        ({"gpus": 1, "annotations": gang_of("g", 3)}, "gang", "Create the 2 missing pods"),
        ({"gpus": 1, "annotations": gang_of("g", "two")}, "gang", "Correct what the message"),
        ({"gpus": 8, "labels": LEADER_OF_THREE}, "gang", "at most 1 pod of 8 GPUs"),
    ],
)
def test_a_pod_that_waits_beside_an_idle_node_learns_what_to_change(options, cause, remedy):
    world = one_node()
    world.pod("p", **options)
    answer = told(world)
    assert (answer.state, answer.cause) == ("waiting", cause)
    assert remedy in " ".join(answer.remedies)


def test_a_scheduler_is_right_if_it_is_named_or_has_placed_a_pod_through_the_extender():
    world = one_node()
    world.pod("p", 1, scheduler="ours")
    assert told(world, schedulers="ours").cause == "scheduler"
    world.running("earlier", "a", "0", scheduler="ours")
    assert told(world).cause == "scheduler"


@pytest.mark.parametrize(
    ("options", "state", "words"),
    [
        ({"gpus": 0}, "no_gpus", "asks for none of nvidia.com/pgpu"),
        ({"gpus": 1, "schedulingGates": [{"name": "kueue"}]}, "gated", "Whoever set kueue"),
        ({"gpus": 1, "node": "a", "status": {"phase": "Succeeded"}}, "finished", "holds no GPUs"),
        (
            {
                "gpus": 1,
                "node": "a",
                "status": {"phase": "Failed", "reason": "UnexpectedAdmissionError"},
            },
            "finished",
            "refused to admit",
        ),
        ({"gpus": 1, "node": "a"}, "bound", "did not pass through fabricfit"),
        ({"gpus": 1, "node": "lost"}, "bound", "lost is gone"),
        ({"gpus": 1, "node": "a", "terminating": True}, "terminating", "keeps its GPUs"),
    ],
)
def test_a_pod_that_does_not_wait_is_explained_too(options, state, words):
    world = one_node()
    world.pod("p", **options)
    answer = told(world)
    assert (answer.state, answer.cause) == (state, "bypassed" if "refused" in words else None)
    assert words in " ".join([answer.summary, *answer.notes, *answer.remedies])


def test_a_bound_pod_hears_of_its_withheld_chip_and_of_who_is_next():
    world = one_node(annotations=withholding("1=ECC"))
    world.running("p", "a", "01")
    world.hold("a", "0123", "urgent")
    answer = told(world)
    assert (answer.summary, answer.devices) == ("it has GPUs 0,1 of a", ("0", "1"))
    assert answer.notes == [
        "Its chip 1 is withheld: ECC",
        "Its GPUs go to urgent next (preemption).",
    ]


def test_a_hold_is_room_coming_for_one_pod_and_an_obstacle_for_another():
    world = one_node()
    world.running("victim", "a", "0", terminating=True)
    world.pod("p", 8)
    world.pod("other", 4)
    world.hold("a", "01234567", "p")
    assert told(world).cause == "making_room"
    assert "default/victim" in told(world).remedies[0]
    assert told(world, "other").cause == "held"
    assert told(world, "other").nearest[0].holds[0].holder == "p"


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"priority": 5}, "a priority above 5"),
        ({"priority": 6}, "disruption budget"),
        ({"priority": 6, "preemptionPolicy": "Never"}, "Drop its preemptionPolicy"),
    ],
)
def test_advice_on_preemption_follows_the_priorities(options, advice):
    world = one_node()
    world.running("tenant", "a", "01234567", priority=5)
    world.pod("p", 1, **options)
    assert (told(world).cause, advice in told(world).remedies[1]) == ("full", True)


@pytest.mark.report(61)
@pytest.mark.parametrize(
    ("scheduler", "cause", "remedy"),
    [
        ("default-scheduler", "its schedulerName is default-scheduler", "schedulerName: fabricfit"),
        ("fabricfit", "bound with no assignment", "Leave nodeName out"),
    ],
)
def test_a_pod_that_bypassed_fabricfit_and_was_refused_is_not_told_just_to_try_again(
    scheduler, cause, remedy
):
    world = one_node()
    refused = {"phase": "Failed", "reason": "UnexpectedAdmissionError"}
    world.pod("p", 4, node="a", scheduler=scheduler, status=refused, owner="ReplicaSet")
    answer = told(world)
    assert (answer.cause, cause in answer.summary) == ("bypassed", True)
    assert remedy in answer.remedies[0]
    assert "its ReplicaSet's pod template" in answer.remedies[0]


@pytest.mark.report(58)
@pytest.mark.parametrize("notes", [{}, gang_of("g", 2)])
def test_a_pod_that_kueue_pinned_to_a_node_with_no_set_is_not_told_to_add_a_node(notes):
    world = one_node()
    world.node("idle")
    world.running("left", "a", "0")
    world.running("right", "a", "4")
    world.pod("mate", 4, **pinned_to("idle", notes))
    world.pod("p", 4, **pinned_to("a", notes))
    for answer in map(partial(told, world), ["p", "mate"] if notes else ["p"]):
        assert answer.cause == "pinned"
        assert "pinned it to a, which has no set for it: 6 GPUs free" in answer.summary
        assert "end or move default/left" in answer.remedies[0]
        assert answer.remedies[1:] == [f"{KUEUE_PIN_REMEDY}."]


def test_a_pod_learns_of_the_free_set_that_its_own_rules_keep_it_from():
    world = one_node()
    world.running("whole", "a", "01234567")
    world.node("b", taints=[{"key": "team", "effect": "NoSchedule"}])
    world.pod("p", 2)
    answer = told(world)
    assert (answer.cause, answer.summary) == ("full", "it allows 1 node: no GPU is free")
    assert (
        "on b, which is ruled out (the pod does not tolerate the taint team)" in answer.remedies[-1]
    )


def test_a_hold_that_gives_way_to_a_pod_is_not_why_it_waits():
    world = one_node()
    world.ledger.add_hold("a", make_hold("other", "01234567", deadline=NOW + 9, priority=5))
    world.pod("p", 8, priority=6)
    world.pod("low", 8, priority=5)
    assert (told(world).cause, told(world, "low").cause) == ("scheduler", "held")


def test_a_gang_whose_nodes_are_changing_hears_what_it_waits_for():
    world = one_node()
    world.member("p", 8, "g", 1)
    plan = {"why": "gang", "holder": "gang default/g", "deadline": NOW + 60}
    world.ledger.add_hold("a", make_hold("staged:uid-p", "01234567", **plan))
    world.ledger.add_restriction(
        "a", Restriction(source="nvlink", blocked="its interfaces are attaching")
    )
    assert told(world).cause == "making_room"
    assert told(world).summary.endswith("its interfaces are attaching")


def affinity(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def rule(key, operator, *values):
    return [{"key": key, "operator": operator, "values": values}]


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [
        ({}, {"east", "west"}),
        ({"nodeSelector": {"zone": "east"}}, {"east"}),
        (affinity({"matchExpressions": rule("zone", "NotIn", "east")}), {"west"}),
        (affinity({}, {"matchFields": rule("metadata.name", "In", "east")}), {"east"}),
        ({"tolerations": [{"key": "team", "value": "a"}]}, {"east", "west", "tainted"}),
        ({"tolerations": [{"key": "team", "value": "b"}]}, {"east", "west"}),
        ({"tolerations": [{"operator": "Exists"}], "nodeSelector": {"zone": "x"}}, {"cordoned"}),
    ],
)
def test_only_nodes_that_the_pod_allows_are_called_near(spec, allowed):
    world = World()
    world.node("east", labels={"zone": "east"})
    world.node("west", taints=[{"key": "soft", "effect": "PreferNoSchedule"}])
    world.node("tainted", taints=[{"key": "team", "value": "a", "effect": "NoSchedule"}])
    world.node("cordoned", cordoned=True, labels={"zone": "x"})
    world.pod("p", 2, **spec)
    assert {near.node for near in told(world).nearest} == allowed
    assert sum(tally.nodes for tally in told(world).nodes) == 4


@given(
    st.sampled_from([h100(), MESH]),
    st.lists(st.sampled_from("..uw"), min_size=8, max_size=8),
    st.sampled_from([1, 2, 4]),
)
def test_the_nearest_set_is_clear_exactly_when_the_extender_finds_a_seat(topology, states, size):
    world = World()
    withheld = ",".join(str(n) for n, state in enumerate(states) if state == "w")
    world.node("a", topology, annotations=withholding(withheld))
    for number in (n for n, state in enumerate(states) if state == "u"):
        world.running(f"t{number}", "a", str(number))
    world.pod("p", size)
    near, info = told(world).nearest[0], world.ledger.node_infos["a"]
    seat = find_placement(world.ledger, world.ledger.pods["uid-p"], None, NOW)
    assert near.clear == (seat is not None) == (told(world).cause == "scheduler")
    assert info.layout.board.is_valid(info.layout.mask(near.devices))
    if not withheld:
        masks = map(info.layout.mask, combinations("01234567", size))
        valid = filter(info.layout.board.is_valid, masks)
        assert len(near.pods) == min((mask & info.used).bit_count() for mask in valid)
