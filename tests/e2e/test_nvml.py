"""The nvml backend under the real scheduler, on doubles of NVML and of sysfs."""

import pytest

from extender.lab import wait_for
from tests.doubles.hgx import HgxDouble
from tests.doubles.nvml import uuid_of

GPU = "nvidia.com/gpu"
A, B, C, D = (f"0000:{bus}:00.0" for bus in ("19", "3b", "4c", "5d"))


def start(lab, hgx, **changes):
    settings = {"nvml": hgx.nvml_settings(tick=0.2, **changes)}
    options = {"backend": "nvml", "settings": settings, "env": hgx.nvml.variables}
    node = lab.start_node("node-1", wait=False, **options)
    lab.start_fabricfit()
    node.plugin.wait_ready()
    return node


def withheld(lab):
    return lab.node_record("node-1", "fabricfit.io/status").get("withheld", {})


def visible(lab, pod):
    lab.wait_running(pod)
    return set(lab.container(pod, "main").env["NVIDIA_VISIBLE_DEVICES"].split(","))


@pytest.mark.report(27, 36)
def test_a_gpu_with_an_xid_spoils_its_bridged_pair_until_it_is_reset(lab, tmp_path):
    hgx = HgxDouble(tmp_path, None)
    for one, other in [(A, C), (C, A), (B, D), (D, B)]:
        hgx.attach(one, [other] * 12)
    node = start(lab, hgx, xid_quiet_period=1)
    plugin = node.plugin.pid
    hgx.nvml.raise_xid(B, 31)
    hgx.nvml.raise_xid(A, 95)
    hgx.nvml.set(A, "recovery", 1)
    wait_for(lambda: "needs a reset" in withheld(lab).get(uuid_of(A), ""), "the GPU's fault")
    assert list(withheld(lab)) == [uuid_of(A)]
    lab.create_pod("first", 2, resource=GPU)
    assert visible(lab, "first") == {uuid_of(B), uuid_of(D)}
    lab.create_pod("second", 2, resource=GPU)
    lab.wait_event("second", "needs a reset")
    hgx.nvml.clear(A, "recovery")
    assert visible(lab, "second") == {uuid_of(A), uuid_of(C)}
    assert node.plugin.pid == plugin


def test_a_node_with_no_gpus_serves_those_attached_later_and_lets_them_go(lab, tmp_path):
    hgx = HgxDouble(tmp_path, None)
    start(lab, hgx, composable=True)
    lab.create_pod("a", 2, resource=GPU)
    lab.wait_refused("a")
    hgx.attach(B)
    hgx.attach(C)
    assert visible(lab, "a") == {uuid_of(B), uuid_of(C)}
    hgx.attach(A)  # It sorts first, and must not shift the pod's devices.
    lab.create_pod("b", 1, resource=GPU)
    assert visible(lab, "b") == {uuid_of(A)}
    lab.delete("a")
    lab.wait_gone("a")
    wait_for(lambda: not hgx.nvml.is_held_open(B), "a moment between two polls")
    hgx.detach(B)
    hgx.detach(C)
    wait_for(lambda: lab.allocatable("node-1", GPU) == 1, "the detached GPUs to leave the count")
    assert lab.phase("b") == "Running"


def test_under_the_operator_a_pair_shares_a_pcie_switch_and_pods_wait_out_an_upgrade(lab, tmp_path):
    hgx = HgxDouble(tmp_path, None)
    for address, switch in [(A, "0000:10:00.0"), (B, "0000:20:00.0"), (C, "0000:10:00.0")]:
        hgx.attach(address, numa=0, bridges=[switch])
    operator = hgx.install_operator()
    start(lab, hgx, gpu_operator=True, nvml_library="libnvidia-ml.so.1")

    def devices(pod):
        lab.wait_running(pod)
        return set(lab.container(pod, "main").env["FABRICFIT_DEVICES"].split(","))

    lab.create_pod("pair", 2, resource=GPU)
    assert devices("pair") == {uuid_of(A), uuid_of(C)}
    operator.stop_driver()
    wait_for(lambda: lab.node_record("node-1", "fabricfit.io/status").get("blocked"), "the closure")
    lab.create_pod("late", 1, resource=GPU)
    lab.wait_refused("late")
    operator.start_driver("590.44.01")
    assert devices("late") == {uuid_of(B)}
