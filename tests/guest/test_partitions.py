"""A partition is active from before its pod's first process until after the last."""

import pytest

from extender.lab import wait_for
from tests.guest.machine import NODE, PATIENCE

pytestmark = pytest.mark.kubelet


def is_held_back(pod):
    states = [each["state"] for each in pod["status"].get("containerStatuses", [])]
    return any(
        each.get("waiting", {}).get("reason") == "CreateContainerConfigError" for each in states
    )


@pytest.mark.report(39)
def test_a_partition_outlasts_its_pods_process_and_leaves_its_neighbour_alone(node):
    partitions, fm = node.hardware.partitions, node.hardware.fm
    leaving, staying = partitions[node.run("leaving", 4)], partitions[node.run("staying", 2)]
    pod = node.lab.pod("leaving")

    node.remove("leaving")

    _, end = node.testimony.of(pod)
    assert end.active == {leaving, staying}
    wait_for(lambda: fm.active == {staying}, "only the remaining pod's partition", PATIENCE)


def test_a_finished_job_releases_its_partition_without_being_deleted(node):
    node.run("job", 2, does="exit", restartPolicy="Never")

    node.lab.wait_phase("job", "Succeeded", PATIENCE)

    wait_for(lambda: not node.hardware.fm.active, "no active partition", PATIENCE)
    assert len(node.run("next", 8)) == 8


@pytest.mark.report(39)
def test_no_container_starts_while_its_partition_fails_to_train(node):
    fm = node.hardware.fm
    fm.set("untrainable", node.hardware.partitions[frozenset(node.hardware.device_nodes)])
    try:
        pod = node.create("whole", 8)
        node.lab.wait_pod("whole", is_held_back, "be held back", PATIENCE)
        assert not node.testimony.of(pod)
    finally:
        fm.clear("untrainable")

    node.verify("whole")


def test_a_pod_waits_for_a_force_deleted_one_to_close_the_devices(node):
    # Events outlast their tests, so no other test may use this name.
    node.run("stubborn", 8, does="linger", terminationGracePeriodSeconds=3600)
    (old,) = node.lab.pod("stubborn")["status"]["containerStatuses"]
    node.lab.delete("stubborn")
    node.lab.wait_event("stubborn", "Killing")
    node.lab.force_delete("stubborn")

    try:
        pod = node.create("new", 8, scheduler="nobody")
        node.lab.bind("new", NODE, node.hardware.device_nodes)
        node.lab.wait_pod("new", is_held_back, "be held back", PATIENCE)
        assert not node.testimony.of(pod)
        assert node.hardware.fm.active
    finally:
        node.kill_container(old)

    node.verify("new")


def test_a_restart_of_fabric_manager_is_followed_by_the_running_pods_partitions(node):
    partition, fm = node.hardware.partitions[node.run("train", 4)], node.hardware.fm

    fm.restart()

    wait_for(lambda: fm.active == {partition}, "the partition to be active again", PATIENCE)
    assert node.is_undisturbed("train")
