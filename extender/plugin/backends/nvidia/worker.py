"""Runs the calls into one of NVIDIA's libraries in a child process, one at a time.

The libraries take no deadline, and a thread that is stuck in one can never be got back. A child can
be killed, and a crash in it costs one call. It imports only the module that wraps the library.
"""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from extender.plugin.backends.nvidia import child
from extender.plugin.backends.nvidia.installation import LibraryFile
from extender.plugin.backends.nvidia.problem import Problem

Library = TypeVar("Library")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

_EXIT_WAIT = 2.0
_START_WAIT = 30.0


class NoAnswer(Problem):
    """The call hung or crashed. It may still take effect."""


class Worker(Generic[Library]):
    def __init__(
        self,
        name: str,
        find: Callable[[], LibraryFile],
        load: Callable[[str], Library],
        timeout: float,
    ) -> None:
        """`find` runs before each call, since a driver can be replaced at any time.

        `load` is pickled, and gets the library's path in each new child.
        """
        self._name = name
        self._find, self._load = find, load
        self._loaded: LibraryFile | None = None
        self._timeout = timeout
        self._turn = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._killed = False
        self._exchange: asyncio.Task[Any] | None = None

    async def call(
        self,
        method: Callable[Concatenate[Library, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """A caller may give up. A call that has begun then runs on, and the next one waits."""
        try:
            async with asyncio.timeout(self._timeout):
                await self._turn.acquire()
        except TimeoutError:
            raise self._silence() from None
        self._exchange = asyncio.create_task(self._ask(method, args, kwargs))
        self._exchange.add_done_callback(lambda _: self._turn.release())
        reply: Result | Exception = await asyncio.shield(self._exchange)
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def stop(self) -> None:
        """Frees all that the library holds. The next call starts a new child."""
        if self._exchange and not self._exchange.done():
            self._exchange.cancel()
        await self._kill()

    async def _ask(self, *call: object) -> Any:
        try:
            file = await asyncio.to_thread(self._find)
            if file != self._loaded:
                await self._kill()
                self._loaded = file
            process = await self._running()
            assert process.stdin
            process.stdin.write(child.frame((partial(self._load, file.path), self._timeout, *call)))
            return await _receive(process, self._timeout)
        except Problem as problem:
            await self._kill()  # The driver is going, and cannot be unloaded while we hold it.
            return problem
        except TimeoutError:
            await self._kill()
            return self._silence()
        except (EOFError, OSError) as error:
            await self._kill()
            cause = error if isinstance(error, OSError) else "the library crashed"
            return NoAnswer(f"a call to {self._name} failed: {cause}", "check the node's syslog")

    async def _running(self) -> asyncio.subprocess.Process:
        if self._process and self._process.returncode is None:
            if self._killed:
                raise TimeoutError  # It is stuck in the kernel, and more would only join it.
            return self._process
        pipe = asyncio.subprocess.PIPE
        # It runs as root, so it imports from where we do and never from the working folder.
        variables = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        self._process = await asyncio.create_subprocess_exec(
            sys.executable, "-P", "-m", child.__name__, stdin=pipe, stdout=pipe, env=variables
        )
        self._killed = False
        await _receive(self._process, _START_WAIT)
        return self._process

    async def _kill(self) -> None:
        if self._process:
            self._killed = True
            with suppress(ProcessLookupError):
                self._process.kill()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _EXIT_WAIT)

    def _silence(self) -> NoAnswer:
        return NoAnswer(
            f"{self._name} did not answer within {self._timeout:g} s",
            "check the node's syslog, and raise call_timeout if it is only slow",
        )


async def _receive(process: asyncio.subprocess.Process, timeout: float) -> Any:
    assert process.stdout
    async with asyncio.timeout(timeout):
        (length,) = child.HEADER.unpack(await process.stdout.readexactly(child.HEADER.size))
        return pickle.loads(await process.stdout.readexactly(length))
