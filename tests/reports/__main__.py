"""Takes away the fix for each field report in a scratch copy, and checks that a test notices."""

import argparse
import sys
from concurrent.futures import ThreadPoolExecutor
from textwrap import shorten

from tests.reports.catalogue import CHECKOUT, REPORTS, read_regressions
from tests.reports.trial import copy_of, judge, run_tests


def read_options():
    parser = argparse.ArgumentParser(prog="python -m tests.reports", description=__doc__)
    parser.add_argument("reports", nargs="*", type=int, metavar="N", help="default: all")
    parser.add_argument(
        "--jobs", type=int, default=4, help="runs at once; one that fails by a wait is mostly idle"
    )
    options = parser.parse_args()
    if unknown := sorted(set(options.reports).difference(REPORTS)):
        parser.error(f"there is no report {unknown[0]}; they run from 1 to {REPORTS[-1]}")
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    return options


def try_all(checkout, regressions, jobs):
    """Prints each verdict, and returns how many regressions were caught."""
    pool, caught = ThreadPoolExecutor(jobs), 0
    try:
        without = pool.submit(run_tests, checkout, sorted({each.test for each in regressions}))
        trials = [pool.submit(run_tests, checkout, [each.test], each) for each in regressions]
        for regression, trial in zip(regressions, trials, strict=True):
            try:
                word, evidence = judge(regression.test, without.result(), trial.result())
            except LookupError as error:
                word, evidence = "STALE", str(error)
            caught += word == "caught"
            print(f"{regression.report:2} {word:8} {regression.fault}")
            print(f"{'':11} {shorten(evidence, 240)}", flush=True)
    finally:
        pool.shutdown(cancel_futures=True)
    return caught


def main():
    options = read_options()
    chosen = [each for each in read_regressions() if each.report in (options.reports or REPORTS)]
    print(f"Trying {len(chosen)} regressions, and their tests without them", flush=True)
    with copy_of(CHECKOUT) as snapshot:  # Edits made meanwhile must not come between two runs.
        caught = try_all(snapshot, chosen, options.jobs)
    print(f"{caught} of {len(chosen)} regressions were caught")
    return caught < len(chosen)


if __name__ == "__main__":
    sys.exit(main())
