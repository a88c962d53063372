import pytest

from tests.doubles.nvml import ON_SWITCH, uuid_of

A, B, C, D = (f"0000:{bus}:00.0" for bus in ("19", "3b", "4c", "5d"))


def ids(discover):
    assert discover.blocked is None
    return [device.id for device in discover.topology.devices]


def is_valid(discover, *addresses):
    layout = discover.topology.to_layout()
    return layout.board.is_valid(layout.mask(map(uuid_of, addresses)))


async def test_on_a_switch_any_set_is_valid(bench):
    host = bench.server(driver="nvidia").host
    discover = await bench.nvml().discover()
    assert ids(discover) == [uuid_of(address) for address in host.modules]
    assert {each.pci: each.module for each in discover.topology.devices} == host.modules
    assert [mesh.sizes for mesh in discover.topology.meshes] == [(1, 2, 3, 4, 5, 6, 7, 8)]
    assert (discover.topology.resource, discover.withheld) == ("nvidia.com/gpu", {})


@pytest.mark.report(36)
async def test_bridges_decide_the_pairs_even_while_one_is_down(bench):
    hgx = bench.server(None)
    for one, other in [(A, C), (C, A), (B, D), (D, B)]:
        hgx.attach(one, [other] * 12)
    backend = bench.nvml()
    discover = await backend.discover()
    assert is_valid(discover, A, C) and is_valid(discover, A, B, C, D)
    assert not is_valid(discover, A, B)
    for address in (A, C):
        hgx.nvml.set(address, "links", "down " * 12)
    for _ in range(12):
        later = await backend.discover()
    assert later.topology == discover.topology
    assert later.withheld == dict.fromkeys(map(uuid_of, (A, C)), "12 of its 12 NVLinks are down")


@pytest.mark.parametrize(
    ("injection", "visible", "nodes", "cdi"),
    [
        ("variable", uuid_of(B), (), ()),
        ("cdi", "void", (), [f"nvidia.com/gpu={uuid_of(B)}"]),
        ("device-nodes", uuid_of(B), ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia1"], ()),
    ],
)
async def test_a_container_gets_its_own_gpus_only(bench, injection, visible, nodes, cdi):
    bench.server(driver="nvidia")
    backend = bench.nvml(injection=injection, host_root=None)
    await backend.discover()
    grant = backend.container_edits([uuid_of(B)])
    assert grant.variables == {"NVIDIA_VISIBLE_DEVICES": visible}
    assert (grant.device_nodes, grant.cdi_devices) == ([*nodes], [*cdi])


@pytest.mark.report(27)
@pytest.mark.parametrize("bad", [48, 109])
async def test_a_critical_xid_withholds_for_a_quiet_period_and_an_applications_does_not(bench, bad):
    nvml = bench.server(driver="nvidia").nvml
    backend = bench.nvml(xid_quiet_period="10m")
    await backend.discover()
    for xid in (13, 31, 43, 45, 68, 94):
        nvml.raise_xid(A, xid)
    nvml.raise_xid(B, bad)
    reason = f"critical Xid {bad}; it returns after 600 s without another"
    assert (await backend.discover()).withheld == {uuid_of(B): reason}
    bench.now += 500
    nvml.raise_xid(B, bad)
    await backend.discover()
    bench.now += 599
    assert list((await backend.discover()).withheld) == [uuid_of(B)]
    bench.now += 1
    assert (await backend.discover()).withheld == {}


@pytest.mark.report(27)
@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("recovery", 1, "needs a reset"),
        ("recovery", 2, "needs a reboot"),
        ("recovery", 6, "needs a bus reset"),
        ("remap", "pending", "reset to remap"),
        ("remap", "failed", "could not be remapped"),
        ("lost", "", "NVML cannot reach it"),
    ],
)
async def test_a_fault_that_needs_a_reset_outlasts_the_quiet_period(bench, name, value, reason):
    nvml = bench.server(driver="nvidia").nvml
    backend = bench.nvml()
    well = await backend.discover()
    assert nvml.is_held_open(B)
    nvml.set(B, name, value)
    nvml.raise_xid(B, 95)
    await backend.discover()
    bench.now += 3600
    discover = await backend.discover()
    assert (discover.topology, list(discover.withheld)) == (well.topology, [uuid_of(B)])
    assert reason in discover.withheld[uuid_of(B)]
    assert not nvml.is_held_open(B), "or it could not be reset"
    nvml.clear(B, name)
    assert await backend.discover() == well
    await backend.discover()
    nvml.raise_xid(A, 79)
    assert list((await backend.discover()).withheld) == [uuid_of(A)]


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("mig", 1, "MIG is enabled"),
        ("fabric", 2, "has not joined the NVSwitch fabric"),
        ("links", "switch " * 16 + "down down", "2 of its 18 NVLinks are down"),
    ],
)
async def test_a_gpu_that_is_unfit_from_the_start_is_withheld(bench, name, value, reason):
    nvml = bench.server(driver="nvidia").nvml
    (nvml.folder / "old_driver").touch()
    nvml.set(B, name, value)
    backend = bench.nvml()
    withheld = (await backend.discover()).withheld
    assert list(withheld) == [uuid_of(B)]
    assert reason in withheld[uuid_of(B)]
    nvml.set(B, name, " ".join(ON_SWITCH) if name == "links" else 0)
    assert (await backend.discover()).withheld == {}


