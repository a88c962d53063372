"""The servers that the guest can pretend to be. Each knows its valid sets without the plugin."""

import json
import shutil

import pytest

from extender.lab import h100
from extender.lab.topologies import RESOURCE
from tests.doubles.hgx import HgxDouble
from tests.doubles.nvml import uuid_of

GUEST_SYSFS = "/run/sysfs"
TRAINING_MS = 1500
"""How long an activation takes. Were it instant, a late one could pass for a timely one."""


class Hardware:
    fm = None
    """The double of Fabric Manager, if sets need activating."""
    sysfs = None
    """A tree for GUEST_SYSFS. Surveying it in a shared folder would keep the guest busy."""
    device_nodes: dict[str, str]
    """By device id."""
    partitions: dict[frozenset[str], int]
    settings: dict
    """The plugin's."""

    def __init__(self):
        self.variables = {}
        self.cdi_spec = None
        """One that somebody other than the plugin has installed."""


class FileHardware(Hardware):
    def __init__(self, folder):
        super().__init__()
        topology = h100()
        self.device_nodes = {each["id"]: f"/dev/nvidia{each['id']}" for each in topology["devices"]}
        self.partitions = {frozenset(p["devices"]): p["id"] for p in topology["partitions"]}
        for device in topology["devices"]:
            device["device_nodes"] = [self.device_nodes[device["id"]]]
        file = folder / "topology.json"
        file.write_text(json.dumps(topology))
        self.settings = {"backend": "file", "topology": str(file)}


class _Hgx(Hardware):
    """Its module ids are far from PCI order. /dev and /proc are the guest's own."""

    def __init__(self, folder, **host):
        super().__init__()
        self.server = HgxDouble(folder, "kubeswift", **host)
        self.fm, self.sysfs = self.server.fm, self.server.host.sys
        self._section = {
            "address": self.fm.address,
            "library": str(shutil.copy(self.fm.library, folder)),
            "sys_root": GUEST_SYSFS,
        }
        self.settings = {
            "backend": "fabric-manager",
            "resource": RESOURCE,
            "fabric_manager": self._section,
        }

    def _name_devices(self, id_at):
        address_of = self.server.host.address_of
        self.partitions = {
            frozenset(id_at(address_of(module)) for module in modules): number
            for number, modules in self.fm.table.items()
        }


class PassthroughHgx(_Hgx):
    """GPUs on vfio-pci, served as for Kata."""

    def __init__(self, folder):
        super().__init__(folder)
        host = self.server.host
        self._section["module_map"] = str(host.map_file)
        self._name_devices(host.groups.get)
        groups = map(host.groups.get, host.modules)
        self.device_nodes = {group: f"/dev/vfio/{group}" for group in groups}


class CdiHgx(_Hgx):
    """GPUs on NVIDIA's driver, which containerd injects by their CDI names."""

    def __init__(self, folder):
        super().__init__(folder, driver="nvidia")
        library = str(shutil.copy(self.server.nvml.library, folder))
        self._section |= {"runtime": "container", "injection": "cdi", "nvml_library": library}
        self.variables = self.server.nvml.variables
        self._name_devices(uuid_of)
        uuids = map(uuid_of, self.server.host.modules)
        self.device_nodes = {uuid: f"/dev/nvidia{minor}" for minor, uuid in enumerate(uuids)}
        devices = [
            {"name": uuid, "containerEdits": {"deviceNodes": [{"path": node}]}}
            for uuid, node in self.device_nodes.items()
        ]
        self.cdi_spec = {"cdiVersion": "0.5.0", "kind": "nvidia.com/gpu", "devices": devices}


KINDS = {"fabric-manager": PassthroughHgx, "file": FileHardware, "cdi": CdiHgx}


def on_both_backends():
    return pytest.mark.parametrize("kind", ["fabric-manager", "file"])
