"""The sockets in the kubelet's device-plugins folder: its own, ours, and other instances'."""

import socket
from contextlib import suppress
from pathlib import Path

from extender.runtime.errors import UserError

_LONGEST_PATH = 107
_OURS = "fabricfit-*.sock"


def is_served(path: Path) -> bool:
    """A killed process leaves its socket behind, so the file alone proves nothing."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return True


def inode(path: Path) -> tuple[int, int] | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_mtime_ns


class Sockets:
    """Each instance has a socket of its own, named by when it started.

    A gRPC server unlinks its path when it stops, so with one shared name an old instance would
    take its successor's socket with it.
    """

    def __init__(self, kubelet_dir: Path, started: float) -> None:
        self.folder = kubelet_dir.absolute() / "device-plugins"
        self.kubelet = self.folder / "kubelet.sock"
        self.own = self.folder / _OURS.replace("*", f"{int(started * 1000):011x}")
        if len(bytes(self.own)) > _LONGEST_PATH:
            raise UserError(
                f"{self.own} is too long for a socket, whose limit is {_LONGEST_PATH} bytes; "
                "give --kubelet-dir a shorter path, such as a link"
            )

    def has_successor(self) -> bool:
        return any(other.name > self.own.name and is_served(other) for other in self._instances())

    def sweep(self) -> None:
        """Remove what killed predecessors left."""
        for other in self._instances():
            if other.name < self.own.name and not is_served(other):
                with suppress(OSError):
                    other.unlink()

    def _instances(self) -> list[Path]:
        with suppress(OSError):
            return list(self.folder.glob(_OURS))
        return []
