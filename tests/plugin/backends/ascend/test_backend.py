"""Discovery, health and grants, against the npu-smi stand-in."""

import asyncio

import psutil
import pytest

from extender.plugin.backends.ascend.known_chips import KnownChips, load_known_chips
from extender.plugin.backends.base import Mount
from extender.plugin.settings import PluginSettings
from extender.runtime.errors import UserError
from extender.runtime.settings import load_settings


def has_addresses(discover):
    return discover.topology and all(device.pci for device in discover.topology.devices)


async def test_card_chip_logic_and_physical_ids_are_kept_apart(server, start):
    duo = server("310P", [2, 3, 6, 7], cards=[5, 5, 1, 1])
    duo.set_health(7, "Alarm")
    plugin = start(duo)

    assert await plugin.withholds(7) == {7: "card 1 chip 1: health is Alarm"}
    topology = (await plugin.until(has_addresses)).topology
    assert topology.resource == "huawei.com/Ascend310P"
    assert [(device.id, device.module, device.pci) for device in topology.devices] == [
        ("Ascend310P-2", 5, "0000:a5:00.0"),
        ("Ascend310P-3", 5, "0000:a5:00.0"),
        ("Ascend310P-6", 1, "0000:a1:00.0"),
        ("Ascend310P-7", 1, "0000:a1:00.0"),
    ]
    assert plugin.backend.container_edits(["Ascend310P-6", "Ascend310P-3"]).variables == {
        "ASCEND_VISIBLE_DEVICES": "3,6",
        "ASCEND_RUNTIME_OPTIONS": "",
    }


@pytest.mark.parametrize(
    ("family", "name", "sizes"),
    [
        ("910A", "910B", (1, 2, 4, 8)),
        ("910B", "910B", (1, 2, 3, 4, 5, 6, 7, 8)),
        ("910C", "Ascend910", (1, 2, 4, 6, 8)),
    ],
)
async def test_a_misleading_name_does_not_decide_the_sets(server, start, family, name, sizes):
    discover = await start(server(family, name=name)).until(lambda discover: discover.topology)
    assert discover.topology.to_layout().board.sizes == sizes


async def test_an_unknown_chip_blocks_the_node_until_its_family_is_set(server, start):
    novel = server("910B", [0], name="990Z")
    discover = await start(novel).until(lambda discover: "990Z" in discover.blocked)
    assert discover.topology is None
    assert "set ascend.family" in discover.blocked

    told = start(novel, family="910b", resource="example.com/npu")
    assert (await told.backend.discover()).topology.resource == "example.com/npu"


@pytest.mark.parametrize("settings", [{}, {"family": "910B"}])
async def test_an_ascend_950_is_refused_by_name_and_then_left_alone(server, start, settings):
    atlas = server("950", [0, 1])
    plugin = start(atlas, **settings)
    discover = await plugin.until(lambda discover: "950" in (discover.blocked or ""))
    assert discover.topology is None
    assert "does not support the Ascend 950 ('Ascend950PR')" in discover.blocked

    await plugin.backend.close()
    calls = atlas.calls()
    assert await plugin.backend.discover() == discover
    await asyncio.sleep(0.3)
    assert atlas.calls() == calls


async def test_a_complaint_of_the_drivers_library_spoils_no_answer(server, start):
    atlas = server("910B", [0, 1])
    atlas.lose_console_log_level()
    atlas.occupy(1)
    plugin = start(atlas)
    await plugin.withholds()
    assert (await plugin.until(has_addresses)).open == {"Ascend910-1"}


async def test_chips_on_one_numa_node_are_preferred_and_containers_can_be_told(server, start):
    atlas = server("910B", range(5))
    for physical, node in enumerate([6, 0, 6, 0, -1]):
        atlas.set_numa_node(physical, node)
    layout = (await start(atlas).until(has_addresses)).topology.to_layout()
    assert [device.numa for device in layout.devices] == [6, 0, 6, 0, None]
    assert layout.numa_nodes(layout.board.best(0b00001, 2)) == [0]


async def test_without_the_runtime_a_container_gets_the_device_nodes_that_exist(server, start):
    atlas = server("910B", [2, 10])
    (atlas.dev_dir / "devmm_svm").rename(atlas.dev_dir / "dvpp_cmdlist")
    plugin = start(atlas, runtime=False, mounts="/opt/driver")
    await plugin.withholds()

    edits = plugin.backend.container_edits(["Ascend910-10", "Ascend910-2"])
    nodes = ["/dev/davinci2", "/dev/davinci10", "/dev/davinci_manager", "/dev/hisi_hdc"]
    assert (edits.device_nodes, edits.variables) == ([*nodes, "/dev/dvpp_cmdlist"], {})
    assert edits.mounts == [Mount("/opt/driver", "/opt/driver", read_only=True)]


@pytest.mark.report(27)
@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda s: s.set_health(1, "Critical", "80E01801", "HBM fault"), "80E01801: HBM fault"),
        (lambda s: s.set_health(1, "Warning"), "health is Warning"),
        (lambda s: s.fail("health -i 1", -9012), "exited with 204 (not ready)"),
        (lambda s: s.garble("health -i 1", "\tHealth Status : Meh"), "'Health Status : Meh'"),
        (lambda s: s.garble("health -i 1", ""), "printed nothing"),
        (lambda s: s.garble("proc-mem -i 1", "Segmentation fault"), "'Segmentation fault'"),
    ],
)
async def test_a_fault_withholds_its_chip_alone_until_it_clears(server, start, harm, reason):
    atlas = server("910B", [0, 1])
    plugin = start(atlas)
    await plugin.withholds()

    harm(atlas)
    await plugin.withholds(1, saying=reason)

    atlas.heal()
    atlas.set_health(1, "OK")
    await plugin.withholds()


