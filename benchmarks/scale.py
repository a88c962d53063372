"""What the extender costs on a full fleet: start-up, memory, and one filter call.

python -m benchmarks.scale [--nodes 500 5000]

Each node carries four GPU pods and four ordinary ones, on a real API server. Filter is called
over HTTP with every node on offer, as kube-scheduler calls it.
"""

import argparse
import http.client
import json
import random
import statistics
import time
from collections.abc import Iterator

import orjson
import psutil

from benchmarks.bulk import create_all, post_all
from extender.lab import ControlPlane, Lab, h100, manifests
from extender.lab.api import Json
from extender.lab.processes import Process

FILLINGS = [
    ["0", "1", "2", "3"],
    ["0", "23", "4", "5"],
    ["01", "23", "4", "6"],
    ["0123", "4", "5", "6"],
]
SIZES = [1, 1, 2, 4, 8, 8, 8, 8]  # No node is whole, so half of the pods are refused.
CALLS = 4000
OUTSTANDING = 200


def populate(lab: Lab, nodes: list[str]) -> None:
    draw = random.Random(1)
    seats = [(node, list(devices)) for node in nodes for devices in draw.choice(FILLINGS)]
    pods = [manifests.pod(f"gpu-{node}-{ids[0]}", len(ids)) for node, ids in seats]
    create_all(lab, (manifests.node(name, h100()) for name in nodes))
    create_all(lab, (manifests.pod(f"cpu-{node}-{ids[0]}", node=node) for node, ids in seats))
    post_all(lab, map(binding, pods, create_all(lab, pods), seats))


def binding(pod: Json, uid: str, seat: tuple[str, list[str]]) -> tuple[str, Json]:
    name, (node, devices) = pod["metadata"]["name"], seat
    record = {"version": 1, "uid": uid, "node": node, "resource": h100()["resource"]}
    annotations = {manifests.ASSIGNMENT: json.dumps(record | {"devices": devices})}
    body = {"metadata": {"name": name, "annotations": annotations}, "target": {"name": node}}
    return f"/api/v1/namespaces/default/pods/{name}/binding", body


def filter_calls(extender: Process, nodes: list[str]) -> Iterator[tuple[bool, float]]:
    """Whether the pod fits, and the milliseconds. One that asks again gives up its reservation."""
    connection = http.client.HTTPConnection(extender.url.removeprefix("http://"))
    draw = random.Random(2)
    for number in range(CALLS):
        name = f"new-{number % OUTSTANDING}"
        pod = manifests.pod(name, draw.choice(SIZES), metadata={"uid": name})
        first = draw.randrange(len(nodes))
        body = orjson.dumps({"Pod": pod, "NodeNames": nodes[first:] + nodes[:first]})
        began = time.perf_counter()
        connection.request("POST", "/filter", body)
        reply = connection.getresponse().read()
        taken, verdict = time.perf_counter() - began, orjson.loads(reply)
        if verdict["Error"]:
            raise SystemExit(verdict["Error"])
        yield bool(verdict["NodeNames"]), 1000 * taken


def report(what: str, times: list[float]) -> None:
    p99 = statistics.quantiles(times, n=100)[98]
    print(f"  filter, {what}: median {statistics.median(times):.2f} ms, p99 {p99:.2f} ms")


def measure(lab: Lab, nodes: list[str]) -> None:
    began = time.monotonic()
    extender = lab.start_extender()
    print(f"{len(nodes)} nodes, {8 * len(nodes)} pods: ready in {time.monotonic() - began:.1f} s")
    calls = list(filter_calls(extender, nodes))
    report("pod fits", [taken for fits, taken in calls if fits])
    report("every node refused", [taken for fits, taken in calls if not fits])
    print(
        f"  resident: {psutil.Process(extender.pid).memory_info().rss / 2**20:.0f} MiB", flush=True
    )
    extender.stop()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 5000])
    nodes: list[str] = []
    with ControlPlane() as plane, Lab(plane) as lab:
        for fleet in sorted(parser.parse_args().nodes):
            added = [f"hgx-{number}" for number in range(len(nodes), fleet)]
            populate(lab, added)
            nodes += added
            measure(lab, nodes)


if __name__ == "__main__":
    main()
