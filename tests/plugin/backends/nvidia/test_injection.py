"""What a container is given, and which GPUs are kept back because it would not get them."""

import pytest
from pydantic import ValidationError

from extender.plugin.backends.fabric_manager.settings import FabricManagerSettings
from extender.plugin.backends.nvidia.containers import Injector
from extender.plugin.backends.nvidia.libnvml import Reading
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.settings import NvidiaSettings
from tests.doubles.hgx import HgxDouble
from tests.doubles.nvml import uuid_of

A, B = "0000:19:00.0", "0000:3b:00.0"
GPU = uuid_of(A)
CONTAINERD, RUNTIME = "/etc/containerd/config.toml", "/etc/nvidia-container-runtime/config.toml"
K3S = "/var/lib/rancher/k3s/agent/etc/containerd/config.toml"
BOTTLEROCKET = """\
accept-nvidia-visible-devices-as-volume-mounts = true
accept-nvidia-visible-devices-envvar-when-unprivileged = false
"""
CHANNEL = "/dev/nvidia-caps-imex-channels/channel0"


@pytest.fixture
def hgx(tmp_path):
    hgx = HgxDouble(tmp_path, None)
    hgx.attach(A)
    hgx.attach(B)
    return hgx


async def inject(hgx, **changes):
    """The faults by UUID, and what a container with the first GPU gets."""
    injector = Injector(NvidiaSettings(**hgx.host.settings() | changes), lambda: 0.0)
    gpus = [Reading(uuid_of(pci), pci, minor=minor) for pci, minor in hgx.nvml.minors.items()]
    return await injector.prepare(gpus), injector.container_edits([GPU])


async def test_a_gpu_attached_after_the_spec_was_written_is_withheld(hgx):
    hgx.write_cdi_spec("/cdi/nvidia.yaml")
    hgx.attach("0000:4c:00.0")
    faults, _ = await inject(hgx, injection="cdi")
    assert list(faults) == [uuid_of("0000:4c:00.0")]
    assert "no CDI spec defines nvidia.com/gpu=" in faults[uuid_of("0000:4c:00.0")]


async def test_a_spec_from_before_the_gpus_were_renumbered_or_the_driver_upgraded_is_refused(hgx):
    hgx.write_cdi_spec("/etc/cdi/nvidia.yaml", mounts=[{"hostPath": "/usr/lib64/libcuda.so.535"}])
    faults, _ = await inject(hgx, injection="cdi")
    assert "/etc/cdi/nvidia.yaml names /usr/lib64/libcuda.so.535" in faults[GPU]
    hgx.host.write("/usr/lib64/libcuda.so.535")
    assert (await inject(hgx, injection="cdi"))[0] == {}
    hgx.nvml.minors = {A: 1, B: 0}
    assert "its device node, /dev/nvidia1" in (await inject(hgx, injection="cdi"))[0][GPU]


async def test_two_specs_clash_in_one_folder_but_the_dynamic_folder_overrides_the_static(hgx):
    hgx.write_cdi_spec("/etc/cdi/nvidia.yaml", mounts=[{"hostPath": "/gone"}])
    hgx.write_cdi_spec("/cdi/nvidia.yaml")
    hgx.host.write("/cdi/broken.yaml", "devices: [")
    assert (await inject(hgx, injection="cdi"))[0] == {}
    hgx.write_cdi_spec("/cdi/second.json")
    assert "both define" in (await inject(hgx, injection="cdi"))[0][GPU]


@pytest.mark.parametrize("changes", [{"host_root": None}, {"verify_injection": False}])
async def test_nothing_is_verified_without_the_hosts_files_or_against_the_owners_word(hgx, changes):
    hgx.host.write(CONTAINERD, "enable_cdi = false")
    assert (await inject(hgx, injection="cdi", **changes))[0] == {}


@pytest.mark.parametrize(
    ("files", "changes", "cause"),
    [
        ({CONTAINERD: "  enable_cdi = false"}, {"injection": "cdi"}, "enable_cdi = false"),
        ({CONTAINERD: "# nvidia\nversion = 2"}, {}, "needs NVIDIA's container runtime"),
        ({CONTAINERD: "[runtimes.nvidia]", K3S: ""}, {}, f"{K3S} does not name"),
        ({RUNTIME: BOTTLEROCKET}, {}, "set injection to volume-mounts"),
        ({RUNTIME: ""}, {"injection": "volume-mounts"}, "lacks accept-nvidia-visible-devices"),
        ({}, {"injection": "device-nodes", "gdrcopy": True}, "no /dev/gdrdrv"),
        ({}, {"injection": "device-nodes", "imex_channels": [0]}, f"no {CHANNEL}"),
        ({}, {"extra": {"mounts": ["/opt/absent"]}}, "no /opt/absent"),
        ({}, {"extra": {"device_nodes": ["/dev/absent*"]}}, "no /dev/absent"),
        ({}, {"extra": {"cdi_devices": ["example.com/nic=all"]}}, "defines example.com/nic=all"),
    ],
)
async def test_what_would_fail_every_container_closes_the_node(hgx, files, changes, cause):
    for path, text in files.items():
        hgx.host.write(path, text)
    with pytest.raises(Problem, match=cause):
        await inject(hgx, **changes)


