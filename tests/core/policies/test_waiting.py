"""What is done for a pod that may evict nobody: waking, look-ahead and the starvation guard."""

from dataclasses import replace

import pytest

from extender.core.holds import Purpose
from extender.core.policies.actions import Nominate, Requeue
from tests.core.policies.world import World

HOUR = 3600


def woken(actions):
    return [pod.name for each in actions if isinstance(each, Requeue) for pod in each.pods]


@pytest.mark.report(31)
def test_one_freed_set_wakes_the_most_urgent_pod_that_fits_and_no_other():
    world = World("a", preemption=False)
    world.fill("a", "0123 4567")
    for name, gpus, priority in [("old", 4, 0), ("urgent", 4, 5), ("huge", 8, 9)]:
        world.wait(name, gpus, priority=priority)
    assert woken(world.settle()) == []
    world.delete("a-0123")
    assert woken(world.settle()) == ["urgent"]
    assert woken(world.settle(3)) == ["old"], "the first did not come for it"


@pytest.mark.report(44)
def test_a_change_costs_as_many_turns_however_long_the_queue_is():
    def turns(queued):
        world = World()
        for pool in "ab":
            world.node(pool, labels={"pool": pool})
            world.fill(pool, "0 1 4")
        for number in range(queued):
            world.wait(f"p{number}", 4, age=HOUR, nodeSelector={"pool": "ab"[number % 2]})
        world.settle()
        before = world.turns
        world.delete("b-1")
        world.settle()
        return world.turns - before

    assert 0 < turns(200) == turns(20)


@pytest.mark.report(41)
def test_a_nomination_with_no_hold_behind_it_is_withdrawn():
    world = World("a")
    world.wait("p", 8, nominated="a", feasible=())
    world.settle()
    assert {(each.pod.name, each.node) for each in world.did(Nominate)} == {("p", None)}


def test_a_nomination_for_which_pods_are_leaving_stands_and_gets_a_hold():
    world = World("a")
    world.run("victim", "a", "0", terminating=True)
    world.wait("p", 8, nominated="a", priority=5)
    world.settle()
    assert (world.did(Nominate), world.holds(Purpose.PREEMPTION)) == ([], ["a:01234567"])


@pytest.mark.report(41)
@pytest.mark.parametrize(
    ("complaint", "held"),
    [('persistentvolumeclaim "data" not found', []), ("1 Insufficient cpu", ["a:01234567"])],
)
def test_a_nominee_gets_a_hold_only_if_the_scheduler_has_tried_nodes_for_it(complaint, held):
    world = World("a")
    world.run("victim", "a", "0", terminating=True)
    world.wait("p", 8, nominated="a", priority=5)
    world.ledger.begin_term(world.now)
    world.change_pod("p", unschedulable=f"0/1 nodes are available: {complaint}.", lacks_gpus=False)
    world.settle()
    assert world.holds(Purpose.PREEMPTION) == held
    assert bool(world.did(Nominate)) == (not held)


def draining(**options):
    """The low half comes clear once one pod has terminated. A pod of 4 waits."""
    world = World("a", **options)
    world.run("leaving", "a", "01", terminating=True)
    world.run("stays", "a", "4567", priority=99)
    world.wait("large", 4)
    world.settle()
    return world


@pytest.mark.parametrize(
    ("options", "priority", "gets"),
    [({}, 0, None), ({}, 1, ("a", "2")), ({"look_ahead": False}, 0, ("a", "2"))],
    ids=["kept off", "higher priority passes", "off"],
)
def test_look_ahead_keeps_small_pods_off_a_set_that_is_coming_clear(options, priority, gets):
    world = draining(**options)
    world.wait("small", 1, priority=priority)
    assert world.schedule("small") == gets


def test_a_pod_that_never_finishes_terminating_is_waited_for_only_so_long():
    world = draining()
    world.settle(59)
    assert world.holds(Purpose.LOOK_AHEAD) == ["a:0123"]
    world.settle(2)
    assert not world.holds()


@pytest.mark.report(42)
def test_look_ahead_holds_no_board_for_pods_that_cannot_use_it():
    world = World()
    for pool in "ab":
        world.node(pool, labels={"pool": pool})
        world.fill(pool, "01234567")
    world.wait("large", 8, nodeSelector={"pool": "a"})
    world.wait("small", 1, nodeSelector={"pool": "b"})
    world.settle()
    world.delete("b-01234567")
    assert world.schedule("small") == ("b", "0")


@pytest.mark.report(42)
def test_whatever_is_queued_a_small_pod_is_kept_from_an_idle_set_for_one_patience():
    world = World("a")
    world.fill("a", "01234567")
    for number in range(20):  # The scheduler passes the node for these, and never places them.
        world.wait(f"large{number}", 8)
    world.wait("small", 1)
    world.settle()
    world.delete("a-01234567")
    waited = 0
    while not world.schedule("small") and waited < 300:
        world.settle(1)
        waited += 1
    assert 0 < waited <= 61


