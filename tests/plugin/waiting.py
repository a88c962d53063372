"""Waits in real time without holding up the test's event loop."""

import asyncio

from extender.lab.waiting import PATIENCE


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not condition():
            await asyncio.sleep(0.01)
