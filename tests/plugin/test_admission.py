import itertools
from asyncio import create_task, sleep

import pytest

from extender.core.holds import Hold, Owner, OwnerKind, Purpose, Restriction
from extender.lab import container, h100
from extender.plugin.allocator import Refused
from extender.records.holds import write_holds_and_restrictions
from tests.plugin.virtual import clock, virtual_time
from tests.plugin.world import World

PAIRS = {"01", "23", "45", "67"}


def hold(devices, key="somebody", seconds=600):
    return Hold(
        owner=Owner(OwnerKind.POD, key),
        purpose=Purpose.PREEMPTION,
        devices=tuple(devices),
        holder="x",
        deadline=clock() + seconds,
    )


@pytest.mark.report(6, 7, 8)
@pytest.mark.parametrize("sets", [("01", "23", "45"), ("4567", "01", "3")])
@pytest.mark.parametrize("watch_lags", [False, True])
@virtual_time
async def test_each_pod_gets_its_own_set_in_every_order_of_admission(sets, watch_lags):
    for order in itertools.permutations(sets):
        async with World() as world:
            world.api.lagging = watch_lags
            for devices in sets:
                world.bind(f"on-{devices}", devices)
            await sleep(0.1)
            assert [await world.admit(f"on-{devices}") for devices in order] == list(order)
            await sleep(1)
            assert world.held == {}


@pytest.mark.report(6, 8)
@pytest.mark.parametrize("same_list", [False, True])
@virtual_time
async def test_a_rejected_pod_that_an_old_kubelet_still_lists_is_not_taken_for_the_next(same_list):
    async with World() as world:
        world.bind("rejected", "01")
        world.lister.pods["rejected"] = {}
        if not same_list:
            await world.run("between", "7")
        assert await world.run("next", "45") == "45"


@pytest.mark.report(6, 8)
@pytest.mark.parametrize("init", [[], [container("init", 1)]])
@virtual_time
async def test_a_pod_in_mid_admission_is_not_taken_for_a_rejected_one_still_listed(init):
    async with World() as world:
        world.bind("rejected", "2")
        world.lister.pods["rejected"] = {}
        containers = [container("main", 1), container("second", 1)]
        world.bind("next", "01", containers=containers, init=init)
        assert await world.admit("next") == "01"


@pytest.mark.report(6)
@virtual_time
async def test_a_mistaken_identity_is_corrected_from_the_kubelets_record():
    async with World() as world:
        world.bind("a", "01")
        world.bind("b", "23")
        world.lister.away = True
        assert await world.admit("b") == "01"
        world.lister.away = False
        await sleep(2)
        assert world.held == {"b": "01"}
        assert await world.admit("a") in PAIRS - {"01"}
        await sleep(1)
        assert world.held == {name: "".join(sorted(ids)) for name, ids in world.given.items()}


@pytest.mark.report(9, 13)
@pytest.mark.parametrize(
    ("init", "apps", "devices"),
    [
        ([], [0, 2, 0, 2], "4567"),
        ([], [1, 2, 1], "0123"),
        ([1], [1], "5"),
        ([1], [4], "4567"),
        ([2, 2, 2], [2], "23"),
        ([1, 2], [1, 1], "67"),
        (["sidecar"], [1], "45"),
        (["sidecar", 1], [1], "45"),
        ([2, "sidecar"], [1, 2], "4567"),
    ],
)
@pytest.mark.parametrize("kubelet_lists", [True, False])
@virtual_time
async def test_a_pods_containers_divide_its_one_set(init, apps, devices, kubelet_lists):
    inits = [
        container(f"i{n}", 1, sidecar=True) if size == "sidecar" else container(f"i{n}", size)
        for n, size in enumerate(init)
    ]
    async with World() as world:
        world.lister.away = not kubelet_lists
        containers = [container(f"c{n}", size) for n, size in enumerate(apps)]
        assert await world.run("pod", devices, init=inits, containers=containers) == devices
        assert world.held == {}


