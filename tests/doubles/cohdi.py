"""A stand-in for CoHDI's operator in device-plugin mode, and for the pool behind it.

It has the real one's states, finalizers, error texts and order of shrinking, and like it knows
nothing of pods and has no deadline. It has no webhook, and does not look for orphaned GPUs.
"""

import threading
from itertools import count

from extender.lab import ApiError
from tests.doubles import cohdi_crds
from tests.doubles.cohdi_crds import API_VERSION, REQUESTS, RESOURCES

MODEL = "NVIDIA-A100-PCIE-40GB"
MANAGED_BY = "app.kubernetes.io/managed-by"
FINALIZER = "com.ie.ibm.hpsys/finalizer"

CRITICAL = "the target gpu '{}' is showing a Critical status in CM"
WARNING = "the target gpu '{}' is showing a Warning status in FM"
EMPTY = "the target gpu '{}' on machine 'm-1' has empty status in CM"
UNKNOWN = "the target gpu '{}' has unknown status '3' in CM"
MISSING = "the target device '{}' cannot be found in CDI system"
NOT_HEALTHY = "resource is not healthy: id={} status=Enabled health=Critical"
OUTAGE = "failed to process CM get request. http returned status: 503"
NO_GPU_LEFT = "failed to process CM scaleup request. http returned status: 404"
LOADED = "found gpu load on gpu '{}'"
NO_DAEMON_SET = 'DaemonSet.apps "nvidia-dcgm" not found'


def pcie(gpus):
    """The topology of a node with no NVLink, where any GPUs make a set."""
    sizes = list(range(1, len(gpus) + 1))
    return {
        "version": 1,
        "resource": "nvidia.com/pgpu",
        "devices": [{"id": gpu} for gpu in gpus],
        "meshes": [{"cells": [[gpu] for gpu in gpus], "sizes": sizes}] if gpus else [],
    }


def state_of(obj):
    return obj.get("status", {}).get("state", "")


