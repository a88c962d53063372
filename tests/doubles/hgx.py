"""An HGX server put together from the doubles of its kernel, Fabric Manager and NVML."""

from tests.doubles.nvfm import FabricManagerDouble
from tests.doubles.nvml import ON_SWITCH, NvmlDouble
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

    def kata_ids(self, partition):
        return {self.host.groups[self.host.address_of(m)] for m in self.fm.table[partition]}

    def _add_to_driver(self, address, module, links):
        self.nvml.add(address, module, links)
        self.host.write(f"/dev/nvidia{self.nvml.minors[address]}")
