"""Who is evicted for a lone pod."""

import pytest

from extender.core.holds import Purpose
from extender.core.policies.actions import Evict, PlaceHolds, Requeue
from tests.core.policies.world import World, apart, gang_of, near

WEB = {"labels": {"app": "web"}}


def victims(running, gpus=4, *, priority=10, prepare=None, **options):
    """`running` maps each set in use on one node to its pod's options."""
    world = World("a")
    for devices, each in running.items():
        world.run(devices or "no-gpus", "a", devices, **each)
    if prepare:
        prepare(world)
    world.wait("urgent", gpus, priority=priority, **options)
    world.settle()
    return world.evicted


@pytest.mark.report(28, 29)
@pytest.mark.parametrize(
    ("running", "evicted"),
    [
        pytest.param({"0": {}, "1": {}, "4": {"priority": 5}}, {"0", "1"}, id="lowest priority"),
        pytest.param({"0": {}, "1": {}, "4": {}}, {"4"}, id="fewest"),
        pytest.param({"0": {"age": 900}, "4": {"age": 9}}, {"4"}, id="least work done"),
        pytest.param({"0": {"priority": 10}, "4": {"priority": 11}}, set(), id="no equals"),
        pytest.param(
            {"0": {"priority": 10}, "1": {}, "4": {"priority": 9}}, {"4"}, id="not in vain"
        ),
        pytest.param({"0": {"terminating": True}, "4": {}}, set(), id="room is on its way"),
    ],
)
def test_the_cheapest_victims_that_clear_a_set_go(running, evicted):
    assert victims(running) == evicted


def test_a_pod_that_may_not_preempt_evicts_nobody():
    assert victims({"0": {}, "4": {}}, preemptionPolicy="Never") == set()


def test_nobody_is_evicted_where_the_scheduler_has_not_passed_the_node():
    assert victims({"0": {}, "4": {}}, feasible=()) == set()


def test_the_set_is_held_before_its_pods_are_evicted():
    world = World("a")
    world.fill("a", "0 4 5")
    world.wait("urgent", 4, priority=10)
    kinds = [type(action) for action in world.settle()]
    assert kinds.index(PlaceHolds) < kinds.index(Evict)
    assert world.holds(Purpose.PREEMPTION) == ["a:0123"]


def test_victims_that_are_needed_for_cpu_go_too_and_no_more_of_them():
    running = {"0": {"cpu": 8}, "4": {"cpu": 8, "priority": 5}, "": {"cpu": 40}}
    assert victims(running, cpu=16) == {"0"}
    assert victims(running, cpu=32) == {"0", "no-gpus"}
    assert victims(running, cpu=65) == set()


@pytest.mark.parametrize(("allowed", "evicted"), [(1, set()), (2, {"0", "1"})])
def test_a_budget_is_charged_for_all_the_victims_together(allowed, evicted):
    running = {"0": WEB, "1": WEB, "4": {"priority": 10}}
    assert victims(running, prepare=lambda world: world.budget("web", allowed)) == evicted


@pytest.mark.report(50)
def test_a_pod_that_is_not_ready_costs_its_healthy_budget_nothing():
    running = {"0": WEB, "4": WEB | {"ready": False}}
    assert victims(running, prepare=lambda w: w.budget("web", 0, spares_unready=True)) == {"4"}
    assert victims(running, prepare=lambda w: w.budget("web", 0)) == set()


def test_a_budget_that_opens_starts_the_preemption():
    world = World("a")
    world.fill("a", "0 4", **WEB)
    world.budget("web", 0)
    world.wait("urgent", 4, priority=10)
    world.settle()
    assert not world.evicted
    world.budget("web", 1)
    world.settle()
    assert len(world.evicted) == 1


@pytest.mark.report(46)
def test_preemptors_that_cannot_share_a_node_evict_on_one_each():
    world = World(*"abcd")
    for node in "abcd":
        world.fill(node, "0 2 4 6")
    for number in range(4):
        world.wait(f"web{number}", 2, priority=10, affinity=apart("web"), **WEB)
    world.settle()
    assert sorted(name[0] for name in world.evicted) == [*"abcd"]


@pytest.mark.report(50)
@pytest.mark.parametrize("key", ["kubernetes.io/hostname", "zone"])
def test_the_anti_affinity_of_a_pod_that_stays_rules_its_node_out(key):
    world = World()
    for node in "ab":
        world.node(node, labels={"zone": node})
    world.fill("a", "0 4")
    world.fill("b", "0 1 4 5")
    world.run("loner", "a", priority=99, affinity=apart("web", key))
    world.wait("urgent", 4, priority=10, **WEB)
    world.settle()
    assert {name[0] for name in world.evicted} == {"b"}


def test_a_pod_that_the_preemptor_must_be_near_is_spared():
    running = {"0": {"labels": {"app": "db"}}, "4": {}, "5": {}}
    assert victims(running, affinity=near("db")) == {"4", "5"}


@pytest.mark.report(49)
def test_affinity_knows_namespaces():
    elsewhere = {"0": {}, "4": {}, "": {"namespace": "other", "priority": 99, **WEB}}
    assert victims(elsewhere, affinity=apart("web"))
    assert not victims(elsewhere, affinity=apart("web", namespaces=["other"]))


def test_evicting_one_member_costs_its_whole_gang():
    def fleet(size):
        world = World("a", "b")
        member = {"annotations": gang_of("g", size)}
        world.run("g0", "a", "0", **member)
        world.run("g1", "b", "0123", **member)
        world.run("g2", "b", "45", **member)
        world.fill("a", "4 5")
        world.run("stays", "b", "6", priority=99)
        world.change_node("b", cordoned=True)
        return world

    for size, gpus, evicted in [
        (3, 4, {"a-4", "a-5"}),
        (2, 4, {"g0"}),  # It has one member more than it needs.
        (3, 8, {"a-4", "a-5", "g0", "g1", "g2"}),
    ]:
        world = fleet(size)
        world.wait("urgent", gpus, priority=10)
        world.settle()
        assert world.evicted == evicted


def test_a_stale_word_of_the_scheduler_is_renewed_before_anybody_is_evicted():
    world = World("a")
    world.fill("a", "0 4", **WEB)
    world.budget("web", 0)
    world.wait("urgent", 4, priority=10)
    world.settle(60)
    world.budget("web", 1)
    world.settle()
    assert (world.evicted, len(world.did(Requeue))) == (set(), 1)
    world.refuse("urgent")
    world.settle()
    assert len(world.evicted) == 1


def test_the_hold_outlasts_a_restart_and_a_slow_victim_and_then_serves():
    world = World("a")
    world.fill("a", "0 4 5")
    world.wait("urgent", 4, priority=10)
    world.settle()
    world.restart()
    world.refuse("urgent")
    world.settle(900)
    assert (world.evicted, world.holds()) == ({"a-0"}, ["a:0123"])
    world.delete("a-0")
    world.wait("small", 4)
    assert world.schedule("small") is None
    assert world.schedule("urgent") == ("a", "0123")
    world.settle()
    assert not world.holds()
