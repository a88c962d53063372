"""Runs tests in a scratch copy of a checkout, with or without a regression."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.reports import witness


class Outcome(NamedTuple):
    test: str
    ending: str  # "passed", "failed" by its own assertion or wait, or "broke" in any other way.
    detail: str


@contextmanager
def copy_of(checkout):
    with tempfile.TemporaryDirectory(prefix="fabricfit-reports-") as folder:
        copy = Path(folder, "checkout").resolve()
        yield shutil.copytree(checkout, copy, ignore=shutil.ignore_patterns(".*", "dist"))


def run_tests(checkout, tests, regression=None):
    with copy_of(checkout) as copy:
        command = [sys.executable, "-m", "pytest", "-q", "-p", witness.__name__, *tests]
        if regression:
            (copy / regression.file).write_text(regression.applied_to(copy))
            command.append("--exitfirst")
        # The path outranks the editable install, also in the processes that a test starts.
        env = os.environ | {"PYTHONPATH": str(copy)}
        run = subprocess.run(command, cwd=copy, env=env, capture_output=True, text=True)
        if not (record := copy / witness.RECORD).exists():
            complaint = " ".join((run.stderr.strip() or run.stdout).splitlines()[-3:])
            return [Outcome(test, "broke", complaint) for test in tests]
        return [Outcome(*json.loads(line)) for line in record.read_text().splitlines()]


def judge(test, without, regressed):
    """A word and the evidence. Only "caught" shows that the test guards the fix."""
    before = [each for each in without if test in (each.test, each.test.partition("[")[0])]
    if not before:
        return "UNPROVEN", "the test did not run without the regression"
    if bad := next((each for each in before if each.ending != "passed"), None):
        return "UNPROVEN", f"the test fails without the regression: {bad.detail}"
    if bad := next((each for each in regressed if each.ending != "passed"), None):
        return "caught" if bad.ending == "failed" else "BROKE", bad.detail
    return "SURVIVED", f"{test} still passes"
