"""The infra controller's REST API."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import TypeVar
from urllib.parse import quote

import httpx
import orjson
from prometheus_client import Counter
from pydantic import ValidationError

from extender.fabrics.nvlink.objects import Instance, Interface, Partition, Row
from extender.fabrics.nvlink.settings import NvlinkSettings
from extender.records.base import Json
from extender.runtime.errors import UserError, clipped, describe
from extender.runtime.files import read_bytes
from extender.runtime.loops import Transient
from extender.scheduler.context import Context
from extender.scheduler.leadership import NOT_LEADING

RowT = TypeVar("RowT", bound=Row)
Query = Mapping[str, str | int | Sequence[str]]

_PAGE = 100
_PARTITIONS = "nvlink-logical-partition"
_PAUSE = 1.0  # After a 429 that names none.
_LONGEST_PAUSE = 300.0


class ControllerError(Transient):
    """`status` is the HTTP status, or 0 if no usable answer came."""

    def __init__(self, status: int, message: str, *, sent: bool = True) -> None:
        super().__init__(f"{message} (HTTP {status})" if status else message)
        self.status = status
        self.may_have_happened = sent and not 400 <= status < 500

    @property
    def is_refusal(self) -> bool:
        """Whether the request itself is at fault, so that the same one would fail again."""
        return self.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT)


class Controller:
    """Every failure is a ControllerError, and no request is retried."""

    def __init__(self, extender: Context, settings: NvlinkSettings, requests: Counter) -> None:
        self._extender, self._settings, self._requests = extender, settings, requests
        self._trust = _trust(settings)
        self._http: httpx.AsyncClient | None = None
        self._quiet_until = 0.0

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        settings = self._settings
        org, name = quote(settings.org, safe=""), quote(settings.api_name, safe="")
        base = f"{str(settings.url).rstrip('/')}/v2/org/{org}/{name}/"
        # The library's own timeout is for each read, which a reply that trickles never reaches.
        connecting = httpx.Timeout(None, connect=settings.request_timeout / 2)
        async with httpx.AsyncClient(
            base_url=base, verify=self._trust, timeout=connecting, trust_env=False
        ) as self._http:
            yield

    async def instances(self) -> list[Instance]:
        return await self._list("instance", Instance, {})

    async def interfaces(self, instances: Sequence[str] = ()) -> list[Interface]:
        """Of these instances, or else of the whole site."""
        return await self._list("nvlink-interface", Interface, {"instanceId": instances})

    async def partitions(self) -> list[Partition]:
        return await self._list(_PARTITIONS, Partition, {})

    async def create_partition(self, name: str, description: str) -> None:
        body = {"name": name, "description": description, "siteId": self._settings.site}
        await self._call("POST", _PARTITIONS, body=body)

    async def delete_partition(self, partition: str) -> None:
        await self._call("DELETE", f"{_PARTITIONS}/{quote(partition, safe='')}")

    async def rewire(self, instance: str, partitions: Mapping[int, str]) -> None:
        """Success does not mean that anything changed, so read the interfaces back."""
        interfaces = [
            {"nvLinkLogicalPartitionId": partition, "deviceInstance": device}
            for device, partition in sorted(partitions.items())
        ]
        path = f"instance/{quote(instance, safe='')}"
        await self._call("PATCH", path, body={"nvLinkInterfaces": interfaces})

    async def _list(self, path: str, kind: type[RowT], query: Query) -> list[RowT]:
        query = {**query, "siteId": self._settings.site, "orderBy": "CREATED_ASC"}
        found: list[RowT] = []
        seen: set[str] = set()
        number = 1
        while True:
            paged = {**query, "pageNumber": number, "pageSize": _PAGE}
            reply = await self._call("GET", path, query=paged)
            try:
                page = [kind.model_validate(each) for each in orjson.loads(reply.content)]
                total = int(orjson.loads(reply.headers["X-Pagination"])["total"])
            except (ValueError, KeyError, TypeError) as error:
                why = describe(error) if isinstance(error, ValidationError) else repr(error)
                raise _unreadable(path, why) from error
            found += page
            if len(found) >= total:
                return found
            if seen.issuperset(row.id for row in page):
                raise _unreadable(path, f"it states {total} rows, but page {number} adds none")
            seen.update(row.id for row in page)
            number += 1

    async def _call(
        self, method: str, path: str, *, query: Query | None = None, body: Json | None = None
    ) -> httpx.Response:
        extender = self._extender
        if self._http is None or (method != "GET" and not extender.leadership.leads()):
            raise ControllerError(0, NOT_LEADING, sent=False)
        if extender.clock() < self._quiet_until:
            raise ControllerError(HTTPStatus.TOO_MANY_REQUESTS, "the infra controller is busy")
        headers = {"Authorization": f"Bearer {self._token()}"}
        try:
            async with asyncio.timeout(self._settings.request_timeout):
                reply = await self._http.request(
                    method, path, params=query, json=body, headers=headers
                )
        except (httpx.HTTPError, TimeoutError) as error:
            self._requests.labels(method, "none").inc()
            message = f"no answer from the infra controller: {str(error) or 'timed out'}"
            sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
            raise ControllerError(0, message, sent=sent) from error
        self._requests.labels(method, f"{reply.status_code // 100}xx").inc()
        if reply.status_code == HTTPStatus.TOO_MANY_REQUESTS:
            asked = reply.headers.get("Retry-After", "")
            pause = min(float(asked), _LONGEST_PAUSE) if asked.isdecimal() else _PAUSE
            self._quiet_until = extender.clock() + pause
        if not reply.is_success:
            raise ControllerError(reply.status_code, _complaint(reply))
        return reply

    def _token(self) -> str:
        path = self._settings.token_file
        try:
            token = read_bytes(path).decode("utf-8-sig", "replace").strip() if path else ""
        except UserError as error:
            raise ControllerError(0, str(error), sent=False) from error
        # Otherwise the HTTP library would refuse it in a message that quotes it.
        if not (token and token.isascii() and token.isprintable()):
            raise ControllerError(0, f"{path} must hold a token on one line, in UTF-8", sent=False)
        return token


def _trust(settings: NvlinkSettings) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=settings.ca_file)
    except OSError as error:
        raise UserError(f"nvlink.ca_file is not a PEM certificate: {error}") from error


def _unreadable(path: str, why: str) -> ControllerError:
    message = f"the infra controller's {path} list is unreadable: {clipped(why, 200)}"
    return ControllerError(0, f"{message}; check nvlink.url")


def _complaint(reply: httpx.Response) -> str:
    said = reply.reason_phrase
    with suppress(ValueError, KeyError, TypeError):
        said = str(orjson.loads(reply.content)["message"])
    denied = reply.status_code in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    remedy = "; nvlink.token_file needs a tenant admin's token for nvlink.org" if denied else ""
    return f"the infra controller answered: {clipped(said, 200)}{remedy}"
