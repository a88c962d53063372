"""`helm install` on the real API server, and the installed pods' own commands."""

import shutil

import httpx
import pytest
import yaml

from deploy.chart import CHART, ROOT, render
from extender.lab import ApiError
from tests.deploy.hgx_pool import HgxPool
from tests.deploy.manual import example
from tests.doubles.hgx import HgxDouble

EVERYTHING = {
    "plugins": {
        "nvml": {"enabled": True, "settings": {"nvml": {"composable": True}}},
        "ascend": {"enabled": True},
        "file": {"enabled": True, "topology": {"version": 1}},
    },
    "doctor": {"nodes": ["a" * 60 + ".b"], "plugin": "nvml", "gpuOperatorNamespace": "default"},
    "extender": {"settings": {"composable": {"enabled": True}}, "nvlinkTokenSecret": "nico"},
    "defrag": {"enabled": True},
    "admission": {"trustedUsers": ["o'brien"], "trustedGroups": ['a "b"']},
    "networkPolicy": {"enabled": True, "readers": [{"namespaceSelector": {}}]},
    "monitoring": {"dashboard": {"enabled": True}},
}


@pytest.mark.report(24)
def test_the_first_commands_of_the_manual_install_a_scheduler_that_places_pods(release):
    lab = release.lab
    (lab.folder / "deploy").symlink_to(ROOT / "deploy")
    commands = example("install.md", "helm install").replace("kubectl create", "kubectl get")

    notes = release.shell(commands).stdout

    assert "schedulerName: fabricfit" in notes
    (plugin,) = release.items("daemonsets")
    assert plugin["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"] == 0
    (deployment,) = release.items("deployments")
    images = [each["image"] for each in deployment["spec"]["template"]["spec"]["containers"]]
    assert images == [f"registry.k8s.io/kube-scheduler:v{lab.plane.version}"]
    lab.add_node("hgx-1")
    extender, _ = release.start_scheduler()
    lab.create_pod("train", 2)
    assert len(lab.wait_assignment("train")["devices"]) == 2
    assert "fabricfit" in httpx.get(extender.url).text
    for verb in ("filter", "prioritize", "bind", "preempt"):
        assert httpx.post(f"{extender.url}/{verb}", json={}).status_code in (404, 405)


def test_the_manual_takes_a_host_with_its_own_driver_from_the_doctor_to_a_running_pod(
    release, monkeypatch
):
    lab = release.lab
    (lab.folder / "deploy").symlink_to(ROOT / "deploy")
    hgx = HgxDouble(lab.folder / "hgx", driver="nvidia")
    monkeypatch.setenv("NVML_DOUBLE", str(hgx.nvml.folder))
    (hgx.host.folder / "usr/lib64").mkdir(parents=True)
    shutil.copy(hgx.nvml.library, hgx.host.folder / "usr/lib64")
    hgx.host.write("/etc/containerd/config.toml", 'default_runtime_name = "nvidia"')
    lab.start_kubelet("hgx-1")
    host = release.host_paths("hgx-1") | {"/": hgx.host.folder}
    values = yaml.safe_load(example("install.md", "runtime: container"))
    kernel = {name: hgx.host.settings()[name] for name in ("sys_root", "dev_root", "proc_root")}
    values["plugins"]["nvml"]["settings"] = {"nvml": kernel}
    values["plugins"]["fabric-manager"]["enabled"] = False
    release.install(values)

    release.shell(example("install.md", "doctor.nodes="), NODE="hgx-1", POOL="nvml")
    doctor = release.pod("jobs", host=host).run("doctor")
    assert "The plugin can serve this node." in doctor.stdout, doctor.stdout + doctor.stderr

    release.start_plugin("hgx-1", host)
    release.start_scheduler()
    lab.api.create(yaml.safe_load(example("install.md", "name: canary")))
    lab.wait_running("canary")
    visible = lab.container("canary").env["NVIDIA_VISIBLE_DEVICES"].split(",")
    assert len(visible) == 2 and set(visible) == set(lab.assignment("canary")["devices"])


@pytest.mark.parametrize(("behind", "warned"), [(-1, True), (1, False), (2, True)])
def test_helm_warns_of_a_scheduler_outside_the_supported_skew(release, behind, warned):
    minor = int(release.lab.plane.version.split(".")[1]) - behind
    values = {"scheduler": {"image": {"tag": f"v1.{minor}.0"}}}

    output = release.helm("install", "fabricfit", CHART, "--dry-run=server", values=values)

    assert (f"WARNING: kube-scheduler is 1.{minor} " in output) == warned


