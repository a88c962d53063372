"""Writes to the API server with as little of the machine's time as Python can."""

import asyncio
from collections.abc import Iterable

import uvloop

from extender.kube.api import connect
from extender.kube.credentials import Credentials
from extender.lab import Lab
from extender.lab.api import Json
from extender.runtime.loops import for_each

_WRITERS = 16


def post_all(lab: Lab, posts: Iterable[tuple[str, Json]]) -> list[str]:
    """Returns the UID in each reply."""
    numbered = list(enumerate(posts))
    uids = [""] * len(numbered)

    async def run() -> None:
        async with connect(await asyncio.to_thread(Credentials, lab.kubeconfig), 120) as api:

            async def post(item: tuple[int, tuple[str, Json]]) -> None:
                number, (path, body) = item
                uids[number] = (await api.call("POST", path, body))["metadata"].get("uid", "")

            await for_each(numbered, post, _WRITERS)

    uvloop.run(run())
    return uids


def create_all(lab: Lab, manifests: Iterable[Json]) -> list[str]:
    return post_all(lab, ((lab.api.collection(each), each) for each in manifests))
