"""One node and CoHDI's objects in memory, with an API that records what it is sent."""

import asyncio
from itertools import count

from extender.core import allocate
from extender.fabrics.composable.hosts import MODEL_LABEL, Hosts
from extender.fabrics.composable.inventory import Inventory
from extender.fabrics.composable.restrictions import Restrictor
from extender.fabrics.composable.settings import ComposableSettings
from extender.lab import manifests
from extender.records.base import write_time
from extender.records.pods import read_pod
from extender.scheduler.context import Context
from extender.scheduler.settings import SchedulerSettings
from tests.doubles.cohdi import MANAGED_BY, MODEL, pcie

START = 1_800_000_000


class World:
    def __init__(self, gpus=("fixed",), **settings):
        self.now, self._versions = START, count(1)
        self.objects, self.writes, self.unseen_pods = {}, [], []
        self.on_request = lambda: None
        self.extender = Context(self, SchedulerSettings(), lambda: self.now)
        self.extender.leadership.leads = lambda: True
        self.ledger = self.extender.ledger

        def judge(node):
            self.marker.update(node)

        self.hosts, self.inventory = Hosts(self.extender, judge), Inventory(self.extender, judge)
        self.extender.nodes.observers.append(self.hosts.observe)
        chosen = ComposableSettings(enabled=True, **settings)
        self.parts = self.extender, chosen, self.hosts, self.inventory
        self.marker = Restrictor(*self.parts)
        self.inventory.is_ready = True
        self.report(*gpus)

    def report(self, *gpus, topology=None):
        """As the node's plugin would."""
        node = manifests.node("box", topology or pcie(gpus), labels={MODEL_LABEL: MODEL})
        self.extender.nodes.put(self.stored(node))

    def resource(self, name, state, gpu="", error="", *, created=None, **metadata):
        metadata = {"labels": {MANAGED_BY: "ours"}, **metadata}
        metadata |= {"name": name, "creationTimestamp": write_time(created or self.now)}
        spec = {"type": "gpu", "model": MODEL, "target_node": "box"}
        status = {"state": state, "device_id": gpu, "error": error}
        obj = {"kind": "Resource", "metadata": metadata, "spec": spec, "status": status}
        self.inventory.resources.put(self.stored(obj))

    def ask(self, size, growth=None, **status):
        notes = {growth.KEY: growth.dump()} if growth else {}
        metadata = {"name": "ours", "labels": {MANAGED_BY: "fabricfit"}, "annotations": notes}
        wanted = {"type": "gpu", "model": MODEL, "size": size, "target_node": "box"}
        obj = {"metadata": metadata, "spec": {"resource": wanted}, "status": status}
        self.inventory.requests.put(self.stored(obj))
        return self.inventory.our_requests()[0]

    def pod(self, name, gpus, **options):
        pod = read_pod(manifests.pod(name, gpus, metadata={"uid": name}, **options))
        self.ledger.observe_pod(pod, self.now)
        return pod

    def seat(self, pod):
        seat = allocate.find_placement(self.ledger, pod, None, self.now)
        return seat and set(seat.devices)

    def offered(self):
        info = self.ledger.node_infos["box"]
        free = info.layout.board.everything & ~info.withheld
        return set() if info.closed else set(info.layout.ids(free))

    def run(self, step):
        return asyncio.run(step)

    async def request(self, method, path, *, params, body, timeout):
        self.on_request()
        name = path.rpartition("/")[2]
        if name in ("pods", "composableresources"):
            resources = [each for each in self.objects.values() if each.get("kind") == "Resource"]
            return {"metadata": {}, "items": self.unseen_pods if name == "pods" else resources}
        obj = self.objects[name]
        if method == "GET":
            return obj
        if name != "box":
            self.writes.append((method, name, body.get("spec", {}).get("resource", {}).get("size")))
        metadata = obj["metadata"]
        if method == "DELETE":
            metadata["deletionTimestamp"] = write_time(self.now)
        else:
            notes = metadata.get("annotations", {}) | body["metadata"]["annotations"]
            metadata["annotations"] = {key: text for key, text in notes.items() if text}
        return self.stored(obj)

    def stored(self, obj):
        metadata = obj["metadata"]
        metadata |= {"uid": metadata["name"], "resourceVersion": str(next(self._versions))}
        self.objects[metadata["name"]] = obj
        return obj
