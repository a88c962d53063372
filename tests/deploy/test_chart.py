"""What the chart renders, and what it refuses."""

import json
import re
import tomllib

import pytest
import yaml

from deploy.chart import CHART, ROOT, HelmError, helm, render
from deploy.render import generated
from extender.lab.components import shipped_scheduler_config
from extender.plugin.backends.nvidia.module_maps import choose_map
from extender.plugin.settings import PluginSettings
from extender.serve.settings import ServeSettings
from tests.deploy.rendered import file, find, pod_of

WORKLOADS = ("Deployment", "DaemonSet", "Job", "CronJob")


def rights(objects):
    roles = (each for each in objects if each["kind"] == "ClusterRole")
    return {resource for role in roles for rule in role["rules"] for resource in rule["resources"]}


def test_the_generated_files_are_current():
    stale = [path.name for path, text in generated() if path.read_text() != text]

    assert not stale, "run `make manifests`"


def test_the_chart_passes_lint_and_has_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]

    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, "--kube-version=v1.30.0")
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def test_the_defaults_are_the_shipped_configuration_and_the_extenders_own():
    objects = render(namespace="kube-system")

    config = file(objects, "fabricfit-scheduler", "scheduler-config.yaml")
    assert config == shipped_scheduler_config()
    settings = ServeSettings(**file(objects, "fabricfit-scheduler", "settings.yaml"))
    assert settings == ServeSettings(lease={"enabled": True})


def test_the_scheduler_and_the_extender_agree_on_whatever_is_changed():
    values = {
        "schedulerName": "gpus",
        "managedResources": ["huawei.com/Ascend310P"],
        "scheduler": {"config": {"leaderElection": {"resourceName": "l"}}, "profiles": {"b": {}}},
    }
    objects = render(values, namespace="123")

    config = file(objects, "fabricfit-scheduler", "scheduler-config.yaml")
    settings = ServeSettings(**file(objects, "fabricfit-scheduler", "settings.yaml"))
    profiles = tuple(each["schedulerName"] for each in config["profiles"])
    assert profiles == settings.scheduler_names == ("gpus", "b")
    managed = tuple(each["name"] for each in config["extenders"][0]["managedResources"])
    assert managed == settings.resources == ("huawei.com/Ascend310P",)
    lease = config["leaderElection"]["resourceNamespace"], config["leaderElection"]["resourceName"]
    assert lease == (settings.lease.namespace, settings.lease.name) == ("123", "l")
    assert find(objects, "Role", "fabricfit-lease")["rules"][0]["resourceNames"] == ["l"]


@pytest.mark.parametrize("version", ["v1.31.4-eks-2d5f260", "v1.31.4-gke.1183000", "v1.31.4+k3s1"])
def test_the_schedulers_tag_is_the_clusters_version_without_its_vendor(version):
    objects = render(kubernetes=version)

    assert pod_of(objects)["spec"]["containers"][0]["image"].endswith("kube-scheduler:v1.31.4")
    assert any(each["kind"] == "ResourceQuota" for each in objects) == ("gke" in version)


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("1.36", "v1.36.4"),
        ("v1.30.100", "v1.30.14"),
        ("v1.37.0-rc.1", "v1.37.0-rc.1"),
        ("v1.38.0-alpha.0.12+abc", "v1.38.0"),
    ],
)
def test_a_version_that_upstream_has_no_image_for_gets_one_that_it_has(version, tag):
    (scheduler,) = pod_of(render(kubernetes=version))["spec"]["containers"]

    assert scheduler["image"] == f"registry.k8s.io/kube-scheduler:{tag}"


def test_a_minor_version_with_no_known_image_needs_a_tag():
    with pytest.raises(HelmError, match=r"set scheduler\.image\.tag to a release of 1\.45"):
        render(kubernetes="1.45")

    assert render({"scheduler": {"image": {"tag": "v1.45.2"}}}, kubernetes="1.45")


