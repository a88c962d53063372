import asyncio
import gc
from contextlib import aclosing

import orjson
import pytest
from aiohttp import ClientResponse

from extender.kube.api import PODS, connect
from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError


@pytest.fixture
async def api(lab, monkeypatch):
    for module in ("api", "transport"):
        monkeypatch.setattr(f"extender.kube.{module}.LARGEST_PAGE", 100_000)
    async with connect(Credentials(lab.kubeconfig), timeout=60) as api:
        yield api


def create(lab, sizes):
    names = [f"pod-{number:02}" for number in range(len(sizes))]
    for name, size in zip(names, sizes, strict=True):
        lab.create_pod(name, 0, annotations={"filler": "x" * size})
    return names


def names_in(pages):
    return [pod["metadata"]["name"] for page in pages for pod in page["items"]]


async def test_pages_shrink_for_large_pods_and_grow_again_after_them(lab, api):
    names = create(lab, [0] * 10 + [40_000] * 8 + [0] * 40)
    pages = [page async for page in api.pages(PODS)]
    assert names_in(pages) == names
    assert max(len(orjson.dumps(page)) for page in pages) <= 100_000
    assert max(len(page["items"]) for page in pages[-2:]) >= 8
    assert len({page["metadata"]["resourceVersion"] for page in pages}) == 1


async def test_a_pod_that_is_larger_than_a_page_is_still_listed(lab, api):
    names = create(lab, [0, 200_000, 0])
    assert names_in([page async for page in api.pages(PODS)]) == names


async def test_a_busy_watch_brings_every_event_in_order(lab, api):
    version = (await api.call("GET", PODS))["metadata"]["resourceVersion"]
    query = {"watch": "true", "resourceVersion": version}
    names, seen = create(lab, [0] * 150), []
    async with aclosing(api.transport.stream(PODS, params=query, silence=60)) as events:
        async for event in events:
            seen.append(event["object"]["metadata"]["name"])
            if seen == names[:150]:  # These come while it pauses between batches.
                names += [lab.create_pod(f"late-{n}", 0)["metadata"]["name"] for n in range(5)]
            if len(seen) == 155:
                break
    assert seen == names


async def test_a_silent_watch_is_freed_without_the_collector(lab, api, no_collector):
    create(lab, [0])
    events = api.transport.stream(PODS, params={"watch": "true"}, silence=2)
    await anext(events)
    with pytest.raises(ApiError, match="no answer"):
        await anext(events)
    await asyncio.sleep(0)
    assert not [each for each in gc.get_objects() if type(each) is ClientResponse]
