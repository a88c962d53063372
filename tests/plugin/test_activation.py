from asyncio import create_task, sleep
from unittest.mock import patch

import pytest

from extender.plugin.allocator import Refused
from tests.plugin.virtual import clock, virtual_time
from tests.plugin.world import World

PAIRS = {3, 4, 5, 6}


@pytest.mark.report(39)
@pytest.mark.parametrize(("devices", "partition"), [("01", 4), ("0", 8), ("01234567", 0)])
@pytest.mark.parametrize("assigned", [True, False])
@virtual_time
async def test_a_partition_is_active_by_allocate_and_released_after_its_pod(
    devices, partition, assigned
):
    async with World(active=()) as world:
        world.fabric.seconds = 1
        world.api.lagging = True
        world.bind("pod", devices if assigned else "", gpus=len(devices))
        assert await world.admit("pod", overrule=devices) == devices
        assert world.fabric.on == {partition}
        world.api.lagging = False
        await world.start("pod")
        await sleep(60)
        assert world.status.active == (partition,)
        world.finish("pod")
        await sleep(3)
        assert world.fabric.switches == [f"+{partition}", f"-{partition}"]
        assert world.status.active == ()


@virtual_time
async def test_activation_begins_when_the_bound_pod_is_first_seen():
    async with World(active=()) as world:
        world.bind("pod", "23")
        await sleep(0.5)
        assert world.fabric.on == {3}


@virtual_time
async def test_idle_partitions_make_way_for_the_one_that_overlaps_them():
    async with World(active=()) as world:
        await world.run("a", "01")
        await world.run("b", "23")
        world.api.lagging = True
        world.finish("a")
        world.finish("b")
        await world.run("big", "0123")
        assert world.fabric.on == {1}
        assert world.status.unavailable == {}


@pytest.mark.report(39)
@virtual_time
async def test_a_slow_partition_passes_allocate_but_holds_the_container_back():
    async with World(active=()) as world:
        world.fabric.seconds = 40
        world.bind("pod", "01")
        began = clock()
        assert await world.admit("pod") == "01"
        assert clock() - began < 6
        with pytest.raises(Refused, match="not ready yet"):
            await world.start("pod")
        await world.start("pod")
        assert world.fabric.on == {4}


@pytest.mark.report(39)
@virtual_time
async def test_an_outage_blocks_the_node_and_delays_a_pod_without_failing_it():
    async with World(active=()) as world:
        await world.run("old", "23")
        world.fabric.away = True
        world.bind("pod", "01")
        assert await world.admit("pod") == "01"
        with pytest.raises(Refused, match="partition 4 to become active: the service is unreach"):
            await world.start("pod")
        assert world.status.blocked == "the service is unreachable"
        assert list(world.status.unavailable) == [4]
        assert "WaitingForDevices" in world.events("pod")[0]
        await world.start("old")  # Its container may restart: the partition still carries traffic.
        world.fabric.away = False
        await world.start("pod")
        await sleep(1)
        assert (world.status.blocked, world.status.unavailable) == (None, {})
        assert world.unhealthy == ""


@virtual_time
async def test_a_partition_that_fails_to_train_is_reported_and_returns_with_no_pod_to_try_it():
    async with World(active=()) as world:
        world.fabric.untrainable = {4}
        world.bind("pod", "01")
        assert await world.admit("pod") == "01"
        with pytest.raises(Refused, match="NVLink training failed"):
            await world.start("pod")
        await sleep(600)
        assert world.status.unavailable == {4: "NVLink training failed"}
        assert 3 < world.fabric.attempts < 10
        assert "NVLink training failed" in world.events("pod")[0]
        world.delete("pod")
        assert await world.run("direct", gpus=2) != "01"
        assert await world.run("single", "0") == "0"
        world.finish("single")
        world.fabric.untrainable = set()
        await sleep(310)
        assert world.status.unavailable == {}
        assert 4 not in world.fabric.on


@virtual_time
async def test_somebody_elses_partitions_stay_and_rule_out_what_overlaps_them():
    async with World(active=PAIRS) as world:
        assert world.status.unavailable.keys() == set(range(15)) - PAIRS
        assert "somebody else activated" in world.status.unavailable[0]
        await world.run("pod", "01")
        await world.run("direct", gpus=2)
        await world.restart_plugin()
        world.finish("pod")
        world.finish("direct")
        world.bind("big", "0123")
        await sleep(60)
        assert world.fabric.switches == []


@virtual_time
async def test_a_setting_takes_idle_partitions_over_but_never_one_in_use():
    settings = {"activation": {"take_over": True}}
    async with World(active={3, 4, 2}, running={"pair": "01", "odd": "56"}, **settings) as world:
        assert world.fabric.on == {4, 2}
        assert world.status.unavailable[5] == "it overlaps partition 2, which is still in use"
        await world.start("odd")
        world.finish("odd")
        await sleep(1)
        assert world.fabric.on == {4}


