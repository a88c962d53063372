import json

import pytest

from tests.doubles.sysfs import SERVERS


def modules(discover):
    assert discover.blocked is None
    return {device.pci: device.module for device in discover.topology.devices}


@pytest.mark.report(38)
@pytest.mark.parametrize("server", SERVERS)
@pytest.mark.parametrize("source", ["file", "fabric", "registers", "nvml"])
async def test_partitions_are_joined_on_module_ids_from_any_source(bench, server, source):
    hgx = bench.server(server, driver="nvidia" if source == "nvml" else "vfio-pci")
    settings = {} if source == "file" else {"module_map": None}
    if source == "fabric":
        hgx.fm.fill_bus_ids(hgx.host.modules)
    if source == "registers":
        hgx.host.strap_pins()
    discover = await bench.fabric_manager(
        read_registers=source == "registers", **settings
    ).discover()
    assert modules(discover) == SERVERS[server]
    assert {p.id: set(p.devices) for p in discover.topology.partitions} == {
        number: hgx.kata_ids(number) for number in range(15)
    }


@pytest.mark.report(38)
async def test_with_no_map_the_node_is_blocked_and_told_how_to_get_one(bench):
    bench.server().host.strap_pins()
    discover = await bench.fabric_manager(module_map=None).discover()
    assert discover.topology is None
    assert "nvidia-smi -q" in discover.blocked


@pytest.mark.report(38)
async def test_a_map_of_gpu_indices_is_refused_and_not_remembered(bench):
    host = bench.server().host
    host.map_file.write_text(json.dumps({pci: index for index, pci in enumerate(host.modules)}))
    assert "not GPU indices" in (await bench.fabric_manager().discover()).blocked
    assert "unknown" in (await bench.fabric_manager(module_map=None).discover()).blocked


@pytest.mark.report(38)
async def test_nvml_outranks_a_file_that_contradicts_it(bench):
    host = bench.server(driver="nvidia").host
    host.map_file.write_text(json.dumps({pci: n for n, pci in enumerate(host.modules, 1)}))
    backend = bench.fabric_manager(runtime="container")
    assert modules(await backend.discover()) == host.modules
    assert "but NVML says 2" in str(backend.finding.bad_file)


async def test_a_map_that_appears_unblocks_the_node_with_no_restart(bench):
    host = bench.server().host
    saved = host.map_file.rename(host.folder / "aside")
    backend = bench.fabric_manager()
    assert "cannot read" in (await backend.discover()).blocked
    saved.rename(host.map_file)
    assert modules(await backend.discover()) == host.modules


async def test_what_nvml_told_before_the_gpus_left_the_driver_outlasts_a_reboot(bench):
    hgx = bench.server(driver="nvidia")
    discover = await bench.fabric_manager(module_map=None).discover()
    assert set(discover.withheld.values()) == {"it is bound to nvidia; bind it to vfio-pci"}
    assert not hgx.nvml.is_held_open(hgx.host.address_of(1))
    hgx.host.reboot()
    for address in hgx.host.modules:
        hgx.host.bind(address, "vfio-pci")
        hgx.nvml.remove(address)
    discover = await bench.fabric_manager(module_map=None).discover()
    assert (modules(discover), discover.withheld) == (hgx.host.modules, {})


@pytest.mark.parametrize("change", ["model", "product", "missing", "moved"])
async def test_a_learned_map_is_dropped_when_the_hardware_has_changed(bench, change):
    host = bench.server().host
    await bench.fabric_manager().discover()
    host.reboot()
    if change == "model":
        for address in host.modules:
            (host.device(address) / "device").write_text("0x2335\n")
    if change == "product":
        (host.sys / "class/dmi/id/product_name").write_text("Another\n")
    if change in ("missing", "moved"):
        host.remove(host.address_of(1))
    if change == "moved":
        host.add("0000:e0:00.0", "vfio-pci")
    assert "unknown" in (await bench.fabric_manager(module_map=None).discover()).blocked


async def test_a_file_that_turns_bad_does_not_stop_a_node_that_knows_its_map(bench):
    host = bench.server().host
    backend = bench.fabric_manager()
    await backend.discover()
    host.map_file.write_text("{oops")
    assert modules(await backend.discover()) == host.modules
    assert "neither JSON nor YAML" in str(backend.finding.bad_file)


async def test_the_first_version_of_the_state_file_still_opens(bench):
    host = bench.server().host
    gpus = [{"pci": pci, "model": "2330", "module": n} for pci, n in host.modules.items()]
    bench.state_dir.mkdir()
    saved = {"version": 1, "boot": "earlier", "product": "HGX Test", "gpus": gpus}
    (bench.state_dir / "nvidia-board.json").write_text(json.dumps(saved))
    assert modules(await bench.fabric_manager(module_map=None).discover()) == host.modules


async def test_a_damaged_state_file_is_learned_again(bench):
    host = bench.server().host
    bench.state_dir.mkdir()
    (bench.state_dir / "nvidia-board.json").write_bytes(b"\xff{")
    await bench.fabric_manager().discover()
    assert modules(await bench.fabric_manager(module_map=None).discover()) == host.modules


async def test_registers_are_not_read_under_a_guest(bench):
    host = bench.server().host
    host.strap_pins()
    host.spawn(70, "/dev/vfio/40")
    backend = bench.fabric_manager(module_map=None, read_registers=True)
    assert "while a VM uses" in (await backend.discover()).blocked
    host.end(70)
    assert modules(await backend.discover()) == host.modules
    assert (host.device(host.address_of(1)) / "power/control").read_text() == "auto"


async def test_registers_of_a_sleeping_gpu_are_not_believed(bench):
    host = bench.server().host
    host.strap_pins()
    (host.device(host.address_of(4)) / "resource0").write_bytes(b"\xff" * 0x40000)
    discover = await bench.fabric_manager(module_map=None, read_registers=True).discover()
    assert "do not answer" in discover.blocked


async def test_a_top_tray_counts_its_modules_from_nine(bench):
    hgx = bench.server(board="hgx-a100-8gpu-top-tray")
    hgx.fm.fill_bus_ids({address: module + 8 for address, module in hgx.host.modules.items()})
    discover = await bench.fabric_manager(module_map=None).discover()
    assert set(modules(discover).values()) == set(range(9, 17))
    assert len(discover.topology.partitions) == 15
