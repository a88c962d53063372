"""A plan that goes wrong after it is made must end, and must not cost more than it has."""

from dataclasses import replace

import pytest

from extender.core.holds import Purpose, gang_owner
from extender.core.membership import DomainRule
from extender.core.policies.actions import DropHolds, PlaceHolds
from extender.core.policies.reconcile import reconcile
from tests.core.policies.world import World, gang_of, near, spread
from tests.doubles.holds import make_hold

ALL = "01234567"


def drops(world):
    return [action.reason for action in world.did(DropHolds) if action.reason]


def test_a_gang_stops_evicting_pods_that_keep_coming_back():
    world = World("a")
    world.run("trainer", "a", ALL)
    world.run("cpu0", "a", cpu=10)
    world.gang("g", [8], priority=10, cpu=60)
    for number in range(10):
        world.settle(5)
        if f"cpu{number}" not in world.evicted:
            break
        world.delete(f"cpu{number}")
        world.run(f"cpu{number + 1}", "a", cpu=10)
    assert world.evicted == {"trainer", "cpu0", "cpu1", "cpu2"}
    assert world.says("g") == "waits because other pods keep taking the place of its victims"
    assert not world.holds()


@pytest.mark.parametrize(("kind", "evicted"), [("Job", {"trainer", "agent"}), ("DaemonSet", set())])
def test_a_daemonsets_pod_is_not_evicted_for_its_cpu(kind, evicted):
    world = World("a")
    world.run("trainer", "a", ALL)
    pod = world._pod("agent", 0, cpu=10, node="a")
    world.ledger.observe_pod(replace(pod, workload=pod.workload._replace(kind=kind)), world.now)
    world.gang("g", [8], priority=10, cpu=60)
    world.settle(1)
    assert world.evicted == evicted


def test_a_victim_that_never_terminates_is_planned_around():
    world = World()
    world.racks(a=2, b=2)
    for node in world.ledger.nodes:
        world.fill(node, ALL)
    world.gang("g", [8, 8], priority=10)
    world.settle(1)
    assert world.nodes_of("g") == ["a0", "a1"]
    world.delete(f"a1-{ALL}")
    world.settle(1200)
    world.refuse("g0")
    world.settle(1)
    assert drops(world) == [f"default/a0-{ALL} does not terminate"]
    assert world.nodes_of("g") == ["b0", "b1"]


def test_a_drained_set_stays_held_until_the_cpu_has_drained_too():
    world = World("a", starvation_after=100)
    world.run("x", "a", "0123", cpu=1, age=10)
    world.run("y", "a", "45", cpu=40, age=20)
    world.run("old", "a", "67", age=10**6)
    world.wait("big", 4, cpu=32, feasible=())
    world.settle(101)
    world.delete("x")
    world.settle(60)
    assert (world.holds(Purpose.STARVATION), drops(world)) == (["a:0123"], [])


def test_a_node_that_the_scheduler_once_declined_is_tried_again():
    world = World("a")
    world.fill("a", ALL)
    world.wait("big", 8, age=3600)
    world.settle(1)
    world.delete(f"a-{ALL}")
    world.settle(26)
    world.run("next", "a", "0")
    for holds in ([], [f"a:{ALL}"]):
        world.refuse("big")
        world.settle(600)
        assert world.holds() == holds


def test_no_room_is_made_by_removing_the_pod_that_affinity_needs():
    world = World("a")
    world.run("cache", "a", "0", labels={"app": "web"})
    world.fill("a", "4 5", terminating=True)
    world.run("hog", "a", cpu=50, terminating=True)
    world.wait("p", 4, cpu=30, affinity=near("web"), feasible=())
    world.settle(1)
    assert (world.holds(), drops(world)) == (["a:4567"], [])


def test_a_replacement_with_affinity_stays_in_its_segments_domain():
    world = World()
    for name in ("a0", "a1", "b0"):
        world.node(name, domain=name[0], labels={"zone": "z"})
    alike = {"annotations": gang_of("g", 2), "labels": {"app": "g"}, "affinity": near("g", "zone")}
    world.run("m0", "a0", ALL, **alike)
    world.fill("a1", "0")
    world.wait("m1", 8, **alike)
    for name in ("m0", "m1"):
        gang = world.ledger.pods[name].gang
        world.change_pod(
            name, gang=gang._replace(segment=0, segment_size=2, domain=DomainRule.PREFERRED)
        )
    world.refuse("m1")
    world.settle(1)
    assert not world.did(PlaceHolds)
    world.delete("a1-0")
    world.settle(1)
    assert world.nodes_of("g") == ["a1"]


