"""`fabricfit serve`, with a probe on its event loop that a benchmark can read.

Times are processor time, so that other work on the machine does not count as a stall.
"""

import asyncio
import json
import socket
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import uvloop

from extender.kube.transport import HttpTransport
from extender.lab import Lab, free_port
from extender.runtime.logs import configure_logs
from extender.serve.process import run
from extender.serve.settings import ServeSettings

_TICK = 0.002


class Reading(NamedTuple):
    """Since the reading before."""

    seconds: float
    writes: int
    longest_stall: float


class ProbedExtender:
    def __init__(self, lab: Lab, settings: dict[str, object]) -> None:
        self._port, address = free_port(), f"127.0.0.1:{free_port()}"
        settings = settings | {"listen": address, "kubeconfig": str(lab.kubeconfig)}
        command = [sys.executable, "-m", __name__, str(self._port), json.dumps(settings)]
        self.process = lab.run(
            "extender",
            command,
            env={"PYTHONPATH": str(Path(__file__).parents[1])},
            url=f"http://{address}",
            ready=lambda: lab.api.answers(f"http://{address}/readyz"),
            wait=False,
        )
        for _ in range(600):  # Longer than a test would wait.
            if lab.api.answers(f"http://{address}/readyz"):
                break
            time.sleep(1)

    def read(self, *, watch_stalls: bool = False) -> Reading:
        """Watching for stalls until the next reading costs a little processor time itself."""
        with socket.create_connection(("127.0.0.1", self._port)) as link:
            link.sendall(b"y" if watch_stalls else b"n")
            return Reading(*json.load(link.makefile()))

    def settle(self, *, watch_stalls: bool = False, quiet: float = 1.0) -> Reading:
        """Wait for a spell with no write and little work. The reading leaves that spell out."""
        readings = [self.read(watch_stalls=watch_stalls)]
        while len(readings) < 2 or readings[-1].writes or readings[-1].seconds > quiet / 10:
            time.sleep(quiet)
            readings.append(self.read(watch_stalls=watch_stalls))
        seconds, writes, _ = map(sum, zip(*readings[:-1], strict=True))
        return Reading(seconds, writes, max(each.longest_stall for each in readings))

    @property
    def mebibytes(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 2**20


class _Probe:
    def __init__(self) -> None:
        self.writes = 0
        self._began, self._longest, self._is_on = 0.0, 0.0, asyncio.Event()

    async def tick(self) -> None:
        while await self._is_on.wait():
            before = time.thread_time()
            await asyncio.sleep(_TICK)
            self._longest = max(self._longest, time.thread_time() - before)

    async def answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        (self._is_on.set if await reader.read(1) == b"y" else self._is_on.clear)()
        now = time.process_time()
        writer.write(json.dumps([now - self._began, self.writes, self._longest]).encode())
        writer.close()
        self._began, self.writes, self._longest = now, 0, 0.0


async def _serve(port: int, settings: ServeSettings) -> None:
    probe, request = _Probe(), HttpTransport.request

    def counted(transport: HttpTransport, method: str, path: str, **options: object) -> object:
        probe.writes += method != "GET"
        return request(transport, method, path, **options)

    HttpTransport.request = counted
    async with await asyncio.start_server(probe.answer, "127.0.0.1", port):
        ticking = asyncio.create_task(probe.tick())
        await run(settings)
        ticking.cancel()


if __name__ == "__main__":
    chosen = ServeSettings(**json.loads(sys.argv[2]))
    configure_logs(chosen.log)
    uvloop.run(_serve(int(sys.argv[1]), chosen))