async def test_a_drop_in_overrides_containerds_main_file(hgx):
    hgx.write_cdi_spec("/cdi/nvidia.yaml")
    hgx.host.write(CONTAINERD, "enable_cdi = false")
    hgx.host.write("/etc/containerd/conf.d/99-nvidia.toml", "enable_cdi = true")
    assert (await inject(hgx, injection="cdi"))[0] == {}


async def test_on_gke_a_container_gets_device_nodes_and_the_drivers_folder(hgx):
    hgx.host.write(CONTAINERD, "version = 2")
    hgx.host.write("/home/kubernetes/bin/nvidia/lib64/libcuda.so.1")
    (hgx.host.dev / "nvidia1").unlink()
    extra = {"mounts": ["/home/kubernetes/bin/nvidia:/usr/local/nvidia"]}
    faults, edits = await inject(hgx, injection="device-nodes", extra=extra)
    assert list(faults) == [uuid_of(B)]
    assert edits.device_nodes == ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia0"]
    assert edits.mounts == [("/home/kubernetes/bin/nvidia", "/usr/local/nvidia", True)]


async def test_on_bottlerocket_gpus_and_channels_are_asked_for_by_mounts(hgx):
    hgx.host.write(RUNTIME, BOTTLEROCKET)
    _, edits = await inject(hgx, injection="volume-mounts", imex_channels=[0])
    folder = "/var/run/nvidia-container-devices"
    assert edits.variables == {"NVIDIA_VISIBLE_DEVICES": folder}
    assert edits.mounts == [("/dev/null", f"{folder}/{name}", True) for name in (GPU, "imex/0")]


async def test_nvidias_runtime_is_asked_for_features_by_variables(hgx):
    _, edits = await inject(hgx, gds=True, mofed=True, gdrcopy=True, imex_channels="0, 1")
    features = dict.fromkeys(["NVIDIA_GDS", "NVIDIA_MOFED", "NVIDIA_GDRCOPY"], "enabled")
    assert edits.variables == {
        "NVIDIA_VISIBLE_DEVICES": GPU,
        "NVIDIA_IMEX_CHANNELS": "0,1",
        **features,
    }
    assert edits.device_nodes == []


async def test_with_cdi_a_container_gets_its_channel_and_every_extra(hgx):
    hgx.write_cdi_spec("/cdi/nvidia.yaml")
    hgx.write_cdi_spec("/cdi/other.yaml", "example.com/nic")
    for file in (CHANNEL, "/dev/infiniband/umad0", "/dev/infiniband/umad1", "/scratch/file"):
        hgx.host.write(file)
    extra = {
        "variables": {"NCCL_DEBUG": "INFO"},
        "device_nodes": ["/dev/infiniband/umad*"],
        "mounts": ["/scratch : /data : rw"],
        "cdi_devices": [f"example.com/nic={GPU}"],
    }
    _, edits = await inject(hgx, injection="cdi", imex_channels=[0], extra=extra)
    assert edits.variables == {"NVIDIA_VISIBLE_DEVICES": "void", "NCCL_DEBUG": "INFO"}
    assert edits.device_nodes == [CHANNEL, "/dev/infiniband/umad0", "/dev/infiniband/umad1"]
    assert edits.mounts == [("/scratch", "/data", False)]
    assert edits.cdi_devices == [f"nvidia.com/gpu={GPU}", f"example.com/nic={GPU}"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"extra": {"mounts": ["lib:/lib"]}}, "is not a mount"),
        ({"extra": {"device_nodes": ["gdrdrv"]}}, "is not a device node"),
        ({"extra": {"device_nodes": ["/dev/nvidia**"]}}, "is not a device node"),
        ({"extra": {"device_nodes": ["/dev/"]}}, "is not a device node"),
        ({"extra": {"cdi_devices": ["nic=all"]}}, "is not a CDI device"),
        ({"extra": {"variables": {"NVIDIA_VISIBLE_DEVICES": "all"}}}, "sets NVIDIA_VISIBLE"),
        ({"imex_channels": [-1]}, "numbered from 0"),
        ({"driver_root": "run/nvidia/driver"}, "must start with /"),
        ({"address": "vsock:3"}, "write vsock:CID:PORT"),
        ({"runtime": "kata", "gds": True}, "VM cannot be given"),
    ],
)
def test_a_bad_setting_is_refused_with_its_right_form(given, message):
    with pytest.raises(ValidationError, match=message):
        FabricManagerSettings(**{"runtime": "container"} | given)
