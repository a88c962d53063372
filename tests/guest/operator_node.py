"""The guest as an HGX server whose driver, toolkit and Fabric Manager the GPU Operator provides."""

import shlex

from tests.doubles.gpu_operator import OperatorDouble
from tests.doubles.hgx import HgxDouble
from tests.doubles.nvfm import FabricManagerDouble
from tests.doubles.nvml import uuid_of
from tests.guest.hardware import GUEST_SYSFS, TRAINING_MS

_DRIVER_ROOT = "/run/nvidia/driver"
_FABRIC_MANAGER = "/run/nvidia-fabricmanager"
_HOST = "/host/root"
"""Where the chart mounts the node's /."""


class OperatorNode:
    def __init__(self, guest):
        self._guest = guest
        self._server = server = HgxDouble(guest.folder / "hgx", "kubeswift", driver="nvidia")
        self.fm = FabricManagerDouble(guest.folder / "fm", address=f"{_FABRIC_MANAGER}/fmpm.sock")
        self.fm.set("delay_ms", TRAINING_MS)
        self._files = OperatorDouble(guest.folder / "node", server.nvml.library, self.fm.library)
        self._files.install_toolkit()
        self.device_nodes = {
            uuid_of(address): f"/dev/nvidia{minor}" for address, minor in server.nvml.minors.items()
        }
        self.partitions = {
            frozenset(uuid_of(server.host.address_of(module)) for module in modules): number
            for number, modules in self.fm.table.items()
        }

    def pool_values(self):
        """Only what points the plugin at the doubles, and gives emulation time."""
        section = {"sys_root": f"{_HOST}{GUEST_SYSFS}", "call_timeout": 120, "tick": 10}
        return {
            "extraEnv": [{"name": "NVML_DOUBLE", "value": f"{_HOST}{self._server.nvml.folder}"}],
            "settings": {"fabric_manager": section, "activation": {"interval": 5}},
        }

    def prepare(self):
        """After each boot. The driver is not there yet."""
        self._guest.shell(
            f"cp -a {_quoted(self._server.host.sys)} {GUEST_SYSFS} && "
            f"cp -a {_quoted(self._files.root / 'usr')} / && "
            f"mkdir -p {_DRIVER_ROOT} {_FABRIC_MANAGER} /run/nvidia/validations && "
            f"mount -o bind {_quoted(self.fm.folder)} {_FABRIC_MANAGER}"
        )

    def start_driver(self, version):
        """The driver's pod mounts its own tree over the folder, and then the validator passes."""
        self._files.start_driver(version)
        self.fm.restart()
        self._guest.shell(
            f"mount -t tmpfs driver {_DRIVER_ROOT} && "
            f"cp -a {_quoted(self._files.driver)}/* {_DRIVER_ROOT} && "
            f"for node in {_DRIVER_ROOT}/dev/*; do rm $node; mknod -m 666 $node c 1 3; done && "
            f"cp {_quoted(self._files.ready)} /run/nvidia/validations/"
        )

    def stop_driver(self):
        self._guest.shell(f"rm /run/nvidia/validations/driver-ready && umount -l {_DRIVER_ROOT}")
        self._files.stop_driver()
        self.fm.set("down")


def _quoted(path):
    return shlex.quote(str(path))
