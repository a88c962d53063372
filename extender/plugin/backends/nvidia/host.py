"""The host's files, as the plugin sees them under a mount of the host's /. Every call may block."""

import os
from pathlib import Path

from extender.plugin.backends.nvidia.sysfs import read_line

ROOT = Path("/")

_MOST_LINKS = 40  # As in the kernel.


class Host:
    def __init__(self, root: Path | None) -> None:
        self.root = root.absolute() if root else ROOT

    def path(self, on_host: Path | str) -> Path:
        """Where the plugin sees that path.

        Links are followed here, since the kernel would send an absolute one, such as /var/run or
        Debian's alternatives, into the plugin's own image.
        """
        reached, ahead, links = self.root, list(reversed(Path(on_host).parts)), 0
        while ahead:
            part = ahead.pop()
            if part.startswith("/"):
                reached = self.root
            elif part == "..":
                reached = reached if reached == self.root else reached.parent
            elif links < _MOST_LINKS and os.path.islink(reached / part):  # noqa: PTH114
                ahead += reversed((reached / part).readlink().parts)
                links += 1
            else:
                reached /= part
        return reached

    def has(self, on_host: Path | str) -> bool:
        direct = f"{self.root}/{on_host}"  # A CDI spec names a hundred files, so this saves time.
        return os.path.exists(direct) or os.path.exists(self.path(on_host))  # noqa: PTH110

    def text(self, on_host: Path | str) -> str:
        """Empty where there is no such file."""
        return read_line(self.path(on_host))

    def matching(self, pattern: str) -> list[Path]:
        """The host's own paths. Only the last part of the pattern may have a *."""
        folder, name = Path(pattern).parent, Path(pattern).name
        return sorted(folder / found.name for found in self.path(folder).glob(name))

    def on_host(self, seen: str) -> str:
        """The reverse of `path`."""
        inside = Path(seen).is_relative_to(self.root)
        return str(ROOT / Path(seen).relative_to(self.root)) if inside else seen
