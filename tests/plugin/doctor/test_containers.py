"""Whether a container would get its GPUs."""

import json

import pytest

from tests.doubles.gpu_operator import SPEC

CONTAINERD = "/etc/containerd/config.toml"
MANAGEMENT = {
    "kind": "management.nvidia.com/gpu",
    "devices": [{"name": "all", "containerEdits": {}}],
}


@pytest.fixture
def hgx(node):
    return node.with_hgx("nvml", driver="nvidia")


def test_nvml_needs_its_driver_and_for_cdi_a_spec(node, hgx):
    node.settings["nvml"]["injection"] = "cdi"
    assert "nvidia-ctk cdi generate" in node.findings()["CDI"]
    hgx.write_cdi_spec("/etc/cdi/nvidia.yaml")
    assert node.findings() == {}
    (hgx.nvml.folder / "no_driver").touch()
    assert list(node.findings()) == ["NVML"]


def test_the_operators_node_fails_until_the_plugin_is_told_of_the_operator(node, hgx):
    operator = hgx.install_operator()
    findings = node.findings()
    assert findings.keys() == {"injection", "GPU Operator"}
    assert findings["injection"].startswith("failed: the GPU Operator uses CDI here")
    node.settings["nvml"]["verify_injection"] = False
    assert node.findings()["injection"].startswith("warning")

    node.settings["nvml"] = hgx.host.settings()
    assert "set gpu_operator" in node.findings()["NVML"]
    node.settings["nvml"]["gpu_operator"] = True
    assert node.findings() == {}
    assert not hgx.host.cdi.exists()
    operator.stop_driver()
    assert "driver is not ready" in node.findings()["NVML"]


def test_a_spec_that_would_clash_with_the_plugins_is_named_by_its_own_path(node, hgx):
    hgx.install_operator()
    node.settings["nvml"] = hgx.host.settings() | {"gpu_operator": True}
    hgx.write_cdi_spec("/cdi/old.yaml", "k8s.device-plugin.nvidia.com/gpu")
    clash = f"{hgx.host.cdi}/{SPEC} and {hgx.host.cdi}/old.yaml both define"
    assert clash in node.findings()["CDI"]
    assert [file.name for file in hgx.host.cdi.iterdir()] == ["old.yaml"]


def test_fabric_managers_remedies_are_those_of_where_it_runs(node):
    hgx = node.with_hgx(driver="nvidia")
    operator = hgx.install_operator()
    hgx.fm.set("down")
    assert "platform: gpu-operator" in node.findings()["Fabric Manager"]
    node.settings["fabric_manager"] = hgx.host.settings() | {
        "gpu_operator": True,
        "runtime": "container",
        "address": hgx.fm.address,
    }
    assert "NVFM_CONFIG_FM_CMD_UNIX_SOCKET_PATH" in node.findings()["Fabric Manager"]
    operator.ready.write_text("IS_HOST_DRIVER=true\nNVIDIA_DRIVER_ROOT=/run/nvidia/driver")
    node.settings["fabric_manager"]["address"] = str(
        node.folder / "run/nvidia-fabricmanager/socket"
    )
    findings = node.findings()
    assert "start nvidia-fabricmanager" in findings["Fabric Manager"]
    assert "could switch partitions" in findings["API socket"]


@pytest.mark.parametrize(
    ("file", "text", "check", "said", "mend"),
    [
        (CONTAINERD, "[runtimes.nvidia]", "container runtime", "runtimeClassName", None),
        ("/cdi/all.json", json.dumps(MANAGEMENT), "container runtime", "set gpu_operator", None),
        ("/sys/module/gdrdrv/refcnt", "0", "gdrcopy", "gdrdrv is loaded", {"gdrcopy": False}),
        ("/dev/nvidia-caps-imex-channels/channel0", "", "IMEX", "channel0", {"imex_channels": []}),
    ],
)
def test_what_a_pod_may_lack_is_a_warning(node, hgx, file, text, check, said, mend):
    hgx.host.write(file, text)
    ((name, finding),) = node.findings().items()
    assert (name, finding.partition(":")[0]) == (check, "warning")
    assert said in finding
    if mend:
        node.settings["nvml"] |= mend
        assert node.findings() == {}


def test_device_nodes_with_no_libraries_are_offered_with_a_warning(node, hgx):
    node.settings["nvml"]["injection"] = "device-nodes"
    hgx.host.write(CONTAINERD, "version = 2")
    (finding,) = node.findings().values()
    assert finding.startswith("warning")
    assert "extra.mounts" in finding


def test_cdi_is_in_doubt_where_containerds_configuration_leaves_it_open(node, hgx):
    node.settings["nvml"]["injection"] = "cdi"
    hgx.write_cdi_spec("/cdi/nvidia.yaml")
    hgx.host.write(CONTAINERD, "version = 2")
    assert "lacks enable_cdi" in node.findings()["container runtime"]
    (hgx.host.folder / CONTAINERD[1:]).unlink()
    assert "no configuration" in node.findings()["container runtime"]
