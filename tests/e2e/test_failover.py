"""Two real schedulers, each with its own extender, and one lease between them."""

import time
from typing import NamedTuple

import pytest

from extender.lab import h100, pod, wait_for
from extender.lab.processes import Process
from extender.records.base import write_time
from tests.e2e.verbs import Caller, assert_valid_and_exclusive, metric

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/fabricfit"


class Pair(NamedTuple):
    extender: Process
    scheduler: Process


def holder(lab):
    return lab.api.get(LEASE)["spec"]["holderIdentity"].partition("_")[0]


def follow_lease(lab, identity, **options):
    settings = {"lease": {"enabled": True, "identity": identity}, "api_timeout": "60s"}
    return lab.start_extender(settings, **options)


def start_pair(lab, name, **options):
    short = {"leaseDuration": "6s", "renewDeadline": "4s", "retryPeriod": "500ms"}
    extender = follow_lease(lab, name, **options)
    scheduler = lab.start_scheduler(
        extender, host_name=name, edit=lambda config: config["leaderElection"].update(short)
    )
    return Pair(extender, scheduler)


def give_lease(lab, identity, *, renewed_ago=0):
    earlier = (lab.api.find(LEASE) or {}).get("spec", {})
    moment = write_time(time.time() - renewed_ago).replace("Z", ".000000Z")
    spec = {
        "holderIdentity": f"{identity}_3f2a",
        "leaseDurationSeconds": 600,
        "leaseTransitions": earlier.get("leaseTransitions", 0) + 1,
        "acquireTime": moment,
        "renewTime": moment,
    }
    metadata = {"name": "fabricfit", "namespace": "kube-system"}
    lab.api.apply(
        {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": metadata,
            "spec": spec,
        }
    )


def wait_leading(extender):
    wait_for(lambda: metric(extender, "fabricfit_leader"), "the extender to lead")


@pytest.mark.report(26)
@pytest.mark.parametrize("blow", ["kill", "freeze"])
def test_the_standby_finishes_a_burst_and_no_device_is_given_twice(lab, blow):
    lab.add_nodes(20)
    proxy = lab.proxy()
    leader = start_pair(lab, "fabricfit-1", via=proxy)
    standby = start_pair(lab, "fabricfit-10")
    wait_leading(leader.extender)
    assert (holder(lab), metric(standby.extender, "fabricfit_leader")) == ("fabricfit-1", 0)

    # Some of the leader's Bindings land at once, and the others long after it was deposed.
    late = proxy.hold("POST", "/p[0-9]*[147]/binding", times=None)
    lab.create_pods(pod(f"p{number}", size) for number, size in enumerate([1, 1, 2, 4] * 20))
    wait_for(lambda: len(late.caught) >= 5, "the burst to be under way")
    for process in leader:
        getattr(process, blow)()
    wait_leading(standby.extender)
    late.lift()
    if blow == "freeze":
        for process in leader:
            process.thaw()

    assert len(assert_valid_and_exclusive(lab.wait_all_bound(), h100())) == 20 * 8
    assert holder(lab) == "fabricfit-10"
    wait_for(lambda: all(request.status for request in late.caught), "the late Bindings")
    assert {request.status for request in late.caught} == {409}


@pytest.mark.report(26)
def test_a_second_term_serves_nothing_until_its_own_catching_up_is_done(lab):
    lab.add_node("a")
    proxy = lab.proxy()
    give_lease(lab, "one")
    one, two = follow_lease(lab, "one", via=proxy), follow_lease(lab, "two")
    wait_leading(one)
    lab.create_pods([pod("first", 8), pod("second", 8)])
    assert "not the leader" in Caller(lab, two).filter("first", "a")["Error"]

    with proxy.hold_watches("/pods$"):
        with proxy.hold("GET", "/pods$", times=None):
            give_lease(lab, "two")
            wait_leading(two)
            assert Caller(lab, two).bind("first", "a") == ""
            give_lease(lab, "one")
            wait_for(
                lambda: "catching up" in Caller(lab, one).filter("second", "a")["Error"],
                "the new term to begin",
            )
        wait_leading(one)
        assert Caller(lab, one).passes("second", "a") == []


@pytest.mark.report(26)
def test_a_deposed_extender_that_has_not_heard_yet_cannot_bind(lab):
    lab.add_node("a")
    proxy = lab.proxy()
    give_lease(lab, "one")
    one, two = follow_lease(lab, "one", via=proxy), follow_lease(lab, "two")
    wait_leading(one)
    lab.create_pods([pod("first", 8), pod("second", 8)])
    deposed = Caller(lab, one)
    assert deposed.passes("first", "a") == ["a"]

    with proxy.hold_watches(), proxy.refuse("GET", "/leases/", 500):
        give_lease(lab, "two")
        wait_leading(two)
        assert Caller(lab, two).bind("second", "a") == ""
        assert deposed.bind("first", "a") != ""
    assert lab.node_of("first") is None


def test_a_lease_that_has_run_out_is_not_trusted_though_nobody_has_taken_it(lab):
    lab.add_node("a")
    lab.create_pod("first", 8)
    give_lease(lab, "one", renewed_ago=600)
    proxy = lab.proxy()
    one = follow_lease(lab, "one", via=proxy, wait=False)
    wait_for(lambda: proxy.count("GET", "/leases/") >= 2, "the lease to be read")
    assert "not the leader" in Caller(lab, one).bind("first", "a")
    assert proxy.count("WRITE") == 0
