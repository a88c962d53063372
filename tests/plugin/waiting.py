"""Waits in real time without holding up the test's event loop."""

import asyncio
import time

from extender.lab.waiting import PATIENCE


async def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"waited {PATIENCE:g} s for {condition.__qualname__}"
        await asyncio.sleep(0.01)
