"""The stand-in does what real kubelets were seen to do, and what their source says."""

import json
import math
import socket
import threading

import grpc
import pytest

from extender.kubelet import deviceplugin_pb2 as pb
from extender.kubelet import podresources_pb2, podresources_pb2_grpc
from extender.lab import container, hold_true, wait_for
from extender.lab.counting import CountingPlugin
from extender.lab.standin import sockets
from extender.lab.topologies import RESOURCE


class ScriptedPlugin(CountingPlugin):
    options = pb.DevicePluginOptions(
        pre_start_required=True, get_preferred_allocation_available=True
    )

    def __init__(self, kubelet):
        super().__init__(kubelet.folder, RESOURCE, list("01234567"))
        self.prefers = ""
        self.failing = set()

    def fail_if_told(self, method, context):
        if method in self.failing:
            context.abort(grpc.StatusCode.FAILED_PRECONDITION, "not today")

    def GetPreferredAllocation(self, request, context):  # noqa: N802
        self.fail_if_told("GetPreferredAllocation", context)
        return pb.PreferredAllocationResponse(
            container_responses=[{"deviceIDs": list(self.prefers)}]
        )

    def Allocate(self, request, context):  # noqa: N802
        self.fail_if_told("Allocate", context)
        reply = super().Allocate(request, context)
        reply.container_responses[0].devices.add(host_path="/dev/vfio/7")
        reply.container_responses[0].cdi_devices.add(name="example.com/gpu=7")
        return reply

    def PreStartContainer(self, request, context):  # noqa: N802
        self.fail_if_told("PreStartContainer", context)
        return pb.PreStartContainerResponse()


class Node:
    def __init__(self, lab, version="1.34"):
        self.lab = lab
        self.kubelet = lab.start_kubelet("hgx-1", version=version)
        self.behaviour = self.kubelet.behaviour
        self.plugin = self.start_plugin()

    def start_plugin(self):
        plugin, before = ScriptedPlugin(self.kubelet), self.kubelet.registrations
        self.lab.cleanup.callback(plugin.stop)
        plugin.start()
        wait_for(lambda: self.kubelet.registrations > before, "the plugin's devices")
        return plugin

    def send(self, name, gpus=0, **options):
        self.lab.create_pod(name, gpus, node="hgx-1", **options)

    def run(self, name, gpus=0, prefers="", **options):
        self.plugin.prefers = prefers
        self.send(name, gpus, **options)
        self.lab.wait_running(name)
        return "".join(self.lab.devices(name))

    def rejection(self, name):
        status = self.lab.wait_phase(name, "Failed")["status"]
        return f"{status['reason']}: {status['message']}"

    def methods(self, pod):
        return [call.method for call in self.kubelet.calls(pod=pod)]

    def start_with_plugin_first(self):
        # Admission waits for the plugin, which can register only once the kubelet is up.
        def register():
            wait_for(self.listening, "the kubelet")
            self.plugin.start()

        self.plugin.stop()
        thread = threading.Thread(target=register)
        thread.start()
        self.kubelet.start()
        thread.join()

    def listening(self):
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.kubelet.folder / "device-plugins/kubelet.sock")) == 0


@pytest.fixture
def node(lab):
    return Node(lab)


def test_a_pod_gets_the_preferred_devices_and_a_kubelets_status(lab, node):
    assert node.run("a", 2, prefers="25") == "25"

    assert node.methods("a") == ["GetPreferredAllocation", "Allocate", "PreStartContainer"]
    main = lab.container("a")
    assert sorted(main.env["VISIBLE_DEVICES"].split(",")) == ["2", "5"]
    assert (main.devices, main.cdi) == (["/dev/vfio/7"], ["example.com/gpu=7"])
    status = lab.pod("a")["status"]
    assert status["startTime"]
    assert status["containerStatuses"][0]["state"]["running"]["startedAt"]
    met = {c["type"] for c in status["conditions"] if c["status"] == "True"}
    assert met == {
        "PodScheduled",
        "PodReadyToStartContainers",
        "Initialized",
        "ContainersReady",
        "Ready",
    }


def test_containers_behind_an_init_container_say_that_the_pod_is_initializing(lab, node):
    node.behaviour.init_seconds = math.inf
    node.send("a", 2, init=[container("fetch", 2)])

    status = lab.wait_pod("a", lambda p: p["status"].get("startTime"), "be admitted")["status"]

    assert status["containerStatuses"][0]["state"]["waiting"]["reason"] == "PodInitializing"


def test_a_preference_is_only_advice_and_ids_arrive_unordered(lab, node):
    node.run("a", 2, prefers="01")

    padded = node.run("b", 5, prefers="017")

    assert len(padded) == 5
    assert "7" in padded
    assert not set(padded) & {"0", "1"}
    assert "".join(node.kubelet.calls("Allocate", "b")[0].ids) != padded


