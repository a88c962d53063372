import asyncio
import os
from ctypes import sizeof

import pytest

from extender.plugin.backends.base import AwaitingResume, FabricAway, PartitionFault
from extender.plugin.backends.fabric_manager import abi
from tests.plugin.waiting import until


@pytest.mark.parametrize(
    ("structure", "size", "word"),
    [
        (abi.ConnectV1, 268, 0x0100010C),
        (abi.ConnectV2, 272, 0x02000110),
        (abi.PartitionList, 131852, 0x0102030C),
        (abi.ActivatedList, 264, 0x01000108),
        (abi.FailedDevices, 10428, 0x010028BC),
        (abi.UnsupportedList, 4616, 0x01001208),
    ],
)
def test_structures_have_the_sizes_and_version_words_of_the_headers(structure, size, word):
    assert (sizeof(structure), abi.versioned(structure).version) == (size, word)


@pytest.mark.parametrize("library", ["v2", "v1_only"])
@pytest.mark.parametrize("address", [None, "127.0.0.1:6666"])
async def test_it_connects_by_socket_or_tcp_with_either_library(
    bench, monkeypatch, library, address
):
    fm = bench.server(active=[3]).fm
    fm.set(library)
    if address:
        fm.set("address", address)
        monkeypatch.setenv("NVFM_DOUBLE", str(fm.folder))
    assert await bench.fabric_manager(address=address or fm.address).fabric.active() == {3}


@pytest.mark.parametrize(
    ("address", "dialled"), [("localhost:6666", "127.0.0.1:6666"), ("vsock:3:6666", "3:6666")]
)
async def test_a_name_is_resolved_and_vsock_can_be_chosen(bench, monkeypatch, address, dialled):
    fm = bench.server(active=[3]).fm
    fm.set("address", dialled)
    monkeypatch.setenv("NVFM_DOUBLE", str(fm.folder))
    assert await bench.fabric_manager(address=address).fabric.active() == {3}


async def test_an_address_that_cannot_be_used_says_why(bench, monkeypatch):
    fm = bench.server().fm
    fm.set("v1_only")
    monkeypatch.setenv("NVFM_DOUBLE", str(fm.folder))
    for address, cause in [("vsock:3:6666", "has no vsock"), ("a..b", "has no IPv4 address")]:
        assert cause in (await bench.fabric_manager(address=address).discover()).blocked


async def test_a_library_that_does_not_initialise_is_not_blamed_on_the_socket(bench, monkeypatch):
    bench.server()
    monkeypatch.setenv("NVFM_DOUBLE_INIT", "-2")
    assert "libnvfm does not initialise" in (await bench.fabric_manager().discover()).blocked


@pytest.mark.parametrize("generation", ["hopper", "blackwell"])
async def test_switches_are_idempotent_and_never_displace(bench, generation):
    fm = bench.server().fm
    fm.set(generation)
    fabric = bench.fabric_manager().fabric
    await fabric.activate(3)
    await fabric.activate(3)
    with pytest.raises(PartitionFault, match="overlaps active partition 3"):
        await fabric.activate(1)
    with pytest.raises(PartitionFault, match="not among the supported"):
        await fabric.activate(99)
    assert fm.active == {3}
    await fabric.deactivate(3)
    await fabric.deactivate(3)
    assert fm.active == set()
    assert fm.calls("deactivate") == [("deactivate", 3, 0)]


async def test_an_error_code_counts_for_nothing_if_the_state_is_right(bench):
    fm = bench.server().fm
    fm.set("untrainable", 3)
    fm.set("delay_ms", 1000)
    fabric = bench.fabric_manager().fabric
    await fabric.active()
    call = asyncio.create_task(fabric.activate(3))
    await until(lambda: fm.calls("switching"))
    fm.activate(3)
    await call
    assert fm.calls("activate") == [("activate", 3, -10)]


