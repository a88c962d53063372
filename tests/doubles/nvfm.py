"""Drives the double of Fabric Manager. libnvfm.c describes its files and switches."""

from extender.records.boards import TABLES
from tests.doubles.compiler import shared_library


def nvidia_spelling(address):
    return f"0000{address.upper()}"


def write_atomically(path, text):
    draft = path.with_name(f".{path.name}")
    draft.write_text(text)
    draft.replace(path)


class FabricManagerDouble:
    def __init__(self, folder, board="hgx-h100", active=(), address=None):
        """A TCP address needs NVFM_DOUBLE=folder in the client's environment."""
        self.folder = folder
        self.address = address or str(folder / "socket")
        self.table = TABLES[board]
        (folder / "active").mkdir(parents=True)
        self.set("address", self.address)
        self.set("table", _rows(self.table))
        self.set("log")
        self.activate(*active)

    @property
    def library(self):
        return shared_library("libnvfm.c", "libnvfm.so.1")

    @property
    def active(self):
        return {int(marker.name) for marker in (self.folder / "active").iterdir()}

    def activate(self, *partitions):
        """As another client would."""
        for partition in partitions:
            (self.folder / "active" / str(partition)).touch()

    def set(self, switch, value=""):
        write_atomically(self.folder / switch, str(value))

    def clear(self, *switches):
        for switch in switches:
            (self.folder / switch).unlink(missing_ok=True)

    def has(self, switch):
        return (self.folder / switch).exists()

    def calls(self, *names):
        """The (call, partition, code) entries of the log that have one of these names."""
        entries = [line.split() for line in (self.folder / "log").read_text().splitlines()]
        return [(call, int(number), int(code)) for call, number, code in entries if call in names]

    def restart(self):
        """An ordinary restart, after which no partition is active."""
        self.set("down")
        for marker in (self.folder / "active").iterdir():
            marker.unlink()
        self.clear("awaiting", "restarted", "down")

    def restart_with_state(self):
        """FABRIC_MODE_RESTART=1: traffic goes on, and the service waits for the handshake."""
        self.set("awaiting")
        self.clear("down")

    def fill_bus_ids(self, modules):
        """As on A100 and older. `modules` has the module id of each PCI address."""
        lines = (f"{module} {nvidia_spelling(address)}\n" for address, module in modules.items())
        self.set("bus_ids", "".join(lines))

    def fail_links(self, address, module, ports):
        """As an A100 board starts when it finds these links failed."""
        lost = {number: gpus for number, gpus in self.table.items() if module in gpus}
        self.set("unsupported", _rows(lost))
        self.set("table", _rows({n: gpus for n, gpus in self.table.items() if n not in lost}))
        self.set("failed", f"gpu {nvidia_spelling(address)} {' '.join(map(str, ports))}\n")

    def repair(self):
        self.set("table", _rows(self.table))
        self.clear("unsupported", "failed")


def _rows(table):
    return "".join(f"{number} {' '.join(map(str, gpus))}\n" for number, gpus in table.items())
