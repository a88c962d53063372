"""No request gets a 500 from a serving extender, or leaves it worse off."""

import json
import resource
from urllib.parse import quote

import httpx
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from extender.lab import container, free_port, h100, wait_for
from tests.e2e.verbs import Caller, occupy
from tests.limits.mutations import each_value_replaced, fuzzing, spoilt_document, words

MEMORY = 1 << 30  # Half of what the chart allows.
CPU_SECONDS = 10  # For all the requests of one test of the limits.
GANG = {"fabricfit.io/gang": "g", "fabricfit.io/gang-size": "2"}
WRONG_TYPES = [1e30, ["x"], {"x": 1}]


class Served(Caller):
    """Node "a" has four GPUs free but no set of four, and "b" is idle."""

    def __init__(self, lab):
        lab.add_node("a", labels={"nvidia.com/gpu.clique": "rack"})
        lab.add_node("b", taints=[{"key": "k", "effect": "PreferNoSchedule"}])
        occupy(lab, "a", "01", "45")
        address = f"127.0.0.1:{free_port()}"
        self.extender = lab.start_extender({"read_only_listen": address})
        super().__init__(lab, self.extender)
        self.page = httpx.Client(base_url=f"http://{address}", timeout=60)
        lab.cleanup.callback(self.page.close)
        self.cap(resource.RLIMIT_DATA, MEMORY)

    def cap(self, what, limit):
        resource.prlimit(self.extender.pid, what, (limit, limit))

    def send(self, verb, message):
        body = message if isinstance(message, bytes) else json.dumps(message)
        reply = self.http.post(f"/{verb}", content=body)
        assert reply.status_code in (200, 400), f"{verb} {body[:3000]}"
        return reply.json()

    def assert_unharmed(self):
        self.lab.add_node("new")
        self.lab.create_pod("last", 8)
        wait_for(lambda: self.passes("last", "new") == ["new"], "the new node to be offered")
        assert self.bind("last", "new") == ""
        for path in ("/api/fleet", "/api/map", "/api/nodes/a", "/metrics"):
            assert self.page.get(path).status_code == 200
        assert "Traceback" not in self.extender.log_file.read_text()


@pytest.fixture
def served(lab):
    return Served(lab)