async def test_a_gpu_is_lost_even_if_only_a_call_that_reaches_its_memory_says_so(bench):
    bench.server(driver="nvidia").nvml.set(B, "remap", "lost")
    assert (await bench.nvml().discover()).withheld == {uuid_of(B): "it has fallen off the bus"}


async def test_a_module_that_leaves_the_bus_stays_listed(bench):
    hgx = bench.server(driver="nvidia")
    backend = bench.nvml()
    well = await backend.discover()
    hgx.host.fall_off_bus(A)
    hgx.nvml.set(A, "lost")
    hgx.detach(B)
    discover = await backend.discover()
    assert ids(discover) == ids(well)
    assert discover.withheld == dict.fromkeys(map(uuid_of, (A, B)), "it has fallen off the bus")


@pytest.mark.parametrize("composable", [False, True])
async def test_gpus_come_and_go_with_no_restart(bench, composable):
    hgx = bench.server(None)
    (hgx.nvml.folder / "no_driver").touch()
    backend = bench.nvml(composable=composable)
    assert ids(await backend.discover()) == []
    (hgx.nvml.folder / "no_driver").unlink()
    hgx.attach(B)
    assert ids(await backend.discover()) == [uuid_of(B)]
    hgx.attach(A)
    discover = await backend.discover()
    assert ids(discover) == [uuid_of(A), uuid_of(B)]
    assert is_valid(discover, A, B)
    await backend.still_open([uuid_of(A)])
    assert hgx.nvml.is_held_open(A) != composable
    hgx.detach(A)
    assert ids(await backend.discover()) == [uuid_of(B)]
    hgx.detach(B)
    assert ids(await backend.discover()) == []


async def test_a_gpu_with_a_context_is_open(bench):
    nvml = bench.server(driver="nvidia").nvml
    backend = bench.nvml()
    nvml.set(A, "processes", 2)
    assert (await backend.discover()).open == {uuid_of(A)}
    nvml.set(A, "processes", 0)
    assert await backend.still_open([uuid_of(A)]) == set()


@pytest.mark.parametrize(
    ("switch", "cause"), [("hang", "NVML did not answer"), ("no_driver", "Driver Not Loaded")]
)
async def test_a_failing_driver_blocks_the_node_and_keeps_its_devices(bench, switch, cause):
    nvml = bench.server(driver="nvidia").nvml
    backend = bench.nvml(composable=True, call_timeout=2)
    well = await backend.discover()
    (nvml.folder / switch).touch()
    discover = await backend.discover()
    assert cause in discover.blocked
    assert discover.topology == well.topology
    (nvml.folder / switch).unlink()
    assert await backend.discover() == well
