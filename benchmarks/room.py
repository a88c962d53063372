"""What each way of making room does to a replay of all of Philly, with every job movable.

python -m benchmarks.room philly.csv [--fleets 80 86 92] [--trials koordinator default ...]

Hours and moves are summed over the fleets, and waits are averaged. Each row of the output is a
Markdown table's, and each replay's own figure goes to standard error.
"""

import argparse
import sys
import time
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from extender.core.policies import starvation
from extender.records.boards import board_topology
from extender.simulate import shape
from extender.simulate.comparison import BASELINE
from extender.simulate.formats import read_trace
from extender.simulate.peers import DEFAULT_POLICY, POLICIES
from extender.simulate.replay import Replay
from extender.simulate.room import Room, Way
from extender.simulate.score import HOUR, score

H100 = board_topology("hgx-h100").to_layout()
UNGUARDED_GANGS = "unguarded-gangs"  # No setting does this. It shows what guarding gangs costs.
TRIALS = {
    BASELINE: [],
    DEFAULT_POLICY: [],
    "default": [Way.DEFAULT],
    "defrag": [Way.DEFAULT, Way.DEFRAG],
    UNGUARDED_GANGS: [Way.DEFAULT],
    "look-ahead": [Way.LOOK_AHEAD],
    "starvation": [Way.STARVATION],
    "defrag-alone": [Way.DEFRAG],
}
SIZES = {"1 GPU": [1], "2 or 4": [2, 4], "8": [8], "Gangs": range(9, 129)}


def unguarded_gangs():
    starving_at = starvation.starving_at
    never = sys.float_info.max
    return patch.object(starvation, "starving_at", lambda t: never if t.members else starving_at(t))


def measure(trace, fleets, trial):
    """A score for each fleet, what making room took, and the slowest replay's processor time."""
    policy = POLICIES[BASELINE if trial == BASELINE else DEFAULT_POLICY]
    room, scores, slowest = Room(TRIALS[trial], tally=Counter()), [], 0.0
    for nodes in fleets:
        machines, began = shape.identical(H100, nodes), time.process_time()
        with unguarded_gangs() if trial == UNGUARDED_GANGS else nullcontext():
            scores.append(score(Replay(machines, policy(trace), room).play(trace.tasks), machines))
        slowest = max(slowest, time.process_time() - began)
        assert not scores[-1].never_started
        print(f"{trial} on {nodes}: {scores[-1].stranded_gpu_hours:,.0f}", file=sys.stderr)
    return scores, room.tally, slowest


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("philly", type=Path)
    parser.add_argument("--fleets", type=int, nargs="+", default=[80, 86, 92])
    parser.add_argument("--trials", nargs="+", choices=TRIALS, default=list(TRIALS))
    arguments = parser.parse_args()
    trace = read_trace(arguments.philly).as_gangs(H100.board.width).all_movable()
    header = ["Stranded GPU-hours", f"Against {BASELINE}", *SIZES, "Moves", "Redone", "Replay"]
    print(f"| Trial | {' | '.join(header)} |\n|---|{'---:|' * len(header)}")
    base = 0.0
    for trial in sorted(arguments.trials, key=lambda trial: trial != BASELINE):
        scores, tally, seconds = measure(trace, arguments.fleets, trial)
        stranded = sum(each.stranded_gpu_hours for each in scores)
        base = stranded if trial == BASELINE else base
        waits = (fmean(each.wait_of(sizes) for each in scores) for sizes in SIZES.values())
        cells = [
            trial,
            f"{stranded:,.0f}",
            f"{stranded / base:.2f}" if base else "-",
            *(f"{wait / HOUR:.1f} h" for wait in waits),
            f"{tally['moves']:,}",
            f"{tally['redone_gpu_hours']:,}",
            f"{seconds:.0f} s",
        ]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