@pytest.mark.parametrize(
    ("scheduler", "off"),
    [
        ({}, True),
        ({"image": {"tag": "v1.34.3"}}, False),
        ({"image": {"digest": f"sha256:{'0' * 64}"}}, False),
        ({"extraArgs": ["--feature-gates=GenericWorkload=true"]}, False),
    ],
)
def test_native_gang_scheduling_is_turned_off_only_where_the_gate_is_known_to_exist(scheduler, off):
    objects = render({"scheduler": scheduler}, kubernetes="v1.35.4")

    arguments = pod_of(objects)["spec"]["containers"][0]["args"]
    assert ("--feature-gates=GenericWorkload=false" in arguments) == off


@pytest.mark.parametrize("repository", ["fabricfit", "example.com:5000/fabricfit"])
def test_a_mirror_serves_every_image_and_common_labels_reach_all_but_the_selectors(repository):
    values = {
        "global": {"imageRegistry": "mirror.example.com/team/", "ofTheParentChart": 1},
        "image": {"repository": repository},
        "commonLabels": {"team": "ml", "app.kubernetes.io/component": "mine"},
        "defrag": {"enabled": True},
        "doctor": {"nodes": ["a"]},
        "monitoring": {each: {"enabled": True} for each in ("podMonitor", "prometheusRule")},
    }
    objects = render(values)

    specs = [each["spec"] for each in objects if each["kind"] in WORKLOADS]
    pods = [spec.get("jobTemplate", {"spec": spec})["spec"]["template"] for spec in specs]
    assert len(pods) == len(WORKLOADS)
    images = set(re.findall(r'"image": "(.*?):[^:]*?"', json.dumps(pods)))
    assert images == {f"mirror.example.com/team/{name}" for name in ("fabricfit", "kube-scheduler")}
    for labels in (each["metadata"]["labels"] for each in objects + pods):
        assert labels["team"] == "ml" and labels["app.kubernetes.io/component"] != "mine"
    assert "team" not in json.dumps([each.get("spec", {}).get("selector") for each in objects])


def test_rights_and_secrets_come_only_with_what_needs_them():
    plain = render({"extender": {"settings": {"gangs": {"enabled": False}}}})
    extender = {"settings": {"composable": {"enabled": True}}, "nvlinkTokenSecret": "nico"}
    full = render({"extender": extender, "defrag": {"enabled": True}})

    assert rights(full) - rights(plain) == {
        *("podgroups", "statefulsets", "jobsets", "pytorchjobs", "mpijobs"),
        *("rayclusters", "workloads"),
        "composableresources",
        "composabilityrequests",
        "persistentvolumes",
    }
    assert not any(each["kind"] == "CronJob" for each in plain)
    assert [volume["name"] for volume in pod_of(plain)["spec"]["volumes"]] == ["config"]
    spec = pod_of(full)["spec"]
    assert spec["volumes"][-1]["secret"]["secretName"] == "nico"
    token = file(full, "fabricfit-scheduler", "settings.yaml")["nvlink"]["token_file"]
    assert token == spec["initContainers"][0]["volumeMounts"][-1]["mountPath"] + "/token"


@pytest.mark.parametrize("acts", [{}, {"grow": True}, {"give_back": True}])
def test_composable_resources_are_only_read_until_fabricfit_is_to_change_them(acts):
    objects = render({"extender": {"settings": {"composable": {"enabled": True, **acts}}}})

    rules = find(objects, "ClusterRole", "fabricfit-composable")["rules"]
    writes = {verb for rule in rules for verb in rule["verbs"]} - {"list", "watch"}
    assert writes == ({"create", "patch", "delete"} if acts else set())


