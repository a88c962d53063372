"""Logical partitions under the real kube-scheduler, with a double for the infra controller."""

import httpx
import pytest

from extender.lab import hold_true, pod, wait_for
from tests.doubles.infra_controller import ATTACH_SECONDS, CREATE_SECONDS, InfraController

RECORD = "fabricfit.io/logical-partition"
MARKS = {RECORD, "fabricfit.io/hold", "fabricfit.io/restrictions"}
AT_HOME = {("shared", "Ready")}
GPUS = ["0", "1", "2", "3"]
TRAY = {
    "version": 1,
    "resource": "nvidia.com/pgpu",
    "devices": [{"id": gpu} for gpu in GPUS],
    "meshes": [{"cells": [[gpu] for gpu in GPUS], "sizes": [1, 2, 3, 4]}],
}


class NodeView:
    def __init__(self, lab, controller):
        self.lab, self.controller = lab, controller
        self.shared = controller.add_partition("shared")
        self.nodes = []

    def add_rack(self, name, count, clique=None):
        labels = {"nvidia.com/gpu.clique": clique or f"{name}.1"}
        nodes = self.lab.add_nodes(count, TRAY, prefix=name, labels=labels)
        for node in nodes:
            self.controller.add_instance(node, name, self.shared)
        self.nodes += nodes
        return nodes

    def start(self, **more):
        quick = {"fast_poll": "50ms", "slow_poll": "300ms", "request_timeout": "2s"}
        ours = {"gang_partitions": True, "cluster": "test"}
        nvlink = self.controller.settings(self.lab.folder, **quick | ours | more)
        self.extender, _ = self.lab.start_fabricfit({"nvlink": nvlink})
        wait_for(lambda: "nvlink_reachable 1.0" in self.metrics(), "the controller to be read")

    def metrics(self):
        return httpx.get(f"{self.extender.url}/metrics", timeout=60, trust_env=False).text

    def pass_time_until(self, condition, what):
        return wait_for(lambda: self.controller.advance(60) or condition(), what)

    def finish_creating(self):
        requests = self.controller.requests
        wait_for(lambda: any(each[0] == "POST" for each in requests), "a partition to be created")
        self.controller.advance(CREATE_SECONDS)

    def wait_rewirings(self, count):
        wait_for(lambda: len(self.controller.rewirings) >= count, f"{count} nodes to be rewired")

    def is_clean(self, node):
        metadata = self.lab.node(node)["metadata"]
        keys = {*metadata["annotations"], *metadata["labels"]}
        return self.controller.wiring(node) == AT_HOME and keys.isdisjoint(MARKS)

    def wait_all_clean(self, partitions=("shared",)):
        self.pass_time_until(
            lambda: (
                self.controller.partition_names() == sorted(partitions)
                and all(map(self.is_clean, self.nodes))
            ),
            "every node to be restored and our partitions deleted",
        )


@pytest.fixture
def site(lab):
    with InfraController() as controller:
        yield NodeView(lab, controller)


def member(index, gpus=4, own_partition="true"):
    annotations = {
        "fabricfit.io/gang": "train",
        "fabricfit.io/gang-size": "2",
        "fabricfit.io/own-partition": own_partition,
    }
    return pod(f"train-{index}", gpus, annotations=annotations)


def gang_nodes(lab):
    return sorted(filter(None, map(lab.node_of, ["train-0", "train-1"])))


