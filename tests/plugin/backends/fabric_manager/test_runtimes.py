import json
import shutil

import pytest

from tests.doubles.nvml import uuid_of
from tests.doubles.sysfs import AUDIO


def ids(discover):
    return [device.id for device in discover.topology.devices]


def cdi_nodes(host):
    spec = json.loads((host.cdi / "fabricfit-nvidia.com-pgpu.json").read_text())
    assert (spec["cdiVersion"], spec["kind"]) == ("0.5.0", "nvidia.com/pgpu")
    return {
        device["name"]: [node["path"] for node in device["containerEdits"]["deviceNodes"]]
        for device in spec["devices"]
    }


async def test_kata_names_gpus_by_group_and_leaves_out_switches_and_other_cards(bench):
    host = bench.server().host
    host.add("0000:02:00.0", "vfio-pci", model="0x27b8")
    backend = bench.fabric_manager()
    discover = await backend.discover()
    assert ids(discover) == [str(group) for group in range(40, 48)]
    assert (discover.topology.resource, discover.withheld) == ("nvidia.com/pgpu", {})
    grant = backend.container_edits(["41", "40"])
    assert grant.device_nodes == ["/dev/vfio/vfio", "/dev/vfio/41", "/dev/vfio/40"]
    assert (grant.permissions, grant.variables, grant.cdi_devices) == ("mrw", {}, ())
    assert cdi_nodes(host) == {
        name: ["/dev/vfio/vfio", f"/dev/vfio/{name}"] for name in ids(discover)
    }


async def test_kata_with_iommufd_names_gpus_by_their_own_node(bench):
    host = bench.server(iommufd=True).host
    backend = bench.fabric_manager()
    assert ids(await backend.discover()) == list("01234567")
    assert (
        backend.container_edits(["2"]).device_nodes
        == cdi_nodes(host)["2"]
        == ["/dev/vfio/devices/vfio2"]
    )


async def test_an_iommufd_number_that_moves_to_another_gpu_is_not_listed_twice(bench):
    host = bench.server(iommufd=True).host
    first, second = list(host.modules)[:2]
    backend = bench.fabric_manager()
    await backend.discover()
    host.bind(first, None)
    assert list((await backend.discover()).withheld) == ["0"]
    host.bind(second, "vfio-pci")
    discover = await backend.discover()
    assert (ids(discover)[:2], list(discover.withheld)) == ([first, "0"], [first])


async def test_a_spec_that_was_deleted_is_written_again(bench):
    host = bench.server().host
    backend = bench.fabric_manager()
    await backend.discover()
    next(host.cdi.iterdir()).unlink()
    await backend.discover()
    assert len(cdi_nodes(host)) == 8


async def test_an_earlier_plugins_spec_is_never_doubled_and_never_trusted_blindly(bench):
    host = bench.server().host
    host.cdi.mkdir()
    earlier = host.cdi / "nvidia.com-pgpu.yaml"
    earlier.write_text(
        "cdiVersion: 0.5.0\nkind: nvidia.com/pgpu\ndevices:\n"
        "- {name: '40', containerEdits: {deviceNodes: [{path: /dev/vfio/40}]}}\n"
        "- {name: '41', containerEdits: {deviceNodes: [{path: /dev/vfio/47}]}}\n"
    )
    backend = bench.fabric_manager()
    discover = await backend.discover()
    assert discover.withheld == {"41": f"{earlier} gives it other device nodes; delete that file"}
    assert sorted(cdi_nodes(host)) == ["42", "43", "44", "45", "46", "47"]
    earlier.unlink()
    assert (await backend.discover()).withheld == {}
    assert len(cdi_nodes(host)) == 8


async def test_a_stale_spec_in_the_static_folder_withholds_its_gpu(bench):
    device = {"name": "41", "containerEdits": {"deviceNodes": [{"path": "/dev/vfio/47"}]}}
    spec = {"kind": "nvidia.com/pgpu", "devices": [device]}
    bench.server().host.write("/etc/cdi/old.json", json.dumps(spec))
    assert list((await bench.fabric_manager().discover()).withheld) == ["41"]


async def test_kubevirt_does_without_iommufd_where_the_kernel_has_no_nodes_for_it(bench):
    host = bench.server().host
    host.write("/dev/iommu")
    shutil.rmtree(host.dev / "vfio/devices", ignore_errors=True)
    backend = bench.fabric_manager(runtime="kubevirt")
    assert (await backend.discover()).withheld == {}
    nodes = backend.container_edits(["0000:19:00.0"]).device_nodes
    assert nodes == ["/dev/vfio/vfio", "/dev/vfio/40"]


async def test_kata_is_blocked_while_its_spec_cannot_be_written(bench):
    bench.server().host.cdi.write_text("a file")
    assert "cannot write the CDI spec" in (await bench.fabric_manager().discover()).blocked


