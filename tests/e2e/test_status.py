"""`status` and `explain` as an operator runs them, against the real API server."""

import json
import os
import select
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml

from extender.lab import binaries, h100, pod, wait_for
from extender.lab.cluster import name_of
from tests.cli.commands import fabricfit
from tests.doubles.pictured import gang_of, withholding, workload
from tests.e2e.verbs import occupy

PROGRAMS = Path(sys.executable).parent


def run(lab, *arguments, program=(PROGRAMS / "fabricfit",)):
    path = f"{PROGRAMS}{os.pathsep}{os.environ['PATH']}"
    env = {**os.environ, "KUBECONFIG": str(lab.kubeconfig), "PATH": path}
    return subprocess.run([*program, *arguments], env=env, capture_output=True, text=True)


def output(lab, *arguments, **options):
    done = run(lab, *arguments, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def document(lab, *arguments):
    return json.loads(output(lab, *arguments, "--output", "json"))


@pytest.mark.report(40)
def test_four_free_and_none_usable_is_plain_to_see_until_the_advice_is_taken(lab):
    for node, sets in {"a": "0123 45 6", "b": "0123 45", "c": "0123 45 6"}.items():
        lab.add_node(node)
        occupy(lab, node, *sets.split())
    lab.start_fabricfit()
    lab.create_pod("big", 4)
    message = lab.wait_refused("big")

    kubectl = (binaries.kubernetes_binary("kubectl", "kubernetes-client"), "fabricfit")
    top = output(lab, "status", program=kubectl).splitlines()[:10]
    assert any(line.split() == ["4", "0", "1", "4", "free,", "none", "usable"] for line in top)
    assert any("4 GPUs stranded" in line for line in top)
    assert "end or move default/b-45" in output(lab, "explain", "big", program=kubectl)
    assert document(lab, "explain", "big")["scheduler_says"][:20] == message[:20]

    lab.finish("b-45")
    lab.wait_bound("big")
    assert output(lab, "explain", "big").startswith("default/big: it has GPUs 4,5,6,7 of b")
    assert document(lab, "explain", "b-45")["state"] == "finished"


def test_a_withheld_chip_is_named_with_the_extenders_event_where_the_scheduler_only_counts(lab):
    lab.add_node("a", annotations=withholding("5=Xid 79"), allocatable={"nvidia.com/pgpu": 7})
    lab.start_fabricfit()
    lab.create_pod("whole", 8)
    lab.wait_refused("whole", "Insufficient")
    event = lab.wait_event("whole", "Xid 79")
    told = document(lab, "explain", "default/whole")
    assert (told["cause"], told["nearest"][0]["withheld"]) == ("withheld", {"5": "Xid 79"})
    assert event["message"] in [each["message"] for each in told["events"]]
    assert "FailedScheduling" not in [each["reason"] for each in told["events"]]


def test_a_preemptions_hold_and_victim_and_a_gang_that_does_not_fit_are_shown(lab):
    lab.add_node("a", labels={"nvidia.com/gpu.clique": "rack-1"})
    lab.add_node("b", labels={"nvidia.com/gpu.clique": "rack-2"})
    occupy(lab, "a", "0", "45")
    occupy(lab, "b", "01", "45")
    lab.start_fabricfit()
    lab.create_pod("urgent", 4, priority=10, nodeSelector={"kubernetes.io/hostname": "a"})
    lab.wait_pod("a-0", lambda seen: "deletionTimestamp" in seen["metadata"], "be evicted")
    lab.create_pods(pod(f"m{n}", 2, annotations=gang_of("moe", 3)) for n in range(3))
    lab.wait_refused("m0", "room for 2")

    fleet = document(lab, "status")
    (hold,) = fleet["holds"]["items"]
    assert (hold["node"], hold["why"], hold["leaving"]) == ("a", "preemption", ["default/a-0"])
    assert {each["pod"]: each["cause"] for each in fleet["waiting"]["items"]} == {
        "default/urgent": "making_room",
        **{f"default/m{n}": "gang" for n in range(3)},
    }
    told = document(lab, "explain", "m0")
    assert "the largest, rack-2, has room for 2" in told["summary"]
    assert told["remedies"] == fleet["gang_outlooks"]["default/moe"]["remedies"]
    assert "In rack-2: end or move default/b-01." in output(lab, "status")


@pytest.mark.report(49)
def test_a_member_that_has_succeeded_is_not_missing(lab):
    lab.add_node("a")
    lab.create_pod("done", 8, annotations=gang_of("g", 2))
    lab.bind("done", "a", "01234567")
    lab.finish("done")
    occupy(lab, "a", "0")
    lab.create_pod("last", 8, annotations=gang_of("g", 2))
    told = json.loads(fabricfit("explain", "last", "-o", "json", "--kubeconfig", lab.kubeconfig))
    assert "needs room for 1 pod" in told["summary"]
    assert told["remedies"][0].endswith("end or move default/a-0.")


def test_a_fleet_larger_than_a_page_of_the_api_stays_short_and_can_be_narrowed(lab):
    lab.add_nodes(510)
    lab.add_node("sick", annotations=withholding("5=Xid 79"), labels={"pool": "x"})
    lab.add_node("custom", h100("example.com/npu"), labels={"pool": "x"})
    lab.create_pods(pod(f"p{n}", 2, resource="example.com/npu") for n in range(12))

    text = output(lab, "status")
    assert len(text.splitlines()) < 120
    assert "Waiting pods (10 of 12)" in text
    assert "Nodes (10 of 512)\nsick" in text
    everything = document(lab, "status")
    assert len(everything["nodes"]["items"]) == 512
    assert [each["total"] for each in everything["resources"]] == [511 * 8, 8]
    pool = document(lab, "status", "-l", "pool=x")
    assert [node["name"] for node in pool["nodes"]["items"]] == ["sick", "custom"]
    assert output(lab, "status", "hgx-77").startswith("1 node: 1 open")


def test_the_context_gives_the_cluster_and_the_namespace(lab, tmp_path):
    lab.add_namespace("ml")
    lab.create_pod("web", namespace="ml")
    config = yaml.safe_load(Path(lab.kubeconfig).read_text())
    context = {**config["contexts"][0]["context"], "namespace": "ml"}
    config["contexts"].append({"name": "ml", "context": context})
    file = tmp_path / "kubeconfig"
    file.write_text(yaml.safe_dump(config), encoding="utf-8-sig", newline="\r\n")
    told = document(lab, "explain", "web", "--kubeconfig", str(file), "--context", "ml")
    assert (told["pod"], told["state"]) == ("ml/web", "no_gpus")


def test_a_deployment_a_job_and_a_gang_are_explained_by_their_pods_or_the_lack_of_them(lab):
    lab.add_node("a")
    lab.start_controllers("deployment", "replicaset", "job")
    lab.api.create(workload("Deployment", "serve", 4, replicas=3))
    lab.api.create(workload("Job", "train", 2, gang_of("moe", 3), parallelism=2))
    lab.api.create(workload("Job", "queued", 2, suspend=True))
    wait_for(lambda: len(lab.pods()) == 5, "the controllers to make their pods")
    first, second, third = sorted(name_of(each) for each in lab.pods(labelSelector="app=serve"))
    lab.bind(first, "a", "0123")
    lab.bind(second, "a", "4567")

    def explain(*words):
        return fabricfit("explain", *words, "--kubeconfig", lab.kubeconfig)

    told = json.loads(explain("deployment/serve", "-o", "json"))
    assert (told["pod"], told["cause"]) == (f"default/{third}", "full")
    groups = [(each["count"], each["state"]) for each in told["workload"]["pods"]]
    assert groups == [(1, "waiting"), (2, "bound")]
    assert explain("deploy/serve").startswith("deployment default/serve has 3 pods.")
    for name in ("job/train", "gang/moe", "default/moe"):
        assert "has 2 of its 3 pods" in explain(name)
    assert "has 0 pods.\n  It is suspended." in explain("job/queued")


def test_a_job_whose_pods_are_refused_is_explained_by_its_controllers_warning(lab):
    lab.start_controllers("job")
    job = workload("Job", "typo", 2)
    job["spec"]["template"]["spec"]["priorityClassName"] = "urgnet"
    lab.api.create(job)
    lab.wait_event("typo", "FailedCreate", "Job")
    told = document(lab, "explain", "job/typo")
    assert told["state"] == "no_pods"
    assert "no PriorityClass with name urgnet" in told["events"][-1]["message"]


def test_watching_prints_each_change_and_lists_only_once(lab):
    lab.add_node("a")
    proxy = lab.proxy()
    command = [PROGRAMS / "fabricfit", "status", "--watch", "--kubeconfig"]
    watching = lab.run("watch", [*command, lab.write_kubeconfig(via=proxy)])

    def prints(words, times=1):
        wait_for(lambda: watching.log_file.read_text().count(words) == times, words)

    prints("8 of 8 free")
    lists = proxy.count("GET")
    occupy(lab, "a", "0123")
    prints("4 of 8 free")
    lab.finish("a-0123")
    prints("8 of 8 free", 2)
    lab.delete_node("a")
    prints("0 nodes")
    assert proxy.count("GET") == lists


def test_watching_looks_up_the_size_of_a_gang_that_arrives(lab):
    lab.add_node("a")
    lab.start_controllers("job")
    command = [PROGRAMS / "fabricfit", "status", "--watch", "--kubeconfig", lab.kubeconfig]
    printed = lab.run("watch", command).log_file.read_text
    wait_for(lambda: "8 of 8 free" in printed(), "the first status")
    lab.api.create(workload("Job", "train", 8, {"fabricfit.io/gang-by": "owner"}, parallelism=2))
    wait_for(lambda: "It needs 2 sets of 8 GPUs." in printed(), "the gang's need")


def test_watching_in_a_terminal_redraws_in_place_and_warns_of_a_lost_api_server(lab):
    lab.add_node("a")
    proxy, (ours, theirs), seen = lab.proxy(), os.openpty(), bytearray()
    command = [
        *("env", "--default-signal=INT"),  # A shell's background job ignores it.
        PROGRAMS / "fabricfit",
        "status",
        "-w",
        "--kubeconfig",
        lab.write_kubeconfig(via=proxy),
    ]
    watching = subprocess.Popen(command, stdout=theirs, env={**os.environ, "TERM": "xterm"})
    for undo in (watching.wait, watching.kill, partial(os.close, ours), partial(os.close, theirs)):
        lab.cleanup.callback(undo)

    def shows(words):
        while select.select([ours], [], [], 0)[0]:
            seen.extend(os.read(ours, 1 << 16))
        return words in seen.rpartition(b"\x1b[H")[2]  # Since the cursor last went home.

    wait_for(lambda: shows(b"8 of 8 free"), "the first frame")
    proxy.hang_up()
    proxy.cut_watches()
    wait_for(lambda: shows(b"out of date") and not shows(b"Ctrl-C"), "the warning")
    watching.send_signal(signal.SIGINT)
    assert watching.wait(30) == 0


def test_mistakes_end_in_one_line_with_the_remedy(lab):
    lab.add_node("hgx-1")
    for arguments, words in {
        "explain nobody -n kube-system": "no pod named 'nobody' in the namespace 'kube-system'",
        "explain job/nobody": "no job named 'nobody' in the namespace 'default'",
        "explain gang/nobody": "no gang named 'nobody' in the namespace 'default'",
        "status hgx1": "did you mean hgx-1?",
        "status -l a=b=c": "write key=value",
    }.items():
        done = run(lab, *arguments.split())
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        assert words in done.stderr
