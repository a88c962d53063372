import platform

import pytest

from extender.plugin.backends.nvidia.host import Host
from extender.plugin.backends.nvidia.installation import find_nvml
from extender.plugin.backends.nvidia.problem import Problem
from extender.plugin.backends.nvidia.settings import NvidiaSettings

NVML = "libnvidia-ml.so.1"


def put(root, path, link_to=None):
    file = root / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.symlink_to(link_to) if link_to else file.touch()
    return str(file)


@pytest.mark.parametrize(
    ("machine", "folder"),
    [
        ("x86_64", "usr/lib/x86_64-linux-gnu"),
        ("aarch64", "usr/lib/aarch64-linux-gnu"),
        ("x86_64", "usr/lib64"),
        ("x86_64", "home/kubernetes/bin/nvidia/lib64"),
        ("aarch64", "aarch64-bottlerocket-linux-gnu/sys-root/usr/lib/nvidia/tesla"),
        ("x86_64", "usr/local/glibc/usr/lib"),
    ],
)
def test_nvml_is_found_with_no_setting_and_never_its_32_bit_twin(
    tmp_path, monkeypatch, machine, folder
):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    put(tmp_path, f"usr/lib/{NVML}")
    library = put(tmp_path, f"{folder}/{NVML}")
    assert find_nvml(NvidiaSettings(host_root=tmp_path)).path == library


def test_debians_alternatives_are_followed_within_the_host(tmp_path):
    library = put(tmp_path, "opt/535/libnvidia-ml.so.535")
    put(tmp_path, f"opt/current/{NVML}", "../535/libnvidia-ml.so.535")
    put(tmp_path, "etc/alternatives/nvml", f"/opt/current/{NVML}")
    put(tmp_path, f"usr/lib/{platform.machine()}-linux-gnu/{NVML}", "/etc/alternatives/nvml")
    assert find_nvml(NvidiaSettings(host_root=tmp_path)).path == library


def test_links_neither_leave_the_host_nor_loop_for_ever(tmp_path):
    put(tmp_path, "up", "../../..")
    put(tmp_path, f"usr/lib64/{NVML}", f"/usr/lib64/{NVML}")
    assert Host(tmp_path).path("/up/etc") == tmp_path / "etc"
    with pytest.raises(Problem, match="install the NVIDIA driver, or set driver_root"):
        find_nvml(NvidiaSettings(host_root=tmp_path))