def waiting_pod(lab, name, gpus, **options):
    """With every field that the extender reads."""
    term = {"matchExpressions": [{"key": "none", "operator": "DoesNotExist"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    owner = {"apiVersion": "v1", "kind": "Job", "name": "j", "uid": "j", "controller": True}
    made = lab.create_pod(
        name,
        gpus,
        priority=10,
        labels={"app": "x"},
        metadata={"ownerReferences": [owner]},
        init=[container("first", 1)],
        affinity={"nodeAffinity": required},
        tolerations=[{"key": "t", "value": "v", "effect": "NoSchedule"}],
        activeDeadlineSeconds=600,
        **options,
    )
    del made["metadata"]["managedFields"]
    refused = {"type": "PodScheduled", "status": "False", "message": "2 node(s): full"}
    return made | {
        "status": {"phase": "Pending", "nominatedNodeName": "a", "conditions": [refused]}
    }


def real_requests(lab):
    hints = {"fabricfit.io/expected-duration": "2h", "fabricfit.io/movable": "true"}
    small = waiting_pod(lab, "small", 2, annotations=hints)
    large = waiting_pod(lab, "large", 4)
    member = waiting_pod(lab, "member", 2, annotations=GANG)
    lab.create_pod("other-member", 2, annotations=GANG)
    uid = lab.pod("a-01")["metadata"]["uid"]
    by_uid = {"a": {"Pods": [{"UID": uid}], "NumPDBViolations": 0}}
    whole = {"a": {"Pods": [{"metadata": {"uid": uid}}], "NumPDBViolations": 1}}
    bound = lab.create_pod("bound", 1)["metadata"]["uid"]
    return [
        ("filter", {"Pod": small, "NodeNames": ["a", "b"]}),
        ("filter", {"Pod": member, "NodeNames": ["a", "b"]}),
        ("preempt", {"Pod": large, "NodeNameToMetaVictims": by_uid}),
        ("filter", {"Pod": large, "Nodes": {"items": [{"metadata": {"name": "a"}}]}}),
        ("prioritize", {"Pod": small, "NodeNames": ["a", "b"]}),
        ("preempt", {"Pod": large, "NodeNameToVictims": whole}),
        ("bind", {"PodName": "bound", "PodNamespace": "default", "PodUID": bound, "Node": "a"}),
    ]


def test_a_value_of_the_wrong_type_is_refused_or_harmless_wherever_it_is(served):
    for verb, message in real_requests(served.lab)[:3]:
        assert not served.send(verb, message).get("Error")
        for spoilt in each_value_replaced(message, WRONG_TYPES):
            served.send(verb, spoilt)
    served.assert_unharmed()


def test_a_priority_that_no_hold_could_store_is_refused(served):
    verb, message = real_requests(served.lab)[2]
    message["Pod"]["spec"]["priority"] = 1e30
    assert "priority" in served.send(verb, message)["Error"]
    served.assert_unharmed()


def test_spoilt_requests_and_searches_get_an_answer(served):
    requests = [
        st.tuples(st.just(verb), spoilt_document(message))
        for verb, message in real_requests(served.lab)
    ]

    @fuzzing(150)
    @given(st.one_of(requests))
    def call(request):
        served.send(*request)

    @fuzzing(40)
    @given(st.sampled_from(["fleet?q=", "fleet?limit=", "search?q=", "nodes/a", "nodes/"]), words)
    def look(path, word):
        assert served.page.get(f"/api/{path}{quote(word)}").status_code < 500

    call()
    look()
    served.assert_unharmed()


def test_past_a_limit_a_request_is_refused_within_the_caps(served):
    made = served.lab.create_pod("p", 8)
    names = [f"n{number}" for number in range(50_001)]
    served.cap(
        resource.RLIMIT_CPU,
        round(psutil.Process(served.extender.pid).cpu_times().user) + CPU_SECONDS,
    )
    for verb, message, complaint in [
        ("filter", b" " * (65 << 20), "larger than 64 MiB"),
        ("filter", b"[" + b"{}," * (21 << 20) + b"0]", "more than 3,000,000 values"),
        ("filter", b"[" + b"{}," * 1_490_000 + b"0]", "must be a JSON object"),
        ("filter", b"[" * 2000 + b"]" * 2000, "not JSON"),
        ("filter", {"Pod": made, "NodeNames": names}, "the limit is 50000"),
        (
            "preempt",
            {"Pod": made, "NodeNameToVictims": {name: {} for name in names}},
            "limit is 50000",
        ),
        ("filter", dict.fromkeys(names), "not one of kube-scheduler's"),
    ]:
        assert complaint in served.send(verb, message)["Error"]

    # Each node's refusal repeats the reason, so the reason must not grow with the request.
    made["spec"]["containers"] = [container("c" * 100_000, "x")]
    verdict = served.send("filter", {"Pod": made, "NodeNames": names[1:]})
    assert len(verdict["FailedAndUnresolvableNodes"]) == 50_000
    served.assert_unharmed()


def test_an_unreadable_quantity_is_never_taken_for_none(served):
    made = served.lab.create_pod("p", 1)
    for amount in ["", " ", "two", "1,5", "-1", "0.5", "1e999", "0x1", None, False, [], {}, 1e300]:
        for kind, key in [("containers", "limits"), ("initContainers", "requests")]:
            asking = {"name": "c", "resources": {key: {"nvidia.com/pgpu": amount}}}
            message = {"Pod": made | {"spec": {kind: [asking]}}, "NodeNames": ["b"]}
            verdict = served.send("filter", message)
            assert verdict["NodeNames"] == []
            assert "container c: nvidia.com/pgpu" in verdict["FailedAndUnresolvableNodes"]["b"]
            assert served.send("prioritize", message) == [{"Host": "b", "Score": 0}]


def test_odd_nodes_and_pods_that_the_api_server_accepts_harm_no_other(served):
    lab, late = served.lab, "9999-12-31T23:59:59-23:00"
    hold = {"devices": ["0"], "for": "x", "key": "gang:default/none", "why": "gang"}
    huge_ids = h100()
    for partition in huge_ids["partitions"]:
        partition["id"] = f"{partition['id']}{'9' * 25}"
    nodes = {
        "huge-ids": {"topology": huge_ids},
        "late": {"hold": {"version": 1, "holds": [hold | {"deadline": late}]}},
        "strangers": {
            "status": {"version": 1, "withheld": {"x": ""}, "held": {"": ["y"]}, "active": [99]},
            "hold": {
                "version": 1,
                "holds": [
                    hold | {"devices": ["z"], "key": key, "deadline": "2999-01-01T00:00:00Z"}
                    for key in ("", "gang:", "gang:x", "size:", "size:a=b", "owner:", ":")
                ],
            },
        },
    }
    for name, records in nodes.items():
        lab.add_node(name, annotations={f"fabricfit.io/{k}": v for k, v in records.items()})
    pods = {
        "vast": {"gpus": "1e30"},
        "many": {"containers": [container(f"c{number}", 1) for number in range(500)]},
        "hinted": {"gpus": 1, "annotations": {"fabricfit.io/expected-duration": "9" * 60 + "w"}},
        "unnamed": {"gpus": 1, "annotations": GANG | {"fabricfit.io/gang": "../?\n" * 9000}},
        "unsized": {"gpus": 1, "annotations": GANG | {"fabricfit.io/gang-size": "\u00b2"}},
        "crowd": {
            "gpus": 1,
            "annotations": {"fabricfit.io/gang": "c", "fabricfit.io/gang-size": "999999999"},
        },
        "grouped": {"gpus": 1, "annotations": {"scheduling.x-k8s.io/pod-group": "../%?\n"}},
    }
    for name, options in pods.items():
        lab.create_pod(name, **options)
        assert not served.filter(name, "a", "b", *nodes)["Error"]
    for name, complaint in {"crowd": "the limit is 4096", "unsized": "has a bad size"}.items():
        wait_for(lambda n=name, c=complaint: c in str(served.filter(n, "b")), complaint)
    served.assert_unharmed()
