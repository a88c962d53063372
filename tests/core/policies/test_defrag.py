import pytest

from extender.core.holds import pod_owner
from extender.core.policies.defrag import plan_moves
from extender.core.policies.turn import Turn
from extender.core.room.moves import MoveLimits
from extender.core.room.ways import Obstacle
from extender.core.steps import run
from tests.core.policies.world import MOVABLE, World, gang_of


def planned(world, gpus):
    world.wait("large", gpus)
    pod = world.ledger.pending["large"]
    turn = Turn(world.handle, pod_owner(pod), world.now)
    turn.plan_for([pod])
    return run(plan_moves(turn))


def test_a_set_that_is_free_already_costs_no_move():
    world = World("a")
    world.fill("a", "0", annotations=MOVABLE)
    assert planned(world, 4).moves == []


@pytest.mark.parametrize(
    ("pod", "limit", "obstacle"),
    [
        ({}, 9, Obstacle.IMMOVABLE),
        ({"annotations": MOVABLE | gang_of("g", 1)}, 9, Obstacle.IMMOVABLE),
        ({"annotations": MOVABLE, "nodeSelector": {"pool": "a"}}, 9, Obstacle.NO_LANDING),
        ({"annotations": MOVABLE, "cpu": 9}, 9, Obstacle.NO_LANDING),
        ({"annotations": MOVABLE, "labels": {"app": "web"}}, 9, Obstacle.BUDGET),
        ({"annotations": MOVABLE}, 0, Obstacle.LIMIT),
    ],
)
def test_a_plan_that_fails_says_what_stood_in_its_way(pod, limit, obstacle):
    world = World(move_limits=MoveLimits(per_hour=limit))
    world.node("a", labels={"pool": "a"})
    world.node("b", cpu=8)
    world.run("in-the-way", "a", "0", **pod)
    world.fill("b", "0")
    world.budget("web", 0)
    assert planned(world, 8) is obstacle


def test_the_replacement_lands_on_its_held_set_and_is_not_moved_again_at_once():
    world = World("a", "b", defrag=True)
    world.run("mover", "a", "0", annotations=MOVABLE, owner="web")
    world.fill("b", "0")
    world.wait("large", 8)
    world.settle()
    assert world.evicted == {"mover"}
    world.delete("mover")
    world.wait("replacement", 1, annotations=MOVABLE, owner="web")
    assert world.schedule("replacement") == ("b", "1")
    assert world.schedule("large") == ("a", "01234567")

    world.delete("b-0", "large")
    world.fill("a", "0")
    world.wait("next", 8)
    world.settle(1700)
    assert world.evicted == {"mover"}
    world.settle(3000)
    assert world.evicted == {"mover", "replacement"}
