"""`fabricfit withhold` and `release`, against the real API server."""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from extender.lab import wait_for
from extender.records.nodes import read_node
from extender.runtime.errors import UserError
from tests.cli import commands
from tests.doubles.npu_smi import AscendServer

WITHHOLD, STATUS = "fabricfit.io/withhold", "fabricfit.io/status"
WITHHELD_BY = "fabricfit.io/withheld-by"
PODS = "/api/v1/namespaces/default/pods"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"


def run_as_process(lab, *arguments):
    command = [sys.executable, "-m", "extender", *arguments, "--kubeconfig", lab.kubeconfig]
    return subprocess.run(command, capture_output=True, text=True)


def fabricfit(lab, *arguments, kubeconfig=None):
    return commands.fabricfit(*arguments, "--kubeconfig", kubeconfig or lab.kubeconfig)


def as_json(lab, *arguments):
    return json.loads(fabricfit(lab, *arguments, "--output", "json"))


def typed(lab):
    return lab.node("hgx-1")["metadata"]["annotations"].get(WITHHOLD)


def acts(lab):
    return sorted(e["reason"] for e in lab.events("hgx-1", "Node") if "Operator" in e["reason"])


def test_withhold_and_release_name_the_sets_and_the_pod_and_leave_events(lab):
    lab.add_node("hgx-1")
    lab.create_pod("train", 2)
    lab.bind("train", "hgx-1", ["2", "3"])

    said = fabricfit(lab, "withhold", "hgx-1", "module:3", "--reason", "bad fan")
    assert "Chip 3 on hgx-1 is now withheld (bad fan)." in said
    assert "Pod default/train is on it" in said
    assert "Sets lost: the whole node, (0 1 2 3), (2 3), (3)." in said
    assert "size 8 from 1 to 0, size 4 from 2 to 1" in said
    assert typed(lab) == "0000:5d:00.0=bad fan"
    assert "(bad fan)" in lab.wait_event("hgx-1", "OperatorWithheld", "Node")["message"]

    assert "was already withheld (bad fan)" in fabricfit(lab, "withhold", "node/hgx-1", "3")

    outcome = as_json(lab, "release", "hgx-1", "5D:00.0")
    assert outcome["devices"] == [{"id": "3", "withheld": None, "pods": ["default/train"]}]
    assert [len(each["devices"]) for each in outcome["regained"]] == [8, 4, 2, 1]
    assert not as_json(lab, "release", "hgx-1", "3")["changed"]
    assert typed(lab) is None
    assert acts(lab) == ["OperatorReleased", "OperatorWithheld"]


def test_several_chips_change_in_one_write_and_each_pod_is_named_once(lab):
    lab.add_node("hgx-1", annotations={WITHHOLD: "typo"})
    lab.create_pod("train", 2)
    lab.bind("train", "hgx-1", ["2", "3"])

    said = fabricfit(lab, "withhold", "hgx-1", "2", "3", "module:3", "7", "--reason", "riser")
    assert said.count("is now withheld (riser).") == 3
    assert said.count("Pod default/train") == 1
    assert "Pod default/train is on 2, 3, and is left alone." in said
    assert (typed(lab).count("=riser"), acts(lab)) == (3, ["OperatorWithheld"])

    said = fabricfit(lab, "release", "hgx-1", "2", "typo", "3")
    assert "Removed the entry 'typo'" in said
    assert list(read_node(lab.node("hgx-1")).withheld) == ["7"]


def test_who_withheld_a_chip_and_when_is_kept_until_its_entry_changes(lab):
    def whoami():
        review = lab.api.post(
            "/apis/authentication.k8s.io/v1/selfsubjectreviews", {"kind": "SelfSubjectReview"}
        )
        return review["status"]["userInfo"]["username"]

    earlier = {"user": "night-shift", "at": "2026-01-02T03:04:05Z", "reason": "ecc"}
    record = {"version": 1, "devices": {"0": earlier, "1": earlier}}
    lab.add_node("hgx-1", annotations={WITHHOLD: "0=ecc, 1=edited", WITHHELD_BY: record})
    said = fabricfit(lab, "withhold", "hgx-1", "0", "1")
    assert said.count("That was done by night-shift at 2026-01-02T03:04:05Z.") == 1

    began = int(time.time())
    kept, edited, new = as_json(lab, "withhold", "hgx-1", "0", "1", "3")["devices"]
    assert (kept["by"], "by" in edited, new["by"]) == ("night-shift", False, whoami())
    assert began <= datetime.fromisoformat(new["since"]).timestamp() <= time.time()
    assert lab.wait_event("hgx-1", "OperatorWithheld", "Node")["message"].startswith(
        f"By {whoami()}."
    )

    fabricfit(lab, "release", "hgx-1", "0")
    assert list(lab.node_record("hgx-1", WITHHELD_BY)["devices"]) == ["0000:5d:00.0"]
    fabricfit(lab, "release", "hgx-1", "1", "3")
    assert lab.node_record("hgx-1", WITHHELD_BY) is None


