"""A pytest plugin that writes down how each test ended, telling a verdict from an accident."""

import json
import re
from pathlib import Path

import pytest

import extender
from extender.lab.errors import WaitTimeout
from extender.plugin.allocator import Refused

RECORD = "outcomes.jsonl"

# A refusal is the plugin's answer to the kubelet, and fails the pod that the test was admitting.
_VERDICTS = (AssertionError, WaitTimeout, Refused)
_PRODUCT_FRAME = re.compile(r'/extender/\S+\.py\\?", line \d+')  # Of a traceback, in text or JSON.


def pytest_configure(config):
    if not Path(extender.__file__).is_relative_to(config.rootpath):
        raise pytest.UsageError(f"{extender.__file__} is not in the copy, {config.rootpath}")


@pytest.hookimpl(wrapper=True, tryfirst=True)  # Outermost, so the lab has added its logs.
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call" or not report.passed:
        ending, detail = "passed", ""
        if call.excinfo:
            ending = "failed" if _is_verdict(call, report) else "broke"
            detail = call.excinfo.exconly().splitlines()[0]
        with (item.config.rootpath / RECORD).open("a") as record:
            print(json.dumps([item.nodeid, ending, detail]), file=record)
    return report


def _is_verdict(call, report):
    functions = [entry.name for entry in call.excinfo.traceback]
    crashed = any(_PRODUCT_FRAME.search(text) for _, text in report.sections)
    if call.when != "call" or crashed or "wait_ready" in functions:
        return False
    return (
        call.excinfo.errisinstance(_VERDICTS)
        or functions[-1] == "hold_true"
        or "DID NOT RAISE" in call.excinfo.exconly()
    )
