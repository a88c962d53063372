"""One pod of the deployment: a kube-scheduler that stands for the lease, and the real extender."""

import asyncio
import itertools
from contextlib import suppress
from functools import partial

import orjson

from extender.kube.errors import ApiError
from extender.records.base import write_time
from extender.scheduler.context import TryAgain
from extender.scheduler.verbs.dispatch import Verbs
from extender.serve.assembly import assemble
from extender.serve.settings import ServeSettings
from tests.plugin.virtual import clock
from tests.simulation.network import Link
from tests.simulation.processes import Gone, Process, later
from tests.simulation.scheduler import Scheduler, VerbFailed

_LEASE, _DURATION, _RENEW_DEADLINE, _RETRY = "fabricfit", 15, 10, 2
_HTTP_TIMEOUT = 30.0


class Pair:
    def __init__(self, world, name, settings):
        self.name, self._world, self._api = name, world, world.api
        self._settings = ServeSettings(**settings, lease={"enabled": True, "identity": name})
        self._lives = itertools.count()
        self.extender = self.scheduler = None
        self.revive()

    @property
    def holds_lease(self):
        lease = self._api.objects["leases"].get(_LEASE)
        return bool(lease) and lease["spec"]["holderIdentity"].startswith(f"{self.name}_")

    def revive(self):
        """Start whichever of the two is dead."""
        journal = self._world.journal
        if not (self.extender and self.extender.alive):
            self.extender = Process(f"extender-{self.name}", journal, (TryAgain, ApiError))
            self.extender.link = Link(self._world, self.extender)
            self.service = assemble(self.extender.link, self._settings, clock)
            self._verbs = Verbs(self.service)
            self.extender.spawn(self.service.run())
        if not (self.scheduler and self.scheduler.alive):
            self.scheduler = Process(f"scheduler-{self.name}", journal)
            self.scheduler.link = Link(self._world, self.scheduler)
            self.scheduler.spawn(self._stand(self.scheduler, f"{self.name}_{next(self._lives)}"))

    async def _stand(self, process, identity):
        """As client-go does. A leader that cannot renew exits, but goes on working until then."""
        elector = _Elector(self._api, process.link, identity)
        while not await elector.take_lease():
            await asyncio.sleep(_RETRY)
        self._world.journal.step("new leader", process.name)
        process.spawn(Scheduler(self._world, process, process.link, self._call).run())
        with suppress(TimeoutError):
            while True:
                await asyncio.sleep(_RETRY)
                async with asyncio.timeout(_RENEW_DEADLINE):
                    while not await elector.take_lease():
                        await asyncio.sleep(_RETRY)
        later(1, self.revive)
        process.kill()

    async def _call(self, verb, message):
        name = message.get("PodName") or message["Pod"]["metadata"]["name"]
        note = partial(self._world.journal.step, verb, self.extender.name)
        await asyncio.sleep(0.001)
        try:
            job = getattr(self._verbs, verb)(orjson.dumps(message))
            reply = await self.extender.ask(job, _HTTP_TIMEOUT)
        except (Gone, TryAgain, ApiError) as error:
            note(f"{name} -> {error}")
            raise VerbFailed(error) from None
        note(f"{name} -> {orjson.dumps(reply, option=orjson.OPT_SORT_KEYS).decode()}")
        return reply


class _Elector:
    def __init__(self, api, link, identity):
        self._api, self._link, self._identity = api, link, identity
        self._seen, self._seen_at = None, clock()

    async def take_lease(self):
        try:
            if not (self._seen and self._seen["spec"]["holderIdentity"] == self._identity):
                await self._read()
                ours = self._seen and self._seen["spec"]["holderIdentity"] == self._identity
                if self._seen and not ours and clock() - self._seen_at < _DURATION:
                    return False
            write = partial(self._write, self._seen, write_time(clock()))
            self._seen = await self._link.send("PUT lease", write, 5)
        except ApiError:
            self._seen = None
            return False
        return True

    async def _read(self):
        lease = await self._link.send("GET lease", partial(self._leases.get, _LEASE), 5)
        if lease != self._seen:
            self._seen, self._seen_at = lease, clock()

    @property
    def _leases(self):
        return self._api.objects["leases"]

    def _write(self, seen, now):
        if self._leases.get(_LEASE) != seen:
            raise ApiError(409, "the lease has been modified")
        lease = seen or {"metadata": {"name": _LEASE}, "spec": {}}
        spec = lease["spec"] | {"renewTime": now, "leaseDurationSeconds": _DURATION}
        if spec.get("holderIdentity") != self._identity:
            spec |= {"holderIdentity": self._identity, "acquireTime": now}
            spec["leaseTransitions"] = spec.get("leaseTransitions", -1) + 1
        return self._api.store("leases", _LEASE, lease | {"spec": spec})
