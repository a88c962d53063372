"""Carries JSON to and from the API server."""

import asyncio
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Protocol

import aiohttp
import orjson

from extender.kube.credentials import Credentials
from extender.kube.errors import ApiError
from extender.records.base import Json
from extender.runtime.errors import UserError, clipped

Params = Mapping[str, str]

_TOKEN_CHECK = 30.0
_RELOAD_SPACING = 1.0
_CONNECTIONS = 256


class Transport(Protocol):
    """Every failure is an ApiError."""

    async def request(
        self, method: str, path: str, *, params: Params, body: Json | None, timeout: float
    ) -> Json:
        """One call. The body of a PATCH is a JSON merge patch."""

    def stream(self, path: str, *, params: Params, silence: float) -> AsyncGenerator[Json, None]:
        """The events of a watch, which fails if nothing at all arrives for `silence` seconds."""


class HttpTransport:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._headers: dict[str, str] = {}
        self._checked_at = self._reloaded_at = -math.inf
        self._renewal = asyncio.Lock()
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=_CONNECTIONS, keepalive_timeout=60),
            headers={"User-Agent": "fabricfit", "Accept": "application/json"},
            skip_auto_headers=["Accept-Encoding"],
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self, method: str, path: str, *, params: Params, body: Json | None, timeout: float
    ) -> Json:
        limits = aiohttp.ClientTimeout(total=timeout)
        async with self._call(method, path, params, body, limits) as response:
            reply: Json = orjson.loads(await response.read())
            return reply

    async def stream(
        self, path: str, *, params: Params, silence: float
    ) -> AsyncGenerator[Json, None]:
        limits = aiohttp.ClientTimeout(connect=silence, sock_read=silence)
        async with self._call("GET", path, params, None, limits) as response:
            unfinished = b""
            async for chunk in response.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in filter(None, lines):
                    yield orjson.loads(line)
                await asyncio.sleep(0)  # A backlog of events must not hold up requests.

    @asynccontextmanager
    async def _call(
        self,
        method: str,
        path: str,
        params: Params,
        body: Json | None,
        limits: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            response = await self._send(method, path, params, body, limits)
            if response.status == 401:
                response.release()
                await self._reload()
                response = await self._send(method, path, params, body, limits)
            async with response:
                if response.status >= 300:
                    raise ApiError(response.status, _complaint(await response.read()))
                yield response
        except (aiohttp.ClientError, OSError, orjson.JSONDecodeError) as error:
            if isinstance(error, aiohttp.ClientSSLError):  # The cluster may have a new CA.
                await self._reload()
            cause = str(error) or "timed out"
            server = self._credentials.server
            raise ApiError(0, f"no answer from the API server at {server}: {cause}") from error

    async def _send(
        self,
        method: str,
        path: str,
        params: Params,
        body: Json | None,
        limits: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {**await self._authorisation(), "Content-Type": kind}
        credentials = self._credentials
        return await self._session.request(
            method,
            credentials.server + path,
            params=params,
            data=None if body is None else orjson.dumps(body),
            headers=headers,
            ssl=credentials.tls,
            server_hostname=credentials.server_name,
            proxy=credentials.proxy,
            timeout=limits,
        )

    async def _authorisation(self) -> dict[str, str]:
        async with self._renewal:
            if time.monotonic() - self._checked_at > _TOKEN_CHECK:
                self._headers = await asyncio.to_thread(self._credentials.headers)
                self._checked_at = time.monotonic()
        return self._headers

    async def _reload(self) -> None:
        async with self._renewal:
            if time.monotonic() - self._reloaded_at > _RELOAD_SPACING:
                with suppress(UserError):  # Caught in mid-rotation; the next failure tries again.
                    await asyncio.to_thread(self._credentials.reload)
                self._reloaded_at, self._checked_at = time.monotonic(), -math.inf


def _complaint(body: bytes) -> str:
    try:
        return str(orjson.loads(body)["message"])
    except (ValueError, KeyError, TypeError):
        return clipped(body.decode(errors="replace").strip(), 200) or "the API server refused"
