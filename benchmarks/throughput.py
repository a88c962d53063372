"""Pods bound per second under the real kube-scheduler, from first creation to last binding.

python -m benchmarks.throughput [--nodes 500 2000 5000] [--rounds 2] [--only fabricfit stock]

The contestants take turns on one fleet of H100 nodes, each with a fresh scheduler. Every run is
audited: no node may be overcommitted, and where sets are chosen, each must be valid and unshared.
`stock-unscored` does the least that kube-scheduler can, so it is every contestant's ceiling.
"""

import argparse
import math
import random
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import psutil

from benchmarks import dra
from benchmarks.bulk import create_all
from extender.lab import ControlPlane, Lab, free_port, h100, is_valid_set, manifests, wait_for
from extender.lab.api import Json
from extender.lab.cluster import assignment_of

SIZES = [1, 1, 1, 1, 2, 2, 4, 8]
WARM_UP = 8
BOARD = 8


class Entry(NamedTuple):
    """A contestant that is up: how to write its pods, and to learn which GPUs they got."""

    pod: Callable[[str, int], Json]
    sets: Callable[[list[Json]], dict[str, list[str]]] | None = None


class Result(NamedTuple):
    rate: float
    nodes_per_board: float  # Nodes used, over the fewest that would hold the pods.
    cpu: Counter[str]  # Each program's processor time, in milliseconds for each pod.


def tune(config: Json, share: int, *, scored: bool = True) -> None:
    """With nothing to score, the scheduler ignores preferences and takes the first fit."""
    # The default rate limit would hold everybody to 50 pods a second.
    config["clientConnection"] |= {"qps": 5000, "burst": 10_000}
    config["percentageOfNodesToScore"] = share
    if not scored:
        off = {point: {"disabled": [{"name": "*"}]} for point in ("preScore", "score")}
        config["profiles"] = [{"schedulerName": manifests.STOCK_SCHEDULER, "plugins": off}]


def counted_pod(name: str, size: int) -> Json:
    return manifests.pod(name, size, scheduler=manifests.STOCK_SCHEDULER)


def stock(
    lab: Lab, nodes: list[str], sizes: dict[str, int], share: int = 100, *, scored: bool = True
) -> Entry:
    lab.start_stock_scheduler(edit=partial(tune, share=share, scored=scored))
    return Entry(counted_pod)


