"""End-to-end tests run every component as the chart's own account, under the chart's policies."""

import pytest

from tests.deploy.accounts import GuardedLab, GuardedPlane


@pytest.fixture(scope="session")
def guarded_plane():
    with GuardedPlane() as plane:
        yield plane


@pytest.fixture
def lab(guarded_plane, enter_lab):
    return enter_lab(GuardedLab(guarded_plane))
