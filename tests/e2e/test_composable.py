"""Composable GPUs under the real kube-scheduler, with a stand-in for CoHDI's operator."""

import json
import subprocess
import sys
import time

import httpx
import pytest

from extender.lab import hold_true, wait_for
from tests.doubles import cohdi, cohdi_crds
from tests.doubles.cohdi import MODEL, Operator, pcie, state_of

GROWABLE = {"fabricfit.io/composable-model": MODEL}
GROWING = {"grow": True, "grow_after": "300ms"}


class Rack:
    """Nodes on one fabric."""

    def __init__(self, lab):
        self.lab, self._fixed = lab, {}

    def install_cohdi(self, pool):
        self.operator = self.lab.cleanup.enter_context(Operator(self.lab.api, self._rewire))
        self.operator.pool += [f"GPU-{letter}" for letter in pool]
        return self.operator

    def add_node(self, name, fixed=0, labels=GROWABLE, **options):
        self._fixed[name] = [f"GPU-{name}-{number}" for number in range(fixed)]
        self.lab.add_node(name, pcie(self._fixed[name]), labels=labels, **options)

    def start(self, via=None, **settings):
        composable = {"enabled": True, **settings}
        self.extender, _ = self.lab.start_fabricfit({"composable": composable}, via=via)
        self.wait_metric("synced 1.0")

    def wait_metric(self, line):
        def metrics():
            return httpx.get(f"{self.extender.url}/metrics", trust_env=False).text

        wait_for(lambda: f"fabricfit_composable_{line}" in metrics(), line)

    def restrictions(self, node):
        record = self.lab.node_record(node, "fabricfit.io/restrictions") or {}
        return record.get("restrictions", [])

    def withheld(self, node):
        found = (each.get("withheld", {}).items() for each in self.restrictions(node))
        return {device: reason for items in found for device, reason in items}

    def wait_withheld(self, node, device, text):
        wait_for(
            lambda: text in self.withheld(node).get(device, ""),
            f"{device} to be withheld as {text!r}",
            explain=lambda: self.restrictions(node),
        )

    def sizes(self):
        wanted = (request["spec"]["resource"] for request in self.operator.requests())
        return {each["target_node"]: each["size"] for each in wanted}

    def pass_the_deadline(self):
        (request,) = self.operator.requests()
        metadata, key = request["metadata"], "fabricfit.io/growth"
        growth = json.loads(metadata["annotations"][key]) | {"deadline": "2020-01-01T00:00:00Z"}
        changes = {"metadata": {"annotations": {key: json.dumps(growth)}}}
        self.lab.api.patch(f"{cohdi_crds.REQUESTS}/{metadata['name']}", changes)

    def wait_clean(self, node, pool):
        def left():
            marks = {"fabricfit.io/hold", "fabricfit.io/restrictions"}
            notes = self.lab.node(node)["metadata"]["annotations"]
            return [*self.operator.requests(), *self.operator.resources(), *marks & notes.keys()]

        wait_for(lambda: not left(), "everything to be given back", explain=left)
        assert len(self.operator.pool) == pool

    def _rewire(self, node, gpus):
        topology = pcie([*self._fixed.get(node, ()), *gpus])
        if node in self.lab.kubelets:
            draft = self.lab.folder / "next-topology"
            draft.write_text(json.dumps(topology))
            draft.replace(self.lab.topology_file(node))
        else:
            self.lab.annotate_node(node, {"fabricfit.io/topology": topology})
            self.lab.set_allocatable(node, len(topology["devices"]))


@pytest.fixture
def rack(lab):
    return Rack(lab)


def devices(lab, name):
    return sorted(lab.wait_assignment(name)["devices"])


def shown(lab, *arguments):
    command = [sys.executable, "-m", "extender", *arguments, "--kubeconfig", lab.kubeconfig]
    return " ".join(subprocess.check_output(command, text=True).split())


def test_a_waiting_pod_runs_on_gpus_composed_for_it_and_they_go_back_once_idle(lab, rack):
    operator = rack.install_cohdi("abc")
    lab.start_node("box", pcie([]), labels=GROWABLE)
    rack.start(**GROWING, idle="500ms")

    lab.create_pod("train", 2)
    lab.wait_running("train")
    assert lab.devices("train") == ["GPU-a", "GPU-b"]
    lab.wait_event("train", f"Composing 2 {MODEL} GPUs on node box")
    rack.wait_metric('growths_total{outcome="served"} 1.0')
    hold_true(lambda: rack.sizes() == {"box": 2}, "GPUs in use to stay", 1.5)

    lab.finish("train")
    rack.wait_clean("box", pool=3)
    assert sorted(operator.detached) == ["GPU-a", "GPU-b"]
    wait_for(lambda: lab.allocatable("box") == 0, "the kubelet to have no GPUs")
    rack.wait_metric("returned_gpus_total 2.0")