def test_the_label_of_lent_nodes_is_allowed_only_with_an_infra_controller():
    def allowed(settings):
        objects = render({"extender": {"settings": settings}})
        policy = find(objects, "ValidatingAdmissionPolicy", "fabricfit-confine-scheduler")
        return "fabricfit.io/logical-partition" in str(policy)

    assert allowed({"nvlink": {"url": "https://nico.example.com"}}) and not allowed({})


def test_a_pool_overrides_the_defaults_and_leaves_the_other_pools_alone():
    socket = {"fabric_manager": {"runtime": "kubevirt", "address": "/run/fm/api.sock"}}
    pools = {
        "vms": {"backend": "fabric-manager", "hostNetwork": False, "settings": socket},
        "nvml": {"enabled": True},
        "ascend": {"enabled": True},
    }
    shared = {"hostNetwork": True, "settings": {"log": {"level": "debug"}}}
    objects = render({"plugins": pools, "pluginDefaults": shared})

    runtimes = {}
    for name in ("fabric-manager", *pools):
        settings = PluginSettings(**file(objects, f"fabricfit-plugin-{name}", "settings.yaml"))
        runtimes[name] = settings.fabric_manager.runtime
        assert settings.log.level == "debug"
    assert (runtimes["fabric-manager"], runtimes["vms"]) == ("kata", "kubevirt")
    spec = pod_of(objects, "DaemonSet", "fabricfit-plugin-vms")["spec"]
    paths = {volume["hostPath"]["path"] for volume in spec["volumes"] if "hostPath" in volume}
    assert "hostNetwork" not in spec and "/run/fm" in paths and "/var/run/cdi" not in paths


def test_settings_restart_pods_and_module_maps_do_not():
    def checksums(plugin, extender):
        objects = render({"plugins": {"fabric-manager": plugin}, "extender": extender})
        pods = pod_of(objects, "DaemonSet", "fabricfit-plugin-fabric-manager"), pod_of(objects)
        return {each["metadata"]["annotations"]["checksum/config"] for each in pods}

    one, other = ({"moduleMaps": {"A": {"0000:19:00.0": module}}} for module in (1, 2))
    debug = {"settings": {"log": {"level": "debug"}}}

    before = checksums(one, {})
    assert checksums(other, {}) == before
    assert checksums(one | debug, debug).isdisjoint(before)


def test_each_server_model_finds_its_own_module_map(tmp_path):
    maps = {
        "Model A (rev. 2)": {"0000:19:00.0": 2},
        "Model B": "GPU 00000000:19:00.0\r\n    Module ID : 5\r\n",
    }
    objects = render({"plugins": {"fabric-manager": {"moduleMaps": maps}}})

    files = find(objects, "ConfigMap", "fabricfit-plugin-fabric-manager-maps")["data"]
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    found = [choose_map(tmp_path, product, ["0000:19:00.0"]).modules for product in maps]
    assert found == [{"0000:19:00.0": 2}, {"0000:19:00.0": 5}]


@pytest.mark.parametrize(
    ("values", "told"),
    [
        ({"replicas": 3}, "replicas"),
        ({"extender": {"settings": {"room": {"preemtion": False}}}}, "preemtion"),
        ({"extender": {"settings": {"listen": "0.0.0.0:8888"}}}, "listen"),
        ({"plugins": {"x": {"backend": "rocm"}}}, "fabric-manager.*nvml.*ascend.*file"),
        ({"plugins": {"x": {}}}, "backend"),
        ({"plugins": {"file": {"enabled": True}}}, "needs a topology record"),
        ({"plugins": {"fabric-manager": {"hostNetwork": False}}}, "set hostNetwork: true"),
        ({"scheduler": {"enabled": False}}, "set extender.tlsSecret"),
        ({"schedulerName": "default-scheduler"}, "would compete"),
        ({"doctor": {"nodes": ["a"], "plugin": "fm"}}, "choose one of ascend, fabric-manager"),
    ],
)
def test_a_wrong_value_is_refused_by_name(values, told):
    with pytest.raises(HelmError, match=told):
        render(values)