def test_evict_spares_other_pods_and_those_that_a_disruption_budget_protects(lab):
    lab.add_node("hgx-1")
    for name, devices in {"plain": "01", "guarded": "23", "other": "45"}.items():
        lab.create_pod(name, 2, labels={"app": name})
        lab.bind(name, "hgx-1", devices)
        lab.api.patch(f"{PODS}/{name}/status", {"status": {"phase": "Running"}})
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "guarded"}}}
    budget = f"{BUDGETS}/guarded"
    lab.api.post(BUDGETS, {"metadata": {"name": "guarded"}, "spec": spec})
    lab.api.patch(f"{budget}/status", {"status": {"observedGeneration": 1, "desiredHealthy": 1}})

    def terminating():
        pods = lab.api.get(PODS)["items"]
        return [p["metadata"]["name"] for p in pods if p["metadata"].get("deletionTimestamp")]

    command = ["withhold", "hgx-1", "1", "2", "--evict"]
    result = run_as_process(lab, *command)
    assert "Pod default/plain is on 1, and is evicted. It has no controller" in result.stdout
    assert "Pod default/guarded is on 2, and was not evicted: Cannot evict pod" in result.stdout
    assert "could not evict default/guarded; the chips stay withheld" in result.stderr
    assert (result.returncode, terminating()) == (1, ["plain"])
    assert list(read_node(lab.node("hgx-1")).withheld) == ["1", "2"]
    assert "withheld one of its chips on hgx-1" in lab.wait_event("plain", "Evicted")["message"]

    lab.api.delete(budget)
    assert as_json(lab, *command)["evictions"] == [
        {"pod": "default/guarded", "evicted": True, "refusal": None},
        {"pod": "default/plain", "evicted": False, "refusal": None},
    ]
    assert terminating() == ["guarded", "plain"]


@pytest.mark.parametrize("plugin_restarts", [False, True])
def test_a_withheld_chip_outlasts_its_node_object_and_can_then_be_released(lab, plugin_restarts):
    node = lab.start_node("hgx-1")
    fabricfit(lab, "withhold", "hgx-1", "3", "--reason", "bad fan")
    lab.wait_event("hgx-1", "DeviceWithheld", "Node")
    record = lab.node_record("hgx-1", WITHHELD_BY)

    if plugin_restarts:
        node.plugin.stop()
    lab.api.delete("/api/v1/nodes/hgx-1")
    lab.api.post("/api/v1/nodes", {"metadata": {"name": "hgx-1"}})
    if plugin_restarts:
        node.plugin.start()
    status = wait_for(lambda: lab.node_record("hgx-1", STATUS), "the new Node's status")
    assert status.get("withheld") == {"3": "bad fan"}
    assert wait_for(lambda: typed(lab), "the annotation to be put back") == "0000:5d:00.0=bad fan"
    assert lab.node_record("hgx-1", WITHHELD_BY) == record

    assert "Sets regained: the whole node" in fabricfit(lab, "release", "hgx-1", "3")


def test_the_drawing_calls_no_set_free_that_a_new_pod_could_not_get(lab):
    hold = {"for": "gang g", "why": "gang", "deadline": "2100-01-01T00:00:00Z"}
    holds = [hold | {"key": pair, "devices": list(pair)} for pair in ("01", "23")]
    lab.add_node("hgx-1", annotations={"fabricfit.io/hold": {"version": 1, "holds": holds}})

    said = fabricfit(lab, "withhold", "hgx-1", "7")
    assert "0,1,2,3  held for gang g" in said
    assert said.count("2 free") == 1

    lab.annotate_node("hgx-1", {STATUS: {"version": 1, "blocked": "the kubelet is away"}})
    assert "free" not in fabricfit(lab, "release", "hgx-1", "7")


def test_release_reopens_a_node_that_an_unmatched_entry_blocks(lab):
    lab.add_node("hgx-1", annotations={WITHHOLD: "gpu9=typo; 0=ecc"})

    outcome = as_json(lab, "withhold", "hgx-1", "1")
    assert "'gpu9', which matches no device" in outcome["closed"]
    assert [each["devices"] for each in outcome["lost"]] == [["1"]]

    assert "The node takes GPU pods again." in fabricfit(lab, "release", "hgx-1", "GPU9")
    assert typed(lab) == "0=ecc, 0000:3b:00.0"


def test_release_says_when_another_cause_keeps_the_chip_out(lab):
    status = {"version": 1, "withheld": {"3": "Xid 79"}}
    lab.add_node("hgx-1", annotations={WITHHOLD: "3=fan", STATUS: status})
    said = fabricfit(lab, "release", "hgx-1", "3")
    assert "It stays withheld for another cause: Xid 79." in said
    assert "regained" not in said


def test_a_mesh_is_reported_by_the_sizes_that_it_loses(lab):
    ids = [f"Ascend910-{number}" for number in range(4)]
    mesh = {"cells": [[each] for each in ids], "sizes": [1, 3, 4]}
    devices = [{"id": each} for each in ids]
    lab.add_node(
        "hgx-1", {"version": 1, "resource": "a.io/npu", "devices": devices, "meshes": [mesh]}
    )

    with pytest.raises(UserError, match="did you mean Ascend910-2"):
        fabricfit(lab, "withhold", "hgx-1", "2")
    assert as_json(lab, "withhold", "hgx-1", "Ascend910-2")["capacity"] == [
        {"size": 4, "before": 1, "after": 0},
        {"size": 1, "before": 4, "after": 3},
    ]


