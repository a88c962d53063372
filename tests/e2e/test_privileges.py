"""What the chart's accounts may not do, and what the policies let other people do."""

import json

import pytest

from extender.lab import ApiError, container, pod
from extender.lab.cluster import pod_path
from extender.lab.manifests import ASSIGNMENT, STOCK_SCHEDULER
from tests.deploy.accounts import NAMESPACE, may
from tests.deploy.workloads import warnings, workload

COMPOSABLE = "watch", "composableresources", "cro.hpsys.ibm.ie.com"


def notes(annotations):
    return {"metadata": {"annotations": annotations}}


def assert_denied(call, *arguments, because):
    with pytest.raises(ApiError, match=because) as denial:
        call(*arguments)
    assert denial.value.status == 403


def beyond_annotations():
    owner = {"apiVersion": "v1", "kind": "Node", "name": "gone", "uid": "1"}
    return [
        {"spec": {"unschedulable": True}},
        {"metadata": {"labels": {"pool": "trusted"}}},
        {"metadata": {"labels": None}},
        {"metadata": {"finalizers": ["example.com/keep"]}},
        {"metadata": {"ownerReferences": [owner]}},
    ]


@pytest.fixture
def tenant(lab):
    """Somebody whom RBAC allows everything, so that only the policies stand in the way."""
    api = lab.plane.client(lab.plane.admin_token)
    api.http.headers.update({"Impersonate-User": "tenant", "Impersonate-Group": "system:masters"})
    return api


def record_for(lab, name):
    uid = lab.pod(name)["metadata"]["uid"]
    fields = {"version": 1, "uid": uid, "node": "a", "resource": "nvidia.com/pgpu"}
    return json.dumps(fields | {"devices": ["0", "1"]})


def binding(name, record, **metadata):
    metadata |= {"name": name, "annotations": {ASSIGNMENT: record}}
    return {"metadata": metadata, "target": {"name": "a"}}


def schemaless_definition(group, kind):
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


def test_a_plugin_changes_only_two_annotations_of_its_own_node(lab):
    lab.add_node("own", annotations={"fabricfit.io/withhold": "3"})
    lab.add_node("other")
    plugin = lab.plane.client(lab.credentials.plugin("own"))
    without_a_pod = lab.plane.client(lab.api.token("fabricfit-plugin", NAMESPACE))
    own = notes({"fabricfit.io/status": "{}", "fabricfit.io/topology": None})

    plugin.patch("/api/v1/nodes/own", own)

    assert lab.node_record("own", "fabricfit.io/topology") is None
    assert_denied(plugin.patch, "/api/v1/nodes/other", own, because="only its own node")
    assert_denied(without_a_pod.patch, "/api/v1/nodes/own", own, because="only its own node")
    for change in [
        *beyond_annotations(),
        notes({"fabricfit.io/withhold": None}),
        notes({"fabricfit.io/withhold": "4"}),
        notes({"fabricfit.io/hold": ""}),
        notes(None),
    ]:
        assert_denied(plugin.patch, "/api/v1/nodes/own", change, because="may change only")


@pytest.mark.parametrize("key", ["fabricfit.io/withhold", "fabricfit.io/withheld-by"])
def test_a_plugin_may_put_a_withholding_back_but_not_take_it_away(lab, key):
    lab.add_node("own")
    plugin = lab.plane.client(lab.credentials.plugin("own"))

    plugin.patch("/api/v1/nodes/own", notes({key: "3"}))

    for change in (notes({key: "4"}), notes({key: None})):
        assert_denied(plugin.patch, "/api/v1/nodes/own", change, because="may change only")


@pytest.mark.parametrize("account", ["extender", "defrag"])
def test_who_holds_sets_cannot_rewrite_what_plugins_and_operators_say(lab, account):
    lab.add_node("a", annotations={"fabricfit.io/withhold": "3"})
    api = lab.plane.client(getattr(lab.credentials, account)())

    api.patch("/api/v1/nodes/a", notes({"fabricfit.io/hold": "{}"}))

    theirs = ["fabricfit.io/topology", "fabricfit.io/status", "fabricfit.io/withhold", "other"]
    theirs.append("fabricfit.io/withheld-by")
    for change in [*beyond_annotations(), *(notes({key: "x"}) for key in theirs)]:
        assert_denied(api.patch, "/api/v1/nodes/a", change, because="may change only")


def test_the_extender_cannot_relabel_a_pod_or_make_it_movable(lab):
    lab.create_pod("train", 2)
    extender, status = lab.plane.client(lab.credentials.extender()), f"{pod_path('train')}/status"

    extender.patch(status, notes({"fabricfit.io/touched": "1"}))

    for change in [{"metadata": {"labels": {"a": "b"}}}, notes({"fabricfit.io/movable": "true"})]:
        assert_denied(extender.patch, status, change, because="may change only")


@pytest.mark.parametrize("account", ["scheduler", "extender", "plugin", "defrag"])
def test_no_account_reads_secrets_or_runs_anything(lab, account):
    rights = ["get secrets", "get configmaps", "create pods", "patch pods", "create pods/exec"]
    rights += ["patch nodes/status", "get nodes/proxy", "delete nodes"]
    if account != "scheduler":
        rights.append("delete pods")
    if account == "plugin":
        rights += ["patch pods/status", "create pods/eviction", "create pods/binding"]

    assert may(lab.api, f"fabricfit-{account}", "list", "nodes")
    assert [r for r in rights if may(lab.api, f"fabricfit-{account}", *r.split())] == []
    assert not may(lab.api, f"fabricfit-{account}", *COMPOSABLE)


