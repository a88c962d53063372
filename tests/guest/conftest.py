"""One guest, booted when the first test asks for it. See docs/testing-kubelet.md."""

import statistics

import pytest

from extender.lab import ControlPlane, Lab
from tests.conftest import LAB
from tests.guest import debian
from tests.guest.chart_images import ChartImages
from tests.guest.installation import Installation
from tests.guest.machine import Guest, logs_on_error
from tests.guest.node import GpuNode

RELEASES = pytest.StashKey[list]()


@pytest.fixture(scope="session")
def booted(tmp_path_factory):
    """It has a control plane of its own, because the shared one is wiped between tests."""
    debian.install_tools()
    installation = Installation(tmp_path_factory.mktemp("installed"))
    with ControlPlane() as plane, Lab(plane) as lab:
        guest = Guest(lab, installation)
        with logs_on_error(lab):
            guest.power_on()
            lab.start_fabricfit()
            guest.start_node()
        yield GpuNode(lab, guest, installation)


@pytest.fixture(scope="session")
def chart_images(tmp_path_factory):
    debian.install_tools()
    return ChartImages(tmp_path_factory.mktemp("images"))


@pytest.fixture
def kind():
    """A key of hardware.KINDS. Tests choose another by parametrizing this name."""
    return "fabric-manager"


@pytest.fixture
def node(booted, kind, request):
    """An empty node whose plugin serves. After the test, every partition must be released."""
    request.node.stash[LAB] = booted.lab
    booted.fit(kind)
    yield booted
    booted.revive()
    if release := booted.clear():
        request.config.stash.setdefault(RELEASES, []).append(release)


def pytest_collection_modifyitems(items):
    """A change of hardware restarts the plugin, so tests of one kind run together.

    Those with a guest of their own come first, so that two guests never run at once.
    """

    def kind_of(item):
        if "booted" not in item.fixturenames:
            return ""
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return parameters.get("kind", "fabric-manager")

    places = [place for place, item in enumerate(items) if item.get_closest_marker("kubelet")]
    for place, item in zip(places, sorted((items[p] for p in places), key=kind_of), strict=True):
        items[place] = item
        item.add_marker(pytest.mark.timeout(1200))


def pytest_terminal_summary(terminalreporter, config):
    if releases := config.stash.get(RELEASES, None):
        terminalreporter.section(f"seconds until no partition was active ({len(releases)} times)")
        events = ["the last container ended", "the last pod was gone"]
        for event, seconds in zip(events, zip(*releases, strict=True), strict=True):
            figures = f"median {statistics.median(seconds):.1f}, longest {max(seconds):.1f}"
            terminalreporter.line(f"after {event}: {figures}")
