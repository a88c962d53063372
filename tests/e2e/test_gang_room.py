"""Gangs on a busy fleet, under the real scheduler and the real Job controller."""

from contextlib import contextmanager

import pytest

from extender.lab import hold_true, pod, wait_for
from tests.core.policies.world import apart, near
from tests.deploy import policies
from tests.e2e.room import (
    add_budget,
    add_job,
    let_go,
    mark_ready,
    pods_of,
    seat,
    terminating,
)
from tests.e2e.test_defrag import plan, replica
from tests.e2e.test_gangs import add_rack, create_gang, held_nodes, member, nodes_of, unbound
from tests.e2e.verbs import metric, occupy


@pytest.mark.report(51)
@pytest.mark.parametrize(
    ("gpus", "in_use", "victims"), [(8, "0123 4567", 4), (4, "0 4", 2)], ids=["count", "shape"]
)
def test_an_urgent_gang_preempts_and_no_newcomer_takes_the_room(lab, gpus, in_use, victims):
    lab.start_controllers("job")
    cheap, dear = add_rack(lab, "cheap", 2), add_rack(lab, "dear", 2)
    for node in (*cheap, *dear):
        occupy(lab, node, *in_use.split(), priority=1 if node in cheap else 2)
    lab.start_fabricfit()
    gang = add_job(lab, "train", 2, gpus, priority=1000)
    wait_for(lambda: len(terminating(lab)) == victims, "the victims to terminate")
    first, *others = sorted(terminating(lab))
    assert all(name.startswith("cheap") for name in (first, *others))
    lab.force_delete(first)
    lab.create_pod("newcomer", 4)
    lab.wait_refused("newcomer")
    assert unbound(lab, gang)
    let_go(lab, victims - 1)
    assert set(nodes_of(lab, gang)) <= set(cheap)
    assert not terminating(lab)


def test_a_gang_evicts_nobody_until_a_budget_lets_every_victim_go(lab):
    lab.start_controllers("disruption")
    for node in add_rack(lab, "rack", 2):
        seat(lab, f"web-{node}", node, "0", labels={"app": "web"})
        mark_ready(lab, f"web-{node}")
    add_budget(lab, "web", keep=1, allowed=1)
    lab.start_fabricfit()
    gang = create_gang(lab, "train", 2, priority=1000)
    lab.wait_event(gang[0], "GangDoesNotFit")
    assert not terminating(lab) and not held_nodes(lab)
    add_budget(lab, "web", keep=0, allowed=2)
    let_go(lab, 2)
    nodes_of(lab, gang)


@contextmanager
def about_to_evict(lab):
    """A gang's two victims have passed the dry run, and its last hold is not yet stored."""
    rack, proxy = add_rack(lab, "rack", 2), lab.proxy()
    for node in rack:
        occupy(lab, node, "0")
    extender, _ = lab.start_fabricfit(via=proxy)
    with proxy.hold("PATCH", "/nodes/rack-2") as storing:
        gang = create_gang(lab, "train", 2, priority=1000)
        storing.wait_caught()
        yield rack, proxy, extender, gang


def test_a_restart_between_two_evictions_loses_nothing(lab):
    with about_to_evict(lab) as (rack, proxy, extender, gang):
        assert not terminating(lab)
        cut = proxy.hang_up("POST", "/rack-2-0/eviction")
    cut.wait_caught()
    extender.kill()
    cut.lift()
    extender.start()
    let_go(lab, 2)
    assert nodes_of(lab, gang) == rack


def test_a_server_error_between_two_evictions_does_not_end_the_plan(lab):
    with about_to_evict(lab) as (rack, proxy, extender, gang):
        failure = proxy.refuse("POST", "/rack-2-0/eviction", 500, times=1)
    failure.wait_caught()
    let_go(lab, 2)
    assert nodes_of(lab, gang) == rack
    assert "cannot evict" not in extender.log()


def test_a_gang_that_lacks_only_cpu_preempts_for_it(lab):
    add_rack(lab, "rack", 2, allocatable={"cpu": 16})
    lab.create_pod("hog", limits={"cpu": 12}, node="rack-1")
    lab.start_fabricfit()
    gang = create_gang(lab, "train", 2, priority=1000, limits={"cpu": 8})
    assert let_go(lab, 1) == {"hog"}
    nodes_of(lab, gang)


def test_a_gang_that_loses_a_member_to_preemption_goes_whole(lab):
    add_rack(lab, "rack", 2)
    lab.start_fabricfit()
    gang = create_gang(lab, "train", 2)
    nodes_of(lab, gang)
    lab.create_pod("urgent", 8, priority=1000)
    assert let_go(lab, 2) == set(gang)
    lab.wait_bound("urgent")


def test_sets_drain_for_a_starving_gang_while_a_short_pod_uses_them(lab):
    rack = add_rack(lab, "rack", 2)
    seat(lab, "long", "rack-1", "01234567", annotations={"fabricfit.io/expected-duration": "1h"})
    lab.start_fabricfit({"room": {"starvation_after": "1s"}})
    gang = create_gang(lab, "train", 2)
    wait_for(lambda: held_nodes(lab) == set(rack), "the sets to be held")
    lab.create_pods([pod("plain", 1), pod("short", 1, activeDeadlineSeconds=600)])
    lab.wait_bound("short")
    lab.wait_refused("plain")
    for name in ("long", "short"):
        lab.finish(name)
    assert nodes_of(lab, gang) == rack


