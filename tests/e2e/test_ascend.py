"""Ascend nodes under the real scheduler, with stand-ins for npu-smi and the kubelet."""

import pytest

from extender.lab import wait_for
from tests.doubles.npu_smi import AscendServer

RESOURCE = "huawei.com/Ascend910"


def start_node(lab, server, **settings):
    section = server.settings | {"tick": "1s"} | settings
    plugin = {"ascend": section, "state_dir": str(server.folder / "plugin")}
    return lab.start_node("atlas-1", backend="ascend", settings=plugin)


def create_pod(lab, name, chips):
    lab.create_pod(name, limits={RESOURCE: chips})


def withheld(lab):
    return (lab.node_record("atlas-1", "fabricfit.io/status") or {}).get("withheld", {})


def test_a_910a_with_one_busy_chip_serves_its_other_ring_and_then_the_whole_node(lab, tmp_path):
    server = AscendServer(tmp_path, "910A")
    server.occupy(2)
    plugin = start_node(lab, server, timeout="10m").plugin
    pid = plugin.pid
    lab.start_fabricfit()

    create_pod(lab, "four", 4)
    lab.wait_running("four")
    assert lab.container("four").env["ASCEND_VISIBLE_DEVICES"] == "4,5,6,7"
    lab.delete("four")
    lab.wait_gone("four")

    create_pod(lab, "eight", 8)
    event = lab.wait_event("eight", "ChipWithheld")
    assert f"chip Ascend910-2 ({withheld(lab)['Ascend910-2']})" in event["message"]
    assert lab.node_of("eight") is None

    # One tick has to be enough, for the next look at this chip never ends.
    server.free(2)
    server.answer_once_then_hang("proc-mem -i 2")
    lab.wait_bound("eight")
    server.heal()
    lab.wait_running("eight")
    assert lab.container("eight").env["ASCEND_VISIBLE_DEVICES"] == "0,1,2,3,4,5,6,7"
    assert (plugin.running, plugin.pid) == (True, pid)


def test_a_chip_that_refuses_sharing_costs_only_itself(lab, tmp_path):
    server = AscendServer(tmp_path, "910B", range(4))
    server.mount(1)
    start_node(lab, server, device_share=True, runtime=False)
    lab.start_fabricfit()

    create_pod(lab, "three", 3)
    lab.wait_running("three")
    assert sorted(lab.devices("three")) == ["Ascend910-0", "Ascend910-2", "Ascend910-3"]

    create_pod(lab, "one", 1)
    lab.wait_event("one", "chip Ascend910-1 (card 1 chip 0 is busy")
    server.free(1)
    lab.wait_running("one")
    assert server.shared() == {0, 1, 2, 3}
    assert "/dev/davinci1" in str(lab.container("one").devices)


@pytest.mark.report(27)
def test_a_chip_that_recovers_is_offered_again_without_a_restart(lab, tmp_path):
    server = AscendServer(tmp_path, "910C", range(2))
    start_node(lab, server)
    wait_for(lambda: lab.allocatable("atlas-1", RESOURCE) == 2, "both chips")

    server.set_health(1, "Critical", "80E01801", "HBM fault")
    wait_for(lambda: lab.allocatable("atlas-1", RESOURCE) == 1, "the ill chip to go")
    lab.wait_event("atlas-1", "80E01801: HBM fault", "Node")

    server.set_health(1, "OK")
    wait_for(lambda: lab.allocatable("atlas-1", RESOURCE) == 2, "the chip to return")
    wait_for(lambda: not withheld(lab), "the status to clear")