def test_a_kata_pool_passes_the_doctor_and_keeps_its_pod_through_an_upgrade(release):
    lab, pool = release.lab, HgxPool(release.lab)
    lab.start_kubelet("hgx-1")
    release.install(pool.values)

    doctor = release.pod("jobs", host=release.host_paths("hgx-1") | pool.host).run("doctor")
    assert "The plugin can serve this node." in doctor.stdout, doctor.stdout + doctor.stderr

    old = [release.start_plugin("hgx-1", pool.host), *release.start_scheduler()]
    lab.create_pod("before", 2)
    lab.wait_running("before")
    (partition,) = pool.hgx.fm.active
    assert set(lab.devices("before")) == pool.hgx.kata_ids(partition)
    assert list(pool.hgx.host.cdi.iterdir())

    release.install(pool.values | yaml.safe_load(example("install.md", "profiles:")))
    for process in reversed(old):
        process.stop()
    release.start_plugin("hgx-1", pool.host)
    release.start_scheduler()
    lab.create_pod("after", 4, scheduler="fabricfit-any-image")
    lab.wait_running("after")
    assert lab.phase("before") == "Running"
    assert [pool.hgx.kata_ids(p) for p in pool.hgx.fm.active - {partition}] == [
        set(lab.devices("after"))
    ]
    assert not pool.hgx.fm.calls("deactivate")


@pytest.mark.parametrize("scheduler", [True, False])
def test_the_api_server_takes_every_option_with_no_unknown_field(lab, scheduler):
    values = EVERYTHING | {"scheduler": {"enabled": scheduler}}
    values["extender"] = values["extender"] | {"tlsSecret": "tls"}
    objects = render(values, release="r" * 53, namespace="default", kubernetes="v1.31.4-gke.1")

    for each in objects:
        path = lab.api.collection(each)
        lab.api.request("POST", path, each, dryRun="All", fieldValidation="Strict")
    assert {"ResourceQuota", "NetworkPolicy", "CronJob", "Job"} <= {o["kind"] for o in objects}


def test_all_but_the_pods_on_gpu_nodes_meet_the_restricted_standard(lab):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    metadata = {"name": "strict", "labels": labels}
    lab.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    workloads = {
        each["kind"]: each["spec"]
        for each in render({"defrag": {"enabled": True}})
        if "spec" in each
    }

    def create(workload):
        pod = {"metadata": {"generateName": "p"}, "spec": workload["template"]["spec"]}
        lab.api.post("/api/v1/namespaces/strict/pods", pod)

    create(workloads["Deployment"])
    create(workloads["CronJob"]["jobTemplate"]["spec"])
    with pytest.raises(ApiError, match="violates PodSecurity"):
        create(workloads["DaemonSet"])


def test_the_plain_manifests_install_with_images_of_ones_own(release):
    lab = release.lab
    (lab.folder / "deploy").symlink_to(ROOT / "deploy")
    (lab.folder / "kustomization.yaml").write_text(example("install.md", "newName"))

    release.shell("kubectl apply -k .")

    (deployment,) = release.items("deployments")
    pod = deployment["spec"]["template"]["spec"]
    assert [each["image"].rpartition(":")[0] for each in pod["initContainers"]] == [
        "registry.example.com/fabricfit"
    ]
    assert pod["containers"][0]["image"].endswith(":v1.37.4")


def test_the_scheduled_defrag_moves_a_pod_with_only_its_own_rights(release):
    lab = release.lab
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"}
    movable = {
        "annotations": {"fabricfit.io/movable": "true"},
        "metadata": {"ownerReferences": [owner | {"controller": True}]},
    }
    for node, options in {"a": movable, "b": {}}.items():
        lab.add_node(node)
        lab.create_pod(f"on-{node}", 1, **options)
        lab.bind(f"on-{node}", node, "0")
    release.install({"defrag": {"enabled": True, "extraArgs": ["--size=8"]}})

    result = release.pod("cronjobs").run("defrag")

    assert result.returncode == 0, result.stdout + result.stderr
    assert "deletionTimestamp" in lab.pod("on-a")["metadata"]
    assert lab.node_record("a", "fabricfit.io/hold")["holds"]
    lab.wait_event("on-a", "Evicted")
