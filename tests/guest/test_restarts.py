"""Running pods ride out a restart of anything on the node, and new ones are placed around them."""

import pytest

from extender.lab import wait_for
from tests.guest.hardware import on_both_backends
from tests.guest.machine import PATIENCE
from tests.guest.node import registrations

pytestmark = pytest.mark.kubelet


def switches(node):
    fm = node.hardware.fm
    return fm.calls("activate", "deactivate") if fm else []


def restart_kubelet(node):
    before = registrations(node.plugin)
    node.guest.kubelet.kill()
    node.guest.kubelet.start()
    node.wait_serving(node.plugin, before)


@pytest.mark.parametrize("signal", ["TERM", "KILL"])
@on_both_backends()
def test_a_restart_of_the_plugin_disturbs_no_pod_and_no_partition(node, signal):
    old = node.run("old", 4)
    before = switches(node)

    node.plugin.stop(signal)
    node.wait_allocatable(0)
    node.create("new", 4)
    node.lab.wait_refused("new")
    assert switches(node) == before
    node.start_plugin(node.plugin)

    assert node.verify("new").isdisjoint(old)
    assert node.is_undisturbed("old")
    assert len(switches(node)) <= len(before) + 1


@pytest.mark.report(23)
@on_both_backends()
def test_after_a_restart_of_the_kubelet_the_plugin_serves_again(node):
    old = node.run("old", 4)
    before = switches(node)

    restart_kubelet(node)

    assert node.run("new", 4).isdisjoint(old)
    assert node.is_undisturbed("old")
    assert len(switches(node)) <= len(before) + 1


@pytest.mark.report(22)
@on_both_backends()
def test_a_restart_of_the_kubelet_frees_nothing_twice_after_a_finished_job(node):
    node.run("job", 1, does="exit", restartPolicy="Never")
    node.lab.wait_phase("job", "Succeeded", PATIENCE)
    leaving, _ = node.run("leaving", 4), node.run("staying", 4)

    restart_kubelet(node)
    node.create("new", 4)
    node.lab.wait_refused("new")
    node.remove("leaving")

    assert node.verify("new") == leaving
    assert node.is_undisturbed("staying")
    assert node.lab.phase("job") == "Succeeded"


@pytest.mark.report(24)
def test_a_second_plugin_takes_over_from_the_first(node):
    old = node.run("old", 4)
    first, node.plugin = node.plugin, node.new_plugin("plugin-successor")

    node.start_plugin(node.plugin)
    first.stop()

    assert node.run("new", 4).isdisjoint(old)
    assert node.is_undisturbed("old")


@on_both_backends()
def test_a_container_that_crashes_comes_back_to_the_same_set(node):
    devices, pod = node.run("train", 2), node.lab.pod("train")
    before = switches(node)

    node.kill_container(pod["status"]["containerStatuses"][0])

    assert [each.moment for each in node.sightings(pod, count=2)] == ["start", "start"]
    assert node.verify("train") == devices
    assert switches(node) == before


@pytest.mark.report(21)
def test_after_a_reboot_that_beats_the_plugin_the_failed_pods_set_is_free(node):
    node.run("old", 8)

    node.guest.reboot()
    node.hardware.fm.restart()
    node.plug_in_devices()
    node.guest.start_node()
    status = node.lab.wait_phase("old", "Failed", PATIENCE)["status"]
    node.wait_allocatable(0)
    node.create("new", 8)
    node.lab.wait_refused("new")
    node.start_plugin(node.plugin)

    assert status["reason"] == "UnexpectedAdmissionError"
    assert len(node.verify("new")) == 8
    wait_for(lambda: not node.status().get("held"), "no set to be held", PATIENCE)