@pytest.mark.parametrize("app", ["g", "other"])
@pytest.mark.parametrize("gpus", [0, 8])
def test_a_spread_does_not_hide_a_member_that_can_run_nowhere(app, gpus):
    world = World("a", "b")
    alike = {"annotations": gang_of("g", 2), "labels": {"app": "g"}}
    world.wait("g0", 8, topologySpreadConstraints=spread(app), **alike)
    stuck = world._pod("g1", gpus, topologySpreadConstraints=spread(app), **alike)
    complaint = 'persistentvolumeclaim "data" not found'
    world.ledger.observe_pod(replace(stuck, unschedulable=complaint), world.now)
    world.settle(1)
    assert world.schedule("g0") is None
    assert "its pod g1" in world.says("g")


def test_no_priority_takes_a_set_from_a_gang_that_is_being_bound():
    world = World("a", "b")
    world.gang("g", [8, 8])
    world.settle(1)
    assert world.schedule("g0")
    world.settle(30)
    world.wait("urgent", 1, priority=1, preemptionPolicy="Never")
    assert world.schedule("urgent") is None
    assert world.schedule("g1")


def test_priority_passes_through_a_gang_that_binds_nobody():
    world = World("a", "b")
    world.gang("g", [8, 8])
    world.settle(30)
    world.wait("urgent", 1, priority=1, preemptionPolicy="Never")
    assert world.schedule("urgent")


def test_a_gang_whose_last_binding_is_always_denied_gives_up_its_gpus():
    world = World("a", "b")
    world.gang("g", [8, 8])
    world.settle(1)
    world.schedule("g0")
    for _ in range(60):
        world.refuse("g1")
        world.ledger.deny(gang_owner("default/g"), "denied")
        world.settle(10)
    assert world.evicted == {"g0"}


def test_of_two_gangs_that_block_each_other_only_the_junior_is_evicted():
    world = World("a", "b")
    for gang, node, priority in [("senior", "a", 100), ("junior", "b", 0)]:
        alike = {"annotations": gang_of(gang, 2), "priority": priority, "preemptionPolicy": "Never"}
        world.run(f"{gang}0", node, ALL, **alike)
        world.wait(f"{gang}1", 8, age=5, **alike)
    world.settle(301)
    assert world.evicted == {"junior0"}


@pytest.mark.parametrize(("allowed", "evicted"), [(1, set()), (2, {"a", "b"})])
def test_a_stuck_gang_is_evicted_only_if_its_budget_can_spare_it_whole(allowed, evicted):
    world = World("a", "b")
    alike = {"annotations": gang_of("g", 3), "labels": {"app": "g"}}
    for node in "ab":
        world.run(node, node, ALL, **alike)
    world.budget("g", allowed)
    world.wait("last", 8, age=10, **alike)
    world.settle(310)
    assert world.evicted == evicted


def test_a_spare_member_that_fits_does_not_wait_behind_one_that_does_not():
    world = World("a")
    notes = gang_of("g", 1)
    world.run("first", "a", "0123", annotations=notes)
    world.wait("large", 8, annotations=notes, age=5)
    world.wait("small", 1, annotations=notes)
    world.settle(1)
    assert world.schedule("small")


def test_renaming_a_gangs_holds_leaves_nothing_more_to_rename():
    world = World("a")
    world.gang("g", [8])
    pod = world.ledger.pods["g0"]
    world.change_pod("g0", gang=pod.gang._replace(former_key="default/old"))
    old = gang_owner("default/old")
    world.ledger.add_hold("a", make_hold("gang:default/old", ALL, deadline=world.now + 100))
    world.settle()
    assert not world.ledger.holds_of(old)
    assert all(action.holds for action in world.did(PlaceHolds))


def test_a_node_that_is_deleted_during_a_review_costs_only_another_turn():
    world = World()
    world.racks(a=18)
    for node in world.ledger.nodes:
        world.fill(node, ALL)
    world.gang("g", [8] * 18, priority=10)
    world.settle(1)
    key = gang_owner("default/g")
    last = world.ledger.holds_of(key)[-1].node
    for action in reconcile(world.handle, key, world.now):
        if action is None and last in world.ledger.nodes:
            world.ledger.forget_node(last)
    world.settle(1)
    assert last not in world.ledger.nodes
    assert not world.holds()
