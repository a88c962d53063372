"""Background loops that survive their own failures."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import NoReturn, TypeVar

Clock = Callable[[], float]
"""Seconds since the epoch. Passed in, so that tests and simulations can supply their own."""

T = TypeVar("T")

log = logging.getLogger(__name__)


class Transient(Exception):
    """An outside party failed in a way that is expected now and then, and worth a retry."""


class Backoff:
    def __init__(self, first: float = 0.1, longest: float = 10.0) -> None:
        self._first = self._next = first
        self._longest = longest

    def reset(self) -> None:
        self._next = self._first

    async def sleep(self) -> None:
        delay, self._next = self._next, min(self._next * 2, self._longest)
        await asyncio.sleep(delay)


async def wait_at_most(seconds: float, event: asyncio.Event) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()


async def repeat(
    name: str,
    step: Callable[[], Awaitable[object]],
    *,
    every: float,
    sooner: asyncio.Event | None = None,
    spacing: float = 0.0,
) -> NoReturn:
    """Run a step now and then periodically, and whenever `sooner` is set.

    `spacing` is the least pause between two runs, which turns a burst of events into one run.
    A step that raises is logged and retried with backoff.
    """
    sooner = sooner or asyncio.Event()
    backoff = Backoff()
    while True:
        sooner.clear()
        try:
            await step()
        except Exception as error:
            expected = isinstance(error, Transient)
            log.warning("%s failed: %s", name, error, exc_info=not expected)
            await backoff.sleep()
            continue
        backoff.reset()
        await asyncio.sleep(spacing)
        if not sooner.is_set():
            await wait_at_most(max(0.0, every - spacing), sooner)


async def for_each(
    items: Iterable[T], action: Callable[[T], Awaitable[object]], at_once: int = 32
) -> None:
    """Act on the items concurrently. One that fails stops no other; its error is raised last."""
    listed = list(items)
    remaining = iter(listed)
    errors: list[Exception] = []

    async def work() -> None:
        for item in remaining:
            try:
                await action(item)
            except Exception as error:
                errors.append(error)

    await asyncio.gather(*(work() for _ in range(min(at_once, len(listed)))))
    try:
        if errors:
            raise errors[0]
    finally:
        errors.clear()  # Their tracebacks lead back here, and such a cycle would keep every item.