@virtual_time
async def test_static_mode_changes_nothing_and_offers_only_what_is_active():
    async with World(active={3, 2}, activation={"mode": "static"}) as world:
        assert (world.status.active_only, world.status.active) == (True, (2, 3))
        assert await world.run("direct", gpus=2) == "23"
        world.finish("direct")
        world.bind("wrong", "01")
        await world.admit("wrong")
        with pytest.raises(Refused, match="activation is static"):
            await world.start("wrong")
        world.fabric.restart(resilient=True)
        await sleep(30)
        assert (world.fabric.switches, world.fabric.resumes) == ([], [])
        assert world.store.ownership is None


@virtual_time
async def test_an_ordinary_restart_of_the_service_is_followed_by_reactivation():
    async with World(active=()) as world:
        await world.run("a", "01")
        await world.run("b", "4567")
        world.fabric.restart(resilient=False)
        await sleep(3)
        assert world.fabric.on == {4, 2}


@pytest.mark.parametrize("plugin_too", [False, True])
@virtual_time
async def test_a_resilient_restart_is_told_every_partition_even_with_the_api_away(plugin_too):
    async with World(active={6}) as world:
        await world.run("pod", "01")
        world.api.down = True
        if plugin_too:
            await world.kill_plugin()
        world.fabric.restart(resilient=True)
        if plugin_too:
            await world.start_plugin()
        await sleep(3)
        assert world.fabric.resumes == [{4, 6}]
        assert world.fabric.switches == ["+4"]


@pytest.mark.parametrize(("running", "listed"), [({}, set()), ({"pod": "01"}, {4})])
@virtual_time
async def test_with_no_record_the_handshake_lists_the_pods_partitions(running, listed):
    world = World(active=listed, running=running)
    world.fabric.restart(resilient=True)
    async with world:
        await sleep(3)
        assert world.fabric.resumes == [listed]


@virtual_time
async def test_a_partition_stays_ours_across_a_crash_in_mid_activation():
    async with World(active=()) as world:
        world.fabric.seconds = 10
        world.bind("pod", "01")
        await sleep(1)
        await world.kill_plugin()
        world.delete("pod")
        await world.start_plugin()
        world.fabric.on.add(4)  # The abandoned call takes effect after all.
        await sleep(15)
        assert world.fabric.on == set()


@virtual_time
async def test_a_full_disk_is_reported_and_stops_no_pod():
    async with World(active=()) as world:
        world.store.full = True
        await world.run("pod", "01")
        assert any("No space left" in event for event in world.events())
        world.store.full = False
        await sleep(3)
        assert world.store.ownership.owned == {4}


@virtual_time
async def test_adopted_pods_are_reported_and_their_partitions_become_ours():
    async with World(active={4, 6}, running={"pair": "01", "odd": "24"}) as world:
        assert world.held == {"pair": "01", "odd": "24"}
        assert world.status.blocked is None
        for name in ("pair", "odd"):
            await world.start(name)
        await world.restart_plugin()
        assert world.fabric.switches == []
        world.finish("pair")
        await sleep(1)
        assert world.fabric.on == {6}


@virtual_time
async def test_nothing_is_released_until_the_kubelet_has_said_what_its_pods_have():
    world = World(active={4}, running={"pod": "01"}, activation={"take_over": True})
    world.lister.away = True
    async with world:
        await sleep(60)
        assert world.status.blocked == "the kubelet does not answer"
        world.lister.away = False
        await sleep(2)
        assert (world.status.blocked, world.held) == (None, {"pod": "01"})
        assert world.fabric.switches == []


@virtual_time
async def test_a_forged_assignment_switches_nothing():
    async with World(active=()) as world:
        await world.run("pod", "01")
        await world.annotate("withhold", "7")
        world.bind("overlapping", "0123")
        world.bind("withheld", "67")
        await sleep(10)
        assert world.fabric.switches == ["+4"]


@pytest.mark.report(19)
@pytest.mark.parametrize("successor", ["01", "0123"])
@pytest.mark.parametrize("active", [(), None])
@virtual_time
async def test_the_successor_of_a_force_deleted_pod_waits_for_the_close(successor, active):
    async with World(active=active) as world:
        await world.run("old", "01")
        world.backend.open = {"0", "1"}
        world.delete("old")
        await sleep(1)
        assert list(world.status.withheld) == ["0", "1"]
        world.bind("new", successor)
        assert await world.admit("new") == successor
        starting = create_task(world.start("new"))
        await sleep(15)
        assert not starting.done()
        assert active is None or world.fabric.switches == ["+4"]
        assert "to close device 0, 1" in world.events("new")[0]
        world.backend.open = set()
        await starting
        assert active is None or [world.fabric.table[p] for p in world.fabric.on] == [{*successor}]


