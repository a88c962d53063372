import json

import pytest

from extender.lab import h100
from tests.doubles.npu_smi import AscendServer

KATA = "/opt/kata/share/defaults/kata-containers"


def test_a_sound_node_passes_with_its_board_drawn_and_nothing_changed(node):
    hgx = node.with_hgx()
    before = set(hgx.host.folder.rglob("*"))
    result = node.doctor()
    assert result.exit_code == 0
    rows = [line.split() for line in result.stdout.splitlines()]
    assert ["40", "40", "0000:19:00.0", "2", "0"] in rows
    assert result.stdout.count("2 free") == 4
    assert node.findings() == {}
    assert set(hgx.host.folder.rglob("*")) == before
    assert not (node.folder / "state").exists()
    assert not hgx.fm.calls("activate", "deactivate", "resume")


def stale_spec(node, folder="/cdi"):
    device = {"name": "40", "containerEdits": {"deviceNodes": [{"path": "/dev/vfio/41"}]}}
    spec = {"kind": "nvidia.com/pgpu", "devices": [device]}
    node.hgx.host.write(f"{folder}/old.json", json.dumps(spec))


def no_iommu(node):
    for address in node.hgx.host.modules:
        (node.hgx.host.device(address) / "iommu_group").unlink()


@pytest.mark.parametrize(
    ("harm", "check", "text"),
    [
        (lambda n: n.settings["fabric_manager"].update(library="absent.so"), "libnvfm", "-dev"),
        (lambda n: n.hgx.fm.set("down"), "Fabric Manager", "start nvidia-fabricmanager"),
        (lambda n: n.hgx.fm.set("bare_metal"), "fabric mode", "FABRIC_MODE=1"),
        (lambda n: n.hgx.host.map_file.write_text("{}"), "module map", "has no entries"),
        (lambda n: n.settings["fabric_manager"].pop("module_map"), "module map", "nvidia-smi -q"),
        (no_iommu, "IOMMU", "intel_iommu=on"),
        (lambda n: n.hgx.host.bind("0000:19:00.0", None), "vfio-pci", "0000:19:00.0"),
        (stale_spec, "CDI", "old.json"),
        (lambda n: n.hgx.host.cdi.touch(), "CDI", "cannot write"),
        (lambda n: (n.folder / "state").touch(), "state folder", "state_dir"),
        (lambda n: n.registration.close(), "device-plugins socket", "--kubelet-dir"),
        (lambda n: n.server.stop(None).wait(), "pod-resources socket", "--pod-resources-dir"),
        (lambda n: setattr(n, "has_get", False), "PodResources Get", "KubeletPodResourcesGet"),
        (lambda n: n.hgx.host.bind("0000:05:00.0", "vfio-pci"), "NVSwitch driver", "vfio-manager"),
        (lambda n: stale_spec(n, "/etc/cdi"), "CDI", "etc/cdi/old.json"),
        (lambda n: n.settings.update(activation={"mode": "static"}), "active partitions", "fmpm"),
    ],
)
def test_each_failure_is_named_with_its_remedy(node, harm, check, text):
    node.with_hgx()
    harm(node)
    finding = node.findings()[check]
    assert finding.startswith("failed")
    assert text in finding


def test_what_only_limits_a_node_is_a_warning(node):
    hgx = node.with_hgx(active=[3, 4, 5, 6])
    hgx.host.fall_off_bus("0000:19:00.0")
    hgx.host.end(2)
    hgx.fm.set("failed", "switch 00000000:05:00.0 7\n")
    hgx.host.write(f"{KATA}/configuration-qemu.toml", 'cold_plug_vfio = "no-port"')
    findings = node.findings()
    names = {"active partitions", "devices", "processes", "NVSwitches", "Kata"}
    assert findings.keys() == names
    assert all(finding.startswith("warning") for finding in findings.values())
    for_gpus = 'cold_plug_vfio = "root-port"\npod_resource_api_sock = "/kubelet.sock"'
    hgx.host.write(f"{KATA}/runtimes/qemu-nvidia-gpu/configuration.toml", for_gpus)
    assert "Kata" not in node.findings()


def test_a_topology_file_is_drawn_with_its_text_kept_as_text(node):
    topology, file = h100(), node.folder / "topology.json"
    topology["devices"][0]["withheld"] = "[red]fan\x1b[2J"
    file.write_text(json.dumps(topology))
    result = node.doctor("--backend", "file", "--topology", file)
    assert result.exit_code == 0
    assert r"[red]fan\x1b[2J" in result.stdout
    assert "--topology" in node.findings("--backend", "file")["backend"]


def test_an_ascend_node_is_surveyed_and_its_sharing_left_alone(node):
    server = AscendServer(node.folder / "ascend", "910A")
    node.settings |= {"backend": "ascend", "ascend": {**server.settings, "device_share": True}}
    report = json.loads(node.doctor("-o", "json").stdout)
    assert len(report["topology"]["devices"]) == 8
    assert "device-share" not in (server.folder / "calls").read_text()


def test_composable_gpus_need_both_daemon_sets_in_the_operators_namespace(node, lab):
    node.with_hgx("nvml", server=None)
    flags = ["--composable", "--kubeconfig", lab.kubeconfig]
    assert "nvml.composable" in node.findings(*flags)["composable"]
    node.settings["nvml"]["composable"] = True
    lab.add_namespace("gpus")
    elsewhere = [*flags, "--gpu-operator-namespace", "gpus"]
    for name in ("nvidia-device-plugin-daemonset", "nvidia-dcgm"):
        assert "gpus/nvidia-dcgm does not exist" in node.findings(*elsewhere)["DaemonSet"]
        labels = {"app": name}
        pod = {
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": "c", "image": "i"}]},
        }
        spec = {"selector": {"matchLabels": labels}, "template": pod}
        metadata = {"name": name, "namespace": "gpus"}
        lab.api.create(
            {"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": metadata, "spec": spec}
        )
    assert list(node.findings(*elsewhere)) == ["devices"]
    assert "gpu-operator/nvidia-dcgm" in node.findings(*flags)["DaemonSet"]
