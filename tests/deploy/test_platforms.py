"""Each `platform`: its pods, and its settings at work on a tree laid out as such a node's."""

import json
import platform
import shutil
import time

import pytest
import yaml

from deploy.chart import HelmError, render
from extender.plugin.backends.base import Context, Mount
from extender.plugin.backends.nvml.backend import open_backend
from extender.plugin.settings import PluginSettings
from tests.deploy.manual import example
from tests.deploy.rendered import file, find, pod_of
from tests.doubles.gpu_operator import OperatorDouble
from tests.doubles.hgx import HgxDouble
from tests.doubles.nvml import uuid_of

MACHINE = platform.machine()
GOOGLES_DRIVER = "/home/kubernetes/bin/nvidia"


def settings_of(objects, pool):
    return file(objects, f"fabricfit-plugin-{pool}", "settings.yaml")


def plugin_of(objects, pool):
    return pod_of(objects, "DaemonSet", f"fabricfit-plugin-{pool}")["spec"]


def mounts_of(spec):
    """The host's folder at each place in the container."""
    hosts = {v["name"]: v["hostPath"]["path"] for v in spec["volumes"] if "hostPath" in v}
    mounts = spec["containers"][0]["volumeMounts"]
    return {each["mountPath"]: hosts[each["name"]] for each in mounts if each["name"] in hosts}


class Node:
    def __init__(self, folder):
        self.hgx, self.root = HgxDouble(folder, driver="nvidia"), folder / "root"
        self.uuid = uuid_of(next(iter(self.hgx.host.modules)))
        self.cdi = self.root / "var/run/cdi"
        self.cdi.mkdir(parents=True)

    def install_driver(self, folder):
        (self.root / folder).mkdir(parents=True)
        shutil.copy(self.hgx.nvml.library, self.root / folder)

    def write_cdi_spec(self):
        shutil.copytree(self.hgx.host.dev, self.root / "dev")
        devices = [
            {"name": uuid_of(pci), "containerEdits": {"deviceNodes": [{"path": f"/dev/nvidia{n}"}]}}
            for pci, n in self.hgx.nvml.minors.items()
        ]
        spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}
        (self.cdi / "nvidia.json").write_text(json.dumps(spec))

    async def serve(self, name):
        """What a container gets with the first GPU, from the platform's nvml pool."""
        objects = render({"platform": name, "plugins": {"nvml": {"enabled": True}}})
        given = settings_of(objects, "nvml")
        assert mounts_of(plugin_of(objects, "nvml"))[given["nvml"]["host_root"]] == "/"
        doubles = {"host_root": self.root, "cdi_dir": self.cdi}
        given["nvml"] |= self.hgx.host.settings() | doubles
        context = Context(
            node_name="n", resource=None, state_dir=self.root, clock=time.time, changed=list
        )
        backend = open_backend(PluginSettings(**given).nvml, context)
        try:
            found = await backend.discover()
            assert (found.blocked, found.withheld, len(found.topology.devices)) == (None, {}, 8)
            return backend.container_edits([self.uuid])
        finally:
            await backend.close()


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = Node(tmp_path)
    monkeypatch.setenv("NVML_DOUBLE", str(node.hgx.nvml.folder))
    return node


@pytest.mark.parametrize(
    "folder",
    [f"usr/lib/{MACHINE}-linux-gnu", f"usr/lib/{MACHINE}-linux-gnu/nvidia/current", "usr/lib64"],
)
async def test_a_hosts_own_driver_is_found_with_no_setting(node, folder):
    node.install_driver(folder)

    assert (await node.serve("host")).variables == {"NVIDIA_VISIBLE_DEVICES": node.uuid}


@pytest.mark.parametrize("name", ["gpu-operator", "openshift"])
async def test_under_the_operator_a_container_gets_a_cdi_name_that_the_plugin_defined(node, name):
    operator = OperatorDouble(node.root, node.hgx.nvml.library)
    operator.install_toolkit()
    operator.start_driver()

    edits = await node.serve(name)

    (spec,) = (json.loads(each.read_text()) for each in node.cdi.iterdir())
    assert edits.cdi_devices == [f"{spec['kind']}={node.uuid}"]


async def test_on_gke_a_container_gets_device_nodes_and_googles_driver(node):
    node.install_driver(f"{GOOGLES_DRIVER[1:]}/lib64")

    edits = await node.serve("gke")

    assert set(edits.device_nodes) == {"/dev/nvidia0", "/dev/nvidiactl", "/dev/nvidia-uvm"}
    assert edits.mounts == [Mount(GOOGLES_DRIVER, "/usr/local/nvidia")]


async def test_on_bottlerocket_a_mount_names_the_gpu(node):
    node.install_driver(f"{MACHINE}-bottlerocket-linux-gnu/sys-root/usr/lib/nvidia/tesla")

    (mount,) = (await node.serve("bottlerocket")).mounts

    assert mount.container_path == f"/var/run/nvidia-container-devices/{node.uuid}"


@pytest.mark.parametrize(("name", "folder"), [("talos", "usr/local/lib"), ("k3s", "usr/lib64")])
async def test_talos_and_k3s_use_the_hosts_cdi_spec(node, name, folder):
    node.install_driver(folder)
    node.write_cdi_spec()

    assert (await node.serve(name)).cdi_devices == [f"nvidia.com/gpu={node.uuid}"]


