"""What a filter call costs on 16-chip meshes, against H100 boards.

python -m benchmarks.boards [--nodes 5000]

The verb runs in this process and is timed by its CPU time, from request bytes to reply bytes, with
every node on offer. Pods come and go at random, so the fleet keeps reaching new states.
"""

import argparse
import random
import statistics
import time

import orjson

from extender.core.node import Node
from extender.lab import manifests
from extender.plugin.backends.ascend import servers
from extender.plugin.backends.ascend.known_chips import Chip
from extender.plugin.backends.ascend.settings import AscendSettings
from extender.records.boards import board_topology
from extender.records.topology import Topology
from extender.scheduler.verbs import wire
from extender.scheduler.verbs.filter import filter_nodes
from extender.serve.assembly import assemble
from extender.serve.settings import ServeSettings

CALLS = 3000
FULLNESS = 0.7


def ascend(model: str) -> Topology:
    chips = [Chip(physical=number) for number in range(16)]
    return servers.describe(model, chips, AscendSettings(), None)


def filter_times(topology: Topology, count: int) -> list[float]:
    extender = assemble(None, ServeSettings(), time.time).extender
    ledger, layout, draw = extender.ledger, topology.to_layout(), random.Random(1)
    names = [f"node-{number}" for number in range(count)]
    for name in names:
        ledger.observe_node(Node(name=name, layout=layout))
    sizes = [size for size in layout.board.sizes if size <= 8]

    def call(uid: str, offered: list[str]) -> float:
        pod = manifests.pod(
            uid, draw.choice(sizes), resource=layout.resource, metadata={"uid": uid}
        )
        body = orjson.dumps({"Pod": pod, "NodeNames": offered})
        began = time.process_time()
        request = wire.read_nodes_request(body, extender.pods.read)
        result = filter_nodes(extender, lambda *_: None, request.pod, set(offered))
        orjson.dumps(wire.filter_reply(request, result))
        return 1000 * (time.process_time() - began)

    pods = round(FULLNESS * count * layout.board.width / statistics.mean(sizes))
    for number in range(pods):
        call(f"old-{number}", draw.sample(names, 2))
    running, times = list(ledger.allocations), []
    for number in range(CALLS):
        ledger.release(running.pop(draw.randrange(len(running))))
        running.append(f"new-{number}")
        times.append(call(running[-1], names))
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    count, baseline = parser.parse_args().nodes, None
    for name, topology in {
        "HGX H100": board_topology("hgx-h100"),
        "Ascend 910B, 16 chips": ascend("910B"),
        "Ascend 910C, 16 chips": ascend("910C"),
    }.items():
        times = filter_times(topology, count)
        mean, p99 = statistics.mean(times), statistics.quantiles(times, n=100)[98]
        baseline = baseline or mean
        print(f"{name:<22} mean {mean:.2f} ms, p99 {p99:.2f} ms, {mean / baseline:.2f} times H100")


if __name__ == "__main__":
    main()