async def test_kubevirt_gets_the_gpus_addresses_and_the_whole_groups_nodes(bench):
    host = bench.server(iommufd=True).host
    host.add("0000:19:00.1", "vfio-pci", kind=AUDIO, group="40")
    backend = bench.fabric_manager("nvidia.com/GH100_H100-SXM5", runtime="kubevirt")
    assert ids(await backend.discover()) == list(host.modules)
    grant = backend.container_edits(["0000:19:00.0", "0000:3b:00.0"])
    assert grant.variables == {
        "PCI_RESOURCE_NVIDIA_COM_GH100_H100-SXM5": "0000:19:00.0,0000:3b:00.0"
    }
    own = ["vfio/40", "vfio/41", *(f"vfio/devices/vfio{number}" for number in (0, 1, 8))]
    assert set(grant.device_nodes) == {f"/dev/{name}" for name in ["iommu", "vfio/vfio", *own]}
    assert not host.cdi.exists()


@pytest.mark.report(27)
async def test_containers_get_uuids_and_the_drivers_view_of_health(bench):
    hgx = bench.server(driver="nvidia")
    backend = bench.fabric_manager(runtime="container", module_map=None)
    discover = await backend.discover()
    first, second = ids(discover)[:2]
    assert ids(discover) == [uuid_of(address) for address in hgx.host.modules]
    assert discover.topology.resource == "nvidia.com/gpu"
    assert backend.container_edits([first]).variables == {"NVIDIA_VISIBLE_DEVICES": first}
    hgx.nvml.raise_xid("0000:19:00.0", 48)
    hgx.nvml.set("0000:3b:00.0", "processes", 1)
    assert await backend.still_open([first, second]) == {second}
    assert list((await backend.discover()).withheld) == [first]
    bench.now += 600
    assert (await backend.discover()).withheld == {}


@pytest.mark.report(27)
@pytest.mark.parametrize(
    ("harm", "mend", "reason"),
    [
        (lambda h, a: h.fall_off_bus(a), lambda h, a: h.answer_again(a), "fallen off the bus"),
        (lambda h, a: h.remove(a), lambda h, a: h.add(a, "vfio-pci", numa=0), "fallen off the bus"),
        (lambda h, a: h.bind(a, None), lambda h, a: h.bind(a, "vfio-pci"), "bound to no driver"),
        (
            lambda h, a: (h.dev / "vfio/42").unlink(),
            lambda h, a: h.bind(a, "vfio-pci"),
            "/dev/vfio/42 is missing",
        ),
        (
            lambda h, a: h.add("0000:4c:00.1", "snd_hda_intel", kind=AUDIO, group="42"),
            lambda h, a: h.bind("0000:4c:00.1", None),
            "bound to snd_hda_intel",
        ),
    ],
)
async def test_a_faulty_gpu_keeps_its_id_and_returns_with_the_cause(bench, harm, mend, reason):
    host = bench.server().host
    backend = bench.fabric_manager()
    well = await backend.discover()
    harm(host, "0000:4c:00.0")
    for each in (backend, bench.fabric_manager(module_map=None)):
        discover = await each.discover()
        assert (ids(discover), discover.topology.partitions) == (
            ids(well),
            well.topology.partitions,
        )
        assert list(discover.withheld) == ["42"]
        assert reason in discover.withheld["42"]
    mend(host, "0000:4c:00.0")
    assert await backend.discover() == well


async def test_a_gpu_missing_since_boot_is_withheld_and_the_rest_serve(bench):
    bench.server().host.remove("0000:4c:00.0")
    discover = await bench.fabric_manager().discover()
    assert discover.withheld == {"0000:4c:00.0": "it has fallen off the bus"}


async def test_gpus_that_share_an_iommu_group_are_withheld(bench):
    host = bench.server().host
    host.remove("0000:3b:00.0")
    host.add("0000:3b:00.0", "vfio-pci", group="40")
    discover = await bench.fabric_manager().discover()
    assert list(discover.withheld) == ["0000:19:00.0", "0000:3b:00.0"]
    assert "enable ACS" in discover.withheld["0000:19:00.0"]


@pytest.mark.report(27)
async def test_failed_links_withhold_their_gpu_until_the_service_finds_them_well(bench):
    hgx = bench.server(board="hgx-a100-8gpu")
    hgx.fm.fill_bus_ids(hgx.host.modules)
    hgx.fm.fail_links("0000:4c:00.0", module=1, ports=[2, 3])
    backend = bench.fabric_manager(module_map=None)
    discover = await backend.discover()
    assert discover.withheld == {"42": "Fabric Manager found its NVLinks 2, 3 failed"}
    assert {p.id for p in discover.topology.partitions} == {
        number for number, gpus in hgx.fm.table.items() if 1 not in gpus
    }
    hgx.fm.repair()
    assert (await backend.discover()).withheld == {}
    hgx.fm.fail_links("0000:4c:00.0", module=1, ports=[2])
    assert set((await backend.discover()).unavailable) == {1, 7, 11, 19}


async def test_a_gpu_is_open_through_its_group_or_its_own_node(bench):
    host = bench.server().host
    host.spawn(70, "/dev/vfio/vfio", "/dev/vfio/41")
    backend = bench.fabric_manager()
    assert (await backend.discover()).open == {"41"}
    host.spawn(71, "/dev/vfio/devices/vfio5")
    assert await backend.still_open(["40", "45"]) == {"45"}
    host.end(70)
    assert await backend.still_open(["41"]) == set()
