"""A full fleet with a queue, under the real scheduler. One bad object delays only itself."""

from contextlib import suppress

import httpx
import pytest

from extender.lab import ApiError, pod, wait_for
from extender.lab.processes import free_port
from tests.core.policies.world import apart
from tests.e2e.room import add_budget, add_replica_set, holds, let_go, mark_ready, seat, terminating
from tests.e2e.verbs import metric, occupy


def wait_all_refused(lab):
    def tried():
        return all(each["status"].get("conditions") for each in lab.pods())

    wait_for(tried, "the scheduler to try every pod")


@pytest.mark.report(42)
def test_a_board_is_not_held_for_the_queue_of_another_pool(lab):
    for pool in "ab":
        lab.add_node(pool, labels={"pool": pool})
        seat(lab, f"on-{pool}", pool, "01234567")
    extender, _ = lab.start_fabricfit()
    lab.create_pods(pod(f"large{n}", 8, nodeSelector={"pool": "a"}) for n in range(20))
    lab.create_pod("small", 1, nodeSelector={"pool": "b"})
    wait_all_refused(lab)
    lab.finish("on-b")
    lab.wait_bound("small")
    assert metric(extender, 'fabricfit_holds_placed_total{why="lookahead"}') == 0


@pytest.mark.report(43)
def test_a_pod_behind_a_broken_webhook_delays_the_others_for_one_request_timeout(lab):
    lab.add_node("a")
    lab.add_namespace("tenant")
    lab.create_pod("stuck", 8, namespace="tenant", nodeSelector={"no": "node"})
    hook = {
        "name": "down.example.com",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}/"},
        "rules": [
            {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["pods/*"]}
        ],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "tenant"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
    }
    config = lab.api.create(kind | {"metadata": {"name": "down"}, "webhooks": [hook]})

    def is_in_force():
        try:
            lab.api.patch("/api/v1/namespaces/tenant/pods/stuck/status", {"status": {}})
        except ApiError:
            return True
        return False

    def remove():
        lab.api.delete(f"{lab.api.collection(config)}/down")
        wait_for(lambda: not is_in_force(), "the webhook to go")

    lab.cleanup.callback(remove)
    wait_for(is_in_force, "the webhook to fail")
    extender = lab.start_extender({"request_timeout": "4s"}, wait=False)

    def why_not_ready():
        with suppress(httpx.TransportError):
            text = httpx.get(f"{extender.url}/readyz", trust_env=False).text
            return "tenant/stuck" in text and text
        return None

    assert "down.example.com" in wait_for(why_not_ready, "the reason to name the pod")
    lab.start_scheduler(extender)
    lab.create_pod("other", 8)
    lab.wait_bound("other")


@pytest.mark.report(45)
def test_an_urgent_pod_costs_the_same_few_calls_however_many_wait(lab):
    lab.add_node("a")
    seat(lab, "low", "a", "0", priority=1)
    seat(lab, "peer", "a", "4", priority=100)
    proxy = lab.proxy()
    lab.start_fabricfit(via=proxy)
    lab.create_pods(pod(f"p{number}", 8, priority=50) for number in range(60))
    wait_all_refused(lab)
    lab.create_pod("urgent", 4, priority=100)
    assert let_go(lab, 1) == {"low"}
    lab.wait_bound("urgent")
    assert proxy.count("*", "/pods/p[0-9]") == 0


@pytest.mark.report(46)
def test_replicas_that_cannot_share_a_node_evict_one_pod_on_each(lab):
    lab.start_controllers("replicaset")
    for node in "abcd":
        lab.add_node(node)
        occupy(lab, node, *"0246")
    lab.start_fabricfit()
    lab.create_pod("class", priority=100, scheduler="nobody")
    replicas = add_replica_set(lab, "web", 2, 4, priority=100, affinity=apart("web"))
    assert sorted(name[0] for name in let_go(lab, 4)) == [*"abcd"]
    for name in replicas:
        lab.wait_bound(name)
    assert not terminating(lab)


@pytest.mark.report(47)
def test_a_node_that_cannot_be_patched_delays_no_hold_on_another(lab):
    proxy = lab.proxy()
    for node in ("bad", "good"):
        lab.add_node(node, labels={"pool": node})
        occupy(lab, node, *"04")
    lab.start_fabricfit({"api_timeout": "10m"}, via=proxy)
    with proxy.hold("PATCH", "/nodes/bad", times=None) as stuck:
        lab.create_pod("first", 4, priority=100, nodeSelector={"pool": "bad"})
        stuck.wait_caught()
        lab.create_pod("second", 4, priority=100, nodeSelector={"pool": "good"})
        wait_for(lambda: holds(lab, "good"), "the other hold to be stored")
        assert let_go(lab, 1) <= {"good-0", "good-4"}
        lab.wait_bound("second")


@pytest.mark.report(50)
def test_a_pod_that_is_not_ready_is_preempted_although_its_budget_can_spare_no_other(lab):
    lab.start_controllers("disruption")
    lab.add_node("a")
    for name, chip in (("ready", "0"), ("unready", "4")):
        seat(lab, name, "a", chip, labels={"app": "web"})
    mark_ready(lab, "ready")
    lab.finish("unready", "Running")
    add_budget(lab, "web", keep=1, allowed=0)
    lab.start_fabricfit()
    lab.create_pod("urgent", 4, priority=100)
    assert let_go(lab, 1) == {"unready"}
    lab.wait_bound("urgent")
