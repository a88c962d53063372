"""How fast room is planned on a large fleet, and what making room does to a replay.

python -m benchmarks.room [--nodes 5000]
python -m benchmarks.room --philly philly.csv [--fleets 68 70 ...]

The first runs in this process on a fleet with free GPUs on every node and no free set of 4. Filter
is called at every turn of the event loop meanwhile; its delay is how long it waited for a turn.
"""

import argparse
import asyncio
import random
import statistics
import time
from collections import Counter
from pathlib import Path

from extender.core.room.outlook import first_to_drain
from extender.scheduler.room.budgets import PodDisruptionBudgets
from extender.scheduler.room.preempting import Preemptor
from extender.scheduler.room.searching import Search
from extender.scheduler.room.state import Room
from extender.simulate.room_makers import Terms

from extender.cli.defrag.cluster import Cluster
from extender.cli.defrag.planning import Planner, Request
from extender.kube.snapshot import Scope
from extender.lab import h100, manifests
from extender.records.assignment import Assignment
from extender.records.boards import board_topology
from extender.records.pods import read_pod
from extender.scheduler.context import Context
from extender.scheduler.verbs.filter import filter_nodes
from extender.serve.settings import ServeSettings
from extender.simulate import shape
from extender.simulate.formats import read_trace
from extender.simulate.peers import POLICIES
from extender.simulate.replay import Replay
from extender.simulate.room import Way, interventions
from extender.simulate.score import score

HALVES = [["0"], ["0", "1"], ["01"], ["01", "2"], ["0", "1", "2"]]
TRIALS = [
    ("koordinator", [], {}),
    ("fabricfit", [Way.DEFRAG], {"defrag_every": "30m"}),
    ("fabricfit", [Way.DEFRAG], {"defrag_every": "5m"}),
    ("fabricfit", [], {}),
    ("fabricfit", [Way.STARVATION], {}),
    ("fabricfit", [Way.LOOK_AHEAD], {}),
]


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


def time_defrag(nodes, pods):
    cluster = Cluster(Scope(), time.time())
    for node in nodes:
        cluster.add_node(node)
    for pod in pods:
        cluster.add_pod(pod)
    for size, sets in [(4, 1), (8, 1), (8, 100)]:
        limits = {"moves_per_hour": 1000, "cooldown": 0, "hold": 0}
        request = Request(sizes=[size] * sets, resource=None, schedulers=(), **limits)
        began = time.process_time()
        plan = Planner(cluster, request).propose().plan
        assert len(plan.freed) == sets
        print(f"defrag, {sets} of {size}: {time.process_time() - began:.2f} s, {plan.moves} moves")


async def beside_filter_calls(extender, what, work):
    """Times are this process's CPU time, so that other load on the machine does not count."""
    small, offered = read_pod(pod_object("small", 1)), set(extender.ledger.nodes)
    task, delays, filtering = asyncio.ensure_future(work), [], 0.0
    began = time.process_time()
    while not task.done():
        asked = time.process_time()
        await asyncio.sleep(0)
        served = time.process_time()
        assert filter_nodes(extender, small, offered).passed
        delays.append(1000 * (served - asked))
        filtering += time.process_time() - served
    assert task.result()
    print(
        f"{what}: {time.process_time() - began - filtering:.2f} s; {len(delays)} filter calls "
        f"delayed by {statistics.median(delays):.1f} ms (median), {max(delays):.1f} ms (most)"
    )


async def time_searches(nodes, pods):
    settings = ServeSettings()
    extender = Context(None, settings, time.time)
    room = Room(extender, settings.room)
    for node in nodes:
        extender.nodes.put(node)
    for pod in pods:
        extender.pods.put(pod)
    want = room.wants.of(read_pod(pod_object("urgent", 4, priority=100)))
    names, now = list(extender.ledger.nodes), time.time()
    victims = Preemptor(room).search(PodDisruptionBudgets())
    drain = Search(room, lambda it, pod: first_to_drain(room.view(it, pod), pod.size, now))
    for what, search in [("preemption", victims), ("starvation guard", drain)]:
        await beside_filter_calls(extender, what, search.best(want, names, None))


def replay_philly(path, fleets):
    layout = board_topology("hgx-h100").to_layout()
    trace = read_trace(path, None).fitting(layout.board.sizes).all_movable()
    baseline = None
    for policy, ways, terms in TRIALS:
        tally, scores = Counter(), []
        for machines in (shape.identical(layout, count) for count in fleets):
            makers = interventions(ways, trace, Terms(**terms), tally)
            outcome = Replay(machines, POLICIES[policy](trace), makers).play(trace.tasks)
            scores.append(score(outcome, machines))
        stranded = sum(each.stranded_gpu_hours for each in scores)
        baseline = baseline or stranded
        waits = [statistics.fmean(each.mean_wait[size] for each in scores) / 60 for size in (1, 8)]
        print(
            f"{'+'.join([policy, *ways, *terms.values()])}: {stranded:,.0f} stranded GPU-hours "
            f"({stranded / baseline:.3f}); 1-GPU pods wait {waits[0]:.0f} min, "
            f"8-GPU pods {waits[1]:.0f} min; {dict(tally)}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--philly", type=Path, help="replay this trace instead")
    parser.add_argument("--fleets", type=int, nargs="+", default=range(68, 87, 2))
    arguments = parser.parse_args()
    if arguments.philly:
        replay_philly(arguments.philly, arguments.fleets)
        return
    nodes, pods = scattered(arguments.nodes)
    print(f"{len(nodes):,} nodes, {len(pods):,} pods")
    time_defrag(nodes, pods)
    asyncio.run(time_searches(nodes, pods))


if __name__ == "__main__":
    main()