@pytest.mark.report(19)
@virtual_time
async def test_a_close_that_never_comes_lets_the_extender_evict_the_waiting_pod():
    async with World() as world:
        world.backend.open = {"0"}
        world.bind("new", "01")
        await sleep(70)
        assert list(world.status.unavailable) == [4]


@virtual_time
async def test_news_does_not_quicken_the_polling_for_a_close():
    async with World() as world:
        world.backend.open = {"0"}
        world.bind("new", "01")
        for number in range(20):
            await world.annotate("unrelated", str(number))
            await sleep(0.03)
        with patch.object(world.backend, "still_open", wraps=world.backend.still_open) as asked:
            await sleep(10)
        assert 35 <= asked.call_count <= 45


@virtual_time
async def test_a_vm_that_opens_its_devices_before_it_starts_is_not_taken_for_a_predecessor():
    async with World(active=()) as world:
        await world.run("old", "0123")
        world.fabric.away = True
        world.finish("old")
        world.bind("vm", "01")
        await world.admit("vm")
        world.backend.open = {"0", "1"}
        await sleep(10)
        world.fabric.away = False
        await world.start("vm")
        assert world.fabric.on == {4}


async def allocate_unseen(world, why):
    """A pod gets devices 0 and 1, and the plugin that is to start it did not see them closed."""
    world.api.down = why == "the API server is away"
    world.bind("new", gpus=2)
    assert await world.admit("new", without="234567") == "01"
    if not world.api.down:
        await world.restart_plugin()


UNSEEN = pytest.mark.parametrize("why", ["the API server is away", "the plugin restarts"])


@pytest.mark.report(19)
@UNSEEN
@virtual_time
async def test_a_pod_that_was_allocated_unseen_still_waits_for_the_close(why):
    async with World(active=()) as world:
        world.backend.open = {"1"}
        await allocate_unseen(world, why)
        starting = create_task(world.start("new"))
        await sleep(15)
        assert not starting.done()
        world.backend.open = set()
        await starting
        assert world.fabric.on == {4}


@UNSEEN
@virtual_time
async def test_a_vm_that_was_allocated_unseen_does_not_wait_for_itself_for_ever(why):
    async with World(active=()) as world:
        world.backend.open = {"0", "1"}
        await allocate_unseen(world, why)
        with pytest.raises(Refused):
            await world.start("new")
        await world.start("new")
        assert world.fabric.on == {4}


@virtual_time
async def test_a_pod_that_was_allocated_unseen_keeps_its_partition_when_its_record_arrives():
    async with World(active=()) as world:
        world.api.down = True
        world.bind("new", "67")
        assert await world.admit("new") == "01"
        await world.agent.prestart.pre_start("01")
        await sleep(1)
        world.api.down = False
        await sleep(60)
        assert world.agent.state.pod_cache.uid_of("default/new")
        assert world.fabric.on == {4}
        assert "-4" not in world.fabric.switches


@pytest.mark.report(19)
@virtual_time
async def test_devices_that_were_closed_when_a_pod_was_bound_are_looked_at_again():
    async with World(active=()) as world:
        world.bind("new", "01")
        await sleep(1)
        world.backend.open = {"0"}  # A kubelet that is behind has started a deleted pod.
        await world.admit("new")
        starting = create_task(world.start("new"))
        await sleep(15)
        assert not starting.done()
        world.backend.open = set()
        await starting


@virtual_time
async def test_a_pod_waits_for_a_deleted_namesake_that_the_kubelet_started_late():
    async with World(active=()) as world:
        world.bind("web", "3")
        await world.admit("web")
        world.delete("web", kubelet_knows=False)
        world.bind("web", "3")
        await sleep(0.5)
        await world.agent.prestart.pre_start("3")  # For the pod that is deleted.
        await sleep(0.5)
        world.backend.open = {"3"}
        world.release("web")
        await world.admit("web")
        with pytest.raises(Refused, match="an earlier process to close device 3"):
            await world.start("web")
        world.backend.open = set()
        await world.start("web")


@virtual_time
async def test_with_the_api_away_a_pod_is_not_taken_for_its_namesake_that_still_runs():
    async with World(active=()) as world:
        await world.run("web", "01234567")
        world.backend.open, world.api.down = {"3"}, True
        world.delete("web")
        world.bind("web", gpus=8)
        await world.admit("web")
        with pytest.raises(Refused):
            await world.start("web")
        world.backend.open = set()
        await world.start("web")