@pytest.mark.parametrize(
    ("old", "newcomers", "kept"),
    [
        pytest.param("23 45", "01", True, id="the last set with no newcomer"),
        pytest.param("23 45", "", False, id="another set has none"),
        pytest.param("23 45 6", "01", False, id="it is mostly in use"),
    ],
)
def test_look_ahead_guesses_only_on_the_last_set_that_is_half_drained(old, newcomers, kept):
    world = World("a")
    world.fill("a", old, age=100)
    world.wait("large", 4)
    world.settle(1)
    world.fill("a", newcomers)
    world.wait("small", 1)
    assert (world.schedule("small") is None) == kept


@pytest.mark.parametrize(
    ("low", "high", "held"),
    [
        pytest.param({"age": 9 * HOUR}, {"age": 60}, "a:4567", id="young pods end sooner"),
        pytest.param({"age": 9 * HOUR, "duration": "9h40m"}, {"age": 60}, "a:0123", id="declared"),
        pytest.param({"age": 9 * HOUR, "duration": "8h"}, {"age": 60}, "a:4567", id="overrun"),
    ],
)
def test_the_guard_holds_the_set_that_should_drain_first(low, high, held):
    world = World("a")
    for devices, pod in (("0", low), ("4", high)):
        notes = {"fabricfit.io/expected-duration": pod["duration"]} if "duration" in pod else {}
        world.run(devices, "a", devices, age=pod["age"], annotations=notes)
    world.wait("large", 4)
    world.settle(1799)
    assert not world.holds()
    world.settle(1)
    assert world.holds(Purpose.STARVATION) == [held]


@pytest.mark.parametrize(("nodes", "share", "holds"), [(2, 0.1, 1), (20, 0.1, 2), (20, 0, 0)])
def test_the_share_caps_the_guard_but_leaves_a_small_fleet_one_hold(nodes, share, holds):
    world = World(starvation_share=share)
    for number in range(nodes):
        world.node(f"n{number}")
        world.fill(f"n{number}", "0")
    for number in range(5):
        world.wait(f"p{number}", 8, age=HOUR)
    world.settle()
    assert len(world.holds()) == holds


def test_a_pod_of_higher_priority_takes_the_share_from_one_of_lower():
    world = World("a", "b", preemption=False)
    world.fill("a", "0")
    world.fill("b", "0")
    world.wait("humble", 8, age=HOUR)
    world.settle()
    world.wait("urgent", 8, age=HOUR, priority=5)
    world.settle()
    assert [hold.holder for _, hold in world.ledger.holds()] == ["default/urgent"]


def test_after_its_hold_runs_out_a_pod_waits_again_for_the_next():
    world = World("a")
    world.fill("a", "0")
    world.wait("large", 8, age=HOUR)
    world.settle(4 * HOUR + 1)
    assert not world.holds()
    world.settle(1800)
    assert world.holds()


def test_starving_pods_cannot_take_turns_to_keep_a_set_idle_for_ever():
    world = World("a")
    world.fill("a", "0")
    for name in ("first", "second"):
        world.wait(name, 8, age=HOUR)
    world.settle(4 * HOUR + 59)
    assert not world.holds()
    world.settle(1)
    assert [hold.holder for _, hold in world.ledger.holds()] == ["default/second"]


@pytest.mark.report(49)
def test_a_short_hold_does_not_overwrite_a_long_one_on_the_same_set():
    world = World("a")
    world.run("slow", "a", "0")
    world.wait("large", 8, age=HOUR)
    world.settle()
    (long,) = [hold for _, hold in world.ledger.holds()]
    short = replace(long, purpose=Purpose.LOOK_AHEAD, deadline=world.now + 60)
    world.ledger.add_hold("a", short)
    world.settle(120)
    assert [hold for _, hold in world.ledger.holds()] == [long]


@pytest.mark.parametrize(
    "change",
    [{"cordoned": True}, {"withheld": {"3": "fan"}}, {"blocked": "why"}],
    ids=lambda change: next(iter(change)),
)
def test_a_hold_ends_with_its_purpose(change):
    world = World("a")
    world.fill("a", "0")
    world.wait("large", 8, age=HOUR)
    world.settle()
    assert world.holds()
    world.change_node("a", **change)
    world.settle()
    assert not world.holds()


def test_a_clear_set_that_the_scheduler_does_not_take_is_given_up():
    world = draining()
    world.delete("leaving")
    assert woken(world.settle()) == ["large"]
    world.settle(26)
    assert not world.holds()


@pytest.mark.parametrize("seconds", [1, 150, 299])
def test_the_set_that_is_due_to_end_first_drains_whatever_the_time_of_day(seconds):
    world = World("a")
    world.settle(seconds)
    world.fill("a", "0")
    world.fill("a", "4", annotations={"fabricfit.io/expected-duration": "1m"})
    world.wait("large", 4, age=HOUR)
    world.settle()
    assert world.holds() == ["a:4567"]
