"""Finds out through /proc which device nodes some process has open.

Opening a vfio node to see whether it is busy could fail the VM that opens it next, and reading
every descriptor on a busy host costs too much. A hypervisor opens its devices as it starts, so a
look reads the young processes and the descriptors found before. A sweep, a little at a time,
catches the rest.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path

from extender.plugin.backends.nvidia.sysfs import read_line
from extender.runtime.loops import Clock

_YOUNG_FOR = 30.0
_SWEEP_DESCRIPTORS = 500


class Holders:
    def __init__(self, proc_root: Path, dev_root: Path, clock: Clock) -> None:
        self._proc = str(proc_root)
        self._prefixes = ("/dev/vfio/", f"{dev_root.resolve()}/vfio/")
        self._clock = clock
        self._lock = threading.Lock()
        self._pids: set[str] = set()
        self._young_until: dict[str, float] = {}
        self._held: dict[str, dict[str, str]] = {}  # By process, then by descriptor.
        self._unswept: list[str] = []

    def open_nodes(self) -> set[str]:
        """Such as /dev/vfio/12. It may block."""
        with self._lock:
            now, pids = self._clock(), {name for name in _list(self._proc) if name.isdecimal()}
            new = pids - self._pids
            young = {pid: until for pid, until in self._young_until.items() if until > now}
            if self._pids:
                young |= dict.fromkeys(new, now + _YOUNG_FOR)
            # One that has just come of age is read once more.
            unread = new | self._young_until.keys()
            self._pids, self._young_until = pids, young
            for pid in self._held.keys() - unread:
                self._read(pid, list(self._held[pid]))
            for pid in unread:
                self._read(pid, self._descriptors(pid))
            return {node for nodes in self._held.values() for node in nodes.values()}

    def sweep(self) -> None:
        with self._lock:
            self._unswept = self._unswept or list(self._pids)
            budget = _SWEEP_DESCRIPTORS
            while self._unswept and budget > 0:
                pid = self._unswept.pop()
                descriptors = self._descriptors(pid)
                self._read(pid, descriptors)
                budget -= 1 + len(descriptors)

    def _descriptors(self, pid: str) -> list[str]:
        return _list(f"{self._proc}/{pid}/fd")

    def _read(self, pid: str, descriptors: list[str]) -> None:
        found = {}
        for descriptor in descriptors:
            with suppress(OSError):
                target = os.readlink(f"{self._proc}/{pid}/fd/{descriptor}")  # noqa: PTH115
                if target.startswith(self._prefixes):
                    name = target.rpartition("/dev/vfio/")[2].removeprefix(self._prefixes[1])
                    found[descriptor] = f"/dev/vfio/{name.removesuffix(' (deleted)')}"
        if found:
            self._held[pid] = found
        elif pid in self._held and not self._exiting(pid):
            del self._held[pid]

    def _exiting(self, pid: str) -> bool:
        """A dying VM loses its descriptors at once, but its devices only later."""
        if self._descriptors(pid):
            return False
        state = read_line(Path(self._proc, pid, "stat")).rpartition(") ")[2][:1]
        return state not in ("", "Z") or len(_list(f"{self._proc}/{pid}/task")) > 1


def _list(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208
    except OSError:
        return []
