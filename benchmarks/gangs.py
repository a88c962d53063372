"""How soon a gang is bound, on a fleet of racks under the real kube-scheduler.

python -m benchmarks.gangs [--domains 250] [--nodes 18] [--gangs 5] [--largest 4096]

Each round times a gang as large as a domain, and then as many single pods, from the creation of
the last pod to the last binding, as a watch sees it. Then one gang spans the domains.
"""

import argparse
import json
import statistics
import time

from benchmarks.bulk import create_all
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


def add_racks(lab: Lab, domains: int, size: int) -> list[str]:
    racks = {f"rack{r}-{tray}": f"rack{r}.32766" for r in range(domains) for tray in range(size)}
    create_all(lab, (manifests.node(n, TRAY, labels={CLIQUE: rack}) for n, rack in racks.items()))
    return list(racks)


def gang_of(name: str, size: int, domain: str = "required", **options: object) -> list[Json]:
    notes = {"gang": name, "gang-size": str(size), "gang-domain": domain}
    notes = {f"fabricfit.io/{key}": value for key, value in notes.items()}
    return [
        manifests.pod(f"{name}-{n}", len(GPUS), annotations=notes, **options) for n in range(size)
    ]


def time_to_bind(lab: Lab, pods: list[Json], pause: float) -> tuple[float, set[str]]:
    """Seconds from the last pod's creation until all are bound, and their nodes."""
    lab.create_pods(pods[:-1] if pause else pods)
    if pause:
        time.sleep(pause)
        lab.create_pods(pods[-1:])
    began = time.monotonic()
    names, nodes = {pod["metadata"]["name"] for pod in pods}, {}
    query = {"watch": "true", "fieldSelector": "spec.nodeName!=", "timeoutSeconds": "1200"}
    with lab.api.http.stream("GET", "/api/v1/pods", params=query) as watch:
        for line in watch.iter_lines():
            pod = json.loads(line)["object"]
            if pod["metadata"]["name"] in names:
                nodes[pod["metadata"]["name"]] = pod["spec"]["nodeName"]
            if len(nodes) == len(names):
                return time.monotonic() - began, set(nodes.values())
    raise SystemExit(f"only {len(nodes)} of {len(names)} pods were bound")


def run(lab: Lab, name: str, size: int, *, as_gang: bool, pause: float = 0.0) -> float:
    singles = [manifests.pod(f"{name}-{index}", len(GPUS)) for index in range(size)]
    pods = gang_of(name, size) if as_gang else singles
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
    parser.add_argument("--largest", type=int, default=4096, help="0 for no such gang")
    options = parser.parse_args()
    size = options.nodes
    with ControlPlane() as plane, Lab(plane) as lab:
        add_racks(lab, options.domains, size)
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
        if options.largest:
            seconds, nodes = time_to_bind(lab, gang_of("largest", options.largest, "preferred"), 0)
            domains = len({node.rpartition("-")[0] for node in nodes})
            print(f"a gang of {options.largest} took {seconds:.0f} s, and {domains} domains")
    print(f"{options.domains} domains of {size} nodes, {size} pods; a gang's target is {TARGET} s")
    for kind in rounds[0]:
        times = [each[kind] for each in rounds]
        print(f"{kind:30} median {statistics.median(times):.2f} s, worst {max(times):.2f} s")


if __name__ == "__main__":
    main()
