import pytest

from tests.doubles.nvml import uuid_of

A, B = "0000:19:00.0", "0000:3b:00.0"
COMPLETED, UNKNOWN_ERROR = 3, 999
DEGRADED_BANDWIDTH, ROUTE_UNHEALTHY, ALL_FALSE = 0b01, 0b01 << 4, 0b10101010


@pytest.fixture
def nvml(bench):
    hgx = bench.server(driver="nvidia")
    for address in hgx.host.modules:
        hgx.nvml.set(address, "fabric", COMPLETED)
        hgx.nvml.set(address, "health_mask", ALL_FALSE)
    return hgx.nvml


@pytest.mark.parametrize(
    ("version", "name", "value", "reason"),
    [
        (3, "health_summary", 2, "fabric is unhealthy"),
        (2, "health_mask", ROUTE_UNHEALTHY, "fabric is unhealthy"),
        (1, "fabric_status", UNKNOWN_ERROR, "failed to join the fabric"),
        (3, "fabric_error", UNKNOWN_ERROR, "cannot say whether its fabric is healthy"),
    ],
)
async def test_an_unhealthy_fabric_withholds_its_gpu(bench, nvml, version, name, value, reason):
    (nvml.folder / "fabric_version").write_text(str(version))
    nvml.set(B, name, value)
    backend = bench.nvml()
    ((gpu, why),) = (await backend.discover()).withheld.items()
    assert gpu == uuid_of(B)
    assert reason in why
    nvml.clear(B, name)
    assert (await backend.discover()).withheld == {}


async def test_limited_capacity_withholds_only_when_asked(bench, nvml):
    nvml.set(A, "health_summary", 3)
    nvml.set(B, "health_mask", DEGRADED_BANDWIDTH)
    assert (await bench.nvml().discover()).withheld == {}
    strict = await bench.nvml(withhold_limited_fabric=True).discover()
    assert strict.withheld.keys() == {uuid_of(A), uuid_of(B)}


async def test_a_card_with_no_fabric_serves_whatever_nvml_says_of_that(bench):
    hgx = bench.server(None)
    hgx.attach(A)
    hgx.nvml.set(A, "fabric_error", UNKNOWN_ERROR)
    assert (await bench.nvml().discover()).withheld == {}


async def test_a_sleeping_link_is_up_and_one_that_carries_nothing_is_down(bench, nvml):
    nvml.set(A, "links", "asleep " * 18)
    nvml.set(B, "links", "switch " * 17 + "idle")
    assert (await bench.nvml().discover()).withheld == {uuid_of(B): "1 of its 18 NVLinks are down"}


async def test_xids_are_still_heard_while_an_imex_domain_awaits_recovery(bench, nvml):
    nvml.set(A, "recovery", 5)
    backend = bench.nvml()
    for _ in range(2):
        assert "restart nvidia-imex" in (await backend.discover()).withheld[uuid_of(A)]
    nvml.raise_xid(B, 48)
    assert "Xid 48" in (await backend.discover()).withheld[uuid_of(B)]


async def test_under_fabric_manager_only_an_active_partitions_health_counts(bench, nvml):
    nvml.set(A, "health_summary", 2)
    backend = bench.fabric_manager(runtime="container")
    idle = await backend.discover()
    assert idle.withheld == {}
    alone = next(each.id for each in idle.topology.partitions if each.devices == (uuid_of(A),))
    await backend.fabric.activate(alone)
    assert list((await backend.discover()).withheld) == [uuid_of(A)]