def test_one_value_sets_both_pools_up_for_the_operator_and_leaves_passthrough_alone():
    vms = {"backend": "fabric-manager", "hostNetwork": True, "platform": "host"}
    values = yaml.safe_load(example("install.md", "platform: gpu-operator"))
    objects = render(values | {"plugins": {"vms": vms}})

    for pool in ("fabric-manager", "nvml"):
        spec = plugin_of(objects, pool)
        selector = {"fabricfit.io/plugin": pool, "nvidia.com/gpu.deploy.client": "true"}
        assert spec["nodeSelector"] == selector and "hostNetwork" not in spec
        assert mounts_of(spec)["/var/run/cdi"] == "/var/run/cdi"
    settings = PluginSettings(**settings_of(objects, "fabric-manager")).fabric_manager
    driver = yaml.safe_load(example("install.md", "NVFM_CONFIG"))["driver"]
    assert settings.gpu_operator and settings.runtime == "container"
    assert settings.address == driver["env"][1]["value"]
    assert plugin_of(objects, "vms")["nodeSelector"] == {"fabricfit.io/plugin": "vms"}
    assert PluginSettings(**settings_of(objects, "vms")).fabric_manager.runtime == "kata"


def test_a_pools_own_settings_win_and_its_mounts_add_to_the_platforms():
    own = {"injection": "cdi", "extra": {"mounts": ["/opt/tcpx"]}}
    objects = render({"platform": "gke", "plugins": {"nvml": {"settings": {"nvml": own}}}})

    settings = PluginSettings(**settings_of(objects, "nvml")).nvml
    assert settings.injection == "cdi"
    assert settings.extra.mounts == (f"{GOOGLES_DRIVER}:/usr/local/nvidia", "/opt/tcpx")


@pytest.mark.parametrize(
    ("values", "apis"), [({"platform": "openshift"}, []), ({}, ["security.openshift.io/v1"])]
)
def test_openshift_chooses_the_user_ids_and_grants_the_node_pods_their_scc(values, apis):
    pools = {"file": {"enabled": True, "topology": {"version": 1}}}
    objects = render(values | {"plugins": pools}, apis=apis)

    assert set(pod_of(objects)["spec"]["securityContext"]) == {"runAsNonRoot", "seccompProfile"}
    granted = [each["name"] for each in find(objects, "RoleBinding", "fabricfit-scc")["subjects"]]
    assert granted == ["fabricfit-plugin", "fabricfit-doctor"]
    assert plugin_of(objects, "file")["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}


def test_a_kubelets_own_root_folder_moves_only_pod_resources():
    objects = render(yaml.safe_load(example("install.md", "kubeletRootDir")))

    mounts = mounts_of(plugin_of(objects, "fabric-manager"))
    assert mounts["/var/lib/kubelet/pod-resources"] == "/var/lib/k0s/kubelet/pod-resources"
    assert mounts["/var/lib/kubelet/device-plugins"] == "/var/lib/kubelet/device-plugins"


def test_values_that_know_of_no_platform_keep_their_library_folder_and_their_pools():
    """`helm upgrade --reuse-values` brings the defaults of 0.1, and none of the newer keys."""
    folders = {"nvidiaLibraries": "/usr/lib64", "kubeletRootDir": None}
    values = dict.fromkeys(["platform", "global", "commonLabels"]) | {
        "admission": {"inject": None},
        "pluginDefaults": {"hostPaths": folders, "runtimeClassName": None, "seLinuxOptions": None},
    }
    objects = render(values)

    assert sum(each["kind"] == "DaemonSet" for each in objects) == 1
    spec = plugin_of(objects, "fabric-manager")
    assert spec["hostNetwork"] and mounts_of(spec)["/host/lib"] == "/usr/lib64"
    settings = PluginSettings(**settings_of(objects, "fabric-manager")).fabric_manager
    assert (settings.runtime, settings.library) == ("kata", "/host/lib/libnvfm.so.1")


def test_a_setting_that_names_the_old_mount_still_has_it():
    own = {"fabric_manager": {"library": "/host/lib/nvidia/libnvfm.so.1"}}
    objects = render({"plugins": {"fabric-manager": {"settings": own}}})

    mounts = mounts_of(plugin_of(objects, "fabric-manager"))
    assert mounts["/host/lib"] == "/usr/lib/x86_64-linux-gnu"


def test_a_pool_that_mounts_its_own_npu_smi_gets_no_second_mount_there():
    own = {
        "extraVolumes": [{"name": "tools", "hostPath": {"path": "/opt/tools"}}],
        "extraVolumeMounts": [{"name": "tools", "mountPath": "/usr/local/sbin"}],
    }
    pools = {"ascend": {"enabled": True}, "own": {"backend": "ascend", **own}}
    objects = render({"plugins": pools})

    assert mounts_of(plugin_of(objects, "ascend"))["/usr/local/sbin"] == "/usr/local/sbin"
    mounts = plugin_of(objects, "own")["containers"][0]["volumeMounts"]
    assert [each["name"] for each in mounts if each["mountPath"] == "/usr/local/sbin"] == ["tools"]


def test_an_unknown_platform_is_refused_with_the_choices():
    with pytest.raises(HelmError, match=r"gpu-operator.*gke"):
        render({"platform": "eks"})
