"""A queue of keys, as client-go's: a key is worked on by one worker at a time, and fails alone."""

import asyncio
import heapq
import logging
from collections.abc import Awaitable, Callable, Hashable
from itertools import count
from typing import Any, Generic, NoReturn, TypeVar

from extender.runtime.loops import Transient

K = TypeVar("K", bound=Hashable)

log = logging.getLogger(__name__)

_FIRST_BACKOFF = 0.1
_LONGEST_BACKOFF = 10.0
_SHORTEST_DELAY = 0.001


class WorkQueue(Generic[K]):
    """The lowest `priority` goes first, and equals in order of arrival."""

    def __init__(
        self,
        name: str,
        work: Callable[[K], Awaitable[object]],
        *,
        workers: int = 1,
        priority: Callable[[K], Any] = lambda _: 0,
    ) -> None:
        self._name, self._work, self._workers, self._priority = name, work, workers, priority
        self._heap: list[tuple[Any, int, K]] = []
        self._arrivals = count()
        self._wanted: set[K] = set()
        self._busy: set[K] = set()  # Being worked on, or waiting out a pause.
        self._failures: dict[K, int] = {}
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._pauses: dict[K, asyncio.TimerHandle] = {}
        self._ready = asyncio.Event()

    def add(self, key: K) -> None:
        if key not in self._wanted:
            self._wanted.add(key)
            if key not in self._busy:
                self._push(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Of several such calls for one key, only the earliest stands."""
        loop = asyncio.get_running_loop()
        moment, timer = loop.time() + max(seconds, _SHORTEST_DELAY), self._timers.get(key)
        if timer is None or moment < timer.when():
            self.forget(key)
            self._timers[key] = loop.call_at(moment, self._ring, key)

    def forget(self, key: K) -> None:
        """Cancel what `add_after` asked for."""
        if timer := self._timers.pop(key, None):
            timer.cancel()

    def pause(self, key: K, seconds: float) -> None:
        """While working on a key: do not work on it again for this long."""
        if key not in self._pauses:
            self._pauses[key] = asyncio.get_running_loop().call_later(seconds, self._resume, key)

    async def run(self) -> NoReturn:
        """Cancelling this empties the queue."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(self._workers - 1):
                    tasks.create_task(self._serve())
                await self._serve()
        finally:
            for timer in (*self._timers.values(), *self._pauses.values()):
                timer.cancel()
            for table in (self._heap, self._wanted, self._busy, self._failures, self._timers):
                table.clear()
            self._pauses.clear()

    async def _serve(self) -> NoReturn:
        while True:
            while not self._heap:
                self._ready.clear()
                await self._ready.wait()
            key = heapq.heappop(self._heap)[-1]
            self._wanted.remove(key)
            self._busy.add(key)
            try:
                await self._work(key)
            except Exception as error:
                self._back_off(key, error)
            else:
                self._failures.pop(key, None)
            if key not in self._pauses:
                self._resume(key)
            await asyncio.sleep(0)

    def _back_off(self, key: K, error: Exception) -> None:
        expected = isinstance(error, Transient)
        log.warning("%s failed for %s: %s", self._name, key, error, exc_info=not expected)
        failures = self._failures[key] = min(self._failures.get(key, -1) + 1, 16)
        self._wanted.add(key)
        self.pause(key, min(_FIRST_BACKOFF * 2**failures, _LONGEST_BACKOFF))

    def _resume(self, key: K) -> None:
        self._pauses.pop(key, None)
        self._busy.discard(key)
        if key in self._wanted:
            self._push(key)

    def _ring(self, key: K) -> None:
        del self._timers[key]
        self.add(key)

    def _push(self, key: K) -> None:
        heapq.heappush(self._heap, (self._priority(key), next(self._arrivals), key))
        self._ready.set()