def test_init_devices_that_suffice_are_reused_unasked_and_the_rest_stay_held_unseen(lab, node):
    node.run("a", 2, prefers="0123", init=[container("fetch", 4)])

    assert node.methods("a")[:3] == ["GetPreferredAllocation", "Allocate", "Allocate"]
    assert set(lab.container("a").ids) < set("0123")
    assert node.kubelet.list_pod_resources() == {"a": {"main": lab.container("a").ids}}
    node.send("b", 5)
    assert "Requested: 5, Available: 4" in node.rejection("b")
    assert node.methods("b") == []


def test_a_smaller_init_containers_device_must_be_included(lab, node):
    assert node.run("a", 4, prefers="4567", init=[container("fetch", 1)]) == "4567"

    second = node.kubelet.calls("GetPreferredAllocation")[1]
    assert (second.size, list(second.must_include)) == (4, lab.container("a", "fetch").ids)
    assert len(second.ids) == 8


def test_a_sidecar_keeps_its_devices_and_is_listed(lab, node):
    assert node.run("a", 1, prefers="57", init=[container("log", 1, sidecar=True)]) == "57"

    assert node.kubelet.list_pod_resources()["a"].keys() == {"log", "main"}


@pytest.mark.parametrize("method", ["GetPreferredAllocation", "Allocate"])
def test_an_error_in_admission_fails_the_pod_for_good(lab, node, method):
    node.plugin.failing = {method}
    node.send("a", 8)

    rejection = node.rejection("a")

    assert rejection.startswith("UnexpectedAdmissionError: Pod was rejected: Allocate failed due")
    assert rejection.endswith("code = FailedPrecondition desc = not today, which is unexpected")
    event = lab.wait_event("a", "not today")
    assert event["type"] == "Warning"
    assert event["message"].startswith("Allocate failed due")
    node.plugin.failing = set()
    assert node.run("b", 8) == "01234567"


def test_an_error_in_pre_start_is_retried_with_the_same_devices(lab, node):
    node.plugin.failing = {"PreStartContainer"}
    node.behaviour.retry_seconds = 0.01
    node.send("a", 2, restartPolicy="Never")
    lab.wait_event("a", "not today")
    waiting = lab.pod("a")["status"]["containerStatuses"][0]["state"]["waiting"]
    assert (lab.phase("a"), waiting["reason"]) == ("Pending", "CreateContainerConfigError")

    node.plugin.failing = set()

    lab.wait_running("a")
    assert len({call.ids for call in node.kubelet.calls("PreStartContainer")}) == 1
    assert node.methods("a").count("Allocate") == 1


def test_a_container_restart_repeats_only_pre_start(lab, node):
    node.run("a", 2)

    node.kubelet.restart_container("a")

    lab.wait_pod("a", lambda p: p["status"]["containerStatuses"][0]["restartCount"], "restart")
    assert node.methods("a")[3:] == ["PreStartContainer"]


def test_a_check_after_allocate_can_still_reject(lab, node):
    node.behaviour.reject["a"] = "OutOfcpu"
    node.send("a", 8)

    assert node.rejection("a").startswith("OutOfcpu")
    assert node.methods("a")[-1] == "Allocate"
    assert node.run("b", 8) == "01234567"


def test_a_batch_is_admitted_in_the_chosen_order_and_list_never_shows_a_later_pod(lab, node):
    seen = {}

    def look(call):
        if call.method == "GetPreferredAllocation":
            seen[call.pod] = node.kubelet.list_pod_resources()

    node.behaviour.before_call = look
    with node.kubelet.batch("b", "a"):
        node.send("a", 2)
        node.send("b", 2)
    lab.wait_running("a")

    assert seen == {
        "b": {"b": {"main": []}},
        "a": {"b": {"main": lab.devices("b")}, "a": {"main": []}},
    }


@pytest.mark.parametrize(("version", "listed"), [("1.32", {"a": {"main": []}}), ("1.34", {})])
def test_finished_pods_are_listed_before_1_34(lab, version, listed):
    node = Node(lab, version)
    node.run("a", 2)

    lab.finish("a")

    assert node.kubelet.list_pod_resources() == listed


def test_list_during_allocate_can_make_the_kubelet_hand_devices_out_twice(lab, node):
    node.run("old", 1, prefers="7")

    def exporter_strikes(call):
        if (call.method, call.pod) == ("Allocate", "a"):
            node.kubelet.finish("old")
            node.kubelet.list_pod_resources()

    node.behaviour.before_call = exporter_strikes

    assert node.run("a", 2, prefers="01") == node.run("b", 2, prefers="01") == "01"
    assert node.kubelet.open_devices()["0"] == ["a", "b"]
    assert node.kubelet.lists_during_allocate == 1


def test_pod_resources_are_rate_limited(node):
    with sockets.dial(node.kubelet.folder / "pod-resources/kubelet.sock") as channel:
        method = podresources_pb2_grpc.PodResourcesListerStub(channel).List

        def refusals():
            calls = [method.future(podresources_pb2.ListPodResourcesRequest()) for _ in range(50)]
            return {call.code() for call in calls} - {grpc.StatusCode.OK}

        assert wait_for(refusals, "a refusal") == {grpc.StatusCode.RESOURCE_EXHAUSTED}


