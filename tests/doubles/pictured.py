"""Ledgers for the tests of what people look at, read from API objects as the product reads them."""

import random

from extender.cli.scope import observe
from extender.core.holds import Restriction
from extender.core.status.waits import Reasons
from extender.kube.snapshot import Scope, Snapshot
from extender.lab import h100, manifests
from extender.lab.topologies import RESOURCE
from extender.records.base import write_time
from tests.doubles.holds import make_hold

NOW = 1_800_000_000.0


class World:
    """Every node is an H100 unless given a topology: its pairs are 0+1, 2+3, 4+5 and 6+7."""

    def __init__(self, scope=None):
        self.snapshot = Snapshot(scope or Scope())
        self.ledger = self.snapshot.ledger
        self.objects = {}

    def reasons(self, schedulers=""):
        return Reasons(observe(self.ledger, schedulers), NOW)

    def node(self, name, topology=None, *, domain=None, cordoned=False, labels=None, **options):
        labels = (labels or {}) | ({"nvidia.com/gpu.clique": domain} if domain else {})
        topology = h100() if topology is None else topology
        node = manifests.node(name, topology, labels=labels, **options)
        node["spec"]["unschedulable"] = cordoned
        self.snapshot.add_node(node)

    def pod(self, name, gpus, *, age=60, says=None, status=None, terminating=False, **options):
        metadata = {"uid": f"uid-{name}", "creationTimestamp": write_time(NOW - age)}
        if owner := options.pop("owner", None):
            metadata["ownerReferences"] = [{"kind": owner, "uid": f"of-{name}", "controller": True}]
        if terminating:
            metadata["deletionTimestamp"] = write_time(NOW)
        pod = self.objects[name] = manifests.pod(name, gpus, metadata=metadata, **options)
        refused = [{"type": "PodScheduled", "status": "False", "message": says}]
        pod["status"] = status or {"conditions": refused if says else []}
        self.snapshot.add_pod(pod, NOW)

    def running(self, name, node, devices, *, annotations=None, resource=RESOURCE, **options):
        """`devices` is a list of ids, or "0123" for ids of one digit."""
        record = {"uid": f"uid-{name}", "node": node, "resource": resource, "devices": [*devices]}
        annotations = {manifests.ASSIGNMENT: record | {"version": 1}, **(annotations or {})}
        options |= {"status": {"phase": "Running"}, "annotations": annotations}
        self.pod(name, len(devices), node=node, resource=resource, **options)

    def member(self, name, gpus, gang, size, **options):
        self.pod(name, gpus, annotations=gang_of(gang, size), **options)

    def hold(self, node, devices, pod, why="preemption", key=None):
        key = key or f"uid-{pod}"
        hold = make_hold(key, devices, holder=pod, why=why, deadline=NOW + 300)
        self.ledger.add_hold(node, hold)


def gang_of(name, size):
    return {"fabricfit.io/gang": name, "fabricfit.io/gang-size": str(size)}


def pinned_to(node, annotations=None):
    """As Kueue's topology-aware scheduling leaves a pod."""
    notes = {"kueue.x-k8s.io/podset-unconstrained-topology": "true", **(annotations or {})}
    return {"annotations": notes, "nodeSelector": {"kubernetes.io/hostname": node}}


def withholding(text):
    return {"fabricfit.io/withhold": text}


def workload(kind, name, gpus, annotations=None, **spec):
    template = manifests.pod(name, gpus, labels={"app": name}, annotations=annotations)
    template["spec"]["restartPolicy"] = "Never" if kind == "Job" else "Always"
    del template["apiVersion"], template["kind"]
    if kind != "Job":
        spec["selector"] = {"matchLabels": {"app": name}}
    return {
        "apiVersion": "batch/v1" if kind == "Job" else "apps/v1",
        "kind": kind,
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"template": template, **spec},
    }


def scattered():
    """Three nodes hold 4+2+1, 4+2 and 4+2+1, and a pod named big asks for 4."""
    world = World()
    for node, sets in {"a": "0123 45 6", "b": "0123 45", "c": "0123 45 6"}.items():
        world.node(node)
        for devices in sets.split():
            world.running(f"{node}-{len(devices)}", node, devices)
    world.pod("big", 4)
    return world


def busy_day(nodes):
    """A fleet in racks of six with a little of everything, at any size from twelve nodes."""
    world, chance = World(), random.Random(4)
    fills = ["01234567", "0123 45 6", "01 2 4567", "0123 4567", "0 23 45", "0123 45", "01 23 45 7"]
    teams = ["vision/train", "speech/tune", "search/embed", "research/eval"]
    withheld = {3: "3=Xid 79: fallen off the bus"}
    for number in range(1, nodes + 1):
        name, reason = f"hgx-{number}", withheld.get(number % 200)
        notes = withholding(reason) if reason else {}
        world.node(name, domain=f"rack-{(number - 1) // 6 + 1}", annotations=notes)
        special = {3: "01 45", 5: "0 23 4567", 8: "", 11: "0 45 6", 12: "0 2 45"}.get(number % 200)
        for devices in (chance.choice(fills) if special is None else special).split():
            namespace, job = chance.choice(teams).split("/")
            evicted = number == 5 and len(devices) < 4
            pod = f"{job}-{number}{devices[0]}"
            world.running(pod, name, devices, namespace=namespace, terminating=evicted)
        if number % 200 == 8:
            reason = "its NVLink interfaces are joining a partition"
            world.ledger.add_restriction(
                name, Restriction(source="nvlink", blocked=reason, deadline=NOW + 420)
            )
    world.pod("pretrain", 8, namespace="research", age=1260)
    world.pod("urgent", 4, namespace="search", age=12, priority=100)
    world.hold("hgx-5", "0123", "search/urgent", key="uid-urgent")
    for member in range(2):
        world.member(f"moe-{member}", 2, "moe", 3, namespace="vision", age=95)
    return world
