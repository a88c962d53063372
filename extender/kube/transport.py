"""Carries JSON to and from the API server."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from functools import cache
from typing import Any, Protocol

import aiohttp
import orjson
from aiohttp.connector import Connection

from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError, PageTooLarge
from extender.records.base import Json
from extender.runtime.errors import UserError, clipped

Params = Mapping[str, str]

LARGEST_PAGE = 4 << 20  # In bytes. Decoding a page takes about ten times as much.

_FAILURES = (aiohttp.ClientError, OSError, orjson.JSONDecodeError)
_HEADERS = {"User-Agent": "fabricfit", "Accept": "application/json", "Accept-Encoding": "identity"}
_RELOAD_SPACING = 1.0
_CONNECTIONS = 256
_IDLE_POLL, _IDLE_POLLS = 0.005, 4
_STRIDE = 32
_BUSY = 100  # Events in about a second.
_BATCH_PAUSE = 0.1
_BACKLOG = 64 << 10  # In bytes. After a read of this size, more is waiting.

_limits = cache(aiohttp.ClientTimeout)


class Transport(Protocol):
    """Every failure is an ApiError."""

    async def request(
        self, method: str, path: str, *, params: Params, body: Json | None, timeout: float
    ) -> Json:
        """One call. The body of a PATCH is a JSON merge patch.

        A list whose `limit` is above 1 may fail with PageTooLarge.
        """

    def stream(self, path: str, *, params: Params, silence: float) -> AsyncGenerator[Json, None]:
        """The events of a watch, which fails if nothing at all arrives for `silence` seconds."""


class _SpacedConnector(aiohttp.TCPConnector):
    """Opens connections one at a time, and only if none has come free meanwhile.

    A burst of requests would otherwise hold the event loop for all of its TLS handshakes.
    """

    def __init__(self) -> None:
        super().__init__(limit=_CONNECTIONS, keepalive_timeout=60)
        self._connecting = asyncio.Lock()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        if not self._conns:  # The idle ones, of which aiohttp has no public count.
            async with self._connecting:
                for _ in range(_IDLE_POLLS):
                    if not self._conns:
                        await asyncio.sleep(_IDLE_POLL)
        for idle in self._conns.values():
            idle.rotate()  # The latest goes first, so that those left by a burst can expire.
        return await super().connect(*args, **kwargs)


class HttpTransport:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._reloaded_at = -math.inf
        self._reload_failure = ""
        self._renewal = asyncio.Lock()
        self._session = aiohttp.ClientSession(
            connector=_SpacedConnector(),
            headers=_HEADERS,
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self, method: str, path: str, *, params: Params, body: Json | None, timeout: float
    ) -> Json:
        limits = _limits(total=timeout)
        try:
            async with await self._open(method, path, params, body, limits) as response:
                can_shrink = int(params.get("limit", 0)) > 1
                reply: Json = orjson.loads(
                    await (_page(response) if can_shrink else response.read())
                )
                return reply
        except _FAILURES as error:
            raise await self._no_answer(error) from error

    async def stream(
        self, path: str, *, params: Params, silence: float
    ) -> AsyncGenerator[Json, None]:
        limits = _limits(connect=silence, sock_read=silence)
        try:
            async with await self._open("GET", path, params, None, limits) as response:
                async for line in _lines(response):
                    yield orjson.loads(line)
        except _FAILURES as error:
            raise await self._no_answer(error) from error

    async def _open(
        self,
        method: str,
        path: str,
        params: Params,
        body: Json | None,
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        """A response of success, whose body is yet to be read."""
        response = await self._send(method, path, params, body, limits)
        if response.status == 401:
            response.release()
            await self._reload()
            response = await self._send(method, path, params, body, limits)
        if response.status < 300:
            return response
        async with response:
            complaint = _complaint(await response.read())
        if response.status == 401 and self._reload_failure:
            complaint += f", and {self._reload_failure}"
        raise ApiError(response.status, complaint)

    async def _send(
        self,
        method: str,
        path: str,
        params: Params,
        body: Json | None,
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        credentials = self._credentials
        if time.time() >= credentials.expires:
            await self._renew()
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        return await self._session.request(
            method,
            credentials.server + path,
            params=params,
            data=None if body is None else orjson.dumps(body),
            headers=[*credentials.headers, ("Content-Type", kind)],
            ssl=credentials.tls,
            server_hostname=credentials.server_name,
            proxy=credentials.proxy,
            timeout=limits,
        )

    async def _renew(self) -> None:
        async with self._renewal:
            try:
                if time.time() >= self._credentials.expires:
                    await asyncio.to_thread(self._credentials.renew)
            except UserError as error:
                raise ApiError(0, str(error)) from error

    async def _reload(self) -> None:
        async with self._renewal:
            if time.monotonic() - self._reloaded_at > _RELOAD_SPACING:
                try:
                    await asyncio.to_thread(self._credentials.reload)
                    self._reload_failure = ""
                except UserError as error:  # Perhaps in mid-rotation; the next failure tries again.
                    self._reload_failure = str(error)
                self._reloaded_at = time.monotonic()

    async def _no_answer(self, error: Exception) -> ApiError:
        error.__traceback__ = None  # It is in a cycle with the response and its connection.
        if isinstance(error, aiohttp.ClientSSLError):  # The cluster may have a new CA.
            await self._reload()
        server, proxy = self._credentials.server, self._credentials.proxy
        cause = str(error) or "timed out"
        if isinstance(error, aiohttp.ClientHttpProxyError):  # Its text has the proxy's password.
            cause = f"the proxy answered {error.status} {error.message}"
        route = f" through the proxy {proxy.origin()}" if proxy else ""
        return ApiError(0, f"no answer from the API server at {server}{route}: {cause}")


async def _lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """A busy watch is read in batches, which costs less than waking for each of its events."""
    unfinished, recent, read_at = b"", 0.0, time.monotonic()
    while chunk := await response.content.readany():
        *lines, unfinished = (unfinished + chunk).split(b"\n")
        for number, line in enumerate(filter(None, lines), 1):
            yield line
            if number % _STRIDE == 0:
                await asyncio.sleep(0)  # A backlog of events must not hold up requests.
        before, read_at = read_at, time.monotonic()
        recent = recent * math.exp(before - read_at) + len(lines)
        await asyncio.sleep(_BATCH_PAUSE if recent > _BUSY and len(chunk) < _BACKLOG else 0)


async def _page(response: aiohttp.ClientResponse) -> bytearray:
    content = bytearray()
    while chunk := await response.content.readany():
        content += chunk
        if len(content) > LARGEST_PAGE:
            response.close()
            raise PageTooLarge
    return content


def _complaint(body: bytes) -> str:
    try:
        return str(orjson.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return clipped(body.decode(errors="replace").strip(), 200) or "the API server refused"
