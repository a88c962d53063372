"""The client and the survey, over HTTP against the double."""

import time
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry, Counter

from extender.core.ledger import Ledger
from extender.fabrics.nvlink.client import Controller, ControllerError
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.fabrics.nvlink.wiring_poller import WiringPoller
from extender.runtime.errors import UserError
from extender.runtime.settings import load_settings
from tests.doubles.infra_controller import ATTACH_SECONDS, InfraController


@pytest.fixture
async def world(tmp_path):
    with InfraController() as double:
        world = SimpleNamespace(
            double=double, now=time.time(), leads=True, token=tmp_path / "token"
        )
        extender = SimpleNamespace(
            clock=lambda: world.now,
            leadership=SimpleNamespace(leads=lambda: world.leads),
            signal=lambda: None,
            ledger=Ledger(),
        )
        settings = NvlinkSettings(**double.settings(tmp_path))
        requests = Counter("requests", "", ["method", "status"], registry=CollectorRegistry())
        world.client = Controller(extender, settings, requests)
        world.poller = WiringPoller(extender, settings, world.client)
        world.shared = double.add_partition("shared")
        async with world.client.connected():
            yield world


@pytest.mark.parametrize("spelling", ["nvLinklogicalPartitionId", "nvLinkLogicalPartitionId"])
async def test_every_page_is_read_in_either_spelling(world, spelling):
    world.double.spelling, world.double.largest_page = spelling, 20
    for number in range(30):
        world.double.add_instance(f"Node-{number}", f"rack{number % 2}", world.shared)

    await world.poller.poll()

    islands = [world.poller.island(f"node-{number}") for number in range(30)]
    assert islands == [f"rack0/{world.shared}", f"rack1/{world.shared}"] * 15


async def test_only_what_is_changing_is_polled_between_surveys(world):
    double, poller = world.double, world.poller
    moving, doomed = (double.add_instance(name, "rack", world.shared) for name in "ab")
    await poller.poll()
    double.requests.clear()
    await poller.poll()
    assert not double.requests

    other = double.add_partition("other")
    double.rewire("a", other)
    double.rewire("b", other)
    world.now += 31
    await poller.poll()
    assert poller.changing == {moving, doomed}

    double.advance(ATTACH_SECONDS)
    del double.instances[doomed]
    double.requests.clear()
    await poller.poll()
    assert not poller.changing
    assert poller.island("a") == f"rack/{other}"
    assert {path.rpartition("/")[2] for _, path, _ in double.requests} == {"nvlink-interface"}


async def test_a_node_that_is_only_being_detached_is_changing(world):
    instance = world.double.add_instance("a", "rack", world.shared)
    world.double.interfaces[2]["status"] = "Deleting"

    await world.poller.poll()

    assert "of GPU 2 has been Deleting" in world.poller.wiring(instance).unsettled.describe()


async def test_nothing_is_sent_for_as_long_as_a_429_asks(world):
    world.double.fail("GET", 429, retry_after=7)
    for wait in (6, 2):
        with pytest.raises(ControllerError, match="HTTP 429"):
            await world.client.partitions()
        world.now += wait

    assert len(world.double.requests) == 1
    assert await world.client.partitions()


async def test_nothing_is_written_by_an_extender_that_does_not_lead(world):
    world.leads = False
    with pytest.raises(ControllerError, match="not the leader") as raised:
        await world.client.delete_partition(world.shared)

    assert not raised.value.may_have_happened
    assert not world.double.requests


async def test_a_token_file_may_have_a_bom_and_a_bad_one_is_not_quoted(world):
    world.token.write_text(f"{world.double.token}\r\n", encoding="utf-8-sig")
    assert await world.client.partitions()

    world.token.write_text("top\nsecret")
    with pytest.raises(ControllerError, match="a token on one line") as raised:
        await world.client.partitions()
    assert "secret" not in str(raised.value)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"org": ""}, "also needs org"),
        ({"url": None}, "also needs url"),
        ({"gang_partitions": True}, "also needs cluster"),
        ({"url": "http://nico.example.com"}, "use https"),
    ],
)
def test_half_a_configuration_is_refused(world, tmp_path, change, complaint):
    with pytest.raises(UserError, match=complaint):
        load_settings(NvlinkSettings, None, **world.double.settings(tmp_path) | change)
