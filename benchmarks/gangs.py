"""How soon a gang is bound, on a fleet of racks under the real kube-scheduler.

python -m benchmarks.gangs [--domains 250] [--nodes 18] [--gangs 5]

Each round times a gang as large as a domain, and then as many single pods, from the creation of
the last pod to the last binding, as a watch sees it.
"""

import argparse
import json
import statistics
import time

from extender.lab import ControlPlane, Lab, manifests
from extender.lab.api import Json
from extender.lab.topologies import RESOURCE

TARGET = 2.0
CLIQUE = "nvidia.com/gpu.clique"
GPUS = ["0", "1", "2", "3"]
TRAY = {
    "version": 1,
    "resource": RESOURCE,
    "devices": [{"id": gpu} for gpu in GPUS],
    "meshes": [{"cells": [[gpu] for gpu in GPUS], "sizes": [1, 2, 3, 4]}],
}


def time_to_bind(lab: Lab, pods: list[Json], pause: float) -> tuple[float, set[str]]:
    """Seconds from the last pod's creation until all are bound, and their nodes."""
    lab.create_pods(pods[:-1] if pause else pods)
    if pause:
        time.sleep(pause)
        lab.create_pods(pods[-1:])
    began = time.monotonic()
    names, nodes = {pod["metadata"]["name"] for pod in pods}, {}
    query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": "120"}
    with lab.api.http.stream("GET", "/api/v1/pods", params=query) as watch:
        for line in watch.iter_lines():
            pod = json.loads(line)["object"]
            if pod["metadata"]["name"] in names:
                nodes[pod["metadata"]["name"]] = pod["spec"]["nodeName"]
            if len(nodes) == len(names):
                return time.monotonic() - began, set(nodes.values())
    raise SystemExit(f"only {len(nodes)} of {len(names)} pods were bound")


def run(lab: Lab, name: str, size: int, *, as_gang: bool, pause: float = 0.0) -> float:
    gang = {"fabricfit.io/gang": name, "fabricfit.io/gang-size": str(size)} if as_gang else {}
    pods = [manifests.pod(f"{name}-{index}", len(GPUS), annotations=gang) for index in range(size)]
    seconds, nodes = time_to_bind(lab, pods, pause)
    if as_gang and len({node.rpartition("-")[0] for node in nodes}) != 1:
        raise SystemExit(f"gang {name} spans domains: {sorted(nodes)}")
    time.sleep(1)  # Let the holds and the events drain, so that rounds do not overlap.
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--domains", type=int, default=250)
    parser.add_argument("--nodes", type=int, default=18, help="in each domain")
    parser.add_argument("--gangs", type=int, default=5, help="of each kind")
    options = parser.parse_args()
    size = options.nodes
    with ControlPlane() as plane, Lab(plane) as lab:
        lab.api.create_all(
            manifests.node(f"rack{rack}-{tray}", TRAY, labels={CLIQUE: f"rack{rack}.32766"})
            for rack in range(options.domains)
            for tray in range(size)
        )
        lab.start_fabricfit()
        run(lab, "warm-up", size, as_gang=True)
        rounds = [
            {
                "gang, created at once": run(lab, f"burst{n}", size, as_gang=True),
                "gang, last member 5 s late": run(lab, f"late{n}", size, as_gang=True, pause=5),
                "single pods, created at once": run(lab, f"single{n}", size, as_gang=False),
            }
            for n in range(options.gangs)
        ]
    print(f"{options.domains} domains of {size} nodes, {size} pods; a gang's target is {TARGET} s")
    for kind in rounds[0]:
        times = [each[kind] for each in rounds]
        print(f"{kind:30} median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


if __name__ == "__main__":
    main()