def test_a_node_is_closed_while_somebody_else_rewires_it(lab, site):
    (node,) = site.add_rack("rack", 1)
    controller = site.controller
    controller.stuck.add(node)
    site.start(gang_partitions=False, cluster="", deadline="1s")

    controller.rewire(node, controller.add_partition("theirs"))
    event = lab.wait_event(node, "NvlinkStuck", "Node")
    assert (
        f"interface {controller.interfaces[4]['id']} of GPU 0 has been Pending" in event["message"]
    )
    lab.create_pod("a", 4)
    lab.wait_refused("a", "has been Pending since")

    # Neither an outage nor a restart during it opens the node.
    controller.token = "second-token"
    site.extender.restart()
    wait_for(lambda: "nvlink.token_file" in site.extender.log(), "the token to be refused")
    controller.stuck.clear()
    controller.advance(ATTACH_SECONDS)
    hold_true(lambda: not lab.node_of("a"), "the pod to wait", 0.5)

    (lab.folder / "token").write_text(controller.token)
    lab.wait_bound("a")
    assert any(row["status"] == "Deleting" for row in controller.interfaces)
    assert {method for method, *_ in controller.requests} == {"GET"}


def test_nodes_with_one_label_but_no_link_between_them_are_not_one_domain(lab, site):
    site.add_rack("left", 1, clique="stale.1")
    site.add_rack("right", 1, clique="stale.1")
    site.start()

    lab.create_pods(member(index, own_partition="false") for index in range(2))
    lab.wait_refused("train-0", "has room for 1")

    site.controller.add_instance("left-2", "left", site.shared)
    site.controller.rewire("left-2", site.controller.add_partition("other"))
    lab.add_node("left-2", TRAY, labels={"nvidia.com/gpu.clique": "stale.1"})
    site.controller.advance(ATTACH_SECONDS)
    hold_true(lambda: not gang_nodes(lab), "the gang to wait")

    site.controller.rewire("left-2", site.shared)
    site.pass_time_until(lambda: gang_nodes(lab) == ["left-1", "left-2"], "the gang to bind")


def test_a_gang_gets_a_partition_of_its_own_for_as_long_as_it_runs(lab, site):
    busy, *idle = site.add_rack("rack", 3)
    controller = site.controller
    strangers = ["fabricfit-test-0123456789ab", "fabricfit-test-2-0123456789ab"]
    controller.add_partition(strangers[0], "Named like ours by somebody else")
    controller.add_partition(strangers[1], "Made by fabricfit in cluster test-2 for gang a/b")
    lab.create_pod("other", 1)
    lab.bind("other", busy, ["0"])
    controller.fail("POST", 504, lands=True)
    controller.fail("PATCH", 429, retry_after=1)
    controller.fail("PATCH", 500, lands=True)
    site.start()

    lab.create_pods(member(index, 3) for index in range(2))
    lab.wait_refused("train-0", "its NVLink logical partition is being created")
    site.finish_creating()
    site.wait_rewirings(2)
    controller.advance(ATTACH_SECONDS / 2)  # From now on a repeated request would start over.
    # As the nodes move, GPU Feature Discovery relabels them one at a time.
    lab.api.patch(
        f"/api/v1/nodes/{idle[0]}", {"metadata": {"labels": {"nvidia.com/gpu.clique": None}}}
    )
    hold_true(lambda: not gang_nodes(lab), "the gang to wait", 2.2)
    controller.advance(ATTACH_SECONDS / 2)

    wait_for(lambda: gang_nodes(lab) == idle, "the gang to bind")
    (ours,) = set(controller.partition_names()) - {"shared", *strangers}
    assert sorted(controller.rewirings) == [(node, ours) for node in idle]
    assert 'nvlink_attachments_total{outcome="attached"} 1.0' in site.metrics()

    # The spare GPUs are inside the gang's partition, so only a replacement may come in.
    lab.create_pod("filler", 3)
    assert lab.wait_bound("filler")["spec"]["nodeName"] == busy
    lab.create_pod("rival", 1)
    lab.wait_refused("rival", "the NVLink logical partition of gang default/train")
    vacated = lab.node_of("train-1")
    lab.finish("train-1", "Failed")
    lab.create_pods([member(2, 3)])
    assert lab.wait_bound("train-2")["spec"]["nodeName"] == vacated

    lab.finish("train-0")
    lab.delete("train-2")
    controller.advance(ATTACH_SECONDS)
    hold_true(lambda: len(controller.rewirings) == 2, "a terminating pod to keep its wiring", 0.5)
    lab.force_delete("train-2")
    site.wait_rewirings(4)
    assert not lab.node_of("rival")
    site.wait_all_clean(["shared", *strangers])
    assert lab.wait_bound("rival")["spec"]["nodeName"] in idle
    assert len(controller.rewirings) == 4