@pytest.mark.report(9)
@virtual_time
async def test_two_containers_of_two_each_get_a_true_pair():
    crossed = World().backend.topology.model_dump(mode="json")
    crossed["devices"][1:3] = crossed["devices"][2:0:-1]
    async with World(crossed) as world:
        world.bind("pod", "0123", containers=[container("a", 2), container("b", 2)])
        world.lister.pods["pod"] = {}
        assert set(await world.agent.admission.prefer(2, "01234567")) in ({"0", "1"}, {"2", "3"})


@pytest.mark.report(13)
@virtual_time
async def test_an_init_phase_larger_than_the_pod_is_refused_with_the_remedy():
    async with World() as world:
        world.bind("pod", gpus=2, init=[container("i", 4)])
        with pytest.raises(Refused, match="ask for 4 in both"):
            await world.admit("pod")


@pytest.mark.report(35)
@virtual_time
async def test_a_pod_with_no_assignment_gets_what_nobody_else_has_a_claim_to():
    async with World() as world:
        await world.annotate("withhold", "2")
        world.api.lagging = True
        world.api.annotate_node(write_holds_and_restrictions([hold("45")]))
        world.bind("unseen", "01")
        assert await world.run("direct", gpus=2) == "67"
        assert world.held == {"direct": "67"}
        assert "it has no assignment" in world.events("direct")[0]
        world.bind("another", gpus=2)
        with pytest.raises(Refused, match="let the fabricfit scheduler place the pod"):
            await world.admit("another")
        assert await world.admit("unseen") == "01"


@pytest.mark.report(35)
@virtual_time
async def test_a_hold_yields_to_its_own_pod_and_to_the_clock():
    async with World() as world:
        world.bind("owner", gpus=4)
        marks = [hold("0123", key=world.uid("owner")), hold("4567", seconds=30)]
        world.api.annotate_node(write_holds_and_restrictions(marks))
        assert await world.admit("owner") == "0123"
        await sleep(31)
        assert await world.run("late", gpus=4) == "4567"


@pytest.mark.report(35)
@virtual_time
async def test_restrictions_bind_the_plugins_own_choices():
    async with World() as world:
        leaving = Restriction(source="pool", withheld=tuple(dict.fromkeys("0246", "going").items()))
        world.api.annotate_node(write_holds_and_restrictions([leaving]))
        assert await world.run("one", gpus=1) in "1357"
        world.api.annotate_node(
            write_holds_and_restrictions([Restriction(source="x", blocked="it is resting")])
        )
        world.bind("two", gpus=1)
        with pytest.raises(Refused, match="it is resting"):
            await world.admit("two")


@pytest.mark.report(35)
@virtual_time
async def test_a_size_that_the_board_lacks_is_refused_with_the_sizes():
    async with World() as world:
        world.bind("three", gpus=3)
        with pytest.raises(Refused, match="no 3-GPU partition; sizes are 1, 2, 4, 8"):
            await world.admit("three")


@pytest.mark.report(35)
@virtual_time
async def test_a_pod_whose_set_was_taken_in_mid_bind_is_moved_and_told():
    async with World() as world:
        taken = await world.run("direct", gpus=2)
        moved = await world.run("late", taken)
        assert moved in PAIRS - {taken}
        assert world.held == {"direct": taken, "late": moved}
        assert "another pod has device" in world.events("late")[0]
        world.finish("late")
        await sleep(1)
        assert world.held == {"direct": taken}


@pytest.mark.parametrize("forged", ["01", "23", "45", "56", "89"])
@pytest.mark.parametrize("seen_unedited", [True, False])
@virtual_time
async def test_an_edited_assignment_takes_nothing_withheld_invalid_or_anothers(
    forged, seen_unedited
):
    async with World() as world:
        await world.annotate("withhold", "4")
        await world.run("running", "01")
        world.bind("waiting", "23")
        await sleep(0.2)
        world.api.lagging = not seen_unedited
        world.bind("forger", "67")
        await sleep(0.2)
        world.assign("forger", forged)
        assert await world.admit("forger") == "67"
        assert await world.admit("waiting") == "23"
        await sleep(1)
        assert world.held == {"forger": "67"}