async def test_failed_training_is_a_fault_of_that_partition_alone(bench):
    bench.server().fm.set("untrainable", 3)
    fabric = bench.fabric_manager().fabric
    with pytest.raises(PartitionFault, match="partition 3: NVLink training failed, code -10"):
        await fabric.activate(3)
    await fabric.activate(4)
    assert await fabric.active() == {4}


async def test_overlapping_calls_reach_the_library_one_at_a_time(bench):
    fm = bench.server().fm
    fm.set("delay_ms", 20)
    fabric = bench.fabric_manager().fabric
    await asyncio.gather(*(fabric.activate(number) for number in range(7, 15)))
    assert fm.active == set(range(7, 15))
    assert not fm.calls("concurrent")


async def test_a_call_that_its_caller_gave_up_finishes_before_the_next(bench):
    fm = bench.server().fm
    fm.set("delay_ms", 300)
    fabric = bench.fabric_manager().fabric
    call = asyncio.create_task(fabric.activate(3))
    await until(lambda: fm.calls("switching"))
    call.cancel()
    assert await fabric.active() == {3}


@pytest.mark.parametrize(
    ("switch", "message"), [("hang", "did not answer within 2 s"), ("crash", "crashed")]
)
async def test_a_call_that_never_returns_costs_only_that_call(bench, switch, message):
    fm = bench.server().fm
    fm.set(switch, "activate")
    fabric = bench.fabric_manager(call_timeout=2).fabric
    with pytest.raises(FabricAway, match=message):
        await fabric.activate(3)
    fm.clear(switch)
    await fabric.activate(3)
    assert fm.active == {3}


async def test_a_lost_reply_is_an_outage_and_not_a_fault(bench):
    bench.server().fm.set("lose_reply")
    fabric = bench.fabric_manager().fabric
    with pytest.raises(FabricAway):
        await fabric.activate(3)
    assert await fabric.active() == {3}


async def test_after_a_resilient_restart_only_the_resumed_partitions_stay(bench):
    fm = bench.server(active=[3, 4]).fm
    fm.restart_with_state()
    fabric = bench.fabric_manager().fabric
    with pytest.raises(AwaitingResume):
        await fabric.activate(5)
    await fabric.resume([3])
    assert await fabric.active() == {3}
    assert (await fabric.look()).failed_gpus == {}


async def test_resuming_a_service_that_was_only_starting_changes_nothing(bench):
    fm = bench.server().fm
    fm.set("starting")
    fabric = bench.fabric_manager().fabric
    with pytest.raises(FabricAway):
        await fabric.resume([3])
    fm.clear("starting")
    await fabric.resume([3])
    assert fm.active == set()


async def test_a_handshake_after_the_service_gave_up_is_an_outage(bench):
    fm = bench.server().fm
    fm.restart_with_state()
    os.utime(fm.folder / "awaiting", (0, 0))
    with pytest.raises(FabricAway, match="cannot reach"):
        await bench.fabric_manager().fabric.resume([])


@pytest.mark.parametrize(
    ("switch", "remedy"),
    [
        ("down", "start nvidia-fabricmanager"),
        ("bare_metal", "FABRIC_MODE=1"),
        ("internal", "FM_CMD_UNIX_SOCKET_PATH"),
    ],
)
async def test_an_outage_blocks_the_node_with_a_remedy_and_keeps_its_devices(bench, switch, remedy):
    fm = bench.server().fm
    backend = bench.fabric_manager()
    well = await backend.discover()
    fm.set(switch)
    for each in (backend, bench.fabric_manager()):
        discover = await each.discover()
        assert remedy in discover.blocked
        assert discover.topology == well.topology
        assert each.container_edits(["40"]).device_nodes == ["/dev/vfio/vfio", "/dev/vfio/40"]
    fm.clear(switch)
    assert await backend.discover() == well


async def test_a_missing_library_names_its_package(bench):
    hgx = bench.server()
    discover = await bench.fabric_manager(library=str(hgx.fm.folder / "absent.so")).discover()
    assert discover.topology is None
    assert "nvidia-fabricmanager-dev" in discover.blocked
