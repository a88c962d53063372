"""How fast `fabricfit defrag` plans, on a fleet with free GPUs on every node and no free set of 4.

python -m benchmarks.defrag [--nodes 5000]
"""

import argparse
import random
import time

from extender.cli.defrag.planning import Planner, Request
from extender.core.ledger import Ledger
from extender.core.room.moves import MoveLimits
from extender.lab import h100, manifests
from extender.records.assignment import Assignment
from extender.records.nodes import read_node
from extender.records.pods import read_pod

HALVES = [["0"], ["0", "1"], ["01"], ["01", "2"], ["0", "1", "2"]]


def pod_object(name, gpus, **options):
    pod = manifests.pod(name, gpus, metadata={"uid": name}, **options)
    resources = pod["spec"]["containers"][0]["resources"]
    resources["requests"] = resources["limits"] | {"cpu": "8"}
    return pod


def scattered(count):
    draw, topology = random.Random(1), h100()
    nodes = [manifests.node(f"node-{number}", topology) for number in range(count)]
    pods = []
    for node in (each["metadata"]["name"] for each in nodes):
        for offset in (0, 4):
            for chips in draw.choice(HALVES):
                uid, devices = f"pod-{len(pods)}", [str(int(chip) + offset) for chip in chips]
                record = Assignment(uid=uid, node=node, resource="nvidia.com/pgpu", devices=devices)
                notes = {Assignment.KEY: record.dump(), "fabricfit.io/movable": "true"}
                options = {"node": node, "annotations": notes, "priority": draw.randrange(5)}
                pod = pod_object(uid, len(devices), **options)
                pod["metadata"]["ownerReferences"] = [{"controller": True, "uid": uid}]
                pods.append(pod)
    return nodes, pods


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    nodes, pods = scattered(parser.parse_args().nodes)
    print(f"{len(nodes):,} nodes, {len(pods):,} pods")
    for size, sets in [(4, 1), (8, 1), (8, 100)]:
        ledger, now = Ledger(), time.time()
        for node in nodes:
            ledger.observe_node(read_node(node))
        for pod in pods:
            ledger.observe_pod(read_pod(pod), now)
        limits = MoveLimits(per_hour=1000)
        request = Request(sizes=[size] * sets, resource=None, schedulers=(), limits=limits)
        began = time.process_time()
        freed = Planner(ledger, request, now).propose().freed
        seconds, moves = time.process_time() - began, sum(len(each.plan.moves) for each in freed)
        assert len(freed) == sets
        print(f"{sets} of {size}: {seconds:.2f} s, {moves} moves")


if __name__ == "__main__":
    main()
