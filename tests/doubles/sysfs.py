"""The /sys, /dev and /proc of an HGX server, as plain files in a folder."""

import json
import shutil
import struct
import uuid


def _server(buses, modules):
    return {f"0000:{bus}:00.0": module for bus, module in zip(buses.split(), modules, strict=True)}


# The module id at each PCI address of three Hopper servers, as published by the kubeswift project,
# in cai-fuqiang/md and in OpenNebula's documentation.
SERVERS = {
    "kubeswift": _server("0f 10 41 44 86 87 b8 bb", [5, 7, 6, 8, 1, 3, 2, 4]),
    "h200": _server("19 3b 4c 5d 9b bb cb db", [2, 4, 1, 3, 7, 5, 6, 8]),
    "opennebula": _server("1b 43 52 61 9d c3 d1 df", [8, 5, 7, 6, 4, 1, 3, 2]),
}

GPU, NVSWITCH, NETWORK, AUDIO = "0x030200", "0x068000", "0x020000", "0x040300"


class HostDouble:
    def __init__(self, folder, server=None, driver="vfio-pci", iommufd=False, product="HGX Test"):
        """With no server it has no GPUs. IOMMU groups count from 40, iommufd nodes from 0."""
        self.folder = folder
        self.sys, self.dev, self.proc = folder / "sys", folder / "dev", folder / "proc"
        self.cdi, self.map_file = folder / "cdi", folder / "module-map.json"
        self.modules = SERVERS[server] if server else {}
        self.groups, self.cdevs, self._places = {}, {}, {}
        self._iommufd = iommufd
        _write(self.sys / "class/dmi/id/product_name", f"{product}\n")
        for node in ["vfio/vfio", "nvidiactl", "nvidia-uvm", *(["iommu"] * iommufd)]:
            _write(self.dev / node, "")
        _write(self.map_file, json.dumps(self.peer_format()))
        self.reboot()
        self.spawn(1, "/dev/null")
        _write(self.proc / "2/comm", "kthreadd\n")
        for address, module in self.modules.items():
            self.add(address, driver, numa=int(module > 4))
        for bus in range(5, 9):
            self.add(f"0000:0{bus}:00.0", "nvidia-nvswitch", kind=NVSWITCH, model="0x22a3")
        self.add("0000:01:00.0", "mlx5_core", kind=NETWORK, vendor="0x15b3", model="0x1021")

    def peer_format(self):
        return {f"0000{address.upper()}": str(module) for address, module in self.modules.items()}

    def settings(self):
        roots = {
            "host_root": self.folder,
            "sys_root": self.sys,
            "dev_root": self.dev,
            "proc_root": self.proc,
        }
        return {name: str(path) for name, path in {**roots, "cdi_dir": self.cdi}.items()}

    def address_of(self, module):
        return next(address for address, each in self.modules.items() if each == module)

    def device(self, address):
        return self.sys / "bus/pci/devices" / address

    def add(
        self,
        address,
        driver,
        kind=GPU,
        vendor="0x10de",
        model="0x2330",
        numa=-1,
        group=None,
        bridges=(),
    ):
        """`bridges` are the PCI addresses between it and the processor, from the root port on."""
        self._places[address] = place = "/".join(["devices/pci0000:00", *bridges, address])
        real = self.sys / place
        for name, value in {"vendor": vendor, "class": kind, "device": model}.items():
            _write(real / name, f"{value}\n")
        _write(real / "numa_node", f"{numa}\n")
        _write(real / "power/control", "auto\n")
        (real / "config").write_bytes(struct.pack("<HH60x", int(vendor, 16), int(model, 16)))
        self.groups[address] = group or self.groups.get(address) or str(40 + len(self.groups))
        members = self.sys / "kernel/iommu_groups" / self.groups[address] / "devices"
        _link(members / address, f"../../../../{place}")
        _link(
            real / "iommu_group",
            f"{'../' * len(bridges)}../../../kernel/iommu_groups/{self.groups[address]}",
        )
        self.bind(address, driver)
        _link(self.device(address), f"../../../{place}")

    def bind(self, address, driver):
        real = self.sys / self._places[address]
        (real / "driver").unlink(missing_ok=True)
        if address in self.cdevs:
            shutil.rmtree(real / "vfio-dev")
            (self.dev / f"vfio/devices/vfio{self.cdevs.pop(address)}").unlink(missing_ok=True)
            (self.dev / "vfio" / self.groups[address]).unlink(missing_ok=True)
        if driver:
            _link(real / "driver", f"../../../bus/pci/drivers/{driver}")
        if driver == "vfio-pci":
            number = min(set(range(64)) - set(self.cdevs.values()))
            self.cdevs[address] = number
            _write(real / f"vfio-dev/vfio{number}/uevent", "")
            _write(self.dev / "vfio" / self.groups[address], "")
            if self._iommufd:
                _write(self.dev / f"vfio/devices/vfio{number}", "")

    def fall_off_bus(self, address):
        """The kernel still lists it, but its configuration space reads as all ones."""
        (self.device(address) / "config").write_bytes(b"\xff" * 64)

    def answer_again(self, address):
        (self.device(address) / "config").write_bytes(struct.pack("<HH60x", 0x10DE, 0x2330))

    def remove(self, address):
        self.bind(address, None)
        self.device(address).unlink()
        shutil.rmtree(self.sys / self._places[address])
        (self.sys / "kernel/iommu_groups" / self.groups[address] / "devices" / address).unlink()

    def strap_pins(self):
        """Give each GPU the registers from which its module id can be read."""
        for address, module in self.modules.items():
            bar = bytearray(0x40000)
            for place, offset in enumerate([0x21224, 0x21244, 0x21248]):
                pin = ((module - 1) ^ 4) >> place & 1
                struct.pack_into("<I", bar, offset, 0x2000 | pin << 14)
            (self.device(address) / "resource0").write_bytes(bar)

    def write(self, path, text=""):
        """A file anywhere on the host, by the host's own path."""
        _write(self.folder / path.lstrip("/"), text)

    def reboot(self):
        _write(self.proc / "sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")

    def spawn(self, pid, *open_files):
        _write(self.proc / f"{pid}/stat", f"{pid} (qemu (x) y) S 1\n")
        for descriptor, target in enumerate(open_files, 3):
            _link(self.proc / f"{pid}/fd/{descriptor}", target)

    def end(self, pid):
        shutil.rmtree(self.proc / str(pid))


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(target)
