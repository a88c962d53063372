"""Making room for a gang: all of its sets, or none."""

import pytest

from extender.core.holds import Purpose
from extender.core.policies.actions import Evict, PlaceHolds
from tests.core.policies.world import MOVABLE, World, gang_of
from tests.doubles.holds import make_hold

HOUR = 3600
ALL = "01234567"


def busy_racks(sets, options=None, **counts):
    world = World(**(options or {}))
    world.racks(**counts)
    for node in world.ledger.nodes:
        world.fill(node, sets)
    return world


def start(world, gang):
    """The victims go, and the scheduler tries the members twice."""
    world.delete(*world.evicted)
    members = sorted(world.planned(gang))
    assert members
    world.settle()
    world.refuse(members[0])
    world.settle()
    return [world.schedule(name) for name in members]


@pytest.mark.report(51)
def test_a_gang_preempts_in_the_domain_whose_victims_cost_least():
    world = busy_racks("0", a=2, b=2, c=1)
    world.fill("a0", "1 2")
    world.gang("g", [8, 8], priority=10)
    kinds = [type(action) for action in world.settle()]
    assert kinds.index(PlaceHolds) < kinds.index(Evict)
    assert world.evicted == {"b0-0", "b1-0"}
    assert sorted(start(world, "g")) == [("b0", ALL), ("b1", ALL)]


@pytest.mark.parametrize("obstacle", ["priority", "budget", "never", "unvouched", "cpu"])
def test_a_gang_that_cannot_have_every_set_evicts_nobody(obstacle):
    world = busy_racks("0", a=2)
    peer = {"priority": 10} if obstacle == "priority" else {}
    world.run("last", "a1", "1", labels={"app": "web"}, **peer)
    world.budget("web", 0 if obstacle == "budget" else 1)
    world.run("daemon", "a1", cpu=60, priority=99)
    member = {
        "never": {"preemptionPolicy": "Never"},
        "unvouched": {"feasible": ["a0"]},
        "cpu": {"cpu": 8},
    }
    world.gang("g", [8, 8], priority=10, **member.get(obstacle, {}))
    world.settle()
    assert (world.evicted, world.holds()) == (set(), [])


def test_one_budget_is_charged_for_the_victims_of_every_node():
    world = World("a", "b")
    for node in "ab":
        world.fill(node, "0", labels={"app": "web"})
    world.budget("web", 1)
    world.gang("g", [8, 8], priority=10)
    world.settle()
    assert not world.evicted


def test_a_restart_between_the_holds_and_the_evictions_loses_nothing():
    world = busy_racks("0", a=2)
    world.gang("g", [8, 8], priority=10)
    world.settle()
    world.change_pod("a1-0", terminating=False)
    world.actions.clear()
    world.restart()
    world.settle()
    assert (world.evicted, world.nodes_of("g")) == ({"a1-0"}, ["a0", "a1"])


@pytest.mark.report(51)
def test_a_starvation_hold_of_lower_priority_gives_way_to_a_gang():
    world = busy_racks("0", a=2)
    world.wait("humble", 8, age=HOUR)
    world.settle()
    assert world.holds(Purpose.STARVATION)
    world.gang("g", [8, 8], priority=10)
    world.settle()
    assert world.nodes_of("g") == ["a0", "a1"]
    assert not world.holds(Purpose.STARVATION)


def test_sets_drain_for_a_starving_gang_in_one_domain_and_it_then_starts():
    world = busy_racks("0", a=1, b=2)
    world.gang("g", [8, 8], age=HOUR)
    world.settle()
    assert world.holds(Purpose.STARVATION) == [f"b0:{ALL}", f"b1:{ALL}"]
    world.delete("b0-0")
    world.settle(60)
    assert world.schedule("g0") is world.schedule("g1") is None
    world.delete("b1-0")
    assert all(start(world, "g"))


def test_a_node_that_empties_replaces_one_whose_pod_never_ends():
    world = busy_racks("0", a=3)
    world.gang("g", [8, 8], age=HOUR)
    world.settle()
    assert world.nodes_of("g") == ["a0", "a1"]
    world.delete("a2-0")
    world.settle()
    assert "a2" in world.nodes_of("g")


def test_two_gangs_never_each_hold_a_half():
    world = busy_racks("0", {"starvation_share": 1}, a=3)
    for name in "gh":
        world.gang(name, [8, 8], age=HOUR)
    world.settle()
    assert (len(world.planned("g")), len(world.planned("h"))) == (2, 0)


