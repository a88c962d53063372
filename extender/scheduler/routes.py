"""The extender's HTTP routes. All are async, so that they share the ledger's one event loop."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from types import SimpleNamespace

import orjson
from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.requests import ClientDisconnect

from extender.kube.errors import ApiError
from extender.scheduler.context import TryAgain
from extender.scheduler.manager import Manager
from extender.scheduler.metrics import Metrics
from extender.scheduler.verbs.dispatch import Verbs
from extender.scheduler.verbs.wire import BadRequest

LARGEST_REQUEST = 64 << 20

Handler = Callable[[Request], Awaitable[Response]]


def verb_routes(service: Manager) -> APIRouter:
    router, verbs, metrics = APIRouter(), Verbs(service), service.extender.metrics
    # The scheduler throws away the body of any reply but a 200. Only two replies have an Error key.
    for name, verb, has_error_key in [
        ("filter", verbs.filter, True),
        ("prioritize", verbs.prioritize, False),
        ("prioritize-leader", verbs.prioritize_leader, False),
        ("bind", verbs.bind, True),
        ("preempt", verbs.preempt, False),
    ]:
        router.add_route(f"/{name}", _handler(name, verb, has_error_key, metrics), methods=["POST"])
    return router


def health_routes(service: Manager) -> APIRouter:
    router = APIRouter()

    @router.get("/healthz")
    async def healthz() -> Response:
        return _probe(service.why_not_live())

    @router.get("/readyz")
    async def readyz() -> Response:
        return _probe(service.why_not_ready())

    @router.get("/metrics")
    async def metrics() -> Response:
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


def _handler(
    name: str, verb: Callable[[bytes], Awaitable[object]], has_error_key: bool, metrics: Metrics
) -> Handler:
    latency, errors = metrics.latency.labels(name), metrics.errors.labels(name)

    async def handle(request: Request) -> Response:
        began, status = time.perf_counter(), HTTPStatus.OK
        try:
            reply = _encode(await verb(await _body(request)))
        except (BadRequest, TryAgain, ApiError) as error:
            errors.inc()
            reply = _encode({"Error": str(error)})
            if not has_error_key:
                malformed = isinstance(error, BadRequest)
                status = HTTPStatus.BAD_REQUEST if malformed else HTTPStatus.SERVICE_UNAVAILABLE
        latency.observe(time.perf_counter() - began)
        return Response(reply, status, media_type="application/json")

    return handle


async def _body(request: Request) -> bytes:
    chunks, size = [], 0
    try:
        async for chunk in request.stream():
            chunks.append(chunk)
            size += len(chunk)
            if size > LARGEST_REQUEST:
                raise BadRequest(
                    f"the request is larger than {LARGEST_REQUEST >> 20} MiB; "
                    "set nodeCacheCapable: true in the scheduler's configuration"
                )
    except ClientDisconnect as error:
        raise BadRequest("the request was cut short") from error
    return b"".join(chunks)


def _encode(reply: object) -> bytes:
    try:
        return orjson.dumps(reply)
    except orjson.JSONEncodeError as error:  # Only something echoed from the request can do this.
        raise BadRequest(f"the request is nested too deeply, or out of range: {error}") from error