def three_nodes_with_a_movable_pod_each(lab):
    lab.start_controllers("job", "replicaset")
    for node in add_rack(lab, "rack", 3):
        replica(lab, f"web-{node}", node, "0")


@pytest.mark.report(52)
@pytest.mark.parametrize("how", ["for the gang", "--size 8 --count 2", "room.defrag"])
def test_boards_that_are_freed_by_moves_go_to_the_gang(lab, how):
    three_nodes_with_a_movable_pod_each(lab)
    lab.start_fabricfit({"room": {"defrag": how == "room.defrag"}})
    gang = add_job(lab, "train", 2, 8)
    if how != "room.defrag":
        lab.wait_event(gang[0], "GangDoesNotFit")
        flags = how.split() if how.startswith("--") else []
        assert plan(lab, *flags, "--apply")["moves"] == 2
    let_go(lab, 2)
    taken = nodes_of(lab, gang)
    web = [name for number in (1, 2, 3) for name in pods_of(lab, f"web-rack-{number}")]
    assert len(web) == 3 and set(nodes_of(lab, web)).isdisjoint(taken)
    wait_for(lambda: not held_nodes(lab), "the holds to end")


@pytest.mark.report(53)
def test_workers_take_nothing_while_their_head_fits_no_node(lab):
    add_rack(lab, "rack", 2)
    lab.start_fabricfit()
    head = member("ray", 0, 3, gpus=0, nodeSelector={"pool": "cpu"})
    lab.create_pods([head, member("ray", 1, 3), member("ray", 2, 3)])
    lab.wait_refused("ray-1", "waits for its pod ray-0, which has no node yet")
    assert unbound(lab, ["ray-1", "ray-2"]) and not held_nodes(lab)
    lab.add_node("cpu", {}, labels={"pool": "cpu"})
    nodes_of(lab, ["ray-0", "ray-1", "ray-2"])


@pytest.mark.report(54)
def test_rules_between_members_are_met_by_all_or_none_binds(lab):
    lab.start_controllers("job")
    for node in ("half", "idle"):
        lab.add_node(node, labels={"zone": "z"})
    occupy(lab, "half", "0123")
    lab.start_fabricfit()
    lonely = add_job(lab, "lonely", 2, 1, affinity=apart("lonely", "zone"))
    lab.wait_event(lonely[0], "GangDoesNotFit")
    close = add_job(lab, "close", 2, 4, affinity=near("close"))
    assert nodes_of(lab, close) == ["idle", "idle"]
    assert unbound(lab, lonely)


@pytest.mark.report(55)
def test_a_retry_runs_although_the_others_succeeded_and_were_deleted_before_a_restart(lab):
    lab.start_controllers("job")
    add_rack(lab, "rack", 3)
    extender, _ = lab.start_fabricfit()
    *done, last = gang = add_job(lab, "train", 3, 8)
    nodes = [lab.wait_bound(name)["spec"]["nodeName"] for name in gang]
    extender.kill()
    for name, node in zip(done, nodes, strict=False):
        lab.finish(name)
        lab.force_delete(name)
        lab.wait_gone(name)
        lab.delete_node(node)
    lab.finish(last, "Failed")
    extender.start()
    (retry,) = wait_for(lambda: set(pods_of(lab, "train")) - {last}, "the Job to retry")
    lab.wait_bound(retry)


@pytest.mark.report(56)
def test_a_small_pod_that_comes_and_goes_costs_queued_gangs_a_handful_of_writes(lab):
    add_rack(lab, "rack", 4)
    proxy = lab.proxy()
    lab.start_fabricfit(via=proxy)
    gang = create_gang(lab, "train", 24)
    for name in gang:
        lab.wait_refused(name, "needs room for 24 pods")
        lab.wait_event(name, "GangDoesNotFit")
    before = proxy.count("WRITE")
    lab.create_pod("small", 1)
    lab.wait_bound("small")
    hold_true(lambda: proxy.count("WRITE") - before < 8, "few writes", 6)


@pytest.mark.report(57)
def test_a_gang_whose_bindings_are_denied_leaves_the_fleet_to_others(lab):
    add_rack(lab, "rack", 2)
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": "!request.name.startsWith('train')", "message": "not you"}],
    }
    common = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-train"}}
    binding = {"policyName": "no-train", "validationActions": ["Deny"]}
    lab.api.apply(common | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
    stored = lab.api.apply(common | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    lab.cleanup.callback(policies.settle, lab.api)
    lab.cleanup.callback(lab.api.delete, f"{lab.api.collection(stored)}/no-train")
    policies.settle(lab.api)
    extender, _ = lab.start_fabricfit()
    gang = create_gang(lab, "train", 2)
    lab.wait_event(gang[0], "the API server refuses to bind its pods")
    lab.create_pods([pod("first", 8), pod("second", 8)])
    nodes_of(lab, ["first", "second"])
    assert metric(extender, "fabricfit_gang_starts_total") == 1
