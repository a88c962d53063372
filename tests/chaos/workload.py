"""Pods that come and go, and an operator who withholds and releases chips."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from extender.lab import LabError, pod
from tests.chaos.auditor import NEWS_TRAVELS
from tests.chaos.world import NODES_PER_RACK
from tests.core.policies.world import apart, near
from tests.e2e.room import mark_ready

SIZES = [1, 1, 1, 1, 2, 2, 4, 8]
PRIORITIES = [0] * 18 + [10, 100]
POPULATION = 220  # They ask for more GPUs than the fleet has, so that some wait.
_CROWDED = {"nvidia.com/gpu.clique": "r.1"}  # A rack that is always full, so that pods preempt.
_CROWDED_LIFE = 40.0
_MOST_WITHHELD = 6
_GIVES_UP_AFTER = 40.0  # Seconds of waiting, so that pods which never fit do not fill the queue.
_LABELS = {"": 92, "guarded": 6, "hopeless": 2}
_NEVER_FITS = [
    {"limits": {"cpu": 1000}},
    {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]},
    {"affinity": near("nobody")},
]
_GANG_KINDS = ["spans racks", "segments", "a node each"]
_CONTROLS = {"controller": True}
_OUTAGE = (LabError, httpx.HTTPError)


class Workload:
    def __init__(self, world, draw):
        self.created = 0
        self._world, self._lab, self._draw = world, world.lab, draw
        self._ends_at, self._waits_since = {}, {}
        self._withheld = {}  # Node to when its chip is released.
        self._unborn = []
        self._pool = ThreadPoolExecutor(4)
        self._lab.create_pods(pod(f"first-{each}", 1, priority=each) for each in set(PRIORITIES))

    def step(self, *, churn=True):
        """Without churn, it only plays the kubelets of the bare nodes."""
        pool = self._pool
        with suppress(*_OUTAGE):
            pods = self._lab.pods(labelSelector="!kept")
            list(pool.map(self._end, [each for each in pods if self._is_due(each, churn)]))
            list(pool.map(self._start_if_guarded, pods))
            if churn:
                self._unborn += self._arrivals(POPULATION - len(pods) - len(self._unborn))
                self._operate()
            tried = zip(self._unborn, pool.map(self._create, self._unborn), strict=True)
            self._unborn = [manifest for manifest, born in tried if not born]

    def release_all(self):
        for node in list(self._withheld):
            self._release(node)

    def _arrivals(self, wanted):
        draw, arrivals = self._draw, []
        while len(arrivals) < wanted:
            size, options = draw.choice(SIZES), {"priority": draw.choice(PRIORITIES), "labels": {}}
            if draw.random() < 0.1:
                options["nodeSelector"] = {"pool": draw.choice("ab")}
            elif draw.random() < 0.06:
                options |= {"nodeSelector": _CROWDED, "priority": draw.choice([0, 0, 10, 100])}
            if draw.random() < 0.03:
                arrivals += self._gang(size, options)
                continue
            if label := draw.choices(list(_LABELS), _LABELS.values())[0]:
                options["labels"][label] = ""
            if label == "hopeless":
                options |= draw.choice(_NEVER_FITS)
            self.created += 1
            arrivals.append(pod(f"p{self.created}", size, **options))
        return arrivals

    def _gang(self, size, options):
        draw, name = self._draw, f"g{self.created}"
        members, kind = draw.randint(2, 4), draw.choice(["one rack"] * 3 + _GANG_KINDS)
        notes = {"fabricfit.io/gang": name}
        if kind == "spans racks":
            members, size, notes["fabricfit.io/gang-domain"] = NODES_PER_RACK + 1, 8, "preferred"
        elif kind == "segments":
            members, notes["fabricfit.io/gang-segment"] = 4, "2"
        elif kind == "a node each":
            options["affinity"] = apart(name)
        notes["fabricfit.io/gang-size"] = str(members)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": name, "uid": name}
        options |= {"annotations": notes, "metadata": {"ownerReferences": [owner | _CONTROLS]}}
        for index in range(members):
            self.created += 1
            labels = {"app": name, "batch.kubernetes.io/job-completion-index": str(index)}
            yield pod(f"p{self.created}", size, **options | {"labels": labels})

    def _create(self, manifest):
        try:
            self._lab.api.create(manifest)
        except _OUTAGE as error:
            return getattr(error, "status", None) == httpx.codes.CONFLICT
        return True

    def _is_due(self, each, churn):
        metadata, node = each["metadata"], each["spec"].get("nodeName")
        if "deletionTimestamp" in metadata:
            return node in self._world.bare
        if each["status"]["phase"] == "Failed":
            return True
        if not churn:
            return False
        if not node:
            since = self._waits_since.setdefault(metadata["uid"], time.time())
            return time.time() > since + _GIVES_UP_AFTER
        mean = 1 if node in self._world.bare else 3
        stays = each["spec"].get("nodeSelector") == _CROWDED
        lifetime = self._draw.expovariate(1 / (_CROWDED_LIFE if stays else mean))
        return self._ends_at.setdefault(metadata["uid"], time.time() + lifetime) <= time.time()

    def _start_if_guarded(self, each):
        """A budget protects only the pods that run."""
        is_pending = (
            each["spec"].get("nodeName") in self._world.bare
            and each["status"]["phase"] == "Pending"
        )
        if is_pending and "guarded" in each["metadata"].get("labels", ()):
            with suppress(*_OUTAGE):
                mark_ready(self._lab, each["metadata"]["name"])

    def _end(self, each):
        graceful = "deletionTimestamp" not in each["metadata"] and self._draw.random() < 0.3
        (self._lab.delete if graceful else self._lab.force_delete)(each["metadata"]["name"])

    def _operate(self):
        for node in [name for name, until in self._withheld.items() if until <= time.time()]:
            self._release(node)
        node = self._draw.choice(self._draw.choice([self._world.bare, list(self._world.servers)]))
        if node not in self._withheld and len(self._withheld) < _MOST_WITHHELD:
            self._withheld[node] = time.time() + self._draw.uniform(0.1, 2.5) * NEWS_TRAVELS
            self._world.withhold(node, self._draw.choice)

    def _release(self, node):
        self._world.release(node)
        del self._withheld[node]
