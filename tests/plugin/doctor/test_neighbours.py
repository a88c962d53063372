"""The kubelet, and the other plugins and drivers that offer it devices."""

import json

import pytest

from extender.lab import h100
from extender.plugin.doctor.rivals import check_rivals
from extender.plugin.settings import PluginSettings


def rivals(node, backend):
    checks = check_rivals(PluginSettings(backend=backend, kubelet_dir=node.kubelet), [node.kubelet])
    return [(check.outcome, check.remedy) for check in checks if check.outcome != "ok"]


@pytest.mark.parametrize(
    ("socket", "backend", "remedy"),
    [
        ("device-plugins/nvidia-gpu.sock", "nvml", "gpu.deploy.device-plugin=false"),
        ("device-plugins/nvidiaGPU-1767225600.sock", "nvml", "stop it on this node"),
        ("device-plugins/sandbox-pgpu.sock", "fabric-manager", ".kata-sandbox-device-plugin=false"),
        ("device-plugins/kubevirt-GH100_H100.sock", "fabric-manager", ".sandbox-device-plugin="),
        ("device-plugins/kubevirt-nvidia.com-H100.sock", "fabric-manager", "drain the node"),
        ("device-plugins/Ascend910.sock", "ascend", "stop it on this node"),
        ("plugins_registry/gpu.nvidia.com-reg.sock", "nvml", "gpu.deploy.dra-driver=false"),
        ("plugins_registry/gpu.nvidia.com-7f3a-reg.sock", "fabric-manager", "resources.gpus"),
    ],
)
def test_a_rival_is_a_failure_for_as_long_as_it_lives(node, socket, backend, remedy):
    server = node.serve(socket)
    ((outcome, said),) = rivals(node, backend)
    assert outcome == "failed"
    assert remedy in said
    server.close()
    assert rivals(node, backend) == []


def test_plugins_for_other_devices_are_no_rivals(node):
    for name in ("kubevirt-kvm", "nvidia.com_hostdev", "Ascend910", "fabricfit-0123456789a"):
        node.serve(f"device-plugins/{name}.sock")
    node.serve("plugins_registry/compute-domain.nvidia.com-reg.sock")
    assert rivals(node, "nvml") == []


def test_with_a_topology_file_a_vendors_plugin_is_only_a_warning(node):
    file = node.folder / "topology.json"
    file.write_text(json.dumps(h100()))
    node.serve("device-plugins/nvidia-gpu.sock")
    findings = node.findings("--backend", "file", "--topology", file)
    assert findings["other plugins"].startswith("warning: nvidia-gpu.sock")


def test_a_kubelets_own_root_is_found_with_its_dra_driver(node):
    host = node.with_hgx("nvml", driver="nvidia").host
    # A folder with a short path stands for the host's /, since it has to hold sockets.
    node.settings["nvml"]["host_root"] = str(node.kubelet)
    sockets = "0000: 00000002 00000000 00010000 0001 01 4711 /data/k0s/pod-resources/2817261\n"
    host.write("/proc/1/net/unix", f"Num RefCount Protocol Flags Type St Inode Path\n{sockets}")
    node.serve("data/k0s/plugins_registry/gpu.nvidia.com-reg.sock")
    moved = (node.kubelet / "pod-resources").rename(node.kubelet / "data/k0s/pod-resources")
    findings = node.findings()
    assert findings["DRA driver"].startswith("failed: gpu.nvidia.com-reg.sock")
    assert "--pod-resources-dir /data/k0s/pod-resources" in findings["pod-resources socket"]
    assert "pod-resources socket" not in node.findings("--pod-resources-dir", moved)
