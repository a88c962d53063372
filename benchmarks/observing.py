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
from extender.serve.memory import GC_THRESHOLDS
from extender.web.gauges import FleetCollector
from extender.web.routes import page_routes
from tests.doubles.pictured import NOW, busy_day

NODES, QUEUED, GANGS, CHANGED, ROUNDS = 5000, 10_000, 100, 400, 5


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
    for number in range(QUEUED - GANGS * 6):
        # Half may run anywhere, and the others each in one of 200 racks.
        rack = {"nvidia.com/gpu.clique": f"rack-{number // 8 % 200 + 1}"} if number % 8 < 4 else {}
        world.pod(f"queued-{number}", 1 << number % 4, age=number, nodeSelector=rack)
    for number in range(GANGS * 6):
        world.member(f"member-{number}", 8, f"gang-{number // 6}", 6)
    app, registry = FastAPI(), CollectorRegistry()
    handle = Handle(world.ledger, Options())
    app.include_router(page_routes(lambda: handle, lambda: NOW))
    registry.register(FleetCollector(world.ledger, lambda: NOW))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://page")
    gc.collect()
    gc.set_threshold(*GC_THRESHOLDS)

    async def get(path: str) -> bytes:
        return (await client.get(path)).raise_for_status().content

    async def scrape() -> bytes:
        return generate_latest(registry)

    print(f"{NODES:,} nodes and {len(world.ledger.pods):,} pods, of which {QUEUED:,} wait")
    print(f"{'':36}{'first':>8}{'later':>11}{'in all':>11}   ({CHANGED} nodes change each time)")
    paths = ["/api/fleet", "/api/map", "/api/search?q=train-1", "/api/nodes/hgx-5"]
    paths += ["/api/pods?name=default/queued-7", "/api/pods?name=default/member-0"]
    for name, work in {"gauges": scrape, **{path: partial(get, path) for path in paths}}.items():
        turns = []
        for _ in range(ROUNDS):
            for node in chance.sample(sorted(world.ledger.nodes), CHANGED):
                world.ledger.discard_edits(node, {})  # Replaces its account, as any event does.
            began = time.thread_time()
            turn, size = await longest_turn(work)
            whole = (time.thread_time() - began) * 1000
            turns.append(turn)
        first, later = turns[0] * 1000, statistics.median(turns[1:]) * 1000
        print(f"{name:36}{first:5.1f} ms{later:8.1f} ms{whole:8.0f} ms{size / 1024:6.0f} KiB")


if __name__ == "__main__":
    asyncio.run(main())
