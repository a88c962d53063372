"""Judges a run from the API server's whole history, as etcd recorded it.

It imports nothing of the product, and reads the annotations from their documented formats.
"""

import base64
import json
from collections import Counter, defaultdict
from datetime import datetime
from typing import NamedTuple

import httpx

NEWS_TRAVELS = 30
"""Seconds. No Binding can be made conditional on a node, so one may follow a withholding that the
extender has not heard of yet. Where a plugin runs, such a pod must never start."""


def history(etcd_url, last_marker):
    """(kind, object, deleted) for every write, in order, up to the namespace of that name.

    A run marks a moment in the history by creating a namespace.
    """
    first, past = (base64.b64encode(key).decode() for key in (b"/registry/m", b"/registry/q"))
    watch = {"key": first, "range_end": past, "start_revision": 1, "prev_kv": False}
    latest = {}
    with httpx.stream(
        "POST", f"{etcd_url}/v3/watch", json={"create_request": watch}, timeout=120
    ) as reply:
        for line in reply.iter_lines():
            for event in json.loads(line)["result"].get("events", []):
                key = base64.b64decode(event["kv"]["key"]).decode()
                kind = key.split("/")[2]
                if kind not in ("pods", "minions", "namespaces"):
                    continue
                if event.get("type") == "DELETE":
                    yield kind, latest.pop(key), True
                    continue
                latest[key] = json.loads(base64.b64decode(event["kv"]["value"]))
                yield kind, latest[key], False
                if key == f"/registry/namespaces/{last_marker}":
                    return


def annotation(obj, name, default):
    return obj["metadata"].get("annotations", {}).get(f"fabricfit.io/{name}", default)


def record(obj, name):
    return json.loads(annotation(obj, name, "{}"))


