"""Plays histories of the real extender and plugin under faults, on a virtual clock."""

import argparse
import gc
import sys
import time
from collections import Counter

from tests.simulation.history import FEATURES, History


def _features(text):
    names = list(filter(None, text.split(",")))
    if unknown := [name for name in names if name not in FEATURES]:
        raise argparse.ArgumentTypeError(f"no {unknown[0]}; choose from {', '.join(FEATURES)}")
    return names


def _arguments():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first history's seed")
    parser.add_argument("--steps", type=int, default=5000, help="steps with faults, per history")
    parser.add_argument("--histories", type=int, default=1, help="how many seeds, counting up")
    parser.add_argument("--only", type=_features, help="features, in place of the seed's choice")
    parser.add_argument("--trace", action="store_true", help="print every step")
    return parser.parse_args()


def main():
    gc.set_threshold(50_000)
    given, tally = _arguments(), Counter()
    steps = seconds = failures = 0
    for seed in range(given.seed, given.seed + given.histories):
        history = History(seed, given.steps, given.only).play(print if given.trace else None)
        journal = history.journal
        tally += journal.tally
        steps += journal.steps
        seconds += history.seconds
        failures += history.failure is not None
        passed = f"Seed {seed} passes: {journal.steps} steps, digest {journal.digest:08x}"
        print(history.report() if history.failure else passed, flush=True)
    print(", ".join(f"{count} {kind}" for kind, count in sorted(tally.items())))
    totals = f"{steps} steps, {seconds:.0f} s simulated"
    print(f"{failures} of {given.histories} histories failed: {totals}")
    print(f"{time.process_time():.0f} s of CPU", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