def test_a_gang_that_could_not_fit_an_empty_fleet_holds_nothing():
    world = busy_racks("0", a=2, b=2)
    world.gang("g", [8] * 3, age=HOUR, priority=10)
    world.settle(HOUR)
    assert (world.holds(), world.evicted) == ([], set())


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        pytest.param({}, False, id="an equal"),
        pytest.param({"priority": 1}, True, id="a higher priority"),
        pytest.param({"activeDeadlineSeconds": 600}, True, id="backfill"),
        pytest.param({"activeDeadlineSeconds": 2 * HOUR}, False, id="too long for backfill"),
    ],
)
def test_who_may_use_the_sets_that_drain_for_a_gang(options, passes):
    world = World("a", "b")
    world.run("long", "a", ALL, annotations={"fabricfit.io/expected-duration": "1h"})
    world.gang("g", [8, 8], age=HOUR)
    world.settle()
    world.wait("small", 1, **options)
    assert bool(world.schedule("small")) == passes


def test_a_backfilled_pod_leaves_the_plan_standing():
    world = World("a", "b")
    world.run("long", "a", ALL, annotations={"fabricfit.io/expected-duration": "1h"})
    world.gang("g", [8, 8], age=HOUR)
    world.settle(10)
    plan = list(world.ledger.holds())
    world.wait("small", 1, activeDeadlineSeconds=600)
    assert world.schedule("small")
    world.settle()
    assert [hold for _, hold in world.ledger.holds()] == [hold for _, hold in plan]


def test_look_ahead_holds_a_gangs_sets_while_their_pods_terminate():
    world = World("a", "b")
    world.run("leaving", "a", "0", terminating=True)
    world.gang("g", [8, 8])
    world.settle()
    assert world.holds(Purpose.LOOK_AHEAD) == [f"a:{ALL}", f"b:{ALL}"]


@pytest.mark.report(52)
def test_sets_that_were_freed_for_a_size_are_open_to_a_gang():
    world = World("a", "b")
    for node in "ab":
        hold = make_hold("size:nvidia.com/pgpu=8", ALL, why="defrag", deadline=world.now + 600)
        world.ledger.add_hold(node, hold)
    world.gang("g", [8, 8])
    world.settle()
    assert all(start(world, "g"))
    world.settle()
    assert not world.holds()


@pytest.mark.parametrize(("defrag", "moved"), [(False, 0), (True, 2)])
def test_the_extender_moves_pods_for_a_gang_only_if_it_is_told_to(defrag, moved):
    world = World(defrag=defrag)
    world.racks(a=2, b=1)
    for node in world.ledger.nodes:
        world.fill(node, "0", annotations=MOVABLE)
    world.gang("g", [8, 8])
    world.settle()
    assert len(world.evicted) == moved
    if defrag:
        assert world.holds() == [f"a0:{ALL}", f"a1:{ALL}", "b0:1", "b0:2"]
        assert all(start(world, "g"))


def test_of_two_gangs_that_block_each_other_the_younger_is_evicted():
    world = World("a", "b")
    for name, node, age in [("old", "a", 900), ("young", "b", 600)]:
        world.run(f"{name}0", node, ALL, age=age, annotations=gang_of(name, 2))
        world.wait(f"{name}1", 8, annotations=gang_of(name, 2))
    world.settle(301)
    assert world.evicted == {"young0"}


def test_a_gang_that_lacks_only_cpu_preempts_for_it_and_keeps_its_sets_meanwhile():
    world = World("a", "b")
    world.run("hog", "a", cpu=60)
    world.gang("g", [8, 8], cpu=8, priority=10)
    for name in ("g0", "g1"):
        world.change_pod(name, unschedulable="Insufficient cpu", lacks_gpus=False)
    world.settle(20)
    world.change_pod("g0", unschedulable="Insufficient cpu, and more")
    world.settle()
    assert (world.evicted, world.nodes_of("g")) == ({"hog"}, ["a", "b"])


@pytest.mark.parametrize("is_error", [False, True])
def test_the_schedulers_complaint_costs_a_gang_its_draining_sets_unless_it_is_an_error(is_error):
    world = busy_racks("0", a=2)
    world.gang("g", [8, 8], age=HOUR)
    world.settle(20)
    world.change_pod("g0", unschedulable="no", lacks_gpus=False, scheduler_error=is_error)
    world.settle()
    assert bool(world.holds()) == is_error
