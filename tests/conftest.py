"""Fixtures for any test that needs a cluster. See docs/lab.md."""

import gc
from contextlib import ExitStack

import pytest
from hypothesis import HealthCheck, settings

from extender.lab import ControlPlane, Lab
from tests.deploy.release import Release

settings.register_profile(
    "repeatable",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")

LAB = pytest.StashKey[Lab]()


@pytest.fixture(scope="session")
def control_plane():
    """One per pytest worker."""
    with ControlPlane() as plane:
        yield plane


@pytest.fixture
def enter_lab(request):
    """Makes a lab this test's own: its logs follow a failure, and it is cleaned up afterwards."""

    def enter(lab):
        request.node.stash[LAB] = lab
        stack.enter_context(lab)
        stack.callback(_revive, lab.plane)
        return lab

    with ExitStack() as stack:
        yield enter


def _revive(plane):
    """A test may have stopped these on purpose, and the next one needs them."""
    for process in (plane.etcd, plane.apiserver):
        if process.running:
            process.thaw()
        else:
            process.start()


@pytest.fixture
def lab(control_plane, enter_lab):
    """An empty cluster, whose components have the administrator's rights."""
    return enter_lab(Lab(control_plane))


@pytest.fixture
def release(control_plane, enter_lab):
    """An empty cluster, `release.lab`, for Helm to install the chart in."""
    with Release(enter_lab(Lab(control_plane))) as release:
        yield release


@pytest.fixture
def no_collector():
    """The extender makes a full collection only every few hours, so a cycle is nearly a leak."""
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown" and LAB in item.stash:
        tails = item.stash[LAB].log_tails()
        report.sections += [(f"End of the {name} log", tail) for name, tail in tails.items()]
    return report
