"""The live page and its data. The handlers share the scheduler's event loop, and give way often."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, fields
from functools import partial
from importlib.resources import files
from pathlib import PurePath
from typing import Annotated, TypeVar
from zlib import crc32

import fastapi
import orjson
from fastapi import APIRouter, Request, Response

from extender.core.explanation.pods import Explanation, explain_pod
from extender.core.policies.handle import Handle
from extender.core.status.fleet import FleetStatus, Query, fleet_status
from extender.core.status.nodes import node_status
from extender.core.status.observer import Observer
from extender.core.status.summary import Summary, shape_of
from extender.core.status.waits import Reasons
from extender.core.steps import Steps
from extender.runtime.loops import Clock
from extender.web.fleet_map import drawing, fleet_map
from extender.web.search import Matches

T = TypeVar("T")

_JSON = "application/json"
_MEDIA = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
_NODES_A_TURN = 500

Search = Annotated[str, fastapi.Query(max_length=320)]
Limit = Annotated[int, fastapi.Query(ge=1, le=200)]


@dataclass(frozen=True, slots=True)
class Stale:
    """Why the ledger may not be the cluster as it is now."""

    reason: str
    age: int | None = None  # Seconds since it last was, if that is known.


class _Viewer:
    """Answers the page's questions, a step to each turn of the event loop."""

    def __init__(self, extender: Callable[[], Handle], clock: Clock) -> None:
        self._extender, self._clock = extender, clock
        self._ledger = extender().ledger
        self._observer = Observer(self._ledger, extender().options)
        self._summary = self._observer.summary
        self._map = b""
        self._drawn_at: int | None = None  # The revision that the map shows.
        self._turn = asyncio.Lock()

    async def fleet_status(self, query: Query) -> FleetStatus:
        return await self._follow(fleet_status(await self._reasons(), query))

    async def explain(self, name: str) -> Explanation | None:
        reasons, (namespace, _, name) = await self._reasons(), name.partition("/")
        pods = self._ledger.pods.values()
        pod = next((p for p in pods if p.name == name and p.namespace == namespace), None)
        return await self._follow(explain_pod(reasons, pod)) if pod else None

    async def map(self) -> bytes:
        await self._count()
        return await self._step(self._draw)

    async def search(self, text: str) -> Matches:
        node_infos, found = list(self._ledger.node_infos.values()), Matches(text)
        for start in range(0, len(node_infos), _NODES_A_TURN):
            await self._step(partial(found.add_managed, node_infos[start : start + _NODES_A_TURN]))
        await self._step(lambda: found.add_unmanaged(self._ledger.unmanaged))
        return found

    async def _reasons(self) -> Reasons:
        await self._count()
        # The ledger remembers the domains for all who plan on it, so they must share one fabric.
        self._observer.fabric = self._extender().fabric
        return Reasons(self._observer, self._clock())

    async def _follow(self, steps: Steps[T]) -> T:
        while True:
            async with self._turn:
                await asyncio.sleep(0)
                try:
                    next(steps)
                except StopIteration as stop:
                    answer: T = stop.value
                    return answer

    async def _step(self, work: Callable[[], T]) -> T:
        # Without the lock, the steps of all watchers would run in the same turn.
        async with self._turn:
            await asyncio.sleep(0)
            return work()

    async def _count(self) -> Summary:
        # Enough steps for every node, and no more: a busy fleet never stands still.
        for _ in range(len(self._ledger.node_infos) // _NODES_A_TURN + 1):
            await self._step(lambda: self._summary.update(self._ledger, _NODES_A_TURN))
            if self._summary.revision == self._ledger.revision:
                return self._summary
        return self._summary.update(self._ledger)

    def _draw(self) -> bytes:
        if self._drawn_at != self._summary.revision:
            self._map, self._drawn_at = fleet_map(self._summary), self._summary.revision
        return self._map


def page_routes(
    extender: Callable[[], Handle],
    clock: Clock,
    staleness: Callable[[], Stale | None] = lambda: None,
) -> APIRouter:
    """Every URL in the page is relative, so it also works behind a proxy that adds a prefix."""
    router = APIRouter(include_in_schema=False)
    viewer, ledger = _Viewer(extender, clock), extender().ledger

    for file in (files("extender.web") / "static").iterdir():
        if media := _MEDIA.get(PurePath(file.name).suffix):
            path = "/" if file.name == "index.html" else f"/static/{file.name}"
            router.get(path)(_static(file.read_bytes(), media))

    @router.get("/api/fleet")
    async def fleet(request: Request, q: Search = "", limit: Limit = 20) -> Response:
        query = Query(limit, text=q.strip().lower())
        stale, status = staleness(), await viewer.fleet_status(query)
        parts = {field.name: getattr(status, field.name) for field in fields(status)}
        return _reply(request, _json({**parts, "stale": stale or staleness()}))

    @router.get("/api/map")
    async def map_(request: Request) -> Response:
        return _reply(request, await viewer.map())

    @router.get("/api/search")
    async def search(request: Request, q: Search = "") -> Response:
        return _reply(request, _json(await viewer.search(q.strip().lower())))

    @router.get("/api/pods")
    async def pod(request: Request, name: Search) -> Response:
        if (told := await viewer.explain(name)) is None:
            return _missing(f"fabricfit knows no unfinished GPU pod named {name}")
        return _reply(request, _json(told))

    @router.get("/api/nodes/{name}")
    async def node(request: Request, name: str) -> Response:
        info = ledger.node_infos.get(name)
        if info is None:
            return _missing(f"fabricfit manages no node named {name}")
        detail = {"node": node_status(info, clock()), "shape": drawing(shape_of(info))}
        return _reply(request, _json(detail))

    return router


def _static(body: bytes, media: str) -> Callable[[Request], Awaitable[Response]]:
    async def static(request: Request) -> Response:
        return _reply(request, body, media)

    return static


def _missing(detail: str) -> Response:
    return Response(_json({"detail": detail}), 404, _HEADERS, _JSON)


def _json(value: object) -> bytes:
    return orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS)


def _reply(request: Request, body: bytes, media: str = _JSON) -> Response:
    headers = {**_HEADERS, "ETag": f'"{len(body):x}-{crc32(body):x}"'}
    if request.headers.get("If-None-Match") == headers["ETag"]:
        return Response(status_code=304, headers=headers)
    return Response(body, headers=headers, media_type=media)
