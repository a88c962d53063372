"""How long the page and the gauges keep the extender's event loop from the scheduler's calls.

The figure is the processor time of the longest turn of the loop, which other load does not stretch.
"""

import argparse
import asyncio
import gc
import random
import statistics
import time
from collections.abc import Awaitable, Callable
from functools import partial

import httpx
from fastapi import FastAPI
from prometheus_client import CollectorRegistry, generate_latest

from extender.core.policies.handle import Handle, Options
from extender.web.gauges import FleetCollector
from extender.web.routes import page_routes
from tests.doubles.pictured import NOW, busy_day

NODES, PODS, CHANGED, ROUNDS = 5000, 20_000, 400, 15


async def longest_turn(work: Callable[[], Awaitable[bytes]]) -> tuple[float, int]:
    task, longest = asyncio.ensure_future(work()), 0.0
    while not task.done():
        before = time.thread_time()
        await asyncio.sleep(0)
        longest = max(longest, time.thread_time() - before)
    return longest, len(task.result())


async def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    world, chance = busy_day(NODES), random.Random(1)
    for number in range(PODS - len(world.ledger.pods)):
        world.pod(f"queued-{number}", 1 << number % 4, age=number)
    app, registry = FastAPI(), CollectorRegistry()
    handle = Handle(world.ledger, Options())
    app.include_router(page_routes(lambda: handle, lambda: NOW))
    registry.register(FleetCollector(world.ledger, lambda: NOW))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://page")
    gc.collect()

    async def get(path: str) -> bytes:
        return (await client.get(path)).raise_for_status().content

    async def scrape() -> bytes:
        return generate_latest(registry)

    print(f"{NODES:,} nodes and {PODS:,} pods, of which {len(world.ledger.pending):,} wait")
    print(f"{'':24}{'first':>8}{'later':>11}   ({CHANGED} nodes change between requests)")
    paths = ["/api/fleet", "/api/map", "/api/search?q=train-1", "/api/nodes/hgx-5"]
    for name, work in {"gauges": scrape, **{path: partial(get, path) for path in paths}}.items():
        turns = []
        for _ in range(ROUNDS):
            for node in chance.sample(sorted(world.ledger.nodes), CHANGED):
                world.ledger.discard_edits(node, {})  # Replaces its account, as any event does.
            turn, size = await longest_turn(work)
            turns.append(turn)
        first, later = turns[0] * 1000, statistics.median(turns[1:]) * 1000
        print(f"{name:24}{first:5.1f} ms{later:8.1f} ms{size / 1024:6.0f} KiB")


if __name__ == "__main__":
    asyncio.run(main())
