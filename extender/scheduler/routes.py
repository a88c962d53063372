"""The extender's HTTP routes. All are async, so that they share the ledger's one event loop."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus
from types import SimpleNamespace

import orjson
from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from extender.kube.errors import ApiError
from extender.scheduler.context import TryAgain
from extender.scheduler.manager import Manager
from extender.scheduler.metrics import Metrics
from extender.scheduler.verbs.dispatch import Verbs
from extender.scheduler.verbs.wire import BadRequest

LARGEST_REQUEST = 64 << 20
# The scheduler throws away the body of any reply but a 200. Only two replies have an Error key.
_WITH_ERROR_KEY = ("filter", "bind")

Verb = Callable[[bytes], Awaitable[object]]


def verb_routes(service: Manager) -> APIRouter:
    verbs = Verbs(service)
    by_name: dict[str, Verb] = {
        "filter": verbs.filter,
        "bind": verbs.bind,
        "prioritize": verbs.prioritize,
        "prioritize-leader": verbs.prioritize_leader,
        "preempt": verbs.preempt,
    }
    return routes_for(by_name, service.extender.metrics)


def routes_for(verbs: Mapping[str, Verb], metrics: Metrics) -> APIRouter:
    router = APIRouter()
    for name, verb in verbs.items():
        router.routes.append(Route(f"/{name}", _Endpoint(name, verb, metrics), methods=["POST"]))
    return router


def health_routes(service: Manager, before_scrape: Callable[[], Awaitable[None]]) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz")
    async def healthz() -> Response:
        return _probe(service.why_not_live())

    @router.get("/readyz")
    async def readyz() -> Response:
        return _probe(service.why_not_ready())

    @router.get("/metrics")
    async def metrics() -> Response:
        await before_scrape()
        families = []
        for family in service.extender.metrics.registry.collect():
            families.append(family)
            await asyncio.sleep(0)  # Filter calls go in between.
        text = generate_latest(SimpleNamespace(collect=lambda: families))
        return Response(text, media_type=CONTENT_TYPE_LATEST)

    return router


def _probe(problem: str | None) -> Response:
    status = HTTPStatus.SERVICE_UNAVAILABLE if problem else HTTPStatus.OK
    return PlainTextResponse(problem or "ok", status)


class _Endpoint:
    """Plain ASGI, which needs none of FastAPI's middleware."""

    def __init__(self, name: str, verb: Verb, metrics: Metrics) -> None:
        self._verb, self._has_error_key = verb, name in _WITH_ERROR_KEY
        self._latency, self._errors = metrics.latency.labels(name), metrics.errors.labels(name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 200
        try:
            reply = _encode(await self._verb(await _body(receive)))
        except (BadRequest, TryAgain, ApiError) as error:
            self._errors.inc()
            reply = _encode({"Error": str(error)})
            if not self._has_error_key:
                malformed = isinstance(error, BadRequest)
                status = HTTPStatus.BAD_REQUEST if malformed else HTTPStatus.SERVICE_UNAVAILABLE
        self._latency.observe(time.perf_counter() - began)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(reply))]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": reply})


async def _body(receive: Receive) -> bytes:
    chunks, size = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        size += len(chunks[-1])
        if size > LARGEST_REQUEST:
            raise BadRequest(
                f"the request is larger than {LARGEST_REQUEST >> 20} MiB; "
                "set nodeCacheCapable: true in the scheduler's configuration"
            )
        if not message.get("more_body"):
            return b"".join(chunks)
    raise BadRequest("the request was cut short")


def _encode(reply: object) -> bytes:
    try:
        return orjson.dumps(reply)
    except orjson.JSONEncodeError as error:  # Only something echoed from the request can do this.
        raise BadRequest(f"the request is nested too deeply, or out of range: {error}") from error
