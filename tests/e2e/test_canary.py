"""The manual's canary, step by step, from a fleet that only counts GPUs and back to it."""

import yaml

from extender.lab import h100, is_valid_set
from extender.lab.manifests import STOCK_SCHEDULER
from tests.deploy.manual import example


def run(lab, name, gpus, node, **options):
    lab.create_pod(name, gpus, nodeSelector={"kubernetes.io/hostname": node}, **options)
    lab.wait_running(name)
    return lab.devices(name)


def marks(lab, node):
    metadata = lab.node(node)["metadata"]
    keys = [*metadata["labels"], *metadata.get("annotations", {})]
    return [key for key in keys if key.startswith("fabricfit.io/")]


def nodes_of_the_plugin(release):
    (plugin,) = release.items("daemonsets")
    labels = plugin["spec"]["template"]["spec"]["nodeSelector"]
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    nodes = release.lab.api.items("/api/v1/nodes", labelSelector=selector)
    return [node["metadata"]["name"] for node in nodes]


def test_one_node_is_handed_over_and_back_while_its_pods_and_the_rest_run_on(release):
    lab = release.lab
    earlier_plugin = lab.start_counting_node("hgx-1")
    lab.start_counting_node("hgx-2")
    lab.start_stock_scheduler()
    old = run(lab, "old", 1, "hgx-1", scheduler=STOCK_SCHEDULER)

    values = yaml.safe_load(example("install.md", "managedNodes:"))
    pools = {"fabric-manager": {"enabled": False}, "file": {"enabled": True, "topology": h100()}}
    release.install(values | {"plugins": pools})
    release.start_scheduler()
    assert nodes_of_the_plugin(release) == []

    earlier_plugin.stop()
    release.shell(example("install.md", '"$NODE" fabricfit.io/plugin='), NODE="hgx-1", POOL="file")
    assert nodes_of_the_plugin(release) == ["hgx-1"]
    plugin = release.start_plugin("hgx-1")
    for_kata = example("install.md", "name: canary").replace("nvidia.com/gpu", "nvidia.com/pgpu")
    lab.api.create(yaml.safe_load(for_kata))
    lab.wait_running("canary")
    assert lab.devices("canary") == sorted(lab.assignment("canary")["devices"])
    stray = run(lab, "stray", 2, "hgx-1", scheduler=STOCK_SCHEDULER)
    assert is_valid_set(h100(), stray) and is_valid_set(h100(), lab.devices("canary"))
    assert len({*old, *stray, *lab.devices("canary")}) == 5
    assert len(run(lab, "counted", 3, "hgx-2")) == 3
    assert lab.assignment("counted") is None
    assert marks(lab, "hgx-2") == []

    plugin.stop()
    release.shell(example("install.md", 'annotate node "$NODE"'), NODE="hgx-1")
    assert marks(lab, "hgx-1") == nodes_of_the_plugin(release) == []
    lab.start_counting_node("hgx-1")
    assert len(run(lab, "later", 3, "hgx-1")) == 3

    release.shell(example("install.md", "helm uninstall"))
    ours = {"labelSelector": "app.kubernetes.io/name=fabricfit"}
    for kinds in (
        "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
        "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies",
    ):
        assert not lab.api.get(kinds, **ours).get("items")
    assert {lab.phase(name) for name in ("old", "canary", "stray", "counted")} == {"Running"}
    assert lab.devices("old") == old