class Operator:
    """`rewire(node, gpus)` makes a node see these pool GPUs. The attributes may change any time."""

    def __init__(self, api, rewire):
        self.pool = []
        self.plugged = {}  # Resource name to (node, GPU).
        self.detached = []
        self.health = {}  # GPU to one of the texts above.
        self.halt = None  # Attaching stops once a GPU is "plugged" in, or once it is "named".
        self.outage = False
        self.loaded = set()  # Nodes where some process uses some GPU.
        self.lacks_daemon_set = False
        self.paused = threading.Lock()
        self._api, self._rewire, self._numbers = api, rewire, count(1)
        self._stopping, self._crash = threading.Event(), None
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        cohdi_crds.install(self._api)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        if self._crash:
            raise self._crash

    def requests(self):
        return self._api.items(REQUESTS)

    def resources(self):
        return self._api.items(RESOURCES)

    def ask(self, name, node, size, owner="a-person"):
        wanted = {"type": "gpu", "model": MODEL, "size": size, "target_node": node}
        metadata = {"name": name, "labels": {MANAGED_BY: owner}}
        self._create(REQUESTS, "ComposabilityRequest", metadata, {"resource": wanted})

    def _run(self):
        try:
            while not self._stopping.wait(0.05):
                with self.paused:
                    self._reconcile_all(REQUESTS, self._reconcile_request)
                    self._reconcile_all(RESOURCES, self._reconcile_resource)
        except Exception as error:
            self._crash = error

    def _reconcile_all(self, path, reconcile):
        for obj in self._api.items(path):
            own = f"{path}/{obj['metadata']['name']}"
            try:
                if not state_of(obj):
                    obj = self._set_finalizers(own, obj, [FINALIZER])
                if state_of(obj) == "Deleting":
                    self._set_finalizers(own, obj, [])
                    continue
                before = obj.get("status", {})
                status = before | reconcile(obj, "deletionTimestamp" in obj["metadata"])
                if status != before:
                    self._api.request("PUT", f"{own}/status", obj | {"status": status})
            except ApiError as error:
                if error.status not in (404, 409):
                    raise

    def _reconcile_request(self, request, deleted):
        state, wanted = state_of(request), request["spec"]["resource"]
        name, status = request["metadata"]["name"], request.get("status", {})
        members = self._api.items(RESOURCES, labelSelector=f"{MANAGED_BY}={name}")
        if state == "Cleaning":
            self._delete(members)
            return {} if members else {"state": "Deleting"}
        if deleted:
            return {"state": "Cleaning"}
        if status.get("scalarResource") != wanted:
            return {"state": "NodeAllocating", "scalarResource": wanted}
        planned = status.get("resources", {})
        if state == "NodeAllocating":
            return {"state": "Updating", "resources": self._plan(wanted, planned, members)}
        if state == "Updating":
            present = {each["metadata"]["name"]: each for each in members}
            self._delete(each for key, each in present.items() if key not in planned)
            spec = {key: wanted[key] for key in ("type", "model", "target_node")}
            for key in sorted(planned.keys() - present.keys()):
                metadata = {"name": key, "labels": {MANAGED_BY: name}}
                self._create(RESOURCES, "ComposableResource", metadata, spec)
            if all(state_of(present.get(key, {})) == "Online" for key in planned):
                return {"state": "Running"}
        return {}

    def _plan(self, wanted, planned, members):
        counted = [each for each in members if state_of(each) not in ("Detaching", "Deleting")]
        surplus = len(counted) - wanted["size"]
        going = sorted(counted, key=_place_in_line)[: max(0, surplus)]
        dropped = {each["metadata"]["name"] for each in going}
        fresh = {"state": "", "node_name": wanted["target_node"]}
        added = {f"gpu-{next(self._numbers):04}": fresh for _ in range(-surplus)}
        return {key: each for key, each in planned.items() if key not in dropped} | added

    def _reconcile_resource(self, resource, deleted):
        name, node = resource["metadata"]["name"], resource["spec"]["target_node"]
        state, status = state_of(resource), resource.get("status", {})
        gpu = status.get("device_id")
        if not state:
            return {"state": "Attaching"}
        if state == "Detaching":
            return self._detach(name, node, gpu)
        if deleted and state == "Attaching" and not gpu:
            return {"state": "Deleting"}
        if deleted and (state == "Online" or status.get("error")):
            return {"state": "Detaching"}
        if state == "Attaching":
            return self._attach(name, node, gpu)
        return {"error": OUTAGE if self.outage else self.health.get(gpu, "").format(gpu)}

    def _attach(self, name, node, gpu):
        if name not in self.plugged:
            if not self.pool:
                return {"error": NO_GPU_LEFT}
            self.plugged[name] = node, self.pool.pop(0)
            self._show(node)
            return {"error": ""}
        if not gpu:
            return {} if self.halt == "plugged" else {"device_id": self.plugged[name][1]}
        return {} if self.halt == "named" else {"state": "Online"}

    def _detach(self, name, node, gpu):
        if node in self.loaded:
            return {"error": LOADED.format(gpu)}
        if self.plugged.pop(name, None):
            self._show(node)
            self.detached.append(gpu)
            self.pool.append(gpu)
        if self.lacks_daemon_set:
            return {"error": NO_DAEMON_SET}
        return {"state": "Deleting", "device_id": "", "error": ""}

    def _show(self, node):
        self._rewire(node, [gpu for where, gpu in self.plugged.values() if where == node])

    def _create(self, path, kind, metadata, spec):
        body = {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}
        self._api.post(path, body)

    def _delete(self, resources):
        for resource in resources:
            self._api.delete(f"{RESOURCES}/{resource['metadata']['name']}")

    def _set_finalizers(self, path, obj, finalizers):
        version = obj["metadata"]["resourceVersion"]
        metadata = {"finalizers": finalizers, "resourceVersion": version}
        return self._api.patch(path, {"metadata": metadata})


def _place_in_line(resource):
    """The real order, in which a resource with no state yet comes after those that are Online."""
    metadata, state = resource["metadata"], state_of(resource)
    notes = metadata.get("annotations", {})
    if state == "Attaching":
        rank = 2 if resource["status"].get("device_id") else 0
    elif state == "Online":
        rank = 1 if notes.get("cohdi.io/delete-device") == "true" else 3
    else:
        rank = 4
    return rank, notes.get("cohdi.io/last-used-time", metadata["creationTimestamp"])
