import asyncio

import httpx
import orjson
import pytest
from fastapi import FastAPI

from extender.cli.explain import explain_object
from extender.core.policies.handle import Handle, Options
from extender.web.routes import page_routes
from tests.doubles.pictured import NOW, busy_day, gang_of, pinned_to, scattered

PATHS = ["/", "/static/main.js", "/api/fleet", "/api/map", "/api/search?q=a", "/api/nodes/a"]
PATHS += ["/api/pods?name=default/big"]


def client_of(world):
    app = FastAPI()
    handle = Handle(world.ledger, Options())
    app.include_router(page_routes(lambda: handle, lambda: NOW))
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
    assert (await client.get("/api/pods?name=big")).status_code == 404


@pytest.mark.report(66)
@pytest.mark.parametrize(
    ("options", "cause", "words"),
    [
        ({"gpus": 4}, "fragmented", "none usable as a set of 4"),
        ({"gpus": 8, "scheduler": "fabrikfit"}, "wrong_scheduler", "the scheduler fabrikfit"),
        ({"gpus": 1, "nodeSelector": {"zone": "x"}}, "no_node_allowed", "ruled out"),
        ({"gpus": 2, **pinned_to("a")}, "pinned", "pinned it to a"),
        ({"gpus": 1, "annotations": {"fabricfit.io/gang": "g"}}, "gang", "fabricfit.io/gang-size"),
        ({"gpus": 4, "annotations": gang_of("g", 1)}, "gang", "in one domain"),
    ],
)
async def test_the_list_the_pods_view_and_explain_give_one_answer(options, cause, words):
    world = scattered()
    for name in "abc":
        world.node(name, domain=f"rack-{name}")
    world.pod("p", **options)
    await world.snapshot.look_up_gangs(api=None)
    client = client_of(world)
    (row,) = (await client.get("/api/fleet?q=default/p")).json()["waiting"]["items"]
    view = (await client.get("/api/pods?name=default/p")).json()
    told = explain_object(world.snapshot, world.objects["p"], world.reasons())
    assert view == orjson.loads(orjson.dumps(told))
    assert (row["cause"], row["reason"]) == (cause, told.summary)
    assert words in told.summary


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
