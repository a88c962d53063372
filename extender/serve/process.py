"""The `fabricfit serve` process."""

import asyncio
import signal
import time
from functools import partial

from prometheus_client import ProcessCollector

from extender.kube.api import Api, connect
from extender.kube.credentials import Credentials
from extender.kube.gang_lookup import follow_gangs
from extender.runtime.loops import repeat
from extender.scheduler.context import Context
from extender.scheduler.manager import Manager
from extender.scheduler.routes import health_routes, verb_routes
from extender.serve.assembly import assemble
from extender.serve.listeners import Listener
from extender.serve.memory import collect_young, trim_heap, tune_collector
from extender.serve.settings import ServeSettings
from extender.web.gauges import FleetCollector
from extender.web.routes import Stale, page_routes


async def run(settings: ServeSettings) -> None:
    """Serve until SIGTERM or SIGINT."""
    tune_collector()
    async with connect(Credentials(settings.kubeconfig)) as api:
        service = assemble(api.transport, settings, time.time)
        registry = service.extender.metrics.registry
        registry.register(gauges := FleetCollector(service.extender.ledger, time.time))
        ProcessCollector(namespace="fabricfit", registry=registry)
        listeners = _listeners(service, gauges, settings)

        def stop() -> None:
            for listener in listeners:
                listener.should_exit = True

        for signum in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(signum, stop)
        async with asyncio.TaskGroup() as tasks:
            loops = [
                service.run(),
                _read_gang_sizes(api, service.extender),
                repeat("collecting garbage", collect_young, every=0.2),
                repeat("trimming the heap", trim_heap, every=30),
            ]
            running = [tasks.create_task(each) for each in loops]
            await asyncio.gather(*(listener.listen() for listener in listeners))
            for task in running:
                task.cancel()


async def _read_gang_sizes(api: Api, extender: Context) -> None:
    """For a standby's page. The leader reads them for its own decisions."""
    await follow_gangs(api, extender.ledger, lambda: extender.leadership.term is None)


def _listeners(service: Manager, gauges: FleetCollector, settings: ServeSettings) -> list[Listener]:
    health = health_routes(service, gauges.catch_up)
    listeners = [Listener(settings.listen, [verb_routes(service), health], settings.tls)]
    if settings.read_only_listen:
        staleness = partial(_staleness, service, settings.watch_period)
        page = page_routes(lambda: service.extender.handle, time.time, staleness)
        listeners.append(Listener(settings.read_only_listen, [health, page]))
    return listeners


def _staleness(service: Manager, watch_period: float) -> Stale | None:
    """People are warned long before the extender stops deciding."""
    age = service.cache_age()
    if age > 1.25 * watch_period + 2:
        return Stale("fabricfit is not hearing from the API server; see its log", round(age))
    reason = service.why_not_ready()
    return Stale(reason) if reason else None
