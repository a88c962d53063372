"""The plugin and the kubelet come and go, in every order."""

import json

import httpx
import pytest

from extender.lab import container, free_port, h100, hold_true, wait_for


def blocked(lab):
    return (lab.node_record("hgx", "fabricfit.io/status") or {}).get("blocked", "")


def wait_serving(lab, kubelet):
    def serving():
        return sum(kubelet.health().values()) == 8 and not blocked(lab)

    wait_for(serving, "all devices to be on offer", explain=lambda: blocked(lab))


def runs_on(lab, name, devices):
    lab.create_pod(name, len(devices))
    lab.bind(name, "hgx", devices)
    lab.wait_running(name)
    return lab.devices(name) == list(devices)


def plugin_sockets(kubelet):
    return sorted((kubelet.folder / "device-plugins").glob("fabricfit-*.sock"))


@pytest.mark.report(21, 22)
def test_restarts_disturb_no_running_pod_and_a_reboot_frees_the_pods_it_fails(lab):
    node = lab.start_node("hgx")
    lab.start_fabricfit()
    lab.create_pod("job", 1)
    lab.wait_running("job")
    lab.finish("job")
    lab.create_pod("plain", 4)
    lab.create_pod("prepared", 4, init=[container("init", 4)])
    before = {name: lab.wait_running(name) and lab.devices(name) for name in ("plain", "prepared")}
    lab.annotate_node("hgx", {"fabricfit.io/withhold": before["prepared"][0]})
    lab.wait_event("hgx", "is withheld", kind="Node")

    node.plugin.stop()
    assert blocked(lab) == "the plugin has stopped"
    node.plugin.start()
    node.kubelet.stop()
    wait_for(lambda: "kubelet" in blocked(lab), "the node to close")
    node.kubelet.start()
    wait_serving(lab, node.kubelet)
    assert [lab.phase(name) for name in ("job", *before)] == ["Succeeded", "Running", "Running"]
    assert {name: lab.devices(name) for name in before} == before
    assert [lab.container(name).starts for name in before] == [1, 1]
    assert "held" not in lab.node_record("hgx", "fabricfit.io/status")

    lab.annotate_node("hgx", {"fabricfit.io/withhold": None})
    node.plugin.stop()
    node.kubelet.power_off()
    node.kubelet.start(plugin_first=False)
    for name in before:
        assert lab.wait_phase(name, "Failed")["status"]["reason"] == "UnexpectedAdmissionError"
    lab.create_pod("after", 8)
    lab.wait_refused("after")
    node.plugin.start()
    lab.wait_running("after")


@pytest.mark.report(23)
def test_the_plugin_registers_again_whatever_happens_to_the_sockets(lab):
    kubelet, port = lab.start_kubelet("hgx"), free_port()
    kubelet.stop()
    options = {
        "flags": ["--listen", f"127.0.0.1:{port}"],
        "env": {"FABRICFIT_STATE_DIR": "/dev/null"},
    }
    lab.start_plugin("hgx", kubelet.folder, **options)
    wait_for(lambda: "kubelet is not listening" in blocked(lab), "the plugin to miss the kubelet")
    assert httpx.get(f"http://127.0.0.1:{port}/readyz", trust_env=False).status_code == 503

    kubelet.start()
    wait_serving(lab, kubelet)
    for _ in range(5):  # Each strikes while the plugin is still registering after the last.
        kubelet.restart(plugin_first=False)
    wait_serving(lab, kubelet)

    registrations = kubelet.registrations
    wait_for(lambda: plugin_sockets(kubelet), "the plugin's socket")[0].unlink()
    wait_for(lambda: kubelet.registrations > registrations, "a new registration")
    wait_serving(lab, kubelet)
    assert runs_on(lab, "pod", "23")

    lab.topology_file("hgx").write_text(json.dumps(h100("example.com/gpu")))
    wait_for(lambda: lab.allocatable("hgx", "example.com/gpu") == 8, "the renamed resource")


@pytest.mark.report(24)
def test_of_two_overlapping_instances_one_serves_whichever_ends_first(lab):
    node = lab.start_node("hgx")
    old, kubelet = node.plugin, node.kubelet
    new = lab.start_plugin("hgx", kubelet.folder)
    wait_for(lambda: "standing by" in old.log(), "the old instance to stand by")
    wait_serving(lab, kubelet)

    new.kill()
    wait_for(lambda: old.log().count("registered with") == 2, "the old instance to resume")
    wait_serving(lab, kubelet)
    assert runs_on(lab, "first", "45")

    new.start()
    wait_for(lambda: old.log().count("standing by") == 2, "the old instance to stand by")
    old.stop()
    wait_serving(lab, kubelet)
    hold_true(lambda: len(plugin_sockets(kubelet)) == 1, "the successor's socket alone", 0.3)
    assert runs_on(lab, "second", "01")
