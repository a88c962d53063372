"""HTTP listeners that share the process's one event loop."""

import asyncio
import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from fastapi import APIRouter, FastAPI
from fastapi.routing import APIRoute
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from extender.runtime.errors import UserError
from extender.runtime.loops import repeat
from extender.runtime.settings import Address
from extender.serve.settings import TlsSettings

_KEEP_ALIVE = 120  # Longer than Go's 90 s: it does not resend a POST whose connection we close.
_DRAIN = 5
_BACKLOG = 2048
_CERTIFICATE_CHECK = 30.0


class _Application(FastAPI):
    """Calls plain ASGI routes directly, since the middleware would add a tenth to a pod's cost."""

    def __init__(self, routers: list[APIRouter]) -> None:
        super().__init__(openapi_url=None)
        self.router.routes += [route for router in routers for route in router.routes]
        self.plain: dict[tuple[str, str], ASGIApp] = {
            (method, route.path): route.app
            for route in self.routes
            if isinstance(route, Route) and not isinstance(route, APIRoute)
            for method in route.methods or ()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self.plain.get((scope["method"], scope["path"])) or super().__call__
        await app(scope, receive, send)


class Listener(uvicorn.Server):
    """Takes its address when made, so that a clash stops start-up with a clear error."""

    def __init__(
        self, address: Address, routers: list[APIRouter], tls: TlsSettings | None = None
    ) -> None:
        app = _Application(routers)
        config = uvicorn.Config(
            app,
            http="httptools",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=not app.plain,
            timeout_keep_alive=_KEEP_ALIVE,
            timeout_graceful_shutdown=_DRAIN,
        )
        config.load()
        self._tls = tls
        if tls:
            config.ssl = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            config.ssl.verify_mode = ssl.CERT_REQUIRED
            _load_certificates(config.ssl, tls)
        super().__init__(config)
        self._socket = _listen(address)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The process stops all of its listeners together.

    async def listen(self) -> None:
        """Returns after `should_exit` is set and the requests in flight are answered."""
        renewal = asyncio.create_task(
            repeat("renewing the certificate", self._renew, every=_CERTIFICATE_CHECK)
        )
        try:
            await self.serve([self._socket])
        finally:
            renewal.cancel()

    async def _renew(self) -> None:
        if self._tls and self.config.ssl:
            # A trial first: half of a rotation must not spoil the context in use.
            _load_certificates(ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), self._tls)
            _load_certificates(self.config.ssl, self._tls)


def _load_certificates(context: ssl.SSLContext, tls: TlsSettings) -> None:
    try:
        context.load_cert_chain(tls.cert_file, tls.key_file)
        context.load_verify_locations(tls.client_ca_file)
    except OSError as error:
        raise UserError(
            f"cannot use {tls.cert_file}, {tls.key_file} and {tls.client_ca_file}: {error}; "
            "they must be PEM files, and the key must belong to the certificate"
        ) from error


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        raise UserError(
            f"cannot listen on {address}: {error.strerror}; choose another address"
        ) from error
