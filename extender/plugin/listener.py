"""Serves the plugin's metrics and probes."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest

from extender.runtime.errors import UserError
from extender.runtime.settings import Address


@asynccontextmanager
async def listening(
    address: Address, registry: CollectorRegistry, unready: Callable[[], str | None]
) -> AsyncIterator[None]:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        why = unready()
        return web.Response(status=503 if why else 200, text=f"{why or 'ok'}\n")

    async def metrics(_: web.Request) -> web.Response:
        headers = {"Content-Type": CONTENT_TYPE_LATEST}
        return web.Response(body=generate_latest(registry), headers=headers)

    app = web.Application()
    app.add_routes(web.get(f"/{each.__name__}", each) for each in (healthz, readyz, metrics))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, address.host, address.port).start()
        except OSError as error:
            problem = f"cannot listen on {address}: {error.strerror}"
            raise UserError(f"{problem}; choose another address with --listen") from error
        yield
    finally:
        await runner.cleanup()
