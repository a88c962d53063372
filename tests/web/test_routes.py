import asyncio

import httpx
import pytest
from fastapi import FastAPI

from extender.web.routes import page_routes
from tests.doubles.pictured import NOW, busy_day, scattered

PATHS = ["/", "/static/main.js", "/api/fleet", "/api/map", "/api/search?q=a", "/api/nodes/a"]


def client_of(world):
    app = FastAPI()
    app.include_router(page_routes(world.ledger, lambda: NOW))
    return httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://page")


@pytest.mark.parametrize("path", PATHS)
async def test_everything_is_read_only_and_under_the_security_policy(path):
    client = client_of(scattered())
    reply = await client.get(path)
    assert reply.status_code == 200
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert "unsafe" not in reply.headers["Content-Security-Policy"]
    assert (await client.post(path)).status_code == 405


async def test_the_map_is_sent_again_only_when_it_has_changed():
    world = scattered()
    world.node("cpu", {})
    client = client_of(world)
    first = await client.get("/api/map")
    assert (first.json()["name"], first.json()["shape"]) == (["a", "b", "c"], [0, 1, 0])
    unchanged = {"If-None-Match": first.headers["ETag"]}
    assert (await client.get("/api/map", headers=unchanged)).status_code == 304
    world.hold("b", "4567", "big")
    changed = await client.get("/api/map", headers=unchanged)
    assert changed.json()["shapes"][1]["cells"] == "uuuuHHhh"


async def test_bad_questions_are_refused_with_the_reason():
    client = client_of(scattered())
    missing, greedy = await client.get("/api/nodes/z"), await client.get("/api/fleet?limit=9999")
    assert (missing.status_code, greedy.status_code) == (404, 422)
    assert "no node named z" in missing.text
    assert "200" in greedy.text


async def test_answers_give_way_to_other_work_and_survive_the_fleet_changing_meanwhile():
    world = busy_day(1000)
    client = client_of(world)
    paths = ["/api/fleet", "/api/map", "/api/search?q=HGX"]
    replies, turns = asyncio.gather(*map(client.get, paths)), 0
    while not replies.done():
        turns += 1
        world.ledger.forget_node(f"hgx-{turns}")
        await asyncio.sleep(0)
    fleet, _, search = (reply.raise_for_status().json() for reply in replies.result())
    assert turns > 10
    assert fleet["waiting"]["total"] == 4
    assert "hgx-1000" in search["nodes"]
