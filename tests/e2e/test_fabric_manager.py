"""The fabric-manager backend under the real scheduler, on doubles of libnvfm and of sysfs."""

import json

import pytest

from extender.lab import hold_true, wait_for
from tests.doubles.hgx import HgxDouble

PAIRS = {3, 4, 5, 6}


def start(lab, hgx, activation=None, extender=None, **changes):
    settings = {
        "fabric_manager": hgx.fabric_manager_settings(tick=0.2, **changes),
        "activation": {"interval": 0.2, **(activation or {})},
    }
    node = lab.start_node("hgx-1", backend="fabric-manager", settings=settings, wait=False)
    lab.start_fabricfit(extender)
    node.plugin.wait_ready()
    return node


def status(lab):
    return lab.node_record("hgx-1", "fabricfit.io/status")


def run(lab, hgx, pod, gpus):
    """Returns the partition whose GPUs the pod was really given."""
    lab.create_pod(pod, gpus)
    lab.wait_running(pod)
    (partition,) = (p for p in hgx.fm.table if hgx.kata_ids(p) == set(lab.devices(pod)))
    return partition


@pytest.mark.report(38, 39)
def test_a_pods_own_partition_is_active_before_it_starts_and_released_after_it(lab, tmp_path):
    hgx = HgxDouble(tmp_path, "kubeswift")  # Modules 1 to 4 are its last four addresses.
    hgx.fm.set("delay_ms", 100)
    node = start(lab, hgx, {"allocate_deadline": 30})
    after_allocate = []  # A Kata VM boots then, so PreStartContainer would be too late.
    node.kubelet.behaviour.before_call = lambda call: (
        call.method == "PreStartContainer" and after_allocate.append(hgx.fm.active)
    )
    spec = json.loads(next(hgx.host.cdi.iterdir()).read_text())
    partitions = {}
    for pod, gpus in {"a": 1, "b": 1, "c": 2, "d": 4}.items():
        partitions[pod] = run(lab, hgx, pod, gpus)
        assert after_allocate[-1] == set(partitions.values())
        groups = lab.devices(pod)
        assert set(lab.container(pod, "main").devices) == {
            f"/dev/vfio/{name}" for name in ["vfio", *groups]
        }
        assert set(groups) <= {device["name"] for device in spec["devices"]}
    for pod in partitions:
        lab.delete(pod)
    assert run(lab, hgx, "whole", 8) == 0
    assert after_allocate[-1] == {0}
    lab.finish("whole")
    wait_for(lambda: not hgx.fm.active, "the partition's release")
    assert {code for _, _, code in hgx.fm.calls("activate", "deactivate")} == {0}


def test_static_mode_offers_the_active_pairs_and_switches_nothing(lab, tmp_path):
    hgx = HgxDouble(tmp_path, active=PAIRS)
    start(lab, hgx, {"mode": "static"})
    lab.create_pod("four", 4)
    lab.wait_refused("four", "active")
    assert {run(lab, hgx, pod, 2) for pod in "abcd"} == PAIRS
    lab.delete("a")
    lab.wait_gone("a")
    hold_true(lambda: hgx.fm.active == PAIRS, "the pairs to stay active", 0.6)
    assert not hgx.fm.calls("activate", "deactivate")


def test_pods_keep_their_partitions_through_both_forms_of_restart(lab, tmp_path):
    hgx = HgxDouble(tmp_path, "opennebula", active=[6])  # Somebody else's.
    node = start(lab, hgx)
    ours = run(lab, hgx, "a", 4)
    wait_for(lambda: set(status(lab).get("active", ())) == {ours, 6}, "the status")

    hgx.fm.set("down")
    wait_for(lambda: "cannot reach" in status(lab).get("blocked", ""), "the node to be blocked")
    node.plugin.kill()  # Only the state file can now say what was active.
    hgx.fm.restart_with_state()
    node.plugin.start()
    wait_for(lambda: not hgx.fm.has("awaiting"), "the handshake")
    assert hgx.fm.active == {ours, 6}
    assert not hgx.fm.calls("cut_off")

    hgx.fm.restart()
    wait_for(lambda: hgx.fm.active == {ours}, "the running pod's partition to be active again")
    assert run(lab, hgx, "b", 4) in hgx.fm.active
    assert lab.phase("a") == "Running"


