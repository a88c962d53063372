import json
import socket
from contextlib import ExitStack

import pytest
from typer.testing import CliRunner

from extender.cli.main import build_app
from extender.lab import h100
from tests.doubles.hgx import HgxDouble
from tests.doubles.npu_smi import AscendServer
from tests.doubles.nvml import uuid_of


class Node:
    def __init__(self, folder, kubelet_dir, stack, monkeypatch):
        self.folder, self._stack, self._monkeypatch = folder, stack, monkeypatch
        self.kubelet = kubelet_dir
        self.settings = {"state_dir": str(folder / "state"), "kubelet_dir": str(self.kubelet)}
        self.sockets = [
            self.serve(f"{n}/kubelet.sock") for n in ("device-plugins", "pod-resources")
        ]

    def serve(self, name):
        server = self._stack.enter_context(socket.socket(socket.AF_UNIX))
        server.bind(str(self.kubelet / name))
        server.listen()
        return server

    def with_hgx(self, backend="fabric-manager", **options):
        self.hgx = hgx = HgxDouble(self.folder / "hgx", **options)
        self._monkeypatch.setenv("NVML_DOUBLE", str(hgx.nvml.folder))
        sections = {"fabric_manager": hgx.fabric_manager_settings(), "nvml": hgx.nvml_settings()}
        self.settings |= {"backend": backend, **sections}
        return hgx

    def doctor(self, *flags):
        config = self.folder / "settings.json"
        config.write_text(json.dumps(self.settings))
        arguments = ["doctor", "--config", str(config), *map(str, flags)]
        return CliRunner().invoke(build_app(arguments), arguments, catch_exceptions=False)

    def findings(self, *flags):
        """The checks that did not pass, by name."""
        result = self.doctor("--output", "json", *flags)
        report = json.loads(result.stdout)
        found = [check for check in report["checks"] if check["outcome"] != "ok"]
        assert all(check["remedy"] for check in found)
        healthy = all(check["outcome"] == "warning" for check in found)
        assert (report["ok"], result.exit_code) == (healthy, 0 if healthy else 1)
        return {c["name"]: f"{c['outcome']}: {c['detail']}; {c['remedy']}" for c in found}


@pytest.fixture
def node(tmp_path, kubelet_dir, monkeypatch):
    with ExitStack() as stack:
        yield Node(tmp_path, kubelet_dir, stack, monkeypatch)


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


def stale_spec(node):
    node.hgx.host.cdi.mkdir()
    device = {"name": "40", "containerEdits": {"deviceNodes": [{"path": "/dev/vfio/41"}]}}
    spec = {"kind": "nvidia.com/pgpu", "devices": [device]}
    (node.hgx.host.cdi / "old.json").write_text(json.dumps(spec))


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
        (lambda n: n.sockets[0].close(), "device-plugins socket", "--kubelet-dir"),
        (lambda n: n.sockets[1].close(), "pod-resources socket", "--kubelet-dir"),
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
    node.serve("device-plugins/sandbox-pgpu.sock")
    findings = node.findings()
    names = {"active partitions", "devices", "processes", "NVSwitches", "other plugins"}
    assert findings.keys() == names
    assert all(finding.startswith("warning") for finding in findings.values())


def test_nvml_needs_its_driver_and_for_cdi_a_spec(node):
    hgx = node.with_hgx("nvml", driver="nvidia")
    node.settings["nvml"]["injection"] = "cdi"
    assert "nvidia-ctk cdi generate" in node.findings()["CDI"]
    hgx.host.cdi.mkdir()
    devices = [
        {"name": uuid_of(pci), "containerEdits": {"deviceNodes": [{"path": f"/dev/nvidia{minor}"}]}}
        for pci, minor in hgx.nvml.minors.items()
    ]
    spec = {"kind": "nvidia.com/gpu", "devices": devices}
    (hgx.host.cdi / "nvidia.yaml").write_text(json.dumps(spec))
    assert node.findings() == {}
    (hgx.nvml.folder / "no_driver").touch()
    assert list(node.findings()) == ["NVML"]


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
