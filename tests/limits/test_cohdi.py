"""Whatever CoHDI's objects say, their node's marks can be stored, and no loop fails.

One loop stores the marks of all nodes, and it backs off after a failure. The API server holds these
objects to their schema, so text stays text.
"""

import json
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.fabrics.composable.events import Reporter
from extender.fabrics.composable.scale_down import ScaleDown
from extender.fabrics.composable.scale_up import ScaleUp
from extender.scheduler.controllers.holds import store_holds
from tests.doubles import cohdi
from tests.fabrics.composable.world import World
from tests.limits.mutations import each_value_replaced, fuzzing, spoilt_document, spoilt_text, words
from tests.limits.test_annotations import EXTREMES

GROWTH = {"version": 1, "uid": "train", "pod": "default/train", "deadline": "2027-06-01T00:00:00Z"}
STATES = ["", "Attaching", "Online", "Detaching", "Deleting"]


def growing(growth):
    world = World(["fixed", "a"])
    world.pod("train", 4)
    world.ask(2)
    request = deepcopy(world.objects["ours"])
    request["metadata"]["annotations"] = {"fabricfit.io/growth": json.dumps(growth)}
    world.inventory.requests.put(world.stored(request))
    return world


def use(world):
    """Runs each loop once, and returns the GPUs that are then on offer."""

    async def run():
        await store_holds(world.extender, "box")
        await Reporter(*world.parts).report()
        await ScaleUp(*world.parts, None).end_growths()
        await ScaleDown(*world.parts).give_back()
        world.marker.update_all()
        await store_holds(world.extender, "box")

    world.run(run())
    assert world.ledger.nodes["box"].fault is None
    return world.offered()


def test_the_growth_that_is_spoilt_below_holds_its_node():
    world = growing(GROWTH)
    use(world)
    assert [hold.owner.name for hold in world.ledger.nodes["box"].holds_and_restrictions] == [
        "train"
    ]


def test_an_extreme_in_any_field_of_a_growth_does_no_harm():
    for growth in each_value_replaced(GROWTH, EXTREMES):
        assert "fixed" in use(growing(growth))


@fuzzing(80)
@given(
    growth=st.just(GROWTH) | spoilt_document(GROWTH),
    state=st.sampled_from(STATES) | words,
    gpu=st.just("a") | spoilt_text("a", "GPU-5e1f"),
    error=st.just("") | spoilt_text(cohdi.CRITICAL, cohdi.LOADED, cohdi.NO_DAEMON_SET),
)
def test_a_spoilt_resource_leaves_the_fixed_gpu_on_offer(growth, state, gpu, error):
    world = growing(growth)
    world.resource("r", state, gpu, error)
    assert "fixed" in use(world)


@pytest.mark.parametrize(
    ("state", "error"), [("Attaching", cohdi.NO_GPU_LEFT), ("Online", cohdi.MISSING)]
)
def test_a_request_for_thousands_of_gpus_by_mistake_does_not_spoil_its_node(state, error):
    world = World(["fixed", "a"])
    world.inventory.is_ready = False  # Judge them once, as after a list.
    for number in range(2000):
        world.resource(f"gpu-{number:036}", state, error=error)
    world.resource("last", state, "a", error)
    world.inventory.is_ready = True
    world.marker.update_all()
    assert use(world) == {"fixed"}
