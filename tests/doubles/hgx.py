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
                self.nvml.add(address, module, ON_SWITCH)

    def nvml_settings(self, **changes):
        return {**self.host.settings(), "nvml_library": str(self.nvml.library), **changes}

    def fabric_manager_settings(self, **changes):
        own = {"address": self.fm.address, "library": str(self.fm.library)}
        return self.nvml_settings(**own | {"module_map": str(self.host.map_file)} | changes)

    def attach(self, address, links=()):
        """A card in a slot, or in a composable chassis."""
        self.nvml.add(address, links=links)
        self.host.add(address, "nvidia")

    def detach(self, address):
        self.host.remove(address)
        self.nvml.remove(address)

    def kata_ids(self, partition):
        return {self.host.groups[self.host.address_of(m)] for m in self.fm.table[partition]}
