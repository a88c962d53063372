"""admission.inject, on an API server that has MutatingAdmissionPolicy."""

import pytest
import yaml

from deploy.chart import CHART, HelmError, render
from extender.lab import ControlPlane, Lab, container, pod, wait_for
from extender.lab.binaries import kubernetes_version
from extender.lab.manifests import STOCK_SCHEDULER
from tests.deploy import policies
from tests.deploy.manual import example
from tests.deploy.release import Release
from tests.deploy.workloads import warnings, workload

MINOR = int(kubernetes_version().split(".")[1])
EVERYWHERE = {"admission": {"inject": {"enabled": True}}}


@pytest.fixture(scope="module")
def mutating_plane():
    if MINOR < 34:
        pytest.skip("MutatingAdmissionPolicy is beta from Kubernetes 1.34")
    with ControlPlane(
        feature_gates={"MutatingAdmissionPolicy": True},
        runtime_config={"admissionregistration.k8s.io/v1beta1": True},
    ) as plane:
        yield plane


@pytest.fixture
def mutating(mutating_plane, enter_lab):
    with Release(enter_lab(Lab(mutating_plane))) as release:
        yield release


def scheduler_of(api, gpus=2, **options):
    manifest = pod("trial", gpus, **{"scheduler": STOCK_SCHEDULER} | options)
    created = api.request("POST", api.collection(manifest), manifest, dryRun="All")
    return created["spec"]["schedulerName"]


def owned_by(version, kind):
    return {"ownerReferences": [{"apiVersion": version, "kind": kind, "name": "x", "uid": "1"}]}


def add_namespace(lab, name, **labels):
    metadata = {"name": name, "labels": labels}
    lab.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})


@pytest.mark.report(61)
def test_a_deployment_with_no_scheduler_name_waits_for_a_set_and_fails_no_pod(mutating):
    lab = mutating.lab
    lab.start_node("hgx-1")
    for name, devices in {"left": "01", "right": "45"}.items():
        lab.create_pod(name, 2)
        lab.bind(name, "hgx-1", devices)
        lab.wait_running(name)
    mutating.install({"admission": {"inject": {"enabled": True}, "trustedUsers": ["admin"]}})
    lab.start_fabricfit()
    lab.start_stock_scheduler()
    lab.start_controllers("deployment", "replicaset")

    def replicas():
        return [each["metadata"]["name"] for each in lab.pods(labelSelector="app=x")]

    lab.api.create(workload("Deployment", pod("x", 4, scheduler=None)))

    first, *_ = wait_for(replicas, "the Deployment's pod")
    assert lab.pod(first)["spec"]["schedulerName"] == "fabricfit"
    lab.wait_refused(first)
    lab.finish("left")
    lab.wait_running(first)
    assert replicas() == [first]
    assert lab.devices(first) == list("0123")


def test_only_gpu_pods_that_leave_the_choice_open_get_our_scheduler(mutating):
    api = mutating.lab.api
    mutating.lab.add_namespace("gpu-operator")

    notes = mutating.install(EVERYWHERE | {"schedulerName": "gpus"})

    assert "new GPU pods get this line" in notes
    for ours in [
        {},
        {"scheduler": None},
        {"gpus": 0, "init": [container("first", 1, resource="nvidia.com/gpu")]},
        {"metadata": owned_by("batch/v1", "Job")},
        {"metadata": owned_by("nvidia.com/v1alpha1", "DynamoComponentDeployment")},
    ]:
        assert scheduler_of(api, **ours) == "gpus", ours
    for left_alone in [
        {"gpus": 0},
        {"gpus": "0"},
        {"resource": "example.com/nic"},
        {"node": "hgx-1"},
        {"metadata": owned_by("apps/v1", "DaemonSet")},
        {"metadata": owned_by("nvidia.com/v1", "ClusterPolicy")},
        {"namespace": "gpu-operator"},
        {"labels": {"app": "nvidia-device-plugin-validator"}},
    ]:
        assert scheduler_of(api, **left_alone) == STOCK_SCHEDULER, left_alone
    assert scheduler_of(api, scheduler="volcano") == "volcano"


def test_a_workload_is_warned_about_exactly_where_its_pods_are_not_changed(mutating):
    lab = mutating.lab
    values = yaml.safe_load(example("install.md", "inject:"))
    selector = values["admission"]["inject"]["namespaceSelector"]
    chosen = selector["matchLabels"]
    selector["matchExpressions"] = [
        {"key": "stage", "operator": "NotIn", "values": ["old", "older"]},
        {"key": "dra", "operator": "DoesNotExist"},
    ]
    namespaces = {
        "chosen": (chosen, True),
        "chosen-new": (chosen | {"stage": "new"}, True),
        "chosen-old": (chosen | {"stage": "old"}, False),
        "chosen-dra": (chosen | {"dra": ""}, False),
        "unlabelled": ({}, False),
    }
    for name, (labels, _) in namespaces.items():
        add_namespace(lab, name, **labels)

    mutating.install(values)

    def warned(kind, namespace, scheduler=None):
        manifest = workload(kind, pod("x", 2, scheduler=scheduler))
        manifest["metadata"]["namespace"] = namespace
        return "schedulerName: fabricfit" in warnings(lab.api, manifest)

    for name, (_, covered) in namespaces.items():
        assert (scheduler_of(lab.api, namespace=name) == "fabricfit") == covered, name
        assert warned("Deployment", name) != covered, name
    assert warned("DaemonSet", "chosen") and warned("Job", "chosen", "volcano")


def test_installation_stops_with_the_remedy_where_the_api_is_not_served(release):
    if "Mutating" in policies.served(release.lab.api):
        pytest.skip("this API server serves it")

    with pytest.raises(HelmError, match="--feature-gates=MutatingAdmissionPolicy=true"):
        release.helm("install", "fabricfit", CHART, values=EVERYWHERE)

    assert release.items("deployments") == []


def test_the_stable_api_is_used_from_its_release_on():
    objects = render(EVERYWHERE, kubernetes="v1.36.3-gke.1640000")

    versions = [each["apiVersion"] for each in objects if each["kind"].startswith("Mutating")]
    assert versions == ["admissionregistration.k8s.io/v1"] * 2
