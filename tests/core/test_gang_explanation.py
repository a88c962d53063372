"""What a gang is told. Each remedy is then followed, under the extender's own policies."""

import pytest

from extender.cli.scope import observe
from extender.core.explanation.pods import explain_pod
from extender.core.policies.actions import applying
from extender.core.policies.defrag import carry_out, plan_moves
from extender.core.status.gangs import admitted
from extender.core.status.waits import Reasons
from extender.core.steps import run
from extender.web.gauges import FleetCollector
from tests.core.policies.world import MOVABLE, World, gang_of


def told(world, pod="g0"):
    reasons = Reasons(observe(world.ledger, ""), world.now)
    return run(explain_pod(reasons, world.ledger.pods[pod]))


def remedy(world, words):
    return next((each for each in told(world).remedies if words in each), None)


def busy_racks(gang=None, **tenants):
    """A gang of 3 x 8. One pod is on each node of x, and on two of y's three nodes."""
    world = World(look_ahead=False)
    world.racks(x=3, y=3)
    for node in ("x0", "x1", "x2", "y0", "y1"):
        world.fill(node, "0", **{"priority": 5, "labels": {"app": "tenant"}, **tenants})
    world.gang("g", [8, 8, 8], **(gang or {}))
    return world


def recreate(world, **options):
    world.delete("g0", "g1", "g2")
    world.settle()
    world.gang("g", [8, 8, 8], **options)
    world.settle(5)


@pytest.fixture(params=["before the extender has planned it", "after"])
def world(request):
    world = busy_racks()
    if request.param == "after":
        world.settle(5)
    return world


@pytest.mark.report(66)
def test_a_gang_learns_its_need_the_nearest_domain_and_the_pods_on_all_of_its_nodes(world):
    answer = told(world)
    assert (answer.cause, answer.needs) == ("gang", "3 sets of 8 GPUs in one domain")
    assert answer.summary.endswith("3 pods at once in one domain; the largest, y, has room for 1")
    assert answer.nearest_domains == ["y"]
    in_the_way = {near.node: [each.pod for each in near.pods] for near in answer.nearest}
    assert in_the_way == {"y0": ["default/y0-0"], "y1": ["default/y1-0"], "y2": []}


def test_ending_the_pods_that_are_named_starts_it(world):
    assert remedy(world, "end") == "In y: end or move default/y0-0 and default/y1-0."
    world.delete("y0-0", "y1-0")
    world.settle(5)
    assert world.nodes_of("g") == ["y0", "y1", "y2"]


def test_the_priority_that_is_named_is_the_least_that_preempts(world):
    assert "a priority above 5, to preempt default/y0-0 and default/y1-0" in remedy(world, "prio")
    recreate(world, priority=5)
    assert not world.evicted
    recreate(world, priority=6)
    assert world.evicted == {"y0-0", "y1-0"}
    answer = told(world)
    assert (answer.cause, answer.nearest_domains) == ("making_room", ["y"])
    assert answer.summary.endswith("3 sets held in y (preemption); waiting for 2 pods to terminate")
    assert answer.remedies == [
        "Wait: the held GPUs are its own once they are clear of default/y0-0 and default/y1-0."
    ]


def test_no_priority_is_advised_against_a_disruption_budget(world):
    world.budget("tenant", 1)
    assert "No priority helps" in remedy(world, "priority")
    recreate(world, priority=1000)
    assert not world.evicted


def test_a_gang_that_may_not_preempt_is_told_so():
    world = busy_racks({"priority": 9, "preemptionPolicy": "Never"})
    assert remedy(world, "preempt").startswith("Drop its pods' preemptionPolicy: Never")


def test_defrag_is_advised_with_the_pods_to_mark_and_then_frees_the_domain(world):
    assert "annotate default/y0-0 and default/y1-0 with" in remedy(world, "defrag")
    for name in ("y0-0", "y1-0"):
        world.change_pod(name, movable=True)
    assert remedy(world, "defrag").endswith("--apply`, to move default/y0-0 and default/y1-0.")
    turn = admitted(observe(world.ledger, ""), "default/g", world.now)
    list(applying(world.handle, turn.key, carry_out(turn, run(plan_moves(turn))), world.now))
    assert world.nodes_of("g") == ["y0", "y1", "y2"]


