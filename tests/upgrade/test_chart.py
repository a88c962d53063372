"""Values that people wrote for release 0.1, given to its chart and to today's."""

import shutil
from dataclasses import asdict

import pytest
import yaml

from deploy.chart import CHART, ROOT, render
from extender.lab import wait_for
from tests.compat.frozen import frozen, leaves
from tests.doubles.hgx import HgxDouble

pytestmark = pytest.mark.upgrade

NODE, LIBRARIES = "hgx-1", "/usr/lib/x86_64-linux-gnu"
NODE_PODS = ("DaemonSet", "Job")
VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]


def pool(name, **values):
    return {
        "plugins": {name: {"enabled": True, **values}},
        "doctor": {"nodes": ["n"], "plugin": name},
    }


def own_mount(path):
    return {
        "extraVolumes": [{"name": "tools", "hostPath": {"path": "/opt/tools"}}],
        "extraVolumeMounts": [{"name": "tools", "mountPath": path}],
    }


VALUES = {
    "none": {},
    "every value": frozen("values.yaml"),
    "nvml": pool("nvml"),
    "composable": pool("nvml", settings={"nvml": {"composable": True, "injection": "cdi"}}),
    "rpm": pool("nvml") | {"pluginDefaults": {"hostPaths": {"nvidiaLibraries": "/usr/lib64"}}},
    "kubevirt": pool(
        "fabric-manager",
        hostNetwork=False,
        settings={"fabric_manager": {"runtime": "kubevirt", "address": "/run/fm/api.sock"}},
    ),
    "containers": pool("fabric-manager", settings={"fabric_manager": {"runtime": "container"}}),
    "own libnvfm": pool("fabric-manager", **own_mount("/host/lib/libnvfm.so.1")),
    "ascend": pool("ascend"),
    "own npu-smi": pool("ascend", **own_mount("/usr/local/sbin")),
}

# By the end of their paths.
MAY_CHANGE = ("checksum/config", "startupProbe.failureThreshold", "LD_LIBRARY_PATH.value")
MAY_CHANGE_FOR_DOCTOR = ("volumes.pod-resources.hostPath.type",)
NEW_VOLUMES = {"host-tree", "host-sbin"}
NEW_SETTINGS = {"host_root": "/host/root", "runtime": "kata"}
SEARCHED_FOR = {"libraries", "library", "nvml_library"}


@pytest.fixture
def chart_0_1(source_0_1):
    return source_0_1 / CHART.relative_to(ROOT)


def by_name(value):
    """Lists of named things become mappings. Two of one name would be refused by the API server."""
    if isinstance(value, dict):
        return {key: by_name(each) for key, each in value.items()}
    if value and isinstance(value, list) and all("name" in each for each in map(dict_of, value)):
        named = {each["name"]: by_name(each) for each in value}
        assert len(named) == len(value)
        return named
    return value


def dict_of(value):
    return value if isinstance(value, dict) else {}


def pods_and_settings(objects):
    """Every value in a pod's template or in a plugin's files, by its path."""
    found = {}
    for each in objects:
        kind, name = each["kind"], each["metadata"]["name"]
        if kind in ("Deployment", "CronJob", *NODE_PODS):
            part = each["spec"].get("jobTemplate", each)["spec"]["template"]
        elif kind == "ConfigMap" and "-plugin-" in name:
            part = {file: yaml.safe_load(text) for file, text in each["data"].items()}
        else:
            continue
        found |= leaves(by_name(part), (kind, name))
    return found


