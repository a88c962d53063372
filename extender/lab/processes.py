"""Child processes that log to files and never outlive their parent."""

import os
import random
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from extender.lab.errors import LabError
from extender.lab.waiting import wait_for

_STOP_SECONDS = 20
_ports_given: set[int] = set()
_claims: list[int] = []  # File descriptors.
_MOST_CLAIMS = 64


def free_port() -> int:
    """A loopback port below the ephemeral range, so that it stays free across a restart."""
    while True:
        port = random.SystemRandom().randrange(12000, 32000)
        if port in _ports_given:
            continue
        # The UDP port of that number tells other processes that it is given, though not yet used.
        with socket.socket() as probe, socket.socket(type=socket.SOCK_DGRAM) as claim:
            try:
                probe.bind(("127.0.0.1", port))
                claim.bind(("127.0.0.1", port))
            except OSError:
                continue
            _claims.append(claim.detach())
        if len(_claims) > _MOST_CLAIMS:
            os.close(_claims.pop(0))
        _ports_given.add(port)
        return port


class ProcessGroup:
    """Kills its members when it is closed, or when this process dies in any way.

    The group's leader is a shell that waits for the end of a pipe which only this process holds.
    Being a group apart also keeps a terminal's Ctrl-C from the members.
    """

    def __init__(self) -> None:
        # The kernel sends HUP to an orphaned group that has a frozen member.
        script = "trap '' HUP; read _; kill -s KILL 0"
        self._leader = subprocess.Popen(
            ["/bin/sh", "-c", script], stdin=subprocess.PIPE, process_group=0
        )
        self.id = self._leader.pid

    def close(self) -> None:
        if self._leader.returncode is None:
            self._leader.communicate()


class Process:
    """One program, which can be started again with the same command. Its log accumulates."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        group: ProcessGroup,
        folder: Path,
        env: Mapping[str, str] | None = None,
        ready: Callable[[], object] = lambda: True,
        prepare: Callable[[], object] = lambda: None,
        url: str = "",
    ) -> None:
        self.name = name
        self.command = [str(word) for word in command]
        # A killed process leaves its temporary files behind, so they go where the lab cleans up.
        self.env = {"TMPDIR": str(folder), **(env or {})}
        self.log_file = folder / f"{name}.log"
        self.url = url
        self._group = group
        self._ready = ready
        self._prepare = prepare
        self._child: subprocess.Popen[bytes] | None = None

    @property
    def pid(self) -> int:
        return self._started().pid

    @property
    def exit_code(self) -> int | None:
        return self._started().poll()

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self, *, wait: bool = True) -> None:
        if self.running:
            raise LabError(f"{self.name} is already running")
        self._prepare()
        with self.log_file.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.env,
                process_group=self._group.id,
            )
        if wait:
            self.wait_ready()

    def wait_ready(self) -> None:
        self.wait_for(self._ready, f"{self.name} to be ready")

    def wait_for(self, condition: Callable[[], object], what: str) -> None:
        """Waits for something that this process brings about, and gives up if it exits."""

        def done() -> object:
            if not self.running:
                raise LabError(f"{self.name} exited with {self.exit_code}:\n{self.tail()}")
            return condition()

        wait_for(done, what, timeout=120, explain=lambda: f"its log ends\n{self.tail()}")

    def stop(self) -> None:
        """Sends TERM, and KILL if that is ignored."""
        if not self.running:
            return
        self.send(signal.SIGTERM)
        self.thaw()
        try:
            self._started().wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()

    def kill(self) -> None:
        if self._child:
            self._child.kill()
            self._child.wait()

    def restart(self, *, wait: bool = True) -> None:
        self.stop()
        self.start(wait=wait)

    def freeze(self) -> None:
        self.send(signal.SIGSTOP)

    def thaw(self) -> None:
        self.send(signal.SIGCONT)

    def send(self, number: signal.Signals) -> None:
        self._started().send_signal(number)

    def log(self) -> str:
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def tail(self, lines: int = 30) -> str:
        return "\n".join(self.log().splitlines()[-lines:])

    def _started(self) -> subprocess.Popen[bytes]:
        if self._child is None:
            raise LabError(f"{self.name} has not been started")
        return self._child