def size_of(pod):
    return int(pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/pgpu"])


def may_run_on(pod, node):
    """The workload labels the pods that it has made impossible to run."""
    selected = pod["spec"].get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
    return selected and "hopeless" not in pod["metadata"].get("labels", ())


class Rest(NamedTuple):
    judged: Counter  # Waiting pods, by size.
    woken: int  # Pods that waited at the rest before, and have been bound since.
    idle: int  # GPUs that are neither taken, withheld nor held.


class Auditor:
    def __init__(self):
        self.violations = []
        self.counts = Counter()
        self.nodes = {}
        self.waiting = {}
        self.rests = {}  # Marker to what was judged there.
        self.sleepers = set()  # The UIDs that waited at the last marker.
        self.woken = 0
        self.tenants = defaultdict(dict)  # Node to pod UID to assigned devices.
        self.forbidden = {}  # Pod UID to the withheld devices that it was assigned.
        self.started_on_withheld = {}

    def see(self, kind, obj, deleted):
        if kind == "minions":
            self.nodes[obj["metadata"]["name"]] = obj
            for uid in record(obj, "status").get("held", {}):
                self.started_on_withheld.pop(uid, None)  # The plugin moved it, and said so late.
        elif kind == "pods":
            self.see_pod(obj, deleted)
        elif (marker := obj["metadata"]["name"]) in ("saturated", "released", "fragmented"):
            self.check_rest(marker)
        elif marker == "drained":
            self.check_that_nothing_is_left()

    def see_pod(self, pod, deleted):
        uid, node, phase = (
            pod["metadata"]["uid"],
            pod["spec"].get("nodeName"),
            pod["status"]["phase"],
        )
        self.waiting.pop(uid, None)
        if deleted or phase in ("Succeeded", "Failed"):
            gone = self.tenants[node].pop(uid, None)
            self.counts["rejected by a kubelet"] += bool(gone) and phase == "Failed"
        elif not node:
            self.waiting[uid] = pod
        elif uid not in self.tenants[node]:
            self.check_binding(pod, uid, node)
        elif phase == "Running" and self.forbidden.pop(uid, None):
            moved = record(self.nodes[node], "status").get("held", {})
            if uid not in moved and record(self.nodes[node], "status"):
                self.started_on_withheld[uid] = pod["metadata"]["name"]

    def check_binding(self, pod, uid, node):
        self.counts["bindings"] += 1
        self.woken += uid in self.sleepers
        name, assignment = pod["metadata"]["name"], record(pod, "assignment")
        devices = frozenset(assignment.get("devices", ()))
        own = (assignment.get("uid"), assignment.get("node")) == (uid, node)
        if not own or len(devices) != size_of(pod) or devices not in self.valid_sets(node):
            self.violations.append(f"{name} has the invalid assignment {assignment}")
        moved = record(self.nodes[node], "status").get("held", {})
        if any(
            devices & theirs for other, theirs in self.tenants[node].items() if other not in moved
        ):
            self.violations.append(f"{name} shares a device of {sorted(devices)} on {node}")
        self.tenants[node][uid] = devices

        scheduled = next(c for c in pod["status"]["conditions"] if c["type"] == "PodScheduled")
        bound_at = datetime.fromisoformat(scheduled["lastTransitionTime"]).timestamp()
        for device, since in record(self.nodes[node], "withhold").items():
            if device in devices:
                self.forbidden[uid] = device
                self.counts["bindings that raced a withholding"] += 1
                if bound_at - float(since) > NEWS_TRAVELS:
                    self.violations.append(f"{name} got the withheld device {device} on {node}")

    def valid_sets(self, node):
        partitions = record(self.nodes[node], "topology")["partitions"]
        return {frozenset(each["devices"]) for each in partitions}

    def free_sets(self, node, size, uid=None, without=()):
        """How many there are for this pod, which may use what is held for it."""
        status = record(self.nodes[node], "status")
        holds = record(self.nodes[node], "hold").get("holds", ())
        busy = set(record(self.nodes[node], "withhold")).union(
            status.get("withheld", ()),
            *status.get("held", {}).values(),
            *(devices for other, devices in self.tenants[node].items() if other not in without),
            *(hold["devices"] for hold in holds if hold["key"] != uid),
        )
        return sum(len(each) == size and not each & busy for each in self.valid_sets(node))

    def check_rest(self, marker):
        """A rest at which there was nothing to judge proves nothing, so that fails too."""
        judged = Counter()
        for pods in self.waiting_together():
            judged[size_of(pods[0])] += len(pods)
            if self.has_room(pods):
                self.violations.append(
                    f"{pods[0]['metadata']['name']} waits beside a set that fits, once {marker}"
                )
        if len(judged) < 2:
            self.violations.append(f"too few waited once {marker}: by size, {dict(judged)}")
        if self.rests and not self.woken:
            self.violations.append(f"nobody was woken once {marker}")
        idle = sum(self.free_sets(node, 1) for node in self.nodes)
        self.rests[marker] = Rest(judged, self.woken, idle)
        self.sleepers, self.woken = set(self.waiting), 0

    def waiting_together(self):
        """Each lone pod, and each gang of which every member waits."""
        groups = defaultdict(list)
        for uid, pod in self.waiting.items():
            groups[annotation(pod, "gang", uid)].append(pod)
        return [g for g in groups.values() if len(g) == int(annotation(g[0], "gang-size", 1))]

    def has_room(self, pods, without=()):
        """Every node counts, closed or not: at rest nothing has a reason to be closed."""
        room, first = Counter(), pods[0]
        if annotation(first, "gang-segment", None):
            return False
        for name, node in self.nodes.items():
            domain = node["metadata"]["labels"].get("nvidia.com/gpu.clique")
            if (domain or len(pods) == 1) and may_run_on(first, node):
                sets = self.free_sets(name, size_of(first), first["metadata"]["uid"], without)
                spans = annotation(first, "gang-domain", None)
                room[None if spans else domain] += (
                    min(sets, 1) if "affinity" in first["spec"] else sets
                )
        return any(sets >= len(pods) for sets in room.values())

    def check_that_nothing_is_left(self):
        self.violations += [
            f"{n} started on a withheld chip" for n in self.started_on_withheld.values()
        ]
        for name, node in self.nodes.items():
            status = record(node, "status")
            left = {key: status.get(key) for key in ("active", "held", "withheld", "blocked")}
            left |= {key: record(node, key) for key in ("hold", "restrictions")}
            self.violations += [f"{name} is left with {key} {v}" for key, v in left.items() if v]


def audit(etcd_url, auditor):
    for write in history(etcd_url, "drained"):
        auditor.see(*write)
    return auditor
