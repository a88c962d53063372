"""No GPU that a pod holds, or is about to, is ever taken away."""

import pytest

from extender.core.allocation import Stage
from extender.fabrics.composable.cancel import cancel_the_rest
from extender.fabrics.composable.client import CohdiClient, request_name
from extender.fabrics.composable.scale_down import ScaleDown
from extender.lab import manifests
from tests.fabrics.composable.world import World

WITHDRAWN = [("DELETE", "ours", None)]


def idle_node():
    world = World(["fixed", "a"], idle="10m")
    world.ask(1)
    world.resource("r", "Online", "a")
    returner = ScaleDown(*world.parts)

    def wait(seconds):
        world.now += seconds
        world.run(returner.give_back())

    wait(0)
    return world, wait


def cancel(world, request):
    orders = CohdiClient(world.extender, world.inventory)
    return world.run(cancel_the_rest(world.ledger, orders, request))


def test_gpus_go_back_after_the_idle_time_and_the_node_is_closed_from_before_the_first_call():
    world, wait = idle_node()
    wait(599)
    assert (world.writes, world.offered()) == ([], {"fixed", "a"})
    offers = []
    world.on_request = lambda: offers.append(world.offered())
    wait(1)
    assert world.writes == WITHDRAWN
    assert offers
    assert not any(offers)


@pytest.mark.parametrize("stage", [Stage.RESERVED, Stage.BINDING])
@pytest.mark.parametrize("gpu", ["fixed", "a"])
def test_a_bind_in_flight_starts_the_idle_time_again(stage, gpu):
    world, wait = idle_node()
    allocation = world.ledger.reserve(world.pod("late", 1), "box", (gpu,), world.now)
    world.ledger.advance(allocation, stage)
    wait(600)
    world.ledger.abandon(allocation)
    wait(0)
    wait(599)
    assert world.writes == []
    wait(1)
    assert world.writes == WITHDRAWN


def test_a_pod_that_our_watch_has_not_shown_yet_keeps_its_gpus():
    world, wait = idle_node()
    world.unseen_pods.append(manifests.pod("stowaway", 1, node="box"))
    wait(600)
    assert WITHDRAWN[0] not in world.writes
    assert world.offered() == {"fixed", "a"}


def test_gpus_are_marked_to_go_before_the_size_is_lowered_in_case_they_come_online():
    world = World(["a", "b"])
    world.resource("old", "Online", "a")
    world.resource("new", "Attaching", "b")
    assert cancel(world, world.ask(2)) is None
    assert world.writes == [("PATCH", "new", None), ("PATCH", "ours", 1)]


@pytest.mark.parametrize("exists", [True, False])
def test_the_size_is_not_lowered_while_the_operator_would_take_an_online_gpu_first(exists):
    world = World(["a"])
    world.resource("old", "Online", "a")
    if exists:
        world.resource("new", "")
    request = world.ask(2, state="Updating", resources={"old": {}, "new": {}})
    assert "has not taken up" in cancel(world, request)
    assert world.writes == []


def test_the_size_is_not_lowered_while_a_pod_holds_a_gpu_that_somebody_marked_to_go():
    world = World(["a"])
    world.resource("old", "Online", "a", annotations={"cohdi.io/delete-device": "true"})
    world.resource("new", "Attaching")
    world.ledger.reserve(world.pod("user", 1), "box", ("a",), world.now)
    assert "a pod holds" in cancel(world, world.ask(2))
    assert world.writes == []


def test_a_request_that_no_operator_took_up_is_withdrawn():
    world = World()
    assert cancel(world, world.ask(2)) is None
    assert world.writes == WITHDRAWN


def test_request_names_fit_a_label_and_differ_for_nodes_with_a_long_common_start():
    names = {request_name(f"{'n' * 39}.{'x' * 200}{end}", "A100") for end in "12"}
    assert len(names) == 2
    assert all(len(name) <= 63 and ".-" not in name for name in names)