@pytest.mark.parametrize("plugin_is_down", [False, True])
@pytest.mark.parametrize("edit", ["45", ""])
@virtual_time
async def test_editing_a_running_pods_assignment_frees_nothing(edit, plugin_is_down):
    async with World() as world:
        await world.run("pod", "01")
        if plugin_is_down:
            await world.kill_plugin()
        world.assign("pod", edit)
        if plugin_is_down:
            await world.start_plugin()
        await sleep(1)
        assert world.held == {"pod": "01"}


@virtual_time
async def test_what_an_earlier_plugin_reported_does_not_get_a_pod_past_the_checks():
    async with World() as world:
        await world.run("running", "01")
        world.bind("pod", "01")
        await sleep(0.2)
        world.assign("pod", "23")
        await sleep(0.2)
        await world.restart_plugin()
        with pytest.raises(Refused, match="another pod has device 0, 1"):
            await world.admit("pod", overrule="01")


@pytest.mark.parametrize(
    ("ids", "complaint"),
    [("56", "not a valid set"), ("01", "another pod has device 0, 1"), ("23", "no valid set")],
)
@virtual_time
async def test_allocate_refuses_what_a_kubelet_picks_against_advice(ids, complaint):
    async with World() as world:
        await world.run("running", "01")
        world.bind("waiting", "23")
        world.bind("pod", "45")
        with pytest.raises(Refused, match=complaint):
            await world.admit("pod", overrule=ids)


@virtual_time
async def test_a_free_valid_set_that_the_kubelet_picked_is_accepted_and_reported():
    async with World() as world:
        world.bind("pod", "45")
        assert await world.admit("pod", overrule="67") == "67"
        await sleep(1)
        assert world.held == {"pod": "67"}


@virtual_time
async def test_an_allocate_with_no_preference_before_it_is_still_checked():
    async with World() as world:
        await world.run("running", "01")
        world.bind("pod", "45")
        for ids in ("01", "12", "8"):
            with pytest.raises(Refused):
                await world.agent.admission.allocate(ids)
        edits = await world.agent.admission.allocate("54")
        assert edits.variables["FABRICFIT_DEVICES"] == "4,5"


@virtual_time
async def test_a_pod_whose_set_the_kubelet_does_not_offer_is_moved():
    async with World() as world:
        world.bind("pod", "01")
        assert await world.admit("pod", without="1") in PAIRS - {"01"}


