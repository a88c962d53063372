"""Pods that come and go, and an operator who withholds and releases chips."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx

from extender.lab import LabError, pod
from tests.chaos.auditor import NEWS_TRAVELS

SIZES = [1, 1, 1, 1, 2, 2, 4, 8]
PRIORITIES = [0] * 18 + [10, 100]
POPULATION = 190  # About a fifth more GPUs than the fleet has, so that some pods wait.
_MOST_WITHHELD = 6
_OUTAGE = (LabError, httpx.HTTPError)


class Workload:
    def __init__(self, world, draw):
        self.created = 0
        self._world, self._lab, self._draw = world, world.lab, draw
        self._ends_at = {}
        self._withheld = {}  # Node to when its chip is released.
        self._unborn = []
        self._pool = ThreadPoolExecutor(4)
        self._lab.create_pods(pod(f"first-{each}", 1, priority=each) for each in set(PRIORITIES))

    def step(self, *, churn=True):
        """Without churn, it only plays the kubelets of the bare nodes."""
        pool = self._pool
        with suppress(*_OUTAGE):
            pods = self._lab.pods()
            list(pool.map(self._end, [each for each in pods if self._is_due(each, churn)]))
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
            members = draw.randint(2, 4) if draw.random() < 0.03 else 1
            gang = {"fabricfit.io/gang": f"g{self.created}", "fabricfit.io/gang-size": str(members)}
            size, priority = draw.choice(SIZES), draw.choice(PRIORITIES)
            for _ in range(members):
                self.created += 1
                options = {"priority": priority, "annotations": gang if members > 1 else {}}
                arrivals.append(pod(f"p{self.created}", size, **options))
        return arrivals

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
        if not (node and churn):
            return False
        lifetime = self._draw.expovariate(1 if node in self._world.bare else 1 / 3)
        return self._ends_at.setdefault(metadata["uid"], time.time() + lifetime) <= time.time()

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
