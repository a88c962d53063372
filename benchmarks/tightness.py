"""Stranded GPU-hours under each policy, summed over several fleet sizes because one is noisy.

Give it the folder that holds philly.csv and the openb pod lists; docs/simulate.md says where they
are published. Each row of the output is a Markdown table's.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from extender.records.boards import board_topology
from extender.simulate import shape
from extender.simulate.comparison import BASELINE
from extender.simulate.formats import read_trace
from extender.simulate.peers import DEFAULT_POLICY, POLICIES
from extender.simulate.replay import Replay
from extender.simulate.score import HOUR, score
from extender.simulate.synthetic import synthetic_trace
from extender.simulate.trace import Trace

H100 = board_topology("hgx-h100").to_layout()
DECLARED = "declared"  # The default policy, with every job stating its true duration.
TUNED_UNTIL = 64 * 24 * HOUR  # The weights were fitted on Philly's jobs before this.


class Case(NamedTuple):
    trace: Callable[[Path], Trace]
    fleets: Iterable[int]


def philly(folder: Path) -> Trace:
    return read_trace(folder / "philly.csv")


def held_out(folder: Path) -> Trace:
    trace = philly(folder)
    return replace(trace, tasks=[task for task in trace.tasks if task.submit >= TUNED_UNTIL])


def virtual_cluster(name: str) -> Callable[[Path], Trace]:
    return lambda folder: philly(folder).of_tenant(name)


def openb(name: str) -> Callable[[Path], Trace]:
    return lambda folder: read_trace(folder / f"openb_pod_list_{name}.csv")


CASES = {
    "philly": Case(philly, range(68, 87, 2)),
    "odd-fleets": Case(philly, range(69, 88, 2)),
    "held-out": Case(held_out, range(34, 53, 2)),
    "small-fleets": Case(philly, (60, 64)),
    "large-fleets": Case(philly, (90, 94)),
    "ee9e8c": Case(virtual_cluster("ee9e8c"), range(16, 26)),
    "6c71a0": Case(virtual_cluster("6c71a0"), range(8, 17, 2)),
    "11cb48": Case(virtual_cluster("11cb48"), range(3, 8, 2)),
    "openb": Case(openb("default"), range(4, 9)),
    "openb-fill": Case(openb("multigpu50"), (1000,)),
    "synthetic": Case(lambda _: synthetic_trace(24 * 8, H100.board.sizes), range(22, 27)),
}


class Totals(NamedTuple):
    stranded: float
    largest_wait: float  # The mean over the fleets.
    seconds: float  # Processor time of the slowest replay.


def measure(trace: Trace, fleets: Iterable[int], policy: str) -> Totals:
    if policy == DECLARED:
        trace, policy = trace.declared(), DEFAULT_POLICY
    scores, seconds = [], 0.0
    for nodes in fleets:
        machines, began = shape.identical(H100, nodes), time.process_time()
        outcome = Replay(machines, POLICIES[policy](trace)).play(trace.tasks)
        scores.append(score(outcome, machines))
        seconds = max(seconds, time.process_time() - began)
    stranded = sum(each.stranded_gpu_hours for each in scores)
    return Totals(stranded, statistics.fmean(each.largest_wait for each in scores), seconds)


def compare(name: str, folder: Path, policies: list[str]) -> None:
    case, base = CASES[name], 0.0
    trace = case.trace(folder).fitting(H100.board.sizes)
    for policy in sorted(policies, key=lambda policy: policy != BASELINE):
        stranded, wait, seconds = measure(trace, case.fleets, policy)
        base = stranded if policy == BASELINE else base
        ratio = f"{stranded / base:.3f}" if base else "-"
        cells = [
            name,
            policy,
            f"{stranded:,.0f}",
            ratio,
            f"{wait / HOUR:.2f} h",
            f"{seconds:.1f} s",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    policies = [*POLICIES, DECLARED]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("traces", type=Path)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--policies", nargs="+", choices=policies, default=policies)
    arguments = parser.parse_args()
    print(
        f"| Case | Policy | Stranded GPU-hours | Against {BASELINE} | Largest pods wait | Replay |"
    )
    print("|---|---|---:|---:|---:|---:|")
    for name in arguments.cases:
        compare(name, arguments.traces, arguments.policies)


if __name__ == "__main__":
    main()
