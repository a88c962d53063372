"""Fixtures for any test that needs a cluster. See docs/lab.md."""

import pytest
from hypothesis import HealthCheck, settings

from extender.lab import ControlPlane, Lab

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
def lab(control_plane, request):
    """An empty cluster. Whatever the test starts in it is stopped afterwards."""
    with Lab(control_plane) as lab:
        request.node.stash[LAB] = lab
        yield lab
        # A test may have stopped these on purpose, and the next one needs them.
        for process in (control_plane.etcd, control_plane.apiserver):
            if process.running:
                process.thaw()
            else:
                process.start()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when != "teardown" and LAB in item.stash:
        tails = item.stash[LAB].log_tails()
        report.sections += [(f"End of the {name} log", tail) for name, tail in tails.items()]
    return report
