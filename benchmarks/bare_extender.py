"""Makes and answers fabricfit's calls for a backlog, with its HTTP server and client.

It keeps no ledger and chooses no set, so no tuning of those could make fabricfit faster than this.
"""

import asyncio
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import orjson
import uvloop

from extender.kube.api import NODES, PODS, Api, connect, pod_path
from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError
from extender.kube.watch import Watcher
from extender.records.base import Json
from extender.runtime.settings import Address
from extender.runtime.workqueue import WorkQueue
from extender.scheduler.controllers.plan_ahead import BACKLOG, LEAD, MOST_PAUSES, PAUSE, WAVE
from extender.scheduler.metrics import Metrics
from extender.scheduler.routes import routes_for
from extender.serve.listeners import Listener

BOARD = 8


class Bare:
    """Fills one node after another with pods of one size. It is the pod watch's sink, too."""

    def __init__(self, api: Api, nodes: list[str]) -> None:
        self.nominations = WorkQueue("nominating", self._nominate, workers=WAVE)
        self._api, self._nodes = api, iter(nodes)
        self._planned: dict[str, str] = {}
        self._untried: dict[str, Json] = {}
        self._ahead: set[str] = set()  # Nominated, and not yet tried.
        self._filling: dict[int, str] = {}
        self._counts: Counter[int] = Counter()

    def key(self, pod: Json) -> str:
        return pod["metadata"]["uid"]

    def known(self) -> set[str]:
        return set()

    def put(self, pod: Json) -> None:
        if (uid := self.key(pod)) not in self._planned:
            size = int(*pod["spec"]["containers"][0]["resources"]["limits"].values())
            if self._counts[size] % (BOARD // size) == 0:
                self._filling[size] = next(self._nodes)
            self._counts[size] += 1
            self._planned[uid], self._untried[uid] = self._filling[size], pod["metadata"]
            self.nominations.add(uid)

    def drop(self, key: str) -> None:
        pass

    async def filter(self, body: bytes) -> Json:
        self.put(pod := orjson.loads(body)["Pod"])
        self._untried.pop(self.key(pod), None)
        self._ahead.discard(self.key(pod))
        for _ in range(0 if pod["status"].get("nominatedNodeName") else MOST_PAUSES):
            if len(self._untried) >= BACKLOG and len(self._ahead) < LEAD:
                await asyncio.sleep(PAUSE)
        return {"NodeNames": [self._planned[self.key(pod)]]}

    async def bind(self, body: bytes) -> Json:
        call = orjson.loads(body)
        binding = {"metadata": {"name": call["PodName"]}, "target": {"name": call["Node"]}}
        path = pod_path(call["PodNamespace"], call["PodName"])
        await self._api.call("POST", f"{path}/binding", binding)
        return {}

    async def _nominate(self, uid: str) -> None:
        if pod := self._untried.pop(uid, None):
            self._ahead.add(uid)
            with suppress(ApiError):  # It was bound first.
                await self._api.nominate(pod["namespace"], pod["name"], self._planned[uid])


async def serve(port: int, credentials: Credentials) -> None:
    async with connect(credentials) as api:
        bare = Bare(api, [node["metadata"]["name"] async for node in api.items(NODES)])
        router = routes_for({"filter": bare.filter, "bind": bare.bind}, Metrics())
        router.add_api_route("/readyz", lambda: "ok")
        listener = Listener(Address("127.0.0.1", port), [router])
        watcher = Watcher(api, PODS, bare, time.time)
        await asyncio.gather(watcher.run(), bare.nominations.run(), listener.listen())


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), Credentials(Path(sys.argv[2]))))