def test_an_unhealthy_device_counts_in_capacity_only_and_its_pod_stays(lab, node):
    node.run("a", 1, prefers="3")

    node.plugin.set_unhealthy({"3"})

    wait_for(lambda: lab.allocatable("hgx-1") == 7, "one device fewer")
    assert lab.node("hgx-1")["status"]["capacity"][RESOURCE] == "8"
    assert lab.phase("a") == "Running"


def test_a_pod_that_lands_while_the_plugin_is_away_fails(lab, node):
    wait_for(lambda: lab.allocatable("hgx-1") == 8, "the devices")
    node.plugin.stop()
    wait_for(lambda: lab.allocatable("hgx-1") == 0, "no devices")

    node.send("a", 1)

    assert "no healthy devices present" in node.rejection("a")


def test_the_end_of_an_old_stream_cuts_off_the_newer_plugin(lab, node):
    newer = node.start_plugin()

    node.plugin.stop()

    wait_for(lambda: not any(node.kubelet.health().values()), "every device to be unhealthy")
    newer.set_unhealthy({"0"})
    hold_true(lambda: not any(node.kubelet.health().values()), "the newer to go unheard", 0.2)


def test_a_terminating_pod_holds_its_devices_until_it_has_stopped(lab, node):
    node.behaviour.stop_seconds = math.inf
    node.run("a", 8)
    lab.delete("a")
    node.send("b", 1)
    assert "Available: 0" in node.rejection("b")

    node.behaviour.stop_seconds = 0

    lab.wait_gone("a")
    assert node.run("c", 8) == "01234567"


def test_a_force_deleted_pods_process_overlaps_with_its_successor(lab, node):
    node.behaviour.stop_seconds = math.inf
    node.run("a", 8)
    lab.delete("a")
    wait_for(lambda: node.kubelet.workload("a").deleted, "the kubelet to see the deletion")
    lab.force_delete("a")

    node.run("b", 8)

    assert node.kubelet.list_pod_resources().keys() == {"b"}
    assert node.kubelet.open_devices()["0"] == ["a", "b"]


@pytest.mark.parametrize(("version", "kept"), [("1.32", False), ("1.34", True)])
def test_a_restart_wipes_sockets_and_before_1_33_other_files(lab, version, kept):
    node = Node(lab, version)
    folder = node.kubelet.folder / "device-plugins"
    (folder / "state").touch()
    node.kubelet.stop()
    assert (folder / "kubelet.sock").is_socket()
    assert not node.listening()

    node.kubelet.start(plugin_first=False)

    names = {path.name for path in folder.iterdir()}
    assert names - {"state"} == {"kubelet.sock", "kubelet_internal_checkpoint"}
    assert ("state" in names) is kept


def test_a_restart_that_beats_the_plugin_kills_pods_with_a_finished_init_container(lab, node):
    node.run("plain", 2)
    node.run("with-init", 2, init=[container("fetch", 2)])

    node.kubelet.restart(plugin_first=False)

    assert "no healthy devices present" in node.rejection("with-init")
    assert node.kubelet.list_pod_resources() == {"plain": {"main": lab.devices("plain")}}


def test_the_first_batch_after_a_restart_is_not_offered_a_deleted_pods_devices(lab, node):
    node.run("survivor", 2, prefers="67", init=[container("fetch", 2)])
    node.run("old", 2, prefers="01")
    lab.delete("old")
    lab.wait_gone("old")
    node.kubelet.stop()
    stored = (node.kubelet.folder / "device-plugins/kubelet_internal_checkpoint").read_text()
    assert len(json.loads(stored)["Data"]["PodDeviceEntries"]) == 3
    node.send("early", 2)

    node.start_with_plugin_first()

    lab.wait_running("early")
    assert set(lab.devices("early")) < set("2345")
    assert node.run("late", 2, prefers="01") == "01"
    assert lab.phase("survivor") == "Running"
    assert node.methods("survivor").count("Allocate") == 2


def test_a_reboot_fails_gpu_pods_when_the_plugin_is_late(lab, node):
    node.run("a", 2)
    node.kubelet.power_off()

    node.kubelet.start(plugin_first=False)

    assert "no healthy devices present" in node.rejection("a")


def test_a_reboot_repeats_only_pre_start_when_the_plugin_is_early(lab, node):
    node.run("a", 2)
    node.kubelet.power_off()

    node.start_with_plugin_first()

    wait_for(lambda: lab.container("a").starts == 2, "the container to start again")
    assert node.methods("a")[3:] == ["PreStartContainer"]


def test_a_counting_plugin_is_asked_for_no_preference(lab):
    lab.start_counting_node("hgx-1")

    lab.create_pod("a", 3, node="hgx-1")

    lab.wait_running("a")
    assert len(lab.devices("a")) == 3
    assert [call.method for call in lab.kubelets["hgx-1"].calls(pod="a")] == ["Allocate"]


def test_the_stand_in_rides_out_a_restart_of_the_api_server(lab, node):
    node.run("a", 8)
    lab.plane.apiserver.kill()
    node.kubelet.finish("a")

    lab.plane.apiserver.start()

    lab.wait_phase("a", "Succeeded")
    assert node.run("b", 8) == "01234567"
