"""An operator's withheld chips outlast the Node object."""

import json
from asyncio import sleep

import pytest

from extender.plugin.withhold_checkpoint import WithholdCheckpoint
from extender.records.topology import Device
from tests.plugin.virtual import virtual_time
from tests.plugin.world import World

pytestmark = pytest.mark.report(64)

WITHHOLD = "fabricfit.io/withhold"
DEVICES = [Device(id=each).to_layout() for each in "0123"]


def typed(world):
    return world.api.node["metadata"]["annotations"].get(WITHHOLD)


@virtual_time
async def test_the_annotation_is_put_back_and_the_chip_is_never_on_offer_meanwhile():
    async with World() as world:
        await world.annotate("withhold", "module:3=fan")
        world.api.patches.clear()
        world.api.recreate_node()
        await sleep(1)
        assert typed(world) == "module:3=fan"
        restored, published = world.api.patches
        assert restored == {WITHHOLD: "module:3=fan"}
        assert json.loads(published["fabricfit.io/status"])["withheld"] == {"3": "fan"}
        assert (world.unhealthy, len(world.events())) == ("3", 1)

        await world.annotate("withhold", None)
        await sleep(20)
        assert (typed(world), world.unhealthy) == (None, "")


@virtual_time
async def test_the_last_word_on_the_old_node_counts_however_late_it_is_heard():
    async with World() as world:
        await world.annotate("withhold", "3")
        world.api.lagging = True
        await world.annotate("withhold", "5")
        world.api.recreate_node()
        world.api.recreate_node()
        world.api.lagging = False
        await sleep(1)
        assert (typed(world), world.unhealthy) == ("5", "5")


@pytest.mark.parametrize("obstacle", ["other entries", "no right"])
@virtual_time
async def test_a_chip_that_cannot_be_put_back_stays_out_until_the_operator_takes_it_over(obstacle):
    async with World() as world:
        await world.annotate("withhold", "module:3=fan")
        if obstacle == "no right":
            world.api.may_add = set()
        world.api.recreate_node({WITHHOLD: "7"} if obstacle == "other entries" else {})
        await sleep(1)
        assert world.status.withheld["3"].startswith(
            "fan (kept from before the Node was re-created"
        )
        assert "`fabricfit withhold` it and release it" in "".join(world.events())
        world.api.requests.clear()
        await sleep(60)
        assert world.api.requests == []

        await world.annotate("withhold", "0000:5d:00.0")
        await world.annotate("withhold", None)
        assert (world.status.withheld, world.unhealthy) == ({}, "")


def node(uid, text=None):
    return {"metadata": {"uid": uid, "annotations": {WITHHOLD: text} if text else {}}}


@pytest.mark.parametrize(
    ("machine", "uid", "inherited"),
    [("a", "new", {"3": "fans 1,2"}), ("a", "old", {}), ("b", "new", {})],
    ids=["re-created", "released while the plugin was down", "another node's file"],
)
async def test_a_restarted_plugin_inherits_only_from_its_own_earlier_node(
    tmp_path, machine, uid, inherited
):
    before = WithholdCheckpoint(tmp_path, "a")
    before.observe(node("old", '{"3": "fans 1,2"}'), DEVICES)
    before.observe(node("old", '{"3": "an unfinished edit'), DEVICES)
    await before.save()

    after = WithholdCheckpoint(tmp_path, machine)
    after.observe(node(uid), DEVICES)
    assert after.inherited(DEVICES) == inherited


async def test_a_node_that_withholds_nothing_writes_nothing(tmp_path):
    checkpoint = WithholdCheckpoint(tmp_path, "a")
    checkpoint.observe(node("old"), DEVICES)
    await checkpoint.save()
    assert list(tmp_path.iterdir()) == []


async def test_a_plugin_that_restarts_while_its_node_is_gone_keeps_the_chips_out(tmp_path):
    before = WithholdCheckpoint(tmp_path, "a")
    before.observe(node("old", "3=fan"), DEVICES)
    await before.save()
    assert WithholdCheckpoint(tmp_path, "a").inherited(DEVICES) == {"3": "fan"}