def test_only_a_node_that_suits_the_pod_grows_and_its_gpus_are_kept_for_that_pod(lab, rack):
    operator = rack.install_cohdi("abcdef")
    rack.add_node("a-unlabelled", 2, labels={})
    rack.add_node("b-tainted", 2, taints=[{"key": "other-team", "effect": "NoSchedule"}])
    rack.add_node("c-small", 2, allocatable={"cpu": 2})
    rack.add_node("d-theirs", 1)
    rack.add_node("e-empty")
    rack.add_node("f-nearly", 1)
    operator.ask("theirs", "d-theirs", 1)
    wait_for(lambda: state_of(operator.requests()[0]) == "Running", "their GPU")
    operator.halt = "named"
    rack.start(**GROWING, max_gpus=3, idle="500ms")

    lab.create_pod("too-large", 4)
    lab.create_pod("train", 3, limits={"cpu": 4})
    rack.wait_withheld("f-nearly", "GPU-c", "attaching since")
    lab.create_pod("thief", 1, nodeSelector={"kubernetes.io/hostname": "f-nearly"})
    lab.wait_refused("thief")
    operator.halt = None

    assert devices(lab, "train") == ["GPU-b", "GPU-c", "GPU-f-nearly-0"]
    hold_true(lambda: rack.sizes() == {"d-theirs": 1, "f-nearly": 2}, "no other change", 1.5)
    assert lab.node_of("thief") is None


def test_a_gpu_is_not_offered_between_turning_up_and_coming_online(lab, rack):
    operator = rack.install_cohdi("a")
    rack.add_node("box", 1, labels={})
    rack.start()
    started = int(time.time())
    operator.halt = "plugged"
    lab.create_pod("one", 1)
    lab.wait_bound("one")
    lab.create_pod("two", 1)
    lab.wait_refused("two")

    # Stamps are whole seconds, and a resource that may predate the extender casts doubt on all.
    wait_for(lambda: int(time.time()) > started, "the next second")
    operator.ask("theirs", "box", 1)
    rack.wait_withheld("box", "GPU-a", "no ComposableResource names it yet")
    assert "GPU-box-0" not in rack.withheld("box")
    rack.extender.kill()
    rack.extender.start()
    rack.wait_metric("synced 1.0")
    hold_true(lambda: not lab.node_of("two"), "a GPU with no id to be withheld")
    operator.halt = "named"
    rack.wait_withheld("box", "GPU-a", "attaching since")
    assert not lab.node_of("two")

    operator.halt = None
    assert devices(lab, "two") == ["GPU-a"]


def test_a_critical_gpu_stays_withheld_through_an_outage_and_a_restart(lab, rack):
    operator = rack.install_cohdi("ab")
    rack.add_node("box", labels={})
    lab.api.patch("/api/v1/nodes/box", {"spec": {"providerID": "fsas-cdi://m-17"}})
    operator.ask("theirs", "box", 2)
    operator.health = {"GPU-a": cohdi.CRITICAL, "GPU-b": cohdi.WARNING}
    rack.start()
    message = lab.wait_event("box", "is withheld", "Node")["message"]
    assert all(word in message for word in ("GPU-a", "node box (machine m-17)", "Critical"))
    rack.wait_withheld("box", "GPU-a", "Critical")

    operator.outage = True
    lab.wait_event("box", "last verdicts stand", "Node")
    rack.extender.kill()
    rack.extender.start()
    rack.wait_metric('gpus{state="unchecked"} 2.0')
    lab.create_pod("one", 1)
    assert devices(lab, "one") == ["GPU-b"]
    lab.create_pod("two", 1)
    lab.wait_refused("two", "withheld")

    operator.health, operator.outage = {}, False
    assert devices(lab, "two") == ["GPU-a"]


def test_a_killed_extender_orders_nothing_twice_and_leaks_nothing(lab, rack):
    operator, proxy = rack.install_cohdi("abcd"), lab.proxy()
    rack.add_node("box")
    rack.add_node("spare")
    operator.halt = "named"
    rack.start(via=proxy, **GROWING, idle="500ms")

    with proxy.hold_reply("POST", "/composabilityrequests"):
        lab.create_pod("train", 2)
        wait_for(operator.requests, "the request to land")
        rack.extender.kill()
    rack.extender.start()
    rack.wait_metric("requested_gpus 2.0")
    hold_true(lambda: rack.sizes() == {"box": 2}, "no second order", 1.5)

    rack.extender.kill()
    lab.force_delete("train")
    operator.halt = None
    with proxy.hold("DELETE", "/composabilityrequests") as withdrawal:
        rack.extender.start()
        withdrawal.wait_caught()
        assert any("going back" in each.get("blocked", "") for each in rack.restrictions("box"))
        rack.extender.kill()
        rack.extender.start()
        rack.wait_clean("box", pool=4)