def test_nobody_else_edits_or_removes_an_assignment(lab, tenant):
    lab.create_pod("train", 2)
    lab.bind("train", "a", "45")

    for path in (pod_path("train"), f"{pod_path('train')}/status"):
        for change in ({ASSIGNMENT: record_for(lab, "train")}, {ASSIGNMENT: None}, None):
            assert_denied(tenant.patch, path, notes(change), because="only fabricfit writes")

    tenant.patch(pod_path("train"), notes({"note": "anything else may change"}))
    tenant.patch(f"{pod_path('train')}/status", {"status": {"phase": "Running"}})
    assert lab.assignment("train")["devices"] == ["4", "5"]


def test_nobody_else_gives_a_pod_an_assignment(lab, tenant):
    uid = lab.create_pod("train", 2)["metadata"]["uid"]
    plain = record_for(lab, "train")
    escaped = plain.replace(uid, uid.replace("-", r"\u002d"))
    assert json.loads(escaped) == json.loads(plain)

    for record in (plain, escaped):
        for call, path, body in [
            (tenant.patch, pod_path("train"), notes({ASSIGNMENT: record})),
            (tenant.post, f"{pod_path('train')}/binding", binding("train", record, uid=uid)),
            (tenant.post, f"{pod_path('train')}/binding", binding("train", record)),
            (tenant.post, "/api/v1/namespaces/default/bindings", binding("train", record, uid="1")),
        ]:
            assert_denied(call, path, body, because="only fabricfit writes")


def test_a_copy_of_a_pod_may_carry_change_and_drop_the_originals_assignment(lab, tenant):
    uid = lab.create_pod("original", 2)["metadata"]["uid"]
    stale = {ASSIGNMENT: record_for(lab, "original")}

    copy = tenant.create(pod("copy", 2, annotations=stale, metadata={"uid": uid}))

    assert copy["metadata"]["uid"] != uid
    tenant.patch(pod_path("copy"), notes({ASSIGNMENT: None}))
    # Some schedulers put all of a pod's annotations in its Binding.
    carried = binding("copy", stale[ASSIGNMENT], uid=copy["metadata"]["uid"])
    tenant.post(f"{pod_path('copy')}/binding", carried)
    assert lab.node_of("copy") == "a"


@pytest.mark.report(35)
@pytest.mark.parametrize(
    ("kind", "place"),
    [
        ("Pod", "spec"),
        *(
            (kind, "spec.template.spec")
            for kind in ("Deployment", "StatefulSet", "DaemonSet", "Job")
        ),
        ("CronJob", "spec.jobTemplate.spec.template.spec"),
    ],
)
def test_gpus_under_another_scheduler_get_a_warning_with_the_line_to_add(lab, kind, place):
    def told(name, gpus, **options):
        manifest = pod(name, gpus, **options)
        return warnings(lab.api, manifest if kind == "Pod" else workload(kind, manifest))

    line = f"under {place}: schedulerName: fabricfit"
    assert line in told("a", 2, scheduler=STOCK_SCHEDULER)
    assert line in told("b", 0, scheduler="other", init=[container("i", 1)])
    assert "nodeSelector: {kubernetes.io/hostname: hgx-1}" in told("c", 2, node="hgx-1")
    assert told("d", 2) == ""
    assert told("e", "0", scheduler=STOCK_SCHEDULER, node="hgx-1") == ""
    assert told("f", 0, scheduler=STOCK_SCHEDULER, limits={"example.com/nic": 1}) == ""


@pytest.mark.parametrize(
    ("kind", "place"),
    [("VirtualMachineInstance", "spec"), ("VirtualMachine", "spec.template.spec")],
)
def test_a_virtual_machine_with_gpus_gets_the_warning_too(lab, kind, place):
    lab.api.create(schemaless_definition("kubevirt.io", kind))

    def told(field, resource="nvidia.com/pgpu", **more):
        spec = {"domain": {"devices": {field: [{"name": "a", "deviceName": resource}]}}} | more
        spec = spec if place == "spec" else {"template": {"spec": spec}}
        metadata = {"generateName": "vm"}
        machine = {"apiVersion": "kubevirt.io/v1", "kind": kind, "metadata": metadata, "spec": spec}
        return warnings(lab.api, machine)

    line = f"under {place}: schedulerName: fabricfit"
    assert line in told("gpus") and line in told("hostDevices")
    assert told("gpus", schedulerName="fabricfit") == told("hostDevices", "example.com/nic") == ""


@pytest.mark.report(35)
def test_denial_stops_new_pods_but_not_the_scaling_of_what_was_there(release):
    api = release.lab.api
    stray = pod("stray", 2, scheduler=STOCK_SCHEDULER)
    older = api.create(workload("Deployment", stray))
    path = f"{api.collection(older)}/{older['metadata']['name']}"

    release.install({"admission": {"bypass": {"action": "deny"}}})

    assert_denied(api.create, stray, because="schedulerName: fabricfit")
    api.patch(path, {"spec": {"replicas": 0}})
    change = {"spec": {"template": {"spec": {"hostname": "new"}}}}
    assert_denied(api.patch, path, change, because="schedulerName: fabricfit")
    api.patch(path, {"spec": {"template": {"spec": {"schedulerName": "fabricfit"}}}})