async def test_a_warning_can_be_tolerated_but_an_alarm_cannot(server, start):
    atlas = server("910B", [0, 1])
    atlas.set_health(0, "Warning")
    atlas.set_health(1, "Alarm")
    await start(atlas, tolerate_warning=True).withholds(1, saying="Alarm")


async def test_a_chip_serves_only_if_every_code_of_its_fault_is_ignored(server, start):
    atlas = server("910B", range(5))
    atlas.set_health(0, "Alarm", "80E01805")
    atlas.set_health(1, "Warning", "80E01805 81318006")
    atlas.set_health(2, "Alarm", "80E01805 80E01801")
    atlas.set_health(3, "Alarm")
    atlas.set_health(4, "UNKNOWN", "80E01805")
    await start(atlas, ignored_codes="0x80e01805, 81318006").withholds(2, 3, 4, saying="health is")


def test_an_error_code_that_helm_took_for_a_number_is_refused(tmp_path):
    def read(codes):
        (tmp_path / "plugin.yaml").write_text(f"backend: ascend\nascend:\n  ignored_codes: {codes}")
        return load_settings(PluginSettings, tmp_path / "plugin.yaml").ascend.ignored_codes

    assert read("['0x80e01805', 81318006, 80A18006]") == ("80E01805", "81318006", "80A18006")
    with pytest.raises(UserError, match="write each in quotes"):
        read(f"[{0x80E01805}]")


@pytest.mark.report(27)
async def test_a_vanished_chip_shifts_nothing_even_across_a_restart(server, start):
    atlas = server("910A")
    plugin = start(atlas)
    whole = (await plugin.until(has_addresses)).topology

    atlas.unplug(1)
    await plugin.withholds(1, saying="/dev/davinci1 has vanished")
    await plugin.backend.close()
    restarted = start(atlas)
    await restarted.withholds(1)
    assert (await restarted.backend.discover()).topology == whole

    atlas.plug(1)
    await restarted.withholds()


async def test_the_first_discovery_of_a_remembered_node_needs_no_listing(server, start):
    atlas = server("910B", [0, 1])
    before = start(atlas)
    topology = (await before.until(has_addresses)).topology
    await before.backend.close()

    atlas.fail("info -m", -9006)
    atlas.fail("info$", -9006)
    assert (await start(atlas).backend.discover()).topology == topology


def test_a_damaged_list_of_chips_is_started_afresh(tmp_path):
    (tmp_path / KnownChips.KEY).write_bytes(b"\xff\x00")
    assert load_known_chips(tmp_path) == KnownChips()


async def test_hung_calls_stall_neither_the_discovery_nor_the_other_chips(server, start):
    atlas = server("910B", [0, 1])
    plugin = start(atlas, timeout="10m")
    await plugin.withholds()
    atlas.hang("health -i 0")
    await plugin.until(lambda _: any(map(psutil.pid_exists, atlas.pids("health -i 0"))))

    atlas.set_health(1, "Alarm")
    await plugin.withholds(1)
    atlas.set_health(1, "OK")
    await plugin.withholds()
    [hung] = filter(psutil.pid_exists, atlas.pids("health -i 0"))

    await plugin.backend.close()
    assert not psutil.pid_exists(hung)


async def test_a_hung_call_is_killed_and_its_chip_withheld(server, start):
    atlas = server("910B", [0, 1])
    atlas.hang("health -i 0")
    plugin = start(atlas, timeout="2s")
    await plugin.withholds(0, saying="-t health -i 0 -c 0` gave no answer in 2 s")
    assert not psutil.pid_exists(atlas.pids("health -i 0")[0])


async def test_news_asks_for_a_discovery_without_waiting_for_the_tick(server, start):
    atlas = server("910B", [0])
    atlas.occupy(0)
    plugin = start(atlas)
    await plugin.until(lambda discover: discover.open and has_addresses(discover))

    atlas.free(0)
    plugin.changed.clear()
    await plugin.until(lambda discover: not discover.open)
    await asyncio.wait_for(plugin.changed.wait(), 60)


async def test_a_start_is_checked_against_a_fresh_process_list(server, start):
    atlas = server("910B", [0, 1])
    plugin = start(atlas)
    await plugin.withholds()
    atlas.occupy(1)
    assert await plugin.backend.still_open(["Ascend910-0", "Ascend910-1"]) == {"Ascend910-1"}


async def test_a_hung_process_list_is_waited_for_once_and_the_last_one_stands(server, start):
    atlas = server("910B", [0])
    atlas.occupy(0)
    plugin = start(atlas)
    await plugin.until(lambda discover: discover.open)
    atlas.hang("proc-mem")
    assert await plugin.backend.still_open(["Ascend910-0"]) == {"Ascend910-0"}

    asked = atlas.calls("proc-mem")
    assert await plugin.backend.still_open(["Ascend910-0"]) == {"Ascend910-0"}
    assert atlas.calls("proc-mem") == asked


async def test_a_missing_tool_blocks_the_node_with_the_remedy_until_it_appears(server, start):
    atlas = server("910B", [0])
    aside = atlas.executable.rename(atlas.folder / "aside")
    plugin = start(atlas)
    discover = await plugin.until(lambda discover: "cannot run" in discover.blocked)
    assert "ascend.npu_smi" in discover.blocked

    aside.rename(atlas.executable)
    await plugin.withholds()


async def test_a_node_with_no_device_nodes_says_so(server, start):
    discover = await start(server("910B", [])).backend.discover()
    assert discover.topology is None
    assert "has no davinci device nodes" in discover.blocked
