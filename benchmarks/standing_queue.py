"""What a standing queue costs the extender, on a full fleet in ten pools.

python -m benchmarks.standing_queue [--nodes 5000] [--queued 0 1000 10000]

The API server is real. The benchmark plays kube-scheduler's part, since the real one would spend
many minutes on each pass over such a queue. The starvation guard holds its whole share.
"""

import argparse
import http.client
import json
import random
import statistics
import time
from collections.abc import Iterator

import httpx
import orjson

from benchmarks.bulk import create_all, post_all
from benchmarks.probed_extender import ProbedExtender, Reading
from benchmarks.scale import binding
from extender.lab import ControlPlane, Lab, h100, manifests
from extender.lab.api import Json

POOLS = 10
FILLINGS = [["0123", "4567"], ["0123", "45", "6"], ["01", "2", "4567"], ["01234567"]]
SIZES = [2, 2, 4, 4, 8]
PRIORITIES = [0, 1, 2, 3]
RUNNING_PRIORITY = 3  # So nobody can preempt, although most must look for a way to.
CALLS = 2000
FREED = 10
IDLE = 10


class Fleet:
    def __init__(self, lab: Lab, nodes: int) -> None:
        self.lab, self._draw = lab, random.Random(1)
        self.pools = [[f"p{pool}-{n}" for n in range(nodes // POOLS)] for pool in range(POOLS)]
        self.queued: list[Json] = []
        for priority in PRIORITIES:
            lab.api.create(manifests.priority_class(f"priority-{priority}", priority))
        names = [(name, str(pool)) for pool, each in enumerate(self.pools) for name in each]
        create_all(lab, (manifests.node(n, h100(), labels={"pool": pool}) for n, pool in names))
        create_all(lab, (manifests.pod(f"agent-{name}", node=name) for name, _ in names))
        sets = [(name, [*ids]) for name, _ in names for ids in self._draw.choice(FILLINGS)]
        pods = [
            manifests.pod(f"{n}-{ids[0]}", len(ids), priority=RUNNING_PRIORITY) for n, ids in sets
        ]
        post_all(lab, map(binding, pods, create_all(lab, pods), sets))
        self._to_free = [f"{node}-{ids[0]}" for node, ids in sets if len(ids) == 8]
        self._draw.shuffle(self._to_free)
        self.extender = ProbedExtender(lab, {"room": {"starvation_after": "1s"}})
        self._link = http.client.HTTPConnection(self.extender.process.url.removeprefix("http://"))

    def settle(self, **options: bool) -> Reading:
        self._link.close()  # Or the extender would, after so long a silence.
        return self.extender.settle(**options)

    def call(self, verb: str, message: Json) -> tuple[Json, float]:
        body, began = orjson.dumps(message), time.perf_counter()
        self._link.request("POST", f"/{verb}", body)
        text = self._link.getresponse().read()
        taken, reply = time.perf_counter() - began, orjson.loads(text)
        if reply["Error"]:
            raise SystemExit(reply["Error"])
        return reply, 1000 * taken

    def filter(self, pod: Json) -> tuple[list[str], float]:
        nodes = self.pools[int(pod["spec"]["nodeSelector"]["pool"])]
        reply, taken = self.call("filter", {"Pod": pod, "NodeNames": nodes})
        return reply["NodeNames"], taken

    def new_pod(self, name: str, **options: object) -> Json:
        draw = self._draw
        where = {"pool": str(draw.randrange(POOLS))}
        priority, limits = draw.choice(PRIORITIES), {"cpu": draw.choice([4, 16])}
        size = draw.choice(SIZES)
        return manifests.pod(
            name, size, priority=priority, limits=limits, nodeSelector=where, **options
        )

    def queue_up_to(self, count: int) -> None:
        pods = [self.new_pod(f"queued-{n}") for n in range(len(self.queued), count)]
        for pod, uid in zip(pods, create_all(self.lab, pods), strict=True):
            pod["metadata"]["uid"] = uid
            resources = pod["spec"]["containers"][0]["resources"]
            resources["requests"] = resources["limits"]
            self.schedule(pod)
        self.queued += pods

    def schedule(self, pod: Json) -> bool:
        if passed := self.filter(pod)[0]:
            names = {
                f"Pod{key}": pod["metadata"][key.lower()] for key in ("Namespace", "Name", "UID")
            }
            self.call("bind", names | {"Node": passed[0]})
        return bool(passed)

    def filter_times(self) -> Iterator[float]:
        """Of pods that are refused: those of the queue, and newcomers if there are none."""
        for number in range(CALLS):
            name = f"new-{number % 50}"
            newcomer = self.new_pod(name, metadata={"uid": name})
            yield self.filter(self._draw.choice(self.queued) if self.queued else newcomer)[1]

    def free_a_board(self) -> None:
        """End a pod, and schedule each that the extender then wakes."""
        api = self.lab.api
        version = api.get("/api/v1/pods", limit=1)["metadata"]["resourceVersion"]
        self.lab.force_delete(self._to_free.pop())
        query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": "1"}
        with api.http.stream("GET", "/api/v1/pods", params=query) as watch:
            for line in watch.iter_lines():
                if not (pod := json.loads(line)["object"])["spec"].get("nodeName"):
                    self.schedule(pod)


def measure(fleet: Fleet, queued: int) -> dict[str, float]:
    extender = fleet.extender
    extender.read(watch_stalls=True)
    fleet.queue_up_to(queued)
    stalls = [fleet.settle(watch_stalls=True).longest_stall]
    for _ in range(FREED):
        fleet.free_a_board()
    for number, _ in enumerate(fleet.filter_times()):
        if number % 500 == 0:
            httpx.get(f"{extender.process.url}/metrics", timeout=60, trust_env=False)
    stalls.append(fleet.settle().longest_stall)
    p99 = statistics.quantiles(fleet.filter_times(), n=100)[98]
    fleet.settle()
    time.sleep(IDLE)
    idle = extender.read().seconds / IDLE
    for _ in range(FREED):
        fleet.free_a_board()
    freeing = fleet.settle()
    return {
        "longest stall, ms": 1000 * max(stalls),
        "filter's p99, ms": p99,
        "idle, % of a core": 100 * idle,
        "resident, MiB": extender.mebibytes,
        "a freed board, ms": 1000 * freeing.seconds / FREED,
        "a freed board, writes": freeing.writes / FREED,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--queued", type=int, nargs="+", default=[0, 1000, 10_000])
    options = parser.parse_args()
    with ControlPlane() as plane, Lab(plane) as lab:
        fleet = Fleet(lab, options.nodes)
        for queued in sorted(options.queued):
            print(f"{options.nodes} nodes, {queued} pods queued")
            for name, value in measure(fleet, queued).items():
                print(f"  {name:24}{value:8.1f}", flush=True)


if __name__ == "__main__":
    main()
