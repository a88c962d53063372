"""An HGX server put together from the doubles of its kernel, Fabric Manager and NVML."""

import json

from tests.doubles.gpu_operator import OperatorDouble
from tests.doubles.nvfm import FabricManagerDouble
from tests.doubles.nvml import ON_SWITCH, NvmlDouble, uuid_of
from tests.doubles.sysfs import HostDouble


class HgxDouble:
    def __init__(self, folder, server="h200", board="hgx-h100", active=(), **host):
        self.host = HostDouble(folder, server, **host)
        self.fm = FabricManagerDouble(folder / "fm", board, active)
        self.nvml = NvmlDouble(folder / "nvml")
        if host.get("driver") == "nvidia":
            for address, module in self.host.modules.items():
                self._add_to_driver(address, module, ON_SWITCH)

    def nvml_settings(self, **changes):
        return {**self.host.settings(), "nvml_library": str(self.nvml.library), **changes}

    def fabric_manager_settings(self, **changes):
        own = {"address": self.fm.address, "library": str(self.fm.library)}
        return self.nvml_settings(**own | {"module_map": str(self.host.map_file)} | changes)

    def attach(self, address, links=(), **place):
        """A card in a slot, or in a composable chassis."""
        self._add_to_driver(address, 0, links)
        self.host.add(address, "nvidia", **place)

    def detach(self, address):
        self.host.remove(address)
        self.nvml.remove(address)

    def install_operator(self):
        operator = OperatorDouble(self.host.folder, self.nvml.library, self.fm.library)
        operator.start_driver()
        operator.install_toolkit()
        return operator

    def write_cdi_spec(self, path, kind="nvidia.com/gpu", **for_all):
        """As an administrator's run of nvidia-ctk leaves it, at the host's own path."""
        devices = [
            {"name": uuid_of(pci), "containerEdits": {"deviceNodes": [{"path": f"/dev/nvidia{n}"}]}}
            for pci, n in self.nvml.minors.items()
        ]
        spec = {"cdiVersion": "0.5.0", "kind": kind, "devices": devices, "containerEdits": for_all}
        self.host.write(path, json.dumps(spec))

    def kata_ids(self, partition):
        return {self.host.groups[self.host.address_of(m)] for m in self.fm.table[partition]}

    def _add_to_driver(self, address, module, links):
        self.nvml.add(address, module, links)
        self.host.write(f"/dev/nvidia{self.nvml.minors[address]}")