def test_a_reason_stays_text_in_the_annotation_and_on_the_terminal(lab):
    lab.add_node("hgx-1")
    reason = "[red]fan[/red], then 4=\x1b[2J"
    said = fabricfit(lab, "withhold", "hgx-1", "3", "--reason", reason)
    assert "[red]fan[/red], then 4=\\x1b[2J" in said
    assert json.loads(typed(lab)) == {"0000:5d:00.0": reason}


def test_an_edit_that_somebody_makes_meanwhile_is_kept(lab):
    lab.add_node("hgx-1")
    proxy = lab.proxy()
    kubeconfig = lab.write_kubeconfig(via=proxy)
    with ThreadPoolExecutor() as pool:
        with proxy.hold("PATCH", "/nodes/hgx-1") as write:
            command = pool.submit(fabricfit, lab, "withhold", "hgx-1", "3", kubeconfig=kubeconfig)
            write.wait_caught()
            lab.annotate_node("hgx-1", {WITHHOLD: "7=ecc"})
        command.result()
    assert typed(lab) == "7=ecc, 0000:5d:00.0"


@pytest.mark.parametrize(
    ("annotation", "arguments", "complaint"),
    [
        ("0", ["withhold", "hgx-9", "3"], "there is no node named 'hgx-9'"),
        ("0", ["release", "hgx-1", "8"], "has no device '8'; its devices are 0, 1, 2"),
        ("0", ["withhold", "hgx-1", "3", "8"], "has no device '8'"),
        ("0", ["withhold", "hgx-1", "3,4"], "separate several devices with spaces"),
        ("0", ["withhold", "hgx-1", "3", "--reason", "x" * 201], "keep it to 200"),
        ('{"0": ', ["withhold", "hgx-1", "3"], "correct it with `kubectl edit node hgx-1`"),
    ],
)
def test_a_mistake_names_the_remedy_and_changes_nothing(lab, annotation, arguments, complaint):
    lab.add_node("hgx-1", annotations={WITHHOLD: annotation})
    with pytest.raises(UserError, match=complaint):
        fabricfit(lab, *arguments)
    assert (typed(lab), acts(lab)) == (annotation, [])


def test_a_node_with_no_topology_is_an_error_without_a_traceback(lab):
    lab.add_node("hgx-1")
    lab.annotate_node("hgx-1", {"fabricfit.io/topology": None})
    result = run_as_process(lab, "withhold", "hgx-1", "3")
    context, error = result.stderr.splitlines()
    assert result.returncode == 1
    assert context.startswith("Using context ")
    assert error.startswith("fabricfit: the devices of hgx-1 are unknown: the node has no")


def test_release_waits_for_the_plugin_to_tell_what_else_is_wrong(lab, tmp_path):
    server = AscendServer(tmp_path, "910B", range(2))
    server.set_health(1, "Alarm")
    settings = {"ascend": server.settings, "state_dir": str(tmp_path / "plugin")}
    lab.start_node("hgx-1", backend="ascend", settings=settings)
    fabricfit(lab, "withhold", "hgx-1", "module:1", "--reason", "bad fan")
    lab.wait_event("hgx-1", "is withheld: bad fan; card 1 chip 0: health is Alarm", "Node")

    said = fabricfit(lab, "release", "hgx-1", "Ascend910-1")
    assert "It stays withheld for another cause: card 1 chip 0: health is Alarm." in said


def test_release_waits_for_the_plugin_to_reopen_a_node_that_a_typo_closed(lab):
    lab.start_node("hgx-1")
    lab.api.patch("/api/v1/nodes/hgx-1", {"metadata": {"annotations": {WITHHOLD: "typo"}}})
    lab.wait_event("hgx-1", "GPUsBlocked", "Node")

    assert "The node takes GPU pods again." in fabricfit(lab, "release", "hgx-1", "typo")


def test_a_withheld_chip_keeps_its_pod_and_takes_no_new_one_until_released(lab):
    lab.start_node("hgx-1")
    lab.start_fabricfit()
    lab.create_pod("old", 8)
    lab.wait_running("old")

    assert "Pod default/old" in fabricfit(lab, "withhold", "hgx-1", "1", "--reason", "bad fan")
    lab.create_pod("whole", 8)
    assert lab.phase("old") == "Running"
    lab.delete("old")
    assert "chip 1 (bad fan)" in lab.wait_event("whole", "ChipWithheld")["message"]

    lab.create_pod("half", 4)
    lab.wait_running("half")
    assert sorted(lab.devices("half")) == ["4", "5", "6", "7"]
    lab.delete("half")
    lab.wait_gone("half")
    assert lab.node_of("whole") is None

    fabricfit(lab, "release", "hgx-1", "1")
    lab.wait_running("whole")
