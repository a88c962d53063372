"""Runs npu-smi, each call in a process of its own and under a deadline."""

import asyncio
import os
import shutil
import signal
from asyncio.subprocess import PIPE, STDOUT
from asyncio.subprocess import Process as Child
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from extender.plugin.backends.ascend import output
from extender.plugin.backends.ascend.output import Health, MappedChip, Process, Slot, Unreadable
from extender.runtime.loops import Transient

T = TypeVar("T")

BUSY = 203
NOT_SUPPORTED = 217

# The tool exits with its own negative codes, which arrive modulo 256.
_MEANINGS = {
    172: "another container has the chip",
    187: "the driver did not start",
    195: "upgrading",
    196: "occupied",
    200: "not confirmed",
    BUSY: "busy",
    204: "not ready",
    208: "no such device",
    209: "bad id",
    210: "timed out",
    211: "internal error",
    214: "not permitted; the plugin must run as root in a privileged container",
    215: "bad parameter",
    NOT_SUPPORTED: "not supported",
}
_USUAL_PLACES = ("/usr/local/Ascend/driver/tools", "/usr/local/sbin", "/usr/local/bin")
_TIME_TO_DIE = 1.0


class NpuSmiError(Transient):
    """`status` is the exit status, or None where there was no failing one."""

    def __init__(self, command: str, problem: str, status: int | None = None) -> None:
        super().__init__(f"`npu-smi {command}` {problem}")
        self.status = status


class NpuSmi:
    """Calls may overlap. Every failure, unreadable output included, is an NpuSmiError."""

    def __init__(self, executable: Path | None, timeout: float) -> None:
        self._executable = executable
        self._timeout = timeout
        self._killed: dict[str, Child] = {}

    async def chips(self) -> list[MappedChip]:
        return await self._ask("info -m", output.read_map)

    async def addresses(self) -> dict[Slot, str | None]:
        return await self._ask("info", output.read_addresses)

    async def links(self) -> dict[int, set[int]]:
        return await self._ask("info -t topo", output.read_links)

    async def locate(self, physical: int) -> tuple[Slot, int]:
        return await self._ask(f"info -t phyid-remap -p {physical}", output.read_remap)

    async def health(self, slot: Slot) -> Health:
        return await self._ask(f"info -t health {_flags(slot)}", output.read_health)

    async def processes(self, slot: Slot) -> tuple[Process, ...]:
        return await self._ask(f"info -t proc-mem {_flags(slot)}", output.read_processes)

    async def is_shared(self, slot: Slot) -> bool:
        return await self._ask(f"info -t device-share {_flags(slot)}", output.read_share_flag)

    async def share(self, slot: Slot) -> None:
        command = f"set -t device-share {_flags(slot)} -d 1"
        await self._ask(command, output.read_confirmation, answer=b"Y\n")

    async def _ask(self, command: str, read: Callable[[str], T], answer: bytes = b"") -> T:
        status, text = await self._run(command, answer)
        if status:
            meaning = f" ({_MEANINGS[status]})" if status in _MEANINGS else ""
            said = f": {message!r}" if (message := output.read_message(text)) else ""
            raise NpuSmiError(command, f"exited with {status}{meaning}{said}", status)
        try:
            return read(text)
        except Unreadable as error:
            raise NpuSmiError(command, f"printed {error}, which cannot be read") from error

    async def _run(self, command: str, answer: bytes) -> tuple[int, str]:
        too_slow = NpuSmiError(command, f"gave no answer in {self._timeout:g} s")
        # A process that is stuck inside the driver outlives SIGKILL. Add no more of its kind.
        if (earlier := self._killed.get(command)) and earlier.returncode is None:
            raise too_slow
        child = await self._start(command)
        try:
            async with asyncio.timeout(self._timeout):
                printed, _ = await child.communicate(answer)
                return await child.wait(), printed.decode(errors="replace")
        except TimeoutError:
            await self._kill(command, child)
            raise too_slow from None
        except asyncio.CancelledError:
            await self._kill(command, child)
            raise

    async def _start(self, command: str) -> Child:
        places = os.pathsep.join([*_USUAL_PLACES, *os.get_exec_path()])
        program = self._executable or shutil.which("npu-smi", path=places) or "npu-smi"
        try:
            return await asyncio.create_subprocess_exec(
                program,
                *command.split(),
                stdin=PIPE,
                stdout=PIPE,
                stderr=STDOUT,
                start_new_session=True,  # So that a wrapper script's children die with it.
            )
        except OSError as error:
            remedy = "mount the Ascend driver's tools, or name the program in ascend.npu_smi"
            problem = f"cannot run ({program}: {error.strerror}); {remedy}"
            raise NpuSmiError(command, problem) from error

    async def _kill(self, command: str, child: Child) -> None:
        self._killed[command] = child
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        with suppress(TimeoutError):
            async with asyncio.timeout(_TIME_TO_DIE):
                await child.wait()


def _flags(slot: Slot) -> str:
    return f"-i {slot.card} -c {slot.chip}"