def test_defrag_is_not_advised_where_the_pods_have_nowhere_to_land():
    world = World()
    world.racks(x=2, y=1, z=1)
    for node, sets in {"x0": "0123", "y0": "0 4", "z0": "0 4"}.items():
        world.fill(node, sets, annotations=MOVABLE)
    world.gang("g", [8, 8])
    assert remedy(world, "end or move default/x0-0123")
    assert not remedy(world, "defrag")


def test_spanning_domains_is_advised_only_once_it_would_start_the_gang(world):
    assert not remedy(world, "gang-domain")
    world.delete("x0-0", "x1-0")
    assert remedy(world, "fabricfit.io/gang-domain: preferred").endswith("It would start now.")
    recreate(world, notes={"domain": "preferred"})
    assert world.nodes_of("g") == ["x0", "x1", "y2"]


def test_a_gang_too_large_for_any_domain_is_promised_no_priority_and_no_move():
    world = World()
    world.racks(x=2, y=2)
    world.fill("x0", "0", annotations=MOVABLE)
    world.gang("g", [8] * 4)
    smaller, spanning = told(world).remedies
    assert smaller.endswith("at most 2 pods of 8 GPUs would fit in any one domain.")
    assert spanning.endswith("It would start once 1 pod had ended.")


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ({"withheld": {"5": "Xid 79"}}, "fabricfit release x1 5"),
        ({"cordoned": True}, "cordoned"),
        ({"blocked": "its plugin is away"}, "its plugin is away"),
        ({"unavailable": {0: "a trunk link is down"}}, "a trunk link is down"),
    ],
)
def test_a_gang_learns_what_is_out_of_service_in_the_only_domain_that_is_large_enough(
    trouble, words
):
    world = World()
    world.racks(x=3, y=2)
    world.change_node("x1", **trouble)
    world.gang("g", [8] * 3)
    answer = told(world)
    assert (answer.nearest_domains, [near.node for near in answer.nearest]) == (["x"], ["x1"])
    assert words in answer.remedies[0]


def test_a_replacement_is_judged_by_its_own_domain_and_no_member_is_in_its_way():
    world = World()
    world.racks(x=2, y=2)
    world.run("g1", "x0", "01234567", annotations=gang_of("g", 2))
    world.fill("x1", "0 4")
    world.wait("g0", 8, annotations=gang_of("g", 2))
    answer = told(world)
    assert answer.summary.endswith("in its domain, x, which has room for 0")
    assert answer.remedies[0] == "In x: end or move default/x1-0 and default/x1-4."


def test_what_only_the_extender_knows_of_a_gang_is_passed_on():
    world = World()
    world.racks(x=1)
    world.gang("g", [8])
    world.ledger.deny(next(iter(world.ledger.groups)), "a webhook says no")
    world.settle()
    assert "a webhook says no" in told(world).summary


def test_explaining_changes_nothing(world):
    before = world.ledger.revision, world.holds(), world.says("g")
    assert len(told(world).remedies) == 3
    assert (world.ledger.revision, world.holds(), world.says("g")) == before


def test_the_gauge_counts_a_gang_that_fits_no_domain_until_it_has_sets():
    def unplaceable():
        gauges = {each.name: each for each in FleetCollector(world.ledger, lambda: 0).collect()}
        return gauges["fabricfit_unplaceable_gpus"].samples[0].value

    world = World()
    world.racks(x=2, y=2)
    world.gang("g", [8] * 3)
    world.settle(5)
    assert unplaceable() == 24
    world.node("x2", domain="x")
    world.settle()
    assert unplaceable() == 0


@pytest.mark.parametrize("pause", range(8))
def test_a_gang_and_its_nodes_may_go_while_it_is_explained(pause):
    world = busy_racks()
    reasons = Reasons(observe(world.ledger, ""), world.now)
    steps = explain_pod(reasons, world.ledger.pods["g0"])

    def interrupted():
        for number in range(1000):
            try:
                yield next(steps)
            except StopIteration as stop:
                return stop.value
            if number == pause:
                world.delete("g0", "g1", "g2", "y0-0")
                world.ledger.forget_node("y1")
        return None

    assert run(interrupted()).pod == "default/g0"