def idle_extender(lab: Lab, nodes: list[str], sizes: dict[str, int]) -> Entry:
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    command = [sys.executable, "-m", "benchmarks.idle_extender", str(port)]
    lab.run("idle-extender", command, ready=lambda: lab.api.answers(f"{url}/readyz"))

    def edit(config: Json) -> None:
        tune(config, 100)
        config["extenders"] = [{"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}]

    lab.start_stock_scheduler(edit=edit)
    return Entry(counted_pod)


def bare_extender(lab: Lab, nodes: list[str], sizes: dict[str, int]) -> Entry:
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [sys.executable, "-m", "benchmarks.bare_extender", str(port), str(lab.kubeconfig)]
    extender = lab.run(
        "bare-extender", command, url=url, ready=lambda: lab.api.answers(f"{url}/readyz")
    )
    lab.start_scheduler(extender)
    return Entry(manifests.pod)


def fabricfit(lab: Lab, nodes: list[str], sizes: dict[str, int], **settings: object) -> Entry:
    def assigned(pods: list[Json]) -> dict[str, list[str]]:
        return {pod["metadata"]["name"]: assignment_of(pod)["devices"] for pod in pods}

    lab.start_fabricfit(settings)
    return Entry(manifests.pod, assigned)


def in_tree_dra(
    lab: Lab, nodes: list[str], sizes: dict[str, int], model: dra.Model, *, scored: bool
) -> Entry:
    """With the smallest sample of nodes, and claims made before the start."""

    def claiming_pod(name: str, size: int) -> Json:
        pod = counted_pod(name, 0)
        pod["spec"]["resourceClaims"] = [{"name": "gpus", "resourceClaimName": name}]
        pod["spec"]["containers"][0]["resources"] = {"claims": [{"name": "gpus"}]}
        return pod

    def allocated(pods: list[Json]) -> dict[str, list[str]]:
        return {c["metadata"]["name"]: dra.allocated(model, c) for c in lab.api.items(dra.CLAIMS)}

    create_all(lab, dra.published(model, nodes))
    create_all(lab, (dra.claim(model, name, size) for name, size in sizes.items()))
    lab.start_stock_scheduler(edit=partial(tune, share=1, scored=scored), flags=[dra.FEATURE_GATES])
    return Entry(claiming_pod, allocated)


CONTESTANTS: dict[str, Callable[[Lab, list[str], dict[str, int]], Entry]] = {
    "fabricfit": fabricfit,
    "stock": stock,
    "fabricfit-unplanned": partial(fabricfit, plan_ahead=False),
    "stock-sampling": partial(stock, share=0),
    "stock-unscored": partial(stock, scored=False),
    "idle-extender": idle_extender,
    "bare-extender": bare_extender,
    "dra-match": partial(in_tree_dra, model=dra.MATCH_ATTRIBUTE, scored=True),
    "dra-partition": partial(in_tree_dra, model=dra.PARTITIONABLE, scored=True),
    "dra-match-unscored": partial(in_tree_dra, model=dra.MATCH_ATTRIBUTE, scored=False),
    "dra-partition-unscored": partial(in_tree_dra, model=dra.PARTITIONABLE, scored=False),
}


def audit(pods: list[Json], sizes: dict[str, int], entry: Entry) -> list[str]:
    node_of = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}
    load: Counter[str] = Counter()
    for name, size in sizes.items():
        load[node_of[name]] += size
    faults = [f"{node} is overcommitted" for node, gpus in load.items() if gpus > BOARD]
    owners: dict[tuple[str, str], str] = {}
    for name, gpus in (entry.sets(pods) if entry.sets else {}).items():
        if len(gpus) != sizes[name] or not is_valid_set(h100(), gpus):
            faults.append(f"{name} has the invalid set {gpus}")
        if any(owners.setdefault((node_of[name], gpu), name) != name for gpu in gpus):
            faults.append(f"{name} shares a GPU")
    return faults


def bind_all(lab: Lab, pods: list[Json]) -> float:
    began = time.monotonic()
    create_all(lab, pods)
    wait_for(lambda: not lab.pods(fieldSelector="spec.nodeName=", limit=1), "the bindings", 900)
    return time.monotonic() - began


def cpu_seconds(lab: Lab) -> dict[str, float]:
    processes = (lab.plane.apiserver, lab.plane.etcd, *lab.processes)
    return {each.name: sum(psutil.Process(each.pid).cpu_times()[:2]) for each in processes}


def race(plane: ControlPlane, contestant: str, nodes: list[str], count: int) -> Result:
    draw = random.Random(count)
    sizes = {f"pod-{number}": draw.choice(SIZES) for number in range(WARM_UP + count)}
    with Lab(plane) as lab:
        entry = CONTESTANTS[contestant](lab, nodes, sizes)
        pods = [entry.pod(name, size) for name, size in sizes.items()]
        bind_all(lab, pods[:WARM_UP])
        before = cpu_seconds(lab)
        seconds = bind_all(lab, pods[WARM_UP:])
        cpu = Counter({k: 1000 * (v - before[k]) / count for k, v in cpu_seconds(lab).items()})
        if faults := audit(bound := lab.pods(), sizes, entry):
            # A peer's fault is a result, but ours makes every figure worthless.
            report = sys.exit if contestant.startswith("fabricfit") else print
            report(f"{contestant} failed the audit: {faults[:5]}")
    used = {pod["spec"]["nodeName"] for pod in bound}
    return Result(count / seconds, len(used) / math.ceil(sum(sizes.values()) / BOARD), cpu)


def measure(fleet: int, options: argparse.Namespace) -> dict[str, list[Result]]:
    results = defaultdict(list)
    with ControlPlane([dra.FEATURE_GATES]) as plane:
        nodes = [f"hgx-{number}" for number in range(fleet)]
        with Lab(plane) as lab:
            create_all(lab, (manifests.node(name, h100()) for name in nodes))
            plane.keep_what_exists()
        for _ in range(options.rounds):
            for contestant in options.only:
                # With more pods, those that spread them would have no whole node left for some.
                spreads = contestant.startswith("dra") or contestant == "stock-unscored"
                most = fleet // 2 if spreads else options.pods
                result = race(plane, contestant, nodes, min(most, options.pods))
                results[contestant].append(result)
                print(f"  {fleet} nodes, {contestant}: {result.rate:.0f}/s", flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--nodes", type=int, nargs="+", default=[500, 2000, 5000])
    parser.add_argument("--pods", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--only", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    options = parser.parse_args()
    if options.pods * statistics.mean(SIZES) > 0.9 * BOARD * min(options.nodes):
        parser.error("the pods would not all fit; ask for fewer pods or more nodes")
    results = {fleet: measure(fleet, options) for fleet in options.nodes}
    print(f"\nnodes  {'contestant':<22}  pods/s  nodes per board  {options.only[0]} is")
    for fleet, by_contestant in results.items():
        first = statistics.mean(each.rate for each in by_contestant[options.only[0]])
        for contestant, runs in by_contestant.items():
            rate = statistics.mean(each.rate for each in runs)
            spread = statistics.mean(each.nodes_per_board for each in runs)
            figures = f"{rate:>6.0f}  {spread:>15.2f}  {first / rate:.2f} times as fast"
            print(f"{fleet:>5}  {contestant:<22}  {figures}")
            cpu = sum((each.cpu for each in runs), Counter())
            shares = ", ".join(f"{name} {ms / len(runs):.2f}" for name, ms in cpu.items())
            print(f"{'':7}processor time for each pod, in ms: {shares}")


if __name__ == "__main__":
    main()
