"""Drives the double of NVML. libnvml.c describes its files."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from tests.doubles.compiler import shared_library
from tests.doubles.nvfm import write_atomically

ON_SWITCH = ["switch"] * 18


def uuid_of(address):
    return f"GPU-{uuid.uuid5(uuid.NAMESPACE_OID, address)}"


class NvmlDouble:
    """Its client needs `variables` in its environment."""

    def __init__(self, folder):
        self.folder = folder
        self.variables = {"NVML_DOUBLE": str(folder)}
        self.minors = {}
        self._unused_minors = iter(range(64))
        (folder / "gpus").mkdir(parents=True)

    @property
    def library(self):
        return shared_library("libnvml.c", "libnvidia-ml.so.1")

    def add(self, address, module=0, links=()):
        draft = self.folder / "gpus" / f".{address}"
        draft.mkdir()
        self.minors[address] = next(self._unused_minors)
        files = {"uuid": uuid_of(address), "minor": self.minors[address], "module": module}
        for name, value in {**files, "links": "\n".join(links), "device": ""}.items():
            (draft / name).write_text(str(value))
        draft.rename(draft.with_name(address))

    def remove(self, address):
        shutil.rmtree(self.folder / "gpus" / address)

    def set(self, address, name, value=""):
        write_atomically(self.folder / "gpus" / address / name, str(value))

    def clear(self, address, name):
        (self.folder / "gpus" / address / name).unlink()

    def raise_xid(self, address, xid):
        with (self.folder / "xids").open("a") as xids:
            xids.write(f"{address} {xid}\n")

    def is_held_open(self, address):
        """By any process, which is what keeps a real GPU from being reset or detached."""
        device = str(self.folder / "gpus" / address / "device")
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if device in map(os.readlink, (process / "fd").iterdir()):
                    return True
        return False
