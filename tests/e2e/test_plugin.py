"""The whole path: the real scheduler, the extender, the plugin and a stand-in for the kubelet."""

import json
import math

import httpx
import pytest

from extender.lab import container, free_port, h100, hold_true, is_valid_set, pod, wait_for


def status(lab):
    return lab.node_record("hgx", "fabricfit.io/status")


def runs_on_its_assignment(lab, name):
    lab.wait_running(name)
    assigned = lab.assignment(name)["devices"]
    assert lab.devices(name) == sorted(assigned)
    assert is_valid_set(h100(), assigned)
    return assigned


def clear(lab, *names):
    for name in names:
        lab.finish(name)


@pytest.mark.report(6, 7, 8, 18)
@pytest.mark.parametrize("kubelet_version", ["1.32", "1.34"])
def test_concurrent_pods_fill_a_board_with_exactly_their_assigned_sets(lab, kubelet_version):
    node = lab.start_node("hgx", version=kubelet_version)
    lab.start_fabricfit()
    for batch, sizes in enumerate([(2, 2, 2, 2), (1, 1, 2, 4), (8,)]):
        names = {f"pod-{batch}-{index}": size for index, size in enumerate(sizes)}
        with node.kubelet.batch(*reversed(names)):
            lab.create_pods(pod(name, size) for name, size in names.items())
        sets = {name: runs_on_its_assignment(lab, name) for name in names}
        assert sorted(device for each in sets.values() for device in each) == list("01234567")
        for name, devices in sets.items():
            assert lab.container(name).env == {
                "FABRICFIT_DEVICES": ",".join(devices),
                "FABRICFIT_NUMA_NODES": ",".join(sorted({str(int(each) // 4) for each in devices})),
            }
        assert status(lab) == {"version": 1}
        clear(lab, *names)  # They stay in the API, and in an older kubelet's List.
    assert node.kubelet.lists_during_allocate == 0


@pytest.mark.report(9, 13)
def test_pods_of_every_shape_divide_their_one_set(lab):
    lab.start_node("hgx")
    lab.start_fabricfit()
    shapes = {
        "gaps": ([], [0, 2, 0, 2]),
        "same": ([container("init", 2)], [2]),
        "sidecar": ([container("side", 1, sidecar=True)], [1]),
        "growing": ([container("init", 1)], [4]),
        "serial": ([container(f"init-{n}", 2) for n in range(3)], [1, 1]),
    }
    for name, (init, sizes) in shapes.items():
        apps = [container(f"app-{n}", size) for n, size in enumerate(sizes)]
        lab.create_pod(name, init=init, containers=apps)
        runs_on_its_assignment(lab, name)
        parts = [lab.container(name, f"app-{n}") for n, size in enumerate(sizes) if size]
        assert len({device for part in parts for device in part.ids}) == sum(sizes)
        for part in parts:
            assert part.env["FABRICFIT_DEVICES"] == ",".join(sorted(part.ids))
            assert is_valid_set(h100(), part.ids)
        clear(lab, name)


@pytest.mark.report(10, 35)
def test_pods_that_bypass_the_extender_and_terminating_ones_keep_their_sets(lab):
    node = lab.start_node("hgx", annotations={"fabricfit.io/withhold": "0"})
    lab.start_fabricfit()
    with node.kubelet.batch("direct", "placed"):
        lab.create_pod("placed", 2)
        lab.wait_bound("placed")
        uid = lab.create_pod("direct", 2, node="hgx")["metadata"]["uid"]
    lab.wait_running("direct")
    taken = runs_on_its_assignment(lab, "placed") + lab.devices("direct")
    assert is_valid_set(h100(), lab.devices("direct"))
    assert len({"0", *taken}) == 5
    wait_for(lambda: status(lab).get("held") == {uid: lab.devices("direct")}, "the held entry")

    lab.create_pod("last", 2)
    runs_on_its_assignment(lab, "last")
    lab.create_pod("single", 1, node="hgx")
    lab.wait_running("single")
    assert lab.devices("single") == ["1"]

    node.kubelet.behaviour.stop_seconds = math.inf
    lab.delete("direct")
    lab.create_pod("next", 2)
    lab.wait_refused("next")
    node.kubelet.behaviour.stop_seconds = 0
    assert runs_on_its_assignment(lab, "next") == node.kubelet.devices("direct")

    clear(lab, "next", "single")
    lab.create_pod("three", 3, node="hgx")
    refusal = lab.wait_phase("three", "Failed")["status"]["message"]
    assert "no 3-GPU partition; sizes are 1, 2, 4, 8" in refusal


@pytest.mark.report(61)
def test_a_refused_pod_is_told_how_it_bypassed_the_extender(lab):
    lab.start_node("hgx", annotations={"fabricfit.io/withhold": "0, 4"})

    def refusal(name, scheduler=None, **options):
        lab.create_pod(name, 4, scheduler=scheduler, **options)
        if "node" not in options:
            lab.bind(name, "hgx")
        return lab.wait_phase(name, "Failed")["status"]["message"]

    said = refusal("plain")
    assert "scheduler default-scheduler placed it by GPU count alone; set schedulerName" in said
    assert "admission.inject.enabled=true" in said
    assert "nodeName" not in said

    said = refusal("other", "volcano")
    assert "scheduler volcano placed it by GPU count alone; set schedulerName" in said
    assert "inject" not in said

    assert "alone; check that the extender manages this node" in refusal("ours", "fabricfit")
    assert "because its spec sets nodeName" in refusal("pinned", node="hgx")


def test_adoption_reports_what_running_pods_hold_and_disturbs_none(lab):
    counting = lab.start_counting_node("hgx")
    old = {
        "odd": lab.create_pod("odd", 3, node="hgx"),
        "shrunk": lab.create_pod("shrunk", 1, init=[container("init", 2)], node="hgx"),
    }
    for name in old:
        lab.wait_running(name)
    counting.stop()
    node = lab.start_node("hgx")
    lab.start_fabricfit()
    held = {created["metadata"]["uid"]: lab.devices(name) for name, created in old.items()}
    wait_for(lambda: status(lab) == {"version": 1, "held": held}, "the adopted pods' devices")

    lab.create_pods(pod(f"new-{n}", 1) for n in range(3))
    new = [runs_on_its_assignment(lab, f"new-{n}") for n in range(3)]
    assert sorted(device for each in (*new, *held.values()) for device in each) == list("01234567")
    assert [lab.container(name).starts for name in old] == [1, 1]
    node.kubelet.restart_container("odd")
    wait_for(lambda: lab.container("odd").starts == 2, "an adopted container to restart")


@pytest.mark.report(11, 27)
def test_a_withheld_chip_spares_its_pod_and_its_neighbours_and_returns_by_itself(lab):
    port = free_port()
    node = lab.start_node("hgx", flags=["--listen", f"127.0.0.1:{port}"])
    lab.start_fabricfit()
    lab.create_pod("running", 1)
    (chip,) = runs_on_its_assignment(lab, "running")

    lab.annotate_node("hgx", {"fabricfit.io/withhold": f"{chip}=bad fan"})
    lab.wait_event("hgx", "is withheld: bad fan", kind="Node")
    hold_true(lambda: all(node.kubelet.health().values()), "a pod's chip to stay healthy", 0.3)
    assert lab.container("running").starts == 1
    clear(lab, "running")
    wait_for(lambda: not node.kubelet.health()[chip], "the idle chip to turn unhealthy")
    lab.create_pod("half", 4)
    assert chip not in runs_on_its_assignment(lab, "half")
    clear(lab, "half")

    ill = h100()
    ill["devices"][5]["withheld"] = "unreadable"
    lab.topology_file("hgx").write_text(json.dumps(ill))
    wait_for(lambda: "5" in status(lab)["withheld"], "the fault to be reported")
    lab.annotate_node("hgx", {"fabricfit.io/withhold": None})
    wait_for(lambda: status(lab)["withheld"] == {"5": "unreadable"}, "the release")
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as client:
        assert [client.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 200]
        metrics = client.get("/metrics").text
    assert 'fabricfit_plugin_withheld_devices{source="hardware"} 1.0' in metrics
    assert 'fabricfit_plugin_admissions_total{outcome="assigned"} 2.0' in metrics

    lab.create_pod("all", 8)
    lab.wait_refused("all")
    lab.topology_file("hgx").write_text(json.dumps(h100()))
    runs_on_its_assignment(lab, "all")
    lab.wait_event("hgx", "device 5 (0000:bb:00.0) is back in service", kind="Node")
    assert node.kubelet.registrations == 1
    admitted = [json.loads(line) for line in node.plugin.log().splitlines() if "admitted" in line]
    assert [line["pod"] for line in admitted] == ["default/running", "default/half", "default/all"]


@pytest.mark.report(19)
def test_a_force_deleted_pods_chips_wait_for_the_kubelet_to_let_go(lab):
    node = lab.start_node("hgx")
    lab.start_fabricfit()
    uid = lab.create_pod("old", 8)["metadata"]["uid"]
    lab.wait_running("old")
    node.kubelet.pause()
    lab.force_delete("old")
    wait_for(lambda: uid in status(lab).get("held", {}), "the kubelet's count to be reported")
    lab.create_pod("new", 8)
    lab.wait_refused("new")
    node.kubelet.resume()
    runs_on_its_assignment(lab, "new")