def test_an_empty_pool_ends_in_a_report_and_takes_no_gpu_from_a_running_pod(lab, rack):
    operator = rack.install_cohdi("ab")
    rack.add_node("box")
    rack.start(**GROWING, idle="500ms")
    lab.create_pod("first", 1)
    assert devices(lab, "first") == ["GPU-a"]

    lab.create_pod("second", 3)
    rack.wait_withheld("box", "gpu-0004", cohdi.NO_GPU_LEFT)
    wait_for(lambda: len(rack.withheld("box")) == 2, "the pool's last GPU to come Online")
    assert "attaching since" in shown(lab, "status")
    assert "held for it (composing)" in shown(lab, "explain", "second")
    rack.pass_the_deadline()
    message = lab.wait_event("second", "ComposingFailed")["message"]
    assert all(word in message for word in ("node box", "attaching since", cohdi.NO_GPU_LEFT))
    wait_for(lambda: len(operator.resources()) == 2, "the missing GPUs to be cancelled")
    hold_true(lambda: rack.sizes() == {"box": 2}, "the node to rest", 1.5)
    assert operator.detached == []
    assert lab.node_record("box", "fabricfit.io/hold") is None

    operator.loaded.add("box")
    lab.finish("first")
    rack.wait_withheld("box", "GPU-a", "going back")
    lab.create_pod("third", 1)
    lab.wait_refused("third", "going back to the pool")
    operator.loaded.clear()
    rack.wait_clean("box", pool=2)


def test_a_pod_that_slips_in_keeps_its_gpu_from_a_withdrawal_that_lands_late(lab, rack):
    operator, proxy = rack.install_cohdi("a"), lab.proxy()
    rack.add_node("box")
    rack.start(via=proxy, **GROWING, idle="500ms")
    lab.create_pod("first", 1)
    lab.wait_bound("first")
    rack.wait_metric('growths_total{outcome="served"} 1.0')
    wait_for(lambda: state_of(operator.requests()[0]) == "Running", "the operator to settle")

    late = proxy.hold("DELETE", "/composabilityrequests")
    lab.finish("first")
    late.wait_caught()
    rack.extender.kill()
    lab.create_pod("stowaway", 1, scheduler="by-hand")
    lab.bind("stowaway", "box", ["GPU-a"])
    rack.extender.start()
    wait_for(lambda: not rack.restrictions("box"), "the node to reopen")
    assert late.land() == 409
    hold_true(lambda: rack.sizes() == {"box": 1} and not operator.detached, "the GPU to stay")


def test_a_detach_that_never_ends_is_reported_and_the_fixed_gpus_serve_again(lab, rack):
    operator = rack.install_cohdi("a")
    rack.add_node("box", 1)
    operator.lacks_daemon_set = True
    operator.ask("left-over", "box", 1, owner="fabricfit")
    wait_for(lambda: state_of(operator.requests()[0]) == "Running", "the GPU")
    rack.start(**GROWING, deadline="3s", idle="500ms", gpu_operator_namespace="nvidia")
    wait_for(lambda: operator.detached, "the GPU to be pulled")

    lab.create_pod("second", 1)
    event = lab.wait_event("box", "namespace nvidia", "Node")
    assert event["reason"] == "ComposableGpuStuck"
    assert all(word in event["message"] for word in ("GPU-a", "node box", "nvidia-dcgm"))
    assert devices(lab, "second") == ["GPU-box-0"]


def test_missing_rights_and_kinds_are_named_once_and_other_pods_are_served(lab, rack):
    rack.add_node("box", 1)
    proxy = lab.proxy()
    with proxy.refuse("GET", "/composableresources", 403):
        rack.extender, _ = lab.start_fabricfit({"composable": {"enabled": True}}, via=proxy)
        wait_for(lambda: "service account list and watch" in rack.extender.log(), "the remedy")
    wait_for(lambda: "install CoHDI's operator" in rack.extender.log(), "the next remedy")
    lab.create_pod("one", 1)
    lab.wait_bound("one")

    rack.install_cohdi("")
    rack.wait_metric("synced 1.0")
    assert rack.extender.log().count("cannot read composableresources") == 2
    assert "gpu-operator" in rack.extender.log()
