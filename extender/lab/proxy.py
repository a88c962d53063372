"""A proxy that misbehaves, on request, between one client and the API server."""

import asyncio
import json
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any

import aiohttp
from aiohttp import web
from yarl import URL

from extender.lab.faults import Effect, Fault, Request
from extender.lab.keys import Keys
from extender.lab.processes import free_port

_HOP_HEADERS = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding"}
_REASONS = {410: "Expired", 500: "InternalError"}
_TICK = 0.01


@dataclass(eq=False)
class _Watch:
    """An open watch, with the events that the client has not been given yet."""

    request: Request
    backlog: asyncio.Queue[tuple[float, bytes]] = field(default_factory=asyncio.Queue)
    silenced: bool = False
    ending: asyncio.Future[bytes | None] = field(default_factory=asyncio.Future)
    """The last bytes to send, or None to break the connection."""

    def end(self, last: bytes | None) -> None:
        if not self.ending.done():
            self.ending.set_result(last)


class FaultProxy:
    """Forwards the client's own credentials, and records every request.

    Requests are picked as in `Request.matches`. Where several faults apply, the oldest acts.
    """

    def __init__(self, upstream: str, keys: Keys) -> None:
        port = free_port()
        self.url = f"https://127.0.0.1:{port}"
        self.requests: list[Request] = []
        self._upstream = upstream
        self._faults: list[Fault] = []
        self._watches: set[_Watch] = set()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="proxy", daemon=True)
        self._thread.start()
        self._call(self._open(port, keys))

    def close(self) -> None:
        self._call(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def count(self, method: str = "*", path: str = "") -> int:
        return sum(request.matches(method, path) for request in list(self.requests))

    def delay(self, method: str, path: str, seconds: float, times: int | None = None) -> Fault:
        return self._add(Fault(Effect.DELAY, method, path, times, seconds))

    def hold(
        self, method: str, path: str, times: int | None = 1, *, hang_up: bool = False
    ) -> Fault:
        """Keeps requests back until the fault is lifted. They land even if the client has left."""
        effect = Effect.HOLD_AND_HANG_UP if hang_up else Effect.HOLD
        return self._add(Fault(effect, method, path, times))

    def hold_reply(self, method: str, path: str, times: int | None = 1) -> Fault:
        """Lets requests land, and keeps their replies back until the fault is lifted."""
        return self._add(Fault(Effect.HOLD_REPLY, method, path, times))

    def drop_reply(self, method: str, path: str, times: int | None = 1) -> Fault:
        """Lets requests land, then breaks the connection."""
        return self._add(Fault(Effect.DROP_REPLY, method, path, times))

    def hang_up(self, method: str = "*", path: str = "", times: int | None = None) -> Fault:
        """Breaks the connection, and forwards nothing."""
        return self._add(Fault(Effect.HANG_UP, method, path, times))

    def refuse(self, method: str, path: str, status: int, times: int | None = None) -> Fault:
        """Answers with a Status, as the API server would."""
        return self._add(Fault(Effect.REFUSE, method, path, times, status=status))

    def delay_watches(self, path: str, seconds: float) -> Fault:
        """Every event arrives that much late."""
        return self._add(Fault(Effect.DELAY_EVENTS, "WATCH", path, seconds=seconds))

    def hold_watches(self, path: str = "") -> Fault:
        """Events pile up, on open and new watches alike, until the fault is lifted."""
        return self._add(Fault(Effect.HOLD_EVENTS, "WATCH", path))

    def silence_watches(self, path: str = "") -> None:
        """The open watches stay open and never speak again. New ones work."""
        self._call(self._for_watches(path, lambda watch: setattr(watch, "silenced", True)))

    def cut_watches(self, path: str = "") -> None:
        """Breaks the open watches, losing any events that were held."""
        self._call(self._for_watches(path, lambda watch: watch.end(None)))

    def expire_watches(self, path: str = "", *, in_stream: bool = True) -> None:
        """Gives each open watch a 410: as an event, or as the status of its next attempt."""
        event = json.dumps({"type": "ERROR", "object": _status(410)}).encode() + b"\n"

        def expire(watch: _Watch) -> None:
            if not in_stream:
                self.refuse("WATCH", f"^{watch.request.path}$", 410, times=1)
            watch.end(event if in_stream else b"")

        self._call(self._for_watches(path, expire))

    def heal(self) -> None:
        """Lifts every fault."""
        for fault in self._faults:
            fault.lift()

    def _add(self, fault: Fault) -> Fault:
        self._faults.append(fault)
        return fault

    def _call(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _for_watches(self, path: str, act: Callable[[_Watch], None]) -> None:
        for watch in self._watches:
            if watch.request.matches("WATCH", path):
                act(watch)

    async def _open(self, port: int, keys: Keys) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=keys.client_context(), limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            skip_auto_headers=("Accept-Encoding", "Content-Type"),
        )
        server = web.Server(self._handle, access_log=None)
        self._runner = web.ServerRunner(server, shutdown_timeout=_TICK)
        await self._runner.setup()
        await web.TCPSite(
            self._runner, "127.0.0.1", port, ssl_context=keys.server_context()
        ).start()

    async def _close(self) -> None:
        await self._runner.cleanup()
        # What is still held must not land in the next test.
        held = asyncio.all_tasks() - {asyncio.current_task()}
        for task in held:
            task.cancel()
        await asyncio.gather(*held, return_exceptions=True)
        await self._session.close()

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        is_watch = incoming.query.get("watch", "").lower() in ("1", "true")
        method = "WATCH" if is_watch else incoming.method
        request = Request(method, incoming.path, dict(incoming.query), await incoming.read())
        self.requests.append(request)
        fault = self._catch(request)
        if fault and fault.effect is Effect.REFUSE:
            retry = {"Retry-After": "1"} if fault.status == HTTPStatus.TOO_MANY_REQUESTS else {}
            return web.json_response(_status(fault.status), status=fault.status, headers=retry)
        if fault and fault.effect is Effect.HANG_UP:
            return _hang_up(incoming)
        if fault:
            await _keep_back(fault, incoming)
        try:
            return await self._forward(incoming, request, fault)
        except (aiohttp.ClientError, ConnectionError):
            return _hang_up(incoming)

    def _catch(self, request: Request) -> Fault | None:
        for fault in self._faults:
            if not fault.effect.acts_on_events and fault.applies_to(request):
                fault.caught.append(request)
                return fault
        return None

    async def _forward(
        self, incoming: web.BaseRequest, request: Request, fault: Fault | None
    ) -> web.StreamResponse:
        async with self._session.request(
            incoming.method,
            URL(self._upstream + incoming.raw_path, encoded=True),
            headers=[(k, v) for k, v in incoming.headers.items() if k.lower() not in _HOP_HEADERS],
            data=request.body or None,
        ) as reply:
            request.status = reply.status
            headers = [(k, v) for k, v in reply.headers.items() if k.lower() not in _HOP_HEADERS]
            if request.method == "WATCH" and reply.ok:
                stream = web.StreamResponse(headers=headers)
                return await self._relay(_Watch(request), reply, incoming, stream)
            body = await reply.read()
        if fault and fault.effect is Effect.DROP_REPLY:
            return _hang_up(incoming)
        if fault and fault.effect is Effect.HOLD_REPLY:
            await _until_lifted(fault)
        return web.Response(status=reply.status, headers=headers, body=body)

    async def _relay(
        self,
        watch: _Watch,
        reply: aiohttp.ClientResponse,
        incoming: web.BaseRequest,
        stream: web.StreamResponse,
    ) -> web.StreamResponse:
        await stream.prepare(incoming)
        self._watches.add(watch)
        pumps = asyncio.gather(_collect(watch, reply), self._deliver(watch, stream))
        try:
            last = await watch.ending
        finally:
            self._watches.discard(watch)
            pumps.cancel()
            with suppress(asyncio.CancelledError):
                await pumps
        if last is None:
            _hang_up(incoming)
        else:
            await stream.write_eof(last)
        return stream

    async def _deliver(self, watch: _Watch, stream: web.StreamResponse) -> None:
        while True:
            arrived, events = await watch.backlog.get()
            while self._is_early(watch, arrived):
                await asyncio.sleep(_TICK)
            if not events:
                return watch.end(b"")
            try:
                await stream.write(events)
            except ConnectionError:
                return watch.end(None)

    def _is_early(self, watch: _Watch, arrived: float) -> bool:
        return watch.silenced or any(
            fault.effect is Effect.HOLD_EVENTS or time.monotonic() < arrived + fault.seconds
            for fault in self._faults
            if fault.effect.acts_on_events and fault.applies_to(watch.request)
        )


async def _collect(watch: _Watch, reply: aiohttp.ClientResponse) -> None:
    """Queues JSON in whole lines, so that an event of ours can follow. Empty bytes are the end."""
    partial = b""
    with suppress(aiohttp.ClientError):
        async for chunk in reply.content.iter_any():
            if reply.content_type == "application/json":
                lines, newline, partial = (partial + chunk).rpartition(b"\n")
                chunk = lines + newline
            if chunk:
                watch.backlog.put_nowait((time.monotonic(), chunk))
    watch.backlog.put_nowait((time.monotonic(), b""))


async def _keep_back(fault: Fault, incoming: web.BaseRequest) -> None:
    if fault.effect is Effect.HOLD_AND_HANG_UP:
        _hang_up(incoming)
    if fault.effect in (Effect.HOLD, Effect.HOLD_AND_HANG_UP):
        await _until_lifted(fault)
    await asyncio.sleep(fault.seconds)


async def _until_lifted(fault: Fault) -> None:
    while not fault.lifted.is_set():
        await asyncio.sleep(_TICK)


def _hang_up(incoming: web.BaseRequest) -> web.Response:
    if incoming.transport:
        incoming.transport.abort()
    return web.Response()


def _status(code: int) -> dict[str, object]:
    phrase = HTTPStatus(code).phrase
    return {
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": code,
        "reason": _REASONS.get(code, phrase.replace(" ", "")),
        "message": f"{phrase}, says the fault proxy",
    }
