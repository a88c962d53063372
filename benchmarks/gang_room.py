"""How soon an urgent gang has room made for it on a full fleet, under the real kube-scheduler.

python -m benchmarks.gang_room [--domains 250] [--nodes 18] [--gangs 5]

Each round times a gang as large as a domain, from the creation of its last member to the first
eviction, which comes only after all of its holds are stored.
"""

import argparse
import json
import time

from benchmarks.bulk import create_all, post_all
from benchmarks.gangs import GPUS, add_racks, gang_of
from benchmarks.probed_extender import ProbedExtender
from benchmarks.scale import binding
from extender.lab import ControlPlane, Lab, manifests, wait_for


def time_to_evict(lab: Lab, name: str, size: int) -> float:
    *first, last = gang_of(name, size, priority=1000)
    lab.create_pods(first)
    version = lab.create_pods([last])[0]["metadata"]["resourceVersion"]
    began = time.monotonic()
    query = {"watch": "true", "resourceVersion": version, "timeoutSeconds": "120"}
    with lab.api.http.stream("GET", "/api/v1/pods", params=query) as watch:
        for line in watch.iter_lines():
            if "deletionTimestamp" in json.loads(line)["object"]["metadata"]:
                return time.monotonic() - began
    raise SystemExit(f"nobody was evicted for gang {name}")


def see_through(lab: Lab, name: str, size: int) -> None:
    """Play the victims' kubelets, until the gang is bound."""

    def is_bound() -> bool:
        for pod in lab.pods(labelSelector="filler"):
            if "deletionTimestamp" in pod["metadata"]:
                lab.force_delete(pod["metadata"]["name"])
        return all(lab.node_of(f"{name}-{index}") for index in range(size))

    wait_for(is_bound, f"gang {name} to bind", 300)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--domains", type=int, default=250)
    parser.add_argument("--nodes", type=int, default=18, help="in each domain")
    parser.add_argument("--gangs", type=int, default=5)
    options = parser.parse_args()
    with ControlPlane() as plane, Lab(plane) as lab:
        sets = [(node, GPUS) for node in add_racks(lab, options.domains, options.nodes)]
        pods = [manifests.pod(node, len(GPUS), labels={"filler": ""}) for node, _ in sets]
        post_all(lab, map(binding, pods, create_all(lab, pods), sets))
        extender = ProbedExtender(lab, {})
        lab.start_scheduler(extender.process)
        for number in range(options.gangs):
            extender.settle()
            extender.read(watch_stalls=True)
            seconds = time_to_evict(lab, f"urgent{number}", options.nodes)
            see_through(lab, f"urgent{number}", options.nodes)
            stall = 1000 * extender.read().longest_stall
            print(f"first eviction after {seconds:.2f} s; longest stall {stall:.0f} ms", flush=True)


if __name__ == "__main__":
    main()