@pytest.mark.parametrize("name", VALUES)
def test_pods_and_their_settings_differ_only_in_the_known_ways(chart_0_1, name):
    """From Kubernetes 1.35 on, kube-scheduler also gets a feature gate."""
    old, new = (
        pods_and_settings(render(VALUES[name], chart=chart, kubernetes="v1.34.3"))
        for chart in (chart_0_1, CHART)
    )

    def may_change(path):
        endings = MAY_CHANGE + (MAY_CHANGE_FOR_DOCTOR if path[0] == "Job" else ())
        return ".".join(path).endswith(endings)

    def differs(path):
        now = new[path]
        if path[-2:] == ("defrag", "args"):
            now = [arg for arg in now if not arg.startswith("--domain-label=")]
        return repr(old[path]).replace("0.1.0", VERSION) != repr(now)

    changed = filter(differs, old.keys() & new.keys())
    assert [path for path in changed if not may_change(path)] == []

    names_libraries = name in ("every value", "rpm", "own libnvfm")
    gone = old.keys() - new.keys()
    assert [path for path in gone if names_libraries or SEARCHED_FOR.isdisjoint(path)] == []

    added = [path for path in new.keys() - old.keys() if NEW_VOLUMES.isdisjoint(path)]
    assert [path for path in added if (path[-1], new[path]) not in NEW_SETTINGS.items()] == []

    places = [(*path[:2], value) for path, value in new.items() if path[-1] == "mountPath"]
    on_nodes = [place for place in places if place[0] in NODE_PODS]
    assert len(set(on_nodes)) == len(on_nodes)


@pytest.mark.parametrize(
    ("name", "own", "flags"),
    [
        ("fabric-manager", {}, []),
        ("fabric-manager", {"runtime": "kubevirt"}, ["--reuse-values"]),
        ("fabric-manager", {"runtime": "container"}, []),
        ("nvml", {}, ["--reuse-values"]),
        ("nvml", {"injection": "device-nodes"}, []),
    ],
)
def test_after_helm_upgrade_pods_run_on_and_new_ones_get_the_same(
    release, releases, chart_0_1, monkeypatch, name, own, flags
):
    lab = release.lab
    for_containers = name == "nvml" or own.get("runtime") == "container"
    hgx = HgxDouble(lab.folder / "hgx", driver="nvidia" if for_containers else "vfio-pci")
    host, values = install_host(hgx), values_for(hgx, name, own)
    kubelet = lab.start_kubelet(NODE)
    resource = "nvidia.com/gpu" if for_containers else "nvidia.com/pgpu"

    def start_plugin(version):
        with monkeypatch.context() as patch:
            for variable, value in (releases[version] | hgx.nvml.variables).items():
                patch.setenv(variable, value)
            earlier = kubelet.registrations
            plugin = release.start_plugin(NODE, host)
        wait_for(lambda: kubelet.registrations > earlier, "the plugin to register")
        wait_for(lambda: lab.allocatable(NODE, resource) == 8, "its GPUs")
        return plugin

    def run(pod):
        lab.create_pod(pod, 4, node=NODE, resource=resource)
        lab.wait_running(pod)
        given = asdict(lab.container(pod))
        return {key: given[key] for key in ("ids", "env", "devices", "mounts", "cdi")}

    release.helm("install", "fabricfit", chart_0_1, values=values)
    plugin = start_plugin("0.1")
    run("stays")
    before = run("before")
    lab.finish("before")

    release.helm("upgrade", "fabricfit", CHART, *flags, values=None if flags else values)
    plugin.stop()
    start_plugin("today")
    after = run("after")

    assert "FABRICFIT_NUMA_NODES" not in before["env"] and after["env"].pop("FABRICFIT_NUMA_NODES")
    assert after == before
    assert lab.phase("stays") == "Running" and lab.container("stays").starts == 1


def install_host(hgx):
    """An Ubuntu host with NVIDIA's packages. Returns where its folders are."""
    libraries = hgx.host.folder / LIBRARIES[1:]
    libraries.mkdir(parents=True)
    for library in (hgx.fm.library, hgx.nvml.library):
        shutil.copy(library, libraries)
    hgx.host.write("/etc/containerd/config.toml", 'default_runtime_name = "nvidia"')
    hgx.host.cdi.mkdir(exist_ok=True)
    return {"/": hgx.host.folder, LIBRARIES: libraries, "/var/run/cdi": hgx.host.cdi}


def values_for(hgx, name, own):
    kernel = {key: hgx.host.settings()[key] for key in ("sys_root", "dev_root", "proc_root")}
    values = {"enabled": True, "settings": {name.replace("-", "_"): own | kernel | {"tick": 0.2}}}
    if name == "fabric-manager":
        values["settings"]["fabric_manager"]["address"] = hgx.fm.address
        values["moduleMaps"] = {"HGX Test": hgx.host.modules}
    return {"plugins": {"fabric-manager": {"enabled": False}, name: values}}
