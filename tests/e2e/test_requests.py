"""What the HTTP routes make of requests that kube-scheduler would not send."""

import json
import subprocess
import sys

import httpx

from extender.lab import free_port, pod
from tests.e2e.verbs import Caller

GOOD = pod("p", 8, metadata={"uid": "u"})
NESTED = {"metadata": {"name": "a"}, "status": json.loads("[" * 300 + "]" * 300)}
MALFORMED = [
    ("filter", b"", "not JSON"),
    ("filter", b"[" * 100_000, "not JSON"),
    ("filter", b"\xff\xfe", "not JSON"),
    ("filter", [], "a JSON object"),
    ("filter", {"NodeNames": ["a"]}, "needs a Pod"),
    ("filter", {"Pod": GOOD}, "needs NodeNames"),
    ("filter", {"Pod": GOOD, "NodeNames": "a"}, "list of strings"),
    ("filter", {"Pod": GOOD, "NodeNames": ["a", 1]}, "list of strings"),
    ("filter", {"Pod": GOOD, "Nodes": {"items": [{}]}}, "named items"),
    ("filter", {"Pod": pod("p"), "Nodes": {"items": [NESTED]}}, "nested too deeply"),
    ("filter", {"Pod": pod("p", 8), "NodeNames": ["a"]}, "Pod.metadata.uid"),
    ("filter", {"Pod": {"spec": {"containers": 3}}, "NodeNames": ["a"]}, "not a Kubernetes pod"),
    ("prioritize", {"Pod": None}, "needs a Pod"),
    ("bind", {"PodName": "p", "PodNamespace": "default", "Node": "a"}, "PodUID"),
    ("bind", {"PodName": "..", "PodNamespace": "x", "PodUID": "u", "Node": "a"}, "PodName"),
    ("preempt", {"Pod": GOOD, "NodeNameToMetaVictims": {"a": {"Pods": [{}]}}}, "UIDs"),
]


def test_a_malformed_request_gets_a_clear_error_and_changes_nothing(lab):
    lab.add_node("a")
    caller = Caller(lab, lab.start_extender())
    for verb, body, complaint in MALFORMED:
        content = body if isinstance(body, bytes) else json.dumps(body)
        reply = caller.http.post(f"/{verb}", content=content)
        # The scheduler shows an Error only under a 200, and only these two replies have one.
        assert reply.status_code == (200 if verb in ("filter", "bind") else 400)
        assert complaint in reply.json()["Error"]
    for amount in ("x", "500m"):
        verdict = caller.filter(pod("p", amount, metadata={"uid": "v"}), "a")
        assert repr(amount) in verdict["FailedAndUnresolvableNodes"]["a"]
    assert caller.passes(pod("q", 8, metadata={"uid": "w"}), "a", "unheard-of") == ["a"]


def test_scores_are_whole_numbers_from_0_to_10_in_either_form(lab):
    nodes = [lab.add_node("a"), lab.add_node("b", annotations={"fabricfit.io/withhold": "0"})]
    caller = Caller(lab, lab.start_extender())
    by_name = caller.post("prioritize", {"Pod": GOOD, "NodeNames": ["a", "b"]})
    by_node = caller.post("prioritize", {"Pod": GOOD, "Nodes": {"items": nodes}, "NodeNames": None})
    assert json.dumps(by_name) == json.dumps(by_node)
    assert json.dumps(by_name) == '[{"Host": "a", "Score": 10}, {"Host": "b", "Score": 0}]'


def test_the_second_listener_has_no_verbs(lab):
    address = f"127.0.0.1:{free_port()}"
    lab.start_extender({"read_only_listen": address})
    with httpx.Client(base_url=f"http://{address}") as http:
        assert {
            http.get(path).status_code for path in ("/", "/healthz", "/readyz", "/metrics")
        } == {200}
        verbs = ("/filter", "/prioritize", "/bind", "/preempt")
        assert {http.post(verb, json={}).status_code for verb in verbs} <= {404, 405}
        samples = [line for line in http.get("/metrics").text.splitlines() if line[0] != "#"]
    assert [line for line in samples if not line.startswith("fabricfit_")] == []


def test_start_up_stops_with_a_remedy_and_no_traceback(lab, tmp_path):
    taken = lab.start_extender().url.removeprefix("http://")
    (tmp_path / "empty").write_text("")
    for flags, complaint in [
        (["--listen", taken, "--kubeconfig", lab.kubeconfig], "choose another address"),
        (["--kubeconfig", tmp_path / "empty"], "name a working file with --kubeconfig"),
        (["--config", tmp_path / "absent"], "check the path"),
    ]:
        command = [sys.executable, "-m", "extender", "serve", *flags]
        result = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (result.returncode, result.stderr.count("\n")) == (1, 1)
        assert complaint in result.stderr
