"""The plugins of release 0.1 and of today take over each other's nodes, state files and pods."""

import json
import os
import subprocess
import sys

import pytest

from extender.lab import h100, wait_for
from extender.plugin.backends.ascend.known_chips import Chip, KnownChips
from extender.plugin.backends.checkpoint import remember
from tests.compat.frozen import frozen
from tests.doubles.hgx import HgxDouble
from tests.doubles.npu_smi import AscendServer

pytestmark = pytest.mark.upgrade

NODE, TOPOLOGY, STATUS = "node-1", "fabricfit.io/topology", "fabricfit.io/status"


@pytest.fixture(params=[("0.1", "today"), ("today", "0.1")], ids=["upgrade", "rollback"])
def first_and_second(request, releases):
    return [releases[name] for name in request.param]


def known_to_0_1(section, settings):
    known = frozen("settings-as-read.yaml")["plugin"][section]
    return {section: {key: value for key, value in settings.items() if key in known}}


def status(lab):
    return lab.node_record(NODE, STATUS) or {}


def command(lab, release, *words):
    words = [sys.executable, "-m", "extender", *words, "--kubeconfig", lab.kubeconfig, "-o", "json"]
    return json.loads(subprocess.check_output(words, env=os.environ | release))


def replace_plugin(lab, plugin, release):
    """Starts the stopped plugin again, with no topology on the Node for a test to mistake."""
    lab.annotate_node(NODE, {TOPOLOGY: None})
    plugin.env |= release
    plugin.start()


def devices_and_sets(lab):
    topology = lab.node_record(NODE, TOPOLOGY)
    devices = [(each["id"], each["module"], each.get("pci")) for each in topology["devices"]]
    return devices, topology.get("partitions"), topology.get("meshes")


def test_an_hgx_node_keeps_its_board_and_its_partitions(lab, tmp_path, first_and_second):
    first, second = first_and_second
    hgx = HgxDouble(tmp_path, "opennebula", active=[6])  # Somebody else's.
    settings = known_to_0_1("fabric_manager", hgx.fabric_manager_settings(tick=0.2))
    plugin = lab.start_node(NODE, backend="fabric-manager", settings=settings, env=first).plugin
    lab.start_fabricfit()
    lab.create_pod("a", 4)
    lab.wait_running("a")
    ours, board = lab.assignment("a")["partition"], devices_and_sets(lab)
    wait_for(lambda: set(status(lab).get("active", ())) == {ours, 6}, "the status")

    plugin.kill()
    hgx.fm.set("down")
    replace_plugin(lab, plugin, second)
    assert devices_and_sets(lab) == board

    hgx.fm.restart_with_state()  # Only partitions.json can now say what was active.
    wait_for(lambda: not hgx.fm.has("awaiting"), "the handshake")
    assert (hgx.fm.active, hgx.fm.calls("cut_off")) == ({ours, 6}, [])

    lab.finish("a")
    wait_for(lambda: hgx.fm.active == {6}, "the release of the earlier plugin's partition")
    lab.create_pod("b", 4)
    lab.wait_running("b")


def test_an_ascend_node_keeps_its_dead_chip_listed(lab, tmp_path, first_and_second):
    first, second = first_and_second
    server = AscendServer(tmp_path, "910C", range(4))
    settings = known_to_0_1("ascend", server.settings | {"tick": "1s"})
    plugin = lab.start_node(NODE, backend="ascend", settings=settings, env=first).plugin
    wait_for(lambda: all(pci for *_, pci in devices_and_sets(lab)[0]), "the PCI addresses")
    chips = devices_and_sets(lab)

    plugin.stop()
    server.unplug(1)
    server.fail("info -m", -9006)
    replace_plugin(lab, plugin, second)
    assert devices_and_sets(lab) == chips
    wait_for(lambda: list(status(lab).get("withheld", ())) == ["Ascend910-1"], "the status")


def test_withheld_chips_and_reported_pods_mean_the_same_to_both(lab, first_and_second):
    first, second = first_and_second
    topology = h100() | {"groups": [{"devices": ["0", "1"], "links": 4}]}
    plugin = lab.start_node(NODE, topology, env=first).plugin
    command(lab, first, "withhold", NODE, "3", "--reason", "fans 1,2")
    uid = lab.create_pod("direct", 4, node=NODE)["metadata"]["uid"]
    lab.wait_running("direct")
    wanted = {"version": 1, "withheld": {"3": "fans 1,2"}, "held": {uid: list("4567")}}
    wait_for(lambda: status(lab) == wanted, "the status")

    (chip,) = command(lab, second, "withhold", NODE, "4")["devices"]
    assert chip["pods"] == ["default/direct"]
    command(lab, first, "release", NODE, "4")

    plugin.stop()
    assert status(lab)["blocked"] == "the plugin has stopped"
    replace_plugin(lab, plugin, second)
    wait_for(lambda: status(lab) == wanted, "the same status from the other plugin")
    assert command(lab, second, "release", NODE, "3")["changed"]
    wait_for(lambda: "withheld" not in status(lab), "the chip's return")


def test_release_0_1_reads_the_keys_that_today_adds_to_a_state_file(tmp_path, releases):
    chips = KnownChips(family="910B", chips=(Chip(physical=3, pci="0000:a3:00.0", numa=2),))
    remember(chips, tmp_path)
    script = (
        "import pathlib, sys; from extender.plugin.backends.ascend.roster import load_roster; "
        "print(load_roster(pathlib.Path(sys.argv[1])).dump())"
    )
    read = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path], env=os.environ | releases["0.1"]
    )
    assert json.loads(read)["chips"] == [{"physical": 3, "pci": "0000:a3:00.0"}]
