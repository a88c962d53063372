"""The files that the NVIDIA GPU Operator's driver, validator and toolkit pods put on a host."""

import platform
import shutil
from pathlib import Path

LIBRARY_FOLDER = f"usr/lib/{platform.machine()}-linux-gnu"
SPEC = "k8s.device-plugin.nvidia.com-gpu.json"

_TOOLKIT = "usr/local/nvidia/toolkit"
_DRIVER_READY = """\
IS_HOST_DRIVER=false
NVIDIA_DRIVER_ROOT=/run/nvidia/driver
DRIVER_ROOT_CTR_PATH=/driver-root
NVIDIA_DEV_ROOT=/run/nvidia/driver
DEV_ROOT_CTR_PATH=/driver-root
"""
_RUNTIME_CONFIG = """\
accept-nvidia-visible-devices-as-volume-mounts = false
accept-nvidia-visible-devices-envvar-when-unprivileged = true

[nvidia-container-runtime]
  mode = "cdi"

  [nvidia-container-runtime.modes.cdi]
    default-kind = "management.nvidia.com/gpu"
"""


class OperatorDouble:
    """`root` stands for the host's /. Device nodes are plain files."""

    def __init__(self, root, nvml_library, libnvfm=None, gpus=8):
        self.root, self.driver = root, root / "run/nvidia/driver"
        self.ready = root / "run/nvidia/validations/driver-ready"
        self.toolkit = root / _TOOLKIT
        self._nvml, self._libnvfm, self._gpus = nvml_library, libnvfm, gpus

    def start_driver(self, version="580.82.07"):
        libraries = self.driver / LIBRARY_FOLDER
        _write(libraries / f"libcuda.so.{version}", version)
        shutil.copy(self._nvml, libraries / f"libnvidia-ml.so.{version}")
        (libraries / "libnvidia-ml.so.1").symlink_to(f"libnvidia-ml.so.{version}")
        if self._libnvfm:
            shutil.copy(self._libnvfm, libraries / "libnvfm.so.1")
        for node in ["nvidiactl", "nvidia-uvm", *(f"nvidia{n}" for n in range(self._gpus))]:
            _write(self.driver / "dev" / node, "")
        _write(self.ready, _DRIVER_READY)

    def stop_validator(self):
        """The first step of an upgrade, while the driver is still loaded."""
        self.ready.unlink(missing_ok=True)

    def stop_driver(self):
        self.stop_validator()
        for entry in self.driver.iterdir():
            shutil.rmtree(entry)

    def install_toolkit(self):
        """As release 25.10 and later do, with CDI on."""
        _write(self.toolkit / ".config/nvidia-container-runtime/config.toml", _RUNTIME_CONFIG)
        scripts = {
            "nvidia-ctk": f'#!/bin/sh\nexec /{_TOOLKIT}/nvidia-ctk.real "$@"\n',
            "nvidia-ctk.real": Path(__file__).with_name("nvidia-ctk").read_text(),
            "nvidia-cdi-hook": "#!/bin/sh\n",
        }
        for name, text in scripts.items():
            _write(self.toolkit / name, text)
            (self.toolkit / name).chmod(0o755)


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
