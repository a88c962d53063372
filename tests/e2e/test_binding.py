"""Reservations and binds against the real API server, with the calls in awkward orders."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from extender.lab import h100, hold_true, pod, wait_for
from tests.e2e.verbs import Caller, assert_valid_and_exclusive, metric, occupy


@pytest.fixture
def proxy(lab):
    return lab.proxy()


@pytest.fixture
def threads():
    with ThreadPoolExecutor(100) as pool:
        yield pool


def start(lab, proxy, **settings):
    return Caller(lab, lab.start_extender(settings, via=proxy))


@pytest.mark.report(1, 3)
def test_no_bind_waits_for_another_on_any_node(lab, proxy, threads):
    nodes = lab.add_nodes(25)
    caller = start(lab, proxy, api_timeout="60s")
    pods = lab.create_pods(pod(f"p{number}", 2) for number in range(100))
    chosen = [caller.passes(each, *nodes)[0] for each in pods]
    with proxy.hold("POST", "/binding", times=None):
        errors = threads.map(caller.bind, pods, chosen)
        wait_for(lambda: proxy.count("POST", "/binding") == 100, "all 100 to be in flight at once")
    assert set(errors) == {""}
    assert_valid_and_exclusive(lab.pods(), h100())
    assert (proxy.count("WRITE"), proxy.count("GET", "/(pods|nodes)/")) == (100, 0)


@pytest.mark.report(2)
@pytest.mark.parametrize("stage", ["reserved", "bound"])
def test_deleting_a_pod_frees_its_set_at_any_stage(lab, proxy, stage):
    lab.add_node("a")
    caller = start(lab, proxy, reservation_timeout="1h")
    first, _ = lab.create_pods([pod("first", 8), pod("second", 8)])
    assert caller.passes("first", "a") == ["a"]
    if stage == "bound":
        assert caller.bind("first", "a") == ""
    assert caller.passes("second", "a") == []
    lab.force_delete("first")
    wait_for(lambda: caller.passes("second", "a"), "the set to be free")
    assert caller.bind("second", "a") == ""
    assert caller.bind(first, "a") != ""


@pytest.mark.report(31)
def test_a_reservation_that_is_never_bound_lapses_and_wakes_the_next_pod(lab, proxy):
    lab.add_node("a")
    extender, _ = lab.start_fabricfit({"reservation_timeout": "3s"})
    caller = Caller(lab, extender)
    lab.create_pod("forgotten", 8, scheduler="nobody")
    assert caller.passes("forgotten", "a") == ["a"]
    lab.create_pod("next", 8)
    lab.wait_bound("next", timeout=30)
    assert "no GPU is free" in caller.bind("forgotten", "a")


@pytest.mark.report(4)
def test_a_bind_in_flight_keeps_its_set_past_every_timer(lab, proxy, threads):
    lab.add_node("a")
    caller = start(lab, proxy, reservation_timeout="0.1s", api_timeout="0.5s")
    lab.create_pods([pod("slow", 8), pod("other", 8)])
    caller.passes("slow", "a")
    with proxy.hold_watches("/pods"), proxy.hang_up("PATCH", "/pods/slow"):
        late = proxy.hold("POST", "/slow/binding")
        assert "no answer" in caller.bind("slow", "a")
        hold_true(lambda: caller.passes("other", "a") == [], "the set to stay promised", 2)
        assert late.land() == 201
        assert "no GPU is free" in caller.bind("other", "a")
    assert caller.bind("slow", "a") == ""
    assert caller.passes("other", "a") == []


@pytest.mark.report(4)
@pytest.mark.parametrize("interruption", ["timeout", "crash"])
def test_a_bind_that_was_given_up_cannot_land_later(lab, proxy, threads, interruption):
    lab.add_node("a")
    extender = lab.start_extender({"api_timeout": "60s"}, via=proxy)
    caller = Caller(lab, extender)
    lab.create_pods([pod("slow", 8), pod("other", 8)])
    caller.passes("slow", "a")
    late = proxy.hold("POST", "/slow/binding", hang_up=interruption == "timeout")
    first_try = threads.submit(caller.bind, "slow", "a")
    late.wait_caught()
    if interruption == "crash":
        extender.kill()
        extender.start()
    else:
        assert first_try.result()
    assert caller.passes("other", "a") == ["a"]
    assert caller.bind("other", "a") == ""
    assert late.land() == 409
    assert lab.node_of("slow") is None


@pytest.mark.report(5, 17)
def test_a_bind_whose_reply_is_lost_succeeds_and_may_be_repeated(lab, proxy):
    lab.add_nodes(2)
    caller = start(lab, proxy)
    unbound, _ = lab.create_pods([pod("lucky", 8), pod("other", 8)])
    caller.passes(unbound, "hgx-1")
    with proxy.hold_watches("/pods"):
        proxy.drop_reply("POST", "/binding")
        assert caller.bind("lucky", "hgx-1") == ""
        assert caller.passes("other", "hgx-1") == []
    before, writes = lab.pod("lucky"), proxy.count("WRITE")

    assert caller.passes(unbound, "hgx-1", "hgx-2") == ["hgx-1"]
    assert caller.passes(before, "hgx-2", "hgx-1") == ["hgx-1"]
    assert caller.bind("lucky", "hgx-1") == ""
    assert "already bound to hgx-1" in caller.bind("lucky", "hgx-2")
    assert (lab.pod("lucky"), proxy.count("WRITE")) == (before, writes)
    assert caller.passes("other", "hgx-1", "hgx-2") == ["hgx-2"]


@pytest.mark.report(5)
@pytest.mark.parametrize("status", [403, 429, 500])
def test_a_bind_that_the_api_server_refuses_frees_its_set(lab, proxy, status):
    lab.add_node("a")
    caller = start(lab, proxy, reservation_timeout="1h")
    lab.create_pods([pod("first", 8), pod("second", 8)])
    caller.passes("first", "a")
    proxy.refuse("POST", "/binding", status, times=1)
    assert f"HTTP {status}" in caller.bind("first", "a")
    assert caller.passes("second", "a") == ["a"]


@pytest.mark.report(16)
def test_the_assignment_is_for_the_node_that_was_finally_bound(lab, proxy):
    lab.add_nodes(2)
    occupy(lab, "hgx-2", "0123")
    caller = start(lab, proxy, reservation_timeout="1h")
    lab.create_pod("whole", 8)
    copied = lab.pod("hgx-2-0123")["metadata"]["annotations"]
    lab.create_pod("moved", 4, annotations=copied)
    assert caller.passes("moved", "hgx-1") == ["hgx-1"]
    assert caller.bind("moved", "hgx-2") == ""
    assert lab.assignment("moved")["devices"] == list("4567")
    assert_valid_and_exclusive([lab.pod("moved"), lab.pod("hgx-2-0123")], h100())
    assert caller.passes("whole", "hgx-1") == ["hgx-1"]


def test_bind_chooses_again_if_a_chip_was_withheld_or_the_pod_changed_since_filter(lab, proxy):
    lab.add_node("a")
    caller = start(lab, proxy)
    lab.create_pods([pod("half", 4), pod("probe", 8)])
    caller.passes("half", "a")
    lab.annotate_pod("half", {"edited": "meanwhile"})
    lab.annotate_node("a", {"fabricfit.io/withhold": "1"})
    wait_for(lambda: "withheld" in str(caller.filter("probe", "a")), "the extender to see it")
    assert caller.bind("half", "a") == ""
    assert lab.assignment("half")["devices"] == list("4567")


def test_bind_works_with_no_filter_before_it(lab, proxy):
    lab.add_node("a")
    caller = start(lab, proxy)
    lab.create_pods([pod("pair", 2), pod("three", 3)])
    assert caller.bind("pair", "a") == ""
    assert "no 3-GPU partition" in caller.bind("three", "a")
    assert_valid_and_exclusive([lab.pod("pair")], h100())


@pytest.mark.parametrize(("change", "conflicts"), [("nomination", 0), ("fence", 1)])
def test_the_schedulers_own_write_before_binding_costs_no_refused_binding(
    lab, proxy, change, conflicts
):
    """From 1.35 the scheduler may nominate the node between filter and bind."""
    lab.add_node("a")
    lab.add_node("b")
    extender = lab.start_extender(via=proxy)
    caller = Caller(lab, extender)
    lab.create_pod("p", 2)
    assert caller.passes("p", "a") == ["a"]
    if change == "fence":
        lab.annotate_pod("p", {"fabricfit.io/touched": "by a later leader"})
    nominate(lab, "p", "a")
    lab.create_pod("later", 8)
    lab.bind("later", "b", "01234567")
    used = 'fabricfit_gpus{resource="nvidia.com/pgpu",state="used"}'
    wait_for(lambda: metric(extender, used) == 10, "the watch to catch up")
    assert caller.bind("p", "a") == ""
    assert metric(extender, 'fabricfit_binds_total{outcome="conflict"}') == conflicts
    assert proxy.count("POST", "/binding") == 1 + conflicts


def nominate(lab, name, node):
    status = {"status": {"nominatedNodeName": node}}
    lab.api.patch(f"/api/v1/namespaces/default/pods/{name}/status", status)


@pytest.mark.report(63)
@pytest.mark.parametrize("gang", [{}, {"fabricfit.io/gang": "g", "fabricfit.io/gang-size": "1"}])
def test_a_set_stays_reserved_while_the_scheduler_waits_for_a_volume(lab, gang):
    lab.add_node("a")
    occupy(lab, "a", "0", "2")
    storage = {"apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "provisioner": "slow"}
    storage |= {"metadata": {"name": "slow"}, "volumeBindingMode": "WaitForFirstConsumer"}
    wanted = {"accessModes": ["ReadWriteOnce"], "storageClassName": "slow"}
    claim = {"apiVersion": "v1", "kind": "PersistentVolumeClaim"}
    claim["metadata"] = {"name": "data", "namespace": "default"}
    claim["spec"] = wanted | {"resources": {"requests": {"storage": "1Gi"}}}
    for obj in (storage, claim):
        lab.api.apply(obj)
    lab.start_controllers("persistentvolume-binder", "pvc-protection", "pv-protection")
    lab.start_fabricfit({"reservation_timeout": "1s", "gangs": {"hold_timeout": "3s"}})
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    lab.create_pod("first", 4, volumes=volumes, annotations=gang)

    def chosen():
        stored = lab.api.get("/api/v1/namespaces/default/persistentvolumeclaims/data")["metadata"]
        return "volume.kubernetes.io/selected-node" in stored.get("annotations", {}) and stored

    stored = wait_for(chosen, "the scheduler to ask for the volume")
    hold_true(lambda: not lab.node_of("first"), "the scheduler to go on waiting", 4)
    lab.create_pod("second", 2)
    lab.wait_refused("second")

    reference = {key: stored[key] for key in ("namespace", "name", "uid")}
    spec = wanted | {"capacity": {"storage": "1Gi"}, "claimRef": reference}
    volume = {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "made"}}
    lab.api.create(volume | {"spec": spec | {"hostPath": {"path": "/data"}}})
    assert lab.wait_assignment("first")["devices"] == ["4", "5", "6", "7"]
