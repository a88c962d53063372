"""Runs the plugin as a process: the real backend, sockets, files and signals around the agent."""

import asyncio
import logging
import signal
import time
from contextlib import AsyncExitStack

from prometheus_client import ProcessCollector

from extender.kube.api import Api, connect
from extender.kube.credentials import Credentials
from extender.plugin.agent import Agent
from extender.plugin.backends.base import Backend
from extender.plugin.backends.registry import open_backend
from extender.plugin.metrics import Metrics
from extender.plugin.node_state import STARTING
from extender.plugin.ownership import StateFile, this_boot
from extender.plugin.pod_resources_client import KubeletLister
from extender.plugin.registration import stay_registered
from extender.plugin.settings import PluginSettings
from extender.plugin.sockets import Sockets
from extender.plugin.withhold_checkpoint import WithholdCheckpoint
from extender.runtime.errors import UserError

log = logging.getLogger(__name__)

_SUCCESSOR_POLL = 1.0


class Daemon:
    def __init__(self, settings: PluginSettings) -> None:
        self._settings = settings
        self._sockets = Sockets(settings.kubelet_dir, time.time())
        self._lister = KubeletLister(settings.kubelet_dir, settings.pod_resources_folder)
        self._metrics = Metrics()
        self._rediscover = asyncio.Event()
        self._agent: Agent | None = None

    async def run(self) -> None:
        """Until SIGTERM or SIGINT."""
        settings, stop = self._settings, asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        async with AsyncExitStack() as stack:
            backend = open_backend(settings, self._rediscover.set)
            stack.push_async_callback(backend.close)
            stack.push_async_callback(self._lister.close)
            api = await stack.enter_async_context(connect(Credentials(settings.kubeconfig)))
            if settings.listen:
                from extender.plugin.listener import listening  # Only then worth its memory.

                ProcessCollector(namespace="fabricfit_plugin", registry=self._metrics.registry)
                listener = listening(settings.listen, self._metrics.registry, self._unready)
                await stack.enter_async_context(listener)
            log.info("starting", extra={"node": settings.node_name, "backend": settings.backend})
            try:
                async with asyncio.TaskGroup() as tasks:
                    work = tasks.create_task(self._work(api, backend))
                    await stop.wait()
                    if self._agent and not self._sockets.has_successor():
                        await self._agent.shut_down()
                    work.cancel()
            except* UserError as errors:
                raise _first(errors) from None

    async def _work(self, api: Api, backend: Backend) -> None:
        """Of two instances on one node the newer serves, so that they never undo each other."""
        machine = f"{self._settings.node_name}:{self._settings.kubelet_dir}"
        while True:
            self._agent = agent = Agent(
                self._settings,
                api=api,
                backend=backend,
                lister=self._lister,
                store=StateFile(self._settings.state_dir, this_boot()),
                clock=time.time,
                metrics=self._metrics,
                rediscover=self._rediscover,
                checkpoint=WithholdCheckpoint(self._settings.state_dir, machine),
            )
            async with asyncio.TaskGroup() as tasks:
                loops = tasks.create_task(agent.run())
                await stay_registered(agent, self._sockets)
                loops.cancel()
            self._agent = None
            log.warning("a newer instance of the plugin serves this node; standing by")
            await self._outlast_successor()

    async def _outlast_successor(self) -> None:
        """Its socket vanishes for a moment whenever it registers again, so look twice."""
        misses = 0
        while misses < 2:
            await asyncio.sleep(_SUCCESSOR_POLL)
            misses = 0 if self._sockets.has_successor() else misses + 1

    def _unready(self) -> str | None:
        if self._agent is None:
            return "another instance of the plugin serves this node"
        state = self._agent.state
        if state.why_disconnected == STARTING:
            return state.hardware.discovery.blocked or f"{STARTING}; waiting for the API server"
        return state.why_disconnected


def _first(error: BaseException) -> BaseException:
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error
