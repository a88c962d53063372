import json
from asyncio import sleep

import pytest

from extender.lab import container, h100
from extender.plugin.allocator import Refused
from extender.records.topology import Topology
from tests.plugin.virtual import virtual_time
from tests.plugin.world import World

TICK = 5.3


@pytest.mark.report(27)
@pytest.mark.parametrize("source", ["operator", "hardware", "open"])
@virtual_time
async def test_a_chip_goes_with_its_reason_and_returns_when_the_cause_clears(source):
    async with World() as world:
        topology = world.api.node["metadata"]["annotations"]["fabricfit.io/topology"]
        if source == "operator":
            await world.annotate("withhold", "module:3=fan")
        world.backend.withheld = {"3": "fan"} if source == "hardware" else {}
        world.backend.open = {"3"} if source == "open" else set()
        await sleep(25)
        (reason,) = world.status.withheld.values()
        assert world.unhealthy == "3"
        assert "".join(world.health) == "01234567"
        await world.annotate("withhold", None)
        world.backend.withheld, world.backend.open = {}, set()
        await sleep(TICK)
        assert (world.status.withheld, world.unhealthy) == ({}, "")
        assert world.events() == [
            f"DeviceWithheld: device 3 (0000:5d:00.0) is withheld: {reason}",
            "DeviceReturned: device 3 (0000:5d:00.0) is back in service",
        ]
        assert world.api.node["metadata"]["annotations"]["fabricfit.io/topology"] == topology


@virtual_time
async def test_a_chip_stays_out_until_its_last_cause_has_cleared():
    async with World() as world:
        world.backend.withheld = {"3": "Xid 79"}
        await world.annotate("withhold", "3=ticket 12")
        await sleep(TICK)
        assert world.status.withheld == {"3": "ticket 12; Xid 79"}
        await world.annotate("withhold", None)
        assert (world.status.withheld, world.unhealthy) == ({"3": "Xid 79"}, "3")


@pytest.mark.report(22)
@pytest.mark.parametrize("adopted", [False, True])
@virtual_time
async def test_a_chip_turns_unhealthy_only_once_its_pod_has_gone(adopted):
    async with World(running={"pod": "01"} if adopted else {}) as world:
        if not adopted:
            await world.run("pod", "01")
        await world.annotate("withhold", "0, 7")
        await world.restart_plugin()
        assert (list(world.status.withheld), world.unhealthy) == (["0", "7"], "7")
        await world.start("pod")
        world.finish("pod")
        await sleep(1)
        assert world.unhealthy == "07"
        assert len(world.events()) == 2


@virtual_time
async def test_the_kubelet_hears_of_every_change_before_the_extender_can():
    async with World() as world:
        seen, annotate = [], world.api.annotate_node

        def spy(changes):
            if "fabricfit.io/status" in changes:
                withheld = json.loads(changes["fabricfit.io/status"]).get("withheld", {})
                seen.append(("".join(withheld), world.unhealthy))
            annotate(changes)

        world.api.annotate_node = spy
        for typed in ("1", "1,2", "2", None):
            await world.annotate("withhold", typed)
        assert seen == [("1", "1"), ("12", "12"), ("2", "2"), ("", "")]


@virtual_time
async def test_a_failing_chip_leaves_the_kubelets_list_while_the_api_is_away():
    async with World() as world:
        world.api.down = True
        world.backend.withheld = {"3": "Xid 79"}
        await sleep(TICK)
        assert world.unhealthy == "3"
        world.api.down = False
        await sleep(20)
        assert world.status.withheld == {"3": "Xid 79"}


@virtual_time
async def test_a_pod_bound_just_before_its_chip_was_withheld_is_moved_off_it():
    async with World() as world:
        world.api.lagging = True
        world.bind("pod", "0123")
        await world.annotate("withhold", "2")
        assert await world.admit("pod") == "4567"


@virtual_time
async def test_a_mistyped_entry_closes_the_node_and_releases_nothing():
    async with World() as world:
        await world.annotate("withhold", "3")
        await world.annotate("withhold", "33")
        assert "'33', which matches no device" in world.status.blocked
        assert world.unhealthy == "3"
        assert "matches no device" in world.events()[-1]
        world.bind("direct", gpus=1)
        with pytest.raises(Refused, match="matches no device"):
            await world.admit("direct")
        await world.annotate("withhold", "3")
        assert world.status.blocked is None


