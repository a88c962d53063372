"""Device sharing, against the npu-smi stand-in."""

import subprocess

import pytest


def switched(atlas):
    """The card of each attempt to switch, in order."""
    return [int(call.split()[4]) for call in atlas.calls("set -t device-share")]


async def test_nothing_is_asked_or_switched_unless_sharing_is_wanted(server, start):
    atlas = server("910B", [0, 1])
    await start(atlas).withholds()
    assert atlas.calls("device-share") == []


async def test_a_busy_chip_waits_while_the_others_are_switched_in_order(server, start):
    atlas = server("910B", range(4))
    atlas.occupy(1, 77, "mindie")
    plugin = start(atlas, device_share=True)

    await plugin.withholds(1, saying="card 1 chip 0 is busy (in use by mindie (pid 77))")
    assert switched(atlas) == [0, 2, 3]

    atlas.free(1)
    await plugin.withholds()
    assert atlas.shared() == {0, 1, 2, 3}


async def test_an_enabled_chip_is_left_alone_even_when_busy(server, start):
    atlas = server("910B", [0])
    atlas.share(0)
    atlas.occupy(0)
    discover = await start(atlas, device_share=True).until(lambda discover: discover.open)
    assert (discover.withheld, switched(atlas)) == ({}, [])


async def test_the_node_starts_with_every_chip_busy_and_retries_each_tick(server, start):
    atlas = server("910B", [0, 1])
    atlas.mount(0)
    atlas.mount(1)
    plugin = start(atlas, device_share=True)

    await plugin.withholds(0, 1, saying="a container holds it")
    discover = await plugin.until(lambda _: min(map(switched(atlas).count, (0, 1))) >= 3)
    assert (discover.blocked, discover.busy) == (None, {"Ascend910-0", "Ascend910-1"})

    atlas.free(1)
    await plugin.withholds(0)


async def test_the_flag_comes_first_and_the_list_is_read_again_after_a_refusal(server, start):
    atlas = server("910B", [0])
    atlas.mount(0)
    await start(atlas, device_share=True).withholds(0)
    assert [" ".join(call.split()[:3]) for call in atlas.calls("-i 0")[:5]] == [
        "info -t health",
        "info -t device-share",
        "info -t proc-mem",
        "set -t device-share",
        "info -t proc-mem",
    ]


@pytest.mark.parametrize("code", [0, -9005])
async def test_with_no_process_list_the_switch_decides(server, start, code):
    atlas = server("910B", [0, 1])
    atlas.fail("proc-mem", code, "???")
    atlas.occupy(1)
    await start(atlas, device_share=True).withholds(1, saying="is busy")
    assert atlas.shared() == {0}


async def test_another_failure_is_an_error_that_names_node_card_and_chip(server, start, caplog):
    duo = server("310P", [0, 1], cards=[4, 4])
    duo.fail("set -t device-share -i 4 -c 1", -9002, "\tMessage : Failed to set chip device-share")
    plugin = start(duo, device_share=True)

    reasons = await plugin.withholds(1)
    assert reasons[1].startswith("node atlas-1, card 4 chip 1: `npu-smi set -t device-share")
    assert "exited with 214 (not permitted" in reasons[1]
    await plugin.until(lambda _: len(duo.calls("set -t device-share -i 4 -c 1")) >= 3)
    assert [r.message for r in caplog.records if r.levelname == "ERROR"] == [reasons[1]]


async def test_a_hung_switch_does_not_keep_later_chips_waiting(server, start):
    atlas = server("910B", [0, 1])
    atlas.hang("set -t device-share -i 0")
    plugin = start(atlas, device_share=True, timeout="10m")
    discover = await plugin.until(lambda s: s.topology and "Ascend910-1" not in s.withheld)
    assert (list(discover.withheld), atlas.shared()) == (["Ascend910-0"], {1})


async def test_a_flag_lost_in_a_reset_is_set_again(server, start):
    atlas = server("910B", [0])
    plugin = start(atlas, device_share=True)
    await plugin.withholds()
    atlas.reset(0)
    await plugin.until(lambda _: atlas.shared() == {0})


async def test_on_a_910c_a_busy_first_chip_holds_back_its_module_only(server, start):
    atlas = server("910C", range(4))
    atlas.occupy(0)
    plugin = start(atlas, device_share=True)
    await plugin.withholds(0, 1, saying="is busy")
    atlas.free(0)
    await plugin.withholds()


async def test_a_910a_has_no_such_mode_and_serves_without_it(server, start, caplog):
    atlas = server("910A", [0])
    await start(atlas, device_share=True).withholds()
    assert switched(atlas) == []
    assert "node atlas-1, card 0 chip 0" in caplog.text
    assert "217 (not supported)" in caplog.text


@pytest.mark.parametrize(("answer", "status"), [("Y\n", 203), ("", 200)])
def test_the_stand_in_exits_as_the_tool_was_seen_to(server, answer, status):
    atlas = server("910B", [0])
    atlas.occupy(0)
    command = [atlas.executable, "set", "-t", "device-share", "-i", "0", "-c", "0", "-d", "1"]
    assert (
        subprocess.run(command, input=answer, text=True, capture_output=True).returncode == status
    )
