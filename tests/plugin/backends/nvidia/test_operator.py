"""Both backends on a host that is laid out as the GPU Operator lays it out."""

import json

import pytest

from tests.doubles.gpu_operator import LIBRARY_FOLDER, SPEC
from tests.doubles.nvml import uuid_of

A, B, NEW = "0000:19:00.0", "0000:3b:00.0", "0000:e1:00.0"
UNDER_THE_OPERATOR = {"gpu_operator": True, "nvml_library": "libnvidia-ml.so.1"}


@pytest.fixture
def operator(bench):
    return bench.server(driver="nvidia").install_operator()


def spec(bench):
    return json.loads((bench.hgx.host.cdi / SPEC).read_text())


def mounted(bench):
    return {mount["hostPath"] for mount in spec(bench)["containerEdits"]["mounts"]}


def runs(bench):
    return len((bench.hgx.nvml.folder / "ctk_runs").read_text())


async def offered(backend):
    found = await backend.discover()
    return set() if found.blocked else {d.id for d in found.topology.devices} - set(found.withheld)


async def test_a_container_gets_a_cdi_name_whose_spec_has_the_hosts_paths(bench, operator):
    backend = bench.nvml(**UNDER_THE_OPERATOR)
    assert len(await offered(backend)) == 8
    edits = backend.container_edits([uuid_of(B)])
    assert edits.cdi_devices == [f"k8s.device-plugin.nvidia.com/gpu={uuid_of(B)}"]
    assert edits.variables == {"NVIDIA_VISIBLE_DEVICES": "void"}
    devices = {
        each["name"]: each["containerEdits"]["deviceNodes"] for each in spec(bench)["devices"]
    }
    assert devices.keys() == set(map(uuid_of, bench.hgx.host.modules))
    own = {"path": "/dev/nvidia1", "hostPath": "/run/nvidia/driver/dev/nvidia1"}
    assert devices[uuid_of(B)] == [own]
    assert f"/run/nvidia/driver/{LIBRARY_FOLDER}/libcuda.so.580.82.07" in mounted(bench)
    await backend.discover()
    assert runs(bench) == 1


async def test_the_default_injection_closes_a_node_whose_operator_uses_cdi(bench, operator):
    assert "set gpu_operator" in (await bench.nvml().discover()).blocked


@pytest.mark.parametrize("fabric", [False, True])
async def test_the_driver_is_let_go_for_an_upgrade_and_the_new_one_is_used(bench, operator, fabric):
    with_fabric = {"runtime": "container", "library": "libnvfm.so.1", **UNDER_THE_OPERATOR}
    backend = bench.fabric_manager(**with_fabric) if fabric else bench.nvml(**UNDER_THE_OPERATOR)
    well = await backend.discover()
    assert (well.blocked, well.withheld) == (None, {})
    assert bench.hgx.nvml.is_held_open(A)
    operator.stop_validator()
    closed = await backend.discover()
    assert "driver is not ready" in closed.blocked
    assert closed.topology == well.topology
    assert not bench.hgx.nvml.is_held_open(A)
    operator.stop_driver()
    assert (await backend.discover()).blocked
    operator.start_driver("590.44.01")
    assert await backend.discover() == well
    assert {path.rpartition(".so.")[2] for path in mounted(bench)} == {"590.44.01"}


async def test_a_driver_replaced_between_two_looks_is_loaded_afresh(bench, operator):
    backend = bench.nvml(**UNDER_THE_OPERATOR)
    await backend.discover()
    operator.stop_driver()
    operator.start_driver("590.44.01")
    (operator.driver / LIBRARY_FOLDER / "libnvidia-ml.so.590.44.01").write_text("no library")
    assert "cannot load NVML" in (await backend.discover()).blocked


async def test_the_spec_follows_reboots_new_gpus_and_a_reloaded_module(bench, operator):
    backend = bench.nvml(composable=True, **UNDER_THE_OPERATOR)
    await backend.discover()
    (bench.hgx.host.cdi / SPEC).unlink()
    assert len(await offered(backend)) == len(spec(bench)["devices"]) == 8
    bench.hgx.attach(NEW)
    (operator.driver / "dev/nvidia8").touch()
    assert uuid_of(NEW) in await offered(backend)
    before = runs(bench)
    (operator.driver / "dev/nvidia-uvm").write_text("another major number")
    await backend.discover()
    assert runs(bench) == before + 1


async def test_a_lost_gpu_does_not_cost_the_others_their_spec(bench, operator):
    bench.hgx.nvml.set(A, "lost")
    assert len(await offered(bench.nvml(**UNDER_THE_OPERATOR))) == 7


@pytest.mark.parametrize(
    ("switch", "reason"), [("ctk_fails", "version mismatch"), ("ctk_hangs", "did not answer")]
)
async def test_no_gpu_is_offered_until_its_spec_is_generated(bench, operator, switch, reason):
    (bench.hgx.nvml.folder / switch).touch()
    backend = bench.nvml(call_timeout=2, **UNDER_THE_OPERATOR)
    withheld = (await backend.discover()).withheld
    assert len(withheld) == 8
    assert reason in withheld[uuid_of(A)]
    (bench.hgx.nvml.folder / switch).unlink()
    assert await offered(backend) == set()
    bench.now += 30
    assert len(await offered(backend)) == 8


async def test_a_toolkit_that_comes_after_the_driver_is_used_at_once(bench, operator):
    for name in ("nvidia-ctk", "nvidia-ctk.real"):
        (operator.toolkit / name).unlink()
    backend = bench.nvml(**UNDER_THE_OPERATOR)
    assert "wait for the container toolkit" in (await backend.discover()).withheld[uuid_of(A)]
    operator.install_toolkit()
    assert len(await offered(backend)) == 8


async def test_device_nodes_come_from_the_driver_container(bench, operator):
    extra = {"mounts": ["/run/nvidia/driver/usr:/usr/local/nvidia"]}
    backend = bench.nvml(injection="device-nodes", extra=extra, **UNDER_THE_OPERATOR)
    assert len(await offered(backend)) == 8
    nodes = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia1")
    paths = backend.container_edits([uuid_of(B)]).host_paths
    assert paths == {node: f"/run/nvidia/driver{node}" for node in nodes}


async def test_loaded_modules_turn_on_gds_rdma_and_gdrcopy(bench, operator):
    host = bench.hgx.host
    for module in ("nvidia_fs", "gdrdrv"):
        host.write(f"/sys/module/{module}/refcnt")
    for file in ("dev/nvidia-fs0", "dev/gdrdrv", "etc/cufile.json"):
        host.write(f"/run/nvidia/driver/{file}")
    host.write("/dev/infiniband/uverbs0")
    backend = bench.nvml(gdrcopy=False, **UNDER_THE_OPERATOR)
    assert len(await offered(backend)) == 8
    edits = backend.container_edits([uuid_of(A)])
    assert edits.variables.keys() == {"NVIDIA_VISIBLE_DEVICES", "NVIDIA_GDS", "NVIDIA_MOFED"}
    assert edits.device_nodes == ["/dev/nvidia-fs0", "/dev/infiniband/uverbs0"]
    assert edits.host_paths == {"/dev/nvidia-fs0": "/run/nvidia/driver/dev/nvidia-fs0"}
    assert edits.mounts == [("/run/nvidia/driver/etc/cufile.json", "/etc/cufile.json", True)]