def test_a_hang_delays_a_pod_but_does_not_fail_it(lab, tmp_path):
    hgx = HgxDouble(tmp_path)
    node = start(lab, hgx, {"allocate_deadline": 0.3, "start_deadline": 0.5}, call_timeout=1)
    node.kubelet.behaviour.retry_seconds = 0.2
    hgx.fm.set("hang", "activate")
    lab.create_pod("a", 2)
    lab.wait_event("a", "did not answer")
    assert lab.phase("a") == "Pending"
    hgx.fm.clear("hang")
    lab.wait_running("a")
    assert hgx.fm.active == {lab.assignment("a")["partition"]}


@pytest.mark.report(39)
def test_a_pod_whose_partition_does_not_train_is_told_and_then_evicted(lab, tmp_path):
    hgx = HgxDouble(tmp_path)
    hgx.fm.set("untrainable", 0)
    start(lab, hgx, {"retry": 0.3, "start_deadline": 1}, {"activation_deadline": "2s"})
    lab.create_pod("whole", 8)
    lab.wait_event("whole", "NVLink training failed")
    lab.wait_gone("whole")
    lab.wait_event("whole", "Evicted because its partition did not activate")
    assert "NVLink training failed" in status(lab)["unavailable"]["0"]
    assert run(lab, hgx, "half", 4) in hgx.fm.active
    lab.delete("half")
    hgx.fm.clear("untrainable")
    assert run(lab, hgx, "again", 8) == 0


def test_a_vm_that_outlives_its_pod_keeps_its_partition_and_its_gpus(lab, tmp_path):
    hgx = HgxDouble(tmp_path)
    start(lab, hgx)
    run(lab, hgx, "old", 8)
    hgx.host.spawn(70, *(f"/dev/vfio/{group}" for group in lab.devices("old")))
    lab.force_delete("old")
    wait_for(lambda: len(status(lab).get("withheld", ())) == 8, "its GPUs to be withheld")
    assert hgx.fm.active == {0}
    hgx.host.end(70)
    partition = run(lab, hgx, "new", 2)
    assert hgx.fm.active == {partition}


@pytest.mark.report(27, 38)
def test_a_node_waits_for_its_map_and_a_lost_gpu_spoils_only_its_own_sets(lab, tmp_path):
    hgx = HgxDouble(tmp_path)
    aside = hgx.host.map_file.rename(tmp_path / "aside")
    settings = {"fabric_manager": hgx.fabric_manager_settings(tick=0.2)}
    lab.start_node("hgx-1", backend="fabric-manager", settings=settings, wait=False)
    lab.start_fabricfit()
    wait_for(lambda: "nvidia-smi -q" in (status(lab) or {}).get("blocked", ""), "the remedy")
    hgx.host.fall_off_bus(hgx.host.address_of(1))
    aside.rename(hgx.host.map_file)
    assert run(lab, hgx, "a", 4) == 2
    lab.create_pod("b", 4)
    lab.wait_event("b", "fallen off the bus")
    hgx.host.answer_again(hgx.host.address_of(1))
    lab.wait_running("b")
    assert hgx.fm.active == {1, 2}


def test_a_pod_that_another_plugin_started_is_adopted_with_its_partition(lab, tmp_path):
    hgx = HgxDouble(tmp_path, active=[0])
    groups = sorted(hgx.kata_ids(0))
    devices = [{"id": group} for group in groups]
    earlier = lab.start_counting_node("hgx-1", {"resource": "nvidia.com/pgpu", "devices": devices})
    uid = lab.create_pod("old", 8, node="hgx-1")["metadata"]["uid"]
    lab.wait_running("old")
    earlier.stop()
    start(lab, hgx)
    wait_for(lambda: (status(lab) or {}).get("held") == {uid: groups}, "the pod's GPUs")
    hold_true(lambda: hgx.fm.active == {0}, "its partition to stay active", 0.6)
    assert lab.phase("old") == "Running"
    lab.delete("old")
    wait_for(lambda: not hgx.fm.active, "the partition's release")