@pytest.mark.report(10)
@virtual_time
async def test_a_terminating_pod_keeps_its_devices_whatever_the_kubelet_offers():
    async with World() as world:
        await world.run("leaving", "0123")
        world.api.pods["leaving"]["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
        world.set_phase("leaving", "Running")
        world.given.clear()
        assert await world.run("next", "0123") == "4567"


@pytest.mark.report(10, 18)
@pytest.mark.parametrize("ending", ["Succeeded", "Failed", "deleted"])
@pytest.mark.parametrize("successor", ["next", "first"])
@virtual_time
async def test_a_pod_that_has_ended_holds_nothing_though_the_watch_lags(ending, successor):
    async with World() as world:
        await world.run("first", "01234567")
        world.api.lagging = True
        if ending == "deleted" or successor == "first":
            world.delete("first")
        else:
            world.finish("first", ending)
            world.lister.pods["first"] = {"main": frozenset("01234567")}
        assert await world.run(successor, "01234567") == "01234567"
        world.api.lagging = False
        await sleep(40)
        assert world.held == {}


@pytest.mark.report(11)
@pytest.mark.parametrize("broken", ["chip", "discovery", "api", "lister"])
@virtual_time
async def test_a_fault_elsewhere_does_not_cost_a_pod_its_set(broken):
    async with World() as world:
        world.bind("pod", "01")
        if broken == "chip":
            world.backend.withheld["5"] = "unreadable"
        if broken == "discovery":
            world.backend.discover = None
        await sleep(6)
        world.api.down, world.lister.away = broken == "api", broken == "lister"
        began = clock()
        assert await world.admit("pod") == "01"
        assert clock() - began < 5
        assert world.unhealthy == ("5" if broken == "chip" else "")


@pytest.mark.report(11)
@pytest.mark.parametrize(
    ("size", "available", "must_include"),
    [(0, "", ""), (9, "01", ""), (-1, "0", ""), (2, "xy", "z"), (2, "", "")],
)
@virtual_time
async def test_a_preference_never_fails(size, available, must_include):
    async with World() as world:
        preferred = await world.agent.admission.prefer(size, available, must_include)
        assert set(preferred) <= set(available + must_include)


@virtual_time
async def test_with_the_api_away_the_kubelets_word_frees_a_set():
    async with World() as world:
        await world.run("first", "01234567")
        world.bind("next", gpus=8)
        await sleep(1)
        world.api.down = True
        world.release("first")
        assert await world.admit("next") == "01234567"


@virtual_time
async def test_list_is_never_called_while_an_allocate_is_in_flight():
    async with World(active=()) as world:
        await world.run("other", "7")
        world.fabric.seconds = 4
        world.bind("slow", "01")
        admission = create_task(world.admit("slow"))
        await sleep(1)
        world.finish("other")
        assert await admission == "01"
        assert world.lister.calls_during_allocate == 0


@virtual_time
async def test_an_assigned_pod_costs_no_list_of_pods_from_the_api():
    async with World() as world:
        world.api.requests.clear()
        await world.run("pod", "01")
        paths = ["/api/v1/namespaces/default/pods/pod", "/api/v1/nodes/hgx"]
        assert sorted(world.api.requests) == [("GET", path) for path in paths]


@virtual_time
async def test_a_static_pod_that_the_api_lacks_is_served_and_reported():
    async with World(active=()) as world:
        world.lister.pods["static"] = {}
        ids = await world.agent.admission.prefer(2, "01234567")
        await world.agent.admission.allocate(ids)
        world.lister.pods["static"] = {"main": frozenset(ids)}
        await world.agent.prestart.pre_start(ids)
        await sleep(10)
        assert world.status.held == {"default/static": ids}
        assert [world.fabric.table[number] for number in world.fabric.on] == [set(ids)]


@pytest.mark.parametrize("sizes", [(1, 1), (2, 1)])
@virtual_time
async def test_the_containers_of_an_unseen_pod_are_not_given_a_set_each(sizes):
    async with World() as world:
        world.api.down = True
        world.bind("split", containers=[container(f"c{n}", size) for n, size in enumerate(sizes)])
        with pytest.raises(Refused, match="cannot be made one valid set"):
            await world.admit("split")
        for name in ("one", "another"):
            world.bind(name, gpus=2)
            assert await world.admit(name) in PAIRS


@virtual_time
async def test_an_unseen_pods_containers_are_not_each_taken_for_a_pod_that_has_ended():
    async with World() as world:
        world.bind("ended", "0")
        await world.admit("ended")
        world.api.down = True
        world.lister.pods["ended"], world.given["ended"] = {}, set()  # As kubelets up to 1.33 do.
        world.bind("split", "23", containers=[container("a", 1), container("b", 1)])
        with pytest.raises(Refused, match="cannot be made one valid set"):
            await world.admit("split")


@pytest.mark.parametrize(
    ("numa", "devices", "wanted"),
    [("00001111", "45", "1"), ("33331111", "01234567", "1,3"), ([0, -1] * 4, "01", None)],
)
@virtual_time
async def test_a_container_is_told_its_numa_nodes_if_all_are_known(numa, devices, wanted):
    topology = h100()
    for device, node in zip(topology["devices"], numa, strict=True):
        device["numa"] = node
    async with World(topology) as world:
        world.bind("pod", devices)
        edits = await world.agent.admission.allocate(devices)
        assert edits.variables.get("FABRICFIT_NUMA_NODES") == wanted