@pytest.mark.parametrize(("fault", "status"), [("stuck", "Pending"), ("broken", "Error")])
def test_a_failed_attachment_is_reported_undone_and_tried_elsewhere(lab, site, fault, status):
    small = site.add_rack("small", 2)
    site.add_rack("big", 3)
    controller = site.controller
    getattr(controller, fault).add("small-2")
    site.start()

    lab.create_pods(member(index) for index in range(2))
    site.finish_creating()
    site.wait_rewirings(2)
    controller.advance(ATTACH_SECONDS)
    at_fault = [row["id"] for row in controller.interfaces if row["status"] == status]
    if fault == "stuck":  # Let the deadline pass.
        site.extender.kill()
        for node in small:
            record = lab.node_record(node, RECORD) | {"since": "2020-01-01T00:00:00Z"}
            lab.annotate_node(node, {RECORD: record})
        site.extender.start()

    message = lab.wait_event("train-0", "PartitionFailed")["message"]
    assert f"on small-2, NVLink interface {at_fault[0]} of GPU 0 has been {status} since" in message
    lab.wait_event("small-2", "PartitionFailed", "Node")
    site.pass_time_until(lambda: len(gang_nodes(lab)) == 2, "the gang to bind")
    assert all(node.startswith("big") for node in gang_nodes(lab))
    site.pass_time_until(lambda: all(map(site.is_clean, small)), "the first nodes to be restored")
    site.pass_time_until(lambda: len(controller.partitions) == 2, "the first partition to go")


def test_an_extender_killed_at_each_step_repeats_nothing_and_leaks_nothing(lab, site):
    rack = site.add_rack("rack", 2)
    controller = site.controller
    site.start()

    lab.create_pods(member(index) for index in range(2))
    wait_for(lambda: len(controller.partitions) == 2, "a partition to be created")
    site.extender.kill()
    controller.advance(CREATE_SECONDS)
    site.extender.start()

    site.wait_rewirings(2)
    site.extender.kill()
    controller.advance(ATTACH_SECONDS / 2)
    site.extender.start()
    wait_for(lambda: "nvlink_reachable 1.0" in site.metrics(), "the controller to be read")
    controller.advance(ATTACH_SECONDS / 2)
    wait_for(lambda: gang_nodes(lab) == rack, "the gang to bind")
    assert len(controller.rewirings) == 2

    site.extender.kill()
    for name in ("train-0", "train-1"):
        lab.force_delete(name)
    lab.create_pod("next", 4)
    site.extender.start()
    site.wait_rewirings(4)
    site.extender.kill()
    assert not lab.node_of("next")

    # One that was created in the instant of a crash, and that no node records.
    controller.add_partition(
        "fabricfit-test-0123456789ab", "Made by fabricfit in cluster test for gang default/lost"
    )
    site.extender.start()
    site.wait_all_clean()
    lab.wait_bound("next")
    assert len(controller.rewirings) == 4


def test_a_gang_deleted_in_mid_attachment_is_undone_though_the_first_undo_is_ignored(lab, site):
    site.add_rack("rack", 2)
    controller = site.controller
    site.start()
    lab.create_pods(member(index) for index in range(2))
    site.finish_creating()
    site.wait_rewirings(2)

    for name in ("train-0", "train-1"):
        lab.force_delete(name)

    wait_for(lambda: sum(each[0] == "PATCH" for each in controller.requests) >= 4, "the undo")
    assert len(controller.rewirings) == 2
    site.wait_all_clean()