async def come_and_go(world):
    """Seconds from the end of the cause until the chip is back."""
    world.backend.withheld = {"3": "link down"}
    await sleep(TICK)
    world.backend.withheld = {}
    for waited in range(1000):
        if not world.status.withheld:
            return waited
        await sleep(1)
    pytest.fail("the chip never returned")


@pytest.mark.report(27)
@virtual_time
async def test_a_flapping_chip_waits_ever_longer_up_to_a_limit_and_is_forgiven_in_time():
    async with World() as world:
        waits = [await come_and_go(world) for _ in range(9)]
        assert waits == pytest.approx([3, 3, 33, 63, 123, 243, 483, 603, 603], abs=4)
        assert any("flapping: 3 faults" in event for event in world.events())
        await sleep(610)
        assert await come_and_go(world) <= TICK


@virtual_time
async def test_a_busy_chip_returns_within_one_tick_however_often():
    async with World() as world:
        world.backend.busy = {"3"}
        assert max([await come_and_go(world) for _ in range(6)]) <= TICK


@pytest.mark.report(19)
@virtual_time
async def test_chips_that_the_kubelet_still_counts_for_a_deleted_pod_stay_held():
    async with World(active=()) as world:
        await world.run("old", "01234567")
        world.delete("old", kubelet_knows=False)
        await sleep(60)
        assert world.held == {"old": "01234567"}
        assert world.fabric.switches == ["+0"]
        world.release("old")
        await sleep(2)
        assert (world.held, world.fabric.on) == ({}, set())


@virtual_time
async def test_an_ordinary_exit_withholds_nothing_though_the_discovery_is_stale():
    async with World() as world:
        await world.run("pod", "01")
        world.backend.open = {"0", "1"}
        await sleep(TICK)
        world.backend.open = set()
        world.finish("pod")
        await sleep(TICK)
        assert world.events() == []


@virtual_time
async def test_devices_that_only_an_adopted_pods_init_container_had_are_reported_too():
    world = World()
    world.bind("pod", gpus=2, init=[container("i", 4)])
    world.set_phase("pod", "Running")
    world.lister.pods["pod"] = {"main": frozenset("12")}
    world.lister.by_uid = {world.uid("pod"): frozenset("0123")}
    async with world:
        await sleep(60)
        assert world.held == {"pod": "0123"}


@pytest.mark.parametrize("key", ["topology", "status"])
@pytest.mark.parametrize("edit", [None, "{", '{"version": 1}'])
@virtual_time
async def test_a_record_that_somebody_removes_or_edits_is_put_back(key, edit):
    async with World(running={"pod": "01"}) as world:
        before = dict(world.api.node["metadata"]["annotations"])
        await world.annotate(key, edit)
        assert world.api.node["metadata"]["annotations"] == before


@virtual_time
async def test_an_idle_plugin_sends_the_api_server_nothing():
    async with World(active=(), running={"pod": "01"}) as world:
        world.api.requests.clear()
        await sleep(300)
        assert world.api.requests == []


@virtual_time
async def test_devices_may_come_and_go_and_be_none_at_all():
    empty = {"version": 1, "resource": "nvidia.com/pgpu", "devices": []}
    async with World(empty) as world:
        assert (world.health, world.status.blocked) == ({}, None)
        world.backend.topology = Topology.from_document(h100())
        await sleep(TICK)
        assert await world.run("direct", gpus=8) == "01234567"
        world.backend.topology = Topology.from_document(empty)
        await sleep(TICK)
        assert world.health == {}
        assert Topology.find(world.api.node["metadata"]["annotations"]).devices == ()
        assert world.held == {"direct": "01234567"}


@virtual_time
async def test_hardware_that_cannot_be_seen_blocks_the_node_and_forgets_nothing():
    async with World(running={"pod": "01"}) as world:
        world.backend.withheld = {"3": "Xid 79"}
        await sleep(TICK)
        world.backend.topology, world.backend.blocked = None, "no module map"
        world.backend.withheld = {}
        await sleep(TICK)
        assert (world.status.blocked, world.unhealthy) == ("no module map", "3")
        await world.restart_plugin()
        assert (world.status.blocked, world.held) == ("no module map", {"pod": "01"})


@virtual_time
async def test_a_stopping_plugin_closes_the_node():
    async with World() as world:
        await world.agent.shut_down()
        assert world.status.blocked == "the plugin has stopped"
