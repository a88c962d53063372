"""The extender's cache, when its watches fail."""

import shutil

import httpx
import pytest

from extender.lab import hold_true, pod, wait_for
from tests.e2e.verbs import Caller, metric, occupy


@pytest.fixture
def proxy(lab):
    lab.add_node("a")
    occupy(lab, "a", "01234567")
    lab.create_pod("next", 8)
    return lab.proxy()


@pytest.mark.report(15, 20)
@pytest.mark.parametrize("in_stream", [True, False], ids=["as an event", "as a status"])
def test_what_was_deleted_unseen_is_gone_after_a_410(lab, proxy, in_stream):
    lab.add_node("b")
    caller = Caller(lab, lab.start_extender(via=proxy))
    wait_for(lambda: proxy.count("WATCH", "/(pods|nodes)$") >= 2, "the watches to open")
    with proxy.hold_watches():
        lab.force_delete("a-01234567")
        lab.delete_node("b")
        assert caller.passes("next", "a") == []
        proxy.expire_watches(in_stream=in_stream)
        wait_for(lambda: caller.passes("next", "a"), "the relist to free the set")
        wait_for(lambda: not caller.passes("next", "b"), "the relist to drop the node")


@pytest.mark.report(15)
def test_a_pod_recreated_under_the_same_name_during_a_gap_is_another_pod(lab, proxy):
    caller = Caller(lab, lab.start_extender(via=proxy))
    lab.create_pod("half", 4)
    with proxy.hold_watches():
        lab.force_delete("a-01234567")
        lab.create_pod("a-01234567", 4, scheduler="nobody")
        lab.bind("a-01234567", "a", "0123")
        proxy.expire_watches()
        wait_for(lambda: caller.passes("half", "a"), "the relist")
    assert caller.bind("half", "a") == ""
    assert lab.assignment("half")["devices"] == list("4567")


@pytest.mark.report(20)
def test_a_silent_watch_is_replaced(lab, proxy):
    caller = Caller(lab, lab.start_extender({"watch_period": "2s"}, via=proxy))
    wait_for(lambda: proxy.count("WATCH", "/pods$"), "the watch to open")
    proxy.silence_watches()
    lab.force_delete("a-01234567")
    wait_for(lambda: caller.passes("next", "a"), "a new watch to bring the deletion")


@pytest.mark.report(20)
def test_a_cache_that_cannot_be_renewed_shows_its_age_and_stops_deciding(lab, proxy):
    extender = lab.start_extender({"watch_period": "1s"}, via=proxy)
    with proxy.refuse("WATCH", "/pods$", 403) as refusals:
        wait_for(lambda: httpx.get(f"{extender.url}/readyz").status_code == 503, "unreadiness")
        assert metric(extender, "fabricfit_cache_age_seconds") > 4
        assert "has not heard from" in Caller(lab, extender).filter("next", "a")["Error"]
        assert len(refusals.caught) < 20
    extender.wait_ready()


def test_nothing_is_decided_before_the_first_list_ends(lab, proxy):
    with proxy.hold("GET", "/pods$") as listing:
        extender = lab.start_extender(via=proxy, wait=False)
        listing.wait_caught()
        caller = Caller(lab, extender)
        assert "catching up" in caller.filter("next", "a")["Error"]
        assert [caller.http.get(f"/{probe}z").status_code for probe in ("health", "ready")] == [
            200,
            503,
        ]
        assert caller.passes(pod("plain"), "a") == ["a"]
    extender.wait_ready()
    hold_true(lambda: caller.passes("next", "a") == [], "the running pod to be known", 0.2)


@pytest.mark.report(48)
def test_a_chip_that_is_withheld_after_etcd_is_restored_is_not_given_out(lab, tmp_path):
    plane, data = lab.plane, lab.plane.folder / "etcd"
    lab.add_node("a")
    lab.create_pod("whole", 8)
    plane.etcd.freeze()
    shutil.copytree(data, tmp_path / "backup")
    plane.etcd.thaw()
    for number in range(100):
        lab.annotate_node("a", {"revision": number})
    caller = Caller(lab, lab.start_extender())
    assert caller.passes("whole", "a") == ["a"]

    plane.apiserver.kill()
    plane.etcd.kill()
    shutil.rmtree(data)
    shutil.move(tmp_path / "backup", data)
    plane.etcd.start()
    plane.apiserver.start()
    lab.annotate_node("a", {"fabricfit.io/withhold": "3"})
    wait_for(lambda: "withheld" in str(caller.filter("whole", "a")), "the chip to be withheld")
